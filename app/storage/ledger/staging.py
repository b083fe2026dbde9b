"""A large write to a ledger on SQLite, which has one lock for all models and so must never be held for long.

The writer reserves the model, so that its other predictions and actuals wait. It stores its blocks and ids in short
transactions, at positions from the model's `next_position` on, where no reader looks. Its changes to actuals,
subjects and refused rows go to the redo log, in short transactions too. One transaction then commits the log and
advances `next_position`. Before the model is free again, a committed log is applied, and what an unfinished write has
left is erased.
"""

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
from sqlalchemy import ClauseElement, bindparam, delete, select, update

from app.errors import Unavailable
from app.storage import models
from app.storage.db import redo_log, tables
from app.storage.db.database import Database
from app.storage.db.leases import renewing
from app.storage.db.sql import Among, DatabaseTime, as_keys, given, upsert
from app.storage.db.tables import blocks, caller_ids, reservations
from app.storage.db.transaction import Transaction
from app.storage.ledger.block_keys import starting
from app.storage.ledger.staging_cursor import StagingCursor
from app.storage.models import ModelRow

# After a crash the model's writers wait this long. A writer that loses its lease begins again, so short is safe.
LEASE_SECONDS = 3
WAIT_SECONDS = 30
POLL_SECONDS = 0.005

_NEXT_POSITION = select(tables.models.c.next_position).where(tables.models.c.id == given("model")).scalar_subquery()
# The end of the positions that a statement may see. Only the writer itself sets `ahead`.
VISIBLE_END = _NEXT_POSITION + bindparam("ahead", 0)

_LEASE_END = DatabaseTime() + LEASE_SECONDS * 1_000_000
_OF_MODEL = reservations.c.model_id == given("model")
_MINE = _OF_MODEL & (reservations.c.token == given("holder"))
_IS_LIVE = select(reservations.c.lease_until > DatabaseTime()).where(_OF_MODEL)
_EXPIRED = select(reservations.c.model_id).where(reservations.c.lease_until <= DatabaseTime())
_RESERVED = select(reservations.c.model_id)
_RESERVE = upsert(reservations)
_RENEW = update(reservations).where(_MINE).values(lease_until=_LEASE_END)
_RELEASE = delete(reservations).where(_MINE)
_STAGED_BLOCK = select(blocks.c.key, blocks.c.ids).where(starting(_NEXT_POSITION)).limit(1)
_DROP_BLOCK = delete(blocks).where(blocks.c.key == given("block"))
_DROP_IDS = delete(caller_ids).where(Among(caller_ids.c.model_id == given("model"), caller_ids.c.id, "ids"))


class Interrupted(Exception):
    """The model was changed or deleted, or the reservation ran out. Nothing of the write is visible."""


class Reservation:
    def __init__(self, database: Database, model_id: int) -> None:
        self.database, self.model_id, self.token = database, model_id, random.getrandbits(62)

    def take(self, deadline: float) -> ModelRow:
        """Waits for any other holder, and clears what a dead one left."""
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
                self.clear(release=False)
            return model_row

    def renew(self, tx: Transaction) -> bool:
        return bool(tx.run(_RENEW, model=self.model_id, holder=self.token))

    @contextmanager
    def step(self) -> Iterator[Transaction]:
        with self.database.write() as tx:
            if not self.renew(tx):
                raise Interrupted
            yield tx
        self.database.yield_lock()

    def clear(self, release: bool) -> None:
        """Applies or erases the log, and erases unseen blocks. Ids are stored after those, which so tell of them."""
        while True:
            with self.step() as tx:
                if redo_log.finish_record(tx.raw, self.model_id):
                    continue
                staged = tx.rows(_STAGED_BLOCK, model=self.model_id)
                for key, ids in staged:
                    if ids:
                        tx.run(_DROP_IDS, model=self.model_id, ids=as_keys(msgspec.msgpack.decode(ids)))
                    tx.run(_DROP_BLOCK, block=key)
                if not staged:
                    if release:
                        tx.run(_RELEASE, model=self.model_id, holder=self.token)
                    return


class StagedWrite(Transaction):
    """Stands for the transaction in which `model_row` was locked. Its deferred writes are not seen by its reads."""

    def __init__(self, reservation: Reservation, model_row: ModelRow) -> None:
        self.reservation, self.model_row = reservation, model_row
        self._cursor = self.raw = StagingCursor(reservation.database, model_row.id, reservation.step)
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
        self._cursor.prepare()
        with self.reservation.step() as tx:
            locked = models.lock(tx, self.model_row.id)
            if locked is None or locked.write_counter != self.model_row.write_counter + 1:
                raise Interrupted
            yield tx

    def publish(self, tx: Transaction) -> None:
        self._cursor.publish(tx)


@contextmanager
def staged_write(database: Database, model_id: int, deadline: float) -> Iterator[StagedWrite]:
    """At the end the write is applied if it was published, or else erased: after an outage, by the next to come."""
    reservation = Reservation(database, model_id)
    model_row = reservation.take(deadline)
    try:
        with renewing(database, reservation.renew, LEASE_SECONDS):
            yield StagedWrite(reservation, model_row)
    finally:
        with suppress(Unavailable, Interrupted):
            reservation.clear(release=True)


def wait_until_free(database: Database, model_id: int, deadline: float) -> None:
    if _await_holder(database, model_id, deadline):
        with suppress(Interrupted), staged_write(database, model_id, deadline):
            pass


def wait_until_applied(database: Database, model_id: int, deadline: float) -> None:
    """Waits for the writer of a committed log, but not for any who come after. That of a dead one is applied here."""
    while True:
        with database.read() as tx:
            if not redo_log.is_committed(tx.raw, model_id):
                return
            is_live = tx.raw.value(_IS_LIVE, model=model_id)
        check_deadline(deadline)
        if not is_live:
            wait_until_free(database, model_id, deadline)
        time.sleep(POLL_SECONDS)


def reserved_models(tx: Transaction) -> set[int]:
    """Those that have a large write under way, or what a dead one left."""
    return {model_id for (model_id,) in tx.rows(_RESERVED)}


def sweep(database: Database) -> None:
    """Clears what the large writes of dead processes left."""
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
