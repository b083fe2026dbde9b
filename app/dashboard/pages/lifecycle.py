"""Promoting a version, cancelling its fit, and deleting it or its model."""

from fastapi import Response

from app.api.auth import ADMIN
from app.api.dependencies import ContextDep, RequestContext
from app.dashboard.forms import PostedForm
from app.dashboard.pages.reports import VersionDep, describe_version
from app.dashboard.rendering import new_router, redirect
from app.errors import Conflict, NotFound
from app.schemas.common import DeleteModelOptions, parse_options
from app.schemas.models import Promotion
from app.services.models import models, promotion

router = new_router()


@router.post("/ui/models/{ref}/promote", dependencies=[ADMIN])
async def promote_version(model: VersionDep, fields: PostedForm, context: ContextDep) -> Response:
    name, request = model["name"], parse_options(Promotion, fields.filled() | {"version": model["version"]})
    await context.service.run(promotion.promote, name, request.version, request.force, context.author(request.reason))
    return redirect(context, f"/ui/models/{name}/versions", f"{name}:{request.version} is now live.")


@router.post("/ui/models/{ref}/cancel", dependencies=[ADMIN])
async def cancel_fit(model: VersionDep, context: ContextDep) -> Response:
    """Stops a fit, or clears away one that failed."""
    version = f"{model['name']}:{model['version']}"
    if model["status"] == "ready":
        raise Conflict("already_fitted", f"{version} was fitted before it could be cancelled, and has been kept.")
    await context.service.run(models.delete, version, False, context.author())
    done = "cancelled" if model["status"] == "fitting" else "removed"
    return await _after_deleting(context, model["name"], f"The fit of {version} was {done}.")


@router.post("/ui/models/{ref}/delete", dependencies=[ADMIN])
async def delete_model(ref: str, fields: PostedForm, context: ContextDep) -> Response:
    """A version, or with a bare name the whole model."""
    options = parse_options(DeleteModelOptions, fields.filled())
    await context.service.run(models.delete, ref, options.force, context.author(options.reason))
    return await _after_deleting(context, ref.partition(":")[0], f"{ref} was deleted.")


async def _after_deleting(context: RequestContext, name: str, flash: str) -> Response:
    try:
        await describe_version(context, name)
    except NotFound:
        return redirect(context, "/", flash)
    return redirect(context, f"/ui/models/{name}/versions", flash)
