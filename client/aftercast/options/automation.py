"""Generated from the service's schemas by `make client`. Do not edit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, Literal, TypedDict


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


class CreateWebhookOptions(TypedDict, total=False):
    """The options of `create_webhook` in the API's reference."""

    events: (
        Sequence[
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
        ]
        | None
    )
    model: str | None


class ListWebhooksOptions(TypedDict, total=False):
    """The options of `list_webhooks` in the API's reference."""

    limit: int | None
    cursor: str | None


class StorePolicyOptions(TypedDict, total=False):
    """The options of `store_policy` in the API's reference."""

    refit: Mapping[str, Any] | None
    promote: Literal["never", "if_better"] | None
    keep_days: float | None
    alarm: Mapping[str, Any] | None
    reason: str | None
