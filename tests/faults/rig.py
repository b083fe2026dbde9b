"""What the fault tests share. `LONG=1` runs each at full size and waits out real timeouts."""

import os
import sqlite3
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import psycopg
import pytest

from app.services.runtime import worker_process
from tests.support.server import ok, require

LONG = os.environ.get("LONG") == "1"
SEED = int(os.environ.get("SEED", "0"))

long_only = pytest.mark.long

CSV = {"Content-Type": "text/csv"}
IN_BACKGROUND = {"Prefer": "respond-async"}


def sized(quick, long):
    return long if LONG else quick


def eventually(check, seconds=60):
    """The first true value that `check` gives."""
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, f"Still not so after {seconds} s."
        time.sleep(0.02)
    return found


def at_once(work, items):
    """`work(item)` for each, in threads that start together."""
    items = list(items)
    barrier = threading.Barrier(len(items))

    def run(item):
        barrier.wait()
        return work(item)

    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(run, items))


def sqlite_file(database):
    return Path(database.removeprefix("sqlite:///")) if database.startswith("sqlite") else None


def connect(database):
    """A connection of another program."""
    if path := sqlite_file(database):
        return closing(sqlite3.connect(path, isolation_level=None, timeout=60, check_same_thread=False))
    return psycopg.connect(database, autocommit=True)


def sql(database, statement):
    with connect(database) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def outwait_leases(database):
    """The long form lets the leases of dead processes run out. The quick form winds them forward."""
    if not LONG:
        sql(database, "UPDATE versions SET lease_until = 1 WHERE lease_until > 0")
        sql(database, "UPDATE segments SET lease_until = 1 WHERE lease_until > 0")


def loose_segments(database):
    """How many uploads have stored rows that belong to no dataset."""
    return sql(database, "SELECT count(*) FROM segments WHERE dataset_id IS NULL")[0][0]


def digits_csv(rows, columns, seed=0):
    """Made-up digits, at two bytes a cell."""
    cells = np.full((rows, 2 * columns), ord(","), np.uint8)
    cells[:, ::2] = np.random.default_rng(seed).integers(ord("0"), ord("9") + 1, (rows, columns))
    cells[:, -1] = ord("\n")
    return ",".join(f"c{column}" for column in range(columns)).encode() + b"\n" + cells.tobytes()


def unpackable_csv(rows, columns):
    """With a vast number in every hundredth row, each cell is stored in eight bytes."""
    header, *lines = digits_csv(rows, columns).splitlines()
    lines[::100] = [b",".join([b"1e99"] * columns)] * len(lines[::100])
    return b"\n".join([header, *lines])


def settled(api, ref):
    """A version, once it is no longer being fitted."""
    return eventually(lambda: (version := ok(api.get(f"/v1/models/{ref}")))["status"] != "fitting" and version, 120)


def failures(server):
    """The errors in the log, but for uvicorn's remark on an export that the service broke off."""
    return [line for line in server.log().splitlines() if "ERROR" in line and "without completing" not in line]


def spawned(server):
    """The processes that the server has started, but for multiprocessing's own bookkeeper."""
    found = []
    for process in server.processes()[1:]:
        with suppress(psutil.NoSuchProcess):
            found += [process] if {"--multiprocessing-fork", worker_process.__name__} & {*process.cmdline()} else []
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def memory_cap(server, megabytes):
    """Kills the service, and so fails the test, if its processes together grow by more than this."""
    start, done, growth = server.megabytes(), threading.Event(), [0]

    def watch():
        while not done.wait(0.02):
            growth[0] = max(growth[0], server.megabytes() - start)
            if growth[0] > megabytes:
                server.process.kill()
                return

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield growth
    finally:
        done.set()
        thread.join()
        assert growth[0] <= megabytes, f"The service grew by {growth[0]:.0f} MB."


@contextmanager
def small_disk(megabytes):
    with tempfile.TemporaryDirectory(prefix="disk-") as folder:
        mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder]
        require(subprocess.run(mount, capture_output=True).returncode == 0, "A tmpfs, which only root may mount,")
        try:
            yield Path(folder)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(disk):
    ballast = disk / "ballast"
    with ballast.open("wb", buffering=0) as file, suppress(OSError):
        while True:
            file.write(bytes(2**16))
    try:
        yield
    finally:
        ballast.unlink()
