"""Finding out what went wrong, in Chromium. All data is made up."""

import re
from urllib.parse import quote

from playwright.sync_api import expect

from tests.dashboard.test_browser import expect_charts, follow, press, tile
from tests.dashboard.test_findings import BROKEN, hours, sales, serve
from tests.support.server import ok, table


def confirm(page, title, button, **fields):
    press(page, title)
    dialog = page.get_by_role("dialog", name=title)
    for label, text in fields.items():
        dialog.get_by_label(label, exact=True).fill(text)
    dialog.get_by_role("button", name=button, exact=True).click()


def chart(page, title):
    return page.get_by_role("img", name=title, exact=True)


def point_at(page, title):
    """Moves the mouse to the chart's last point. Plotly lays its own layer over the points."""
    point = chart(page, title).locator(".point").last
    chart(page, title).scroll_into_view_if_needed()
    box = point.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    return chart(page, title).locator(".hovertext")


def test_an_alarm_leads_to_the_segment_that_broke_and_to_its_worst_misses(page, site):
    name = site.api.fit(sales(1, 3000), "y ~ x")["name"]
    serve(site.api, name, sales(2, 9000, broken_from=6000))
    page.goto(f"{site.url}/ui/models/{name}")
    since = site.api.read(f"models/{name}/drift")["alarms"][0]["raised_at"]
    expect(tile(page, "Live RMSE")).to_have_text(f"{site.api.performance(name, since=since)['metrics']['rmse']:.3g}")
    page.get_by_label("Divide by").select_option("store")
    press(page, "Show")
    follow(page, "All time")
    expect(tile(page, "Live RMSE")).to_have_text(f"{site.api.performance(name)['metrics']['rmse']:.3g}")
    follow(page, "Since the alarm")
    expect(page.locator("#segments tbody th").first).to_have_text(BROKEN)
    follow(page, BROKEN)
    worst = site.api.read(f"models/{name}/predictions", order="worst", where=f"store:{BROKEN}", since=since, limit=50)
    ids = [entry["id"] for entry in worst["items"]]
    expect(page.locator("#entries tbody th")).to_have_text(ids)
    with page.expect_navigation():
        press(page, "Apply")
    expect(page.locator("#entries tbody th")).to_have_text(ids)


def test_a_point_leads_to_its_prediction_whose_actual_is_corrected_withdrawn_and_voided(page, site, complaints):
    name, key = site.api.line(1), "a/b?c=<b>&d%{x}"
    site.api.settle(name, table(id=["first", key], x=[1990, 2015], at=hours(0, 1) * 2), [1991, 2051], time_column="at")
    page.goto(f"{site.url}/ui/models/{name}")
    expect_charts(page, 3)
    expect(point_at(page, "Error over time")).to_contain_text("from 2 actuals")
    expect(point_at(page, "Predicted against actual")).to_have_text(f"{key}2015; 2051")
    page.mouse.down()
    page.mouse.up()
    expect(page.get_by_role("heading", name=f"Prediction {key}")).to_be_visible()
    expect(tile(page, "Prediction")).to_have_text("2015")

    confirm(page, "Correct the actual", "Correct", Actual="soon")
    expect(page.get_by_role("alert")).to_contain_text("'soon'")
    assert "422" in complaints.pop()
    press(page, "Close")
    confirm(page, "Correct the actual", "Correct", Actual="2015,5")
    expect(page.get_by_role("status")).to_have_text("The actual is corrected.")
    expect(tile(page, "Miss")).to_have_text("0.5")
    confirm(page, "Withdraw the actual", "Withdraw")
    expect(tile(page, "Actual")).to_have_text("Waiting")
    confirm(page, "Void the prediction", "Void")
    steps = ["Predicted", "Actual reported: 2051", "Corrected to 2015.5", "Withdrawn", "Voided"]
    expect(page.locator("#history td:last-child")).to_have_text(steps)
    assert site.api.performance(name)["voided"] == 1

    site.api.report(name, {"late": 3})
    page.get_by_label("A prediction’s id").fill("late")
    press(page, "Find")
    confirm(page, "Withdraw the actual of late", "Withdraw")
    expect(page.get_by_role("heading", name="0 pending actuals")).to_be_visible()


def test_one_period_has_a_readable_axis_and_charts_follow_the_dark_theme(page, site):
    rows = sales(1, 200)
    name = site.api.fit(rows, "y ~ x")["name"]
    site.api.settle(name, [{"x": 1, "at": "2020-01-01T07:10:00Z"}] * 3, [1, 2, 3], time_column="at")
    page.emulate_media(color_scheme="dark")
    page.goto(f"{site.url}/ui/models/{name}")
    expect_charts(page, 4)
    for title in ("Error over time", "Coverage"):
        ticks = chart(page, title).locator(".xtick").all_text_contents()
        assert ticks and all(re.match(r"0[78]:\d\d(?![:.])", tick) for tick in ticks), ticks
    card = page.evaluate("getComputedStyle(document.querySelector('.card')).backgroundColor")
    assert max(map(int, re.findall(r"\d+", card))) < 80
    expect(chart(page, "Coverage").locator(".main-svg").first).to_have_css("background-color", card)


def test_a_customer_and_a_prediction_are_erased_and_old_rows_are_pruned(page, site):
    rows = [row | {"id": f"p{at}", "customer": f"c{at % 10}"} for at, row in enumerate(sales(2, 100))]
    name = site.api.fit(sales(1, 100), "y ~ x")["name"]
    serve(site.api, name, rows)
    ok(site.api.post(f"/v1/models/{name}/refit", json={}), 201)
    page.goto(f"{site.url}/ui/models/{name}:2/ledger")
    confirm(page, f"Erase predictions of {name}", "Erase", Column="customer", Value="c3", Reason="Ticket 12")
    expect(page.get_by_role("status")).to_contain_text("Erased 10 predictions. What v2 learnt")
    assert site.api.read("events", model=name, type="ledger.erased")["items"][0]["reason"] == "Ticket 12"

    page.goto(f"{site.url}/ui/models/{name}/ledger")
    follow(page, "p99")
    confirm(page, "Erase the prediction", "Erase")
    expect(page.get_by_role("status")).to_contain_text("Erased 1 prediction.")
    confirm(page, f"Prune the predictions of {name}", "Prune", Until="2020-01-02")
    expect(page.get_by_role("status")).to_have_text("Pruned 21 predictions.")
    left = [entry["id"] for entry in site.api.read_all(f"models/{name}/predictions")]
    assert left == [f"p{at}" for at in range(24, 99) if at % 10 != 3]
    assert site.api.performance(name)["metrics"]["n"] == 89


def test_users_text_stays_text_in_the_lists_which_fit_a_phone(page, site):
    name, text = site.api.line(), '"><i id=x>' + "long" * 20
    site.api.settle(name, [{"id": text, "x": 1, text: text, "who": text}], [2], subject_column="who")
    site.api.report(name, {f"{text}2": 1})
    ok(site.api.put(f"/v1/models/{name}/policy", json={"promote": "if_better", "reason": text}))
    page.set_viewport_size({"width": 360, "height": 700})
    for tail in (f"?by={quote(text)}", "/ledger", f"/ledger/entry?id={quote(text)}", "/ledger/pending", "/events"):
        page.goto(f"{site.url}/ui/models/{name}{tail}")
        expect(page.locator("main")).to_contain_text(text[:20])
        expect(page.locator("#x")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, tail
