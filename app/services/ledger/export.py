"""The ledger as one flat table: each entry's own columns, then its inputs."""

import math
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from app.columns import Column, ColumnType, Field, Floats, Frame, Ints, SparseCells
from app.errors import Invalid
from app.schemas.ledger import LedgerOptions
from app.services.ledger.entries import actual_times
from app.services.ledger.filters import EntryFilter
from app.services.ledger.recorded_inputs import MOMENT, RecordedInputs, StoredCells, inputs_of, moments_of
from app.services.ledger.snapshot import LedgerSnapshot, open_snapshot
from app.services.models.model_columns import with_missing_columns
from app.services.runtime.context import Context
from app.services.serving.results import column_of
from app.storage.ledger import reader
from app.storage.ledger.reader import LedgerSlice
from app.tabular.formats.json_cells import JsonCells
from app.tabular.request_table import read_cells
from app.tabular.threads import map_in_threads
from app.tabular.types.dates import iso_time

# Estimates for `Context.admit`.
_SECONDS_PER_BYTE = 1e-8
_SECONDS_PER_CELL = 2e-7
# The first pass parses texts to tell that they are times, and keeps up to so many of those for the second.
MAX_KEPT_TIMES = 2**21

# By the first position of a piece, and then by input.
_KeptTimes = dict[int, dict[str, Floats]]


def export(context: Context, ref: str, options: LedgerOptions, format: Literal["csv", "parquet"], path: Path) -> None:
    """Writes one snapshot to a file, at the service's pace and not the client's, so that its transaction ends soon."""
    if options.order != "oldest":
        raise Invalid("bad_options", "An export is in the ledger's order. Read another `order` as JSON, page by page.")
    with open_snapshot(context, ref) as (ledger, number):
        size, chosen = 0, EntryFilter(ledger, number, options)
        for partition in chosen.partitions():
            size += reader.input_bytes(ledger.tx, ledger.model_row.id, partition.number)
            context.admit(size * _SECONDS_PER_BYTE)

        def pieces() -> Iterator[tuple[LedgerSlice, Ints]]:
            for loaded, rows in chosen.entries():
                yield from ((loaded, piece) for piece in loaded.pieces(rows))

        labels = ledger.version(number).model.outcome.labels
        label_type = None if labels is None else column_of(list(labels)).type
        own, (inputs, kept) = _own_fields(label_type), _input_fields(ledger, pieces())
        if not inputs:
            chosen.where.check_columns()
        names = _column_names(inputs, {field.name for field in own})
        fields = [*own, *(Field(names[name], field.type) for name, field in inputs.items())]

        # Only now, so that a process that passes the export on is spared pyarrow's memory.
        from app.tabular.export import rows_at_once, write_table

        def frames() -> Iterator[Frame]:
            step = rows_at_once(format, len(fields))
            for loaded, piece in pieces():
                found = kept.pop(int(loaded.positions[piece[0]]), {})
                times = {name: values for name, values in found.items() if inputs[name].type == "datetime"}
                for start in range(0, len(piece), step):
                    rows = piece[start : start + step]
                    sent = _inputs(list(inputs_of(loaded, rows, partial(_other_than, times))), len(rows), inputs)
                    sent |= {name: Column("datetime", values[start : start + step]) for name, values in times.items()}
                    yield _own(ledger, loaded, rows, label_type) | {names[name]: each for name, each in sent.items()}

        # Encoding and writing the file have a thread each. One more, for typing, would only contend for the GIL.
        content = write_table(format, fields, frames(), integers={"version"})
        with path.open("r+b") as file, closing(content):
            deque(map_in_threads(file.write, content), maxlen=0)


def _other_than(known: Collection[str], names: Sequence[str]) -> list[str]:
    return [name for name in names if name not in known]


def _own_fields(label_type: ColumnType | None) -> list[Field]:
    return [
        Field("id", "text"),
        Field("version", "number"),
        Field("predicted_at", "datetime"),
        *(Field(name, "number") for name in ("prediction", "lower", "upper")),
        Field("extrapolated", "boolean"),
        *([Field("label", label_type)] if label_type else []),
        Field("actual", label_type or "number"),
        Field("residual", "number"),
        Field("voided", "boolean"),
        Field("actual_at", "datetime"),
    ]


def _column_names(inputs: Collection[str], own: set[str]) -> dict[str, str]:
    """An input that is named like one of the `own` columns takes `inputs.` before its name, until that is free."""
    names, taken = {}, own | set(inputs)
    for given in inputs:
        name = given
        if given.casefold() in own:
            name = f"inputs.{name}"
            while name in taken:
                name = f"inputs.{name}"
            taken.add(name)
        names[given] = name
    return names


def _input_fields(
    ledger: LedgerSnapshot, pieces: Iterable[tuple[LedgerSlice, Ints]]
) -> tuple[dict[str, Field], _KeptTimes]:
    """Rows may have been sent with different columns, so a first pass finds them all, and their types."""
    context, count, room = ledger.context, 0, MAX_KEPT_TIMES
    kept: _KeptTimes = {}
    kinds: dict[str, set[ColumnType]] = {}

    def undecided(names: Sequence[str]) -> list[str]:
        return [name for name in names if "text" not in kinds.get(name, ())]

    def stored() -> Iterator[tuple[int, int, list[tuple[str, StoredCells, set[ColumnType | None]]]]]:
        """For each piece, its first position, its rows, and its columns with the types that their versions gave."""
        for loaded, piece in pieces:
            columns = []
            for group in inputs_of(loaded, piece, undecided):
                numbers = np.unique(loaded.entries["version"][piece[group.rows]]).tolist()
                known = [{field.name: field.type for field in ledger.version(each).model.inputs} for each in numbers]
                for name, cells in group.cells.items():
                    if not isinstance(cells, SparseCells) or cells.rows:
                        columns.append((name, cells, {each.get(name) for each in known}))
            yield int(loaded.positions[piece[0]]), len(piece), columns

    def typed(part: Any) -> tuple[int, int, list[tuple[str, set[ColumnType], Floats | None]]]:
        first, rows, columns = part
        found = [(name, *(_kinds_of(cells) if None in types else (types, None))) for name, cells, types in columns]
        return first, rows, found

    for first, rows, columns in map_in_threads(typed, stored()):
        for name, found, times in columns:
            kinds.setdefault(name, set()).update(found)
            if times is not None and len(times) == rows <= room:
                kept.setdefault(first, {})[name], room = times, room - rows
        count += rows
        context.admit(count * (len(kinds) + 10) * _SECONDS_PER_CELL)
        if len(kinds) > context.settings.max_columns:
            detail = f"These rows have more inputs between them than {context.settings.limit('max_columns')}."
            raise Invalid("too_many_columns", f"{detail} Export fewer with `since` and `until`, or read them as JSON.")
    fields = (Field(name, "text" if len(kind) > 1 else next(iter(kind), "number")) for name, kind in kinds.items())
    return {field.name: field for field in fields}, kept


def _kinds_of(cells: StoredCells) -> tuple[set[ColumnType], Floats | None]:
    """Their types, and their values where Arrow has parsed them all as times."""
    if isinstance(cells, JsonCells):
        if cells.texts is not None and (times := moments_of(cells.texts)) is not None:
            return {"datetime"}, times
        cells = cells.values()
    return _kinds_of_values(cells), None


def _kinds_of_values(cells: Floats | list[Any] | SparseCells) -> set[ColumnType]:
    if isinstance(cells, np.ndarray):
        return set() if np.isnan(cells).all() else {"number"}
    values = cells.values if isinstance(cells, SparseCells) else cells
    types = set(map(type, values)) - {type(None)}
    if int in types and any(type(cell) is int and abs(cell) > 2**53 for cell in values):
        return {"text"}
    if types == {str} and all(_is_moment(text) for text in values if text is not None):
        return {"datetime"}
    return {"boolean" if kind is bool else "number" if kind in (int, float) else "text" for kind in types}


def _is_moment(text: str) -> bool:
    """Other texts that a model does not read stay as they were sent."""
    return bool(MOMENT.fullmatch(text)) and not math.isnan(iso_time(text))


def _inputs(groups: list[RecordedInputs], count: int, fields: dict[str, Field]) -> Frame:
    """Each cell that was sent is read once, and put in its place in a table of missing values."""
    parts: dict[str, list[tuple[Ints, Column]]] = {}

    def read(group: RecordedInputs) -> None:
        group.cells = {name: _flat(cells) for name, cells in group.cells.items()}
        for name, column in group.read([fields[name] for name in group.cells]).items():
            parts.setdefault(name, []).append((group.rows, column))

    while groups:  # Each is let go as soon as it is read.
        group = groups.pop(0)
        for name, cells in list(group.cells.items()):
            if isinstance(cells, SparseCells):
                del group.cells[name]
                if cells.rows:
                    read(RecordedInputs(group.rows[cells.rows], [name], {name: cells.values}))
        read(group)
    frame = {name: found[0][1] for name, found in parts.items() if len(found[0][0]) == count}
    frame = with_missing_columns(frame, list(fields.values()), count)
    for name, found in parts.items():
        if len(found[0][0]) < count:
            sent = Column.joined([column for _, column in found])
            frame[name].values[np.concatenate([places for places, _ in found])] = sent.values
            frame[name].levels = sent.levels
    return frame


def _flat(cells: StoredCells) -> StoredCells:
    """With each list and object as its JSON."""
    values = cells.values() if isinstance(cells, JsonCells) and not cells.has_texts else cells
    if not isinstance(values, list) or {list, dict}.isdisjoint(map(type, values)):
        return values
    return [msgspec.json.encode(value).decode() if isinstance(value, list | dict) else value for value in values]


@np.errstate(over="ignore")
def _own(ledger: LedgerSnapshot, loaded: LedgerSlice, rows: Ints, label_type: ColumnType | None) -> Frame:
    entries = loaded.entries if len(rows) == len(loaded.entries) else loaded.entries.take(rows)
    actuals, ids = loaded.actuals[rows], loaded.id_texts(rows)
    frame = {
        "id": Column("text", np.arange(len(rows), dtype=np.int32), ids),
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
    frame |= {"actual": actual, "residual": Column("number", actuals - entries["prediction"])}
    return frame | {
        "voided": Column("boolean", loaded.voided[rows].astype(float)),
        "actual_at": actual_times(loaded, rows),
    }
