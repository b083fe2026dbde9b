"""Made-up data for the demo: house prices, whose market has turned, and customers who leave as they always did."""

import time
from typing import Any

import msgspec
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from app.columns import Floats, time_texts
from app.schemas.fits import FitRequest
from app.services.datasets import datasets
from app.services.idempotency import Reply
from app.services.models import fits
from app.services.runtime.context import Context
from app.services.serving.actuals import ACTUALS
from app.services.serving.micro_batch import BatchRequest, submit
from app.services.serving.predictions import PREDICTIONS
from app.tabular.upload import Upload

Table = dict[str, NDArray[Any]]

HISTORY_DAYS = 180
SECOND_VERSION_DAYS_AGO = 130
TURN_DAYS_AGO = 45


def seed(context: Context) -> None:
    """The same rows on every run, with a history that ends now."""
    random = np.random.default_rng(1)
    datasets.store(context, "made-up-sales", _upload(_sales(random, np.zeros(2000, bool))), {})
    ages = _ages(random, 5400)
    sales = _sales(random, ages < TURN_DAYS_AGO) | {"id": np.array([f"sale-{n + 1}" for n in range(len(ages))])}
    for formula, served in (
        ("price ~ sqft + age", ages >= SECOND_VERSION_DAYS_AGO),
        ("price ~ sqft + age + region + garden", ages < SECOND_VERSION_DAYS_AGO),
    ):
        request = {"name": "houses", "dataset": "made-up-sales", "formula": formula, "test_fraction": 0.2, "live": True}
        _fit(context, FitRequest.model_validate(request))
        _serve(context, random, "houses", _take(sales, served), "price", ages[served])

    datasets.store(context, "made-up-customers", _upload(_customers(random, 3000)), {})
    _fit(context, FitRequest(name="churn", dataset="made-up-customers", formula="left ~ months + tickets + plan"))
    ages = _ages(random, 3600)
    customers = _customers(random, len(ages)) | {"id": np.array([f"renewal-{n + 1}" for n in range(len(ages))])}
    _serve(context, random, "churn", customers, "left", ages)


def _sales(random: Generator, turned: NDArray[np.bool_]) -> Table:
    """After the turn, newer houses are sold, floor space is dearer, and the coast is dearer still."""
    count = len(turned)
    sqft = random.gamma(12, 160, count).round()
    age = random.gamma(3, np.where(turned, 6, 11)).round()
    region = random.choice(3, count, p=[0.35, 0.25, 0.4])
    garden = random.random(count) < 0.6
    price = 120_000 + 190 * sqft - 900 * age + np.array([45_000, 70_000, 0])[region] + 22_000 * garden
    price += turned * (16 * sqft + 55_000 * (region == 1)) + random.normal(0, 32_000, count)
    regions = np.array(["city", "coast", "suburb"])
    return {"sqft": sqft, "age": age, "region": regions[region], "garden": garden, "price": price.round()}


def _customers(random: Generator, count: int) -> Table:
    months, tickets, plan = random.integers(1, 61, count), random.poisson(1.4, count), random.integers(0, 3, count)
    log_odds = -0.3 - 0.055 * months + 0.6 * tickets + np.array([0.5, -0.3, -1.1])[plan]
    left = np.where(random.logistic(size=count) < log_odds, "yes", "no")
    return {"months": months, "tickets": tickets, "plan": np.array(["basic", "plus", "pro"])[plan], "left": left}


def _ages(random: Generator, count: int) -> Floats:
    """How many days ago each prediction was made, oldest first."""
    return np.sort(random.uniform(0, HISTORY_DAYS, count))[::-1]


def _fit(context: Context, request: FitRequest) -> None:
    fits.fit_now(context, fits.plan_fit(context, request), None)


def _serve(context: Context, random: Generator, name: str, rows: Table, outcome: str, ages: Floats) -> None:
    """Records the predictions, and the actuals that have come: each takes about a week."""
    times = np.array(time_texts((time.time() - 86_400 * ages).astype(np.int64) * 10**6))
    inputs = {column: values for column, values in rows.items() if column != outcome} | {"time": times}
    submit(context, PREDICTIONS, BatchRequest(name, _upload(inputs), {"time_column": "time"}, _no_reply))
    actuals = _take({"id": rows["id"], "actual": rows[outcome]}, random.gamma(2, 3.5, len(ages)) < ages)
    submit(context, ACTUALS, BatchRequest(name, _upload(actuals), {}, _no_reply))


def _take(table: Table, rows: NDArray[np.bool_]) -> Table:
    return {name: values[rows] for name, values in table.items()}


def _upload(table: Table) -> Upload:
    columns = {name: values.tolist() for name, values in table.items()}
    return Upload(msgspec.json.encode({"columns": columns}), "application/json")


def _no_reply(*_: Any) -> Reply:
    return Reply(b"")
