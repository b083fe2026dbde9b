"""The services in this process, with partitions and the alarm's window so small that a few thousand rows have many."""

import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from app.services.automation import jobs, summary_job
from app.services.ledger import snapshot
from app.services.monitoring import alarm_replay, aucs, performance
from app.services.runtime.context import Context
from app.services.summaries import partitions
from app.stats.monitoring import error_drift
from app.storage import jobs as stored_jobs
from benchmarks.simulation import simulation

STORES = ["north", "south", "east"]


class Shop:
    """One model's traffic. `reads` counts the partitions that reports have read."""

    start = datetime(2026, 3, 5, tzinfo=UTC)

    def __init__(self, world):
        self.world, self.rng, self.reads, self.hours = world, np.random.default_rng(0), 0, 0.0

    @property
    def context(self):
        return self.world.context

    def rows(self, count, spread=1.0):
        x = self.rng.normal(size=count).round(2)
        y = x + spread * self.rng.normal(size=count)
        store, weight = self.rng.choice(STORES, count), self.rng.integers(1, 4, count)
        return pd.DataFrame({"x": x, "store": store, "w": weight, "y": y, "won": 1 * (y > 0)})

    def open(self, response, name=None):
        self.response, self.training = response, self.rows(400).assign(x=lambda rows: rows.x + rows.index / 1e6)
        family = "logistic" if response == "won" else "linear"
        self.name = self.world.fit(self.training, f"{response} ~ x", name, family=family)

    def serve(self, rows, answered=1.0, hours_back=0, **options):
        """As history, 100 rows an hour. It gives their ids."""
        hours = self.hours - hours_back + np.arange(len(rows)) / 100
        self.hours = max(self.hours, hours[-1] + 0.01)
        times = [(self.start + timedelta(hours=each)).isoformat() for each in hours]
        sent = rows.drop(columns=["y", "won"]).assign(at=times)
        ids = list(self.world.predict(self.name, sent, time_column="at", **options))
        told = np.flatnonzero(self.rng.random(len(rows)) < answered)
        self.world.report(self.name, [ids[row] for row in told], rows[self.response].to_numpy()[told])
        return ids

    def run_job(self, **options):
        """Until it is no longer due. It gives the number of slices."""
        for slices in range(10_000):
            with self.context.database.read() as tx:
                due = [model_id for model_id, _ in stored_jobs.due(tx, "summaries", 0)]
            if not due:
                return slices
            jobs.run_batch(self.context, "summaries", lambda *given: summary_job.refresh(*given, **options), due, 0)
        pytest.fail("The job never comes to rest.")

    def replica(self):
        """A process that has nothing in memory."""
        context = Context(self.context.settings)
        context.database.close()
        context.database = context.registry._database = context.summaries._database = self.context.database
        return context

    def restart(self):
        self.world.context, self.reads = self.replica(), 0
        summary_job.prepare(self.context)


@pytest.fixture
def shop(database, monkeypatch):
    for name, module in list(sys.modules.items()):
        if name.startswith("app.") and hasattr(module, "PARTITION_ROWS"):
            monkeypatch.setattr(module, "PARTITION_ROWS", 256)
    for module, values in {
        partitions: {"FAN_OUT": 2, "_LARGE_KEPT": 2, "SMALL_BYTES": 9_000},
        snapshot: {"_SPANS_AT_ONCE": 4},
        alarm_replay: {"_WINDOW_EVERY": 3},
        aucs: {"_PARTITIONS_AT_ONCE": 4},
        performance: {"EXACT_AUC_ROWS": 3_000},
        error_drift: {"_WINDOW": 400, "_SETTLED": 1_600, "_PICK_BITS": 8, "_MIN_SPACING": 32, "_LASTING": 128},
        jobs: {"MAX_REST": 0},
    }.items():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)
    load = snapshot.LedgerSnapshot.load

    def counted(ledger, partition, selection):
        found.reads += ledger._loaded is None or ledger._loaded[0] != partition.number
        return load(ledger, partition, selection)

    monkeypatch.setattr(snapshot.LedgerSnapshot, "load", counted)
    with simulation(database) as world:
        found = Shop(world)
        yield found
