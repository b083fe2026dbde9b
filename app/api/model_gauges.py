"""The metrics that each scrape reads from the database: those of models, their versions, and webhooks."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, get_args

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from app.schemas.monitoring import Cause, ConcernCode
from app.services.automation import webhooks
from app.services.monitoring import version_status
from app.services.monitoring.version_status import Monitored
from app.services.runtime.context import Context

_OF_MODELS = {
    "version": "The live version.",
    "predictions": "Predictions in the ledger, with those that were pruned to their totals.",
    "waiting": "Predictions that have no actual yet.",
    "pending_actuals": "Actuals that have no prediction yet.",
    "mspe": "The live version's mean squared prediction error over all time.",
    "scored": "The live version's predictions that have been scored against an actual.",
    "effective_n": "The effective sample size of the live version's MSPE.",
    "expected_mspe": "The out-of-sample error that the live version was expected to have.",
    "alarm": "1 while the live version's drift alarm is raised.",
    "recent_mspe": "The live version's MSPE over its latest 1,000 predictions that have actuals.",
    "recent_bias": "The live version's mean of actual minus predicted over the same predictions.",
    "last_actual_age_seconds": "Time since an actual was last reported.",
}
_OF_VERSIONS = {
    "live": "1 for the live version, and 0 for another that serves traffic.",
    "predictions": "The version's predictions.",
    "waiting": "Its predictions that have no actual yet.",
    "scored": "Its predictions that have been scored against an actual.",
    "mspe": "Its mean squared prediction error over all time.",
    "expected_mspe": "The out-of-sample error that it was expected to have.",
    "recent_scored": "How many predictions the recent figures rest on: the latest 1,000 that have actuals, at most.",
    "recent_mspe": "Its MSPE over those.",
    "recent_bias": "Its mean of actual minus predicted over those.",
    "alarm": "1 while its drift alarm is raised.",
}


class Scrape(NamedTuple):
    models: Sequence[Monitored] = ()
    deliveries: Sequence[webhooks.Failures] = ()
    time: int = 0


def read_scrape(context: Context, only: str | None) -> Scrape:
    """Of all models and webhooks, or of `only` one model."""
    models = list(version_status.of_models(context, only))
    return Scrape(models, () if only else webhooks.failures(context), time.time_ns() // 1000)


class ModelGauges(Collector):
    def __init__(self, scrape: Scrape | None) -> None:
        self._was_read, self._scrape = scrape is not None, scrape or Scrape()

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("aftercast_database_up", "1 where this scrape could read the models.", self._was_read)
        models = [([each.model.name], self._values(each)) for each in self._scrape.models]
        yield from _gauges("model", _OF_MODELS, ["model"], models)
        versions = [
            ([each.model.name, str(version.number)], version._asdict())
            for each in self._scrape.models
            for version in each.versions
        ]
        yield from _gauges("version", _OF_VERSIONS, ["model", "version"], versions)
        yield from self._by_cause()
        yield from self._deliveries()

    def _values(self, monitored: Monitored) -> dict[str, Any]:
        model, (live, *_), last_actual = monitored
        return model._asdict() | {
            "alarm": model.status == "alarm",
            "recent_mspe": live.recent_mspe,
            "recent_bias": live.recent_bias,
            "last_actual_age_seconds": last_actual and max(self._scrape.time - last_actual, 0) / 1e6,
        }

    def _by_cause(self) -> Iterator[Metric]:
        meaning = "1 while the live version's drift alarm is raised for `cause`."
        causes = GaugeMetricFamily("aftercast_model_alarm_cause", meaning, labels=["model", "cause"])
        meaning = "1 while the live version has the concern `code`."
        concerns = GaugeMetricFamily("aftercast_model_concern", meaning, labels=["model", "code"])
        meaning = "1 while the version has the concern `code`."
        of_versions = GaugeMetricFamily("aftercast_version_concern", meaning, labels=["model", "version", "code"])
        meaning = "Rows in the ledger that were skipped with no prediction."
        refused = GaugeMetricFamily("aftercast_model_rows_refused", meaning, labels=["model", "cause"])
        for model, versions, _ in self._scrape.models:
            for cause in get_args(Cause):
                causes.add_metric([model.name, cause], model.cause == cause)
            for code in get_args(ConcernCode):
                concerns.add_metric([model.name, code], any(each["code"] == code for each in model.concerns))
                for version in versions:
                    stands = any(each["code"] == code for each in version.concerns)
                    of_versions.add_metric([model.name, str(version.number), code], stands)
            for cause, rows in model.refused.items():
                refused.add_metric([model.name, cause], rows)
        yield from (causes, concerns, of_versions, refused)

    def _deliveries(self) -> Iterator[Metric]:
        for kind, name, meaning in (
            (CounterMetricFamily, "failed_attempts", "Attempts to deliver an event that failed."),
            (GaugeMetricFamily, "retrying", "Deliveries that have failed and will be tried again."),
            (CounterMetricFamily, "given_up", "Deliveries whose every attempt failed."),
        ):
            family = kind(f"aftercast_webhook_{name}", meaning, labels=["webhook"])
            for webhook in self._scrape.deliveries:
                family.add_metric([str(webhook.webhook_id)], getattr(webhook, name))
            yield family


def _gauges(
    prefix: str, meanings: dict[str, str], labels: list[str], series: list[tuple[list[str], dict[str, Any]]]
) -> Iterator[Metric]:
    for name, meaning in meanings.items():
        family = GaugeMetricFamily(f"aftercast_{prefix}_{name}", meaning, labels=labels)
        for label_values, values in series:
            if values[name] is not None:
                family.add_metric(label_values, values[name])
        yield family
