"""Signing in as it is deployed: several workers on either database, behind nginx with https and a path prefix."""

import httpx
from playwright.sync_api import expect

from tests.dashboard.test_browser import as_file, expect_charts, follow, houses, press
from tests.faults.rig import eventually
from tests.support.programs import nginx
from tests.support.server import aftercast, serving


def test_a_session_holds_in_every_worker_behind_an_https_proxy(browser, database):
    key = aftercast("keys", "create", "analyst", "--scope", "admin", database=database).stdout.strip()
    with (
        serving(database, workers=2, root_path="/aftercast") as server,
        nginx(f"{server.url}/", prefix="/aftercast", https=True) as url,
        browser.new_context(ignore_https_errors=True) as context,  # The certificate is this test's own.
    ):
        page, failures = context.new_page(), []
        page.on("response", lambda reply: reply.status >= 400 and failures.append(reply.url))
        page.goto(f"{url}/ui/upload")
        page.get_by_label("API key").fill(key)
        press(page, "Sign in")
        page.wait_for_url(f"{url}/ui/upload")
        (cookie,) = context.cookies()
        assert (cookie["path"], cookie["secure"], cookie["httpOnly"]) == ("/aftercast", True, True)

        page.get_by_label("File").set_input_files(as_file("sales.csv", houses(1, 50, 200)))
        press(page, "Upload")
        follow(page, "Fit a model")
        page.get_by_label("Formula", exact=True).fill("price ~ sqft")
        press(page, "Fit")
        page.wait_for_url(f"{url}/ui/models/sales:1/fit")
        expect_charts(page, 4)
        assert server.client(key).read("events", type="version.created")["items"][0]["actor"] == "analyst"

        def statuses():
            """What each of the two workers answers to the cookie. A connection tells which worker has it."""
            found = {}

            def ask():
                with httpx.Client(cookies={cookie["name"]: cookie["value"]}, trust_env=False) as client:
                    reply = client.get(f"{server.url}/ui/datasets")
                    own = reply.extensions["network_stream"].get_extra_info("client_addr")
                    for process in server.processes():
                        if any(each.raddr == own for each in process.net_connections()):
                            found[process.pid] = reply.status_code
                return len(found) == 2

            eventually(ask)
            return list(found.values())

        assert statuses() == [200, 200]
        press(page, "Sign out")
        page.wait_for_url(f"{url}/ui/login")
        assert (statuses(), context.cookies(), failures) == ([303, 303], [], [])
        expect(page.get_by_label("API key")).to_be_visible()
