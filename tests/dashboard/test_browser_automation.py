"""Webhooks and policies in Chromium. All data is made up, and the receiver is on loopback."""

from playwright.sync_api import expect
from standardwebhooks import Webhook

from tests.dashboard.test_browser import follow, press
from tests.dashboard.test_browser_findings import confirm
from tests.dashboard.test_findings import serve
from tests.dashboard.test_pages import line
from tests.support.receiver import receiving


def reload_until(page, selector, text):
    """For what the service does in the background."""
    for _ in range(150):
        if text in " ".join(page.locator(selector).all_inner_texts()):
            break
        page.wait_for_timeout(200)
        page.reload()
    expect(page.locator(selector)).to_contain_text(text)


def test_a_webhook_shows_its_secret_once_takes_a_test_event_and_lists_its_deliveries(page, site, complaints):
    name = site.api.line()
    page.goto(site.url)
    follow(page, "Events")
    follow(page, "Webhooks")
    page.get_by_label("Address").fill("ftp://127.0.0.1/")
    press(page, "Add")
    expect(page.get_by_role("alert")).to_contain_text("http")
    assert "422" in complaints.pop()
    with receiving() as receiver:
        page.get_by_label("Address").fill(receiver.url)
        page.get_by_label("Model", exact=True).fill(name)
        page.get_by_text("Send only some events").click()
        page.get_by_label("Version created").check()
        page.get_by_label("Alarm raised").check()
        press(page, "Add")
        secret = page.locator(".secret").inner_text()
        expect(page.locator(".webhook")).to_contain_text(f"Version created, Alarm raised, of {name}.")
        press(page, "Send a test event")
        expect(page.locator(".webhook .notice.good")).to_contain_text("answered 204")
        assert Webhook(secret).verify(receiver.calls[0].body, receiver.calls[0].headers)["type"] == "webhook.test"
        site.api.line(3, name)
        reload_until(page, ".webhook", "Delivered")
        assert secret not in page.content()
        receiver.answer = lambda _: 500
        press(page, "Send a test event")
        expect(page.locator(".webhook .notice.bad")).to_contain_text("500")
    confirm(page, "Delete the webhook", "Delete")
    expect(page.get_by_role("status")).to_have_text("The webhook is deleted.")
    assert site.api.read("webhooks")["items"] == []


def test_a_policy_is_saved_read_back_and_seen_to_refit(page, site):
    name = site.api.fit(line(500), "y ~ x")["name"]
    page.goto(f"{site.url}/ui/models/{name}")
    follow(page, "Policy")
    expect(page.locator("#status")).to_contain_text("has no policy")
    page.get_by_label("Refit when an alarm rises").check()
    page.get_by_label("Rows to wait for").fill("200")
    page.get_by_label("Promote the challenger").select_option("if_better")
    page.get_by_label("Tolerance").fill("0,25")
    page.get_by_label("Reason").fill("Nobody is on call")
    press(page, "Save the policy")
    expect(page.get_by_role("status")).to_contain_text("saved")
    saved = site.api.read(f"models/{name}/policy")
    assert (saved["refit"]["on_alarm"], saved["refit"]["min_rows"], saved["alarm"]["tolerance"]) == (True, 200, 0.25)
    with page.expect_navigation():
        press(page, "Save the policy")
    assert site.api.read(f"models/{name}/policy") == saved

    serve(site.api, name, [row | {"y": row["y"] + 9} for row in line(400, seed=2)])
    reload_until(page, "#status", "The challenger v2")
    follow(page, "The events")
    expect(page.locator(".events")).to_contain_text("by policy")
    expect(page.locator(".events")).not_to_contain_text("`")
    expect(page.locator(".events")).to_contain_text("“Nobody is on call”")
