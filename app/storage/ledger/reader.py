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
from app.storage.ledger.blocks import ENTRY, PARTITION_ROWS, Entries, bounds_of
from app.storage.ledger.staging import VISIBLE_END

PIECE_BYTES = 8 * 2**20

_MINE = blocks.c.model_id == given("model")
_VISIBLE = blocks.c.first < VISIBLE_END
_FROM = select(func.max(blocks.c.first)).where(_MINE, blocks.c.first <= given("start")).scalar_subquery()
_OVERLAP = (
    _MINE
    & (blocks.c.first >= func.coalesce(_FROM, 0))
    & (blocks.c.first < given("stop"))
    & (blocks.c.last >= given("start"))
)
_ENTRIES = select(blocks.c.entries).where(_OVERLAP, _VISIBLE).order_by(blocks.c.first)
_IDS = select(blocks.c.first, blocks.c.rows, blocks.c.token, blocks.c.ids).where(_OVERLAP).order_by(blocks.c.first)
_INPUTS = select(blocks.c.first, blocks.c.rows, blocks.c.inputs).where(_OVERLAP).order_by(blocks.c.first)
_BYTES = select(func.sum(func.length(blocks.c.inputs))).where(_OVERLAP)
_SIZES = select(blocks.c.first, func.length(blocks.c.inputs)).where(_OVERLAP).order_by(blocks.c.first)
_SPAN = select(func.min(blocks.c.earliest), func.max(blocks.c.latest)).where(_OVERLAP, _VISIBLE)
_ANY = select(blocks.c.first).where(_MINE, _VISIBLE).limit(1)
_ANY_OF_VERSION = _ANY.where(blocks.c.version == given("version"))


class InputGroup(NamedTuple):
    """Rows that were sent with the same ones of the chosen columns.

    `rows` are their places among those asked for, and `names` are all the columns that their blocks have.
    """

    rows: Ints
    names: Sequence[str]
    cells: Cells


class _Layout(NamedTuple):
    """The blocks of one `InputGroup`, and the rows that each has."""

    number: int
    chosen: list[str]
    names: dict[str, None]
    blocks: list[dict[str, codec.StoredColumn]]
    counts: list[int]


class LedgerSlice:
    """The blocks that hold any position from `start` up to `stop`. `rows` are ascending places in `entries`."""

    def __init__(self, tx: Transaction, model_id: int, start: int, stop: int) -> None:
        self._tx, self._model_id = tx, model_id
        stored = tx.raw.rows(_ENTRIES, model=model_id, start=start, stop=stop)
        self.entries: Entries = np.frombuffer(b"".join([data for (data,) in stored]), ENTRY)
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

    @cached_property
    def links(self) -> subjects.Links:
        """Each entry's subject, by its key, and its roles among that subject's predictions."""
        return subjects.links_of(self._tx, self._model_id, self.entries)

    def subject_names(self, rows: Ints) -> list[str | None]:
        return subjects.names_of(self._tx, self._model_id, self.positions[rows])

    def ids(self, rows: Ints) -> list[str]:
        stored, start = self._blocks(_IDS, rows)
        ids: list[str] = []
        for first, count, token, callers in stored:
            if callers:
                ids += msgspec.msgpack.decode(callers)
            else:
                place = start + len(ids)
                ids += codec.issued_ids(token, first, (self.positions[place : place + count] - first).tolist())
        return [ids[row] for row in (rows - start).tolist()]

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

    def inputs(self, rows: Ints, choose: Callable[[Sequence[str]], Collection[str]] = list) -> Iterator[InputGroup]:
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
        self, piece: Ints, choose: Callable[[Sequence[str]], Collection[str]] = list
    ) -> Iterator[InputGroup]:
        """As `inputs`, for one of the `pieces`, and with sparse columns left so."""
        stored, start = self._blocks(_INPUTS, piece)
        layouts: dict[Hashable, _Layout] = {}
        by_chosen: dict[Hashable, _Layout] = {}
        layout_of_block = []
        for first, count, data in stored:
            columns = codec.open_inputs(data)
            sent = (*columns, *map(type, columns.values()))
            if sent not in layouts or list in sent:
                chosen = {name: type(columns[name]) for name in choose(list(columns))}
                # A block with encoded columns stands alone, so that the sparse ones stay sparse.
                key = first if list in chosen.values() else tuple(chosen.items())
                layouts[sent] = by_chosen.setdefault(key, _Layout(len(by_chosen), list(chosen), {}, [], []))
                layouts[sent].names.update(dict.fromkeys(columns))
            layout = layouts[sent]
            layout.blocks.append(columns)
            layout.counts.append(count)
            layout_of_block.append(layout.number)
        layout_of_row = np.repeat(np.array(layout_of_block, np.int64), [count for _, count, _ in stored])
        asked = layout_of_row[piece - start]
        for number, chosen_names, names, members, counts in by_chosen.values():
            places = np.flatnonzero(asked == number)
            if len(places):
                cells = {name: codec.join_column([each[name] for each in members], counts) for name in chosen_names}
                held = np.flatnonzero(layout_of_row == number)
                wanted = np.searchsorted(held, piece[places] - start)
                if not np.array_equal(wanted, np.arange(len(held))):
                    cells = codec.pick(cells, wanted)
                    # A sparse column that none of these rows has.
                    cells = {name: cells.get(name, SparseCells(len(wanted), [], [])) for name in chosen_names}
                yield InputGroup(places, list(names), cells)

    def _blocks(self, statement: Any, rows: Ints) -> tuple[list[tuple[Any, ...]], int]:
        """Just the blocks that span these rows, and the place in `entries` where they start."""
        if not len(rows):
            return [], 0
        start, last = int(self.positions[rows[0]]), int(self.positions[rows[-1]])
        stored = self._tx.raw.rows(statement, model=self._model_id, start=start, stop=last + 1)
        return stored, int(np.searchsorted(self.positions, stored[0][0]))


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
    return tx.value(_ANY_OF_VERSION, model=model_id, version=version) is not None
