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


class Delivery(Record):
    """One event's way to a webhook. `status` is the receiver's last HTTP status, and `error` why an attempt
    failed.
    """

    event: int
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
    state: Literal["pending", "delivered", "failed"]
    attempts: int
    attempted_at: str | None
    next_attempt_at: str | None
    status: int | None
    error: str | None


class NewWebhook(Record):
    """`secret` verifies the signature of each delivery. It is never shown again."""

    id: int
    url: str
    events: (
        list[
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
    created_at: str
    deliveries: list[Delivery]
    secret: str


class Webhook(Record):
    """`events` is null for all types. `deliveries` are the latest 20, newest first."""

    id: int
    url: str
    events: (
        list[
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
    created_at: str
    deliveries: list[Delivery]


class Attempt(Record):
    """How one call to a receiver went. Any status from 200 to 299 counts as delivered."""

    delivered: bool
    status: int | None
    error: str | None


class RefitPolicy(Record):
    """When to refit the live version, and on which rows."""

    on_alarm: bool | None
    every_days: float | None
    window_days: float | None
    min_rows: int | None


class AlarmPolicy(Record):
    """Which alarms to ignore."""

    tolerance: float | None
    hours: float | None


class Policy(Record):
    """All of it is optional. What is left out does not happen."""

    refit: RefitPolicy | None
    promote: Literal["never", "if_better"] | None
    keep_days: float | None
    alarm: AlarmPolicy | None


class Challenger(Record):
    """A version that is being compared with the live one, on `n` later outcomes so far.

    `mspe_ratio` is its MSPE over the live version's.
    """

    version: int
    n: int
    mspe_ratio: float | None


class PolicyStatus(Record):
    """What a policy is doing. `former` are versions that it replaced, and would go back to if they proved better."""

    challenger: Challenger | None
    former: list[Challenger]
    refitted_at: str | None
    next_refit_at: str | None
    pruned_until: str | None
