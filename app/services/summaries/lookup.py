"""Finds a model's summaries for one snapshot: in this process's memory, or else in the database."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, TypeVar

from app.services.runtime.context import Context
from app.services.summaries import codec
from app.services.summaries.store import DAY, Entry, Scope, epoch_of
from app.storage.db.sql import now
from app.storage.db.transaction import Transaction
from app.storage.jobs import MIN_SUMMARISED_ROWS
from app.storage.ledger import summaries
from app.storage.models import ModelRow

T = TypeVar("T")

# The stored summaries of one kind are read for this many partitions at once.
_READ_AHEAD = 1024


class SummaryLookup:
    """A summary has a `kind`, whose repr names it, a `scope`, and the `stamp` of all else that it depends on.

    A stamp is made of plain values, tuples and lists. None is no summary.
    """

    def __init__(self, context: Context, tx: Transaction, model_row: ModelRow) -> None:
        self._context, self._tx, self._model_row = context, tx, model_row
        self._is_stored = model_row.next_position >= MIN_SUMMARISED_ROWS
        self._names: dict[Hashable, str] = {}
        self._read: dict[tuple[str, int, int], dict[int, tuple[bytes, bytes | None]]] = {}

    @cached_property
    def epoch(self) -> str:
        return epoch_of(self._tx, self._model_row.id)

    def get(self, kind: Hashable, scope: Scope, stamp: object, size: Callable[[Any], int]) -> Any:
        name = self._name(kind)
        entry: Entry | None = self._context.cache.get(key := (self._model_row.id, name, scope.level, scope.first))
        if entry is not None and entry.stamp == stamp:
            if entry.unsaved:
                self._offer(name, scope, entry)
            return entry.value
        value = self._stored(name, scope, codec.digest(stamp), entry is None) if self._is_stored else None
        if value is not None:
            self._context.cache.put(key, None, entry := Entry(stamp, value, size(value), False), entry.size)
        return value

    def put(self, kind: Hashable, scope: Scope, stamp: object, value: object, size: int, store: bool = True) -> None:
        name, entry = self._name(kind), Entry(stamp, value, size, store)
        self._context.cache.put((self._model_row.id, name, scope.level, scope.first), None, entry, size)
        if store:
            self._offer(name, scope, entry)

    def watch(self, key: object, request: object) -> None:
        if self._is_stored:
            self._context.summaries.watch(self._model_row.id, self.epoch, codec.digest(repr(key)).hex(), request)

    def _offer(self, name: str, scope: Scope, entry: Entry) -> None:
        if self._is_stored:
            self._context.summaries.offer(self._model_row, self.epoch, name, scope, entry)

    def _name(self, kind: Hashable) -> str:
        """A digest, as a kind may hold a category's levels. Its first use each day is noted, against eviction."""
        if (name := self._names.get(kind)) is None:
            key, today = (self._model_row.id, self.epoch, kind), now() // DAY
            if (name := self._context.cache.get(key, today)) is None:
                text = repr(kind)
                name = codec.digest((self.epoch, text)).hex()
                self._context.cache.put(key, today, name, len(text))
                if self._is_stored:
                    self._context.summaries.note_use(self._model_row.id, self.epoch, name)
            self._names[kind] = name
        return name

    def _stored(self, name: str, scope: Scope, stamp: bytes, read_ahead: bool) -> Any:
        """A process that has never had a summary will want its neighbours too."""
        model_id, data = self._model_row.id, None
        if read_ahead:
            start = scope.first // _READ_AHEAD * _READ_AHEAD
            if (key := (name, scope.level, start)) not in self._read:
                self._read[key] = summaries.between(self._tx, model_id, *key, start + _READ_AHEAD)
            found, data = self._read[key].get(scope.first, (None, None))
            if found != stamp:
                return None
        data = data or summaries.get(self._tx, model_id, name, scope.level, scope.first, stamp)
        try:
            return None if data is None else codec.decode(data)
        except ValueError:  # It is worked out again, and replaced.
            return None
