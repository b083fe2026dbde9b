"""The pages that list, find and change recorded predictions. All data is made up."""

import csv
import html
import re

import pytest

from tests.dashboard.test_findings import hours, serve
from tests.dashboard.test_pages import figures, line, shown
from tests.support.server import aftercast, new_name, ok, serving, table


def listed(api, path, **query):
    """The first cell of each row, over all pages."""
    text = api.get(path, params=query or None).text
    rows = re.findall(r'<th scope="row">(?:<a [^>]*>)?([^<]*)', text)
    following = re.search(r'href="([^"]*)">Next<', text)
    return [html.unescape(row).strip() for row in rows] + (
        listed(api, html.unescape(following[1])) if following else []
    )


def test_the_list_pages_through_every_order_and_filter_and_downloads_what_it_shows(api):
    name, ids = api.line(1), [f"p{n}" for n in range(120)]
    api.predict(name, table(id=ids, x=[0] * 120, shop=["a&b", "c"] * 60, at=hours(0, 120)), time_column="at")
    misses = {key: (n * 37 % 110) * (-1) ** n for n, key in enumerate(ids[:110])}
    api.report(name, misses)
    here = f"/ui/models/{name}/ledger"
    assert listed(api, here) == ids[::-1]
    assert listed(api, here, order="worst") == sorted(misses, key=lambda key: -abs(misses[key]))
    assert listed(api, here, status="waiting", order="oldest") == ids[110:]
    assert listed(api, here, column="shop", value="a&b", order="oldest") == ids[::2]
    assert listed(api, here, since="2020-01-02", until="2020-01-03", order="oldest") == ids[24:48]
    assert listed(api, here, changed_since="2999-01-01") == []
    link = re.search(r'href="([^"]*)">Download', api.get(here, params={"column": "shop", "value": "a&b"}).text)[1]
    rows = csv.DictReader(api.get(html.unescape(link)).content.decode("utf-8-sig").splitlines())
    assert [row["id"] for row in rows] == ids[::2]
    assert "Give both “Column” and “Value”" in shown(api, here, 422, column="shop")
    assert "recorded with a column 'shoq'" in shown(api, here, 422, column="shoq", value="c")


def test_pending_actuals_are_listed_found_and_withdrawn(api):
    name, ids = api.line(), [f"late-{n:02}" for n in range(60)]
    api.report(name, dict.fromkeys(ids, 7.25))
    ok(
        api.post(
            f"/v1/models/{name}/actuals", json={"rows": [{"flight": "f1", "void": True}], "subject_column": "flight"}
        )
    )
    here = f"/ui/models/{name}/ledger"
    assert listed(api, f"{here}/pending") == ["f1", *ids[::-1]]
    assert "f1 Subject Void" in shown(api, f"{here}/pending")
    assert "late-07 7.25" in shown(api, f"{here}/entry", id="late-07")
    for missing in ("never", "", "a\0b"):
        assert "has no prediction with the id" in shown(api, f"{here}/entry", 404, id=missing)
    for form in ({"id": "late-07"}, {"subject": "f1"}):
        assert api.post(f"{here}/withdraw", data=form | {"pending": "true"}).status_code == 303
    assert api.performance(name)["pending_actuals"] == 59


def test_a_label_is_corrected_for_one_prediction_or_for_its_whole_subject(site):
    rows = [{"x": row["x"], "y": "yes" if row["y"] > 2 * row["x"] else "no"} for row in line(100)]
    name = site.api.fit(rows, "y ~ x")["name"]
    site.api.predict(name, table(id=list("abc"), x=[1, 2, 3], order=[7, 7, 8]), subject_column="order")
    here = f"/ui/models/{name}/ledger"

    def actuals_after(status, **form):
        assert site.api.post(f"{here}/actual", data=form).status_code == status
        return [entry["actual"] for entry in site.api.read_all(f"models/{name}/predictions")]

    assert actuals_after(303, id="a", subject="7", actual="yes") == ["yes", "yes", None]
    assert actuals_after(303, id="a", actual="no") == ["no", "yes", None]
    for refused in ({"id": "c", "actual": "maybe"}, {"id": "c"}, {"id": "gone", "actual": "no"}):
        assert actuals_after(422, **refused) == ["no", "yes", None]
    assert re.search("Actual reported: yes .* Corrected to no", shown(site.api, f"{here}/entry", id="a"))
    assert listed(site.api, here, column="subject", value="7") == ["b", "a"]


def test_a_pruned_model_keeps_its_error_chart(site):
    name = site.api.fit(line(200), "y ~ x")["name"]
    serve(site.api, name, line(2400, seed=2))
    here = f"/ui/models/{name}"
    before = figures(site.api, here)["Error over time"]["data"][-1]["y"]
    assert site.api.post(f"{here}/ledger/prune", data={"until": "2021-01-01", "keep_totals": "true"}).status_code == 303
    assert "no segment or scatter plot: 2,400 predictions" in shown(site.api, here)
    assert figures(site.api, here)["Error over time"]["data"][-1]["y"] == pytest.approx(before)
    assert "No prediction matches" in shown(site.api, f"{here}/ledger")


def test_an_alarm_whose_rows_are_pruned_still_has_its_pages(site):
    name = site.api.fit(line(500), "y ~ x")["name"]
    serve(site.api, name, [row | {"y": row["y"] + 8 * (at >= 2000)} for at, row in enumerate(line(2070, seed=2))])
    for until in ("2020-03-01", "2021-01-01"):
        ok(site.api.delete(f"/v1/models/{name}/predictions", params={"until": until, "keep_totals": True}))
        assert "Alarm since" in shown(site.api, f"/ui/models/{name}")
        assert "1 with an alarm" in shown(site.api, "/", search=name)


@pytest.mark.slow
def test_a_reading_key_sees_the_ledger_and_changes_nothing():
    with serving(api_key="a-made-up-key") as server:
        name = server.api.line()
        server.api.settle(name, [{"id": "a", "x": 1}], [5])
        made = aftercast("keys", "create", new_name(), "--scope", "read", database=server.database)
        here = f"/ui/models/{name}/ledger"
        with server.client() as reader:
            assert reader.post("/ui/login", data={"key": made.stdout.strip()}).status_code == 303
            words = shown(reader, here) + shown(reader, f"{here}/entry", id="a")
            assert "Actual reported: 5" in words and not re.search("Withdraw|Prune|Erase|Correct", words)
            for action in ("actual", "withdraw", "prune", "erase"):
                assert reader.post(f"{here}/{action}", data={"id": "a", "actual": "1"}).status_code == 403
        assert server.api.read(f"models/{name}/predictions/a")["actual"] == 5
