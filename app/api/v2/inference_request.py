"""From the body of an inference request to a `BatchRequest`, and from its result to the reply."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NotRequired

import msgspec
import numpy as np
import orjson
from numpy.typing import NDArray
from typing_extensions import TypedDict

from app.api.v2.tensors import Datatype, InputTensor, Parameters, ParsedArrays, columns_of, take_arrays, to_binary
from app.columns import Cells, match_name
from app.errors import Invalid, listed, quoted
from app.schemas.common import parse_options
from app.schemas.predictions import PredictionOptions
from app.services.idempotency import IdempotencyKey, Reply
from app.services.serving.micro_batch import BatchRequest
from app.services.serving.plain_tables import Columns
from app.services.serving.results import PredictionResult
from app.settings import Settings
from app.stats.models.model import Model
from app.tabular.formats.json_body import repeated_column, too_deep
from app.tabular.formats.json_numbers import MIN_BYTES
from app.tabular.types.batches import check_width, column_names, no_rows
from app.tabular.types.cells import text_of
from app.tabular.upload import check_rows

JSON_LENGTH = "Inference-Header-Content-Length"
BINARY = "application/octet-stream"
OPTIONS = ("id_column", "time_column", "subject_column", "level", "interval", "record")

Query = Mapping[str, Any]

_OUTPUTS: dict[str, Datatype] = {
    "prediction": "FP64",
    "id": "BYTES",
    "lower": "FP64",
    "upper": "FP64",
    "extrapolated": "BOOL",
}
# Hints that clients set for other servers' schedulers and codecs. None of them changes a prediction.
_HINTS = {"priority", "timeout", "content_type"}


class RequestedOutput(msgspec.Struct, forbid_unknown_fields=True):
    """`prediction`, `id`, `lower`, `upper`, `extrapolated`, and where the model has them `label` and `filled`."""

    name: str
    parameters: Parameters | None = None


class InferenceRequest(msgspec.Struct, forbid_unknown_fields=True):
    """`id` is only echoed; the predictions' ids are the tensor `id`. The path alone says which model answers."""

    inputs: list[InputTensor]
    outputs: list[RequestedOutput] | None = None
    parameters: Parameters | None = None
    id: str | None = None
    model_name: str | None = None
    model_version: str | None = None


class OutputTensor(TypedDict):
    """One value for each row: in `data`, or in `binary_data_size` bytes after the JSON."""

    name: str
    datatype: Datatype
    shape: list[int]
    data: NotRequired[list[Any]]
    parameters: NotRequired[dict[str, int]]


class InferenceResponse(TypedDict):
    """`parameters` has `replayed` where every row was answered from the ledger."""

    model_name: str
    model_version: str
    id: NotRequired[str]
    parameters: NotRequired[dict[str, bool]]
    outputs: list[OutputTensor]


_decode = msgspec.json.Decoder(InferenceRequest).decode
_encode = msgspec.json.Encoder().encode


def outputs_of(model: Model) -> dict[str, Datatype]:
    outputs: dict[str, Datatype] = _OUTPUTS | {"label": "BYTES"} if model.outcome.family.has_labels else _OUTPUTS
    return outputs | {"filled": "BYTES"} if model.fills else outputs


def decode_request(
    ref: str, json_length: str, query: Query, key: IdempotencyKey | None, model: Model, body: bytes, settings: Settings
) -> BatchRequest[PredictionResult, Reply]:
    """Whatever would keep the reply from being made is rejected here, before anything is recorded."""
    request, arrays, binary = _split(body, json_length, settings)
    parameters = dict(request.parameters or ())
    outputs = _outputs(request.outputs or [], _flag(parameters, "binary_data_output", False), model)
    options = _options(query, parameters)
    columns = _columns(request.inputs, arrays, binary, model, options, settings)
    return BatchRequest(ref, columns, options, partial(_reply, request.id, outputs), key)


def _split(body: bytes, json_length: str, settings: Settings) -> tuple[InferenceRequest, ParsedArrays, memoryview]:
    if json_length and not (json_length.isdecimal() and len(json_length) < 20 and int(json_length) <= len(body)):
        detail = f"{JSON_LENGTH} is {quoted(json_length)}, which is no length of JSON in a body of {len(body):,} bytes."
        raise Invalid("bad_inference_request", detail)
    whole, end = memoryview(body), int(json_length or len(body))
    try:
        if end > MIN_BYTES:
            rest, arrays = take_arrays(body, end)
            with suppress(msgspec.DecodeError):  # The message must count bytes in the body as it was sent.
                return _decode(rest), arrays, whole[end:]
        return _decode(whole[:end]), {}, whole[end:]
    except RecursionError:
        raise too_deep(settings) from None
    except msgspec.ValidationError as error:
        raise Invalid("bad_inference_request", f"This is no inference request: {str(error)[:300]}.") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        detail = f"The body is not valid JSON: {error}. Where binary tensors follow it, {JSON_LENGTH} gives its length."
        raise Invalid("bad_json", detail) from None


def _flag(parameters: Parameters, name: str, default: bool) -> bool:
    value = parameters.pop(name, default)
    if not isinstance(value, bool):
        raise Invalid("bad_options", f"`{name}` is true or false, not {quoted(value)}.")
    return value


def _reject_unknown(given: Mapping[str, Any], known: tuple[str, ...], whose: str) -> None:
    if unknown := [name for name in given if name not in known and name not in _HINTS]:
        raise Invalid("bad_options", f"{whose} has no parameter {listed(unknown)}; there are {listed(known)}.")


def _options(query: Query, parameters: Parameters) -> dict[str, Any]:
    if not (query or parameters):
        return {}
    _reject_unknown({**query, **parameters}, (*OPTIONS, "binary_data_output"), "An inference request")
    if "binary_data_output" in query:
        raise Invalid("bad_options", "`binary_data_output` belongs in the body's `parameters`, not in the query.")
    in_query, in_body = ({name: given[name] for name in OPTIONS if name in given} for given in (query, parameters))
    if in_query and in_body:
        parse_options(PredictionOptions, in_query, in_body)
    return in_query | in_body


def _outputs(requested: list[RequestedOutput], binary: bool, model: Model) -> dict[str, bool]:
    """Each output's name, and whether it goes as binary data. Where none is named, the protocol asks for all."""
    if not requested:
        return dict.fromkeys(outputs_of(model), binary)
    outputs = {}
    for output in requested:
        if output.name not in outputs_of(model):
            detail = f"There is no output {quoted(output.name)}; there are {listed(list(outputs_of(model)))}."
            raise Invalid("unknown_output", detail)
        _reject_unknown(output.parameters or {}, ("binary_data",), "An output")
        outputs[output.name] = _flag(output.parameters or {}, "binary_data", binary)
    return outputs if "prediction" in outputs else {"prediction": binary} | outputs


def _columns(
    tensors: list[InputTensor],
    arrays: ParsedArrays,
    binary: memoryview,
    model: Model,
    options: Mapping[str, Any],
    settings: Settings,
) -> Columns:
    if not tensors or not (rows := tensors[0].shape[0]):
        raise no_rows()
    check_rows(rows, settings)
    own_names = column_names([tensor.name for tensor in tensors], settings)
    inputs = [field.name for field in model.inputs]
    id_columns = [str(options.get("id_column") or "id"), *map(str, filter(None, [options.get("subject_column")]))]
    matrix = _matrix(tensors, inputs, [*id_columns, str(options.get("time_column")), str(model.weights)])
    cells: Cells = {}
    for tensor, own_name, part in zip(tensors, own_names, list(_binary_parts(tensors, binary)), strict=True):
        names = inputs if tensor is matrix else [own_name]
        if tensor.shape[0] != rows:
            raise tensor.error(f"has {tensor.shape[0]:,} rows, and {quoted(tensors[0].name)} has {rows:,}.")
        if tensor.width != len(names):
            raise tensor.error(
                f"has the shape {tensor.shape}. Send one tensor of [rows] for each input, by name, or a single one of "
                f"[rows, {len(inputs)}] in the order {listed(inputs)}."
            )
        is_id = tensor is not matrix and match_name(tensor.name, id_columns) is not None
        if is_id and tensor.datatype.startswith("FP") and match_name(tensor.name, inputs) is None:
            raise tensor.error("holds ids, which lose digits as floating-point numbers. Send BYTES or INT64.")
        for name, values in zip(names, columns_of(tensor, part, arrays, exact=is_id), strict=True):
            if name in cells:
                raise repeated_column(name)
            cells[name] = values
    check_width(len(cells), settings)
    return Columns(cells, rows)


def _matrix(tensors: list[InputTensor], inputs: list[str], others: list[str]) -> InputTensor | None:
    """The tensor that holds every input, if there is one. With one input, only its name tells it from a column."""
    if len(inputs) != 1:
        return next((tensor for tensor in tensors if tensor.width > 1), None)
    rest = [tensor for tensor in tensors if match_name(tensor.name, others) is None]
    named = any(match_name(tensor.name, inputs) for tensor in tensors)
    return rest[0] if len(rest) == 1 and len(rest[0].shape) == 2 and not named else None


def _binary_parts(tensors: list[InputTensor], binary: memoryview) -> Iterator[memoryview | None]:
    end = 0
    for tensor in tensors:
        _reject_unknown(tensor.parameters or {}, ("binary_data_size",), "An input")
        size = tensor.binary_size
        yield None if size is None else binary[end : (end := end + size)]
    if end != len(binary):
        raise Invalid(
            "bad_tensor",
            f"The tensors' `binary_data_size` add up to {end:,}, and {len(binary):,} bytes follow the JSON, "
            f"whose length is {JSON_LENGTH}.",
        )


def _reply(request_id: str | None, outputs: dict[str, bool], result: PredictionResult, start: int, stop: int) -> Reply:
    version, replays, headers = result.version, result.replays, result.headers(start, stop)
    document: InferenceResponse = {"model_name": version.name, "model_version": headers[0][1], "outputs": []}
    if request_id is not None:
        document["id"] = request_id
    if replays and sum(np.count_nonzero((start <= each.rows) & (each.rows < stop)) for each in replays) == stop - start:
        document["parameters"] = {"replayed": True}
    parts, datatypes = [], outputs_of(version.model)
    for name, binary in outputs.items():
        values = _values(result, name, start, stop)
        tensor: OutputTensor = {"name": name, "datatype": datatypes[name], "shape": [stop - start]}
        if binary:
            parts.append(to_binary(values))
            tensor["parameters"] = {"binary_data_size": len(parts[-1])}
        else:
            tensor["data"] = values if isinstance(values, list) else _as_json(values)
        document["outputs"].append(tensor)
    head = _encode(document)
    length = (JSON_LENGTH.lower(), str(len(head)))
    return Reply(b"".join([head, *parts]), 200, BINARY, (length, *headers)) if parts else Reply(head, headers=headers)


def _as_json(values: NDArray[Any]) -> Any:
    """orjson writes an array with no Python object for each value, in half the time."""
    return msgspec.Raw(orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY))


def _values(result: PredictionResult, name: str, start: int, stop: int) -> NDArray[Any] | list[str]:
    if name == "id":
        return [text or "" for text in result.ids[start:stop]]
    if name == "filled":
        return [text or "" for text in result.filled()[start:stop].cells()]
    if name == "label":
        return list(map(text_of, result.frame(start, stop)["label"].cells()))
    values = result.values(name)[start:stop]
    return values != 0 if name == "extrapolated" else values
