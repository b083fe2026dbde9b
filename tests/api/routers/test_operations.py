import re
from collections import Counter

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.faults.rig import eventually
from tests.support.postgres import programs, running_postgres
from tests.support.server import aftercast, ok, problem, require, serving, table

KEY = "key-that-no-log-may-hold"
PREDICTIONS = "/v1/models/{ref}/predictions"


@pytest.fixture(scope="module")
def deployed():
    """As behind a proxy: two workers, a prefix and a key. It logs all that it can."""
    with serving(workers=2, root_path="/stats", api_key=KEY, log_level="debug") as server:
        yield server


def scrape(client):
    samples = [
        sample for family in text_string_to_metric_families(client.get("/metrics").text) for sample in family.samples
    ]

    def value(name, **labels):
        (found,) = (each.value for each in samples if each.name == name and labels.items() <= each.labels.items())
        return found

    return value


def test_prometheus_reads_each_models_health(service):
    name = service.api.line()
    entries = service.api.predict(name, table(x=[1, 2, 3]))
    service.api.report(name, {entries[0]["id"]: 3, entries[1]["id"]: 7})
    value = scrape(service.api)
    assert value("aftercast_model_mspe", model=name) == (1**2 + 3**2) / 2
    assert value("aftercast_model_waiting", model=name) == 1
    assert value("aftercast_model_alarm", model=name) == 0
    assert value("aftercast_queue_depth") >= 0


def test_prometheus_reads_an_alarms_cause_and_the_effective_rows(service):
    x, noise = np.random.default_rng(0).normal(size=(2, 1200))
    name = service.api.fit(table(x=x[:400].tolist(), y=(x + noise)[:400].tolist()), "y ~ x")["name"]
    service.api.settle(name, table(x=x[400:].tolist()), (x + noise + 2 * (np.arange(1200) >= 800))[400:].tolist())
    value = scrape(service.api)
    assert [value("aftercast_model_alarm_cause", model=name, cause=cause) for cause in ("size", "bias")] == [0, 1]
    assert value("aftercast_model_effective_n", model=name) < 100 and value("aftercast_model_scored", model=name) == 800
    page = service.api.get(f"/ui/models/{name}").text
    assert "The errors are biased" in page and "independent ones" in page
    assert "They are biased" in aftercast("drift", name, "--url", str(service.api.base_url)).stdout


def test_prometheus_reads_concerns_and_refused_rows_by_cause(service):
    name = service.api.line()
    service.api.predict(name, table(x=[1, None, None, "many"]), on_error="skip")
    value = scrape(service.api)
    assert [value("aftercast_model_concern", model=name, code=code) for code in ("rows_refused", "large_errors")] == [
        1,
        0,
    ]
    assert [value("aftercast_model_rows_refused", model=name, cause=c) for c in ("missing", "unreadable")] == [2, 1]


def test_every_scrape_counts_the_requests_of_both_workers(deployed):
    name, by_worker = deployed.api.line(), Counter()
    # Each worker starts its request ids with a prefix of its own.
    while len(by_worker) < 2 or by_worker.total() < 20:
        assert by_worker.total() < 5000, "one worker took every connection"
        reply = deployed.api.post(f"/v1/models/{name}/predictions", json=[{"x": 1}], headers={"Connection": "close"})
        ok(reply)
        by_worker[reply.headers["x-request-id"].partition("-")[0]] += 1
    for _ in range(3):
        with deployed.client(KEY) as client:
            value = scrape(client)
        assert value("aftercast_requests_total", route=PREDICTIONS, status="200") == by_worker.total()
        assert value("aftercast_request_seconds_bucket", route=PREDICTIONS, le="+Inf") >= by_worker.total()
        assert value("aftercast_model_predictions", model=name) == by_worker.total()


def test_with_postgres_down_the_counters_are_served_and_still_need_a_key():
    require(programs(), "Postgres")
    with running_postgres() as postgres, serving(postgres.url, api_key=KEY) as server:
        name = server.api.line()
        assert scrape(server.api)("aftercast_database_up") == 1
        postgres.stop()
        eventually(lambda: server.api.get("/v2").status_code == 503)
        problem(server.api.ask(name, [{"x": 1}]), 503)
        value = scrape(server.api)
        assert (value("aftercast_database_up"), value("aftercast_requests_total", route=PREDICTIONS, status="503")) == (
            0,
            1,
        )
        with server.client("wrong") as stranger:
            problem(stranger.get("/metrics"), 401)


def test_links_carry_the_root_path(deployed):
    request = {"name": "behind", "formula": "y ~ 0 + x", "coefficients": {"x": 1}}
    assert deployed.api.post("/v1/models", json=request).headers["location"] == "/stats/v1/models/behind:1"
    assert ok(deployed.api.get("/openapi.json"))["servers"] == [{"url": "/stats"}]
    links = re.findall(r"""(?:href=|src=|url: )["']([^"']+)""", deployed.api.get("/docs").text)
    assert "/stats/openapi.json" in links
    for link in links:
        assert link.startswith("/stats/")
        assert deployed.api.get(link.removeprefix("/stats")).status_code == 200
    with deployed.client() as stranger:
        ok(stranger.get("/healthz"))
        problem(stranger.get("/v1/models"), 401)


def test_the_log_has_request_ids_and_never_a_key_or_a_row(deployed):
    api, name = deployed.api, deployed.api.line()
    tensor = {"name": "x", "shape": [1], "datatype": "BYTES", "data": ["private-cell"]}
    replies = [
        api.tell(name, {"private-id": 987654321}),
        api.ask(name, [{"x": "private-cell"}]),
        api.post(f"/v2/models/{name}/infer", json={"inputs": [tensor]}),
        api.get(f"/v1/models/{name}/predictions/private-id?private=query"),
        api.get("/private-path", headers={"Authorization": "Bearer private-key"}),
        api.get("/v1/datasets", headers={"X-Request-ID": "from-the-caller"}),
    ]
    # A line is written after its reply has left, and before the connection's next request is read.
    api.get("/healthz")
    log = deployed.log()
    assert replies[-1].headers["x-request-id"] == "from-the-caller"
    for reply in replies:
        assert re.search(rf"request={reply.headers['x-request-id']} \w+ \S+ {reply.status_code} ", log)
    assert not re.search(f"private|987654321|{KEY}", log)
