"""Keys, cookies and what a page may load."""

import re
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.support.server import aftercast, problem, serving

ADMIN = "a-made-up-key"


@pytest.fixture(scope="module")
def locked():
    """Behind a proxy that strips /aftercast."""
    with serving(api_key=ADMIN, root_path="/aftercast") as server:
        yield server


def new_key(server, scope):
    return aftercast("keys", "create", scope, "--scope", scope, database=server.database).stdout.strip()


def test_a_page_without_a_key_leads_to_signing_in_and_back(locked):
    with locked.client() as visitor:
        sent = urlsplit(visitor.get("/ui/models/a:1?by=b+c").headers["location"])
        assert sent.path == "/aftercast/ui/login"
        reply = visitor.post("/ui/login", data={"key": f" {ADMIN} ", "next": parse_qs(sent.query)["next"][0]})
    assert reply.headers["location"] == "/aftercast/ui/models/a:1?by=b+c"
    assert re.fullmatch(
        r"aftercast_session=\w{48}; HttpOnly; Path=/aftercast; SameSite=lax", reply.headers["set-cookie"]
    )


def test_the_cookie_is_secure_behind_https_and_opens_no_api(locked):
    with locked.client() as visitor:
        reply = visitor.post("/ui/login", data={"key": ADMIN}, headers={"x-forwarded-proto": "https"})
        assert reply.headers["set-cookie"].endswith("; Secure")
        problem(visitor.get("/v1/models", headers={"cookie": reply.headers["set-cookie"].partition(";")[0]}), 401)


@pytest.mark.parametrize("target", ["//a.example", "https://a.example", "/\\a.example", "/ui/../../x", "/?a\r\nb: c"])
def test_signing_in_never_leads_away_from_the_dashboard(locked, target):
    with locked.client() as visitor:
        assert visitor.post("/ui/login", data={"key": ADMIN, "next": target}).headers["location"] == "/aftercast/"


def test_a_key_that_cannot_read_is_refused_with_the_reason(locked):
    with locked.client() as visitor:
        for key, reason in (("wrong", "unknown or revoked"), (new_key(locked, "predict"), "may only predict")):
            reply = visitor.post("/ui/login", data={"key": key})
            assert (reply.status_code, reason in reply.text, "set-cookie" in reply.headers) == (403, True, False)
        assert visitor.post("/ui/login", data={"key": "x" * 2**21}).status_code == 413


def test_a_read_key_sees_no_form_that_it_cannot_send(locked):
    name = locked.api.line()
    locked.api.line(3, name)
    with locked.client(new_key(locked, "read")) as reader:
        for tab in ("", "/fit", "/what-if?ask=1&x.x=2", "/record", "/versions"):
            reply = reader.get(f"/ui/models/{name}:2{tab}")
            assert reply.status_code == 200
            assert reply.text.count('method="post"') == 1, "Only signing out"
        refused = reader.post(f"/ui/models/{name}:2/promote")
    assert (refused.status_code, "Use another key" in refused.text) == (403, True)
    assert locked.api.read(f"models/{name}")["version"] == 1


def test_every_address_on_a_page_is_under_the_root_path(locked):
    model = locked.api.fit([{"x": x, "y": x * x} for x in range(9)], "y ~ x")
    tabs = [f"/ui/models/{model['name']}{tab}" for tab in ("", "/fit", "/what-if", "/record", "/versions")]
    for path in (
        "/",
        "/ui/login",
        "/ui/upload",
        "/ui/register",
        "/ui/datasets",
        f"/ui/datasets/{model['dataset']}",
        "/ui/none",
        *tabs,
    ):
        addresses = re.findall(r'(?:href|src|action)="([^"]*)"', locked.api.get(path).text)
        assert len(addresses) > 5 and all(each.startswith("/aftercast/") for each in addresses), path


def test_another_site_can_neither_frame_a_page_nor_send_a_form(site):
    name = site.api.line()
    site.api.line(3, name)
    for headers in ({"sec-fetch-site": "cross-site"}, {"origin": "https://a.example"}):
        refused = site.api.post(f"/ui/models/{name}:2/promote", headers=headers)
        assert refused.status_code == 403
    assert site.api.read(f"models/{name}")["version"] == 1
    for reply in (refused, site.api.get("/")):
        policy = reply.headers["content-security-policy"]
        assert "frame-ancestors 'none'" in policy and "unsafe" not in policy


def test_pages_are_not_in_the_openapi_document(site):
    paths = site.api.get("/openapi.json").json()["paths"]
    assert paths and not [path for path in paths if path == "/" or path.startswith("/ui")]
