"""The ledger as one flat table: each entry's own columns, then its inputs."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec
import numpy as np

from app.columns import Column, ColumnType, Field, Floats, Frame, Ints, take
from app.schemas.ledger import LedgerOptions
from app.services.ledger.entries import selected_entries
from app.services.ledger.snapshot import LedgerSnapshot, open_snapshot
from app.services.models.model_columns import with_missing_columns
from app.services.names import unknown_model
from app.services.pagination import Export
from app.services.runtime.context import Context
from app.services.serving.results import column_of
from app.storage.ledger.reader import LedgerSlice
from app.tabular.request_table import read_cells

T = TypeVar("T")


def export(context: Context, ref: str, options: LedgerOptions) -> Export:
    """Rows may have been sent with different columns, so a first pass finds them all, and their types."""
    with open_snapshot(context, ref) as (ledger, number):
        model_id, end = ledger.model_row.id, ledger.model_row.next_position
        model = ledger.version(number).model

    def by_partition(read: Callable[[LedgerSnapshot, LedgerSlice, Ints], T]) -> Iterator[T]:
        """Each partition has its own snapshot, so that a slow client keeps no transaction open."""
        start = 0
        while start < end:
            with open_snapshot(context, ref) as (ledger, _):
                if ledger.model_row.id != model_id:
                    raise unknown_model(ref)
                found = next(selected_entries(ledger, number, options, start), None)
                if found is None:
                    return
                loaded, rows = found
                rows = rows[loaded.positions[rows] < end]
                if not len(rows):
                    return
                start, result = int(loaded.positions[-1]) + 1, read(ledger, loaded, rows)
            yield result

    kinds: dict[str, set[ColumnType]] = {}
    for found in by_partition(_kinds):
        for name, kind in found:
            kinds.setdefault(name, set()).update(kind)
    inputs = [Field(name, kind.pop() if len(kind) == 1 else "text") for name, kind in kinds.items()]
    label_type = None if model.outcome.labels is None else column_of(list(model.outcome.labels)).type
    own = [
        Field("id", "text"),
        Field("version", "number"),
        Field("predicted_at", "datetime"),
        *(Field(name, "number") for name in ("prediction", "lower", "upper")),
        Field("extrapolated", "boolean"),
        *([Field("label", label_type)] if label_type else []),
        Field("actual", label_type or "number"),
        Field("residual", "number"),
    ]
    taken = {field.name for field in own}
    names = {field.name: f"inputs.{field.name}" if field.name.casefold() in taken else field.name for field in inputs}

    def frame(ledger: LedgerSnapshot, loaded: LedgerSlice, rows: Ints) -> Frame:
        sent = _inputs(loaded, rows, inputs)
        return _own(ledger, loaded, rows, label_type) | {names[name]: column for name, column in sent.items()}

    return Export([*own, *(Field(names[field.name], field.type) for field in inputs)], by_partition(frame))


def _kinds(ledger: LedgerSnapshot, loaded: LedgerSlice, rows: Ints) -> list[tuple[str, set[ColumnType]]]:
    models = [ledger.version(number).model for number in np.unique(loaded.entries["version"][rows]).tolist()]
    known = {field.name: field.type for model in models for field in model.inputs}
    found = []
    for group in loaded.inputs(rows):
        for name, cells in group.cells.items():
            sure = name in known and len(models) == 1
            found.append((name, {known[name]} if sure else _kinds_of(cells)))
    return found


def _kinds_of(cells: Floats | list[Any]) -> set[ColumnType]:
    if not isinstance(cells, list):
        return {"number"}
    types = set(map(type, cells)) - {type(None)}
    if int in types and any(type(cell) is int and abs(cell) > 2**53 for cell in cells):
        return {"text"}
    return {"boolean" if kind is bool else "number" if kind in (int, float) else "text" for kind in types}


def _inputs(loaded: LedgerSlice, rows: Ints, fields: list[Field]) -> Frame:
    frames, places = [], []
    for group in loaded.inputs(rows):
        cells = {name: _flat(values) if isinstance(values, list) else values for name, values in group.cells.items()}
        read = read_cells(cells, len(group.rows), [field for field in fields if field.name in cells])
        frames.append(with_missing_columns(read.frame, fields, len(group.rows)))
        places.append(group.rows)
    joined = {field.name: Column.joined([frame[field.name] for frame in frames]) for field in fields}
    return joined if len(frames) == 1 else take(joined, np.argsort(np.concatenate(places)))


def _flat(values: list[Any]) -> list[Any]:
    if {list, dict}.isdisjoint(map(type, values)):
        return values
    return [msgspec.json.encode(value).decode() if isinstance(value, list | dict) else value for value in values]


@np.errstate(over="ignore")
def _own(ledger: LedgerSnapshot, loaded: LedgerSlice, rows: Ints, label_type: ColumnType | None) -> Frame:
    entries, actuals = loaded.entries[rows], loaded.actuals[rows]
    frame = {
        "id": Column("text", np.arange(len(rows), dtype=np.int32), loaded.ids(rows)),
        "version": Column("number", entries["version"].astype(float)),
        "predicted_at": Column("datetime", entries["time"].astype(float)),
        **{name: Column("number", entries[name].copy()) for name in ("prediction", "lower", "upper")},
        "extrapolated": Column("boolean", entries["extrapolated"].astype(float)),
    }
    actual = Column("number", actuals)
    if label_type:
        names = [*(ledger.version(None).model.outcome.labels or ()), None]
        labels = read_cells({"label": names}, 3, [Field("label", label_type)]).frame["label"]
        frame["label"] = labels[(entries["prediction"] >= ledger.outcomes(loaded, rows).threshold).astype(np.int64)]
        actual = labels[np.nan_to_num(actuals, nan=2).astype(np.int64)]
    return frame | {"actual": actual, "residual": Column("number", actuals - entries["prediction"])}
