"""A form whose answer was lost is sent again, and counts once. All data is made up."""

import csv
import re

import pytest
from playwright.sync_api import expect

from tests.dashboard.test_browser import as_file, follow, press
from tests.support.receiver import receiving
from tests.support.server import new_name, ok, table


def lose_answer(page, button):
    """The service gets the form, and the page's script sees what it would after a broken connection."""
    page.evaluate("""() => {
        const { send } = XMLHttpRequest.prototype;
        XMLHttpRequest.prototype.send = function (body) {
            XMLHttpRequest.prototype.send = send;
            Object.defineProperties(this, { status: { value: 0 }, response: { value: null } });
            this.getResponseHeader = () => null;
            send.call(this, body);
        };
    }""")
    press(page, button)
    expect(page.get_by_role("alert")).to_contain_text("No answer came")


def test_a_file_without_ids_is_recorded_once_and_comes_back_with_its_first_ids(page, site):
    name = site.api.line(2)
    page.goto(f"{site.url}/ui/models/{name}/record")
    form = page.locator("#predictions")
    form.get_by_label("File").set_input_files(as_file("new.csv", table(x=[1, 1, 3])))
    lose_answer(page, "Predict and record")
    recorded = [entry["id"] for entry in site.api.read_all(f"models/{name}/predictions")]
    press(page, "Predict and record")
    expect(form.get_by_role("status")).to_have_text("Answered 3 rows with v1.")
    with page.expect_download() as download:
        follow(page, "Download this file with its predictions")
    assert [row["id"] for row in csv.DictReader(download.value.path().read_text().splitlines())] == recorded
    assert site.api.performance(name)["predictions"] == 3

    form.get_by_label("File").set_input_files(as_file("new.csv", table(x=[1, 1, 3])))
    press(page, "Predict and record")
    expect(form.get_by_role("status")).to_have_text("Answered 3 rows with v1.")
    assert site.api.performance(name)["predictions"] == 6


def post_file(site, path, text, key):
    headers = {"Idempotency-Key": key}
    return site.api.post(f"/ui/models/{path}", files={"file": ("rows.csv", text)}, headers=headers)


def test_actuals_that_are_sent_again_do_not_undo_a_later_correction(site):
    name, key = site.api.line(2), new_name()
    site.api.predict(name, table(id=["a", "b"], x=[1, 2]))
    for _ in range(2):
        assert "Matched 1 actual." in post_file(site, f"{name}/actuals", "id,actual\na,5\n", key).text
        form, headers = {"id": "b", "actual": "5"}, {"Idempotency-Key": f"{key}-b"}
        assert site.api.post(f"/ui/models/{name}/ledger/actual", data=form, headers=headers).status_code == 303
        corrected = site.api.report(name, {"a": 7, "b": 7})
    assert corrected["unchanged"] == 2


def test_a_webhook_is_made_once_and_shows_its_secret_again(site):
    with receiving() as receiver:
        sent = {"data": {"url": receiver.url}, "headers": {"Idempotency-Key": new_name()}}
        first, second = (re.search(r"whsec_[^<]+", site.api.post("/ui/webhooks", **sent).text)[0] for _ in range(2))
        (made,) = [each for each in site.api.read_all("webhooks") if each["url"] == receiver.url]
        ok(site.api.delete(f"/v1/webhooks/{made['id']}"), 204)
    assert first == second


@pytest.mark.parametrize("erased", ["/1070", "?where=town:Oslo"])
def test_an_erasure_takes_the_kept_file_with_it(site, erased):
    name, key = site.api.line(2), new_name()
    rows = "id,x,town\n" + "".join(f"{1000 + row}.0,1,{'Oslo' if row == 70 else 'Rome'}\n" for row in range(80))
    assert "Oslo" in post_file(site, f"{name}/predictions", rows, key).text
    assert ok(site.api.delete(f"/v1/models/{name}/predictions{erased}"))["deleted"] == 1
    again = post_file(site, f"{name}/predictions", rows, key)
    assert again.status_code == 409 and "Oslo" not in again.text
