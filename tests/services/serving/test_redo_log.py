"""Large changes to actuals, subjects and refused rows on SQLite: unseen until committed, and then seen whole."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from app.errors import Unavailable
from app.services.ledger.snapshot import LedgerSnapshot
from app.storage import models
from app.storage.db import migrate, redo_log
from app.storage.db.database import Database
from app.storage.ledger import actuals, staging
from tests.faults.rig import eventually, sql
from tests.services.serving.test_large_writes import line, own_server  # noqa: F401
from tests.support.server import ok

ROWS = 12_000


@pytest.fixture
def writing(line, monkeypatch):  # noqa: F811
    """A write of early actuals that has been logged, by a process that lives until its lease is ended."""
    monkeypatch.setattr(staging, "_RENEW", staging._RENEW.values(lease_until=2**62))
    reservation = staging.Reservation(line[2], line[1])
    write = staging.StagedWrite(reservation, reservation.take(time.monotonic() + 30))
    actuals.hold(write, write.model_row, [f"r{row}" for row in range(ROWS)], np.ones(ROWS))
    monkeypatch.undo()
    yield line[0], write
    end_lease(write)


def count(write, table):
    address = write.reservation.database.address
    return sql(address, f"SELECT count(*) FROM {table} WHERE model_id = {write.model_row.id}")[0][0]


def end_lease(write):
    sql(write.reservation.database.address, "UPDATE reservations SET lease_until = 0")


def commit_and_apply_a_part(write):
    with write.last_step() as tx:
        write.publish(tx)
    with write.reservation.step() as tx:
        redo_log.finish_record(tx.raw, write.model_row.id)
        tx.raw.cursor.execute(f"UPDATE reservations SET lease_until = {2**62}")
    assert 0 < count(write, "pending_actuals") < ROWS


def test_a_log_that_was_never_committed_is_unseen_and_erased(own_server, writing):  # noqa: F811
    api, (name, write) = own_server.api, writing
    assert count(write, "redo_log") > 1
    assert api.performance(name)["pending_actuals"] == count(write, "pending_actuals") == 0
    end_lease(write)
    api.predict(name, [{"id": "r1", "x": 1}])
    assert count(write, "redo_log") == count(write, "pending_actuals") == count(write, "actuals") == 0


def test_only_its_own_model_waits_for_a_committed_log_and_then_sees_all_of_it(own_server, writing):  # noqa: F811
    api, (name, write) = own_server.api, writing
    commit_and_apply_a_part(write)
    last = max(f"r{row}" for row in range(ROWS))
    with write.reservation.database.read() as tx, pytest.raises(Unavailable):
        LedgerSnapshot(None, tx, models.find(tx, name))
    with ThreadPoolExecutor(4) as pool:
        waiting = [
            pool.submit(api.get, f"/ui/models/{name}/ledger/pending"),
            pool.submit(api.delete, f"/v1/models/{name}/actuals/r9998"),
            pool.submit(api.delete, f"/v1/models/{name}/predictions/r9997"),
            pool.submit(api.get, "/"),
        ]
        for _ in range(5):
            api.settle(other := api.line(), [{"x": 1}], [3])
            assert api.performance(other)["metrics"]["mspe"] == 1
        assert [each.result().url for each in waiting if each.done()] == []
        end_lease(write)
        assert [each.result().status_code < 400 for each in waiting] == [True] * 4
    assert last in waiting[0].result().text
    assert api.performance(name)["pending_actuals"] == count(write, "pending_actuals") == ROWS - 2
    assert count(write, "redo_log") == 0


def test_the_sweeper_applies_the_committed_log_of_a_dead_writer(writing):
    _, write = writing
    commit_and_apply_a_part(write)
    end_lease(write)
    eventually(lambda: (count(write, "pending_actuals"), count(write, "redo_log")) == (ROWS, 0))


def test_a_committed_log_is_applied_before_the_tables_are_migrated(writing):
    _, write = writing
    commit_and_apply_a_part(write)
    with closing(Database(write.reservation.database.address)) as database, database.engine.connect() as connection:
        migrate._upgrade(connection, embedded=True)
    assert (count(write, "pending_actuals"), count(write, "redo_log")) == (ROWS, 0)


@pytest.mark.slow
def test_many_subjects_with_repeated_rows_and_early_and_corrected_actuals(api):
    name = api.line()

    def report(subjects, error):
        rows = [{"flight": f"f{each}", "actual": 2 * each + error} for each in subjects]
        return ok(api.post(f"/v1/models/{name}/actuals?subject_column=flight", json=rows))

    assert report(range(ROWS), 1)["pending"] == ROWS
    rows = [{"id": row, "flight": f"f{row // 2}", "x": row // 2} for row in [*range(2 * ROWS), 7]]
    answers = api.predict(name, [*rows, rows[8] | {"flight": "other"}], subject_column="flight", on_error="skip")
    assert answers[-2]["replayed"] and "for another subject" in answers[-1]["error"]["detail"]
    result = api.performance(name)
    assert (result["predictions"], result["metrics"]["mspe"], result["pending_actuals"]) == (2 * ROWS, 1, 0)
    assert report(range(ROWS), 3)["corrected"] == ROWS
    assert api.performance(name)["metrics"]["mspe"] == 9
