"""What pages say of every kind of model. All data is made up."""

import html
import json
import re
import time

import numpy as np
import pytest

from tests.support.server import new_name, ok, table

TABS = ("", "/fit", "/what-if", "/record", "/versions")


def shown(api, path, status=200, **query):
    """A page's words."""
    reply = api.get(path, params=query)
    assert (reply.status_code, reply.headers["content-type"]) == (status, "text/html; charset=utf-8"), path
    return " ".join(html.unescape(re.sub(r"<script.*?</script>|<[^>]*>", " ", reply.text)).split())


def all_tabs(api, ref):
    return " ".join(shown(api, f"/ui/models/{ref}{tab}") for tab in TABS) + shown(
        api, "/", search=ref.partition(":")[0]
    )


def figures(api, path):
    found = re.findall(r'aria-label="([^"]*)"><script type="application/json">(.*?)</script>', api.get(path).text)
    return {title: json.loads(text, parse_constant=pytest.fail) for title, text in found}


def line(count, seed=1):
    random = np.random.default_rng(seed)
    x = random.uniform(0, 10, count)
    return table(x=x.tolist(), y=(2 * x + random.normal(size=count)).tolist())


def test_the_error_chart_has_each_days_rmse_and_marks_where_another_version_took_over(api):
    name = api.line(2)
    api.line(3, name, live=True)
    for version, day, errors in ((1, 1, [3, -3]), (1, 2, [1, 7]), (2, 3, [2, 2]), (1, 9, [4, 4])):
        rows = [{"x": 1, "at": f"2020-01-0{day}T08:00:00Z"}] * 2
        api.settle(f"{name}:{version}", rows, [version + 1 + error for error in errors], time_column="at")
    figure = figures(api, f"/ui/models/{name}")["Error over time"]
    assert figure["data"][-1]["y"] == pytest.approx([3, 5, 2, 4])
    marks = [(note["text"], note["x"][:10]) for note in figure["layout"]["annotations"]]
    assert marks[:2] == [("v2", "2020-01-03"), ("v1", "2020-01-09")]
    assert figures(api, f"/ui/models/{name}:1")["Error over time"]["data"][-1]["y"] == pytest.approx([3, 5, 4])


def test_charts_show_a_bounded_sample_the_latest_scored_and_the_training_rows_end_to_end(site):
    name = site.api.fit(line(5000), "y ~ x")["name"]
    site.api.settle(name, [{"x": 1}] * 3000, range(3000))
    site.api.predict(name, [{"x": 1}] * 20_000)
    assert figures(site.api, f"/ui/models/{name}")["Predicted against actual"]["data"][0]["y"] == list(
        range(2000, 3000)
    )
    rows = figures(site.api, f"/ui/models/{name}/fit")["Influence"]["data"][0]["customdata"]
    assert (len(rows), rows[0], rows[-1]) == (1000, 0, 4999)


def test_a_known_equation_has_pages_with_and_without_actuals(site):
    name = site.api.line(2)
    assert "No actuals yet" in all_tabs(site.api, name)
    site.api.settle(name, [{"x": 1}], [5])
    words = all_tabs(site.api, name)
    assert "Live RMSE 3 " in words and "No baseline" in words and "A known equation" in words
    assert "Predicted y 14 " in shown(site.api, f"/ui/models/{name}/what-if", ask=1, **{"x.x": 7})


def test_a_logistic_model_shows_its_brier_score_and_calibration(site):
    rows = [{"x": row["x"], "y": "yes" if row["y"] > 2 * row["x"] else "no"} for row in line(200)]
    name = site.api.fit(rows, "y ~ x")["name"]
    entries = site.api.settle(name, [{"x": 1}, {"x": 9}], ["yes", "no"])
    brier = ((1 - entries[0]["prediction"]) ** 2 + entries[1]["prediction"] ** 2) / 2
    assert f"Live Brier score {brier:.3g} " in all_tabs(site.api, name)
    assert "Calibration" in figures(site.api, f"/ui/models/{name}")
    assert f"is yes {entries[0]['prediction']:.1%}" in shown(
        site.api, f"/ui/models/{name}/what-if", ask=1, **{"x.x": 1}
    )


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ x + day + flag + C(k)", "log(y) ~ poly(x, 2)", "k ~ I(2 * k2)"])
def test_a_what_if_starts_from_values_that_the_model_takes(site, formula):
    rows = [
        {"y": row + 1, "x": 1e9 + row**2 / 7, "day": f"2020-02-{1 + row % 28:02}", "flag": row % 2 == 0, "k": row % 3}
        | {"k2": row % 3}
        for row in range(60)
    ]
    name = site.api.fit(rows, formula)["name"]
    site.api.settle(name, rows[:1], [1])
    all_tabs(site.api, name)
    text = site.api.get(f"/ui/models/{name}/what-if").text
    start = dict(re.findall(r'name="(x\.\w+)"(?:><option)? value="([^"]*)"', text))
    assert "95% of such outcomes" in shown(site.api, f"/ui/models/{name}/what-if", ask=1, **start)


@pytest.mark.slow
def test_a_model_of_500_inputs_has_every_page(site):
    random = np.random.default_rng(1)
    rows = table(**{f"x{place}": random.integers(0, 99, 600).tolist() for place in range(501)})
    name = site.api.fit(rows, "x500 ~ .")["name"]
    site.api.settle(name, rows[:50], range(50))
    assert "the 20 furthest of 500" in all_tabs(site.api, name)
    given = {f"x.{column}": value for column, value in rows[0].items()}
    assert "95% of such outcomes" in shown(site.api, f"/ui/models/{name}/what-if", ask=1, **given)


def test_a_failed_fit_says_why_and_can_be_removed(site):
    name, dataset = new_name(), site.api.upload(table(x=[1, 2, None], y=[None, None, 3]))
    request = {"name": name, "dataset": dataset, "formula": "y ~ x"}
    ok(site.api.post("/v1/models", json=request, headers={"prefer": "respond-async"}), 202)
    while (state := site.api.read(f"models/{name}"))["status"] == "fitting":
        time.sleep(0.02)
    assert all_tabs(site.api, name).count(state["error"]["detail"]) == 5
    assert site.api.post(f"/ui/models/{name}:1/cancel").headers["location"] == "/"
    assert "There is no model" in shown(site.api, f"/ui/models/{name}", 404)


def test_cancelling_too_late_keeps_the_version(site):
    name = site.api.line()
    site.api.line(3, name)
    assert site.api.post(f"/ui/models/{name}:2/cancel").status_code == 409
    assert site.api.read(f"models/{name}:2")["status"] == "ready"


def test_a_refused_form_gets_the_reason(site):
    model = site.api.fit(line(20), "y ~ x")
    reply = site.api.post(
        f"/ui/datasets/{model['dataset']}/fit", data={"name": "mine", "formula": "y ~ x^2", "seed": ""}
    )
    assert (reply.status_code, "I(x^2)" in reply.text) == (422, True)
    here = f"/ui/models/{model['name']}"
    assert "'abc'" in shown(site.api, f"{here}/what-if", 422, ask=1, **{"x.x": "abc"})
    assert "Tick the versions" in shown(site.api, f"{here}/versions", 422, compare=1)
    assert site.api.post(f"{here}/refit", data={"since": "soon"}).status_code == 422
    assert "greater than or equal to 1" in shown(site.api, "/", 422, page="-1")


def test_reading_a_file_again_never_loses_a_dataset(site):
    name, file = new_name(), {"file": ("a.csv", b"x,y\n1,2\n2,3\n3,5\n")}

    def send(status, **options):
        """Gives the revision that the page offers to replace."""
        reply = site.api.post("/ui/upload", params={"name": name, **options}, files=file)
        assert reply.status_code == status
        return next(iter(re.findall(r'name="replace" value="([^"]*)"', reply.text)), None)

    seen = send(200)
    assert send(409, types="x:text") == seen
    send(422, replace=seen, types="z:text")
    ok(site.api.post(f"/v1/datasets/{name}/rows", json=[{"x": 4, "y": 4}]))
    grown = send(409, replace=seen, types="x:text")
    assert site.api.read(f"datasets/{name}")["rows"] == 4
    seen = send(200, replace=grown)
    assert site.api.read(f"datasets/{name}")["rows"] == 3
    model = site.api.fit(name, "y ~ x")
    assert send(409, replace=seen, types="x:text") is None
    assert site.api.read(f"datasets/{name}")["columns"][0]["type"] == "number"
    ok(site.api.delete(f"/v1/datasets/{name}?force=true"), 204)
    assert "no residuals to show" in all_tabs(site.api, model["name"])


def test_the_front_page_has_pages_and_puts_alarms_first(site):
    prefix = new_name()
    for place in range(25):
        site.api.line(name=f"{prefix}-{place:02}")
    site.api.fit(line(500), "y ~ x", f"{prefix}-zz")
    site.api.settle(f"{prefix}-zz", [{"x": 1}] * 300, [50] * 300)
    pages = [re.findall(rf"{prefix}-(\w+)", shown(site.api, "/", search=prefix, page=page)) for page in (1, 2)]
    assert pages == [["zz", *(f"{place:02}" for place in range(23))], ["23", "24"]]
