"""Summaries as MessagePack. Decoding builds only plain values, arrays, and the types that were declared `storable`.

A value that MessagePack has no exact type for is a list that starts with its type's name.
"""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

import app
from app.stats.inference.dependence import PartialSums
from app.stats.monitoring.subject_sums import SubjectSums
from app.stats.monitoring.weighted import WeightedSums

T = TypeVar("T")

_PLAIN = {type(None), bool, int, float, str, bytes, msgspec.msgpack.Ext}
# An unsigned array of this size is read in place. Floats are copied, as their sums may depend on alignment.
_LARGE_BYTES = 2**16
_split: dict[type, tuple[str, Callable[[Any], Any]]] = {}
_join: dict[str, Callable[[list[Any]], Any]] = {}


def register(kind: type[T], split: Callable[[T], Any], join: Callable[[list[Any]], T]) -> None:
    """`split` gives a value's parts, and `join` makes it again from them."""
    name = f"{kind.__module__.rpartition('.')[2]}.{kind.__name__}".removeprefix("builtins.")
    assert name not in _join, name
    _split[kind], _join[name] = (name, split), join


def storable(kind: type[T]) -> type[T]:
    """Lets summaries hold this NamedTuple."""
    register(kind, lambda value: value, lambda parts: kind(*parts))
    return kind


def encode(value: object) -> bytes:
    return msgspec.msgpack.encode(_tagged(value))


def decode(data: bytes) -> Any:
    """Its arrays are read-only. Data that is not of this release's making raises ValueError."""
    try:
        return _untagged(msgspec.msgpack.decode(data, ext_hook=lambda _, view: view))
    except (msgspec.DecodeError, LookupError, TypeError) as error:
        raise ValueError("This is no summary.") from error


def digest(value: object) -> bytes:
    """Of plain values, in tuples or lists."""
    return hashlib.blake2b(msgspec.msgpack.encode(value), digest_size=16).digest()


@cache
def method() -> str:
    """The version of the summaries' format and methods: a digest of the service's source, which none can forget."""
    files = sorted(Path(app.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join([np.__version__.encode(), *map(Path.read_bytes, files)])).hexdigest()[:16]


def _tagged(value: Any) -> Any:
    if type(value) in _PLAIN:
        return value
    if isinstance(value, np.generic):
        return value.item()
    name, split = _split[type(value)]
    return [name, *map(_tagged, split(value))]


def _untagged(value: Any) -> Any:
    if type(value) is not list:
        return value
    return _join[value[0]]([_untagged(part) if type(part) is list else part for part in value[1:]])


def _array_parts(array: Any) -> tuple[Any, ...]:
    data, in_place = array.tobytes(), array.dtype.kind == "u" and array.nbytes >= _LARGE_BYTES
    return dtype_to_descr(array.dtype), msgspec.msgpack.Ext(0, data) if in_place else data, *array.shape


def _array(parts: list[Any]) -> Any:
    description, data, *shape = parts
    return np.frombuffer(data, descr_to_dtype(description)).reshape(shape)


for _collection in (list, tuple, frozenset):
    register(_collection, iter, _collection)
register(
    dict,
    lambda value: [part for item in value.items() for part in item],
    lambda parts: dict(zip(parts[::2], parts[1::2], strict=True)),
)
register(np.ndarray, _array_parts, _array)
storable(PartialSums)
storable(SubjectSums)
storable(WeightedSums)
