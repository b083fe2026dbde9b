"""Which entries a listing, an export or an erasure asks for: by `where`, `changed_since`, status and error."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from app.columns import Floats, Ints, Mask, canonical_id, folded, match_level, match_name
from app.errors import Invalid, listed, quoted
from app.schemas.common import microseconds
from app.schemas.ledger import LedgerOptions
from app.services.ledger.candidates import candidates
from app.services.ledger.snapshot import LedgerSnapshot, Partition, Selection
from app.services.monitoring.groupings import ByColumn, Segment
from app.storage.ledger import history_loads
from app.storage.ledger.blocks import PARTITION_ROWS, bounds_of
from app.storage.ledger.reader import LedgerSlice
from app.tabular.formats.json_cells import MIN_ARROW_CELLS
from app.tabular.types.cells import text_of

_NEVER = -(2**62)


class Condition(NamedTuple):
    """`levels` are the live version's, where the column is one of its categories."""

    column: str
    value: str
    levels: tuple[str, ...] = ()

    def holds(self, key: Segment) -> bool:
        """Text must be the same, in letter case too. A number or a boolean may be spelt in any way."""
        cell = key.order[1]
        if isinstance(cell, float):
            with suppress(ValueError):
                # Past 2**53, several ids are one float.
                return float(self.value) == cell and (abs(cell) < 2**53 or canonical_id(self.value) == key)
        if isinstance(cell, int):
            return folded(self.value) == key
        return canonical_id(key) == canonical_id(match_level(self.value, self.levels) or self.value)


class Where:
    """`id` and `subject` are an entry's own, unless it was sent with a column of that name."""

    def __init__(self, ledger: LedgerSnapshot, where: Sequence[str]) -> None:
        inputs = ledger.version(None).model.inputs if where and ledger.model_row.live_version else ()
        levels = {field.name: field.levels for field in inputs}
        self.conditions = [
            Condition(column, text_of(value), levels.get(match_name(column, levels) or "", ()))
            for column, _, value in (each.partition(":") for each in where)
        ]
        self._columns: set[str] = set()

    def narrow(self, loaded: LedgerSlice, rows: Ints) -> Ints:
        for condition in self.conditions:
            if len(rows) >= MIN_ARROW_CELLS and not condition.levels:
                rows, columns = candidates(loaded, rows, condition.column, condition.value)
                self._columns |= columns | {"id", "subject"}
            if len(rows):
                rows = rows[self._matching(condition, loaded, rows)]
        return rows

    def _matching(self, condition: Condition, loaded: LedgerSlice, rows: Ints) -> Mask:
        keys, of_row, columns = ByColumn(condition.column, condition.levels).group_rows(loaded, rows)
        self._columns |= columns | {"id", "subject"}
        found: Mask = np.array([condition.holds(key) for key in keys], bool)[of_row]
        if condition.column in ("id", "subject"):
            unsent = np.flatnonzero(np.array([not key for key in keys], bool)[of_row])
            own = (loaded.ids if condition.column == "id" else loaded.subject_names)(rows[unsent])
            found[unsent] = np.array(own, object) == np.array(canonical_id(condition.value), object)
        return found

    def check_columns(self) -> None:
        """After a pass that found nothing: a misspelt column must not pass for a customer who has no rows."""
        for condition in self.conditions if self._columns else ():
            if all(match_name(condition.column, [name]) is None for name in self._columns):
                raise Invalid(
                    "unknown_column",
                    f"None of these predictions was recorded with a column {quoted(condition.column)}. "
                    f"`where` takes {listed(sorted(self._columns))}.",
                )


class EntryFilter:
    def __init__(self, ledger: LedgerSnapshot, number: int | None, options: LedgerOptions) -> None:
        self._ledger, self._status, self.where = ledger, options.status, Where(ledger, options.where)
        self.selection = Selection(number, microseconds(options.since), microseconds(options.until))
        self._changed_since = since = microseconds(options.changed_since)
        loads = [] if since is None else history_loads.since(ledger.tx, ledger.model_row.id, since)
        self._load_starts, self._load_stops = np.array(loads, np.int64).reshape(-1, 2).T

    def partitions(self, start: int = 0) -> Iterator[Partition]:
        return filter(self._may_have_changed, self._ledger.partitions(self.selection, start))

    def entries(self, start: int = 0) -> Iterator[tuple[LedgerSlice, Ints]]:
        """From position `start` on, by partition."""
        for partition in self.partitions(start):
            loaded, rows = self._load(partition, start)
            if len(rows):
                yield loaded, rows

    def backwards(self, stop: int) -> Iterator[tuple[LedgerSlice, Ints]]:
        """Those before position `stop`, from the last partition to the first."""
        for partition in reversed([each for each in self.partitions() if each.number * PARTITION_ROWS < stop]):
            loaded, rows = self._load(partition, 0)
            if len(rows := rows[loaded.positions[rows] < stop]):
                yield loaded, rows

    def worst(self, count: int, after: tuple[float, int] | None) -> tuple[Floats, Ints]:
        """The sizes of the `count` largest residuals past a cursor, and their positions. Ties go by position."""
        sizes, positions = np.empty(0), np.empty(0, np.int64)
        for largest, partition in sorted(((self._largest(each), each) for each in self.partitions()), reverse=True):
            if largest < 0 or (len(sizes) == count and largest < sizes[-1]):
                break
            loaded, rows = self._load(partition, 0)
            size, position = _sizes(loaded)[rows], loaded.positions[rows]
            keep = size >= 0
            if after:
                keep &= (size < after[0]) | ((size == after[0]) & (position > after[1]))
            sizes, positions = np.append(sizes, size[keep]), np.append(positions, position[keep])
            best = np.lexsort((positions, -sizes))[:count]
            sizes, positions = sizes[best], positions[best]
        return sizes, positions

    def _largest(self, partition: Partition) -> float:
        def find() -> float:
            return float(_sizes(self._ledger.load(partition, Selection())[0]).max(initial=-1))

        return self._ledger.of_partition("largest residual", partition, find)

    def _load(self, partition: Partition, start: int) -> tuple[LedgerSlice, Ints]:
        loaded, rows = self._ledger.load(partition, self.selection)
        rows = rows[loaded.positions[rows] >= start]
        if self._status:
            having = {"waiting": loaded.waiting, "resolved": ~np.isnan(loaded.actuals), "voided": loaded.voided}
            rows = rows[having[self._status][rows]]
        if self._changed_since is not None:
            positions, reports = loaded.positions[rows], loaded.reports
            changed = loaded.entries["time"][rows] >= self._changed_since
            changed |= np.isin(positions, reports["position"][reports["time"] >= self._changed_since])
            rows = rows[changed | self._loaded_since(positions, positions + 1)]
        return loaded, self.where.narrow(loaded, rows)

    def _may_have_changed(self, partition: Partition) -> bool:
        since = self._changed_since
        return (
            since is None
            or partition.latest >= since
            or bool(self._loaded_since(*bounds_of(partition.number).values()))
            or last_report(self._ledger, partition) >= since
        )

    def _loaded_since(self, start: Ints | int, stop: Ints | int) -> Mask:
        """Whether history was loaded into each range of positions from `changed_since` on."""
        begun = np.searchsorted(self._load_starts, stop, "left")
        return np.asarray(begun > np.searchsorted(self._load_stops, start, "right"))


def last_report(ledger: LedgerSnapshot, partition: Partition) -> int:
    """When an actual in this partition was last reported or withdrawn: long before 1970 if none was."""
    if not partition.may_have_actuals:
        return _NEVER
    return ledger.of_partition("last report", partition, partial(_last_report, ledger, partition))


def _last_report(ledger: LedgerSnapshot, partition: Partition) -> int:
    return int(ledger.load(partition, Selection())[0].reports["time"].max(initial=_NEVER))


@np.errstate(over="ignore")
def _sizes(loaded: LedgerSlice) -> Floats:
    """The size of each entry's residual, or -1 where it has none."""
    return np.where(np.isnan(loaded.actuals), -1.0, np.abs(loaded.actuals - loaded.entries["prediction"]))
