"""The parts of the OpenAPI document that FastAPI can't see: tables, their options, problems and keys."""

from collections.abc import Sequence
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel, TypeAdapter

from app.api.access import needs_no_key
from app.api.problems import MEDIA_TYPE, ProblemDocument
from app.api.routing import TABLE_TYPES
from app.services.options import ActualOptions, PredictionOptions, ScoresRequest
from app.tabular.options import ReadOptions
from app.tabular.upload import MEDIA_TYPES, MULTIPART

Schema = dict[str, Any]

_SCHEMAS = "#/components/schemas/"
_FILE = {"type": "string", "format": "binary"}
_ROWS = {"type": "array", "items": {"type": "object", "additionalProperties": True}}
_COLUMNS = {"type": "object", "additionalProperties": {"type": "array", "items": {}}}
_TABLES: dict[str, type[BaseModel]] = {
    "DatasetTable": ReadOptions,
    "PredictionTable": PredictionOptions,
    "ActualTable": ActualOptions,
}

_PROBLEMS = {
    401: ("key_required", "A key is needed, or the one given is unknown or revoked."),
    403: ("scope_required", "The key lacks the scope, or with no keys the caller is not on this machine."),
    404: ("unknown_model", "The name is unknown."),
    409: ("not_ready", "The request clashes with what is stored."),
    413: ("too_large", "The body is past a limit."),
    415: ("unsupported_media_type", "The media type is unknown."),
    422: ("bad_options", "The input is bad. Nothing was stored."),
    503: ("overloaded", "The service is overloaded or has lost its database. See `Retry-After`."),
}

IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "For 24 hours, a retry with the same key gets the first reply and does nothing again.",
    "schema": {"type": "string", "minLength": 1, "maxLength": 255},
}

AS_TABLES: dict[int | str, Schema] = {
    200: {"content": {media_type.partition(";")[0]: {"schema": _FILE} for media_type in TABLE_TYPES.values()}}
}


def takes_table(name: str, example: Sequence[Schema], *headers: Schema) -> Schema:
    """A route's `openapi_extra`, for a body that is a table with the options of `_TABLES[name]`."""
    content: Schema = {media_type: {"schema": _FILE} for media_type in MEDIA_TYPES}
    content["application/json"] = {"schema": {"$ref": _SCHEMAS + name}, "example": {"rows": example}}
    content["text/csv"]["example"] = "\n".join(
        ",".join(map(str, row)) for row in [example[0], *map(dict.values, example)]
    )
    content[MULTIPART] = {"schema": {"type": "object", "properties": {"file": _FILE}, "required": ["file"]}}
    options = [{"name": option, "in": "query", "$options": name} for option in _TABLES[name].model_fields]
    return {"requestBody": {"required": True, "content": content}, "parameters": [*options, *headers]}


def takes_json(name: str) -> Schema:
    """A route's `openapi_extra`, for a JSON body that the route reads itself."""
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": {"$ref": _SCHEMAS + name}}}}}


def document(app: FastAPI) -> Schema:
    """Built on first use, as it takes longer than all the rest of the start."""
    whole = get_openapi(title=app.title, version=app.version, description=app.description, routes=app.routes)
    schemas = whole["components"]["schemas"]
    for shape in (ProblemDocument, ScoresRequest):
        schema = TypeAdapter(shape).json_schema(ref_template=_SCHEMAS + "{model}")
        schemas |= schema.pop("$defs", {}) | {shape.__name__: schema}
    for name, options in _TABLES.items():
        schemas[name] = {
            "type": "object",
            "description": "A table as `rows` or as `columns`, with options beside it. A bare list of rows works too.",
            "properties": {"rows": _ROWS, "columns": _COLUMNS, **options.model_json_schema()["properties"]},
            "additionalProperties": False,
        }
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    whole["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in whole["paths"].items():
        for operation in operations.values():
            _complete(path, operation, schemas)
    return whole


def _complete(path: str, operation: Schema, schemas: Schema) -> None:
    for parameter in operation.get("parameters", ()):
        if table := parameter.pop("$options", None):
            parameter["schema"] = schemas[table]["properties"][parameter["name"]]
            parameter["description"] = parameter["schema"].get("description", "")
    statuses = {403, 422, 503}
    if not needs_no_key(path):
        operation["security"] = [{"key": []}, {}]
        statuses |= {401, 404, 409} if "{" in path or "requestBody" in operation else {401}
    if "requestBody" in operation:
        statuses |= {413, 415}
    for status in sorted(statuses):
        code, meaning = _PROBLEMS[status]
        example = {"title": "Refused", "status": status, "code": code, "detail": meaning}
        content = {MEDIA_TYPE: {"schema": {"$ref": _SCHEMAS + "ProblemDocument"}, "example": example}}
        operation["responses"][str(status)] = {"description": meaning, "content": content}
