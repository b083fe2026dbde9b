import numpy as np
import pytest

from tests.support.server import aftercast, ok, problem, table

ROWS = table(x=range(40), hint=np.sqrt(range(40)).tolist(), g=["a", "b"] * 20, y=np.cos(range(40)).tolist())


def promote(api, name, version, **more):
    return api.put(f"/v1/models/{name}/live", json={"version": version, **more})


def served(api, *stretches):
    """A model of `x` alone that has served these (count, row) in turn, with a second version that needs more."""
    name = api.fit(ROWS, "y ~ x")["name"]
    for count, changes in stretches:
        api.predict(name, [{"x": 1, "hint": 2, "g": "a", **changes}] * count)
    api.fit(ROWS, "y ~ x + log1p(hint) + g", name)
    return name


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"hint": None}, ["hint", "missing"]), ({"g": "west"}, ["west"]), ({"hint": -7}, ["hint", "-7"])],
)
def test_a_version_that_would_refuse_over_one_row_in_a_hundred_needs_force(api, changes, words):
    name = served(api, (989, {}), (11, changes))
    problem(promote(api, name, 2), 409, "would_refuse_traffic", "11 of the latest 1,000", *words)
    assert api.read(f"models/{name}")["version"] == 1
    assert ok(promote(api, name, 2, force=True))["live"]


def test_only_the_latest_thousand_rows_count_and_one_in_a_hundred_may_fail(api):
    name = served(api, (500, {"g": "west"}), (990, {}), (10, {"hint": None}))
    assert ok(promote(api, name, 2))["live"]


def test_going_back_is_always_allowed(api):
    name = served(api)
    ok(promote(api, name, 2))
    ok(promote(api, name, 1))
    api.predict(name, [{"x": 1}] * 50)
    assert ok(promote(api, name, 2))["live"]


def test_a_fit_or_refit_that_asks_to_go_live_is_kept_with_a_warning(api):
    name = served(api, (50, {"g": "west"}))
    for kept in (
        api.fit(ROWS, "y ~ g", name, live=True),
        ok(api.post(f"/v1/models/{name}:2/refit", json={"live": True}), 201),
    ):
        assert (kept["live"], kept["warnings"][0]["code"]) == (False, "would_refuse_traffic")
    assert api.fit(ROWS, "y ~ g", name, live=True, force=True)["live"]
    assert api.fit(ROWS, "y ~ hint", name, live=True)["live"]


def test_the_command_line_and_the_dashboard_refuse_and_offer_force(server):
    api = server.api
    name = served(api, (50, {"g": "west"}))
    refused = aftercast("promote", f"{name}:2", url=server.url)
    assert refused.returncode and "west" in refused.stderr
    assert aftercast("promote", f"{name}:2", "--force", url=server.url).returncode == 0

    api.fit(ROWS, "y ~ g", name)
    path, headers = f"/ui/models/{name}:3/promote", {"Origin": server.url}
    page = api.post(path, headers=headers)
    assert page.status_code == 409 and "west" in page.text and "Make it live anyway" in page.text
    assert api.post(path, data={"force": "true"}, headers=headers).status_code == 303
    assert api.read(f"models/{name}")["version"] == 3
