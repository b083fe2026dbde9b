"""`kill -9` in the middle of one large request, which SQLite stores in many commits and Postgres in one."""

import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.faults.rig import CSV, connect, eventually, failures, sized, spawned, sql, sqlite_file
from tests.support.server import ok, problem, serving

ROWS = sized(80_000, 800_000)
TABLE = "id,x\n" + "".join(f"r{row},{row}\n" for row in range(ROWS))
_ENDLESS = "WITH RECURSIVE endless(n) AS (SELECT 1 UNION ALL SELECT n FROM endless) SELECT n FROM endless"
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


@pytest.mark.slow
@pytest.mark.parametrize("committed", [False, True])
def test_a_killed_request_on_sqlite_has_all_its_subjects_actuals_and_refused_rows_or_none(committed):
    """A trigger stalls it: just before its commit, or when three records of its log have been applied."""
    moment = "DELETE ON redo_log WHEN old.number = 3" if committed else "INSERT ON redo_log WHEN new.statement = ''"
    reached = "min(number) = 3" if committed else "count(*) > 3"
    count = ROWS // 4
    early = "s,actual\n" + "".join(f"s{row},{2 * row + 1}\n" for row in range(count))
    table = "id,s,x\n" + "".join(f"r{row},s{row},{row if row < count else 'bad'}\n" for row in range(2 * count))
    with serving() as server, ThreadPoolExecutor(1) as pool:
        api, database = server.api, server.database
        name = api.line()

        def send(path, content):
            query = {"subject_column": "s", "on_error": "skip"}
            return api.post(f"/v1/models/{name}/{path}", content=content, headers=CSV, params=query)

        def counts():
            result = api.performance(name)
            return result["predictions"], result["pending_actuals"], result["rows_refused"]

        def stored():
            tables = ("pending_actuals", "subjects", "refusals", "refused_ids", "redo_log")
            return tuple(sql(database, f"SELECT count(*) FROM {table}")[0][0] for table in tables)

        requests = [
            ("actuals", early, (0, count, 0), (count, 0, 0, 0, 0)),
            ("predictions", table, (count, 0, count), (0, count, count, count, 0)),
        ]
        for path, content, counts_after, stored_after in requests:
            sql(database, f"CREATE TRIGGER stall BEFORE {moment} BEGIN SELECT count(*) FROM ({_ENDLESS}); END")
            before, sent = (counts(), stored()), pool.submit(send, path, content)
            eventually(lambda: sql(database, f"SELECT 1 FROM redo_log GROUP BY model_id HAVING {reached}"))
            server.stop(signal.SIGKILL)
            sql(database, "DROP TRIGGER stall")
            sql(database, "UPDATE reservations SET lease_until = 0")
            with pytest.raises(httpx.TransportError):
                sent.result()
            server.start()
            expected = (counts_after, stored_after) if committed else before
            assert counts() == expected[0]
            eventually(lambda: stored() == expected[1])  # noqa: B023
            ok(send(path, content))
            assert (counts(), stored()) == (counts_after, stored_after)
        assert api.performance(name)["metrics"]["mspe"] == 1
        assert not failures(server)
        assert sql(database, "PRAGMA integrity_check") == [("ok",)]
