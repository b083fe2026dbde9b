"""The dashboard in Chromium, as a user drives it. All data is made up."""

import csv
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.server import new_name, ok, serving, table


def as_file(name, rows, separator=","):
    lines = [rows[0].keys(), *(row.values() for row in rows)]
    text = "\n".join(separator.join(map(str, line)) for line in lines)
    return {"name": name, "mimeType": "text/csv", "buffer": text.encode()}


def houses(seed, count, per_sqft):
    random = np.random.default_rng(seed)
    sqft, zone = random.integers(500, 3000, count), random.integers(1, 4, count)
    price = (per_sqft * sqft + 9000 * (zone == 2) + random.normal(0, 5000, count)).round().astype(int)
    return table(sqft=sqft.tolist(), zone=zone.tolist(), price=price.tolist())


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def tile(page, label):
    return page.locator(".tile", has=page.get_by_text(label, exact=True)).locator(".value")


def expect_charts(page, count):
    expect(page.locator(".chart:has(.trace)")).to_have_count(count)


@pytest.mark.parametrize("key", [None, "a-made-up-key"])
def test_the_whole_loop_runs_in_the_browser(page, key):
    with serving(**({"api_key": key} if key else {})) as server:
        page.goto(server.url)
        if key:
            page.get_by_label("API key").fill(key)
            press(page, "Sign in")
        follow(page, "Upload a dataset")
        page.get_by_label("File").set_input_files(as_file("Sales 2026.csv", houses(1, 300, 200), ";"))
        press(page, "Upload")
        expect(page.locator(".facts")).to_contain_text("Separator semicolon")
        with page.expect_response(re.compile("replace")):
            page.get_by_label("Type of zone").select_option("text")
        assert [each["type"] for each in server.api.read("datasets/Sales-2026")["columns"]] == [
            "number",
            "text",
            "number",
        ]

        follow(page, "Fit a model")
        page.get_by_label("Formulas").fill("price ~ zone\nprice ~ sqft + zone")
        press(page, "Compare")
        expect(page.locator(".ranking tbody tr").first).to_contain_text("price ~ sqft + zone")
        press(page, "Use price ~ sqft + zone")
        page.locator("#formula").get_by_label("Model name").fill("houses")
        press(page, "Fit")
        expect_charts(page, 5)
        expect(page.locator(".equation")).to_have_text(server.api.read("models/houses")["equation"])

        follow(page, "What-if")
        page.get_by_role("textbox", name="sqft").fill("1500")
        page.get_by_role("combobox", name="zone").select_option("2")
        press(page, "Calculate")
        (answer,) = server.api.predict("houses", [{"sqft": 1500, "zone": "2"}], record=False)
        expect(page.locator(".answer")).to_have_text(f"{answer['prediction']:,.0f}")
        assert server.api.performance("houses")["predictions"] == 0

        later = houses(2, 400, 220)
        follow(page, "Record")
        page.locator("#predictions").get_by_label("File").set_input_files(as_file("later.csv", later))
        press(page, "Predict and record")
        with page.expect_download() as download:
            follow(page, "Download this file with its predictions")
        ledger = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
        actuals = table(id=[row["id"] for row in ledger], sold=[row["price"] for row in later])
        page.locator("#actuals").get_by_label("File").set_input_files(as_file("sold.csv", actuals[:390]))
        page.get_by_label("Actual column").select_option("sold")
        press(page, "Record the actuals")
        expect(page.locator("#reported")).to_contain_text("Matched 390 actuals")

        follow(page, "Models")
        errors = [row["price"] - float(entry["prediction"]) for row, entry in zip(later, ledger, strict=True)][:390]
        expect(tile(page, "Live RMSE")).to_have_text(f"{np.sqrt(np.mean(np.square(errors))):,.0f}")
        expect(tile(page, "Waiting")).to_have_text("10")
        expect(page.locator(".badge")).to_have_text("Alarm")
        page.locator(".model").click()
        expect_charts(page, 4)
        expect(page.locator("#segments tbody tr")).to_have_count(3)

        follow(page, "Refit on recent rows")
        press(page, "Refit")
        expect(tile(page, "Rows used")).to_have_text("390")
        server.api.upload(houses(3, 100, 220), "newest")
        follow(page, "Versions")
        page.get_by_label("Score on").select_option("newest")
        press(page, "Compare")
        expect(page.locator(".ranking tbody tr")).to_contain_text(["houses:2", "Worse"])
        assert server.api.read("models/houses")["version"] == 1
        press(page.locator("#versions"), "Promote v2")
        press(page, "Promote")
        expect(page.locator("#versions tbody tr").first).to_contain_text("Live")
        assert server.api.read("models/houses")["version"] == 2
        if key:
            press(page, "Sign out")
            expect(page.get_by_label("API key")).to_be_visible()
            assert page.context.cookies() == []


def test_an_ambiguous_file_is_settled_without_choosing_it_again(page, site, complaints):
    name = new_name()
    page.goto(f"{site.url}/ui/upload")
    page.get_by_label("File").set_input_files(as_file(f"{name}.csv", table(day=["03/04/2026", "05/06/2026"], y=[1, 2])))
    press(page, "Upload")
    expect(page.get_by_role("alert")).to_contain_text("Set “Date format” to dmy or mdy")
    assert "422" in complaints.pop()
    page.get_by_label("Date format").fill("dmy")
    press(page, "Upload")
    expect(page.locator("#result")).to_contain_text("3 Apr 2026 to 5 Jun 2026")


def test_users_text_stays_text_in_pages_and_charts_and_fits_a_phone(page, site):
    label, column, response = "<b>%{x}</b>&lt;$a$", '"><i id=x>in</i>', "</script><i id=x>%{y}"
    random = np.random.default_rng(1)
    levels = random.choice(["<i id=x>a</i>", "  b" * 30], 200).tolist()
    outcomes = {"linear": random.normal(size=200).tolist(), "logistic": random.choice([label, "no"], 200).tolist()}
    page.set_viewport_size({"width": 360, "height": 700})
    for family, actuals in outcomes.items():
        rows = table(**{column: levels, response: actuals})
        options = {"positive": label} if family == "logistic" else {}
        model = site.api.fit(rows, f"`{response}` ~ `{column}`", **options)
        site.api.settle(model["name"], table(**{column: levels}), actuals)
        tabs = [f"models/{model['name']}{tab}" for tab in ("/fit", "/what-if", "/record", "/versions", "")]
        for path in (f"datasets/{model['dataset']}", *tabs):
            page.goto(f"{site.url}/ui/{path}")
            expect(page.locator("main")).to_contain_text(column)
            expect(page.locator("#x")).to_have_count(0)
            assert page.evaluate("document.documentElement.scrollWidth") == 360, path
        if family == "linear":
            expect(page.locator(".xtitle").first).to_have_text(f"Predicted {response}")
        else:
            expect(page.locator(".legendtext").last).to_contain_text(label)


def test_a_long_fit_shows_its_progress_and_can_be_cancelled(page, site):
    random, name = np.random.default_rng(1), new_name()
    columns = {f"x{place}": random.integers(0, 100, 30_000).tolist() for place in range(50)}
    ok(site.api.put(f"/v1/datasets/{name}", json={"columns": columns | {"y": [0, 1] * 15_000}}), 201)
    for formula in ("y ~ .^2", "y ~ x1"):
        page.goto(f"{site.url}/ui/datasets/{name}")
        page.get_by_label("Formula", exact=True).fill(formula)
        press(page, "Fit")
        if "^" in formula:
            page.wait_for_function("() => document.querySelector('[data-watch]')?.value > 0")
            press(page, "Cancel the fit")
            expect(page.get_by_role("status")).to_have_text(f"The fit of {name}:1 was cancelled.")
            assert site.api.get(f"/v1/models/{name}").status_code == 404
    expect(tile(page, "Rows used")).to_have_text("30,000")
