"""A large write holds up no other model, and is seen whole or not at all."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sqlalchemy import func, select

from app.storage import idempotency, models
from app.storage.db.database import Database
from app.storage.db.tables import caller_ids
from app.storage.ledger import staging, writer
from app.storage.ledger.block_keys import starting
from tests.faults.rig import eventually, sql
from tests.support.entries import blank_entries
from tests.support.postgres import new_database
from tests.support.server import ok, problem, serving

ROWS = 9000


@pytest.fixture(scope="module")
def own_server():
    with serving() as running:
        yield running


@pytest.fixture
def line(own_server):
    """The name of a new model, its id, and the test's own connection to the server's database."""
    name, database = own_server.api.line(), Database(own_server.database)
    with database.read() as tx:
        model_id = models.find(tx, name).id
    yield name, model_id, database
    database.close()


def stage(write):
    entries = blank_entries(ROWS)
    writer.append(write, write.model_row, entries, {"x": np.ones(ROWS)}, [f"r{row}" for row in range(ROWS)])


def stored(database, model_id):
    with database.read() as tx:
        mine = starting(), caller_ids.c.model_id == model_id
        return [tx.value(select(func.count()).where(each), model=model_id) for each in mine]


def test_staged_rows_are_unseen_and_only_their_model_waits(own_server, line):
    api, (name, model_id, database) = own_server.api, line
    api.predict(name, [{"id": "first", "x": 1}])
    with ThreadPoolExecutor(1) as pool:
        with staging.staged_write(database, model_id, time.monotonic() + 30) as write:
            stage(write)
            assert stored(database, model_id) == [4, ROWS + 1]
            waiting = pool.submit(api.report, name, {"r7": 3})
            for _ in range(3):
                assert api.predict(api.line(), [{"x": 2}])[0]["prediction"] == 4
            assert api.performance(name)["predictions"] == len(api.read_all(f"models/{name}/predictions")) == 1
            problem(api.get(f"/v1/models/{name}/predictions/r7"), 404)
            assert not waiting.done()
            with write.last_step() as tx:
                write.publish(tx)
        assert waiting.result()["matched"] == 1
    assert api.performance(name)["predictions"] == ROWS + 1


@pytest.mark.slow
@pytest.mark.parametrize("cleared_by", ["the next writer", "the sweeper"])
def test_what_a_dead_writer_left_is_erased(own_server, line, cleared_by):
    api, (name, model_id, database) = own_server.api, line
    reservation = staging.Reservation(database, model_id)
    write = staging.StagedWrite(reservation, reservation.take(time.monotonic() + 30))
    stage(write)
    if cleared_by == "the sweeper":
        eventually(lambda: stored(database, model_id) == [0, 0])
    assert api.predict(name, [{"id": "r7", "x": 5}])[0]["prediction"] == 10
    assert stored(database, model_id) == [1, 1]
    with pytest.raises(staging.Interrupted), write.last_step():
        pass


def test_a_promotion_interrupts_a_staged_write(own_server, line):
    name, model_id, database = line
    with pytest.raises(staging.Interrupted), staging.staged_write(database, model_id, time.monotonic() + 30) as write:
        stage(write)
        own_server.api.line(3, name, live=True)
        with write.last_step() as tx:
            write.publish(tx)
    assert stored(database, model_id) == [0, 0]


def test_a_large_request_meets_early_actuals_repeats_and_retries_as_a_small_one_does(api):
    name = api.line()
    api.predict(name, [{"id": 0, "x": 0}])
    assert api.report(name, {5: 11, "never": 1})["pending"] == 2
    rows = [{"id": row, "x": row} for row in [*range(ROWS), 7]]
    problem(api.ask(name, [*rows, {"id": 8, "x": -1}]), 409, "id_taken")
    assert api.performance(name)["predictions"] == 1

    request = {"content": json.dumps(rows), "headers": {"Idempotency-Key": name, "Content-Type": "application/json"}}
    first, again = (ok(api.post(f"/v1/models/{name}/predictions", **request)) for _ in range(2))
    assert first == again
    assert [row for row, entry in enumerate(first["predictions"]) if entry.get("replayed")] == [0, ROWS]
    counts = api.report(name, {row: 2 * row + 1 for row in range(ROWS + 1)})
    assert (counts["matched"], counts["unchanged"], counts["pending"]) == (ROWS - 1, 1, 1)
    result = api.performance(name)
    assert (result["predictions"], result["metrics"]["mspe"], result["pending_actuals"]) == (ROWS, 1, 2)


def test_racing_large_requests_record_each_id_once(api):
    name = api.line()
    tables = [[{"id": row, "x": row} for row in range(start, start + ROWS)] for start in (0, 10, 20)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda rows: api.predict(name, rows), [*tables, [{"id": 30, "x": 30}]]))
    assert api.performance(name)["predictions"] == ROWS + 20


def test_on_postgres_only_the_locked_model_waits(postgres_url):
    with serving(new_database(postgres_url)) as server, ThreadPoolExecutor(2) as pool:
        api, database = server.api, Database(server.database)
        name, other = api.line(), api.line()
        with database.write() as tx:
            models.lock(tx, models.find(tx, name).id)
            waiting = [pool.submit(api.predict, name, [{"id": "a", "x": 1}]), pool.submit(api.report, name, {"a": 3})]
            for _ in range(20):
                api.settle(other, [{"x": 1}], [2])
            assert not any(each.done() for each in waiting)
        assert waiting[0].result()[0]["prediction"] == 2
        waiting[1].result()
        assert api.performance(name)["metrics"]["mspe"] == 1
        database.close()


@pytest.mark.slow
def test_a_large_kept_reply_is_stored_in_pieces_that_go_when_it_does(own_server, line):
    api, (name, model_id, database) = own_server.api, line

    def send(key):
        rows = [{"id": f"{key}-{row}", "x": row / 7} for row in range(ROWS)]
        return api.post(f"/v1/models/{name}/predictions", json=rows, headers={"Idempotency-Key": key})

    def pieces(key):
        return sql(own_server.database, f"SELECT count(*) FROM reply_pieces WHERE key = '{key}'")[0][0]

    for key in ("expiring", "erased"):
        first = send(key)
        assert pieces(key) == -(-len(first.content) // idempotency.PIECE_BYTES) > 1
        assert send(key).content == first.content
    sql(own_server.database, "UPDATE replies SET created_at = 0 WHERE key = 'expiring'")
    eventually(lambda: not pieces("expiring"))
    ok(api.delete(f"/v1/models/{name}/predictions/erased-{ROWS - 1}"))
    assert not pieces("erased")
    problem(send("erased"), 409, "reply_erased")

    with staging.staged_write(database, model_id, time.monotonic() + 30) as write:
        with write.reservation.step() as tx:
            idempotency.save_piece(tx, "", "unfinished", write.reservation.token, 0, b"reply")
        idempotency.sweep_pieces(database)
        assert pieces("unfinished") == 1
    eventually(lambda: not pieces("unfinished"))


def test_a_large_request_counts_each_skipped_id_once_and_explains_every_row(api):
    name = api.line()
    for ids, refused in (([*range(ROWS), 7], ROWS), (range(ROWS // 2, 2 * ROWS), 2 * ROWS)):
        rows = [{"id": row, "x": None if row % 2 else "many"} for row in ids] + [{"id": "good", "x": 1}]
        *skipped, good = ok(api.post(f"/v1/models/{name}/predictions?on_error=skip", json=rows))["predictions"]
        assert good["prediction"] == 2
        assert [(entry["error"]["row"], entry["error"]["column"]) for entry in skipped] == [
            (row, "x") for row in range(len(ids))
        ]
        assert ["many" in entry["error"]["detail"] for entry in skipped] == [row % 2 == 0 for row in ids]
        assert api.performance(name)["rows_refused"] == refused


def test_many_early_actuals_each_reach_their_own_prediction(api):
    name = api.line()
    assert api.report(name, {row: 2 * row + 3 for row in reversed(range(ROWS))})["pending"] == ROWS
    api.predict(name, [{"id": row, "x": row} for row in range(ROWS)])
    result = api.performance(name)
    assert (result["metrics"]["mspe"], result["pending_actuals"]) == (9, 0)
