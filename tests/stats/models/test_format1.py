import msgspec
import pytest

from app.stats.families import FAMILIES
from app.stats.models.model import Model
from tests.stats.tables import fitted, table, world

KEYS = """response function labels threshold design estimate report region weights default_weight split training_mean
expected_mspe errors reference bins"""


@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_of_every_family_is_stored_under_the_names_of_format_1_and_loads_whole(family):
    model = fitted("won ~ a * ns(x, 2) + poly(z, 2) + scale(w)", table(**world(0)), family=family)
    data = model.to_bytes()
    version, stored = msgspec.msgpack.decode(data)
    assert (version, list(stored)) == (1, KEYS.split())
    assert list(stored["design"]) == ["intercept", "inputs", "variables", "terms", "learnt", "centre", "scale"]
    loaded = Model.from_bytes(data)
    assert loaded.outcome == model.outcome and loaded.to_bytes() == data
