"""A model's lock for predictions and actuals, which share a commit with other models' and so may not wait in it."""

from sqlalchemy import select, update

from app.storage import models
from app.storage.db.sql import given
from app.storage.db.tables import models as table
from app.storage.db.transaction import Transaction
from app.storage.models import ModelRow

_NAMED = select(table.c.id).where(table.c.id == given("model"), table.c.name.is_not(None))
_FREE = _NAMED.with_for_update(skip_locked=True, key_share=True).correlate(None).scalar_subquery()
_TRY = update(table).where(table.c.id == _FREE).values(write_counter=table.c.write_counter + 1).returning(*table.c)


class ModelBusy(Exception):
    """Another write has the model, and may keep it for long."""


def lock(tx: Transaction, model_id: int, wait: bool) -> ModelRow | None:
    """As `models.lock`. Unless it may `wait`, it raises `ModelBusy` in place of waiting."""
    if wait or tx.dialect == "sqlite":
        return models.lock(tx, model_id)
    if rows := tx.raw.rows(_TRY, model=model_id):
        return ModelRow(*rows[0])
    if tx.raw.rows(_NAMED, model=model_id):
        raise ModelBusy
    return None
