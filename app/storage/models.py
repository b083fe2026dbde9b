"""Models by name, and the lock that orders every write to a model's versions and ledger."""

from typing import NamedTuple

from sqlalchemy import Table, Text, delete, insert, select, update

from app.errors import Conflict
from app.storage.db import redo_log, summary_tables, tables
from app.storage.db.database import Database
from app.storage.db.deletion import StepwiseDelete
from app.storage.db.sql import given, insert_or_skip, now
from app.storage.db.tables import blocks, datasets, models, promotions, versions
from app.storage.db.transaction import Transaction
from app.storage.ledger.block_keys import MAX_MODELS, key_at, starting


class ModelRow(NamedTuple):
    """`revision` counts changes to what a reference resolves to, and `write_counter` all writes."""

    id: int
    name: str
    revision: int
    live_version: int | None
    next_version: int
    write_counter: int
    next_position: int
    pending: int


_THIS = models.c.id == given("model")
_BY_NAME = select(models).where(models.c.name == given("name", Text))
_HAS_VERSION = select(versions.c.number).where(versions.c.model_id == models.c.id).exists()
_PAGE = (
    select(models)
    .where(models.c.name > given("after", Text), _HAS_VERSION)
    .order_by(models.c.name)
    .limit(given("count"))
)
_CREATE = insert_or_skip(models, revision=0, next_version=1, write_counter=0, next_position=0, pending=0)
_LOCK = (
    update(models)
    .where(_THIS, models.c.name.is_not(None))
    .values(write_counter=models.c.write_counter + 1)
    .returning(*models.c)
)
_CHANGE = update(models).where(_THIS)
_COUNT_PENDING = _CHANGE.values(pending=models.c.pending + given("change"))
_PROMOTE = insert(promotions)
_PROMOTIONS = (
    select(promotions.c.version, promotions.c.promoted_at)
    .where(promotions.c.model_id == given("model"))
    .order_by(promotions.c.revision)
)
_DELETED = select(models.c.id).where(models.c.name.is_(None))
_DROP = delete(models).where(_THIS)
_DROP_BLOCKS = delete(blocks).where(starting())
_DROP_RECORDED = delete(datasets).where(
    datasets.c.id.in_(select(versions.c.recorded_id).where(versions.c.model_id == given("model")))
)
_DROP_VERSIONS = delete(versions).where(versions.c.model_id == given("model"))


def _of_model(table: Table) -> StepwiseDelete:
    return StepwiseDelete(table, table.c.model_id == given("model"), *table.primary_key.columns.keys()[1:])


_DROP_SOME = (
    StepwiseDelete(blocks, blocks.c.key >= key_at(0), "key", below=starting(), rows=500),
    *map(_of_model, (redo_log.table, summary_tables.summaries, tables.caller_ids, tables.actuals)),
    *map(_of_model, (tables.pending_actuals, tables.subjects, tables.subject_pages, tables.refusals)),
    *map(_of_model, (tables.refused_ids, tables.pruned_totals, tables.fingerprints)),
)


def find(tx: Transaction, name: str) -> ModelRow | None:
    return next(map(ModelRow._make, tx.rows(_BY_NAME, name=name)), None)


def page(tx: Transaction, after: str, count: int, only: str | None = None) -> list[ModelRow]:
    query = _PAGE if only is None else _PAGE.where(models.c.name == only)
    return list(map(ModelRow._make, tx.rows(query, after=after, count=count)))


def lock(tx: Transaction, model_id: int) -> ModelRow | None:
    """Held until the transaction ends. None when the model has been deleted.

    It settles what no unique constraint can: on Postgres a prediction and its early actual could each miss the other.
    """
    rows = tx.raw.rows(_LOCK, model=model_id)
    return ModelRow(*rows[0]) if rows else None


def lock_or_create(tx: Transaction, name: str) -> ModelRow:
    while True:
        found = find(tx, name)
        if found and found.id >= MAX_MODELS:
            raise Conflict("ids_exhausted", "This database has had as many models as one can. Use a new database.")
        if found and (model_row := lock(tx, found.id)):
            return model_row
        tx.run(_CREATE[tx.dialect], name=name)


def take_version_number(tx: Transaction, model_row: ModelRow) -> int:
    tx.run(_CHANGE, model=model_row.id, next_version=model_row.next_version + 1)
    return model_row.next_version


def advance(tx: Transaction, model_row: ModelRow, next_position: int) -> None:
    tx.raw.run(_CHANGE, model=model_row.id, next_position=next_position)


def count_pending(tx: Transaction, model_id: int, change: int) -> None:
    tx.raw.run(_COUNT_PENDING, model=model_id, change=change)


def revise(tx: Transaction, model_row: ModelRow) -> None:
    tx.run(_CHANGE, model=model_row.id, revision=model_row.revision + 1)


def promote(tx: Transaction, model_row: ModelRow, version: int) -> None:
    tx.run(_CHANGE, model=model_row.id, revision=model_row.revision + 1, live_version=version)
    tx.run(_PROMOTE, model_id=model_row.id, revision=model_row.revision + 1, version=version, promoted_at=now())


def promotions_of(tx: Transaction, model_id: int) -> list[tuple[int, int]]:
    """Each version that went live, and when, oldest first."""
    return tx.rows(_PROMOTIONS, model=model_id)


def remove(tx: Transaction, model_row: ModelRow) -> None:
    """Frees the name at once. The ledger, which may be large, is left to `sweep`."""
    tx.run(_CHANGE, model=model_row.id, name=None)
    tx.run(_DROP_RECORDED, model=model_row.id)
    tx.run(_DROP_VERSIONS, model=model_row.id)


def sweep(database: Database) -> None:
    """Erases the ledgers of deleted models, in transactions short enough to let predictions through."""
    with database.read() as tx:
        deleted = tx.rows(_DELETED)
    for (model_id,) in deleted:
        for rows in _DROP_SOME:
            erased = 1
            while erased:
                with database.write() as tx:
                    erased = rows.step(tx, model=model_id)
                database.yield_lock()
        with database.write() as tx:
            # Blocks have no foreign key, and a large write may have stored more meanwhile.
            tx.run(_DROP_BLOCKS, model=model_id)
            tx.run(_DROP, model=model_id)
