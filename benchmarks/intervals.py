"""How often `mspe_interval` covers the true MSPE, and the paired test errs: `python -m benchmarks.intervals`.

Two models are equally good: one predicts 0.2 too high and the other as much too low. This counts and does not time.
"""

import argparse
from typing import NamedTuple

import numpy as np

from app.stats.families.gaussian import Gaussian
from app.stats.monitoring.metrics import Outcomes
from app.stats.selection.ranking import Comparison
from benchmarks.error_streams import DEPENDENT, Draw, lognormal, normal
from benchmarks.results import markdown

ERRORS = {"Normal": normal, "Skewed: lognormal": lognormal, **DEPENDENT}
ROWS = (200, 2_000, 20_000)
OFFSET = 0.2


class Rates(NamedTuple):
    coverage: float
    false_wins: float
    effective_n: float


def rates(draw: Draw, rows: int, samples: int) -> Rates:
    rng, results = np.random.default_rng(0), []
    for _ in range(samples):
        actual, comparison = draw(rng, rows), Comparison(Gaussian(), ["high", "low"])
        comparison.add([Outcomes(actual, np.full(rows, offset)) for offset in (OFFSET, -OFFSET)])
        ranking = comparison.ranking()
        metrics = next(each["metrics"] for each in ranking if each["candidate"] == "high")
        lower, upper = metrics["mspe_interval"]
        covered, won = lower <= 1 + OFFSET**2 <= upper, ranking[1]["difference"]["p_value"] < 0.05
        results.append((covered, won, metrics["effective_n"]))
    covered, won, effective = np.array(results).T
    return Rates(covered.mean(), won.mean(), float(np.median(effective)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1000, help="for each kind of error and number of rows")
    samples, lines = parser.parse_args().samples, []
    for name, draw in ERRORS.items():
        found = [rates(draw, rows, samples) for rows in ROWS]
        cells = [f"{each.coverage:.0%}; {each.false_wins:.0%}" for each in found]
        lines.append([name, *cells, f"{found[1].effective_n:,.0f}"])
    print(markdown(["Errors", *(f"{rows:,} rows" for rows in ROWS), f"`effective_n` of {ROWS[1]:,}"], lines))


if __name__ == "__main__":
    main()
