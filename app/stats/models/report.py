"""A model as callers see it."""

import math
from collections.abc import Sequence

import numpy as np

from app.columns import Column
from app.schemas.models import Coefficient, InputReport, ModelReport
from app.stats.design.design import Design
from app.stats.families import power_of
from app.stats.families.outcome import Outcome
from app.stats.formula.functions import returns
from app.stats.formula.typecheck import Formula


def finite(value: float) -> float | None:
    """A statistic as a reply gives it: None where it is undefined."""
    return float(value) if math.isfinite(value) else None


def input_reports(design: Design) -> list[InputReport]:
    as_categories = {
        variable.node.operands[0].text: variable.values
        for variable in design.variables
        if variable.values is not None and returns(variable.node, "factor") and variable.node.operands[0].kind == "name"
    }
    reports = []
    for known in design.inputs:
        report: InputReport = {"name": known.name, "type": known.type}
        if known.type == "text":
            report["levels"] = list(known.levels)
        elif known.type != "boolean":
            bounds = np.array([known.low, known.high])
            report["min"], report["max"] = Column(known.type, np.where(np.isinf(bounds), np.nan, bounds)).cells()
        if known.missing_share:
            report["optional"] = True
        if known.name in as_categories:
            report["levels"] = Column(known.type, as_categories[known.name]).cells()
        reports.append(report)
    return reports


def left_side(outcome: Outcome) -> str:
    """What the linear predictor stands for, such as `log(price)`."""
    left, positive = outcome.column.name, outcome.positive
    if positive is not None:
        left = f"P({left} = {str(positive).lower() if isinstance(positive, bool) else positive})"
    for function in filter(None, (outcome.function, outcome.family.link.name)):
        left = f"{function}({left})"
    return left


def equation(outcome: Outcome, coefficients: Sequence[Coefficient], offsets: Sequence[str] = ()) -> str:
    """Such as `price = -44850 + 280.76 × sqft`, to six digits."""
    left, right = left_side(outcome), ""
    for coefficient in coefficients:
        value, term = coefficient["estimate"] or 0.0, coefficient["term"]
        sign = (" - " if value < 0 else " + ") if right else "-" * (value < 0)
        size = f"{abs(value):.0f}" if 1e6 <= abs(value) < 1e15 else f"{abs(value):.6g}"
        right += sign + size + ("" if term == "Intercept" else f" × {term}")
    return f"{left} = {' + '.join([right or '0', *offsets])}"


def model_report(formula: Formula, outcome: Outcome, design: Design, table: list[Coefficient]) -> ModelReport:
    """The part of a report that needs no training rows."""
    estimated = {coefficient["term"] for coefficient in table}
    offsets = [str(design.variables[index].node.operands[0]) for index in design.offset_variables]
    return {
        "family": outcome.family.name,
        "formula": formula.text,
        "response": formula.response.name,
        "inputs": input_reports(design),
        "coefficients": table,
        "equation": equation(outcome, table, offsets),
        "aliased": [name for name in design.names if name not in estimated],
        "fit": None,
        "test": None,
        "expected_mspe": None,
        "warnings": [],
        "positive": outcome.positive,
        "threshold": outcome.threshold if outcome.family.has_labels else None,
        "method": None,
        "power": power_of(outcome.family),
        "penalty": None,
        "strength": None,
        "missing": "learn" if design.learns_missing else "drop",
        "unseen": "pool" if design.pools_levels else "refuse",
        "interval": "model",
    }
