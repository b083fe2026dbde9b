"""The columns that a model reads and predicts, and how a table's columns are matched to them."""

from collections.abc import Sequence

from app.columns import Column, Field, Frame, match_name
from app.errors import quoted
from app.stats.families.labels import same_label
from app.stats.models.model import Model


def with_missing_columns(frame: Frame, fields: Sequence[Field], count: int) -> Frame:
    """The frame, with a column of missing values for each field that it lacks."""
    return frame | {field.name: Column.of_missing(field.type, count) for field in fields if field.name not in frame}


def used_fields(model: Model) -> list[Field]:
    """The columns that a model's answer depends on."""
    weights = [] if model.weights is None else [Field(model.weights, "number")]
    return list({field.name: field for field in (*weights, *model.inputs)}.values())


def columns_for(fields: Sequence[Field], names: Sequence[str]) -> set[str]:
    """Those of the recorded columns that stand for these fields."""
    return {match for field in fields if (match := match_name(field.name, names))}


def same_outcome(one: Model, other: Model) -> bool:
    a, b = one.outcome, other.outcome
    if a.column.name.casefold() != b.column.name.casefold() or a.family.has_labels != b.family.has_labels:
        return False
    return a.positive is None or b.positive is None or same_label(a.positive, b.positive)


def outcome_of(model: Model) -> str:
    outcome = model.outcome
    positive = f", positive label {quoted(outcome.positive)}" if outcome.family.has_labels else ""
    return f"{quoted(outcome.column.name)} ({outcome.family.name}{positive})"
