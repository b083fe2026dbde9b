"""Forms in Chromium: nothing typed is lost, and nothing is done twice. All data is made up."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.dashboard.test_browser import follow, houses, press
from tests.faults.rig import eventually, has_ended, spawned
from tests.support.server import new_name, ok, serving, table


def refused(page, complaints, words):
    expect(page.get_by_role("alert")).to_contain_text(words)
    assert "status of 4" in complaints.pop()


def test_fit_and_compare_keep_each_others_entries_and_a_refusal_loses_none(page, site, complaints):
    rows = [{"Area (m2)": row["sqft"], "price": row["price"]} for row in houses(1, 80, 200)]
    dataset, name = site.api.upload(rows), new_name()
    page.goto(f"{site.url}/ui/datasets/{dataset}")
    fit, compare = page.locator("#formula"), page.locator("#compare")
    fit.get_by_label("Formula").fill("price ~ Area (m2)")
    fit.get_by_label("Model name").fill("my houses")
    fit.get_by_label("Hold out for testing").select_option("0.2")
    compare.get_by_label("Formulas").fill("price ~ 1\nprice ~ `Area (m2)`")
    press(page, "Fit")
    refused(page, complaints, "'my houses' is not a name. Use up to 100 letters")
    fit.get_by_label("Model name").fill(name)
    press(page, "Fit")
    refused(page, complaints, "write `Area (m2)`")

    compare.get_by_text("More options").click()
    compare.get_by_label("Missing inputs").select_option("learn")
    press(page, "Compare")
    press(page, "Use price ~ `Area (m2)`")
    press(page, "Fit")
    expect(page.locator("#options")).to_contain_text("Hold out for testing 20% of rows")
    assert site.api.read(f"models/{name}")["missing"] == "learn"


def test_a_page_can_be_reloaded_after_a_refusal(page, site, complaints):
    dataset = site.api.upload(houses(1, 30, 200))
    page.goto(f"{site.url}/ui/datasets/{dataset}")
    page.get_by_label("Formula", exact=True).fill("price ~ nothing")
    press(page, "Fit")
    refused(page, complaints, "There is no column 'nothing'")
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_have_text(dataset)
    page.goto(f"{site.url}/ui/datasets/{dataset}/fit")
    expect(page.get_by_role("heading", level=1)).to_have_text(dataset)


def test_a_busy_form_shows_it_and_counts_once_even_when_its_answer_was_lost(page, site, complaints):
    name = site.api.upload(houses(1, 30, 200))
    page.goto(f"{site.url}/ui/datasets/{name}")
    held = []
    page.route("**/datasets/*/fit", lambda route: held.append(route))
    page.get_by_label("Formula", exact=True).fill("price ~ sqft")
    page.get_by_role("button", name="Fit", exact=True).dblclick()
    page.get_by_label("Formula", exact=True).press("Enter")
    expect(page.locator("#formula[aria-busy] progress")).to_be_visible()
    (route,) = held
    assert route.fetch().status == 204
    route.abort()
    expect(page.get_by_role("alert")).to_contain_text("No answer came")
    assert "ERR_FAILED" in complaints.pop()
    page.unroute("**/datasets/*/fit")
    press(page, "Fit")
    expect(page.locator(".equation")).to_be_visible()
    assert len(site.api.read(f"models/{name}/versions")["items"]) == 1

    follow(page, "Versions")
    page.get_by_role("button", name="Refit").dblclick()
    page.wait_for_url("**:2/fit")
    assert len(site.api.read(f"models/{name}/versions")["items"]) == 2


def test_a_failed_fit_is_changed_with_all_of_its_options(page, site):
    name, dataset = new_name(), site.api.upload(table(x=[1, 2, None], y=[None, None, 3]))
    request = {"name": name, "dataset": dataset, "formula": "y ~ x", "test_fraction": 0.25, "split": "last"}
    ok(site.api.post("/v1/models", json=request | {"robust": True}, headers={"prefer": "respond-async"}), 202)
    page.goto(f"{site.url}/ui/models/{name}/fit")
    follow(page, "Change and fit again")
    for option in ("name", "formula", "test_fraction", "split"):
        expect(page.locator(f"#formula [name={option}]")).to_have_value(str(request[option]))
    expect(page.locator("#formula [name=robust]")).to_be_checked()


def test_a_search_needs_only_the_target_and_its_effects_are_drawn_in_order(page, site):
    name = site.api.upload([row | {"tax": row["price"] / 9, "fee": row["price"] / 7} for row in houses(1, 300, 200)])
    page.goto(f"{site.url}/ui/datasets/{name}")
    page.get_by_label("Column to predict").select_option("price")
    page.locator("#fit").get_by_text("More options").click()
    for column in ("tax", "fee"):
        page.get_by_role("checkbox", name=column).check()
    press(page, "Find the best model")
    expect(page.locator("#options")).to_contain_text("Columns to leave out tax, fee")
    terms = [each["term"] for each in site.api.read(f"models/{name}/effects")["effects"]]
    expect(page.locator("#effects figure:has(.trace) h2")).to_have_text(terms)
    assert "sqft" in terms[0]
    follow(page, "Change and fit again")
    expect(page.get_by_role("checkbox", name="fee")).to_be_checked()
    press(page, "Fit")
    page.wait_for_url("**:2/fit")


def test_a_known_equation_is_registered_asked_and_solved_with_decimal_commas(page, site, complaints):
    name = new_name()
    page.goto(f"{site.url}/ui/register")
    form = page.locator("#equation")
    form.get_by_label("Formula").fill("price ~ area + age")
    form.get_by_label("Coefficients").fill("Intercept = 10\narea = 2,5\n\nage = -1")
    form.get_by_label("Model name").fill(name)
    press(page, "Register the equation")
    follow(page, "What-if")
    page.get_by_label("area", exact=True).fill("1,205")
    page.get_by_label("age", exact=True).fill("4")
    press(page, "Calculate")
    refused(page, complaints, "“area”: '1,205' can be read in two ways")
    page.get_by_label("area", exact=True).fill("120,8")
    press(page, "Calculate")
    expect(page.locator(".answer")).to_have_text("308")
    expect(page.locator("#answer table")).to_contain_text("Adds to price")
    expect(page.locator("#answer tr").last).to_have_text("Total308")
    page.get_by_text("Work backwards").click()
    page.get_by_label("Wanted outcome").fill("506")
    press(page, "Calculate")
    expect(page.locator(".answer")).to_have_text("200")
    page.reload()
    expect(page.locator(".answer")).to_have_text("200")


@pytest.mark.parametrize(("step", "typed"), [("1440", "2026-01-20"), ("61", "2026-01-02T05:30")])
def test_a_what_if_picks_a_time_from_a_calendar(page, site, step, typed):
    times = [f"{np.datetime64('2026-01-01T00:00') + int(step) * row}Z" for row in range(40)]
    name = site.api.fit(table(t=times, y=[row + row % 3 for row in range(40)]), "y ~ t")["name"]
    page.goto(f"{site.url}/ui/models/{name}/what-if")
    page.locator("input[type^=date]").fill(typed)
    press(page, "Calculate")
    (answer,) = site.api.predict(name, [{"t": typed}], record=False)
    expect(page.locator(".answer")).to_have_text(f"{answer['prediction']:.4g}")


def test_a_model_served_elsewhere_is_registered(page, site):
    name, dataset = new_name(), site.api.upload([row | {"gbm": 200 * row["sqft"]} for row in houses(1, 60, 200)])
    page.goto(f"{site.url}/ui/register")
    form = page.locator("#external")
    for label, value in (("Column to predict", "price"), ("Column of its predictions", "gbm"), ("Model name", name)):
        form.get_by_label(label).fill(value)
    form.get_by_label("Dataset").select_option(dataset)
    press(page, "Register the model")
    expect(page.locator("main")).to_contain_text("On 60 rows")
    follow(page, "Change it")
    expect(form.get_by_label("Dataset")).to_have_value(dataset)


def test_promoting_and_deleting_are_forced_only_on_a_second_press(page, site, complaints):
    model = site.api.fit(houses(1, 60, 200), "price ~ sqft")
    name, dataset = model["name"], model["dataset"]
    site.api.fit(dataset, "price ~ sqft + zone", name)
    site.api.predict(name, [{"sqft": 900}] * 20)
    dialog = page.get_by_role("dialog")

    def confirm(title, button, objection, anyway, flash):
        press(page, title)
        if dataset not in title:
            dialog.get_by_label("Reason").fill(f"Because: {title}")
        dialog.get_by_role("button", name=button).click()
        refused(page, complaints, objection)
        press(page, anyway)
        expect(page.get_by_role("status")).to_have_text(flash)

    page.goto(f"{site.url}/ui/datasets/{dataset}")
    confirm(f"Delete {dataset}", "Delete", "fitted on", "Delete it anyway", f"The dataset {dataset} was deleted.")
    page.goto(f"{site.url}/ui/models/{name}/versions")
    confirm("Promote v2", "Promote", "would refuse 20", "Make it live anyway", f"{name}:2 is now live.")
    confirm("Delete v1", "Delete", "recorded predictions", "Delete them too", f"{name}:1 was deleted.")
    site.api.predict(name, [{"sqft": 900, "zone": 1}])
    confirm(f"Delete {name}", "Delete", "recorded predictions", "Delete them too", f"{name} was deleted.")
    reasons = [event["reason"] for event in site.api.read("events", model=name)["items"] if event["reason"]]
    assert reasons == ["Because: Promote v2", "Because: Delete v1", f"Because: Delete {name}"]
    assert [site.api.get(f"/v1/{path}").status_code for path in (f"models/{name}", f"datasets/{dataset}")] == [404] * 2


def test_a_comparison_ends_when_the_browser_leaves(page):
    random = np.random.default_rng(0)
    with serving() as server:
        rows = table(y=(random.random(30_000) < 0.5).tolist(), x=random.normal(size=30_000).round(3).tolist())
        page.goto(f"{server.url}/ui/datasets/{server.api.upload(rows)}")
        page.get_by_label("Formulas").fill("\n".join(f"y ~ ns(x, df={df})" for df in range(60, 160)))
        press(page, "Compare")
        eventually(lambda: any(process.cpu_times().user > 2 for process in spawned(server)))
        busy = max(spawned(server), key=lambda process: process.cpu_times().user)
        follow(page, "Datasets")
        eventually(lambda: has_ended(busy))
        assert "Traceback" not in server.log()
