"""Webhooks and their deliveries. A delivery is stored with its event, and has a `due_at` until it is over."""

from typing import NamedTuple

from sqlalchemy import delete, func, insert, select, update

from app.schemas.plain import EventType
from app.storage import events
from app.storage.db.automation_tables import deliveries, webhooks
from app.storage.db.sql import DatabaseTime, given, now
from app.storage.db.tables import events as event_table
from app.storage.db.transaction import Transaction

DELIVERIES_KEPT = 20


class WebhookRow(NamedTuple):
    """`types` are separated by spaces, and empty for all. `given_up` counts deliveries whose every attempt failed."""

    id: int
    url: str
    secret: str
    types: str
    model: str | None
    created_at: int
    failed_attempts: int
    given_up: int


class DeliveryRow(NamedTuple):
    """`status` and `error` are those of the last attempt that ended."""

    event_id: int
    type: EventType
    attempts: int
    attempted_at: int | None
    due_at: int | None
    status: int | None
    error: str | None


class Failures(NamedTuple):
    """Of one webhook. `retrying` is how many deliveries have failed and will be tried again."""

    webhook_id: int
    failed_attempts: int
    retrying: int
    given_up: int


_THIS = webhooks.c.id == given("webhook")
_ADD = insert(webhooks).values(failed_attempts=0, given_up=0).returning(*webhooks.c)
_GET = select(webhooks).where(_THIS)
_PAGE = select(webhooks).where(webhooks.c.id > given("after")).order_by(webhooks.c.id).limit(given("count"))
_COUNT = select(func.count()).select_from(webhooks)
_DROP = delete(webhooks).where(_THIS)
_COUNT_FAILURE = (
    update(webhooks)
    .where(_THIS)
    .values(
        failed_attempts=webhooks.c.failed_attempts + given("failed"), given_up=webhooks.c.given_up + given("abandoned")
    )
)
_RETRYING = select(func.count()).where(
    deliveries.c.webhook_id == webhooks.c.id, deliveries.c.due_at.is_not(None), deliveries.c.error.is_not(None)
)
_FAILURES = select(webhooks.c.id, webhooks.c.failed_attempts, _RETRYING.scalar_subquery(), webhooks.c.given_up)

_MINE = deliveries.c.webhook_id == given("webhook")
_LATEST = (
    select(deliveries.c.event_id, event_table.c.type, *deliveries.c[DeliveryRow._fields[2:]])
    .join_from(deliveries, event_table)
    .where(_MINE)
    .order_by(deliveries.c.event_id.desc())
    .limit(DELIVERIES_KEPT)
)
_IS_DUE = deliveries.c.due_at <= select(DatabaseTime()).scalar_subquery()
_WITH_DUE = select(webhooks.c.id).where(
    select(deliveries.c.event_id).where(deliveries.c.webhook_id == webhooks.c.id, _IS_DUE).exists()
)
_NEXT = select(deliveries.c.event_id).where(_MINE, _IS_DUE).order_by(*deliveries.c["due_at", "event_id"]).limit(1)
_ONE = update(deliveries).where(_MINE, deliveries.c.event_id == given("event"))
_CLAIM = (
    _ONE.where(_IS_DUE)
    .values(attempts=deliveries.c.attempts + 1, attempted_at=DatabaseTime(), due_at=DatabaseTime() + given("lease"))
    .returning(deliveries.c.attempts)
)
_END = _ONE.where(deliveries.c.attempts == given("attempt")).values(due_at=DatabaseTime() + given("delay"))
_OLDEST_KEPT = _LATEST.with_only_columns(deliveries.c.event_id).limit(1).offset(DELIVERIES_KEPT - 1)
_FORGET = delete(deliveries).where(_MINE, deliveries.c.due_at.is_(None), deliveries.c.event_id < given("event"))


def add(tx: Transaction, url: str, secret: str, types: str, model: str | None) -> WebhookRow:
    return WebhookRow(*tx.rows(_ADD, url=url, secret=secret, types=types, model=model, created_at=now())[0])


def find(tx: Transaction, webhook_id: int) -> WebhookRow | None:
    return next(map(WebhookRow._make, tx.rows(_GET, webhook=webhook_id)), None)


def page(tx: Transaction, after: int, count: int) -> list[WebhookRow]:
    return list(map(WebhookRow._make, tx.rows(_PAGE, after=after, count=count)))


def count(tx: Transaction) -> int:
    return int(tx.value(_COUNT))


def remove(tx: Transaction, webhook_id: int) -> bool:
    """It waits for any event that is being written, which may be adding a delivery to this webhook."""
    events.take_turn(tx)
    return bool(tx.run(_DROP, webhook=webhook_id))


def failures(tx: Transaction) -> list[Failures]:
    return list(map(Failures._make, tx.rows(_FAILURES)))


def latest_deliveries(tx: Transaction, webhook_id: int) -> list[DeliveryRow]:
    return list(map(DeliveryRow._make, tx.rows(_LATEST, webhook=webhook_id)))


def with_due_deliveries(tx: Transaction) -> list[int]:
    return [webhook_id for (webhook_id,) in tx.raw.rows(_WITH_DUE)]


def claim_delivery(tx: Transaction, webhook_id: int, lease_seconds: float) -> tuple[int, int] | None:
    """The event's id and the number of this attempt. Should the process die, it falls due again after the lease."""
    while (event_id := tx.value(_NEXT, webhook=webhook_id)) is not None:
        if attempt := tx.value(_CLAIM, webhook=webhook_id, event=event_id, lease=int(lease_seconds * 1e6)):
            return event_id, attempt
    return None


def end_attempt(
    tx: Transaction,
    webhook_id: int,
    event_id: int,
    attempt: int,
    status: int | None,
    error: str | None,
    retry: int | None,
) -> None:
    """`retry` is the seconds until the next attempt, and None where there is to be none."""
    # The webhook's row is locked first, as it is by a deletion.
    tx.run(_COUNT_FAILURE, webhook=webhook_id, failed=int(bool(error)), abandoned=int(bool(error) and retry is None))
    delay = None if retry is None else retry * 1_000_000
    tx.run(_END, webhook=webhook_id, event=event_id, attempt=attempt, delay=delay, status=status, error=error)
    tx.run(_FORGET, webhook=webhook_id, event=tx.value(_OLDEST_KEPT, webhook=webhook_id) or 0)
