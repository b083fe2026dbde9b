"""Takes erased rows out of the copies that refits were trained on, and their levels out of those versions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import numpy as np

from app.columns import Column, Field, Floats, Ints, Mask, match_name
from app.services.erasure.traces import Traces, with_levels_renamed
from app.services.ledger.filters import Condition
from app.services.ledger.snapshot import LedgerSnapshot, Selection
from app.services.models.fit_spec import FitSpec, fields_of
from app.services.models.leakage import POSITION, LeakageFilter
from app.services.monitoring.groupings import ByColumn, segment_of
from app.storage import dataset_chunks, datasets, models, versions
from app.storage.dataset_chunks import Chunk, Layout
from app.storage.db.sql import as_json
from app.storage.db.transaction import Transaction
from app.storage.formats import ColumnTypes
from app.storage.ledger.reader import LedgerSlice
from app.storage.versions import VersionRow

# What one transaction should rewrite.
STEP_CELLS = 2**17


@dataclass
class CopyErasure:
    """What must change in one version's copy: in each of some chunks, these rows, and its levels that go unused.

    `levels` are those, by column, that the version learnt from the erased rows alone, and `erased_levels` all that
    these rows had. `named` are the columns by which rows were found.
    """

    number: int
    layout: Layout
    chunks: list[tuple[Chunk, Mask]] = field(default_factory=list)
    levels: dict[str, set[str]] = field(default_factory=dict)
    erased_levels: dict[str, set[str]] = field(default_factory=dict)
    named: list[str] = field(default_factory=list)

    @property
    def has_rows(self) -> bool:
        return any(gone.any() for _, gone in self.chunks)


class Rewrite(NamedTuple):
    """Blanks the rows that are `gone` in some columns of one chunk of a version's copy."""

    number: int
    chunk: Chunk
    gone: Mask
    columns: Layout


def all_versions(tx: Transaction, model_id: int) -> list[VersionRow]:
    return versions.page(tx, model_id, 0, 2**31 - 1)


def plan(
    ledger: LedgerSnapshot, positions: Ints, conditions: Sequence[Condition], done: Sequence[CopyErasure]
) -> list[CopyErasure]:
    """Rows that were pruned from the ledger are found too, where the copy has every column of the `conditions`.

    In the copies that this erasure has `done` already, only the levels are looked at again.
    """
    rows, earlier = all_versions(ledger.tx, ledger.model_row.id), {each.number: each for each in done}
    plans = [_plan(ledger, row, positions, conditions, earlier.get(row.number)) for row in rows if row.recorded_id]
    if candidates := {name for each in plans for name, levels in each.levels.items() if levels}:
        shared = {name: set(_levels_of_others(ledger, rows, name, positions)) for name in candidates}
        for each in plans:
            each.levels = {name: levels - shared.get(name, set()) for name, levels in each.levels.items()}
    return plans


def _plan(
    ledger: LedgerSnapshot, row: VersionRow, positions: Ints, conditions: Sequence[Condition], done: CopyErasure | None
) -> CopyErasure:
    copy = datasets.by_id(ledger.tx, row.recorded_id or 0)
    assert copy is not None
    layout = _layout(fields_of(msgspec.json.decode(copy.description, type=ColumnTypes)))
    version = ledger.version(row.number)
    found = CopyErasure(row.number, layout)
    texts = [name for name, (_, kind) in layout.items() if kind == "text"]
    named = [match_name(each.column, layout) or "" for each in conditions]
    named = found.named = named if all(named) else []
    erased, left = ({name: set[str]() for name in texts} for _ in range(2))
    blank: dict[str, list[Floats]] = {name: [] for name in texts}
    for chunk in dataset_chunks.chunks_of(ledger.tx, copy.id, copy.rows):
        frame = dataset_chunks.read(ledger.tx, chunk, {name: layout[name] for name in (POSITION, *texts, *named)})
        gone = np.isin(frame[POSITION].values, positions)
        if named:
            gone |= np.all([_matching(frame[name], each) for name, each in zip(named, conditions, strict=True)], axis=0)
        has_unused = False
        for name in texts:
            used = _used_levels(frame[name][~gone])
            has_unused |= len(used) < len(frame[name].levels)
            left[name].update(used)
            erased[name].update(_used_levels(frame[name][gone]))
            blank[name].append(frame[POSITION].values[gone & frame[name].missing()])
        if not done and (gone.any() or has_unused):
            found.chunks.append((chunk, gone))
    if done:
        found.erased_levels = done.erased_levels
    else:
        for each in (each for each in version.model.inputs if each.name in texts):
            # An erasure that was cut short may have blanked rows whose entries still tell their levels.
            entries = positions[np.isin(positions, np.concatenate([np.empty(0), *blank[each.name]]))]
            found.erased_levels[each.name] = erased[each.name] | _levels_at(ledger, each, entries)
    found.levels = {name: levels - left[name] for name, levels in found.erased_levels.items()}
    return found


def _levels_at(ledger: LedgerSnapshot, field: Field, positions: Ints) -> set[str]:
    """Those of the field's levels that these entries have."""
    found = set[str]()
    for loaded, rows, _ in LedgerSlice.at(ledger.tx, ledger.model_row.id, positions):
        found.update(_values_in(ByColumn(field.name, tuple(field.levels)), loaded, rows))
    return {level for level in field.levels if level in found}


def _values_in(column: ByColumn, loaded: LedgerSlice, rows: Ints) -> list[str]:
    """The distinct values that these entries have in the column."""
    groups = column.group_rows(loaded, rows)
    return [groups.keys[place] for place in np.unique(groups.of_row).tolist()]


def _levels_of_others(ledger: LedgerSnapshot, rows: list[VersionRow], name: str, erased: Ints) -> Iterator[str]:
    """A level that a dataset or another prediction has is no trace of the erased rows, and is still needed."""
    tx = ledger.tx
    for row in rows:
        if row.status == "ready" and row.recorded_id is None:
            inputs = ledger.version(row.number).model.inputs
            yield from (level for each in inputs if each.name == name for level in each.levels)
        elif row.status == "ready" and row.dataset_id is not None:
            spec = FitSpec.of(row)
            layout = {key: place for key, place in _layout(fields_of(spec.columns)).items() if key == name}
            for chunk in dataset_chunks.chunks_of(tx, row.dataset_id, spec.dataset_rows) if layout else ():
                yield from dataset_chunks.read(tx, chunk, layout)[name].levels
    known = tuple({level for row in rows if row.status == "ready" for level in _levels(ledger, row.number, name)})
    for partition in ledger.partitions(Selection()):
        loaded, every = ledger.load(partition, Selection())
        yield from _values_in(ByColumn(name, known), loaded, every[~np.isin(loaded.positions, erased)])


def _levels(ledger: LedgerSnapshot, number: int, name: str) -> Sequence[str]:
    return next((each.levels for each in ledger.version(number).model.inputs if each.name == name), ())


def _layout(fields: Sequence[Field]) -> Layout:
    return {each.name: (place, each.type) for place, each in enumerate(fields)}


def _used_levels(column: Column) -> list[str]:
    return [column.levels[code] for code in np.unique(column.values).tolist() if code >= 0]


def _matching(column: Column, condition: Condition) -> Mask:
    _, firsts, which = np.unique(column.values, return_index=True, return_inverse=True)
    found: Mask = np.array([condition.holds(segment_of(cell)) for cell in column[firsts].cells()], bool)[which]
    return found


def in_steps(erasures: Sequence[CopyErasure]) -> list[list[Rewrite]]:
    """In an order that lets a row be found again for as long as any trace of it is left.

    So chunks that only lose a level come first, and the columns by which a row was found are blanked last, together.
    """
    steps: list[list[Rewrite]] = []
    room = 0
    chunks = [(erasure, chunk, gone) for erasure in erasures for chunk, gone in erasure.chunks]
    for erasure, chunk, gone in sorted(chunks, key=lambda each: bool(each[2].any())):
        layout = {name: place for name, place in erasure.layout.items() if gone.any() or place[1] == "text"}
        layout.pop(POSITION, None)
        last = {name: layout.pop(name) for name in set(erasure.named) & set(layout)}
        for columns in filter(None, [*({name: place} for name, place in layout.items()), last]):
            if room <= 0:
                steps.append([])
                room = STEP_CELLS
            steps[-1].append(Rewrite(erasure.number, chunk, gone, columns))
            room -= chunk.rows * len(columns)
    return steps


def apply(ledger: LedgerSnapshot, step: Sequence[Rewrite]) -> None:
    """A row stays in its place with every value missing, as places decide which rows were held out."""
    tx, model_id = ledger.tx, ledger.model_row.id
    # The copy of a version that has been deleted meanwhile is erased whole.
    step = [each for each in step if versions.status_of(tx, model_id, each.number)]
    for _, chunk, gone, columns in step:
        for name, column in dataset_chunks.read(tx, chunk, columns).items():
            dataset_chunks.rewrite(tx, chunk, columns[name][0], _blanked(column, gone))
    for number in {each.number for each in step if each.gone.any()}:
        kept = LeakageFilter(ledger.context, tx, ledger.version(number)).irreplaceable_fingerprints()
        versions.remove_fingerprints(tx, model_id, number, but=kept)
        # Every process forgets the fingerprints that it has cached.
        models.revise(tx, ledger.model_row)


def _blanked(column: Column, gone: Mask) -> Column:
    if column.type != "text":
        return Column(column.type, np.where(gone, np.nan, column.values))
    used, codes = np.unique(np.append(np.where(gone, -1, column.values), -1), return_inverse=True)
    return Column("text", (codes[:-1] - 1).astype(np.int32), [column.levels[code] for code in used[1:].tolist()])


def redact(tx: Transaction, row: VersionRow, traces: Traces, names: Mapping[str, str]) -> bool:
    """Takes the traces out of a version's report, and gives its levels these other names. Says if anything changed."""
    if row.report is None:
        return False
    report = msgspec.json.decode(row.report)
    redacted, data = traces.without_messages(with_levels_renamed(report, names)), None
    if redacted == report and not names:
        return False
    if row.status == "ready":
        number, model = msgspec.msgpack.decode(versions.data_of(tx, row.model_id, row.number))
        model = with_levels_renamed(model, names) | {"response": model["response"]}
        data = msgspec.msgpack.encode((number, model | {"report": traces.without_messages(model["report"])}))
    versions.rewrite(tx, row, as_json(redacted), data)
    return True
