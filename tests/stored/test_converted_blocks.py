"""A long ledger is converted whole or not at all, whoever else starts meanwhile."""

import signal
import tempfile
import threading
import time
from contextlib import closing

import numpy as np
import pytest

from app.storage.db import migrate, sqlite_driver
from app.storage.db.database import Database
from app.storage.ledger.ids import locate
from app.storage.ledger.reader import LedgerSlice
from benchmarks.rows.storage import old_ledger
from tests.faults.rig import eventually, sql, sqlite_file
from tests.support.server import Server

ROWS = 150_000


def is_converting(database):
    if path := sqlite_file(database):
        log = path.with_name(f"{path.name}-wal")
        return log.exists() and log.stat().st_size > 2**20
    return sql(
        database, "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'COPY blocks%'"
    )


@pytest.mark.slow
def test_a_killed_conversion_leaves_the_old_blocks_and_the_next_takes_them_all(database):
    old_ledger(database, ROWS, 2)
    with tempfile.TemporaryDirectory() as folder, (server := Server(database, folder)).api:
        server.launch()
        try:
            eventually(lambda: is_converting(database))
        finally:
            server.stop(signal.SIGKILL)
    assert sql(database, "SELECT sum(rows), max(token) FROM blocks") == [(ROWS, ROWS - 2)]

    with closing(Database(database)) as opened:
        migrate.migrate(opened)
        with opened.read() as tx:
            loaded, rows = LedgerSlice(tx, 1, 0, ROWS), np.arange(ROWS)
            assert np.array_equal(loaded.positions, rows)
            expected = np.random.default_rng(0).normal(size=(11, 2))[:, rows % 2]
            (group,) = loaded.inputs(rows[-1000:])
            assert np.array_equal(loaded.entries["prediction"], expected[0])
            assert np.array_equal(list(group.cells.values()), expected[1:, -1000:])
            ids = [f"p{row & ~1:012x}{row & ~1:010x}{row % 2:04x}" for row in range(ROWS)]
            assert loaded.ids(rows) == ids and np.array_equal(locate(tx, 1, ids), rows)


@pytest.mark.slow
def test_a_start_waits_for_another_process_that_is_still_converting(tmp_path, monkeypatch):
    address = f"sqlite:///{tmp_path}/test.db"
    monkeypatch.setattr(sqlite_driver, "BUSY_MILLISECONDS", 500)
    with closing(sqlite_driver.open_file(f"{tmp_path}/test.db")) as other, closing(Database(address)) as database:
        other.pragma("journal_mode", "WAL")
        other.execute("PRAGMA cache_size = 1; BEGIN; CREATE TABLE filler (data)")

        def convert():
            for _ in range(60):
                other.execute("INSERT INTO filler VALUES (zeroblob(100000))")
                time.sleep(0.05)
            other.execute("COMMIT")

        (converting := threading.Thread(target=convert)).start()
        try:
            migrate.migrate(database)
        finally:
            converting.join()
    assert sql(address, "SELECT count(*) FROM blocks") == [(0,)]
