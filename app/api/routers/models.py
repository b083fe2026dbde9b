"""The routes of models and their versions."""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Annotated, Any

from fastapi import Body, Header, Query, Request, Response

from app.api.auth import ADMIN, PREDICT, READ
from app.api.dependencies import ContextDep, RequestContext, ServiceDep
from app.api.disconnect import while_connected
from app.api.model_keys import check_names, model_of
from app.api.openapi import AS_TABLES, IDEMPOTENCY_KEY
from app.api.routing import Name, Ref, as_table, new_router, prefers_async, table_format
from app.schemas.common import DeleteModelOptions, Page, PageOptions, named_page
from app.schemas.effects import Effects
from app.schemas.fits import FitRequest, RefitRequest
from app.schemas.models import Inverse, InverseRequest, Promotion, ReadyVersion, Residual, VersionReport, VersionState
from app.services.models import models, promotion

router = new_router("Models")

# For the OpenAPI document: FastAPI reads only the first of several lines.
Prefer = Annotated[str, Header(description="`respond-async` answers 202 at once, with a `Location` to watch.")]

VersionPage, ResidualPage = named_page("VersionPage", VersionReport), named_page("ResidualPage", Residual)

_FITS: dict[str, Any] = {
    "status_code": 201,
    "responses": {202: {"model": VersionState, "description": "The fit goes on in the background."}},
    "openapi_extra": {"parameters": [IDEMPOTENCY_KEY]},
}


async def _fit(
    request: Request,
    response: Response,
    context: RequestContext,
    fit: Callable[..., Coroutine[Any, Any, VersionReport]],
) -> VersionReport:
    """A fit with a key goes on when its caller has gone, as a retry will want its result."""
    key, background = context.idempotency_key(await request.body()), prefers_async(context)
    fitting = fit(key, background)
    version = await (fitting if key or background else while_connected(request, fitting))
    response.status_code = 202 if version["status"] == "fitting" else 201
    response.headers["location"] = f"{context.root_path}/v1/models/{version['name']}:{version['version']}"
    return version


@router.post("/v1/models", dependencies=[ADMIN], **_FITS)
async def fit_model(
    body: FitRequest, request: Request, response: Response, context: ContextDep, prefer: Prefer = ""
) -> VersionReport:
    """Fits the next version of `name`, or registers a known equation."""
    check_names(context.caller, body.name, dataset=body.dataset)
    return await _fit(
        request, response, context, partial(context.service.fit, body, author=context.author(body.reason))
    )


@router.post("/v1/models/{ref}/refit", dependencies=[ADMIN], **_FITS)
async def refit_model(
    ref: Ref,
    request: Request,
    response: Response,
    context: ContextDep,
    body: Annotated[RefitRequest | None, Body()] = None,
    prefer: Prefer = "",
) -> VersionReport:
    """Fits this version's formula, or searches again, on its dataset plus the recorded rows that have an actual."""
    body = body or RefitRequest()
    check_names(context.caller, dataset=body.dataset)
    refit = partial(context.service.refit, ref, body, author=context.author(body.reason))
    return await _fit(request, response, context, refit)


@router.get("/v1/models", dependencies=[READ], response_model=VersionPage)
async def list_models(options: Annotated[PageOptions, Query()], context: ContextDep) -> Page[VersionReport]:
    """Each model's live version, by name."""
    return await context.service.run(models.listing, options, model_of(context.caller))


@router.get("/v1/models/{ref}", dependencies=[READ])
async def describe_model(ref: Ref, service: ServiceDep) -> VersionReport:
    """One version: its inputs, coefficients, fit and warnings, or how far its fit has come."""
    return await service.run(models.describe, ref)


@router.get("/v1/models/{name}/versions", dependencies=[READ], response_model=VersionPage)
async def list_versions(
    name: Name, options: Annotated[PageOptions, Query()], service: ServiceDep
) -> Page[VersionReport]:
    """A model's versions, oldest first."""
    return await service.run(models.versions_of, name, options)


@router.put("/v1/models/{name}/live", dependencies=[ADMIN], response_model=ReadyVersion)
async def promote_version(name: Name, body: Promotion, context: ContextDep) -> VersionReport:
    """Promotes a version, or rolls back to one. One that would refuse recent traffic needs `force`."""
    return await context.service.run(promotion.promote, name, body.version, body.force, context.author(body.reason))


@router.get("/v1/models/{ref}/residuals", dependencies=[READ], response_model=ResidualPage, responses=AS_TABLES)
async def read_residuals(
    ref: Ref, options: Annotated[PageOptions, Query()], context: ContextDep
) -> Page[Residual] | Response:
    """The training rows that were used, in order. All of them as CSV or Parquet on `Accept`."""
    if file_format := table_format(context):
        return as_table(file_format, await context.service.run(models.export_residuals, ref))
    return await context.service.run(models.residuals, ref, options)


@router.get("/v1/models/{ref}/effects", dependencies=[READ])
async def read_effects(ref: Ref, service: ServiceDep) -> Effects:
    """What each term does: its curve, levels or surface, the most important first."""
    return await service.run(models.effects, ref)


@router.post("/v1/models/{ref}/inverse", dependencies=[PREDICT])
async def invert_model(ref: Ref, body: InverseRequest, service: ServiceDep) -> Inverse:
    """Runs the model in reverse: which value of one input gives the target."""
    return await service.run(models.inverse, ref, body)


@router.delete("/v1/models/{ref}", dependencies=[ADMIN], status_code=204)
async def delete_model(ref: Ref, options: Annotated[DeleteModelOptions, Query()], context: ContextDep) -> None:
    """Deletes a version, or with a bare name the whole model. `force` deletes recorded predictions with it."""
    await context.service.run(models.delete, ref, options.force, context.author(options.reason))
