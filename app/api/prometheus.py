"""What Prometheus reads. With several workers, the counts are shared through files in PROMETHEUS_MULTIPROC_DIR."""

import asyncio
import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest, multiprocess
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from app.schemas.monitoring import Cause, ConcernCode
from app.services.monitoring.model_status import ModelStatus
from app.services.runtime.dispatcher import Dispatcher

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_METHODS = {"GET", "HEAD", "POST", "PUT", "DELETE"}


class PrometheusMetrics:
    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()
        labels, waiting = ["method", "route"], "Requests waiting or being worked on."
        self._requests = Counter("aftercast_requests", "Requests answered.", [*labels, "status"], registry=registry)
        self._seconds = Histogram(
            "aftercast_request_seconds", "Time to answer.", labels, buckets=_SECONDS, registry=registry
        )
        self.queue_depth = Gauge("aftercast_queue_depth", waiting, multiprocess_mode="livesum", registry=registry)
        self._series = lru_cache(maxsize=1024)(self._find_series)

    def count(self, method: str, route: str, status: int, seconds: float) -> None:
        requests, times = self._series(method, route, status)
        requests.inc()
        times.observe(seconds)

    async def watch_queue(self, service: Dispatcher) -> None:
        """A scrape reaches one worker, so each keeps its own share up to date."""
        while True:
            await asyncio.sleep(0.5)
            self.queue_depth.set(service.queue_depth)

    def _find_series(self, method: str, route: str, status: int) -> tuple[Counter, Histogram]:
        method = method if method in _METHODS else "other"
        return self._requests.labels(method, route, status), self._seconds.labels(method, route)

    def exposition(self, models: Iterable[ModelStatus] | None) -> bytes:
        """`models` is None where they could not be read."""
        registry = CollectorRegistry()
        if SHARED_FOLDER in os.environ:
            multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        else:
            registry.register(self._registry)
        registry.register(_Models(None if models is None else list(models)))
        return generate_latest(registry)


class _Models(Collector):
    def __init__(self, models: list[ModelStatus] | None) -> None:
        self._models = models

    def collect(self) -> Iterator[Metric]:
        was_read = self._models is not None
        yield GaugeMetricFamily("aftercast_database_up", "1 where this scrape could read the models.", was_read)
        for name, meaning in {
            "version": "The live version.",
            "predictions": "Predictions in the ledger.",
            "waiting": "Predictions that have no actual yet.",
            "pending_actuals": "Actuals that have no prediction yet.",
            "mspe": "The live version's mean squared prediction error, after the fact.",
            "scored": "The live version's predictions that have been scored against an actual.",
            "effective_n": "The number of independent rows that would pin the live version's MSPE down as well.",
            "expected_mspe": "The out-of-sample error that the live version was expected to have.",
            "alarm": "1 while the live version's drift alarm is raised.",
        }.items():
            family = GaugeMetricFamily(f"aftercast_model_{name}", meaning, labels=["model"])
            for model in self._models or ():
                value = model.status == "alarm" if name == "alarm" else getattr(model, name)
                if value is not None:
                    family.add_metric([model.name], value)
            yield family
        yield self._alarm_causes()
        yield from self._concerns()

    def _alarm_causes(self) -> Metric:
        meaning = "1 while the live version's drift alarm is raised for `cause`."
        causes = GaugeMetricFamily("aftercast_model_alarm_cause", meaning, labels=["model", "cause"])
        for model in self._models or ():
            for cause in get_args(Cause):
                causes.add_metric([model.name, cause], model.cause == cause)
        return causes

    def _concerns(self) -> Iterator[Metric]:
        meaning = "1 while the live version has the concern `code`."
        concerns = GaugeMetricFamily("aftercast_model_concern", meaning, labels=["model", "code"])
        meaning = "Rows in the ledger that were skipped with no prediction."
        refused = GaugeMetricFamily("aftercast_model_rows_refused", meaning, labels=["model", "cause"])
        for model in self._models or ():
            standing = {concern["code"] for concern in model.concerns}
            for code in get_args(ConcernCode):
                concerns.add_metric([model.name, code], code in standing)
            for cause, rows in model.refused.items():
                refused.add_metric([model.name, cause], rows)
        yield from (concerns, refused)
