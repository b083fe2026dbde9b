"""The routes of events, webhooks and policies."""

from typing import Annotated

from fastapi import Path, Query

from app.api import webhook_sender
from app.api.auth import ADMIN, READ
from app.api.dependencies import ContextDep, ServiceDep
from app.api.model_keys import check_names, model_of
from app.api.routing import Name, new_router
from app.schemas.common import Page, PageOptions, named_page
from app.schemas.events import Event, EventOptions
from app.schemas.policies import Policy, PolicyRequest, PolicyStatus
from app.schemas.webhooks import Attempt, NewWebhook, Webhook, WebhookRequest
from app.services.automation import deliveries, events, policies, webhooks

router = new_router("Automation")

EventPage, WebhookPage = named_page("EventPage", Event), named_page("WebhookPage", Webhook)
WebhookId = Annotated[int, Path(ge=1, le=10**15, openapi_examples={"1": {"value": 1}})]


@router.get("/v1/events", dependencies=[READ], response_model=EventPage)
async def list_events(options: Annotated[EventOptions, Query()], context: ContextDep) -> Page[Event]:
    """What has happened, oldest first. To follow the log, pass the last `id` that you have seen as `cursor`."""
    check_names(context.caller, options.model)
    options = options.model_copy(update={"model": model_of(context.caller) or options.model})
    return await context.service.run(events.listing, options)


@router.post("/v1/webhooks", dependencies=[ADMIN], status_code=201)
async def create_webhook(body: WebhookRequest, service: ServiceDep) -> NewWebhook:
    """Sends each later event to a URL, signed as Standard Webhooks says, and tries again for a day."""
    await service.run(lambda _: webhook_sender.check_url(body.url))
    return await service.run(webhooks.create, body)


@router.get("/v1/webhooks", dependencies=[ADMIN], response_model=WebhookPage)
async def list_webhooks(options: Annotated[PageOptions, Query()], service: ServiceDep) -> Page[Webhook]:
    """The webhooks, each with its latest deliveries."""
    return await service.run(webhooks.listing, options)


@router.post("/v1/webhooks/{id}/test", dependencies=[ADMIN])
async def test_webhook(id: WebhookId, service: ServiceDep) -> Attempt:
    """Sends a test event of the type `webhook.test`, once, and says how the receiver took it."""
    return await deliveries.send_test(webhook_sender.post, await service.run(webhooks.find, id))


@router.delete("/v1/webhooks/{id}", dependencies=[ADMIN], status_code=204)
async def delete_webhook(id: WebhookId, service: ServiceDep) -> None:
    """Removes a webhook, with the deliveries that it still waits for."""
    await service.run(webhooks.delete, id)


@router.put("/v1/models/{name}/policy", dependencies=[ADMIN])
async def store_policy(name: Name, body: PolicyRequest, context: ContextDep) -> Policy:
    """Says what the service is to do for this model automatically. It takes effect within seconds."""
    return await context.service.run(policies.store, name, body, context.author(body.reason))


@router.get("/v1/models/{name}/policy", dependencies=[READ])
async def read_policy(name: Name, service: ServiceDep) -> Policy:
    """The model's policy. With none stored, it is the one that does nothing."""
    return await service.run(policies.read, name)


@router.get("/v1/models/{name}/policy/status", dependencies=[READ])
async def read_policy_status(name: Name, service: ServiceDep) -> PolicyStatus:
    """What the policy is doing: its challenger, how that fares, and when it will next refit."""
    return await service.run(policies.status, name)
