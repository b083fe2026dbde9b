"""Made-up tables, and short ways to fit and score them."""

import json

import numpy as np
import pytest

from app.columns import Column, Field
from app.errors import Invalid
from app.schemas.fits import FitOptions
from app.settings import Settings
from app.stats.design.chunks import FrameRows, length
from app.stats.models.fitting import fit
from app.stats.models.scoring import score

SETTINGS = Settings()


def table(**columns):
    return {name: _column(values) for name, values in columns.items()}


def _column(values):
    if isinstance(values, Column):
        return values
    array = np.asarray(values)
    if array.dtype.kind in "UO":
        return Column.of_text(array.tolist())
    if array.dtype.kind == "M":
        return Column("datetime", array.astype("datetime64[us]").astype(np.float64))
    return Column("boolean" if array.dtype == bool else "number", array.astype(np.float64))


def fields_of(frame):
    return [Field(name, column.type) for name, column in frame.items()]


def fitted(formula, frame, chunk_rows=65_536, **options):
    model = fit(FitOptions(formula=formula, **options), fields_of(frame), FrameRows(frame, chunk_rows), SETTINGS)
    json.dumps(model.describe(), allow_nan=False)
    return model


def fit_error(formula, frame, **options):
    with pytest.raises(Invalid) as caught:
        fitted(formula, frame, **options)
    return caught.value


def scored(model, frame, **options):
    return score(model, frame, length(frame), **options)


def coefficients(model, key="estimate"):
    return {row["term"]: row[key] for row in model.describe()["coefficients"]}


def values(model, key="estimate"):
    return list(coefficients(model, key).values())


def warnings(model):
    return {warning["code"]: warning["detail"] for warning in model.describe()["warnings"]}


def world(seed, n=120):
    """Columns of every kind, with a linear response `y`, a boolean one `won`, and weights `w`."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=n), rng.lognormal(0, 0.5, n)
    a, b = np.resize(["p", "q", "r"], n), np.resize(["u", "v"], n)
    y = 1 + x + z + (a == "q") + rng.normal(size=n)
    won = rng.random(n) < 1 / (1 + np.exp(-0.5 * x))
    return {"x": x, "z": z, "a": a, "b": b, "w": rng.uniform(0.5, 3, n), "y": y, "won": won}
