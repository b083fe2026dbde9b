"""Making, listing and deleting webhooks."""

import base64
import secrets
from typing import Any

from app.columns import time_text
from app.errors import Conflict, NotFound
from app.schemas.common import Page, PageOptions
from app.schemas.webhooks import Delivery, NewWebhook, Webhook, WebhookRequest
from app.services.idempotency import IdempotencyKey, write_once
from app.services.pagination import number_cursor, page_of
from app.services.runtime.context import Context
from app.storage import webhooks
from app.storage.db.transaction import Transaction
from app.storage.webhooks import DeliveryRow, WebhookRow

MAX_WEBHOOKS = 2_000


Failures = webhooks.Failures


def failures(context: Context) -> list[Failures]:
    with context.database.read() as tx:
        return webhooks.failures(tx)


def create(context: Context, request: WebhookRequest, key: IdempotencyKey | None = None) -> NewWebhook:
    """The caller has checked the URL. The webhook gets the events that commit from now on."""
    with context.database.write() as tx:
        webhook_id = write_once(tx, key, lambda: _add(tx, request))
        if (row := webhooks.find(tx, webhook_id)) is None:
            raise _unknown(webhook_id)
        return {**_describe(tx, row), "secret": row.secret}


def _add(tx: Transaction, request: WebhookRequest) -> int:
    if webhooks.count(tx) >= MAX_WEBHOOKS:
        raise Conflict("too_many_webhooks", f"There are {MAX_WEBHOOKS:,} webhooks already. Delete one first.")
    secret = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
    return webhooks.add(tx, request.url, secret, " ".join(dict.fromkeys(request.events or ())), request.model).id


def listing(context: Context, options: PageOptions) -> Page[Webhook]:
    with context.database.read() as tx:
        rows = webhooks.page(tx, number_cursor(options), options.limit + 1)
        return page_of(rows, options.limit, lambda row: _describe(tx, row), lambda row: row.id)


def find(context: Context, webhook_id: int) -> WebhookRow:
    with context.database.read() as tx:
        row = webhooks.find(tx, webhook_id)
    if row is None:
        raise _unknown(webhook_id)
    return row


def delete(context: Context, webhook_id: int) -> None:
    with context.database.write() as tx:
        if not webhooks.remove(tx, webhook_id):
            raise _unknown(webhook_id)


def _describe(tx: Transaction, row: WebhookRow) -> Webhook:
    types: Any = row.types.split() or None
    return {
        "id": row.id,
        "url": row.url,
        "events": types,
        "model": row.model,
        "created_at": time_text(row.created_at),
        "deliveries": list(map(_delivery, webhooks.latest_deliveries(tx, row.id))),
    }


def _delivery(row: DeliveryRow) -> Delivery:
    return {
        "event": row.event_id,
        "type": row.type,
        "state": "pending" if row.due_at is not None else "failed" if row.error else "delivered",
        "attempts": row.attempts,
        "attempted_at": None if row.attempted_at is None else time_text(row.attempted_at),
        "next_attempt_at": None if row.due_at is None else time_text(row.due_at),
        "status": row.status,
        "error": row.error,
    }


def _unknown(webhook_id: int) -> NotFound:
    return NotFound("unknown_webhook", f"There is no webhook {webhook_id}. GET /v1/webhooks lists them.")
