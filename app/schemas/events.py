"""Events: what happened to a model or a key, who did it, and why."""

from typing import Annotated, Any

from pydantic import Field
from typing_extensions import TypedDict

from app.schemas.common import Moment, Name, PageOptions, Time
from app.schemas.plain import EventType


class EventOptions(PageOptions):
    model: Name | None = Field(None, description="Only this model's. It may have been deleted.")
    type: EventType | None = Field(None, description="Only those of this type.")
    since: Moment | None = Field(None, description="From this time on. With no offset it is UTC.")


class Event(TypedDict):
    """`actor` is the key's name, `policy`, or null for what the service observed. An `id` also serves as a `cursor`."""

    id: int
    type: EventType
    at: Time
    model: str | None
    version: int | None
    actor: str | None
    reason: str | None
    text: Annotated[str, Field(examples=["houses:2 is live, in place of version 1."])]
    data: Annotated[dict[str, Any], Field(examples=[{"previous": 1}])]
