"""Which of a category's levels get a column in each term."""

from collections.abc import Sequence

from app.stats.design.variables import FittedVariable, Part
from app.stats.formula.typecheck import Formula


def coded_terms(formula: Formula, variables: Sequence[FittedVariable]) -> list[tuple[Part, ...]]:
    """R's rule: a category drops its reference level where an earlier term holds the rest of its own term.

    With no intercept, the first category keeps all its levels regardless.
    """
    terms, lacks_intercept = [], not formula.intercept
    earlier: list[set[int]] = []
    for term in formula.terms:
        parts = []
        for index in term:
            rest = set(term) - {index}
            contrast = len(variables[index].levels) > 1 and (not rest or any(rest <= other for other in earlier))
            parts.append(Part(index, int(contrast and not lacks_intercept)))
            lacks_intercept = lacks_intercept and len(variables[index].levels) < 2
        terms.append(tuple(parts))
        earlier.append(set(term))
    return terms
