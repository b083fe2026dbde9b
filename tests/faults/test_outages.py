"""The database goes away, is locked or has no room. The service says so, and recovers with no restart."""

import gzip
import time
from contextlib import suppress

import psycopg
import pytest

from app.services.serving.group_commit import MIN_THREADED_COMMIT_BYTES
from tests.faults.callers import Callers
from tests.faults.rig import (
    CSV,
    at_once,
    connect,
    digits_csv,
    eventually,
    failures,
    filled,
    loose_segments,
    outwait_leases,
    sized,
    small_disk,
    sql,
    unpackable_csv,
)
from tests.support.postgres import programs, running_postgres
from tests.support.server import Server, new_name, ok, problem, require, serving


def unavailable(reply, code, *mentions):
    assert reply.headers.get("retry-after"), reply.text
    return problem(reply, 503, code, *mentions)


def await_recovery(api):
    eventually(lambda: api.get("/readyz").status_code == 200)


def predict_until_refused(api, name):
    """How many were acknowledged, and the first refusal. The database may have some room left in its own files."""
    for sent in range(2000):
        reply = api.ask(name, [{"x": 1, "note": "".join(new_name() for _ in range(5000))}])
        if reply.status_code != 200:
            return sent, reply
    pytest.fail("The full disk took every write.")


def test_the_service_rides_out_restarts_and_crashes_of_postgres():
    require(programs(), "Postgres")
    with running_postgres() as postgres, serving(postgres.url) as server:
        api, callers = server.api, Callers(server)
        postgres.stop()
        postgres.start()
        assert api.performance(callers.model)["predictions"] == 0, "A stale connection is no reason to fail."
        with callers.calling():
            for mode in ["fast", "immediate"] * sized(1, 10):
                time.sleep(0.5)
                postgres.stop(mode)
                for reply in (api.get("/readyz"), api.get("/v1/models"), api.ask(callers.model, [{"x": 1}])):
                    assert postgres.url.split(":")[2].partition("@")[0] not in reply.text
                    unavailable(reply, "database_unavailable", "connection")
                ok(api.get("/healthz"))
                postgres.start()
                ok(api.get("/readyz"))
        outwait_leases(postgres.url)
        callers.audit(api)
        assert callers.counts["503"] and not callers.counts["cut off"]
        eventually(lambda: not loose_segments(postgres.url))
        assert not failures(server)


def test_while_another_program_locks_sqlite_reads_go_on_and_writes_wait_and_then_say_so():
    with serving() as server, connect(server.database) as other:
        api, name = server.api, server.api.line()
        other.execute("BEGIN EXCLUSIVE")

        def meanwhile():
            time.sleep(0.5)
            assert api.performance(name)["predictions"] == 0
            ok(api.get("/healthz"))
            return api.get("/readyz")

        calls = [meanwhile, lambda: api.put("/v1/datasets/late", json=[{"x": 1}]), lambda: api.ask(name, [{"x": 1}])]
        for reply in at_once(lambda call: call(), calls):
            unavailable(reply, "database_locked", "locked")

        def release():
            time.sleep(0.5)
            other.execute("ROLLBACK")

        at_once(lambda call: call(), [release, lambda: api.predict(name, [{"x": 1}])])
        ok(api.get("/readyz"))
        assert api.performance(name)["predictions"] == 1
        assert api.read("datasets")["items"] == []


@pytest.fixture(scope="module")
def cramped(tmp_path_factory):
    """A service whose SQLite file and temporary folder are each on a small disk."""
    with small_disk(48) as disk, small_disk(16) as temporary:
        server = Server(f"sqlite:///{disk}/test.db", tmp_path_factory.mktemp("log"), variables={"TMPDIR": temporary})
        try:
            server.start()
            yield server, disk, temporary
        finally:
            server.stop()
        assert not failures(server)
        assert sql(server.database, "PRAGMA integrity_check") == [("ok",)]


def test_a_full_disk_under_sqlite_is_named_and_loses_nothing(cramped):
    server, disk, _ = cramped
    api, name = server.api, server.api.line()
    with filled(disk):
        sent, refusal = predict_until_refused(api, name)
        unavailable(refusal, "database_unavailable", "full")
        unavailable(api.get("/readyz"), "database_unavailable", "full")
        unavailable(api.put("/v1/datasets/late", content=digits_csv(10_000, 10), headers=CSV), None, "full")
        assert api.performance(name)["predictions"] == sent
    ok(api.get("/readyz"))
    api.predict(name, [{"x": 1}])
    assert api.performance(name)["predictions"] == sent + 1
    problem(api.get("/v1/datasets/late"), 404)

    callers = Callers(server)
    with callers.calling():
        for _ in range(sized(1, 10)):
            refused = callers.counts["503"]
            with filled(disk):
                eventually(lambda refused=refused: callers.counts["503"] > refused + 10)
            time.sleep(0.3)
    outwait_leases(server.database)
    callers.audit(api)


@pytest.mark.parametrize("keyed", [False, True])
def test_a_large_batch_whose_commit_fails_tells_every_caller_and_counts_once_when_sent_again(cramped, keyed):
    server, disk, _ = cramped
    api, name = server.api, server.api.line()
    # Each is committed in a thread, and is small enough to stay in SQLite's cache until then.
    rows = [{"x": row, "note": f"{row:0200}"} for row in range(MIN_THREADED_COMMIT_BYTES // 200)]

    def send(number):
        headers = {"Idempotency-Key": f"{name}-{number}"} if keyed else {}
        return api.post(f"/v1/models/{name}/predictions", json=rows, headers=headers)

    with filled(disk):
        sent, _ = predict_until_refused(api, name)
        for reply in at_once(send, range(6)):
            unavailable(reply, "database_unavailable", "full")
        assert api.performance(name)["predictions"] == sent
    for _ in range(1 + keyed):
        assert [len(ok(reply)["predictions"]) for reply in at_once(send, range(6))] == [len(rows)] * 6
    assert api.performance(name)["predictions"] == sent + 6 * len(rows)
    ok(api.delete(f"/v1/models/{name}?force=true"), 204)


def test_a_table_too_large_for_the_disk_is_refused_and_its_room_is_used_again(cramped):
    api, name = cramped[0].api, cramped[0].api.line()
    large, small = (unpackable_csv(rows, 10) for rows in (700_000, 100_000))
    unavailable(api.put("/v1/datasets/large", content=large, headers=CSV), None, "full")
    ok(api.get("/readyz"))
    api.predict(name, [{"x": 1}] * 1000)
    eventually(lambda: not loose_segments(cramped[0].database))
    assert ok(api.put("/v1/datasets/large", content=small, headers=CSV), 201)["rows"] == 100_000


def test_a_full_temporary_folder_is_named(cramped):
    server, _, temporary = cramped
    body = digits_csv(600_000, 10)
    with filled(temporary):
        unavailable(server.api.put("/v1/datasets/a", content=body, headers=CSV), "no_room", "No space")
        packed = gzip.compress(b"x\n" + b"1\n" * 5_000_000)
        reply = server.api.put("/v1/datasets/a", content=packed, headers=CSV | {"Content-Encoding": "gzip"})
        unavailable(reply, "no_room", "No space")
        server.api.predict(server.api.line(), [{"x": 1}])


def test_a_full_disk_under_postgres_is_a_503_and_loses_nothing():
    require(programs(), "Postgres")
    with small_disk(128) as disk, running_postgres(disk) as postgres, serving(postgres.url) as server:
        api, name, acknowledged = server.api, server.api.line(), 0
        for log_is_full in (False, True):
            with filled(disk):
                if log_is_full:
                    # Postgres needs a new file for its log, and shuts down for want of one.
                    with suppress(psycopg.Error):
                        for _ in range(20):
                            sql(postgres.url, "SELECT pg_logical_emit_message(true, 'test', ''), pg_switch_wal()")
                sent, refusal = predict_until_refused(api, name)
                acknowledged += sent
                mentions = () if log_is_full else ("No space left on device",)
                unavailable(refusal, "database_unavailable", *mentions)
                unavailable(api.get("/readyz"), "database_unavailable", *mentions)
            if log_is_full:
                postgres.stop("immediate")
                postgres.start()
            await_recovery(api)
            acknowledged += len(api.predict(name, [{"x": 1}]))
            assert api.performance(name)["predictions"] == acknowledged
        assert not failures(server)
