"""How often a steady model has a concern: `python -m benchmarks.concerns [STREAMS]`. All data is made up.

Each stream is fitted on 2,000 rows and then serves 10,000, 500 a day. It is looked at before each day's actuals.
"""

import sys
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from app.columns import Floats
from benchmarks.simulation import Simulation, simulation

TRAINING, SERVED, DAILY = 2_000, 10_000, 500
ROWS = TRAINING + SERVED
Draw = Callable[[np.random.Generator], Floats]


def normal(random: np.random.Generator) -> Floats:
    return random.normal(size=ROWS)


def autoregressive(random: np.random.Generator, rho: float = 0.9) -> Floats:
    return np.asarray(lfilter([np.sqrt(1 - rho**2)], [1, -rho], random.normal(size=ROWS + 500))[500:])


def runs(random: np.random.Generator) -> Floats:
    return (np.repeat(random.normal(size=ROWS // 50), 50) + normal(random)) / 2**0.5


def temperature(random: np.random.Generator) -> Floats:
    return 1.3 * np.sin(2 * np.pi * np.arange(ROWS) / TRAINING) + 0.4 * autoregressive(random, 0.95)


class Kind(NamedTuple):
    errors: Draw = normal
    inputs: Draw = normal
    formula: str = "y ~ x"
    outcome: Callable[[Floats], Floats] = np.positive
    days_between_actuals: int = 1
    share_with_actuals: float = 1.0
    known: bool = False
    history: bool = False


KINDS = {
    "Independent": Kind(),
    "Errors AR(1), 0.9": Kind(autoregressive),
    "Errors in runs of 50": Kind(runs),
    "Spells of high variance": Kind(lambda random: normal(random) * np.exp(0.5 * autoregressive(random, 0.99))),
    "Heavy tails: t, 3 degrees": Kind(lambda random: random.standard_t(3, ROWS)),
    "Heavy tails: lognormal": Kind(lambda random: random.lognormal(size=ROWS)),
    "`log(y)`, errors of 0.5": Kind(lambda r: normal(r) / 2, lambda r: normal(r) / 4, "log(y) ~ x", np.exp),
    "Logistic, 1% positive": Kind(
        lambda r: r.logistic(size=ROWS) - 5, lambda r: normal(r) / 2, outcome=lambda y: y > 0
    ),
    "Known equation": Kind(known=True),
    "Known equation, t with 3 degrees": Kind(lambda random: random.standard_t(3, ROWS), known=True),
    "Input AR(1), 0.9": Kind(inputs=autoregressive),
    "Input in runs of 50": Kind(inputs=runs),
    "Seasonal temperature": Kind(inputs=temperature),
    "A date's month and weekday": Kind(formula="y ~ x + month(at) + weekday(at)"),
    "Weekly actuals": Kind(days_between_actuals=7),
    "Actuals for one row in ten": Kind(share_with_actuals=0.1),
    "Loaded history": Kind(history=True),
}


def concerns_of(world: Simulation, kind: Kind, random: np.random.Generator) -> set[str]:
    x = kind.inputs(random)
    rows = pd.DataFrame({"x": x, "y": kind.outcome(2 * x + kind.errors(random)).astype(float)})
    if kind.history or "at" in kind.formula:
        rows["at"] = pd.date_range("2015-01-01", periods=ROWS, freq="5h", tz="UTC")
    if kind.known:
        name = world.fit(None, kind.formula, coefficients={"Intercept": 0, "x": 2})
    else:
        name = world.fit(rows[:TRAINING], kind.formula, family="logistic" if rows["y"].nunique() == 2 else "linear")
    found: set[str] = set()
    due: dict[str, float] = {}
    for day, start in enumerate(range(TRAINING, ROWS, DAILY), 1):
        today = rows[start : start + DAILY]
        ids = world.predict(name, today.drop(columns="y"), **({"time_column": "at"} if kind.history else {}))
        due |= {key: y for key, y in zip(ids, today["y"], strict=True) if random.random() < kind.share_with_actuals}
        world.wait(0.01 if kind.history else 24)
        found |= world.concerns(name)
        if day % kind.days_between_actuals == 0 or start + DAILY == ROWS:
            world.report(name, list(due), list(due.values()))
            due = {}
    # Then the model is idle for a year.
    world.wait(24 * 365)
    return found | world.concerns(name)


def main(streams: int) -> None:
    print("| Steady stream | With any concern | Which |\n| --- | --- | --- |")
    for title, kind in KINDS.items():
        with simulation() as world:
            found = [concerns_of(world, kind, np.random.default_rng(seed)) for seed in range(streams)]
        codes = ", ".join(f"`{code}` {n}" for code, n in Counter(code for each in found for code in each).items())
        print(f"| {title} | {sum(map(bool, found))} of {streams} | {codes} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
