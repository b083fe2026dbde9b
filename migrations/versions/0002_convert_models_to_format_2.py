"""Convert stored models to format 2

Predictions stay as they were. The alarm's reference keeps its bets on the errors' size, and gains bets on their bias as
far as format 1 kept the errors for them. Their order was not kept, so dependence is learnt from live traffic alone.
"""

import math
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

versions = sa.table(
    "versions",
    sa.column("model_id", sa.BigInteger),
    sa.column("number", sa.BigInteger),
    sa.column("data", sa.LargeBinary),
)


def upgrade() -> None:
    connection = op.get_bind()
    stored = sa.select(versions.c.model_id, versions.c.number).where(versions.c.data.is_not(None))
    for model_id, number in connection.execute(stored).all():
        this = (versions.c.model_id == model_id) & (versions.c.number == number)
        _, model = msgspec.msgpack.decode(connection.execute(sa.select(versions.c.data).where(this)).scalar_one())
        if model["reference"] is not None:
            model["reference"] = _reference(model)
        connection.execute(sa.update(versions).where(this).values(data=msgspec.msgpack.encode((2, model))))


def _reference(model: dict[str, Any]) -> dict[str, Any]:
    """Format 1 went by the held-out errors when they were 1,000, or no fewer than the training rows."""
    trained, test = model["report"]["fit"]["rows_used"], model["report"]["test"]
    rows = min(test["n"] if test and test["n"] >= min(1000, trained) else trained, 100_000)
    functions = [_size_function(gauge, rows) for gauge in model["reference"]["gauges"]]
    return {"rows": rows, "score_functions": functions + _bias_functions(model, rows)}


def _size_function(gauge: dict[str, Any], rows: int) -> dict[str, Any]:
    """The scores' spread was not kept. Scores from 0 to 1 with a mean under the limit have at most a coin's."""
    limit = gauge["limit"]
    margin = 2.2 * math.sqrt(min(limit, 0.5) * (1 - min(limit, 0.5)) / rows)
    bets = [
        {"falling": False, "limit": limit, "margin": margin, "stake": stake, "threshold": goal}
        for stake, goal in zip(gauge["stakes"], gauge["goals"], strict=True)
    ]
    return _function("tail" if gauge["tail"] else "squared", 0.0, gauge["edge"], bets)


def _bias_functions(model: dict[str, Any], rows: int) -> list[dict[str, Any]]:
    if model["labels"]:
        # A logistic model kept no errors. Their mean is 0, unless they were held out, and their variance is known.
        brier, test = model["expected_mspe"], model["report"]["test"]
        bins = test["calibration"] if test and rows == min(test["n"], 100_000) else []
        bias = sum(each["n"] * (each["observed"] - each["predicted"]) / test["n"] for each in bins if each["n"])
        deviation = math.sqrt(brier / 4 + 0.5 / rows)
        return [_bias_function(-1.0, 1.0, (0.5, 0.5 + bias / 2), deviation, 0.15 * brier / 2, rows)]

    kind, _, packed = model["errors"]
    errors = np.frombuffer(packed, kind)
    # A ten-billionth of a usual error counts as 0. An exact fit's errors are rounding, and have no bias to watch.
    zero = 1e-10 * model["reference"]["gauges"][0]["edge"]
    if not len(errors) or np.quantile(np.abs(errors), 0.99) <= 1e-11 * _formula_scale(model):
        return []
    edges, unbiased = [(-zero, zero)], errors
    # Errors were kept on the formula's scale and at weight 1. Under a transform or weights, only their signs hold.
    if model["function"] is None and model["weights"] is None:
        low, high = np.quantile(errors, [0.01, 0.99]).tolist()
        edges, unbiased = [(min(low, -zero), max(high, zero)), *edges], errors - errors.mean()
    functions = []
    for low, high in edges:
        scores, centred = ((np.clip(each, low, high) - low) / (high - low) for each in (errors, unbiased))
        means, deviation = (float(scores.mean()), float(centred.mean())), float(np.append(scores, [0, 1]).std(ddof=1))
        functions.append(_bias_function(low, high, means, deviation, 0.07 * deviation, rows))
    return functions


def _formula_scale(model: dict[str, Any]) -> float:
    """About how large the response is, on the formula's scale: the root of its mean square."""
    fit, mean = model["report"]["fit"], 1.0 if model["function"] else model["training_mean"] or 0.0
    return float(abs(mean) + math.sqrt((fit["total_variation"] or 0.0) / fit["rows_used"]))


def _bias_function(
    low: float, high: float, means: tuple[float, float], deviation: float, tolerance: float, rows: int
) -> dict[str, Any]:
    bets = []
    for falling, mean in ((False, max(means)), (True, 1 - min(means))):
        margin = 2.7 * deviation / math.sqrt(rows) + 2.1 * (1 - mean) / rows
        limit = mean + max(margin, tolerance)
        for stake, threshold in ((0.06, 7.0), (0.2, 9.5)):
            bet = {"falling": falling, "limit": limit, "margin": margin, "threshold": threshold}
            bets.append(bet | {"stake": min(stake * limit / deviation, 0.9)})
    return _function("signed", low, high, bets)


def _function(kind: str, low: float, high: float, bets: list[dict[str, Any]]) -> dict[str, Any]:
    return {"kind": kind, "low": low, "high": high, "autocorrelation_time": 1.0, "bets": bets}
