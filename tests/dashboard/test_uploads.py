"""Files in Chromium: datasets, rows to predict and actuals. All data is made up."""

import csv

import pytest
from playwright.sync_api import expect

from tests.dashboard.test_browser import as_file, follow, press
from tests.dashboard.test_forms import refused
from tests.support.server import new_name, table


def types(site, name):
    return [column["type"] for column in site.api.read(f"datasets/{name}")["columns"]]


def test_a_type_takes_effect_at_once_and_does_not_carry_over_to_the_next_file(page, site, complaints):
    first, second, rows = new_name(), new_name(), table(zip=[1, 2], town=["a", "b"])
    page.goto(f"{site.url}/ui/upload")
    page.get_by_label("File").set_input_files(as_file(f"{first}.csv", rows))
    press(page, "Upload")
    page.get_by_label("Type of town").select_option("number")
    refused(page, complaints, "'a' is not a number")
    expect(page.get_by_label("Type of town")).to_have_value("text")
    page.get_by_label("Type of zip").select_option("text")
    expect(page.locator("[data-column=zip] [selected]")).to_have_text("text")
    assert types(site, first) == ["text", "text"]

    page.get_by_label("File").set_input_files(as_file(f"{second}.csv", rows))
    press(page, "Upload")
    expect(page.locator("#result")).to_contain_text(f"{second} is stored")
    assert types(site, second) == ["number", "text"]


def test_a_file_that_was_fixed_on_disk_replaces_its_dataset_and_more_rows_are_appended(page, site, complaints):
    name = new_name()
    site.api.upload(table(x=[*map(str, range(30)), "about 3"]), name)
    page.goto(f"{site.url}/ui/datasets/{name}")
    follow(page, "Correct it")
    page.get_by_label("File").set_input_files(as_file("fixed.csv", table(x=[*range(30), 3])))
    press(page, "Upload")
    refused(page, complaints, "Give another “Name”, or replace it.")
    press(page, "Replace its 31 rows")
    follow(page, "Fit a model")
    assert types(site, name) == ["number"]
    page.get_by_label("File").set_input_files(as_file("more.csv", table(x=[7, 8])))
    page.get_by_role("button", name="Append").dblclick()
    expect(page.get_by_role("status")).to_have_text(f"The rows were appended. {name} now has 33 rows.")


@pytest.mark.quick
def test_a_file_is_predicted_by_its_own_ids_and_comes_back_with_its_predictions(page, site):
    name = site.api.line(2)
    site.api.predict(name, [{"x": 1}])
    rows = table(listing_id=[f"L{row}" for row in range(40)], x=[*range(39), "oops"], at=["2026-01-05"] * 40)
    page.goto(f"{site.url}/ui/models/{name}/record")
    form = page.locator("#predictions")
    form.get_by_label("File").set_input_files(as_file("new.csv", [row | {"prediction": "=1+1"} for row in rows]))
    expect(form.get_by_label("Id column")).to_have_value("listing_id")
    assert site.api.performance(name)["predictions"] == 1
    form.get_by_label("Time column").select_option("at")
    form.get_by_label("Bad rows").select_option("skip")
    page.get_by_role("button", name="Predict and record").dblclick()
    expect(form.locator(".warn[role=status]")).to_have_text("Answered 39 rows with v1, and skipped 1.")
    expect(form).to_contain_text("Line 41: x: 'oops' is not a number")
    with page.expect_download() as download:
        follow(page, "Download this file with its predictions")
    back = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert [(row["listing_id"], row["prediction"]) for row in back] == [
        *((f"L{row}", str(2 * row)) for row in range(39)),
        ("L39", ""),
    ]
    assert (back[0]["inputs.prediction"], "oops" in back[-1]["error"]) == ("'=1+1", True)
    assert site.api.read(f"models/{name}/predictions/L3")["predicted_at"].startswith("2026-01-05")

    form = page.locator("#actuals")
    for outcomes, tone, headline in (
        ([1, 2], "good", "Matched 2 actuals."),
        ([1, 3], "good", "Corrected 1 actual. Had 1 actual already."),
        (["a", "b"], "bad", "Skipped 2 rows."),
    ):
        form.get_by_label("File").set_input_files(as_file("sold.csv", table(listing_id=["L1", "L2"], y=outcomes)))
        form.get_by_label("Bad rows").select_option("skip")
        press(page, "Record the actuals")
        expect(form.locator(f".{tone}[role=status]")).to_contain_text(headline)


def test_actuals_settle_every_prediction_of_a_subject(page, site):
    name = site.api.line(2)
    page.goto(f"{site.url}/ui/models/{name}/record")
    for form, rows, button in (
        (page.locator("#predictions"), table(flight=["A", "A", "B"], x=[1, 2, 3]), "Predict and record"),
        (page.locator("#actuals"), table(flight=["A"], actual=[3]), "Record the actuals"),
    ):
        form.get_by_label("File").set_input_files(as_file("flights.csv", rows))
        form.get_by_label("Subject column").select_option("flight")
        press(page, button)
        expect(form.locator(".good")).to_be_visible()
    assert site.api.performance(name)["waiting"] == 1
