import msgspec
import numpy as np
import pytest

from app.stats.families import FAMILIES
from app.stats.models.model import Model
from tests.stats.tables import fitted, scored, table, world

KEYS = """response function labels threshold design estimate report region weights default_weight split training_mean
expected_mspe errors reference bins family power conformal interval effect_variances"""
DESIGN_KEYS = "intercept inputs variables terms learnt centre scale learns_gaps pools_levels"


@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_of_every_family_is_stored_under_the_formats_names_and_loads_whole(family):
    columns, power = world(0), 1.2 if family == "tweedie" else None
    columns["x"][::9] = np.nan
    formula = f"{'won' if family == 'logistic' else 'z'} ~ a * ns(x, 2) + poly(y, 2) + scale(w)"
    model = fitted(formula, table(**columns), family=family, power=power, missing="learn", unseen="pool")
    data = model.to_bytes()
    version, stored = msgspec.msgpack.decode(data)
    assert version == 2 and set(KEYS.split()) <= set(stored) and set(DESIGN_KEYS.split()) <= set(stored["design"])
    loaded = Model.from_bytes(data)
    assert loaded.outcome == model.outcome and loaded.to_bytes() == data
    later = table(**columns | {"a": np.resize(["p", "new", "r"], 120)})
    assert scored(loaded, later).upper.tolist() == scored(model, later).upper.tolist()
