"""The parts of the OpenAPI document that FastAPI can't see: tables, tensors, their options, problems and keys."""

import json
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel, TypeAdapter

from app.api.auth import needed_scope, needs_no_key
from app.api.problems import MEDIA_TYPE, ProblemDocument
from app.api.routing import TABLE_TYPES
from app.api.v2.inference_request import BINARY, JSON_LENGTH, OPTIONS, InferenceRequest
from app.schemas.examples import EXAMPLES
from app.schemas.metrics import ScoresRequest
from app.schemas.predictions import ActualOptions, PredictionOptions
from app.schemas.reading import ReadOptions
from app.tabular.upload import MEDIA_TYPES, MULTIPART

Schema = dict[str, Any]

_SCHEMAS = "#/components/schemas/"
_FILE = {"type": "string", "format": "binary"}
_TABLES: dict[str, type[BaseModel]] = {
    "DatasetTable": ReadOptions,
    "PredictionTable": PredictionOptions,
    "ActualTable": ActualOptions,
}
_ROW = {"type": "object", "description": "Values by column name.", "additionalProperties": True}
_COLUMNS = {
    "type": "object",
    "description": "For each column's name, its values.",
    "additionalProperties": {"type": "array", "items": {}},
}
# Generated clients name their classes after the schemas, and pydantic's names for generic types read badly.
_RENAMED = {
    "Page_DatasetReport_": "DatasetPage",
    "Page_Entry_": "LedgerPage",
    "Page_Residual_": "ResidualPage",
    "Page_Union_ReadyVersion__VersionState__": "VersionPage",
    "Page_dict_str__Any__": "RowPage",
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
_GZIP = {
    "name": "Content-Encoding",
    "in": "header",
    "description": "`gzip`, where you have packed the body.",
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


def _in_query(table: str, options: Sequence[str]) -> list[Schema]:
    """Placeholders, which `document` fills."""
    return [{"name": option, "in": "query", "$options": table} for option in options]


TAKES_TENSORS = {
    "requestBody": {
        "required": True,
        "content": {"application/json": {"schema": _reference("InferenceRequest")}, BINARY: {"schema": _FILE}},
    },
    "parameters": [
        *_in_query("PredictionTable", OPTIONS),
        {"name": JSON_LENGTH, "in": "header", **_JSON_LENGTH},
        IDEMPOTENCY_KEY,
        _GZIP,
    ],
}


def takes_table(name: str, example: Sequence[Schema], *headers: Schema) -> Schema:
    """A route's `openapi_extra`, for a body that is a table with the options of `_TABLES[name]`."""
    content: Schema = {media_type: {"schema": _FILE} for media_type in MEDIA_TYPES}
    content["application/json"] = {"schema": _reference(name), "example": {"rows": example}}
    content["application/x-ndjson"]["example"] = "\n".join(map(json.dumps, example))
    lines = [example[0], *(row.values() for row in example)]
    for media_type, separator in (("text/csv", ","), ("text/tab-separated-values", "\t")):
        content[media_type]["example"] = "\n".join(separator.join(map(str, line)) for line in lines)
    content[MULTIPART] = {"schema": _reference("TableForm")}
    parameters = [*_in_query(name, list(_TABLES[name].model_fields)), *headers, _GZIP]
    return {"requestBody": {"required": True, "content": content}, "parameters": parameters}


def takes_json(name: str) -> Schema:
    """A route's `openapi_extra`, for a JSON body that the route reads itself."""
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": _reference(name)}}}}


def document(app: FastAPI) -> Schema:
    """Built on first use, as it takes longer than all the rest of the start."""
    text = json.dumps(get_openapi(title=app.title, version=app.version, description=app.description, routes=app.routes))
    for ugly, name in _RENAMED.items():
        text = text.replace(ugly, name)
    whole: Schema = json.loads(text)
    schemas = whole["components"]["schemas"]
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    schemas |= _unseen_schemas()
    for name, schema in schemas.items():
        schema["title"] = name
    for name, example in EXAMPLES.items():
        schemas[name]["examples"] = [example]
    whole["components"]["securitySchemes"] = {
        "key": {"type": "http", "scheme": "bearer", "description": "From `aftercast keys create`."}
    }
    for path, operations in whole["paths"].items():
        for method, operation in operations.items():
            _complete_parameters(path, operation, schemas)
            _complete_replies(path, method.upper(), operation)
    return whole


def _unseen_schemas() -> Schema:
    """Of what the routes read and write themselves."""
    schemas: Schema = msgspec.json.schema_components([InferenceRequest], ref_template=_SCHEMAS + "{name}")[1]
    schemas["InputTensor"]["properties"]["data"] = {
        "type": "array",
        "items": {},
        "description": "The values, row by row, flat or nested. Left out where the tensor goes as binary data.",
    }
    for shape in (ProblemDocument, ScoresRequest):
        schema = TypeAdapter(shape).json_schema(ref_template=_SCHEMAS + "{model}")
        schemas |= schema.pop("$defs", {}) | {shape.__name__: schema}
    form = {"type": "object", "description": "A file, told by its extension.", "required": ["file"]}
    schemas |= {"Row": dict(_ROW), "Columns": dict(_COLUMNS), "TableForm": form | {"properties": {"file": _FILE}}}
    table = {"rows": {"type": "array", "items": _reference("Row")}, "columns": _reference("Columns")}
    for name, options in _TABLES.items():
        properties = options.model_json_schema()["properties"]
        schemas[name] = {
            "type": "object",
            "description": "A table as `rows` or as `columns`, with options beside it. A bare list of rows works too.",
            "properties": table | {option: _without_default(schema) for option, schema in properties.items()},
            "additionalProperties": False,
        }
    return schemas


def _without_default(option: Schema) -> Schema:
    """A client sends every default that it is told of, and one in the query would contradict a choice in the body."""
    default = option.pop("default", None)
    del option["title"]
    if default not in (None, []):
        option["description"] += f" Default: `{default if isinstance(default, str) else json.dumps(default)}`."
    return option


def _complete_parameters(path: str, operation: Schema, schemas: Schema) -> None:
    for parameter in operation.get("parameters", ()):
        if table := parameter.pop("$options", None):
            schema = schemas[table]["properties"][parameter["name"]]
            parameter |= {"schema": schema, "description": schema["description"]}
        if parameter["in"] == "query":
            # A query holds neither null nor an object.
            schema = dict(parameter["schema"])
            choices = [each for each in schema.pop("anyOf", ()) if each.get("type") not in ("null", "object")]
            parameter["schema"] = schema | ({"anyOf": choices} if len(choices) > 1 else next(iter(choices), {}))
        elif parameter["in"] == "path" and "examples" in parameter["schema"]:
            examples = ["sales"] if path.startswith("/v1/datasets") else parameter["schema"]["examples"]
            parameter["example"], parameter["schema"]["examples"] = examples[0], examples


def _complete_replies(path: str, method: str, operation: Schema) -> None:
    statuses = {403, 422, 503}
    if not needs_no_key(path):
        operation["security"] = [{"key": []}, {}]
        scope = "any key" if path.startswith("/v2/health/") else f"a key with the scope `{needed_scope(method, path)}`"
        operation["description"] += f"\n\nOnce a key has been made, this needs {scope}."
        statuses |= {401, 404, 409} if "{" in path or "requestBody" in operation else {401}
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
