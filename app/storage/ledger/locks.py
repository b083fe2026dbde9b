"""A model's lock for predictions and actuals, which share a commit with other models' and so may not wait in it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import select, update

from app.storage import models
from app.storage.db import redo_log
from app.storage.db.database import Database
from app.storage.db.sql import given
from app.storage.db.tables import models as table
from app.storage.db.tables import reservations
from app.storage.db.transaction import Transaction
from app.storage.ledger import staging
from app.storage.models import ModelRow

_NAMED = select(table.c.id).where(table.c.id == given("model"), table.c.name.is_not(None))
_COUNT = update(table).values(write_counter=table.c.write_counter + 1)
_UNLOCKED = _NAMED.with_for_update(skip_locked=True, key_share=True).correlate(None).scalar_subquery()
_RESERVED = select(reservations.c.token).where(reservations.c.model_id == given("model")).exists()
_SHARE = _NAMED.with_for_update(read=True)
_HOLD = {"postgresql": _NAMED.with_for_update(key_share=True), "sqlite": _NAMED.where(~_RESERVED)}
_TRY_POSTGRES = _COUNT.where(table.c.id == _UNLOCKED).returning(*table.c)
_TRY_SQLITE = _COUNT.where(table.c.id == given("model"), table.c.name.is_not(None), ~_RESERVED)
_ROW = select(table).where(table.c.id == given("model"))


class ModelBusy(Exception):
    """Another write has the model, and may keep it for long."""

    def __init__(self, model_id: int) -> None:
        self.model_id = model_id


def lock(tx: Transaction, model_id: int, wait: bool) -> ModelRow | None:
    """As `models.lock`, but it raises `ModelBusy` in place of waiting. Only on Postgres can it `wait`."""
    if wait and tx.dialect == "postgresql":
        return models.lock(tx, model_id)
    if tx.dialect == "postgresql":
        if rows := tx.raw.rows(_TRY_POSTGRES, model=model_id):
            return ModelRow(*rows[0])
    elif tx.raw.run(_TRY_SQLITE, model=model_id):
        # SQLite's RETURNING opens a temporary table, which takes longer than a second statement.
        return ModelRow(*tx.raw.rows(_ROW, model=model_id)[0])
    if tx.raw.rows(_NAMED, model=model_id):
        raise ModelBusy(model_id)
    return None


def hold(tx: Transaction, model_id: int) -> bool:
    """Keeps the model's writers out without counting as a write. False where it is deleted or reserved."""
    return bool(tx.raw.rows(_HOLD[tx.dialect], model=model_id))


def await_writes(database: Database, model_id: int) -> None:
    """Returns once every write to the model that was under way has ended. It changes nothing."""
    with database.write() as tx:
        tx.rows(_SHARE, model=model_id)
    if database.embedded:
        staging.wait_until_free(database, model_id, time.monotonic() + staging.WAIT_SECONDS)


@contextmanager
def ledger_transaction(database: Database, name: str | None = None, write: bool = False) -> Iterator[Transaction]:
    """One in which this model's ledger is whole, or every model's: it waits while a redo log is being applied."""
    deadline = time.monotonic() + staging.WAIT_SECONDS
    while True:
        with database.write() if write else database.read() as tx:
            busy = [model_id for model_id, own in redo_log.committed(tx.raw).items() if own and name in (None, own)]
            if not busy:
                yield tx
                return
        staging.wait_until_applied(database, busy[0], deadline)
