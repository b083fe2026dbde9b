"""The result of a predictions request, as entries or as a table."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET

from app.columns import Column, Floats, Frame, Ints, Mask
from app.errors import RowError
from app.schemas.predictions import Prediction, Predictions
from app.services.models.registry import Version
from app.services.serving.row_errors import RowErrors
from app.stats.models.model import Model
from app.stats.models.scoring import Scores
from app.storage.ledger.blocks import NewIds
from app.tabular.request_table import RequestTable

# The same as a struct, which is quicker to make and write than a dict. Its keys are in the same order.
_Entry: Any = msgspec.defstruct("Entry", [(name, Any, UNSET) for name in Prediction.__annotations__], gc=False)
_Error: Any = msgspec.defstruct("Error", [(name, Any, UNSET) for name in RowError.__annotations__], gc=False)
_Skipped: Any = msgspec.defstruct("Skipped", ["error"], gc=False)


PREVIEW_ROWS = 10
# Fewer may be one of the many requests in a batch, and are quicker to spell as strings.
_MANY_IDS = 1000
VERSION_HEADER = "aftercast-version"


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


@dataclass(slots=True)
class PredictionResult:
    version: Version
    table: RequestTable
    _ids: Iterable[str | None]
    scores: Scores
    skipped: RowErrors
    replays: list[Replay] = field(default_factory=list)
    _entries: list[Any] | None = None
    _values: dict[str, Floats] = field(default_factory=dict)
    _filled: Column | None = None

    @property
    def ids(self) -> list[str | None]:
        if not isinstance(self._ids, list):
            self._ids = list(self._ids)
        return self._ids

    def document(self, start: int, stop: int) -> Predictions:
        entries = self.entries()[start:stop]
        reply: Predictions = {"model": self.version.name, "version": self.version.number, "predictions": entries}
        served = {getattr(entry, "version", UNSET) for entry in entries} if self.replays else {UNSET}
        if UNSET not in served:
            reply["replayed"] = True
            if served == {self.version.number}:
                # A plain retry gets the very entries that it got before.
                for entry in entries:
                    entry.replayed = entry.version = UNSET
            elif len(served) == 1:
                reply["version"] = entries[0].version
        if self.table.reading:
            reply["reading"] = self.table.reading
        if self.table.warnings:
            reply["warnings"] = self.table.warnings
        return reply

    def headers(self, start: int, stop: int) -> tuple[tuple[str, str], ...]:
        """The header that names the version, which is the one that `document` names."""
        number = self.version.number
        if self.replays:
            served = np.full(self.table.count, number)
            for replay in self.replays:
                served[replay.rows] = replay.version.number
            if len(distinct := set(served[start:stop].tolist())) == 1:
                number = distinct.pop()
        return ((VERSION_HEADER, str(number)),)

    def preview(self, start: int, stop: int) -> PredictionPreview:
        """In plain values. JSON's encoding makes None of every number that is not finite, as the API does."""
        skipped = 0 if self.skipped.bad is None else int(self.skipped.bad[start:stop].sum())
        first: Predictions = msgspec.json.decode(
            msgspec.json.encode(self.document(start, min(stop, start + PREVIEW_ROWS)))
        )
        return {**first, "rows": stop - start - skipped, "skipped": skipped}

    def entries(self) -> list[Any]:
        if self._entries is None:
            entries = self._entries = _entries(self.version.model, self.ids, self.scores, self.skipped.bad)
            for replay in self.replays:
                rows = replay.rows.tolist()
                again = _entries(replay.version.model, [self.ids[row] for row in rows], replay.scores)
                for row, entry in zip(rows, again, strict=True):
                    entries[row], entry.replayed, entry.version = entry, True, replay.version.number
            if self.skipped.bad is not None:
                details: dict[str, str] = {}  # Rows with one fault share its text.
                for row in map(int, np.flatnonzero(self.skipped.bad)):
                    error = _Error(**self.skipped.of_row(row)[0])
                    error.detail = details.setdefault(error.detail, error.detail)
                    entries[row] = _Skipped(error)
        return self._entries

    def values(self, name: str) -> Floats:
        """One of `prediction`, `lower`, `upper` and `extrapolated` for every row: NaN where it was skipped."""
        if name not in self._values:
            values = self._values[name] = getattr(self.scores, name).astype(float)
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
            errors = (self.skipped.of_row(row)[0] for row in rows[bad].tolist())
            parts.append((bad, {"error": Column.of_text(f"{each['column']}: {each['detail']}" for each in errors)}))
        parts = sorted((part for part in parts if part[0].any()), key=lambda part: int(part[0].argmax()))
        names = dict.fromkeys(name for _, columns in parts for name in columns)
        return {name: _placed([(having, own[name]) for having, own in parts if name in own]) for name in names}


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
