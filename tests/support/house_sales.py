"""One service for the tests of every way in, and made-up house sales with statsmodels' fit of them."""

import numpy as np
import pandas as pd
import pytest

from tests.support.server import serving


@pytest.fixture(scope="session")
def service():
    with serving() as running:
        yield running


@pytest.fixture(scope="session")
def sales():
    random = np.random.default_rng(3)
    frame = pd.DataFrame({"sqft": random.uniform(800, 4000, 300).round(), "age": random.integers(0, 80, 300)})
    frame["region"], frame["garden"] = random.choice(["north", "süd"], 300), random.random(300) < 0.5
    mean = 200 * frame.sqft - 700 * frame.age + 30_000 * (frame.region == "north") + 15_000 * frame.garden
    return frame.assign(price=(mean + random.normal(50_000, 20_000, 300)).round())


@pytest.fixture(scope="session")
def reference(sales):
    """Gives statsmodels' predictions of some rows, from its fit of a formula on the first 200 sales."""
    from statsmodels.formula.api import ols

    def predicted(formula, rows):
        found = ols(formula, sales[:200]).fit().get_prediction(rows).summary_frame()
        return found.rename(columns={"mean": "prediction", "obs_ci_lower": "lower", "obs_ci_upper": "upper"})

    return predicted
