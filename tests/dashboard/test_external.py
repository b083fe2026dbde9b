import pytest

from tests.dashboard.test_pages import all_tabs, shown
from tests.services.models.test_external import register, world
from tests.support.server import ok, table


@pytest.mark.parametrize("kind", ["numbers", "labels", "no dataset"])
def test_every_page_shows_a_model_served_elsewhere(api, kind):
    rows = table(gbm=[0.0, 0.3, 0.6, 1.0] * 10, y=[0, 1, 0, 1] * 10) if kind == "labels" else world(1, 40)
    name = register(api, **({} if kind == "no dataset" else {"dataset": api.upload(rows)}))["name"]
    api.predict(name, [row | {"flight": place // 2} for place, row in enumerate(rows)], subject_column="flight")
    actuals = [{"flight": place, "actual": rows[2 * place]["y"]} for place in range(19)] + [
        {"flight": 19, "void": True}
    ]
    ok(api.post(f"/v1/models/{name}/actuals", json={"rows": actuals, "subject_column": "flight"}))
    words = all_tabs(api, name)
    assert "Served elsewhere" in words and "known equation" not in words and "never to have one: 2" in words
    assert ("Watched for drift" in words) == (kind != "no dataset")
    answer = shown(api, f"/ui/models/{name}/what-if", ask=1, **{"x.gbm": "1"})
    assert ("100%" if kind == "labels" else "Predicted y 1") in answer
