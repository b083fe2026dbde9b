"""What Prometheus reads. With several workers, the counts are shared through files in PROMETHEUS_MULTIPROC_DIR."""

import asyncio
import math
import os
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest, multiprocess
from prometheus_client.registry import Collector

from app.api.model_gauges import ModelGauges, Scrape
from app.services.runtime.dispatcher import Dispatcher

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_BOUNDS = (*_SECONDS, math.inf)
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
        meaning = "Bad rows for which a whole request for predictions was refused."
        self._rejected = Counter("aftercast_model_rows_rejected", meaning, ["model", "cause"], registry=registry)
        self._series = lru_cache(maxsize=1024)(self._find_series)
        self._is_shared = SHARED_FOLDER in os.environ
        self._unpublished: defaultdict[tuple[str, str, int], list[float]] = defaultdict(list)

    def count(self, method: str, route: str, status: int, seconds: float) -> None:
        """On the event loop. A scrape that reaches another worker must see it, so there it is published at once."""
        if self._is_shared and not self._unpublished:
            asyncio.get_running_loop().call_soon(self.publish)
        self._unpublished[method, route, status].append(seconds)

    def publish(self) -> None:
        """Adds many requests at a time, for which the library has no call. Its own cost a tenth of a prediction."""
        while self._unpublished:
            key, seconds = self._unpublished.popitem()
            requests, times = self._series(*key)
            requests.inc(len(seconds))
            times._sum.inc(sum(seconds))
            seconds.sort()
            done = 0
            while done < len(seconds):
                bucket = bisect_left(_BOUNDS, seconds[done])
                end = bisect_right(seconds, _BOUNDS[bucket])
                times._buckets[bucket].inc(end - done)
                done = end

    async def watch_queue(self, service: Dispatcher) -> None:
        """A scrape reaches one worker, so each keeps its own share up to date."""
        while True:
            await asyncio.sleep(0.5)
            self.queue_depth.set(service.queue_depth)
            self.publish()

    def _find_series(self, method: str, route: str, status: int) -> tuple[Counter, Histogram]:
        method = method if method in _METHODS else "other"
        return self._requests.labels(method, route, status), self._seconds.labels(method, route)

    def count_rejected(self, model: str, rows_by_cause: Mapping[str, int]) -> None:
        for cause, rows in rows_by_cause.items():
            self._rejected.labels(model, cause).inc(rows)

    def exposition(self, scrape: Scrape | None, only: str | None = None) -> bytes:
        """`scrape` is None where the database could not be read. With `only`, just what concerns that model."""
        counts = self._registry
        if self._is_shared:
            counts = CollectorRegistry()
            multiprocess.MultiProcessCollector(counts)  # type: ignore[no-untyped-call]
        registry = CollectorRegistry()
        registry.register(counts if only is None else _OfOneModel(counts, only))
        registry.register(ModelGauges(scrape))
        return generate_latest(registry)


class _OfOneModel(Collector):
    def __init__(self, counts: Collector, model: str) -> None:
        self._counts, self._model = counts, model

    def collect(self) -> Iterator[Metric]:
        for family in self._counts.collect():
            family.samples = [sample for sample in family.samples if sample.labels.get("model") == self._model]
            if family.samples:
                yield family
