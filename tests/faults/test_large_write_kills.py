"""`kill -9` in the middle of one large request, which SQLite stores in many commits and Postgres in one."""

import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.faults.rig import CSV, connect, eventually, failures, sized, spawned, sql, sqlite_file
from tests.support.server import ok, problem, serving

ROWS = sized(80_000, 800_000)
TABLE = "id,x\n" + "".join(f"r{row},{row}\n" for row in range(ROWS))
_WRITING = (
    "SELECT count(*) FROM pg_locks WHERE mode = 'RowExclusiveLock' AND relation = '{}'::regclass "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)


def await_writing(database, table, sent):
    """Until the request has written to this table, which held one row."""
    statement = f"SELECT count(*) > 1 FROM {table}" if sqlite_file(database) else _WRITING.format(table)
    with connect(database) as connection:
        while not connection.execute(statement).fetchone()[0]:
            assert not sent.done(), sent.result().text[:300]


def test_a_killed_large_request_leaves_nothing_and_its_retry_counts_once(database):
    with serving(database) as server, ThreadPoolExecutor(1) as pool:
        api = server.api
        name = api.line()
        api.settle(name, [{"id": "first", "x": 1}], [3])
        api.report(name, {"r7": 15})

        def send():
            headers = CSV | {"Accept": "text/csv", "Idempotency-Key": "large"}
            return api.post(f"/v1/models/{name}/predictions", content=TABLE, headers=headers)

        def counts():
            result = api.performance(name)
            return result["predictions"], result["pending_actuals"], result["metrics"]["mspe"]

        def stored():
            return sql(database, "SELECT (SELECT sum(rows) FROM blocks), (SELECT count(*) FROM caller_ids)")[0]

        for table, victim in [("blocks", "service"), ("caller_ids", "worker"), ("caller_ids", "service")]:
            await_writing(database, table, sent := pool.submit(send))
            if victim == "worker":
                for process in spawned(server):
                    process.kill()
                problem(sent.result(), 503, "worker_lost")
            else:
                server.stop(signal.SIGKILL)
                with pytest.raises(httpx.TransportError):
                    sent.result()
                server.start()
            assert counts() == (1, 1, 1)
            problem(api.get(f"/v1/models/{name}/predictions/r0"), 404)
            if (table, victim) != ("caller_ids", "service"):  # The last retry meets what was left.
                eventually(lambda: stored() == (1, 1))

        acknowledged = send()
        assert acknowledged.status_code == 200 and acknowledged.text.count("\n") == ROWS + 1
        server.stop(signal.SIGKILL)
        server.start()
        assert counts() == (ROWS + 1, 0, 1)
        assert send().content == acknowledged.content
        assert counts() == (ROWS + 1, 0, 1) and stored() == (ROWS + 1, ROWS + 1)
        assert ok(api.get(f"/v1/models/{name}/predictions/r{ROWS - 1}"))["prediction"] == 2 * (ROWS - 1)
        assert not failures(server)
    if sqlite_file(database):
        assert sql(database, "PRAGMA integrity_check") == [("ok",)]
