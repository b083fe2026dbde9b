"""Generated from the service's schemas by `make client`. Do not edit."""

from __future__ import annotations

from typing import Any, Literal

from aftercast.record import Record


class Event(Record):
    """`actor` is the key's name, `policy`, or null for what the service observed. An `id` also serves as a
    `cursor`.
    """

    id: int
    type: Literal[
        "version.created",
        "version.failed",
        "version.promoted",
        "version.deleted",
        "model.deleted",
        "alarm.raised",
        "alarm.cleared",
        "concern.raised",
        "concern.cleared",
        "ledger.pruned",
        "ledger.erased",
        "policy.changed",
        "key.created",
        "key.revoked",
    ]
    at: str
    model: str | None
    version: int | None
    actor: str | None
    reason: str | None
    text: str
    data: dict[str, Any]
