"""A model from an equation that the caller already has."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from app.columns import ColumnType, Floats, normal_text
from app.errors import Invalid, listed, quoted
from app.schemas.common import Label
from app.schemas.fits import FitOptions
from app.settings import Settings
from app.stats.design.contrasts import coded_terms
from app.stats.design.design import Design
from app.stats.design.variables import FittedVariable, Input
from app.stats.families import family_of
from app.stats.families.labels import truth
from app.stats.families.outcome import Outcome
from app.stats.formula.functions import fitted_calls, returns
from app.stats.formula.tree import NUMBER, formula_error
from app.stats.formula.typecheck import Formula, read_formula
from app.stats.inference.coefficients import coefficient_table
from app.stats.models.model import Model
from app.stats.models.options import check_options
from app.stats.models.predictor import LinearPredictor
from app.stats.models.report import model_report


@np.errstate(all="ignore")
def known_equation(options: FitOptions, coefficients: Mapping[str, float] | None, settings: Settings) -> Model:
    """With no `coefficients`, each is 1."""
    formula = read_formula(options.formula, None, settings)
    family = family_of(options.family or "linear", options.power)
    check_options(options, formula, family)
    design = _design(formula)
    values = np.ones(design.width) if coefficients is None else _in_order(coefficients, design.names)
    predictor = LinearPredictor(design, values)
    labels = _labels(1 if options.positive is None else options.positive) if family.has_labels else None
    column_type: ColumnType = "number"
    if labels is not None and isinstance(labels[1], str | bool):
        column_type = "text" if isinstance(labels[1], str) else "boolean"
    table = coefficient_table(predictor, predictor.coefficients, np.full(design.width, np.nan))
    outcome = Outcome(replace(formula.response, type=column_type), family, formula.function, labels, options.threshold)
    return Model(outcome, predictor, model_report(formula, outcome, design, table))


def _design(formula: Formula) -> Design:
    for variable in formula.variables:
        if (
            fitted_calls(variable.node)
            or returns(variable.node, "smooth")
            or variable.type not in ("number", "boolean")
        ):
            detail = f"{variable.node!s:.80} is learnt from training rows, and a known equation has none."
            raise formula_error(formula.text, variable.node.at, detail)
    variables = [FittedVariable(variable.node) for variable in formula.variables]
    inputs = [Input(field.name, "number") for field in formula.inputs]
    return Design(formula.intercept, inputs, variables, coded_terms(formula, variables))


def _in_order(coefficients: Mapping[str, float], terms: list[str]) -> Floats:
    """A term may be spelt with other spaces, backticks, letter case or digits, and an interaction in any order."""

    def key(term: str) -> tuple[str, ...]:
        text = re.sub(rf"(?<![\w.]){NUMBER}", lambda number: repr(float(number.group())), normal_text(term))
        return tuple(sorted(re.sub(r"[\s`]", "", text).casefold().split(":")))

    alike: dict[tuple[str, ...], str | None] = {}
    for term in terms:
        alike[key(term)] = None if key(term) in alike else term
    exact, values = set(terms), dict[str, float]()
    for name, value in coefficients.items():
        meant = name if name in exact else alike.get(key("Intercept" if name == "(Intercept)" else name))
        if meant is None or meant in values:
            problem = "is given twice" if meant else "is not a term of the formula"
            raise Invalid("bad_coefficients", f"{quoted(name)} {problem}. The terms are {listed(terms)}.")
        if not np.isfinite(value):
            raise Invalid("bad_coefficients", f"The coefficient of {quoted(name)} must be a finite number.")
        values[meant] = value
    if missing := [term for term in terms if term not in values]:
        hint = " For no intercept, start the terms with `0 +`." if "Intercept" in missing else ""
        raise Invalid("bad_coefficients", f"`coefficients` has no value for {listed(missing)}.{hint}")
    return np.array([values[term] for term in terms], dtype=np.float64)


def _labels(positive: Label) -> tuple[Label, Label]:
    """With no rows to show the other label, it is the positive one's opposite."""
    if isinstance(positive, bool):
        return not positive, positive
    if not isinstance(positive, str) and truth(positive) is not None:
        return 1 - int(positive), int(positive)
    opposites = {"yes": "no", "no": "yes", "true": "false", "false": "true", "1": "0", "0": "1"}
    return opposites.get(str(positive).casefold(), f"not {positive}"), positive
