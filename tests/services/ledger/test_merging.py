"""Merging small blocks saves room, and changes nothing that can be read."""

import json
import random
import secrets
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from sqlalchemy import func, select

from app.columns import SparseCells
from app.schemas.fits import FitRequest
from app.schemas.ledger import LedgerOptions
from app.services.automation import jobs, merge_job
from app.services.erasure.erasure import erase_one
from app.services.ledger import entries, export
from app.services.models import fits
from app.services.runtime.context import Context
from app.services.serving.micro_batch import BatchRequest, submit
from app.services.serving.predictions import PREDICTIONS
from app.settings import Settings
from app.storage import jobs as stored_jobs
from app.storage import models
from app.storage.db.database import Database
from app.storage.db.migrate import migrate
from app.storage.db.tables import blocks
from app.storage.ledger import merging, reader, staging, writer
from app.storage.ledger.block_keys import FIRST, starting
from app.storage.ledger.blocks import PARTITION_ROWS
from app.storage.ledger.ids import NOT_FOUND, locate
from app.storage.ledger.reader import LedgerSlice
from app.tabular.upload import Upload
from tests.faults.rig import eventually
from tests.support.entries import blank_entries
from tests.support.server import new_name, ok, serving

VALUES = [1, 2.5, 1.0, -0.0, 2**60, "1", "text", 'a "long" text, ] ' * 5, "", True, None, {"a": [1]}, []]


class Ledger:
    """A new model of three versions, with no server and so no background job."""

    def __init__(self, context):
        self.context, self.database, self.name = context, context.database, new_name()
        for slope in (1, 2, 3):
            wanted = FitRequest(name=self.name, formula="y ~ 0 + x", coefficients={"x": slope})
            fits.fit_now(context, fits.plan_fit(context, wanted), None)
        self.id = self.row().id

    def row(self):
        with self.database.read() as tx:
            return models.find(tx, self.name)

    def predict(self, rows, version=1, **query):
        upload = Upload(json.dumps(rows).encode(), "application/json", "")
        submit(self.context, PREDICTIONS, BatchRequest(f"{self.name}:{version}", upload, query, lambda *_: None))

    def trickle(self, count, cells):
        """As many blocks of one row, in one commit."""
        with self.database.write() as tx:
            for row in range(count):
                writer.append(tx, models.lock(tx, self.id), blank_entries(1, row), cells(row), None)

    def firsts(self):
        with self.database.read() as tx:
            return [first for (first,) in tx.rows(select(FIRST).where(starting()).order_by(FIRST), model=self.id)]

    def items(self):
        return entries.listing(self.context, self.name, LedgerOptions(limit=10_000))["items"]

    def locate(self, ids):
        with self.database.read() as tx:
            return locate(tx, self.id, ids).tolist()

    def run_job(self):
        """Whether it was due."""
        with self.database.read() as tx:
            is_due = self.id in dict(stored_jobs.due(tx, "merge", 0))
        if is_due:
            jobs.run_batch(self.context, "merge", merge_job.merge_blocks, [self.id], 0)
        return is_due


@pytest.fixture(scope="module")
def context(empty_database):
    found = Context(Settings(database=empty_database()))
    migrate(found.database)
    yield found
    found.database.close()


@pytest.fixture
def ledger(context, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_REST", 0)
    return Ledger(context)


def send_anything(ledger, draw):
    count = draw.choice([1, 1, 1, 1, 2, 5, 40])
    keys = draw.sample(["a", "b", "A"], draw.randrange(3))
    values = draw.sample(VALUES, draw.randint(1, 2))
    rows = [{key: draw.choice(values) for key in keys} | {"x": draw.randrange(9) / 2} for _ in range(count)]
    query = {"level": draw.choice(["0.95", "0.8"])}
    for column, option, value in [
        ("id", "id_column", lambda: f"r{draw.getrandbits(40)}"),
        ("at", "time_column", lambda: f"20{draw.randrange(10, 25)}-01-01T00:00:00Z"),
        ("who", "subject_column", lambda: draw.choice("pqr")),
    ]:
        if draw.random() < 0.25:
            rows, query[option] = [row | {column: value()} for row in rows], column
    if draw.random() < 0.3:
        rows = [row | {f"rare{draw.randrange(30)}": draw.choice(VALUES)} for row in rows]
    ledger.predict(rows, draw.choice([1, 1, 2]), **query)


def all_reads(ledger, seed, path):
    """As text, in which 1 is not 1.0 and the order of keys counts."""
    draw, items = random.Random(seed), ledger.items()
    path.write_bytes(b"")
    export.export(ledger.context, ledger.name, LedgerOptions(), "csv", path)
    found = [items, path.read_bytes(), ledger.locate([item["id"] for item in items])]
    with ledger.database.read() as tx:
        found += [reader.span(tx, ledger.id, 0), [reader.has_entries(tx, ledger.id, version) for version in (1, 2, 3)]]
        loaded = LedgerSlice.partition(tx, ledger.id, 0)
        found.append(loaded.entries.tolist())
        for wanted in (["x"], ["a", "x"], ["b", "rare1"], []):
            rows = np.array(sorted(draw.sample(range(len(items)), draw.randint(1, len(items)))))
            for places, names, cells in loaded.sparse_inputs(rows, lambda sent, w=wanted: [n for n in sent if n in w]):
                plain = {
                    name: each.dense() if type(each) is SparseCells else list(each) for name, each in cells.items()
                }
                found.append((places.tolist(), names, plain, loaded.ids(rows[places])))
    return list(map(repr, found))


def check_any_merge(ledger, seed, path):
    draw = random.Random(seed)
    for _ in range(3):
        for _ in range(12):
            send_anything(ledger, draw)
        before, firsts = all_reads(ledger, seed, path), ledger.firsts()
        start, stop = sorted(draw.sample(range(len(firsts)), 2))
        assert merging.merge(ledger.database, ledger.id, firsts[start], firsts[stop] + 1)
        assert ledger.firsts() == firsts[: start + 1] + firsts[stop + 1 :]
        assert all_reads(ledger, seed, path) == before

        items = ledger.items()
        gone = [item["id"] for item in draw.sample(items, 3)]
        for each in gone:
            erase_one(ledger.context, ledger.name, each)
        assert repr(ledger.items()) == repr([item for item in items if item["id"] not in gone])
        assert ledger.locate(gone) == [NOT_FOUND] * 3


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
def test_any_merge_leaves_every_read_identical(ledger, seed, tmp_path):
    check_any_merge(ledger, seed, tmp_path / "export")


def test_an_id_in_a_merged_block_needs_its_own_token_block_and_offset(ledger):
    for count in (2, 1, 2):
        ledger.predict([{"x": 1}] * count)
    ids = [item["id"] for item in ledger.items()]
    assert merging.merge(ledger.database, ledger.id, 0, 5)
    assert ledger.locate(ids) == [0, 1, 2, 3, 4]
    tokens = {each[:13] for each in ids} | {"p" + "0" * 12}
    forms = {f"{token}{first:010x}{offset:04x}" for token in tokens for first in range(7) for offset in range(7)}
    assert set(ledger.locate(sorted(forms - set(ids)))) == {NOT_FOUND}
    later = Ledger(ledger.context)
    assert later.locate(ids) == [NOT_FOUND] * 5


def test_the_job_merges_in_steps_within_partitions_and_makes_no_other_job_due(ledger, monkeypatch):
    monkeypatch.setattr(merge_job, "RUN_SECONDS", 0)
    ledger.predict([{"x": 1}] * (PARTITION_ROWS - 100))
    large = ledger.firsts()
    ledger.trickle(700, lambda row: {"x": np.array([float(row)])})
    written, runs = ledger.row().write_counter, 0
    while ledger.run_job():
        runs += 1
    assert runs > 2 and ledger.row().write_counter == written
    merged = [*large, PARTITION_ROWS - 100, PARTITION_ROWS, PARTITION_ROWS + merging.MERGED_ROWS]
    assert ledger.firsts() == merged
    ledger.trickle(stored_jobs.MERGE_EVERY - 1, lambda _: {"x": np.ones(1)})
    assert not ledger.run_job()
    ledger.trickle(1, lambda _: {"x": np.ones(1)})
    assert ledger.run_job() and ledger.firsts() == merged


def test_a_merge_does_not_bring_back_what_was_erased_while_it_was_put_together(ledger, monkeypatch):
    ledger.predict([{"id": "a", "x": 1}, {"id": "b", "x": 2}])
    ledger.predict([{"id": "c", "x": 3}])
    merge_inputs = merging.merge_inputs
    monkeypatch.setattr(
        merging, "merge_inputs", lambda stored: erase_one(ledger.context, ledger.name, "a") and merge_inputs(stored)
    )
    assert not merging.merge(ledger.database, ledger.id, 0, 3)
    assert [item["id"] for item in ledger.items()] == ["b", "c"]


@pytest.mark.parametrize("empty_database", ["sqlite"], indirect=True)
def test_no_merge_comes_between_the_reads_of_a_staged_write(ledger):
    ledger.trickle(2, lambda _: {"x": np.ones(1)})
    with staging.staged_write(ledger.database, ledger.id, time.monotonic()):
        assert not merging.merge(ledger.database, ledger.id, 0, 2)
    assert merging.merge(ledger.database, ledger.id, 0, 2) and ledger.firsts() == [0]


@pytest.mark.parametrize("empty_database", ["sqlite"], indirect=True)
def test_a_merged_trickle_takes_under_200_bytes_a_row_and_leaves_no_copy_of_an_erased_one(ledger):
    def used():
        with ledger.database.read() as tx:
            pages, free, size = (
                tx.raw.cursor.execute(f"PRAGMA {name}").fetchone()[0]
                for name in ("page_count", "freelist_count", "page_size")
            )
        return (pages - free) * size

    numbers, before = np.random.default_rng(0).normal(size=(2000, 10, 1)), used()
    ledger.trickle(len(numbers), lambda row: {f"input_{at}": values for at, values in enumerate(numbers[row])})
    assert used() - before > 250 * len(numbers)
    while ledger.run_job():
        pass
    assert used() - before < 200 * len(numbers)

    items = ledger.items()
    for row in (0, 700, 1999):
        erase_one(ledger.context, ledger.name, items[row]["id"])
    files = b"".join(file.read_bytes() for file in Path(ledger.database.engine.url.database).parent.iterdir())
    assert [numbers[row, 3].tobytes() in files for row in (0, 1, 700, 1999)] == [False, True, False, False]


@pytest.mark.slow
def test_a_service_merges_beside_predictions_actuals_erasures_and_a_kill(database):
    with serving(database) as server, closing(Database(database)) as own, ThreadPoolExecutor(3) as pool:
        api, name = server.api, server.api.line()

        def count_blocks():
            with own.read() as tx:
                return tx.value(select(func.count()).select_from(blocks))

        def call(count):
            kept = {}
            for row in range(count):
                inputs = {"x": row, "note": secrets.token_hex(4)} if row % 3 else {"x": row}
                kept[api.predict(name, [inputs])[0]["id"]] = inputs
                if row % 20 == 19:
                    ok(api.delete(f"/v1/models/{name}/predictions/{(gone := list(kept)[-15])}"))
                    del kept[gone]
                assert api.report(name, {random.choice(list(kept)): row})["pending"] == 0
            return kept

        expected = {}
        for _ in range(2):
            for kept in pool.map(call, [100] * 3):
                expected |= kept
            server.stop(signal.SIGKILL)
            server.start()
        eventually(lambda: count_blocks() < 2 * merging.MIN_BLOCKS + 2)
        assert {item["id"]: item["inputs"] for item in api.read_all(f"models/{name}/predictions")} == expected
        assert api.report(name, dict.fromkeys(expected, 1))["pending"] == 0
        assert "failed" not in server.log()
