"""Each model's last erasure, by which other processes and unfinished refits learn that their copies are out of date."""

from collections.abc import Sequence

from sqlalchemy import bindparam, select, update

from app.storage.db.sql import given, upsert
from app.storage.db.tables import erasures, events
from app.storage.db.transaction import Transaction
from app.storage.models import ModelRow

_PUT = upsert(erasures)
_REDACT_EVENT = update(events).where(events.c.id == given("event"))
_ALL = select(erasures)
_OF_MODELS = _ALL.where(erasures.c.model_id.in_(bindparam("ids", expanding=True)))
_LAST = select(erasures.c.write_counter).where(erasures.c.model_id == given("model"))


def record(tx: Transaction, model_row: ModelRow) -> None:
    tx.run(_PUT[tx.dialect], model_id=model_row.id, write_counter=model_row.write_counter)


def last(tx: Transaction, model_id: int) -> int:
    """The model's write_counter at that time, or 0."""
    return int(tx.value(_LAST, model=model_id) or 0)


def of_models(tx: Transaction, model_ids: Sequence[int]) -> dict[int, int]:
    """The `last` of those that have had an erasure."""
    return dict(tx.rows(_OF_MODELS, ids=model_ids))


def of_all_models(tx: Transaction) -> dict[int, int]:
    return dict(tx.raw.rows(_ALL))


def redact_event(tx: Transaction, event_id: int, reason: str | None, text: str, data: str) -> None:
    tx.run(_REDACT_EVENT, event=event_id, reason=reason, text=text, data=data)
