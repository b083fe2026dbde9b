"""Webhooks: where events are sent, and how the sending went."""

from typing import Annotated, Literal

from pydantic import Field
from typing_extensions import TypedDict

from app.schemas.common import Name, Options, Time, with_example
from app.schemas.plain import EventType

_URL = "https://chat.example.com/hooks/on-call"


class WebhookRequest(Options):
    """Where to send events, and which."""

    model_config = with_example(url=_URL, events=["alarm.raised", "version.promoted"], model="houses")

    url: str = Field(min_length=1, max_length=2000, description="`http` or `https`.")
    events: list[EventType] | None = Field(None, min_length=1, description="The types to send. Default: all.")
    model: Name | None = Field(None, description="Only the events of the model with this name.")


class Delivery(TypedDict):
    """One event's way to a webhook. `status` is the receiver's last HTTP status, and `error` why an attempt failed."""

    event: int
    type: EventType
    state: Literal["pending", "delivered", "failed"]
    attempts: int
    attempted_at: Time | None
    next_attempt_at: Time | None
    status: int | None
    error: str | None


class Webhook(TypedDict):
    """`events` is null for all types. `deliveries` are the latest 20, newest first."""

    id: int
    url: Annotated[str, Field(examples=[_URL])]
    events: list[EventType] | None
    model: str | None
    created_at: Time
    deliveries: list[Delivery]


class NewWebhook(Webhook):
    """`secret` verifies the signature of each delivery. It is never shown again."""

    secret: str


class Attempt(TypedDict):
    """How one call to a receiver went. Any status from 200 to 299 counts as delivered."""

    delivered: bool
    status: int | None
    error: str | None
