"""A deletion that stops between two commits is finished by sending it again. All data is made up."""

from itertools import count

import numpy as np
import pandas as pd
import pytest

from app.schemas.ledger import PruneOptions
from app.schemas.monitoring import PerformanceOptions
from app.services.erasure.erasure import erase_matching
from app.services.ledger.retention import prune
from app.services.models import models
from app.services.monitoring.performance import performance
from app.services.runtime.context import Context
from app.storage.db.database import Database
from app.storage.ledger import writer
from benchmarks.simulation import simulation

ROWS, SUBJECTS = 120, 60
DELETIONS = {
    "version": lambda context, name: models.delete(context, f"{name}:2", force=True),
    "erasure": lambda context, name: erase_matching(context, name, PruneOptions(where=["shop:s1"])),
    "pruning": lambda context, name: prune(context, name, PruneOptions(until="2199-01-01", keep_totals=True)),
}


class Killed(BaseException):
    pass


def fill(world):
    """Each subject has predictions in several blocks, and of both versions."""
    name, rng = world.fit(None, "y ~ 0 + x", coefficients={"x": 1}), np.random.default_rng(0)
    world.fit(None, "y ~ 0 + x", name, coefficients={"x": 2})
    for block, number in enumerate((1, 2, 1, 2, 1, 2)):
        machines = 10 * block + np.arange(ROWS) % SUBJECTS
        rows = pd.DataFrame({"x": rng.normal(size=ROWS), "machine": machines, "shop": rng.choice(["s1", "s2"], ROWS)})
        ids = world.predict(f"{name}:{number}", rows, subject_column="machine")
        world.report(name, ids, machines % 7)
    return name


def figures(context, name):
    report = performance(context, name, PerformanceOptions())
    metrics = report["metrics"]
    return [report["predictions"], metrics["n"], metrics["mspe"], metrics["effective_n"], *metrics["mspe_interval"]]


def killed_at(step, delete, context, name):
    """Whether it had so many steps."""
    steps = count()

    def yield_lock(_):
        if next(steps) == step:
            raise Killed

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Database, "yield_lock", yield_lock)
        try:
            delete(context, name)
        except Killed:
            return True
    return False


@pytest.mark.slow
@pytest.mark.parametrize("delete", DELETIONS.values(), ids=DELETIONS)
def test_sending_it_again_gives_what_one_request_would_have(database, monkeypatch, delete):
    monkeypatch.setattr(writer, "STEP_ROWS", ROWS + 10)
    with simulation(database) as world:
        delete(world.context, name := fill(world))
        expected = figures(world.context, name)
        for step in range(3):
            name = fill(world)
            assert killed_at(step, delete, world.context, name)
            restarted = Context(world.context.settings)
            assert figures(restarted, name) == figures(world.context, name)
            delete(restarted, name)
            assert figures(restarted, name) == pytest.approx(expected)
            restarted.database.close()
