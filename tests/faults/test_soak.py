import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.faults.callers import Callers
from tests.faults.rig import CSV, connect, eventually, failures, sized, sql, sqlite_file, unpackable_csv
from tests.support.postgres import running_postgres
from tests.support.server import new_name, ok, serving

SAMPLES = 40


def log_megabytes(database):
    if path := sqlite_file(database):
        return Path(f"{path}-wal").stat().st_size / 2**20
    return float(sql(database, "SELECT sum(size) FROM pg_ls_waldir()")[0][0]) / 2**20


@pytest.fixture
def unshared(database):
    """All the databases of a Postgres server share its log, and other tests write to them."""
    if sqlite_file(database):
        yield database
    else:
        with running_postgres() as postgres:
            yield postgres.url


def test_memory_open_files_and_the_log_stay_flat_under_steady_load(unshared):
    database = unshared
    with serving(database) as server:
        callers, samples = Callers(server, pause=0.02), []
        with callers.calling():
            for _ in range(SAMPLES):
                time.sleep(sized(4, 600) / SAMPLES)
                samples.append((server.megabytes(), server.total(lambda p: p.num_fds()), log_megabytes(database)))
        callers.audit(server.api)
        assert not any(callers.counts[kind] for kind in ("cut off", "read cut off", "503"))
        assert not failures(server)
    memory, files, log = (
        [statistics.median(series[start : start + SAMPLES // 4]) for start in range(0, SAMPLES, SAMPLES // 4)]
        for series in zip(*samples, strict=True)
    )
    print(f"By quarter: memory {[round(each) for each in memory]} MB, files {files}, log {log} MB")
    # The first quarter warms up. Postgres lets its log grow to `max_wal_size`.
    assert memory[3] <= memory[1] + 50
    assert files[3] <= files[1] + 10
    assert max(log) <= (32 if sqlite_file(database) else 1024)


def test_sqlite_trims_its_log_although_some_reader_is_always_at_work():
    with serving() as server, ThreadPoolExecutor() as pool:
        done = threading.Event()

        def read_in_turns():
            with connect(server.database) as one, connect(server.database) as other:
                while not done.wait(0.02):
                    one.rollback()
                    one.execute("BEGIN").execute("SELECT * FROM probes").fetchall()
                    one, other = other, one

        def write():
            ok(server.api.get("/readyz"))
            return log_megabytes(server.database) <= 16

        try:
            with connect(server.database) as backup:
                backup.execute("BEGIN").execute("SELECT * FROM probes").fetchall()
                for body in [unpackable_csv(50_000, 10)] * 9:
                    ok(server.api.put(f"/v1/datasets/{new_name()}", content=body, headers=CSV), 201)
                reading = pool.submit(read_in_turns)
                assert log_megabytes(server.database) > 32  # Past the size at which it is trimmed.
                assert not write()
            eventually(write)
        finally:
            done.set()
        reading.result()
