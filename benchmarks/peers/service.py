"""A prediction service as one would write it by hand with FastAPI and scikit-learn, tuned for speed.

Its routes are `async`, which spares a thread hop; rows are checked as typed dicts, which is cheaper than models; and
orjson writes the replies. Only `/recorded` and `/actuals` store anything, as durably as our service does.
"""

import gc
import sqlite3
import time
import uuid
from operator import itemgetter

import joblib
import numpy as np
import orjson
import sklearn
from fastapi import FastAPI, Response
from features import features
from pydantic import BaseModel
from typing_extensions import TypedDict

sklearn.set_config(assume_finite=True)
linear, logistic = joblib.load("linear.joblib"), joblib.load("logistic.joblib")

database = sqlite3.connect("peer.db", isolation_level=None)
database.executescript("""
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    CREATE TABLE IF NOT EXISTS predictions (id TEXT PRIMARY KEY, at REAL, inputs BLOB, prediction REAL) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS actuals (id TEXT PRIMARY KEY, at REAL, actual REAL) WITHOUT ROWID;
""")


class EightNumbers(TypedDict):
    x1: float
    x2: float
    x3: float
    x4: float
    x5: float
    x6: float
    x7: float
    x8: float


class LinearRow(EightNumbers):
    x9: float
    x10: float


class LogisticRow(EightNumbers):
    region: str
    channel: str


class Actual(TypedDict):
    id: str
    actual: float


class LinearRows(BaseModel):
    rows: list[LinearRow]


class LogisticRows(BaseModel):
    rows: list[LogisticRow]


class Actuals(BaseModel):
    rows: list[Actual]


numbers_of = itemgetter(*LinearRow.__annotations__)
app = FastAPI()


def reply(**content: object) -> Response:
    return Response(orjson.dumps(content), media_type="application/json")


def linear_predictions(body: LinearRows) -> list[float]:
    return list(linear.predict(np.array(list(map(numbers_of, body.rows)))).tolist())


@app.post("/linear")
async def predict(body: LinearRows) -> Response:
    return reply(predictions=linear_predictions(body))


@app.post("/logistic")
async def predict_probability(body: LogisticRows) -> Response:
    return reply(predictions=logistic.predict_proba(np.array(list(map(features, body.rows))))[:, 1].tolist())


@app.post("/recorded")
async def predict_and_record(body: LinearRows) -> Response:
    (prediction,), id = linear_predictions(body), uuid.uuid4().hex
    entry = (id, time.time(), orjson.dumps(body.rows[0]), prediction)
    database.execute("INSERT INTO predictions VALUES (?, ?, ?, ?)", entry)
    return reply(ids=[id], predictions=[prediction])


@app.post("/actuals")
async def record_actual(body: Actuals) -> Response:
    (row,) = body.rows
    database.execute("INSERT OR REPLACE INTO actuals VALUES (?, ?, ?)", (row["id"], time.time(), row["actual"]))
    return reply(matched=1)


@app.get("/ready")
async def ready() -> Response:
    return reply(ready=True)


gc.freeze()
