"""The calls that say how good a model is."""

from collections.abc import Iterable
from typing import Any, Unpack

from aftercast.calls.models import model_path
from aftercast.options.metrics import EvaluateOptions, ReadDriftOptions, ReadPerformanceOptions, ScoreListsOptions
from aftercast.replies.common import Metrics
from aftercast.replies.metrics import Drift, Evaluation, Performance
from aftercast.requests import Requests, json_body
from aftercast.steps import Steps, call


class MetricCalls(Requests):
    @call
    def performance(self, ref: str, **options: Unpack[ReadPerformanceOptions]) -> Steps[Performance]:
        """How good the served predictions were, in all and by period or segment. A bare name covers all versions."""
        return self._fetch(Performance, "GET", model_path(ref, "/performance"), options)

    @call
    def drift(self, ref: str, **options: Unpack[ReadDriftOptions]) -> Steps[Drift]:
        """The alarm on the errors, concerns, and inputs that have shifted."""
        return self._fetch(Drift, "GET", model_path(ref, "/drift"), options)

    @call
    def evaluate(self, **options: Unpack[EvaluateOptions]) -> Steps[Evaluation]:
        """Ranks `models` on a `dataset` or on a name's `actuals`, or cross-validates `formulas` on a `dataset`."""
        return self._fetch(Evaluation, "POST", "v1/evaluations", body=json_body(options), harmless=True)

    @call
    def scores(
        self, family: str, predicted: Iterable[Any], actual: Iterable[Any], **options: Unpack[ScoreListsOptions]
    ) -> Steps[Metrics]:
        """The metrics of two lists, arrays or series, with no model."""
        body = json_body({"family": family, "predicted": predicted, "actual": actual, **options})
        return self._fetch(Metrics, "POST", "v1/scores", body=body, harmless=True)
