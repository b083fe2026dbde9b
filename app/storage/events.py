"""The log of events. Ids are in the order of commit, so a reader who pages by id misses none."""

from typing import NamedTuple

from sqlalchemy import Text, insert, literal, select, text

from app.storage.db.automation_tables import deliveries, webhooks
from app.storage.db.sql import DatabaseTime, given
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
_GET = select(events).where(events.c.id == given("event"))
_QUEUE_DELIVERIES = insert(deliveries).from_select(
    ["webhook_id", "event_id", "attempts", "due_at"],
    select(webhooks.c.id, given("event"), literal(0), DatabaseTime()).where(
        webhooks.c.model.is_(None) | (webhooks.c.model == given("name", Text)),
        (webhooks.c.types == "") | webhooks.c.types.contains(given("kind", Text)),
    ),
)


def take_turn(tx: Transaction) -> None:
    if tx.dialect == "postgresql":
        tx.run(_TAKE_TURN)


def add(tx: Transaction, **values: str | int | None) -> None:
    """With a delivery for each webhook that wants it. Call it once the transaction has its model's lock, not before."""
    take_turn(tx)
    tx.run(_QUEUE_DELIVERIES, event=tx.value(_ADD, **values), name=values["model"], kind=values["type"])


def get(tx: Transaction, event_id: int) -> EventRow:
    return EventRow(*tx.rows(_GET, event=event_id)[0])


def page(
    tx: Transaction,
    past: int,
    count: int,
    model: str | None,
    kind: str | None,
    since: int | None,
    newest_first: bool = False,
) -> list[EventRow]:
    """Those that follow the id `past` in this order, or with 0 the first."""
    query = select(events).order_by(events.c.id.desc() if newest_first else events.c.id).limit(count)
    if past:
        query = query.where(events.c.id < past if newest_first else events.c.id > past)
    if model is not None:
        query = query.where(events.c.model == model)
    if kind is not None:
        query = query.where(events.c.type == kind)
    if since is not None:
        query = query.where(events.c.at >= since)
    return list(map(EventRow._make, tx.rows(query)))
