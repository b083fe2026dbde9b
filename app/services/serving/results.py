"""The result of a predictions request, as entries or as a table."""

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET

from app.columns import Column, Floats, Frame, Ints, Mask
from app.errors import RowError
from app.schemas.predictions import Prediction, Predictions
from app.services.models.registry import Version
from app.services.runtime.spooled_body import SpooledBody
from app.services.serving.row_errors import RowErrors
from app.stats.models.model import Model
from app.stats.models.scoring import Scores
from app.storage.ledger.blocks import NewIds
from app.tabular import memory_limit
from app.tabular.request_table import RequestTable

# The same as a struct, which is quicker to make and write than a dict. Its keys are in the same order.
_Entry: Any = msgspec.defstruct("Entry", [(name, Any, UNSET) for name in Prediction.__annotations__], gc=False)
_Error: Any = msgspec.defstruct("Error", [(name, Any, UNSET) for name in RowError.__annotations__], gc=False)
_Skipped: Any = msgspec.defstruct("Skipped", ["error"], gc=False)


PREVIEW_ROWS = 10
# Fewer may be one of the many requests in a batch, and are quicker to spell as strings.
_MANY_IDS = 1000
# Requests with fewer rows have their entries made together. Those of several larger ones would not fit the cache.
_MANY_ROWS = 200
VERSION_HEADER = "aftercast-version"
_VALUES_AT_ONCE = 2**16
_MAX_HELD_BYTES = 2**22
_encode = msgspec.json.Encoder().encode


class PredictionPreview(Predictions):
    """The first entries of a request, with the number of its rows that were answered and skipped."""

    rows: int
    skipped: int


@dataclass(slots=True)
class Replay:
    """Rows that were answered before, scored again by the version that answered them."""

    rows: Ints
    version: Version
    scores: Scores


class PredictionResult(msgspec.Struct):
    version: Version
    table: RequestTable
    _ids: Iterable[str | None]
    scores: Scores
    skipped: RowErrors
    replays: list[Replay] = msgspec.field(default_factory=list)
    _entries: list[Any] | None = None
    _values: dict[str, Floats] = msgspec.field(default_factory=dict)
    _filled: Column | None = None

    @property
    def ids(self) -> list[str | None]:
        if not isinstance(self._ids, list):
            self._ids = list(self._ids)
        return self._ids

    def document(self, start: int, stop: int) -> Predictions:
        reply, is_retry = self._without_entries(start, stop)
        if self._entries is None and stop - start < _MANY_ROWS and self._rows_at_once() >= len(self.scores.prediction):
            self._entries = self._entries_of(0, len(self.scores.prediction))
        entries = self._entries_of(start, stop) if self._entries is None else self._entries[start:stop]
        reply["predictions"] = _unmarked(entries) if is_retry else entries
        return reply

    def json(self, start: int, stop: int) -> bytes | SpooledBody:
        """The `document`. Entries take four times the memory of their text, so many are made a few at a time."""
        if stop - start == 1 or stop - start <= (step := self._rows_at_once()):
            return _encode(self.document(start, stop))
        pieces = self._json_pieces(start, stop, step)
        first = list(islice(pieces, 2))
        size = len(first[1]) * -((start - stop) // step)
        if size > _MAX_HELD_BYTES and memory_limit.is_worker():
            with suppress(OSError):  # The rows may be recorded by now, so a full disk must not cost their reply.
                return SpooledBody(chain(first, pieces))
            first, pieces = [], self._json_pieces(start, stop, step)
        # A buffer that grows is copied. These zeros take no memory until they are written over.
        text = io.BytesIO(bytes(size * 5 // 4))
        text.writelines(chain(first, pieces))
        text.truncate()
        return text.getvalue()

    def _json_pieces(self, start: int, stop: int, step: int) -> Iterator[bytes | memoryview]:
        reply, is_retry = self._without_entries(start, stop)
        head, marker, tail = _encode(reply).partition(b'"predictions":[')
        for first in range(start, stop, step):
            entries = self._entries_of(first, min(first + step, stop))
            yield head + marker if first == start else b","
            yield memoryview(_encode(_unmarked(entries) if is_retry else entries))[1:-1]
        yield tail

    def _rows_at_once(self) -> int:
        return max(1, _VALUES_AT_ONCE // (8 + len(self.scores.contributions or ())))

    def _without_entries(self, start: int, stop: int) -> tuple[Predictions, bool]:
        """Also whether these rows are a plain retry, which gets the very entries that it got before."""
        reply: Predictions = {"model": self.version.name, "version": self.version.number, "predictions": []}
        is_retry = False
        if self.replays and 0 not in (served := self._replayed_by(start, stop)):
            reply["replayed"], is_retry = True, served == {self.version.number}
            if len(served) == 1:
                (reply["version"],) = served
        if self.table.reading:
            reply["reading"] = self.table.reading
        if self.table.warnings:
            reply["warnings"] = self.table.warnings
        return reply, is_retry

    def _replayed_by(self, start: int, stop: int) -> set[int]:
        """The versions that answered these rows before, with 0 if any row is no replay."""
        served = np.zeros(self.table.count, np.int64)
        for replay in self.replays:
            served[replay.rows] = replay.version.number
        return set(served[start:stop].tolist())

    def headers(self, start: int, stop: int) -> tuple[tuple[str, str], ...]:
        """The header that names the version, which is the one that `document` names."""
        number = self.version.number
        if self.replays and len(distinct := {each or number for each in self._replayed_by(start, stop)}) == 1:
            number = distinct.pop()
        return ((VERSION_HEADER, str(number)),)

    def preview(self, start: int, stop: int) -> PredictionPreview:
        """In plain values. JSON's encoding makes None of every number that is not finite, as the API does."""
        skipped = 0 if self.skipped.bad is None else int(self.skipped.bad[start:stop].sum())
        first: Predictions = msgspec.json.decode(
            msgspec.json.encode(self.document(start, min(stop, start + PREVIEW_ROWS)))
        )
        return {**first, "rows": stop - start - skipped, "skipped": skipped}

    def _entries_of(self, start: int, stop: int) -> list[Any]:
        ids, scores, bad = self.ids, self.scores, self.skipped.bad
        if stop - start < len(scores.prediction):
            ids, scores = ids[start:stop], scores.take(slice(start, stop))
            bad = None if bad is None else bad[start:stop]
        entries = _entries(self.version.model, ids, scores, bad)
        for replay in self.replays:
            if len(own := np.flatnonzero((replay.rows >= start) & (replay.rows < stop))):
                places = (replay.rows[own] - start).tolist()
                again = _entries(replay.version.model, [ids[place] for place in places], replay.scores.take(own))
                for place, entry in zip(places, again, strict=True):
                    entries[place], entry.replayed, entry.version = entry, True, replay.version.number
        for place in () if bad is None else np.flatnonzero(bad).tolist():
            entries[place] = _Skipped(_Error(**self.skipped.first_of_row(start + place)))
        return entries

    def values(self, name: str) -> Floats:
        """One of `prediction`, `lower`, `upper` and `extrapolated` for every row: NaN where it was skipped."""
        if name not in self._values:
            changes = bool(self.replays) or self.skipped.bad is not None
            values = self._values[name] = getattr(self.scores, name).astype(float, copy=changes)
            for replay in self.replays:
                values[replay.rows] = getattr(replay.scores, name)
            if self.skipped.bad is not None:
                values[self.skipped.bad] = np.nan
        return self._values[name]

    def filled(self) -> Column:
        """The names of each row's filled inputs, as one text. Missing where there are none."""
        if self._filled is None:
            by_row = dict(self.scores.filled or {})
            for replay in self.replays:
                by_row |= {row: (replay.scores.filled or {}).get(at, []) for at, row in enumerate(replay.rows.tolist())}
            texts = Column.of_text(", ".join(names) or None for names in by_row.values())
            self._filled = Column("text", np.full(len(self.scores.prediction), -1, np.int32), texts.levels)
            self._filled.values[list(by_row)] = texts.values
            if self.skipped.bad is not None:
                self._filled.values[self.skipped.bad] = -1
        return self._filled

    def frame(self, start: int = 0, stop: int | None = None) -> Frame:
        """The entries of these rows as a flat table, with only the columns that they have."""
        rows = slice(start, stop)
        count = len(self.scores.prediction[rows])
        ids = self._ids.texts() if isinstance(self._ids, NewIds) and count > _MANY_IDS else self.ids
        frame = {"id": Column.of_ids(ids[rows])}
        frame |= {name: Column("number", self.values(name)[rows]) for name in ("prediction", "lower", "upper")}
        frame["extrapolated"] = Column("boolean", self.values("extrapolated")[rows])
        if self.version.model.fills:
            frame["filled"] = self.filled()[rows]
        return frame | self._optional_columns(np.arange(start, start + count))

    def _optional_columns(self, rows: Ints) -> Frame:
        """Those that not every entry has, in the order in which these rows first have them."""
        bad = np.zeros(len(rows), bool) if self.skipped.bad is None else self.skipped.bad[rows]
        fresh, parts = ~bad, []
        for replay in self.replays:
            again, order = np.isin(rows, replay.rows) & ~bad, np.argsort(replay.rows)
            own = order[replay.rows.searchsorted(rows[again], sorter=order)]
            marks = {"replayed": Column("boolean", np.ones(len(own)))}
            marks["version"] = Column("number", np.full(len(own), float(replay.version.number)))
            parts.append((again, _optional(replay.version.model, replay.scores, own, marks)))
            fresh &= ~again
        parts.append((fresh, _optional(self.version.model, self.scores, rows[fresh], {})))
        if bad.any():
            errors = (self.skipped.first_of_row(row) for row in rows[bad].tolist())
            parts.append((bad, {"error": Column.of_text(f"{each['column']}: {each['detail']}" for each in errors)}))
        parts = sorted((part for part in parts if part[0].any()), key=lambda part: int(part[0].argmax()))
        names = dict.fromkeys(name for _, columns in parts for name in columns)
        return {name: _placed([(having, own[name]) for having, own in parts if name in own]) for name in names}


def _unmarked(entries: list[Any]) -> list[Any]:
    for entry in entries:
        entry.replayed = entry.version = UNSET
    return entries


def _entries(model: Model, ids: list[Any], scores: Scores, skipped: Mask | None = None) -> list[Any]:
    """The `skipped` rows share one entry, for the caller to replace."""
    flags = scores.extrapolated.tolist()
    if skipped is None:
        entries = list(
            map(_Entry, ids, scores.prediction.tolist(), scores.lower.tolist(), scores.upper.tolist(), flags)
        )
    else:
        entries, good = [_Entry(None, np.nan)] * len(flags), np.flatnonzero(~skipped)
        numbers = (values[good].tolist() for values in (scores.prediction, scores.lower, scores.upper))
        for row, prediction, lower, upper in zip(good.tolist(), *numbers, strict=True):
            entries[row] = _Entry(ids[row], prediction, lower, upper, flags[row])
    if labels := model.outcome.labels:
        for entry in entries:
            entry.label = labels[entry.prediction >= model.outcome.threshold]
    if True in flags:
        for row in np.flatnonzero(scores.extrapolated).tolist():
            entries[row].outside = scores.outside.get(row, [])
    for row, names in scores.filled.items() if scores.filled else ():
        entries[row].filled = names
    for name in ("confidence", "leverage", "linear_predictor"):
        if (values := getattr(scores, name)) is not None:
            for entry, value in zip(entries, values.tolist(), strict=True):
                setattr(entry, name, value)
    if (terms := scores.contributions) is not None:
        shares = np.array(list(terms.values())).reshape(len(terms), len(entries)).T.tolist()
        for entry, share in zip(entries, shares, strict=True):
            entry.contributions = dict(zip(terms, share, strict=True))
    return entries


def _optional(model: Model, scores: Scores, rows: Ints, marks: Frame) -> Frame:
    """The label of these rows and what `include` asked for, with the `marks` of a replay in their place."""

    def numbers(columns: dict[str, Floats | None]) -> Frame:
        return {name: Column("number", values[rows]) for name, values in columns.items() if values is not None}

    frame, outcome = {}, model.outcome
    if outcome.labels:
        frame["label"] = column_of(list(outcome.labels))[(scores.prediction[rows] >= outcome.threshold).astype(int)]
    frame |= numbers({"leverage": scores.leverage, "linear_predictor": scores.linear_predictor}) | marks
    if scores.confidence is not None:
        frame |= numbers({"confidence_lower": scores.confidence[:, 0], "confidence_upper": scores.confidence[:, 1]})
    return frame | numbers({f"contributions.{term}": each for term, each in (scores.contributions or {}).items()})


def _placed(parts: list[tuple[Mask, Column]]) -> Column:
    """Each part in the rows of its mask. The other rows are missing."""
    columns = [column for _, column in parts]
    alike = len({column.type for column in columns}) == 1
    joined = Column.joined(columns) if alike else column_of([cell for column in columns for cell in column.cells()])
    values = np.full(len(parts[0][0]), -1 if joined.type == "text" else np.nan, joined.values.dtype)
    values[np.concatenate([np.flatnonzero(having) for having, _ in parts])] = joined.values
    return Column(joined.type, values, joined.levels)


def column_of(values: list[Any]) -> Column:
    """Labels, or any values of one JSON type, as a column."""
    kinds = set(map(type, values)) - {type(None)}
    if str in kinds:
        return Column.of_text(None if value is None else str(value) for value in values)
    return Column("boolean" if kinds == {bool} else "number", np.array(values, float))
