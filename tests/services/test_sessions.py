"""A dashboard session is the same in every replica, and ends in all at once."""

import pytest

from tests.faults.rig import sql
from tests.support.server import aftercast, problem, serving


@pytest.fixture(scope="module")
def replicas(empty_database):
    """The second has another AFTERCAST_API_KEY, as after a change of it."""
    database = empty_database()
    with serving(database, api_key="old") as first, serving(database, api_key="new") as second:
        yield first, second


def make_key(server, name, scope="admin"):
    return aftercast("keys", "create", name, "--scope", scope, database=server.database).stdout.strip()


def request(server, cookie, method="GET", path="/ui/datasets", **rest):
    with server.client() as browser:
        return browser.request(method, path, headers={"Cookie": cookie}, **rest)


def sign_in(server, key, cookie="a=b"):
    return request(server, cookie, "POST", "/ui/login", data={"key": key}).headers["set-cookie"].partition(";")[0]


def opens(replicas, cookie):
    return [request(server, cookie).status_code == 200 for server in replicas]


@pytest.mark.slow
def test_signing_out_ends_that_session_alone_and_revoking_ends_the_rest(replicas):
    first, second = replicas
    key, name = make_key(first, "analyst"), first.api.line()
    first.api.line(3, name)
    laptop, phone = sign_in(first, key), sign_in(first, key)
    assert key not in laptop and laptop.partition("=")[2] not in str(
        sql(first.database, "SELECT * FROM dashboard_sessions")
    )
    assert opens(replicas, laptop) == [True, True]
    problem(request(first, laptop, path="/v1/models"), 401)
    request(second, laptop, "POST", "/ui/logout")
    assert "/ui/login" in request(first, laptop, "POST", f"/ui/models/{name}:2/promote").headers["location"]
    assert first.api.read(f"models/{name}")["version"] == 1
    assert (opens(replicas, laptop), opens(replicas, phone)) == ([False, False], [True, True])
    aftercast("keys", "revoke", "analyst", database=first.database)
    assert opens(replicas, phone) == [False, False]


def test_a_session_has_its_keys_scope(replicas):
    first, name = replicas[0], replicas[0].api.line()
    cookie = sign_in(first, make_key(first, "viewer", "read"))
    assert request(first, cookie, "POST", f"/ui/models/{name}:1/promote").status_code == 403


def test_a_session_ends_with_a_change_of_the_key_another_sign_in_or_twelve_hours(replicas):
    first = replicas[0]
    replaced = sign_in(first, "old")
    cookie = sign_in(first, "old", replaced)
    assert (opens(replicas, replaced), opens(replicas, cookie)) == ([False, False], [True, False])
    for hours, still in ((11, True), (1, False)):
        sql(first.database, f"UPDATE dashboard_sessions SET expires_at = expires_at - {hours * 3600 * 10**6}")
        assert opens([first], cookie) == [still]
    sign_in(first, "old")
    assert sql(first.database, "SELECT count(*) FROM dashboard_sessions") == [(1,)]


def test_a_key_is_no_cookie(replicas):
    assert opens(replicas, "aftercast_key=old; aftercast_session=old") == [False, False]
