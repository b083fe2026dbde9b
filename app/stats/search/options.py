"""Checks a search's options against a table's columns, and turns them into those of a fit."""

from collections.abc import Sequence

from app.columns import Field
from app.schemas.common import FamilyName
from app.schemas.fits import FitOptions
from app.stats.formula.tree import Node, quote_name
from app.stats.models.options import option_column


def with_formula(
    options: FitOptions, fields: Sequence[Field], terms: Sequence[Node] = (), family: FamilyName | None = None
) -> FitOptions:
    """The fit of the target on these terms."""
    target = option_column("target", options.target or "", [field.name for field in fields])
    formula = f"{quote_name(target)} ~ {' + '.join(map(str, terms)) or 1}"
    return options.model_copy(update={"formula": formula, "family": family or options.family})


def input_fields(options: FitOptions, fields: Sequence[Field]) -> list[Field]:
    """All but the target, the excluded columns, and those that other options name."""
    names = [field.name for field in fields]
    named = {option_column("exclude", name, names) for name in options.exclude}
    others = {"target": options.target, "weights": options.weights, "cluster": options.cluster}
    named |= {option_column(option, name, names) for option, name in others.items() if name is not None}
    return [field for field in fields if field.name not in named]
