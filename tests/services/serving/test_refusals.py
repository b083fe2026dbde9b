import sqlite3
from contextlib import closing

from tests.support.server import ok, serving, table

ZONES = table(x=[1, 2, 3, 4, 5, 6], zone=list("ababab"), y=[1, 3, 2, 5, 4, 7])


def refused(api, ref, **window):
    return api.performance(ref, **window)["rows_refused"]


def test_only_recorded_requests_that_skip_count(api):
    name, rows = api.line(), table(x=[1, None, "many"])
    api.predict(name, rows, on_error="skip", record=False)
    assert api.ask(name, rows).status_code == 422
    assert refused(api, name) == 0
    api.predict(name, rows, on_error="skip")
    api.predict(name, [{"other": 1}], on_error="skip")
    assert (refused(api, name), api.performance(name)["predictions"]) == (3, 1)


def test_a_retry_counts_once_by_its_key_or_by_its_ids(api):
    name, body = api.line(), {"rows": table(x=[1, None]), "on_error": "skip"}
    for _ in range(2):
        ok(api.post(f"/v1/models/{name}/predictions", json=body, headers={"Idempotency-Key": name}))
    assert refused(api, name) == 1
    rows = table(id=["a", "b", "b", None, "c"], x=[1, None, None, 1, None])
    for again in (rows, rows, rows[1:2]):
        api.predict(name, again, on_error="skip")
    assert refused(api, name) == 4


def test_the_count_follows_the_version_and_the_window(api):
    name = api.line()
    api.line(name=name)
    times = ["2026-01-01T00:10Z", "2026-01-01T00:50Z", "2026-01-01T01:30Z", "2026-01-01T02:00Z", "2026-01-01T02:20Z"]
    api.predict(name, table(x=[None] * 5, at=times), on_error="skip", time_column="at")
    # A row with no time is dated as its neighbour is.
    api.predict(f"{name}:2", table(x=[1, 1], at=[None, times[1]]), on_error="skip", time_column="at")
    assert [refused(api, ref) for ref in (name, f"{name}:1", f"{name}:2")] == [6, 5, 1]
    for first in range(5):
        assert refused(api, f"{name}:1", since=times[first]) == 5 - first
        for last in range(first + 1, 5):
            assert refused(api, name, since=times[first], until=times[last]) == last - first + (first <= 1 < last)
    assert api.delete(f"/v1/models/{name}:2", params={"force": True}).status_code == 204
    assert refused(api, name) == 5


def test_a_refused_row_leaves_its_cause_and_none_of_its_values(tmp_path):
    path = tmp_path / "refused.db"
    with serving(f"sqlite:///{path}") as server:
        name = server.api.fit(ZONES, "y ~ log(x) + zone")["name"]
        server.api.predict(name, [{"id": "taken", "x": 1, "zone": "a"}])
        ids, zones = ["hidden-1", "hidden-2", "hidden-3", "hidden-4", "taken"], ["a", "hidden", "A", "a", "a"]
        server.api.predict(name, table(id=ids, x=[None, 1, "hidden", -1, 2], zone=zones), on_error="skip")
        with closing(sqlite3.connect(path)) as stored:
            assert sorted(stored.execute('SELECT cause, "column" FROM refusals')) == [
                ("id_or_time", None),
                ("missing", "x"),
                ("undefined", "x"),
                ("unreadable", "x"),
                ("unseen_level", "zone"),
            ]
        assert not any(b"hidden" in file.read_bytes() for file in tmp_path.glob("refused.db*"))


def test_pruning_deletes_refused_rows_and_forgets_their_ids(api):
    name, count = api.line(), 10_050
    rows = table(id=range(count + 1), x=[None] * (count + 1), at=["2026-01-01"] * count + ["2026-01-03"])
    api.predict(name, rows, on_error="skip", time_column="at")
    pruned = ok(api.delete(f"/v1/models/{name}/predictions", params={"until": "2026-01-02"}))
    assert (pruned["deleted"], pruned["deleted_rows_refused"], refused(api, name)) == (0, count, 1)
    api.predict(name, rows[-2:], on_error="skip", time_column="at")
    assert refused(api, name) == 2
    assert api.delete(f"/v1/models/{name}").status_code == 204
    assert refused(api, api.line(name=name)) == 0
