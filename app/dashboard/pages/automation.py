"""The pages of events, webhooks and a model's policy."""

from functools import partial
from typing import Annotated

from fastapi import Path, Response

from app.api import webhook_sender
from app.api.auth import ADMIN, READ
from app.api.dependencies import ContextDep, RequestContext
from app.dashboard.formatting import cell
from app.dashboard.forms import Filled, PostedForm, QueryForm
from app.dashboard.pages.reports import VersionDep
from app.dashboard.rendering import new_router, page, redirect
from app.errors import Invalid
from app.schemas.common import PageOptions, parse_options
from app.schemas.events import EventOptions
from app.schemas.policies import AlarmPolicy, PolicyRequest, RefitPolicy
from app.schemas.webhooks import NewWebhook, WebhookRequest
from app.services.automation import deliveries, events, policies, webhooks

router = new_router()

EVENTS_SHOWN, WEBHOOKS_SHOWN = 50, 20

WebhookId = Annotated[int, Path(ge=1, le=10**15)]


@router.get("/ui/events", dependencies=[READ])
async def events_page(fields: QueryForm, context: ContextDep) -> Response:
    return await _events(context, fields.filled())


@router.get("/ui/models/{ref}/events", dependencies=[READ])
async def model_events_page(model: VersionDep, fields: QueryForm, context: ContextDep) -> Response:
    return await _events(context, fields.filled() | {"model": model["name"]}, model=model)


async def _events(context: RequestContext, form: Filled, **values: object) -> Response:
    try:
        options = parse_options(EventOptions, form | {"limit": EVENTS_SHOWN})
        found = await context.service.run(partial(events.listing, newest_first=True), options)
    except Invalid as problem:
        return await page(context, "events.html", problem, form=form, **values)
    return await page(context, "events.html", form=form, found=found, **values)


@router.get("/ui/webhooks", dependencies=[ADMIN])
async def webhooks_page(context: ContextDep, cursor: str | None = None) -> Response:
    return await _webhooks(context, cursor)


@router.post("/ui/webhooks", dependencies=[ADMIN])
async def create_webhook(fields: PostedForm, context: ContextDep) -> Response:
    """The reply is the one page that shows the secret."""
    request = parse_options(WebhookRequest, fields.options() | {"events": fields.each("events") or None})
    await context.service.run(lambda _: webhook_sender.check_url(request.url))
    created = await context.service.run(webhooks.create, request, fields.idempotency_key(context))
    return await _webhooks(context, None, created)


@router.post("/ui/webhooks/{id}/test", dependencies=[ADMIN])
async def test_webhook(id: WebhookId, context: ContextDep) -> Response:
    attempt = await deliveries.send_test(webhook_sender.post, await context.service.run(webhooks.find, id))
    return await page(context, "test_event.html", id=id, attempt=attempt)


@router.post("/ui/webhooks/{id}/delete", dependencies=[ADMIN])
async def delete_webhook(id: WebhookId, context: ContextDep) -> Response:
    await context.service.run(webhooks.delete, id)
    return redirect(context, "/ui/webhooks", "The webhook is deleted.")


async def _webhooks(context: RequestContext, cursor: str | None, created: NewWebhook | None = None) -> Response:
    found = await context.service.run(webhooks.listing, PageOptions(limit=WEBHOOKS_SHOWN, cursor=cursor))
    return await page(context, "webhooks.html", found=found, created=created)


@router.get("/ui/models/{ref}/policy", dependencies=[READ])
async def policy_page(model: VersionDep, context: ContextDep) -> Response:
    policy = await context.service.run(policies.read, model["name"])
    status = await context.service.run(policies.status, model["name"])
    stored = policy.model_dump(exclude_defaults=True)
    flat = stored.pop("refit", {}) | stored.pop("alarm", {}) | stored
    form = {name: cell(value) for name, value in flat.items()}
    return await page(context, "policy.html", model=model, policy=policy, status=status, form=form)


@router.post("/ui/models/{ref}/policy", dependencies=[ADMIN])
async def store_policy(ref: str, model: VersionDep, fields: PostedForm, context: ContextDep) -> Response:
    form = fields.options()
    if isinstance(rows := form.get("min_rows"), float) and rows.is_integer():
        form["min_rows"] = int(rows)
    parts = {
        name: parse_options(shape, given)
        for name, shape in (("refit", RefitPolicy), ("alarm", AlarmPolicy))
        if (given := {field: form.pop(field) for field in shape.model_fields if field in form})
    }
    request = parse_options(PolicyRequest, form | parts)
    await context.service.run(policies.store, model["name"], request, context.author(request.reason))
    return redirect(context, f"/ui/models/{ref}/policy", "The policy is saved, and takes effect within seconds.")
