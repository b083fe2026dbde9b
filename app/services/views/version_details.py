"""What pages show of a version beyond its report."""

from contextlib import suppress
from typing import Any, NamedTuple

from app.errors import Invalid
from app.schemas.plain import Label
from app.services.models.fit_spec import FitSpec
from app.services.models.registry import find_model
from app.services.names import unknown_version
from app.services.runtime.context import Context
from app.stats.models.inverse import unknown_input
from app.stats.models.report import left_side
from app.storage import versions


class Terms(NamedTuple):
    """`scale` is what the terms add up to, and `solvable` are the inputs that an inverse can solve for."""

    scale: str
    reference_levels: dict[str, Label]
    weights: str | None
    solvable: list[str]


def given_options(context: Context, name: str, number: int) -> dict[str, Any]:
    """The options that it was made with, where they differ from their defaults."""
    with context.database.read() as tx:
        row = versions.find(tx, find_model(tx, name)[0].id, number)
    if row is None:
        raise unknown_version(name, number)
    return FitSpec.of(row).options.model_dump(exclude_defaults=True)


def read_terms(context: Context, name: str, number: int) -> Terms:
    model = context.registry.resolve(f"{name}:{number}").model
    design, solvable = model.predictor.design, []
    contrasted = [design.variables[part.variable] for term in design.terms for part in term if part.first]
    for known in design.inputs:
        with suppress(Invalid):
            solvable.append(unknown_input(model, known.name).name)
    references: dict[str, Label] = {variable.node.label(): variable.levels[0] for variable in contrasted}
    return Terms(left_side(model.outcome), references, model.weights, solvable)
