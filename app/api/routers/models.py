"""The routes of models and their versions."""

from typing import Annotated, Any

from fastapi import Body, Header, Query, Request, Response

from app.api.dependencies import RequestContext, TheCall, TheService
from app.api.openapi import AS_TABLES, IDEMPOTENCY_KEY
from app.api.routing import Name, Ref, as_json, as_table, new_router, table_format
from app.schemas.common import DeleteOptions, Page, PageOptions
from app.schemas.fits import FitRequest, RefitRequest
from app.schemas.models import Inverse, InverseRequest, Promotion, ReadyVersion, Residual, VersionReport, VersionState
from app.services.models import models

router = new_router("Models")

Prefer = Annotated[str, Header(description="`respond-async` answers 202 at once, with a `Location` to watch.")]

_FITS: dict[str, Any] = {
    "status_code": 201,
    "response_model": ReadyVersion,
    "responses": {202: {"model": VersionState, "description": "The fit goes on in the background."}},
    "openapi_extra": {"parameters": [IDEMPOTENCY_KEY]},
}


def _accepted(call: RequestContext, version: VersionReport) -> Response:
    response = as_json(version)
    response.status_code = 202 if version["status"] == "fitting" else 201
    response.headers["location"] = f"{call.scope['root_path']}/v1/models/{version['name']}:{version['version']}"
    return response


@router.post("/v1/models", **_FITS)
async def fit_model(wanted: FitRequest, request: Request, call: TheCall, prefer: Prefer = "") -> Response:
    """Fits the next version of `name`, or registers a known equation."""
    retry = call.retry(await request.body())
    return _accepted(call, await call.service.fit(wanted, retry, "respond-async" in prefer.lower()))


@router.post("/v1/models/{ref}/refit", **_FITS)
async def refit_model(
    ref: Ref,
    request: Request,
    call: TheCall,
    wanted: Annotated[RefitRequest | None, Body()] = None,
    prefer: Prefer = "",
) -> Response:
    """Fits the next version with this one's formula, on its dataset plus the recorded rows that have an actual."""
    retry = call.retry(await request.body())
    return _accepted(
        call, await call.service.refit(ref, wanted or RefitRequest(), retry, "respond-async" in prefer.lower())
    )


@router.get("/v1/models", response_model=Page[VersionReport])
async def list_models(options: Annotated[PageOptions, Query()], service: TheService) -> Response:
    """Each model's live version, by name."""
    return as_json(await service.run(models.listing, options))


@router.get("/v1/models/{ref}", response_model=VersionReport)
async def describe_model(ref: Ref, service: TheService) -> Response:
    """One version: its inputs, coefficients, fit and warnings, or how far its fit has come."""
    return as_json(await service.run(models.describe, ref))


@router.get("/v1/models/{name}/versions", response_model=Page[VersionReport])
async def list_versions(name: Name, options: Annotated[PageOptions, Query()], service: TheService) -> Response:
    """A model's versions, oldest first."""
    return as_json(await service.run(models.versions_of, name, options))


@router.put("/v1/models/{name}/live", response_model=ReadyVersion)
async def promote_version(name: Name, wanted: Promotion, service: TheService) -> Response:
    """Promotes a version, or rolls back to one."""
    return as_json(await service.run(models.promote, name, wanted.version))


@router.get("/v1/models/{ref}/residuals", response_model=Page[Residual], responses=AS_TABLES)
async def read_residuals(ref: Ref, options: Annotated[PageOptions, Query()], call: TheCall) -> Response:
    """The training rows that were used, in order. All of them as CSV or Parquet on `Accept`."""
    if chosen := table_format(call):
        return as_table(chosen, await call.service.run(models.export_residuals, ref))
    return as_json(await call.service.run(models.residuals, ref, options))


@router.post("/v1/models/{ref}/inverse", response_model=Inverse)
async def invert_model(ref: Ref, wanted: InverseRequest, service: TheService) -> Response:
    """Runs the model in reverse: which value of one input gives the target."""
    return as_json(await service.run(models.inverse, ref, wanted))


@router.delete("/v1/models/{ref}", status_code=204)
async def delete_model(ref: Ref, options: Annotated[DeleteOptions, Query()], service: TheService) -> None:
    """Deletes a version, or with a bare name the whole model. `force` deletes recorded predictions with it."""
    await service.run(models.delete, ref, options.force)
