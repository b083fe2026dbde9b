"""The room that a prediction takes on SQLite, and the time that the upgrade of a long ledger takes."""

import os
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from importlib import import_module
from pathlib import Path

import numpy as np

from app.storage.db.database import Database
from app.storage.jobs import MERGE_EVERY
from app.storage.ledger.blocks import PARTITION_ROWS
from app.storage.ledger.inputs import encode_inputs
from benchmarks import data
from benchmarks.bench import Bench
from benchmarks.client import JSON, expect
from benchmarks.results import Figure, Target
from benchmarks.rows.served import LINEAR, single_rows
from benchmarks.servers import aftercast, scratch

OLD_ENTRY = import_module("migrations.versions.0012_store_shared_fields_once").OLD_ENTRY


def _used(folder: Path) -> int:
    """The bytes of the pages that are in use, by every table."""
    pages = "SELECT (page_count - freelist_count) * page_size"
    with closing(sqlite3.connect(folder / "aftercast.db")) as database:
        found = database.execute(f"{pages} FROM pragma_page_count, pragma_freelist_count, pragma_page_size")
        return int(found.fetchone()[0])


def _await_merging(folder: Path) -> None:
    done = f"""SELECT 1 FROM jobs JOIN models ON id = model_id
        WHERE kind = 'merge' AND due_at IS NULL AND seen + {MERGE_EVERY} > next_position"""
    deadline = time.monotonic() + 120
    with closing(sqlite3.connect(folder / "aftercast.db")) as database:
        while not database.execute(done).fetchall():
            expect(time.monotonic() < deadline, "The blocks were not merged.")
            time.sleep(0.1)


def ledger_bytes(bench: Bench) -> Iterator[Figure]:
    """Bytes a prediction of ten inputs with issued ids, sent one at a time and 1,000 at a time."""
    for rows_each, count in ((1, 2000 * bench.seconds), (1000, 100_000)):
        with scratch() as folder, aftercast(folder=folder) as server:
            api, model = server.api, LINEAR.fit(server.api)
            traffic, before = single_rows(api, model), _used(folder)
            bodies = traffic.bodies if rows_each == 1 else [data.json_of({"rows": LINEAR.rows.to_pylist()})]
            ids = [
                entry["id"]
                for request in range(count // rows_each)
                for entry in api.send_table(traffic.path, bodies[request % len(bodies)], JSON).json()["predictions"]
            ]
            _await_merging(folder)
            work = f"A prediction in the database, {rows_each:,} a request"
            yield Figure(work, "bytes", Target("≤", 200), (_used(folder) - before) / count)
            actuals = data.json_of({"rows": [{"id": each, "actual": 1} for each in ids]})
            matched = api.send_table(f"/v1/models/{model}/actuals", actuals, JSON).json()["matched"]
            expect(matched == count, f"Of {count:,} issued ids, {matched:,} were found.")
            yield Figure(f"{work}, with its actual", "bytes", Target("≤"), (_used(folder) - before) / count)


def old_ledger(address: str, count: int, block_rows: int) -> None:
    """A database of schema 0011, in which model 1 has made-up blocks. `block_rows` is a power of two."""
    alembic = Path(sys.executable).with_name("alembic")
    settings = os.environ | {"AFTERCAST_DATABASE": address}
    with closing(Database(address)) as database:
        subprocess.run([alembic, "upgrade", "0011"], env=settings, cwd=Path(__file__).parents[2], check=True)
        numbers = np.random.default_rng(0).normal(size=(11, block_rows))
        inputs = encode_inputs(dict(zip(data.inputs(10), numbers[1:], strict=True)), block_rows)
        entries = np.zeros(PARTITION_ROWS, OLD_ENTRY)
        entries["prediction"], entries["version"] = np.resize(numbers[0], PARTITION_ROWS), 1
        values = ", ".join(["?" if database.embedded else "%s"] * 7)
        columns = "model_id, version, earliest, latest, first, last, rows, token, entries, ids, inputs"
        with database.write() as tx:
            tx.raw.cursor.execute(f"INSERT INTO models VALUES (1, 'old', 0, NULL, 2, 0, {count}, 0)")
            for start in range(0, count, PARTITION_ROWS):
                entries["position"] = np.arange(start, start + PARTITION_ROWS)
                blocks = entries[: count - start].reshape(-1, block_rows)
                tx.raw.cursor.executemany(
                    f"INSERT INTO blocks ({columns}) VALUES (1, 1, 0, 0, {values})",
                    [
                        (first, first + block_rows - 1, block_rows, first, block.tobytes(), None, inputs)
                        for first, block in zip(range(start, count, block_rows), blocks, strict=False)
                    ],
                )


def ledger_upgrade(bench: Bench) -> Iterator[Figure]:
    """The first start on a ledger in the blocks of release 0.1.0."""
    for block_rows, full in ((1024, 10_000_000), (1, 1_000_000)):
        count = bench.size(full, 1024) // block_rows * block_rows
        with scratch() as folder:
            old_ledger(f"sqlite:///{folder}/aftercast.db", count, block_rows)
            with aftercast(folder=folder) as server:
                work = f"The start that upgrades {count:,} predictions, {block_rows:,} a commit"
                yield Figure(work, "seconds", Target("≤"), server.seconds_to_ready)
