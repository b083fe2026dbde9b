"""A model: plain data that predicts without its dataset, and the bytes that it is stored as."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np

from app.columns import Field, Floats
from app.errors import Conflict
from app.schemas.common import FamilyName, Label
from app.schemas.models import ModelReport
from app.stats.design.design import Design
from app.stats.design.split import Split
from app.stats.formula.functions import UNDO
from app.stats.inference.extrapolation import TrainingDomain
from app.stats.models.estimate import Estimate
from app.stats.monitoring.error_drift import Reference
from app.stats.monitoring.input_drift import Bins
from app.stats.solvers.irls import probability

# The stored form is MessagePack: [FORMAT, the model], with each dataclass as a map of its fields and each array as
# [type, shape, little-endian bytes]. So every field's name, here and in the classes below, is part of the format.
FORMAT = 1


@dataclass(frozen=True, eq=False)
class Model:
    """`function` is the one around the response. `errors` are out-of-sample, on the formula's scale, at weight 1."""

    response: Field
    function: str | None
    labels: tuple[Label, Label] | None
    threshold: float
    design: Design
    estimate: Estimate
    report: dict[str, Any] = field(default_factory=dict)
    region: TrainingDomain = field(default_factory=TrainingDomain)
    weights: str | None = None
    default_weight: float = 1.0
    split: Split = field(default_factory=Split)
    training_mean: float | None = None
    expected_mspe: float | None = None
    errors: Floats = field(default_factory=lambda: np.empty(0))
    reference: Reference | None = None
    bins: Mapping[str, Bins] = field(default_factory=dict)

    @property
    def family(self) -> FamilyName:
        return "linear" if self.labels is None else "logistic"

    @cached_property
    def inputs(self) -> Sequence[Field]:
        return [known.field() for known in self.design.inputs]

    def describe(self) -> ModelReport:
        return ModelReport(**self.report)  # type: ignore[typeddict-item, no-any-return]

    def in_response_units(self, values: Floats) -> Floats:
        """From the scale of the linear predictor."""
        if self.labels is not None:
            return probability(values)
        return values if self.function is None else UNDO[self.function](values)

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode((FORMAT, self), enc_hook=_pack)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        version, body = msgspec.msgpack.decode(data, type=tuple[int, msgspec.Raw])
        if version > FORMAT:
            raise Conflict("newer_model", "This model was stored by a newer release of Aftercast. Upgrade to use it.")
        return msgspec.msgpack.decode(body, type=cls, dec_hook=_unpack)


def _pack(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    kind = "<i8" if value.dtype.kind == "i" else "<f8"
    return kind, value.shape, value.astype(kind).tobytes()


def _unpack(_: type, packed: Any) -> Any:
    kind, shape, data = packed
    return np.frombuffer(data, dtype=kind).reshape(shape).copy()
