"""Model format 2, as it is stored: MessagePack of [2, a `Model`], with an array as [type, shape, little-endian bytes].

The names here are the format, and never change. A working class meets its struct by the order of its fields, so it may
be renamed freely. One that gains a field no longer converts, until its struct gains that field, with a default for
the models stored without it. Any other change takes a new format, and a migration that converts what is stored.
"""

from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct

from app.columns import Floats, Ints
from app.errors import Conflict
from app.stats.models.stored_smooths import Smooths

VERSION = 2


class Field(Struct):
    name: str
    type: str
    levels: tuple[str, ...]
    stray: tuple[int, str] | None
    zone: str = ""


class Input(Struct):
    name: str
    type: str
    levels: tuple[str, ...]
    low: float
    high: float
    gap_share: float = 0.0


class Node(Struct):
    kind: str
    text: str
    operands: tuple["Node", ...]
    operators: tuple[str, ...]
    at: int


class Variable(Struct):
    node: Node
    width: int
    levels: tuple[str, ...]
    values: Floats | None
    gap_level: bool = False
    average: Floats | None = None


class Part(Struct, array_like=True):
    variable: int
    first: int


class Scale(Struct, tag="scale"):
    mean: float
    deviation: float


class Polynomial(Struct, tag="poly"):
    to_unit_range: Scale
    mixtures: Floats


class Spline(Struct, tag="ns"):
    to_unit_range: Scale
    knots: Floats
    taylor: Floats


class LocalTime(Struct, tag="tz"):
    zone: str


class Design(Struct):
    intercept: bool
    inputs: list[Input]
    variables: list[Variable]
    terms: list[tuple[Part, ...]]
    learnt: dict[str, Scale | Polynomial | Spline | LocalTime]
    centre: Floats | None
    scale: Floats | None
    learns_gaps: bool = False
    pools_levels: bool = False


class Factor(Struct):
    kept: Ints
    inverse: Floats
    inflation: float


class Estimate(Struct):
    coefficients: Floats
    factor: Factor | None
    sigma: float
    df: float
    usual_quantile: float


class Sandwich(Struct):
    factor: Factor
    df: float
    usual_quantile: float


class Region(Struct):
    variance: float
    relation: Floats | None
    slack: float


class Split(Struct):
    rows: int
    held: int
    seed: int
    kind: str
    bits: bytes | None = None


class Bet(Struct):
    falling: bool
    limit: float
    margin: float
    stake: float
    threshold: float


class ScoreFunction(Struct):
    kind: str
    low: float
    high: float
    autocorrelation_time: float
    bets: tuple[Bet, ...]


class Reference(Struct):
    rows: int
    score_functions: tuple[ScoreFunction, ...]


class Bins(Struct):
    counts: list[int]
    edges: list[float]
    levels: dict[str, int]
    missing: int = 0
    in_runs: bool = False


class Conformal(Struct):
    """Its `errors` are empty here, and stand in the model."""

    errors: Floats
    knots: Floats
    scales: Floats
    slopes: Floats | None
    shift: float
    centres: Floats | None
    groups: Floats | None
    floor_shares: Floats | None


class Model(Struct):
    """With no `family`, a model with `labels` is logistic, and any other is linear."""

    response: Field
    function: str | None
    labels: tuple[str | bool | int | float, str | bool | int | float] | None
    threshold: float
    design: Design
    estimate: Estimate
    report: Any
    region: Region
    weights: str | None
    default_weight: float
    split: Split
    training_mean: float | None
    expected_mspe: float | None
    errors: Floats
    reference: Reference | None
    bins: dict[str, Bins]
    family: str | None = None
    power: float | None = None
    conformal: Conformal | None = None
    interval: Literal["model", "conformal"] = "model"
    effect_variances: Floats | None = None
    smooths: Smooths | None = None
    external: bool = False
    watched: list[Input] = []
    sandwich: Sandwich | None = None


def encode(model: Model) -> bytes:
    return msgspec.msgpack.encode((VERSION, model), enc_hook=_pack)


def decode(data: bytes) -> Model:
    version, body = msgspec.msgpack.decode(data, type=tuple[int, msgspec.Raw])
    if version > VERSION:
        raise Conflict("newer_model", "This model was stored by a newer release of Aftercast. Upgrade to use it.")
    return msgspec.msgpack.decode(body, type=Model, dec_hook=_unpack)


def convert(value: Any, classes: dict[type, type]) -> Any:
    """The value with each instance of one of `classes`, at any depth, rebuilt as its counterpart."""
    kind = type(value)
    if kind in classes:
        return classes[kind](*(convert(getattr(value, name), classes) for name in kind.__match_args__))
    if isinstance(value, dict):
        return {key: convert(item, classes) for key, item in value.items()}
    return kind(convert(item, classes) for item in value) if isinstance(value, list | tuple) else value


def _pack(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    kind = "<i8" if value.dtype.kind == "i" else "<f4" if value.dtype == np.float32 else "<f8"
    return kind, value.shape, value.astype(kind).tobytes()


def _unpack(_: type, packed: Any) -> Any:
    kind, shape, data = packed
    return np.frombuffer(data, dtype=kind).reshape(shape).copy()
