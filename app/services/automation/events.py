"""Writing an event in the transaction of its cause, and listing events."""

from typing import Any, NamedTuple, cast

import msgspec

from app.columns import time_text
from app.schemas.common import Page, microseconds
from app.schemas.events import Event, EventOptions
from app.schemas.plain import EventType
from app.services.pagination import number_cursor, page_of
from app.services.runtime.context import Context
from app.storage import events
from app.storage.db.sql import as_json
from app.storage.db.transaction import Transaction
from app.storage.events import EventRow


class Author(NamedTuple):
    """Who asked for a write, and why."""

    actor: str | None = None
    reason: str | None = None


# For what the service observes, as against what someone asked for.
NOBODY = Author()


def record(
    tx: Transaction,
    kind: EventType,
    text: str,
    author: Author = NOBODY,
    model: str | None = None,
    version: int | None = None,
    **data: Any,
) -> None:
    """Call it after taking the model's lock, and late in the transaction: other events wait for this commit.

    Events outlive erasure and go to chat tools, so neither `text` nor `data` may hold an id or a value from a row.
    """
    events.add(tx, type=kind, model=model, version=version, text=text, data=as_json(data), **author._asdict())


def listing(context: Context, options: EventOptions, newest_first: bool = False) -> Page[Event]:
    past, since = number_cursor(options), microseconds(options.since)
    with context.database.read() as tx:
        rows = events.page(tx, past, options.limit + 1, options.model, options.type, since, newest_first)
    return page_of(rows, options.limit, describe, lambda row: row.id)


def describe(row: EventRow) -> Event:
    return cast(Event, row._asdict() | {"at": time_text(row.at), "data": msgspec.json.decode(row.data)})
