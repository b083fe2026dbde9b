"""Generated from the service's schemas by `make client`. Do not edit."""

from __future__ import annotations

from datetime import date
from typing import Literal, TypedDict


class ListEventsOptions(TypedDict, total=False):
    """The options of `list_events` in the API's reference."""

    limit: int | None
    cursor: str | None
    model: str | None
    type: (
        Literal[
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
        | None
    )
    since: str | date | None
