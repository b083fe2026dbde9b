"""The log of events. Ids are in the order of commit, so a reader who pages by id misses none."""

from typing import NamedTuple

from sqlalchemy import insert, select, text

from app.storage.db.sql import DatabaseTime
from app.storage.db.tables import events
from app.storage.db.transaction import Transaction


class EventRow(NamedTuple):
    """`data` is a JSON object."""

    id: int
    type: str
    at: int
    model: str | None
    version: int | None
    actor: str | None
    reason: str | None
    text: str
    data: str


# On Postgres a later id could commit first, so writers of events take turns from the id to the commit. The key is
# the table's own id, which nothing else that shares the database has reason to lock.
_TAKE_TURN = text("SELECT pg_advisory_xact_lock(CAST(CAST(CAST('events' AS regclass) AS oid) AS bigint))")
_ADD = insert(events).values(at=DatabaseTime()).returning(events.c.id)


def add(tx: Transaction, **values: str | int | None) -> int:
    """Gives the event's id. Call it once the transaction has its model's lock, never before."""
    if tx.dialect == "postgresql":
        tx.run(_TAKE_TURN)
    return int(tx.value(_ADD, **values))


def page(
    tx: Transaction, after: int, count: int, model: str | None, kind: str | None, since: int | None
) -> list[EventRow]:
    query = select(events).where(events.c.id > after).order_by(events.c.id).limit(count)
    if model is not None:
        query = query.where(events.c.model == model)
    if kind is not None:
        query = query.where(events.c.type == kind)
    if since is not None:
        query = query.where(events.c.at >= since)
    return list(map(EventRow._make, tx.rows(query)))
