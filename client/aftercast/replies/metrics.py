"""Generated from the service's schemas by `make client`. Do not edit."""

from __future__ import annotations

from typing import Literal

from aftercast.record import Record
from aftercast.replies.common import Metrics


class Group(Record):
    """One period, version or segment. A period's key is its start. With `every` and `by`, `segment` is the
    latter's.
    """

    key: str | bool | int | float | None
    segment: str | bool | int | float | None
    predictions: int
    waiting: int
    voided: int
    metrics: Metrics


class Performance(Record):
    """`predictions` sums `waiting`, `voided`, `rows_trained_on` and `metrics.n`. `expected_mspe` is one version's.

    `rows_refused` are no predictions: they are the rows that `on_error=skip` left without one.
    """

    model: str
    version: int | None
    predictions: int
    waiting: int
    voided: int
    rows_trained_on: int
    rows_pruned: int
    rows_refused: int
    pending_actuals: int
    expected_mspe: float | None
    metrics: Metrics
    groups: list[Group]


class Alarm(Record):
    """`after` is how many outcomes the version had seen, and `raised_at` the last one's prediction time.

    `cause` is `bias` where the errors have moved to one side, and `size` where they have only grown.
    """

    version: int
    cause: Literal["size", "bias"]
    raised_at: str
    after: int
    cleared_at: str | None


class Concern(Record):
    """Something that is wrong with the latest traffic, whether or not an alarm is active."""

    code: Literal["large_errors", "inputs_shifted", "extrapolating", "rows_refused", "actuals_stalled"]
    detail: str


class InputShift(Record):
    """`shift` is the population stability index against the training rows."""

    column: str
    shift: float | None
    shifted: bool


class Drift(Record):
    """`status`, `n` and `concerns` are those of `version`. On a bare name, `alarms` covers all versions."""

    model: str
    version: int
    status: Literal["ok", "alarm", "no_baseline"]
    n: int
    alarms: list[Alarm]
    concerns: list[Concern]
    extrapolated_share: float | None
    inputs: list[InputShift]


class Difference(Record):
    """How much higher the MSPE is than the best candidate's, with its 95% interval and the paired t-test's
    p-value.
    """

    mspe: float | None
    interval: list[float] | None
    p_value: float | None


class Ranked(Record):
    """One candidate's place in a ranking. `difference` is null for the best.

    On the `rows_refused`, which it can't score, it counts as having predicted its training mean.
    """

    candidate: str
    metrics: Metrics
    rows_refused: int
    difference: Difference | None


class Evaluation(Record):
    """The candidates, lowest MSPE first. `rows_skipped` are those with no outcome, or that none of them can score.

    `split` is that of a cross-validation. In a replay, `since` and `until` enclose the rows that were scored.
    """

    n: int
    rows_trained_on: int
    rows_skipped: int
    split: Literal["random", "blocks", "last"] | None
    since: str | None
    until: str | None
    ranking: list[Ranked]
