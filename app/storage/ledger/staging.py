"""A large write to a ledger on SQLite, which has one lock for all models and so must never be held for long.

The writer reserves the model, so that its other predictions and actuals wait. It stores its blocks and ids in short
transactions, at positions from the model's `next_position` on, where no reader looks. One last transaction makes its
other changes and advances `next_position`. What an unfinished write leaves is erased before the model is free again.
"""

import pickle
import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from typing import Any

import msgspec
from sqlalchemy import ClauseElement, Insert, bindparam, delete, select, text, update

from app.errors import Unavailable
from app.storage import models
from app.storage.dataset_chunks import PIECE_BYTES, SPARE_BYTES
from app.storage.db import tables
from app.storage.db.database import Database
from app.storage.db.leases import renewing
from app.storage.db.sql import Among, DatabaseTime, as_keys, given, upsert
from app.storage.db.tables import blocks, caller_ids, reservations
from app.storage.db.transaction import RawCursor, Transaction
from app.storage.models import ModelRow

# After a crash the model's writers wait this long. A writer that loses its lease begins again, so short is safe.
LEASE_SECONDS = 3
WAIT_SECONDS = 30
POLL_SECONDS = 0.005
IDS_AT_ONCE = 2000
# After another process has written, the lock is left free for as long as it was held, for this many seconds.
SHARING_SECONDS = 0.5

_NEXT_POSITION = select(tables.models.c.next_position).where(tables.models.c.id == given("model")).scalar_subquery()
# The end of the positions that a statement may see. Only the writer itself sets `ahead`.
VISIBLE_END = _NEXT_POSITION + bindparam("ahead", 0)
_EVERYTHING = 2**62

_LEASE_END = DatabaseTime() + LEASE_SECONDS * 1_000_000
_OF_MODEL = reservations.c.model_id == given("model")
_MINE = _OF_MODEL & (reservations.c.token == given("holder"))
_IS_LIVE = select(reservations.c.lease_until > DatabaseTime()).where(_OF_MODEL)
_EXPIRED = select(reservations.c.model_id).where(reservations.c.lease_until <= DatabaseTime())
_RESERVE = upsert(reservations)
_RENEW = update(reservations).where(_MINE).values(lease_until=_LEASE_END)
_RELEASE = delete(reservations).where(_MINE)
_DATA_VERSION = text("PRAGMA data_version")
_MY_BLOCKS = blocks.c.model_id == given("model")
_STAGED_BLOCK = select(blocks.c.first, blocks.c.ids).where(_MY_BLOCKS, blocks.c.first >= _NEXT_POSITION).limit(1)
_DROP_BLOCK = delete(blocks).where(_MY_BLOCKS, blocks.c.first == given("block"))
_DROP_IDS = delete(caller_ids).where(Among(caller_ids.c.model_id == given("model"), caller_ids.c.id, "ids"))

_Write = Callable[[Transaction], object]


class Interrupted(Exception):
    """The model was changed or deleted, or the reservation ran out. Nothing of the write is visible."""


class Reservation:
    def __init__(self, database: Database, model_id: int) -> None:
        self.database, self.model_id, self.token = database, model_id, random.getrandbits(62)
        self._data_version, self._sharing_until = None, 0.0

    def take(self, deadline: float) -> ModelRow:
        """Waits for any other holder, and erases what a dead one left."""
        while True:
            _await_holder(self.database, self.model_id, deadline)
            with self.database.write() as tx:
                is_live = tx.value(_IS_LIVE, model=self.model_id)
                if is_live:
                    continue
                if (model_row := models.lock(tx, self.model_id)) is None:
                    raise Interrupted
                tx.run(_RESERVE[tx.dialect], model_id=self.model_id, token=self.token, lease_until=0)
                self.renew(tx)
            if is_live is not None:
                self.erase(release=False)
            return model_row

    def renew(self, tx: Transaction) -> bool:
        return bool(tx.run(_RENEW, model=self.model_id, holder=self.token))

    @contextmanager
    def step(self) -> Iterator[Transaction]:
        with self.database.write() as tx:
            if not self.renew(tx):
                raise Interrupted
            started, version = time.monotonic(), tx.raw.value(_DATA_VERSION)
            if self._data_version not in (None, version):
                self._sharing_until = started + SHARING_SECONDS
            self._data_version = version
            yield tx
        if started < self._sharing_until:
            time.sleep(min(time.monotonic() - started, SHARING_SECONDS))
        self.database.yield_lock()

    def erase(self, release: bool) -> None:
        """Ids are stored after all the blocks, so a block tells which to erase."""
        while True:
            with self.step() as tx:
                staged = tx.rows(_STAGED_BLOCK, model=self.model_id)
                for first, ids in staged:
                    if ids:
                        tx.run(_DROP_IDS, model=self.model_id, ids=as_keys(msgspec.msgpack.decode(ids)))
                    tx.run(_DROP_BLOCK, model=self.model_id, block=first)
                if not staged:
                    if release:
                        tx.run(_RELEASE, model=self.model_id, holder=self.token)
                    return


class _StagingCursor(RawCursor):
    """Reads at once, stores new blocks and ids in steps, and defers every other write."""

    def __init__(self, reservation: Reservation) -> None:
        super().__init__(None, "sqlite")
        self._reservation, self._database = reservation, reservation.database
        self.deferred: list[_Write] = []
        self._blocks: list[_Write] = []
        self._waiting_bytes = self._stored_bytes = 0

    def rows(self, statement: ClauseElement, /, **parameters: Any) -> list[Any]:
        assert not statement.is_dml, "a deferred write can give no rows"
        self.flush()
        with self._database.read() as tx:
            return tx.raw.rows(statement, ahead=_EVERYTHING, **parameters)

    def value(self, statement: ClauseElement, /, **parameters: Any) -> Any:
        rows = self.rows(statement, **parameters)
        return rows[0][0] if rows else None

    def run(self, statement: ClauseElement, /, **parameters: Any) -> int:
        is_block = isinstance(statement, Insert) and statement.table is blocks
        (self._blocks if is_block else self.deferred).append(lambda tx: tx.raw.run(statement, **parameters))
        if is_block:
            self._waiting_bytes += len(parameters["entries"]) + len(parameters["inputs"])
            if self._waiting_bytes >= PIECE_BYTES:
                self.flush()
        return 0

    def many(self, statement: Insert, rows: Iterable[Sequence[Any]]) -> None:
        left = iter(rows)
        parts = iter(lambda: list(islice(left, IDS_AT_ONCE)), [])
        if statement.table is not caller_ids:
            # Packed, as a row's objects take several times the memory of its values.
            held = list(map(pickle.dumps, parts))
            return self.deferred.append(lambda tx: tx.raw.many(statement, chain.from_iterable(map(pickle.loads, held))))
        self.flush()
        for some in parts:
            with self._reservation.step() as tx:
                tx.raw.many(statement, some)
        return None

    def flush(self) -> None:
        if self._blocks:
            self._stored_bytes += self._waiting_bytes
            self._database.check_free_space(min(self._stored_bytes, SPARE_BYTES) + self._waiting_bytes)
            with self._reservation.step() as tx:
                for write in self._blocks:
                    write(tx)
            self._blocks, self._waiting_bytes = [], 0


class StagedWrite(Transaction):
    """Stands for the transaction in which `model_row` was locked. Its deferred writes are not seen by its reads."""

    def __init__(self, reservation: Reservation, model_row: ModelRow) -> None:
        self.reservation, self.model_row = reservation, model_row
        self._cursor = self.raw = _StagingCursor(reservation)
        self.dialect = self.raw.dialect

    def run(self, statement: ClauseElement, /, **parameters: Any) -> int:
        return self._cursor.run(statement, **parameters)

    def rows(self, statement: ClauseElement, /, **parameters: Any) -> list[Any]:
        with self.reservation.database.read() as tx:
            return tx.rows(statement, **parameters)

    def value(self, statement: ClauseElement, /, **parameters: Any) -> Any:
        rows = self.rows(statement, **parameters)
        return rows[0][0] if rows else None

    @contextmanager
    def savepoint(self, undo_on: type[Exception]) -> Iterator[None]:
        """Any error undoes the whole write."""
        yield

    @contextmanager
    def last_step(self) -> Iterator[Transaction]:
        """The transaction in which to `publish`. No other write may have had the model's lock meanwhile."""
        self._cursor.flush()
        with self.reservation.step() as tx:
            locked = models.lock(tx, self.model_row.id)
            if locked is None or locked.write_counter != self.model_row.write_counter + 1:
                raise Interrupted
            yield tx

    def publish(self, tx: Transaction) -> None:
        for write in self._cursor.deferred:
            write(tx)


@contextmanager
def staged_write(database: Database, model_id: int, deadline: float) -> Iterator[StagedWrite]:
    """What is not published by the end of the block is erased: at once, or after an outage by the next to come."""
    reservation = Reservation(database, model_id)
    model_row = reservation.take(deadline)
    try:
        with renewing(database, reservation.renew, LEASE_SECONDS):
            yield StagedWrite(reservation, model_row)
    finally:
        with suppress(Unavailable, Interrupted):
            reservation.erase(release=True)


def wait_until_free(database: Database, model_id: int, deadline: float) -> None:
    if _await_holder(database, model_id, deadline):
        with suppress(Interrupted), staged_write(database, model_id, deadline):
            pass


def sweep(database: Database) -> None:
    """Erases what the large writes of dead processes left."""
    with database.read() as tx:
        expired = tx.rows(_EXPIRED)
    for (model_id,) in expired:
        wait_until_free(database, model_id, time.monotonic())


def _await_holder(database: Database, model_id: int, deadline: float) -> bool:
    """Waits while the model is reserved, and tells whether the reservation was left to run out."""
    while True:
        with database.read() as tx:
            is_live = tx.raw.value(_IS_LIVE, model=model_id)
        if not is_live:
            return is_live is not None
        check_deadline(deadline)
        time.sleep(POLL_SECONDS)


def check_deadline(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise Unavailable("overloaded", "The model is taking a large write. Try again shortly.")
