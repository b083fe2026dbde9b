"""Reads a model's ledger back, a range of positions at a time."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from sqlalchemy import func, select

from app.columns import Cells, Floats, Ints, Mask, SparseCells
from app.storage.db.sql import given
from app.storage.db.tables import blocks
from app.storage.db.transaction import Transaction
from app.storage.ledger import actuals, pruned, subjects
from app.storage.ledger import blocks as codec
from app.storage.ledger.block_keys import FIRST, key_at, starting
from app.storage.ledger.blocks import PARTITION_ROWS, RUN, IssuedIds, bounds_of
from app.storage.ledger.inputs import StoredColumns, join_column, open_inputs
from app.storage.ledger.staging import VISIBLE_END

PIECE_BYTES = 4 * 2**20

Choose = Callable[[Sequence[str]], Collection[str]]

_KEY = blocks.c.key
_VISIBLE = FIRST < VISIBLE_END
_FROM = select(func.max(_KEY)).where(_KEY.between(key_at(0), key_at(given("start")))).correlate(None).scalar_subquery()
_OVERLAP = (
    (func.coalesce(_FROM, key_at(0)) <= _KEY) & (key_at(given("stop")) > _KEY) & (blocks.c.last >= given("start"))
)
_ENTRIES = select(*blocks.c["runs", "entries", "times"]).where(_OVERLAP, _VISIBLE).order_by(_KEY)
_IDS = select(FIRST, blocks.c.ids).where(_OVERLAP, blocks.c.ids.is_not(None)).order_by(_KEY)
_INPUTS = select(FIRST, blocks.c.rows, blocks.c.inputs).where(_OVERLAP).order_by(_KEY)
_BYTES = select(func.sum(func.length(blocks.c.inputs))).where(_OVERLAP)
_SIZES = select(FIRST, func.length(blocks.c.inputs)).where(_OVERLAP).order_by(_KEY)
_SPAN = select(func.min(blocks.c.earliest), func.max(blocks.c.latest)).where(_OVERLAP, _VISIBLE)
_ANY = select(_KEY).where(starting(), _VISIBLE).limit(1)
_ANY_OF_VERSION = _ANY.where(blocks.c.version == given("version"))
_MIXED = (
    select(FIRST, blocks.c.runs).where(starting(given("start")), blocks.c.version.is_(None)).order_by(_KEY).limit(256)
)


class InputGroup(NamedTuple):
    """Rows that were sent with the same ones of the chosen columns.

    `rows` are their places among those asked for, and `names` are all the columns that they were sent with.
    """

    rows: Ints
    names: Sequence[str]
    cells: Cells


class _Layout(NamedTuple):
    """The parts of blocks that make one `InputGroup`, and the rows that each has."""

    number: int
    chosen: list[str]
    names: dict[str, None]
    parts: list[StoredColumns]
    counts: list[int]


class LedgerSlice:
    """The blocks that hold any position from `start` up to `stop`. `rows` are ascending places in `entries`."""

    def __init__(self, tx: Transaction, model_id: int, start: int, stop: int) -> None:
        self._tx, self._model_id = tx, model_id
        stored = tx.raw.rows(_ENTRIES, model=model_id, start=start, stop=stop)
        self._runs, self.entries = codec.decode(stored)
        self.positions: Ints = self.entries["position"].copy()

    @classmethod
    def partition(cls, tx: Transaction, model_id: int, partition: int) -> Self:
        return cls(tx, model_id, **bounds_of(partition))

    @classmethod
    def at(cls, tx: Transaction, model_id: int, positions: Ints) -> Iterator[tuple[Self, Ints, Ints]]:
        """Scattered positions, read in clusters: each with its rows, and their places in `positions`."""
        order = np.argsort(positions, kind="stable")
        ordered = positions[order]
        breaks = np.flatnonzero((np.diff(ordered) > 1024) | (np.diff(ordered // PARTITION_ROWS) > 0)) + 1
        for places in np.split(order, breaks) if len(order) else ():
            recorded = cls(tx, model_id, int(positions[places[0]]), int(positions[places[-1]]) + 1)
            yield recorded, np.searchsorted(recorded.positions, positions[places]), places

    @cached_property
    def reports(self) -> actuals.Reports:
        if not len(self.positions):
            return np.empty(0, actuals.REPORT)
        return actuals.between(self._tx, self._model_id, int(self.positions[0]), int(self.positions[-1]))

    @cached_property
    def _reported(self) -> Floats:
        return actuals.current(self.reports, self.positions)

    @cached_property
    def voided(self) -> Mask:
        """Which entries will never have an actual."""
        return np.isinf(self._reported)

    @cached_property
    def waiting(self) -> Mask:
        return np.isnan(self._reported)

    @cached_property
    def actuals(self) -> Floats:
        """Each entry's actual, or NaN where it waits or is void."""
        return np.where(self.voided, np.nan, self._reported)

    @np.errstate(over="ignore")
    def errors(self, rows: Ints) -> Floats:
        """Actual minus prediction."""
        errors: Floats = self.actuals[rows] - self.entries["prediction"][rows]
        return errors

    @cached_property
    def links(self) -> subjects.Links:
        """Each entry's subject, by its key, and its roles among that subject's predictions."""
        return subjects.links_of(self._tx, self._model_id, self.entries)

    def subject_names(self, rows: Ints) -> list[str | None]:
        return subjects.names_of(self._tx, self._model_id, self.positions[rows])

    def ids(self, rows: Ints) -> list[str]:
        return list(self.id_texts(rows))

    def id_texts(self, rows: Ints) -> Sequence[str]:
        """As `ids`, with no Python string for each where all were issued."""
        callers = self.caller_ids(rows)
        if callers is None:
            return self.issued_ids(rows).texts()
        if None in callers:
            return [text or issued for text, issued in zip(callers, self.issued_ids(rows).texts(), strict=True)]
        return callers

    def issued_ids(self, rows: Ints) -> IssuedIds:
        """The ids of these rows, but for those that have `caller_ids`."""
        return codec.ids_at(self._runs, self.positions[rows])

    def caller_ids(self, rows: Ints) -> list[Any] | None:
        """A text or None for each row. It is None itself where their blocks have no such id."""
        if not (stored := self._blocks(_IDS, rows)):
            return None
        ids: list[str | None] = [None] * len(self.positions)
        starts = np.searchsorted(self.positions, [first for first, _ in stored]).tolist()
        for start, (_, data) in zip(starts, stored, strict=True):
            found = msgspec.msgpack.decode(data)
            ids[start : start + len(found)] = found
        return [ids[row] for row in rows.tolist()]

    def pieces(self, rows: Ints) -> list[Ints]:
        """These rows in runs of whole blocks, each with inputs of about `PIECE_BYTES` at most."""
        if not len(rows):
            return []
        bounds = {"start": int(self.positions[rows[0]]), "stop": int(self.positions[rows[-1]]) + 1}
        if len(rows) == 1 or (self._tx.raw.value(_BYTES, model=self._model_id, **bounds) or 0) <= PIECE_BYTES:
            return [rows]
        firsts, sizes = np.array(self._tx.raw.rows(_SIZES, model=self._model_id, **bounds)).T
        piece_of_row = (sizes.cumsum() // PIECE_BYTES)[np.searchsorted(firsts, self.positions[rows], "right") - 1]
        return np.split(rows, np.flatnonzero(np.diff(piece_of_row)) + 1)

    def inputs(self, rows: Ints, choose: Choose = list) -> Iterator[InputGroup]:
        """The inputs of these rows. `choose` is shown the columns that were sent, and names those to decode."""
        done = 0
        for piece in self.pieces(rows):
            for places, names, cells in self.sparse_inputs(piece, choose):
                dense: Cells = {
                    name: each.dense() if isinstance(each, SparseCells) else each for name, each in cells.items()
                }
                yield InputGroup(places + done, names, dense)
            done += len(piece)

    def sparse_inputs(
        self, piece: Ints, choose: Choose = list, join: Callable[[list[Any], list[int]], Any] = join_column
    ) -> Iterator[InputGroup]:
        """As `inputs`, for one of the `pieces`, and with sparse columns left so. `join` decodes a column's parts."""
        parts, counts, asked = self._parts(piece)
        layouts: dict[Hashable, _Layout] = {}
        by_chosen: dict[object, _Layout] = {}
        whole = len(asked) == sum(counts) and (asked[1:] > asked[:-1]).all()
        used = range(len(parts)) if whole else _in_order_of_use(np.repeat(np.arange(len(parts)), counts)[asked])
        layout_of_part: list[_Layout | None] = [None] * len(parts)
        for part in used:
            columns = parts[part]
            sent = (*columns, *map(type, columns.values()))
            if sent not in layouts or list in sent:
                chosen = {name: type(columns[name]) for name in choose(list(columns))}
                # A part with encoded columns stands alone, so that the sparse ones stay sparse.
                key = part if list in chosen.values() else tuple(chosen.items())
                layouts[sent] = by_chosen.setdefault(key, _Layout(len(by_chosen), list(chosen), {}, [], []))
                layouts[sent].names.update(dict.fromkeys(columns))
            layout_of_part[part] = layouts[sent]
        for layout, columns, count in zip(layout_of_part, parts, counts, strict=True):
            if layout:
                layout.parts.append(columns)
                layout.counts.append(count)
        layout_of_row = np.array([each.number if each else -1 for each in layout_of_part], np.int32).repeat(counts)
        layout_of_asked = layout_of_row if whole else layout_of_row[asked]
        for number, chosen_names, names, members, sizes in by_chosen.values():
            places = np.flatnonzero(layout_of_asked == number)
            cells = {name: join([each[name] for each in members], sizes) for name in chosen_names}
            if not whole and not np.array_equal(asked[places], held := np.flatnonzero(layout_of_row == number)):
                cells = codec.pick(cells, np.searchsorted(held, asked[places]))
                # A sparse column that none of these rows has.
                cells = {name: cells.get(name, SparseCells(len(places), [], [])) for name in chosen_names}
            yield InputGroup(places, list(names), cells)

    def _parts(self, rows: Ints) -> tuple[list[StoredColumns], list[int], Ints]:
        """The parts of the blocks that span these rows, their sizes, and where the rows are in them, end to end."""
        stored = self._blocks(_INPUTS, rows)
        parts: list[StoredColumns] = []
        counts: list[int] = []
        places, done = np.arange(sum(count for _, count, _ in stored)), 0
        for _, count, data in stored:
            found, sizes, part_of_row = open_inputs(data, count)
            if part_of_row is not None:
                places[done + np.argsort(part_of_row, kind="stable")] = np.arange(done, done + count)
            parts += found
            counts += sizes
            done += count
        return parts, counts, places[rows - np.searchsorted(self.positions, stored[0][0])] if stored else rows

    def _blocks(self, statement: Any, rows: Ints) -> list[tuple[Any, ...]]:
        """Just the blocks that span these rows."""
        if not len(rows):
            return []
        start, last = int(self.positions[rows[0]]), int(self.positions[rows[-1]])
        return self._tx.raw.rows(statement, model=self._model_id, start=start, stop=last + 1)


def _in_order_of_use(part_of_row: Ints) -> list[int]:
    """So that groups and names come in the order of the rows, however the blocks have been merged."""
    return list(dict.fromkeys(part_of_row[np.diff(part_of_row, prepend=-1) != 0].tolist()))


def span(tx: Transaction, model_id: int, partition: int) -> tuple[int, int] | None:
    """The earliest and the latest prediction time in a partition, or None when all of it has been pruned."""
    ((earliest, latest),) = tx.rows(_SPAN, model=model_id, **bounds_of(partition))
    return None if earliest is None else (earliest, latest)


def input_bytes(tx: Transaction, model_id: int, partition: int) -> int:
    return int(tx.raw.value(_BYTES, model=model_id, **bounds_of(partition)) or 0)


def has_entries(tx: Transaction, model_id: int, version: int | None) -> bool:
    """The totals of pruned entries count too."""
    if pruned.has_totals(tx, model_id, version):
        return True
    if version is None:
        return tx.value(_ANY, model=model_id) is not None
    if tx.value(_ANY_OF_VERSION, model=model_id, version=version) is not None:
        return True
    start = 0
    while mixed := tx.raw.rows(_MIXED, model=model_id, start=start):
        if version in np.frombuffer(b"".join([runs for _, runs in mixed]), RUN)["version"]:
            return True
        start = mixed[-1][0] + 1
    return False
