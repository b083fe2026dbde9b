"""The parts of the OpenAPI document that FastAPI can't see: tables, tensors, their options, problems and keys."""

import json
from collections.abc import Iterable
from functools import cache
from http import HTTPStatus
from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.routing import APIRoute, iter_route_contexts
from pydantic import BaseModel, TypeAdapter

from app.api.auth import required_scopes
from app.api.problems import MEDIA_TYPE, ProblemDocument
from app.api.replies import TABLE_TYPES
from app.api.v2.inference_request import BINARY, JSON_LENGTH, OPTIONS, InferenceRequest
from app.schemas.metrics import ScoresRequest
from app.schemas.predictions import ActualOptions, PredictionOptions
from app.schemas.reading import ReadOptions
from app.tabular.upload import MEDIA_TYPES, MULTIPART

Schema = dict[str, Any]

_SCHEMAS = "#/components/schemas/"
_FILE = {"type": "string", "format": "binary"}
_SALES = [(1180, "north", 321900), (2570, "south", 538000), (770, "north", 210000), (1960, "south", 424000)]
# The JSON body of each kind of table: its options, and example rows.
_TABLES: dict[str, tuple[type[BaseModel], list[Schema]]] = {
    "DatasetTable": (ReadOptions, [dict(zip(("sqft", "region", "price"), row, strict=True)) for row in _SALES]),
    "PredictionTable": (PredictionOptions, [{"id": "order-17", "sqft": 2640, "region": "north"}]),
    "ActualTable": (ActualOptions, [{"id": "order-17", "actual": 702000}]),
}
_TENSORS = [
    {"name": "sqft", "shape": [1], "datatype": "FP64", "data": [2640]},
    {"name": "region", "shape": [1], "datatype": "BYTES", "data": ["north"]},
]
_ROW = {"type": "object", "description": "Values by column name.", "additionalProperties": True}
_COLUMNS = {
    "type": "object",
    "description": "For each column's name, its values.",
    "additionalProperties": {"type": "array", "items": {}},
}

_PROBLEMS = {
    401: ("key_required", "A key is needed, or the one given is unknown or revoked."),
    403: ("scope_required", "The key lacks the scope, or with no keys the caller is not on this machine."),
    404: ("unknown_model", "The name is unknown."),
    408: ("broken_off", "The body stopped coming."),
    409: ("not_ready", "The request clashes with what is stored."),
    413: ("too_large", "The body is past a limit."),
    415: ("unsupported_media_type", "The media type or the encoding is unknown."),
    422: ("bad_options", "The input is bad. Nothing was stored."),
    503: ("overloaded", "The service is overloaded or has lost its database."),
}
_REPLY_HEADERS = {
    "202": {"Location": {"description": "Where the version's `status` is.", "schema": {"type": "string"}}},
    "401": {"WWW-Authenticate": {"description": "`Bearer`.", "schema": {"type": "string"}}},
    "503": {"Retry-After": {"description": "Seconds to wait.", "schema": {"type": "integer"}}},
}

IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "For 24 hours, a retry with the same key gets the first reply and does nothing again.",
    "schema": {"type": "string", "minLength": 1, "maxLength": 255},
}
_ENCODING = {
    "name": "Content-Encoding",
    "in": "header",
    "description": "`gzip` or `deflate`, where you have compressed the body.",
    "schema": {"type": "string"},
}
_JSON_LENGTH = {
    "description": "With binary tensors: how many bytes of JSON come before them.",
    "schema": {"type": "integer", "minimum": 0},
}

AS_TABLES: dict[int | str, Schema] = {
    200: {"content": {media_type.partition(";")[0]: {"schema": _FILE} for media_type in TABLE_TYPES.values()}}
}
AS_TENSORS: dict[int | str, Schema] = {
    200: {"content": {BINARY: {"schema": _FILE}}, "headers": {JSON_LENGTH: _JSON_LENGTH}}
}


def _reference(name: str) -> Schema:
    return {"$ref": _SCHEMAS + name}


@cache
def _options(table: str) -> dict[str, Schema]:
    """Without defaults: a client sends each one that it is told of, and in the query it would contradict the body."""
    options: dict[str, Schema] = _TABLES[table][0].model_json_schema()["properties"]
    for option in options.values():
        del option["title"]
        if (default := option.pop("default", None)) not in (None, []):
            option["description"] += f" Default: `{default if isinstance(default, str) else json.dumps(default)}`."
    return options


def _in_query(table: str, names: Iterable[str]) -> list[Schema]:
    found = [(name, _options(table)[name]) for name in names]
    return [{"name": name, "in": "query", "schema": each, "description": each["description"]} for name, each in found]


TAKES_TENSORS = {
    "requestBody": {
        "required": True,
        "content": {"application/json": {"schema": _reference("InferenceRequest")}, BINARY: {"schema": _FILE}},
    },
    "parameters": [
        *_in_query("PredictionTable", OPTIONS),
        {"name": JSON_LENGTH, "in": "header", **_JSON_LENGTH},
        IDEMPOTENCY_KEY,
        _ENCODING,
    ],
}


def takes_table(name: str, *headers: Schema) -> Schema:
    """A route's `openapi_extra`, for a body that is a table with the options of `_TABLES[name]`."""
    example = _TABLES[name][1]
    content: Schema = {media_type: {"schema": _FILE} for media_type in MEDIA_TYPES}
    content["application/json"] = {"schema": _reference(name)}
    content["application/x-ndjson"]["example"] = "\n".join(map(json.dumps, example))
    lines = [example[0], *(row.values() for row in example)]
    for media_type, separator in (("text/csv", ","), ("text/tab-separated-values", "\t")):
        content[media_type]["example"] = "\n".join(separator.join(map(str, line)) for line in lines)
    content[MULTIPART] = {"schema": _reference("TableForm")}
    parameters = [*_in_query(name, _options(name)), *headers, _ENCODING]
    return {"requestBody": {"required": True, "content": content}, "parameters": parameters}


def takes_json(name: str) -> Schema:
    """A route's `openapi_extra`, for a JSON body that the route reads itself."""
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": _reference(name)}}}}


def document(app: FastAPI) -> Schema:
    """FastAPI's document, with the schemas of raw bodies, and each operation's problems."""
    whole = FastAPI.openapi(app)
    schemas = whole["components"]["schemas"]
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    schemas |= {name: schema | {"title": name} for name, schema in _raw_body_schemas().items()}
    for each in iter_route_contexts(app.routes):
        if isinstance(route := each.original_route, APIRoute) and each.include_in_schema:
            for method in each.methods or ():
                _complete(whole["paths"][each.path_format][method.lower()], route)
    return whole


def _raw_body_schemas() -> Schema:
    schemas: Schema = msgspec.json.schema_components([InferenceRequest], ref_template=_SCHEMAS + "{name}")[1]
    data = "The values, row by row, flat or nested. Left out where the tensor goes as binary data."
    schemas["InputTensor"]["properties"]["data"] = {"type": "array", "items": {}, "description": data}
    schemas["InferenceRequest"]["examples"] = [{"inputs": _TENSORS}]
    for shape in (ProblemDocument, ScoresRequest):
        schema = TypeAdapter(shape).json_schema(ref_template=_SCHEMAS + "{model}")
        schemas |= schema.pop("$defs", {}) | {shape.__name__: schema}
    form = {"type": "object", "description": "A file, told by its extension.", "required": ["file"]}
    schemas |= {"Row": _ROW, "Columns": _COLUMNS, "TableForm": form | {"properties": {"file": _FILE}}}
    table = {"rows": {"type": "array", "items": _reference("Row")}, "columns": _reference("Columns")}
    for name, (_, example) in _TABLES.items():
        schemas[name] = {
            "type": "object",
            "description": "A table as `rows` or as `columns`, with options beside it. A bare list of rows works too.",
            "properties": table | _options(name),
            "examples": [{"rows": example}],
            "additionalProperties": False,
        }
    return schemas


def _complete(operation: Schema, route: APIRoute) -> None:
    for parameter in operation.get("parameters", ()):
        if parameter["in"] == "query":
            # A query holds neither null nor an object.
            schema = dict(parameter["schema"])
            choices = [each for each in schema.pop("anyOf", ()) if each.get("type") not in ("null", "object")]
            parameter["schema"] = schema | ({"anyOf": choices} if len(choices) > 1 else next(iter(choices), {}))
    statuses = {403, 422, 503}
    if (scopes := required_scopes(route)) is not None:
        operation["security"].append({})
        key = " and ".join(f"a key with the scope `{scope}`" for scope in scopes) or "any key"
        operation["description"] = f"{route.description}\n\nOnce a key has been made, this needs {key}."
        statuses |= {401, 404, 409} if "{" in route.path or "requestBody" in operation else {401}
    if "requestBody" in operation:
        statuses |= {408, 413, 415}
    replies = operation["responses"]
    for status in statuses:
        code, meaning = _PROBLEMS[status]
        example = {"title": HTTPStatus(status).phrase, "status": status, "code": code, "detail": meaning}
        content = {MEDIA_TYPE: {"schema": _reference("ProblemDocument"), "example": example}}
        replies[str(status)] = {"description": meaning, "content": content}
    for key in replies.keys() & _REPLY_HEADERS.keys():
        replies[key]["headers"] = _REPLY_HEADERS[key]
    operation["responses"] = dict(sorted(replies.items()))
