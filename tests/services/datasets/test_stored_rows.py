"""A pass over many stored rows may take two threads, and gives what it gives in one."""

import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from app.columns import Column, Field
from app.schemas.fits import FitOptions
from app.services.datasets import stored_rows
from app.services.datasets.stored_rows import StoredRows, StoredTable
from app.services.maintenance import migrated
from app.services.runtime.context import Context
from app.services.runtime.preemption import Preempted, Preemptible
from app.settings import Settings
from app.stats.models.fitting import fit
from app.storage.dataset_chunks import staging

FIELDS = [Field(name, "number") for name in ("x", "y", "won")]
CHUNKS, ROWS = 8, 2_000


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.setattr(stored_rows, "MIN_THREADED_CELLS", 0)
    monkeypatch.setattr(stored_rows, "BATCH_ROWS", ROWS)
    monkeypatch.setattr(stored_rows, "available_cpus", lambda: 2)
    settings, rng = Settings(database=f"sqlite:///{tmp_path}/a.db"), np.random.default_rng(0)
    with migrated(settings):
        context = Context(settings)
    with staging(context.database) as staged:
        for _ in range(CHUNKS):
            x = rng.normal(size=ROWS).round(3)
            y = x + rng.normal(size=ROWS)
            staged.add([Column("number", values) for values in (x, y, 1.0 * (y > 0))])
        yield StoredRows(context, [StoredTable(staged.chunks, FIELDS)])
    context.database.close()


def test_two_batches_are_worked_on_at_once_and_come_in_order(rows):
    both = threading.Barrier(2, timeout=30)

    def meet(first, _):
        both.wait()
        return first

    assert list(rows.map(meet, ["x"], True)) == list(range(0, CHUNKS * ROWS, ROWS))


@pytest.mark.parametrize("formula", ["y ~ x", "won ~ x"])
def test_a_fit_is_the_same_to_the_bit_with_one_cpu(rows, monkeypatch, formula):
    threaded = fit(FitOptions(formula=formula), FIELDS, rows, Settings())
    monkeypatch.setattr(stored_rows, "available_cpus", lambda: 1)
    alone = fit(FitOptions(formula=formula), FIELDS, rows, Settings())
    assert threaded.to_bytes() == alone.to_bytes() and threaded.describe() == alone.describe()


def test_a_preempted_pass_stops_and_gives_blas_its_threads_back(rows):
    job, seen, before = Preemptible(60), [], threadpool_info()

    def work():
        for first in rows.map(lambda first, _: first, ["x"], True):
            seen.append(first)
            if first:
                job.preempt()

    with pytest.raises(Preempted):
        job.run(work)
    assert len(seen) < CHUNKS and threadpool_info() == before


def test_both_threads_treat_floating_point_errors_as_the_caller_does(rows):
    with np.errstate(all="ignore"):
        states = list(rows.map(lambda *_: set(np.geterr().values()), ["x"], True))
    assert states == [{"ignore"}] * CHUNKS
