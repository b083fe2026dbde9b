from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import Histogram
from prometheus_client.parser import text_string_to_metric_families
from pytest import approx

from app.api.prometheus import _SECONDS, PrometheusMetrics


@settings(deadline=None, max_examples=30, derandomize=True)
@given(st.lists(st.lists(st.sampled_from(_SECONDS) | st.floats(0, 100), min_size=1), min_size=1, max_size=3))
def test_requests_published_together_are_counted_as_the_library_counts_them(batches):
    metrics, plain = PrometheusMetrics(), Histogram("aftercast_request_seconds", "", buckets=_SECONDS, registry=None)
    for batch in batches:
        for seconds in batch:
            metrics.count("POST", "/route", 200, seconds)
            plain.observe(seconds)
        metrics.publish()

    def values(families):
        samples = [sample for family in families for sample in family.samples if "created" not in sample.name]
        return {(each.name, each.labels.get("le")): each.value for each in samples if "_request" in each.name}

    expected = values(plain.collect()) | {("aftercast_requests_total", None): sum(map(len, batches))}
    assert values(text_string_to_metric_families(metrics.exposition(None).decode())) == approx(expected)
