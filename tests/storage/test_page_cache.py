"""Which parts of a real SQLite file stay in the system's page cache."""

import os
import sys
from contextlib import closing

import pytest

from app.storage.db import page_cache
from app.storage.db.page_cache import PageCacheLimit
from app.storage.db.sqlite_driver import open_file

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux is given the advice.")

STEP = 2**21


def is_cached(file, place):
    try:
        return os.preadv(file.fileno(), [bytearray(1)], place, os.RWF_NOWAIT) > 0
    except BlockingIOError:
        return False


@pytest.fixture
def path(tmp_path):
    with (tmp_path / "trial").open("w+b", buffering=0) as file:
        file.write(bytes(STEP))
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        try:
            keeps_all = is_cached(file, 0)
        except OSError:
            keeps_all = True
    if keeps_all:
        pytest.skip("This file system does not show what it has cached, or is in memory.")
    return tmp_path / "a.db"


def cached_steps(path, monkeypatch, seconds_before_each):
    """Grows the file by a step for each pause, and gives whether the middle of each step is cached."""
    clock = [0.0]
    monkeypatch.setattr(page_cache, "monotonic", lambda: clock[0])
    monkeypatch.setattr(page_cache, "STEP_BYTES", STEP // 2)
    monkeypatch.setattr(page_cache, "KEPT_BYTES", 2 * STEP)
    limit, steps = PageCacheLimit(str(path)), range(len(seconds_before_each))
    with closing(open_file(str(path))) as database:
        database.execute("CREATE TABLE blocks (data)")
        for step, seconds in enumerate(seconds_before_each):
            database.execute("INSERT INTO blocks VALUES (?)", [bytes([step]) * STEP])
            clock[0] += seconds
            limit.apply()
        with path.open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
            cached = [is_cached(file, step * STEP + STEP // 2) for step in steps]
        assert database.execute("SELECT data FROM blocks").get == [bytes([step]) * STEP for step in steps]
    return cached


def test_of_a_file_that_grows_fast_only_the_end_stays_cached(path, monkeypatch):
    assert cached_steps(path, monkeypatch, [0.01] * 6) == [True, False, False, False, True, True]


def test_what_grew_slowly_stays_cached(path, monkeypatch):
    assert cached_steps(path, monkeypatch, [1] * 3 + [0.01] * 4) == [True, True, True, False, False, True, True]


def test_a_file_that_sqlite_has_closed_or_that_is_gone_is_no_error(path, monkeypatch):
    monkeypatch.setattr(page_cache, "STEP_BYTES", 1)
    monkeypatch.setattr(page_cache, "MIN_BYTES_PER_SECOND", 1)
    monkeypatch.setattr(page_cache, "KEPT_BYTES", 0)
    limit = PageCacheLimit(str(path))
    limit.apply()
    for size in STEP, 2 * STEP:
        path.write_bytes(bytes(size))
        limit.apply()
    with path.open("rb") as file:
        assert is_cached(file, STEP + STEP // 2)
