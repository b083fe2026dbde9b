"""The routes of events, webhooks and policies."""

from typing import Annotated

from fastapi import Query

from app.api.auth import READ
from app.api.dependencies import ServiceDep
from app.api.routing import new_router
from app.schemas.common import Page, named_page
from app.schemas.events import Event, EventOptions
from app.services.automation import events

router = new_router("Automation")

EventPage = named_page("EventPage", Event)


@router.get("/v1/events", dependencies=[READ], response_model=EventPage)
async def list_events(options: Annotated[EventOptions, Query()], service: ServiceDep) -> Page[Event]:
    """What has happened, oldest first. To follow the log, pass the last `id` that you have seen as `cursor`."""
    return await service.run(events.listing, options)
