"""Stalled actuals, under a clock that the tests move. Time passes with no write, so a stale cache would show."""

import numpy as np
import pandas as pd
import pytest

from app.services.monitoring.version_status import of_models
from app.services.serving.actuals import ACTUALS
from app.services.serving.micro_batch import BatchRequest, submit
from app.services.serving.plain_tables import Columns
from benchmarks.concerns import KINDS, concerns_of
from benchmarks.simulation import simulation

STALLED = {"actuals_stalled"}


@pytest.fixture
def world(migrated_database):
    with simulation(migrated_database) as world:
        world.name = world.fit(None, "y ~ 0 + x", coefficients={"x": 0})
        yield world


def predict(world, count=20, **columns):
    rows = pd.DataFrame({"x": [0] * count, **columns})
    return world.predict(world.name, rows, **({"time_column": "at"} if columns else {}))


def report(world, ids):
    world.report(world.name, ids, np.zeros(len(ids)))


@pytest.mark.parametrize(
    ("hours", "lag", "quiet", "seen"),
    [(0.1, 0, 0.9, 1.2), (24, 1, 72, 120), (168, 1, 500, 700), (24, 30, 32 * 24, 36 * 24)],
    ids=["at once", "nightly", "weekly", "daily, a month late"],
)
def test_a_stop_is_seen_by_the_models_own_rhythm(world, hours, lag, quiet, seen):
    waiting = []
    for _ in range(lag + 14):
        waiting.append(predict(world))
        if not lag:
            report(world, waiting.pop())
        world.wait(hours)
        assert world.concerns(world.name) == set()
        if len(waiting) == lag > 0:
            report(world, waiting.pop(0))
    age = len(waiting) * hours
    waiting.append(predict(world))
    world.wait(quiet - age)
    assert (world.concerns(world.name), next(of_models(world.context)).model.concerns) == (set(), [])
    world.wait(seen - quiet)
    assert (
        world.concerns(world.name)
        == STALLED
        == {each["code"] for each in next(of_models(world.context)).model.concerns}
    )
    report(world, [key for ids in waiting for key in ids])
    world.wait(10_000)
    assert world.concerns(world.name) == set()


def test_a_trial_run_does_not_set_the_pace(world):
    report(world, predict(world))
    predict(world)
    world.wait(7 * 24)
    assert world.concerns(world.name) == set()
    world.wait(2 * 24)
    assert world.concerns(world.name) == STALLED


def test_the_young_rows_of_loaded_history_may_still_wait(world):
    days = pd.date_range(end=pd.Timestamp(world.time_ns(), tz="UTC"), periods=200, freq="D")
    report(world, predict(world, 200, at=days)[:-30])
    world.wait(24 * 30)
    assert world.concerns(world.name) == set()
    world.wait(24 * 80)
    assert world.concerns(world.name) == STALLED


def test_a_feed_of_more_outcomes_than_were_predicted_is_no_concern(world):
    for day in range(3):
        report(world, predict(world, 30) + [f"{day}-{number}" for number in range(70)])
        assert world.concerns(world.name) == set()
        world.wait(24)
    report(world, predict(world, 2) + [f"new-{number}" for number in range(98)])
    assert world.concerns(world.name) == STALLED


@pytest.mark.parametrize("kind", ["Spells of high variance", "Seasonal temperature", "Actuals for one row in ten"])
def test_a_steady_stream_has_no_concern(kind):
    with simulation() as world:
        assert concerns_of(world, KINDS[kind], np.random.default_rng(0)) == set()


def test_void_predictions_are_not_waited_for(world):
    for _ in range(14):
        report(world, predict(world))
        world.wait(0.1)
    cancelled = predict(world, 50)
    world.wait(5)
    assert world.concerns(world.name) == STALLED
    table = Columns({"id": list(cancelled), "void": [True] * 50}, 50)
    submit(world.context, ACTUALS, BatchRequest(world.name, table, {}, lambda *_: True))
    world.wait(500)
    assert world.concerns(world.name) == set()
