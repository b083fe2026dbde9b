"""A model: plain data that predicts without its dataset, and the bytes that it is stored as."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

from app.columns import Field, Floats
from app.schemas.models import ModelReport
from app.schemas.plain import Interval
from app.stats.design.design import Design
from app.stats.design.split import Split
from app.stats.design.variables import FittedVariable, Input, Part
from app.stats.families import family_of, power_of
from app.stats.families.outcome import Outcome
from app.stats.formula.transforms import ZONE, LocalTime, Polynomial, Scale, Spline
from app.stats.formula.tree import Node
from app.stats.inference.conformal import Conformal
from app.stats.inference.extrapolation import TrainingDomain
from app.stats.models import stored_format, stored_smooths
from app.stats.models.predictor import LinearPredictor, Sandwich
from app.stats.monitoring.input_drift import Bins
from app.stats.monitoring.reference import Bet, Reference, ScoreFunction
from app.stats.numerics.factor import Factor
from app.stats.smooths.tables import Grid, Kernel, Smooths, Table, Term

_STORED_AS: dict[type, type] = {
    Field: stored_format.Field,
    Input: stored_format.Input,
    Node: stored_format.Node,
    FittedVariable: stored_format.Variable,
    Part: stored_format.Part,
    Scale: stored_format.Scale,
    Polynomial: stored_format.Polynomial,
    Spline: stored_format.Spline,
    LocalTime: stored_format.LocalTime,
    Design: stored_format.Design,
    Conformal: stored_format.Conformal,
    Factor: stored_format.Factor,
    Sandwich: stored_format.Sandwich,
    TrainingDomain: stored_format.Region,
    Split: stored_format.Split,
    Bet: stored_format.Bet,
    ScoreFunction: stored_format.ScoreFunction,
    Reference: stored_format.Reference,
    Bins: stored_format.Bins,
    Grid: stored_smooths.Grid,
    Table: stored_smooths.Table,
    Kernel: stored_smooths.Kernel,
    Term: stored_smooths.Term,
    Smooths: stored_smooths.Smooths,
}
_stored = partial(stored_format.convert, classes=_STORED_AS)
_loaded = partial(stored_format.convert, classes={stored: working for working, stored in _STORED_AS.items()})


@dataclass(frozen=True, eq=False)
class Model:
    """An outcome, a predictor of it, and what monitoring needs. Only `app.stats` looks inside the predictor.

    `interval` is the kind that a prediction gets unasked. `effect_variances` are what filling each input adds to the
    variance of the linear predictor. `report` is None until the fit is complete.

    An `external` model is served elsewhere, and its one input is its prediction. `watched` are columns that it does not
    read, and whose drift is reported.
    """

    outcome: Outcome
    predictor: LinearPredictor
    report: ModelReport | None = None
    weights: str | None = None
    default_weight: float = 1.0
    split: Split = field(default_factory=Split)
    training_mean: float | None = None
    expected_mspe: float | None = None
    conformal: Conformal = field(default_factory=Conformal)
    reference: Reference | None = None
    bins: Mapping[str, Bins] = field(default_factory=dict)
    interval: Interval = "model"
    effect_variances: Floats | None = None
    external: bool = False
    watched: list[Input] = field(default_factory=list)

    @cached_property
    def inputs(self) -> Sequence[Field]:
        return [known.field() for known in self.predictor.design.inputs]

    @cached_property
    def monitored(self) -> list[Input]:
        """The columns that have `bins`."""
        return [known for known in (*self.predictor.design.inputs, *self.watched) if known.name in self.bins]

    @property
    def zone(self) -> str | None:
        """The zone in which it takes times apart, unless that is UTC."""
        local = self.predictor.design.transforms.get(ZONE)
        return local.zone if isinstance(local, LocalTime) else None

    @cached_property
    def required(self) -> list[str]:
        """The inputs that every training row had. A row must name them, if only to say that it lacks them."""
        return [known.name for known in self.predictor.design.inputs if not known.missing_share]

    @property
    def fills(self) -> bool:
        """Whether it answers rows with missing values or new levels."""
        return self.predictor.design.filler is not None

    def describe(self) -> ModelReport:
        assert self.report is not None
        return self.report.copy()

    def to_bytes(self) -> bytes:
        outcome, own = self.outcome, self.predictor
        stored = stored_format.Model(
            response=_stored(outcome.column),
            function=outcome.function,
            labels=outcome.labels,
            threshold=outcome.threshold,
            design=_stored(own.design),
            estimate=stored_format.Estimate(
                own.coefficients, _stored(own.factor), own.sigma, own.df, own.usual_quantile
            ),
            report=self.report,
            region=_stored(own.domain),
            weights=self.weights,
            default_weight=self.default_weight,
            split=_stored(self.split),
            training_mean=self.training_mean,
            expected_mspe=self.expected_mspe,
            errors=self.conformal.errors,
            reference=_stored(self.reference),
            bins=_stored(self.bins),
            smooths=_stored(own.smooths),
            family=outcome.family.name,
            power=power_of(outcome.family),
            conformal=_stored(replace(self.conformal, errors=self.conformal.errors[:0])),
            interval=self.interval,
            effect_variances=self.effect_variances,
            external=self.external,
            watched=_stored(self.watched),
            sandwich=_stored(own.sandwich),
        )
        return stored_format.encode(stored)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        stored = stored_format.decode(data)
        family = family_of(stored.family or ("logistic" if stored.labels else "linear"), stored.power)
        estimate = stored.estimate
        uncertainty = _loaded(estimate.factor), estimate.sigma, estimate.df, estimate.usual_quantile
        return cls(
            Outcome(_loaded(stored.response), family, stored.function, stored.labels, stored.threshold),
            LinearPredictor(
                _loaded(stored.design),
                estimate.coefficients,
                *uncertainty,
                _loaded(stored.region),
                _loaded(stored.smooths),
                _loaded(stored.sandwich),
            ),
            report=stored.report,
            weights=stored.weights,
            default_weight=stored.default_weight,
            split=_loaded(stored.split),
            training_mean=stored.training_mean,
            expected_mspe=stored.expected_mspe,
            conformal=replace(_loaded(stored.conformal) or Conformal(), errors=stored.errors),
            reference=_loaded(stored.reference),
            bins=_loaded(stored.bins),
            interval=stored.interval,
            effect_variances=stored.effect_variances,
            external=stored.external,
            watched=_loaded(stored.watched),
        )
