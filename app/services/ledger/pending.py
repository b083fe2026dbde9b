"""Listing the actuals that wait for their prediction."""

from typing import NamedTuple

from app.columns import time_text
from app.schemas.plain import Label
from app.services.ledger.snapshot import open_snapshot
from app.services.runtime.context import Context
from app.storage.ledger import actuals
from app.storage.ledger.ids import stored_id


class PendingActual(NamedTuple):
    """`key` is an id, or a subject. A void actual is None."""

    key: str
    is_subject: bool
    actual: Label | None
    recorded_at: str


def pending_actuals(
    context: Context, ref: str, start: int, count: int, key: str | None = None
) -> tuple[list[PendingActual], int]:
    """Some of them, newest first, or those of one `key`; and how many there are in all."""
    keys = None if key is None else [stored_id(key), actuals.SUBJECT + stored_id(key)]
    with open_snapshot(context, ref) as (ledger, number):
        labels = ledger.version(number).model.outcome.labels
        found = [
            PendingActual(
                text.removeprefix(actuals.SUBJECT),
                text.startswith(actuals.SUBJECT),
                None if value == actuals.VOID else labels[int(value)] if labels else value,
                time_text(time),
            )
            for text, value, time in actuals.pending_page(ledger.tx, ledger.model_row.id, start, count, keys)
        ]
        return found, ledger.model_row.pending
