"""Correct digits on NIST's linear regression sets, beside statsmodels and scikit-learn.

    python -m benchmarks.accuracy FOLDER

FOLDER holds the sets as CSV files, and `nist.json`, a list with an entry for each:

    {"name": "norris", "data": "norris.csv", "formula": "y ~ x",
     "expected": {"coefficients": [{"estimate": -0.262323073774029}, {"estimate": 1.00211681802045}]}}

The estimates are NIST's certified values, in the formula's order.
"""

import argparse
import csv
import json
import warnings
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LinearRegression
from statsmodels.api import OLS

from app.columns import Column, Field, Floats, Frame
from app.schemas.fits import FitOptions
from app.settings import Settings
from app.stats.design.chunks import FrameRows
from app.stats.models.fitting import fit


def read(path: Path) -> Frame:
    names, *rows = csv.reader(path.read_text().splitlines())
    return {name: Column("number", values) for name, values in zip(names, np.array(rows, float).T, strict=True)}


def exact(x: Floats, y: Floats) -> list[float]:
    """The normal equations of these float64 values, solved in rational arithmetic."""
    both = np.array([[Fraction(value) for value in row] for row in np.column_stack([x, y]).tolist()])
    system = both[:, :-1].T @ both
    for pivot in range(len(system)):
        row = system[pivot] / system[pivot, pivot]
        system -= np.outer(system[:, pivot], row)
        system[pivot] = row
    return [float(value) for value in system[:, -1]]


def solutions(formula: str, frame: Frame) -> dict[str, Any]:
    """Each program's coefficients, on the same design matrix."""
    rows = FrameRows(frame)
    model = fit(FitOptions(formula=formula), [Field(name, "number") for name in frame], rows, Settings())
    design, y = model.predictor.design, frame[model.outcome.column.name].values
    x = design.raw_matrix(design.evaluate(frame), rows.count).dense().T
    with warnings.catch_warnings(action="ignore"):
        learnt = LinearRegression(fit_intercept=design.intercept).fit(x[:, int(design.intercept) :], y)
        return {
            "Exact": exact(x, y),
            "Aftercast": [term["estimate"] for term in model.describe()["coefficients"]],
            "statsmodels": OLS(y, x).fit().params,
            "statsmodels, QR": OLS(y, x).fit(method="qr").params,
            "scikit-learn": [*[learnt.intercept_] * design.intercept, *learnt.coef_],
        }


def digits(found: Any, certified: Floats) -> float:
    """−log₁₀ of the worst coefficient's relative error, from 0 to 15."""
    worst = np.max(np.abs((np.array(found) - certified) / certified))
    return float(-np.log10(np.clip(worst, 1e-15, 1))) + 0.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for place, case in enumerate(json.loads((folder / "nist.json").read_text())):
        found = solutions(case["formula"], read(folder / case["data"]))
        certified = np.array([term["estimate"] for term in case["expected"]["coefficients"]])
        if not place:
            print(f"| Set | {' | '.join(found)} |\n| --- |{' ---: |' * len(found)}")
        cells = " | ".join(f"{digits(values, certified):.1f}" for values in found.values())
        print(f"| {case['name'].removeprefix('nist_').capitalize()} | {cells} |")


if __name__ == "__main__":
    main()
