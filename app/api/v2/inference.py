"""The routes of the Open Inference Protocol."""

import io
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from fastapi import Request, Response
from typing_extensions import TypedDict

from app.api.auth import ANY_KEY, PREDICT, READ
from app.api.dependencies import ContextDep, RequestContext, ServiceDep
from app.api.openapi import AS_TENSORS, TAKES_TENSORS
from app.api.routing import Name, as_response, new_router, path_parameter
from app.api.v2.inference_request import BINARY, JSON_LENGTH, InferenceResponse, decode_request, outputs_of
from app.api.v2.tensors import Datatype
from app.columns import ColumnType
from app.errors import Problem, UnsupportedMedia, quoted
from app.schemas.common import PageOptions
from app.services.idempotency import Reply
from app.services.models import models
from app.services.models.registry import Version
from app.services.runtime.context import Context
from app.services.runtime.dispatcher import MAX_INLINE_COMPRESSED_BYTES
from app.services.serving.micro_batch import submit
from app.services.serving.plain_tables import Columns
from app.services.serving.predictions import PREDICTIONS
from app.settings import Settings
from app.tabular.upload import decompressed

router = new_router("Open Inference Protocol")

MODEL = "/v2/models/{name}"
VERSION = MODEL + "/versions/{version}"

Number = Annotated[str, path_parameter("1")]

_JSON_LENGTH = JSON_LENGTH.lower().encode()
_DATATYPES: dict[ColumnType, Datatype] = {"number": "FP64", "text": "BYTES", "boolean": "BOOL", "datetime": "BYTES"}
_INFERS: dict[str, Any] = {"response_model": InferenceResponse, "responses": AS_TENSORS, "openapi_extra": TAKES_TENSORS}


class ServerMetadata(TypedDict):
    name: str
    version: str
    extensions: list[str]


class ServerLive(TypedDict):
    live: bool


class ServerReady(TypedDict):
    ready: bool


class ModelReady(TypedDict):
    name: str
    ready: bool


class TensorMetadata(TypedDict):
    name: str
    datatype: Datatype
    shape: list[int]


class ModelMetadata(TypedDict):
    """`inputs` are in the order that a single [rows, inputs] tensor has them."""

    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


def submit_inference(
    context: RequestContext, body: bytes | Path, name: str, version: str | None = None
) -> Awaitable[Reply]:
    service, ref = context.service, name if version is None else f"{name}:{version}"
    media_type = context.media_type()
    # tritonclient sends no Content-Type.
    if media_type not in ("", "application/json", BINARY):
        detail = f"This takes application/json or {BINARY}, not {quoted(media_type)}. Set the header Content-Type."
        raise UnsupportedMedia("unsupported_media_type", detail)
    encoding = context.header(b"content-encoding").strip().lower()
    decode = partial(decode_request, ref, context.header(_JSON_LENGTH), context.query(), context.idempotency_key(body))
    if isinstance(body, Path) or encoding:
        heavy = isinstance(body, Path) or len(body) > MAX_INLINE_COMPRESSED_BYTES
        return service.run_adaptive(heavy, _infer_off_loop, ref, body, encoding, decode)

    def predict(found: Version) -> Awaitable[Reply]:
        try:
            request = _decode_for(decode, body, service.settings, found)
        except Problem:
            # Another replica may have promoted a version that takes it, so it is judged by the newest.
            return service.run_adaptive(False, _infer_off_loop, ref, body, encoding, decode)
        return service.predict(request)

    async def look_up_and_predict() -> Reply:
        return await predict(await service.run(_recent, ref))

    # Only SQLite is near enough to be asked from the event loop.
    return predict(_recent(service.context, ref)) if service.context.database.embedded else look_up_and_predict()


def _infer_off_loop(context: Context, ref: str, body: bytes | Path, encoding: str, decode: Callable[..., Any]) -> Reply:
    """A large or compressed body is decoded where it holds up no other prediction."""
    version, settings = context.registry.resolve(ref), context.settings
    content = body.read_bytes() if isinstance(body, Path) else body
    with decompressed(io.BytesIO(content), encoding, "max_body_bytes", settings) as file:
        whole = file.read()
    reply: Reply = submit(context, PREDICTIONS, _decode_for(decode, whole, settings, version))
    return reply


def _decode_for(decode: Callable[..., Any], body: bytes, settings: Settings, version: Version) -> Any:
    """A matrix's order and the outputs are the version's, and another may be live by the time of the commit."""
    request, again = decode(version.model, body, settings), partial(_decode_for, decode, body, settings)
    request.table = Columns(request.table.cells, request.table.rows, version.key, again)
    return request


def _recent(context: Context, ref: str) -> Version:
    return context.registry.recent(ref)


def _metadata(context: Context, ref: str) -> ModelMetadata:
    found = context.registry.resolve(ref)
    versions = models.versions_of(context, found.name, PageOptions(limit=10_000, cursor=None))["items"]
    return {
        "name": found.name,
        "versions": [str(each["version"]) for each in versions if each["status"] == "ready"],
        "platform": f"aftercast_{found.model.outcome.family.name}",
        "inputs": [
            {"name": each.name, "datatype": _DATATYPES[each.type], "shape": [-1]} for each in found.model.inputs
        ],
        "outputs": [{"name": name, "datatype": kind, "shape": [-1]} for name, kind in outputs_of(found.model).items()],
    }


@router.get("/v2", dependencies=[READ])
async def read_server_metadata(request: Request) -> ServerMetadata:
    """The service's version, and the protocol's extensions that it has."""
    return {"name": "aftercast", "version": request.app.version, "extensions": ["binary_tensor_data"]}


@router.get("/v2/health/live", dependencies=[ANY_KEY])
async def check_server_live() -> ServerLive:
    """The process answers."""
    return {"live": True}


@router.get("/v2/health/ready", dependencies=[ANY_KEY])
async def check_server_ready(service: ServiceDep) -> ServerReady:
    """The database has just taken a write."""
    await service.check_ready()
    return {"ready": True}


@router.get(MODEL, dependencies=[READ])
async def read_model_metadata(name: Name, service: ServiceDep) -> ModelMetadata:
    """The live version's input and output tensors."""
    return await service.run(_metadata, name)


@router.get(VERSION, dependencies=[READ])
async def read_version_metadata(name: Name, version: Number, service: ServiceDep) -> ModelMetadata:
    """One version's input and output tensors."""
    return await service.run(_metadata, f"{name}:{version}")


@router.get(MODEL + "/ready", dependencies=[READ])
async def check_model_ready(name: Name, service: ServiceDep) -> ModelReady:
    """The model has a live version. If not, this is a 404 or a 409."""
    return {"name": (await service.run(_recent, name)).name, "ready": True}


@router.get(VERSION + "/ready", dependencies=[READ])
async def check_version_ready(name: Name, version: Number, service: ServiceDep) -> ModelReady:
    """The version has been fitted. If not, this is a 404 or a 409."""
    return {"name": (await service.run(_recent, f"{name}:{version}")).name, "ready": True}


@router.post(MODEL + "/infer", dependencies=[PREDICT], **_INFERS)
async def infer(name: Name, context: ContextDep) -> Response:
    """Predicts with the live version, and records each row like any other prediction."""
    return as_response(await submit_inference(context, await context.body(), name))


@router.post(VERSION + "/infer", dependencies=[PREDICT], **_INFERS)
async def infer_with_version(name: Name, version: Number, context: ContextDep) -> Response:
    """Predicts with one version, and records each row like any other prediction."""
    return as_response(await submit_inference(context, await context.body(), name, version))
