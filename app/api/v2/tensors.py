"""The Open Inference Protocol's tensors, as JSON and in its binary extension."""

import math
import re
import secrets
import struct
from functools import cache
from itertools import chain
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from app.columns import Floats
from app.errors import Invalid, quoted
from app.tabular.formats.json_numbers import MIN_BYTES, parse_numbers
from app.tabular.types.cells import EXACT_WHOLE

Datatype = Literal[
    "BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64", "FP16", "FP32", "FP64", "BYTES"
]
Parameters = dict[str, str | bool | int | float | None]

_LENGTH = struct.Struct("<I")
_NESTED = re.compile(rb"\[\s*\[")
_NO_DATA = (msgspec.Raw(), msgspec.Raw(b"null"))
_NUMERIC_DATA = re.compile(rb'"data"\s*+:\s*+(\[\s*+(\[\s*+)?[-\dn])')
_NESTED_END = re.compile(rb"\]\s*+\]")
# No body holds this by chance.
_PLACEHOLDER = b'"%b-%%d"' % secrets.token_hex(8).encode()

# The arrays that were taken out of a body, by their placeholders: the text of each, and its numbers.
ParsedArrays = dict[bytes, tuple[bytes, Floats]]


class InputTensor(msgspec.Struct, forbid_unknown_fields=True):
    """One column, of shape [rows] or [rows, 1], or all of the model's inputs in order, of shape [rows, inputs]."""

    name: str
    shape: Annotated[list[Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]], msgspec.Meta(min_length=1, max_length=2)]
    datatype: Datatype
    data: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)
    parameters: Parameters | None = None

    @property
    def width(self) -> int:
        return self.shape[1] if len(self.shape) > 1 else 1

    @property
    def binary_size(self) -> int | None:
        size = self.parameters.get("binary_data_size") if self.parameters else None
        if size is None or (type(size) is int and size >= 0):
            return size
        raise self.error(f"has the `binary_data_size` {quoted(size)}, which is no number of bytes.")

    def error(self, detail: str) -> Invalid:
        return Invalid("bad_tensor", f"The tensor {quoted(self.name)} {detail}")


def take_arrays(body: bytes, end: int) -> tuple[bytes, ParsedArrays]:
    """The JSON up to `end`, with a placeholder for each long `data` of numbers, and those arrays.

    msgspec would take as long to step over them as simdjson takes to parse them. A quote that follows a letter is
    never escaped, so what is found is never within a string.
    """
    parts, arrays, kept, stop = [], {}, 0, 0
    while found := _NUMERIC_DATA.search(body, stop, end):
        start, nested = found.start(1), found[2] is not None
        closing = _NESTED_END.search(body, start, end) if nested else None
        stop = closing.end() if closing else 0 if nested else body.find(b"]", start, end) + 1
        if stop - start < MIN_BYTES:  # The other tensors have as few rows.
            break
        if (numbers := parse_numbers(text := body[start:stop], nested)) is not None:
            parts += [body[kept:start], _PLACEHOLDER % start]
            arrays[parts[-1]], kept = (text, numbers), stop
    return b"".join([*parts, body[kept:end]]), arrays


def columns_of(
    tensor: InputTensor, binary: memoryview | None, arrays: ParsedArrays, exact: bool = False
) -> list[Floats | list[Any]]:
    """Numbers as float64, unless they are whole and would lose digits or must stay `exact`. Else JSON's values."""
    if (binary is None) == (tensor.data in _NO_DATA):
        raise tensor.error("needs either `data` or the parameter `binary_data_size`.")
    values = _from_json(tensor, arrays) if binary is None else _from_binary(tensor, binary)
    if len(values) != math.prod(tensor.shape):
        raise tensor.error(
            f"has {len(values):,} values, and its shape {tensor.shape} needs {math.prod(tensor.shape):,}."
        )
    width = tensor.width
    if isinstance(values, list):
        return [values[column::width] for column in range(width)]
    kind = values.dtype.kind
    if kind == "b" or (kind != "f" and (exact or values.max() >= EXACT_WHOLE or values.min() <= -EXACT_WHOLE)):
        return list(values.reshape(-1, width).T.tolist())
    # Arbitrary bytes may spell a signalling NaN, which is a missing value like any other.
    with np.errstate(invalid="ignore"):
        columns = values.reshape(-1, width).T.astype(np.float64, order="C")
        if np.count_nonzero(finite := np.isfinite(columns)) < finite.size:
            if (infinite := np.isinf(values)).any():
                raise tensor.error(f"holds an infinity in row {infinite.argmax() // width}. Numbers must be finite.")
            columns[~finite] = np.nan
    return list(columns)


@cache
def _dtype(datatype: Datatype) -> np.dtype[Any]:
    return np.dtype(datatype.lower().replace("fp", "float")).newbyteorder("<")


@cache
def _decoder(datatype: Datatype, nested: bool) -> msgspec.json.Decoder[Any]:
    cell: Any = str if datatype == "BYTES" else {"b": bool, "f": float}.get(_dtype(datatype).kind, int)
    return msgspec.json.Decoder(list[list[cell | None]] if nested else list[cell | None])


def _from_json(tensor: InputTensor, arrays: ParsedArrays) -> NDArray[Any] | list[Any]:
    text: bytes | msgspec.Raw = tensor.data
    if arrays and bytes(text) in arrays:
        text, numbers = arrays[bytes(text)]
        if tensor.datatype.startswith("FP") and (numbers.ndim == 1 or list(numbers.shape) == tensor.shape):
            return numbers.ravel()
    nested = len(tensor.shape) > 1 and _NESTED.match(text) is not None
    try:
        values: list[Any] = _decoder(tensor.datatype, nested).decode(text)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise tensor.error(f"has `data` that is not {tensor.datatype} of shape {tensor.shape}: {error}.") from None
    if nested:
        if set(map(len, values)) != {tensor.width}:
            raise tensor.error(f"has a row in `data` whose length is not that of its shape {tensor.shape}.")
        values = list(chain.from_iterable(values))
    if tensor.datatype in ("BYTES", "BOOL"):
        return values
    if tensor.datatype.startswith("FP"):
        try:
            return np.frombuffer(struct.pack(f"{len(values)}d", *values))
        except struct.error:  # A null, which only np.array reads as NaN.
            return np.array(values, np.float64)
    try:
        return values if None in values else np.array(values, _dtype(tensor.datatype))
    except OverflowError:
        raise tensor.error(f"holds a number that does not fit {tensor.datatype}.") from None


def _from_binary(tensor: InputTensor, binary: memoryview) -> NDArray[Any] | list[Any]:
    if tensor.datatype == "BYTES":
        return _texts(tensor, binary)
    dtype = _dtype(tensor.datatype)
    if len(binary) != (needed := dtype.itemsize * math.prod(tensor.shape)):
        raise tensor.error(
            f"has {len(binary):,} bytes, and {tensor.datatype} of shape {tensor.shape} takes {needed:,}."
        )
    if dtype.kind == "b" and np.frombuffer(binary, np.uint8).max() > 1:
        raise tensor.error("holds a byte other than 0 and 1, which is no BOOL.")
    return np.frombuffer(binary, dtype)


def _texts(tensor: InputTensor, binary: memoryview) -> list[str]:
    """Each text follows its length, so they can only be found one after another."""
    texts, end = [], 0
    try:
        for _ in range(math.prod(tensor.shape)):
            start = end + _LENGTH.size
            end = start + _LENGTH.unpack_from(binary, end)[0]
            texts.append(str(binary[start:end], "utf-8"))
    except UnicodeError:
        raise tensor.error(f"holds bytes in row {len(texts) // tensor.width} that are not UTF-8.") from None
    except struct.error:
        end = -1
    if end != len(binary):
        raise tensor.error(
            f"does not hold the {math.prod(tensor.shape):,} texts of its shape in its {len(binary):,} bytes. "
            "Each is a length of four bytes, little-endian, and then that many bytes."
        )
    return texts


def to_binary(values: NDArray[Any] | list[str]) -> bytes:
    if isinstance(values, list):
        return b"".join([_LENGTH.pack(len(text)) + text for text in map(str.encode, values)])
    return values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()
