"""How well a policy mends a model, and how often it does harm: `python -m benchmarks.policies [--real FOLDER]`.

The made-up streams have normal inputs and known coefficients, so each version's true MSPE is known too. A model is
fitted on 2,000 rows, and the policy looks after every 250 outcomes. FOLDER is that of `benchmarks.real_series`.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from app.schemas.events import EventOptions
from app.schemas.monitoring import PerformanceOptions
from app.schemas.policies import PolicyRequest
from app.services.automation import events, policies
from app.services.models import models
from app.services.monitoring.performance import performance
from benchmarks.error_streams import Draw, autoregressive, normal, runs
from benchmarks.real_series import TRAINING_DAYS, Series, read_series
from benchmarks.results import markdown
from benchmarks.simulation import Simulation, simulation

TRAINING, STEP, CALM, AFTER = 2_000, 250, 1_000, 10_000
MAX_WAIT = 5_000
# A version is worse if its true MSPE is this many times the first version's.
WORSE = 1.01

ON_ALARM = {"refit": {"on_alarm": True}, "promote": "if_better"}
# A day is 1,000 outcomes, so this refits often, on few rows.
EAGER = {"refit": {"on_alarm": True, "every_days": 1, "window_days": 0.5}, "promote": "if_better"}


def heavy_tailed(rng: np.random.Generator, n: int) -> Any:
    return rng.standard_t(3, n) / np.sqrt(3)


class Kind(NamedTuple):
    """`shift`, `slope` and `spread` are what changes: added to the intercept and the first slope, and a factor."""

    name: str
    draw: Draw = normal
    inputs: int = 5
    shift: float = 0
    slope: float = 0
    spread: float = 1
    lasts: int = 0


CHANGES = [
    Kind("A slope doubles", slope=1),
    Kind("The level moves by half a standard deviation", shift=0.5),
    Kind("A slope doubles; 30 inputs", inputs=30, slope=1),
    Kind("A slope doubles; t errors, 3 degrees", heavy_tailed, slope=1),
    Kind("A slope doubles; AR(1) errors, 0.9", autoregressive(0.9), slope=1),
]
HARMLESS = [
    Kind("Steady"),
    Kind("Steady; t errors, 3 degrees", heavy_tailed),
    Kind("Steady; AR(1) errors, 0.9", autoregressive(0.9)),
    Kind("Steady; runs of 50", runs(50, 0.5)),
    Kind("A storm moves the level by 2 for 500 outcomes", shift=2, lasts=500),
    Kind("The same for 1,500", shift=2, lasts=1500),
    Kind("A storm triples the errors for 1,500", spread=3, lasts=1500),
    Kind("A storm moves the level by 1 and doubles AR(1) errors", autoregressive(0.9), shift=1, spread=2, lasts=1500),
]


class Stream:
    def __init__(self, world: Simulation, kind: Kind, seed: int, policy: dict[str, Any]) -> None:
        self._world, self._kind, self._rng = world, kind, np.random.default_rng(seed)
        self._errors = iter(kind.draw(self._rng, TRAINING + CALM + MAX_WAIT + AFTER))
        self.name = world.fit(self._rows(TRAINING, False), "y ~ .")
        policies.store(world.context, self.name, PolicyRequest(**policy), events.NOBODY)

    def _truth(self, changed: bool) -> Any:
        return np.array([self._kind.shift * changed, 1 + self._kind.slope * changed, *[1] * (self._kind.inputs - 1)])

    def _rows(self, count: int, changed: bool) -> pd.DataFrame:
        x, truth = self._rng.normal(size=(count, self._kind.inputs)), self._truth(changed)
        errors = np.fromiter(self._errors, float, count) * self._kind.spread**changed
        return pd.DataFrame(x).add_prefix("x").assign(y=truth[0] + x @ truth[1:] + errors)

    def serve(self, count: int, changed: bool, step: int = STEP) -> float:
        """Gives the true MSPE of what was served, as a multiple of the true equation's."""
        served = []
        for _ in range(count // step):
            served.append(self.true_mspe(changed))
            serve(self._world, self.name, self._rows(step, changed), 24 * step / 1000)
        return float(np.mean(served)) if served else np.nan

    def live(self) -> Any:
        return models.describe(self._world.context, self.name)

    def true_mspe(self, changed: bool) -> float:
        estimates = np.array([each["estimate"] for each in self.live()["coefficients"]])
        return float(1 + np.sum((estimates - self._truth(changed)) ** 2))


def serve(world: Simulation, name: str, rows: pd.DataFrame, hours: float) -> None:
    world.report(name, world.predict(name, rows.drop(columns="y")), rows["y"])
    world.wait(hours)
    world.run_jobs()


def count_events(world: Simulation, name: str, kind: Any) -> int:
    """Less the first version's."""
    return len(events.listing(world.context, EventOptions(model=name, type=kind, limit=10_000))["items"]) - 1


def mended(world: Simulation, kind: Kind, seed: int) -> tuple[float, ...]:
    stream, waited = Stream(world, kind, seed, ON_ALARM), 0
    stream.serve(CALM, False, CALM)
    before = stream.true_mspe(True)
    while waited < MAX_WAIT and stream.true_mspe(True) >= before:
        stream.serve(STEP, True)
        waited += STEP
    return waited, stream.serve(AFTER, True, 4 * STEP)


def harmed(world: Simulation, kind: Kind, seed: int) -> tuple[float, ...]:
    stream = Stream(world, kind, seed, ON_ALARM if kind.lasts else EAGER)
    first = stream.true_mspe(False)
    stream.serve(CALM, False, CALM)
    stream.serve(kind.lasts, True)
    stream.serve(3_000 if kind.lasts else 5_000, False)
    made, promoted = (count_events(world, stream.name, each) for each in ("version.created", "version.promoted"))
    return stream.true_mspe(False) > WORSE * first, promoted > 0, made


def results(run: Callable[[Simulation, Kind, int], tuple[float, ...]], kind: Kind, streams: int) -> Any:
    found = []
    for seed in range(streams):
        with simulation() as world:
            found.append(run(world, kind, seed))
    return np.array(found).T


def change_line(kind: Kind, streams: int) -> list[str]:
    waited, ratio = results(mended, kind, streams)
    waits = f"{np.median(waited):,.0f}; {waited.max():,.0f}", f"{(waited <= 2000).sum()} of {streams}"
    return [kind.name, *waits, f"{np.median(ratio):.3f}; {ratio.max():.3f}"]


def harmless_line(kind: Kind, streams: int) -> list[str]:
    worse, promoted, made = results(harmed, kind, streams)
    return [kind.name, f"{made.mean():.1f}", f"{promoted.sum():.0f} of {streams}", f"{worse.sum():.0f} of {streams}"]


def real_line(series: Series) -> list[str]:
    """Day by day in its own order. The last column is the error of the formula fitted on the served rows themselves."""
    training, later = (series.rows[(series.rows["day"] < TRAINING_DAYS) == first] for first in (True, False))
    cells = []
    for policy in ({}, ON_ALARM, {**ON_ALARM, "refit": {"on_alarm": True, "every_days": 7, "window_days": 30}}):
        with simulation() as world:
            name = world.fit(training, series.formula)
            policies.store(world.context, name, PolicyRequest(**policy), events.NOBODY)
            for _, rows in later.groupby("day") if policy else [(0, later)]:
                serve(world, name, rows, 24)
            mspe = performance(world.context, name, PerformanceOptions())["metrics"]["mspe"]
            cells.append(f"{mspe:.3g}" + f", {count_events(world, name, 'version.promoted')} promotions" * bool(policy))
            hindsight = models.describe(world.context, world.fit(later, series.formula))["expected_mspe"]
    return [series.name, f"{len(later):,}", *cells, f"{hindsight:.3g}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changes", type=int, default=10, help="streams of each kind of change")
    parser.add_argument("--harmless", type=int, default=25, help="streams of each steady or stormy kind")
    parser.add_argument("--real", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    if options.changes:
        header = ["Change", "Outcomes until mended: median; most", "Within 2,000", "Then MSPE over the truth's"]
        print(markdown(header, [change_line(kind, options.changes) for kind in CHANGES]), end="\n\n", flush=True)
    if options.harmless:
        header = ["Stream", "Refits", "With a promotion", "Ends with a worse version"]
        print(markdown(header, [harmless_line(kind, options.harmless) for kind in HARMLESS]), end="\n\n", flush=True)
    if options.real:
        header = ["Series", "Outcomes", "MSPE: no policy", "On alarm", "And weekly, on 30 days", "In hindsight"]
        print(markdown(header, map(real_line, read_series(options.real))))


if __name__ == "__main__":
    main()
