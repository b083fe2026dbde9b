import pytest

from tests.dashboard.test_pages import shown
from tests.services.serving.test_filled import ROW, flights


@pytest.mark.parametrize(
    ("options", "naming", "lacking"),
    [
        ({"family": "poisson"}, "Deviance explained", "R²"),
        ({"family": "tweedie", "penalty": "ridge"}, "Ridge strength", "Standard error"),
        ({"penalty": "lasso"}, "R²", "AIC"),
    ],
)
def test_the_pages_show_what_a_family_and_a_penalty_define(api, options, naming, lacking):
    name = flights(api, **options)["name"]
    api.settle(name, [ROW] * 3, [4, 5, 6])
    fit = shown(api, f"/ui/models/{name}/fit")
    assert naming in fit and lacking not in fit
    assert "RMSE" in shown(api, f"/ui/models/{name}") and "RMSE" in shown(api, f"/ui/models/{name}/versions")
    answer = shown(api, f"/ui/models/{name}/what-if", ask=1, **{"x.wind": "", "x.hour": 1, "x.port": "a"})
    assert "Filled in as the model learnt: wind." in answer
