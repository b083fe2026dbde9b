"""Sends events to webhooks, signed as the Standard Webhooks specification says, at least once each."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

import msgspec
from standardwebhooks import Webhook

from app.columns import time_text
from app.schemas.webhooks import Attempt
from app.services.automation import events
from app.services.automation.jobs import logging_failures
from app.storage import events as stored_events
from app.storage import webhooks
from app.storage.db.database import Database
from app.storage.db.sql import now
from app.storage.events import EventRow
from app.storage.webhooks import WebhookRow

T = TypeVar("T")

# Takes a URL, headers and a body.
Post = Callable[[str, dict[str, str], bytes], Awaitable[Attempt]]

POLL_SECONDS = 0.3
TIMEOUT_SECONDS = 10
LEASE_SECONDS = TIMEOUT_SECONDS + 5
# The wait after each failed attempt. They add up to 25 hours.
RETRY_SECONDS = (2, 10, 60, 300, 900, 1800, 3600, 7200, 14_400, 28_800, 32_400)
# Each call holds a file descriptor, which predictions need too.
MAX_CALLS = 256
# How long a stop waits for calls under way. One that is cut off is made again.
GRACE_SECONDS = 2


class _Claim(NamedTuple):
    webhook: WebhookRow
    event: EventRow
    attempt: int


class Deliverer:
    """Each webhook has a task of its own, so that a slow receiver holds up only its own events."""

    def __init__(self, database: Database, post: Post) -> None:
        self._database, self._post = database, post
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._calls = asyncio.Semaphore(MAX_CALLS)
        self._thread = ThreadPoolExecutor(1, "deliveries")
        self._stopping = False

    async def run(self) -> None:
        """Until it is cancelled."""
        try:
            while True:
                await asyncio.sleep(POLL_SECONDS)
                self._tasks = {key: task for key, task in self._tasks.items() if not task.done()}
                with logging_failures("Looking for deliveries failed"):
                    for webhook_id in set(await self._in_thread(self._due)) - self._tasks.keys():
                        self._tasks[webhook_id] = asyncio.create_task(self._deliver_all(webhook_id))
        finally:
            self._stopping = True
            if self._tasks:
                for task in (await asyncio.wait(self._tasks.values(), timeout=GRACE_SECONDS))[1]:
                    task.cancel()
            await asyncio.to_thread(self._thread.shutdown)

    async def _deliver_all(self, webhook_id: int) -> None:
        with logging_failures("A delivery failed"):
            while not self._stopping:
                async with self._calls:
                    claim = await self._in_thread(self._claim, webhook_id)
                    if claim is None:
                        return
                    # The time keeps the id apart from those of another database.
                    message_id = f"msg_{claim.event.at:x}_{claim.event.id}"
                    attempt = await _send(self._post, claim.webhook, message_id, events.describe(claim.event))
                await self._in_thread(self._record, claim, attempt)

    def _in_thread(self, work: Callable[..., T], *arguments: Any) -> Awaitable[T]:
        return asyncio.wrap_future(self._thread.submit(work, *arguments))

    def _due(self) -> list[int]:
        with self._database.read() as tx:
            return webhooks.with_due_deliveries(tx)

    def _claim(self, webhook_id: int) -> _Claim | None:
        with self._database.write() as tx:
            webhook = webhooks.find(tx, webhook_id)
            claimed = webhooks.claim_delivery(tx, webhook_id, LEASE_SECONDS)
            return _Claim(webhook, stored_events.get(tx, claimed[0]), claimed[1]) if webhook and claimed else None

    def _record(self, claim: _Claim, attempt: Attempt) -> None:
        over = attempt["delivered"] or claim.attempt > len(RETRY_SECONDS)
        retry = None if over else RETRY_SECONDS[claim.attempt - 1]
        with self._database.write() as tx:
            webhooks.end_attempt(
                tx, claim.webhook.id, claim.event.id, claim.attempt, attempt["status"], attempt["error"], retry
            )


async def send_test(post: Post, webhook: WebhookRow) -> Attempt:
    """Shaped and signed as an event is, but not stored, and not tried again."""
    event = {"id": 0, "type": "webhook.test", "at": time_text(now()), "model": webhook.model}
    blank: dict[str, Any] = {
        "version": None,
        "actor": None,
        "reason": None,
        "text": "This is a test event from Aftercast.",
        "data": {},
    }
    return await _send(post, webhook, f"msg_{secrets.token_hex(12)}", event | blank)


async def _send(post: Post, webhook: WebhookRow, message_id: str, event: Mapping[str, Any]) -> Attempt:
    body, moment = msgspec.json.encode(event), datetime.now(UTC).replace(microsecond=0)
    headers = {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(moment.timestamp())),
        "webhook-signature": Webhook(webhook.secret).sign(message_id, moment, body.decode()),
    }
    return await post(webhook.url, headers, body)
