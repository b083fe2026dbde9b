"""What on-call reads in Prometheus, and the alert rules and the Grafana dashboard that are built on it."""

import json
import re
import shutil
import socket
import subprocess

import numpy as np
from prometheus_client.parser import text_string_to_metric_families
from pytest import approx

from tests.api.routers.test_operations import scrape
from tests.faults.rig import eventually
from tests.support.server import ROOT, ok, problem, require, serving, table

RULES = ROOT / "deploy/prometheus/alerts.yml"
DASHBOARD = json.loads((ROOT / "deploy/grafana/aftercast.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]


def promtool(*arguments):
    require(shutil.which("promtool"), "promtool")
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_recent_error_forgets_the_past_and_every_serving_version_has_its_own(api):
    name = api.line()
    api.line(name=name)
    api.line(name=name)
    errors = np.r_[np.full(500, 30.0), np.random.default_rng(0).normal(1, 2, 1000)]
    api.settle(name, table(x=[0] * 1500), errors.tolist())
    api.settle(f"{name}:2", table(x=[0, 0]), [-1, -3])
    api.settle(f"{name}:3", [{"x": 0, "at": "2020-01-01"}], [5], time_column="at")
    value = scrape(api)
    assert value("aftercast_model_mspe", model=name) == approx(np.mean(errors**2))
    assert value("aftercast_model_recent_mspe", model=name) == approx(np.mean(errors[500:] ** 2))
    assert value("aftercast_model_recent_bias", model=name) == approx(errors[500:].mean())
    own = [
        value(f"aftercast_version_{each}", model=name, version="2") for each in ("recent_mspe", "recent_bias", "live")
    ]
    assert own == [5, -2, 0]
    assert f'model="{name}",version="3"' not in api.get("/metrics").text
    age = value("aftercast_model_last_actual_age_seconds", model=name)
    assert 0 < age < scrape(api)("aftercast_model_last_actual_age_seconds", model=name) < 600


def test_the_bad_rows_of_a_refused_request_are_counted_by_cause(api):
    name = api.line()
    problem(api.ask(name, table(x=[1, None, None, "many"])), 422)
    # This many are read in another process.
    problem(api.ask(name, table(x=[None] * 25_000)), 422)
    problem(api.ask(name, table(x=[None]), record=False), 422)
    api.predict(name, [{"id": "a", "x": 1}])
    problem(api.ask(name, [{"id": "a", "x": 2}]), 409)
    value = scrape(api)
    causes = ("missing", "unreadable", "id_or_time")
    assert [value("aftercast_model_rows_rejected_total", model=name, cause=each) for each in causes] == [25_002, 1, 1]


def test_rules_and_panels_use_only_metrics_and_labels_that_the_service_gives():
    with serving() as server, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        api = server.api
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/"
        hook = ok(api.post("/v1/webhooks", json={"url": url, "events": ["version.created"]}), 201)
        name = api.fit(table(x=range(50), y=[row % 7 for row in range(50)]), "y ~ x")["name"]
        api.settle(name, table(x=[1]), [1])
        api.predict(name, table(x=[None]), on_error="skip")
        problem(api.ask(name, table(x=[None])), 422)
        eventually(lambda: scrape(api)("aftercast_webhook_retrying", webhook=str(hook["id"])) == 1)
        assert scrape(api)("aftercast_webhook_failed_attempts_total", webhook=str(hook["id"])) >= 1
        families = text_string_to_metric_families(api.get("/metrics").text)
    labels = {sample.name: set(sample.labels) for family in families for sample in family.samples}
    expressions = re.findall(r"expr:(.*?)\n {8}\w", RULES.read_text(), re.DOTALL)
    assert len(expressions) == RULES.read_text().count("- alert:")
    for query in (*QUERIES, *expressions, DASHBOARD["templating"]["list"][1]["query"]):
        grouped = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query))))
        for metric, selectors in re.findall(r"(aftercast_\w+)(\{.*?\})?", query):
            assert grouped | set(re.findall(r"(\w+)=", selectors)) <= labels[metric], query
    manual = (ROOT / "docs/prometheus.md").read_text()
    assert [each for each in labels if re.sub("_(bucket|count|sum|created)$", "", each) not in manual] == []


def test_the_alert_rules_pass_their_tests():
    tests = RULES.with_name("alerts_test.yml")
    assert set(re.findall(r"- alert: (\w+)", RULES.read_text())) == set(
        re.findall(r"alertname: (\w+)", tests.read_text())
    )
    promtool("test", "rules", tests)


def test_the_dashboards_queries_are_promql(tmp_path):
    rules = [{"record": f"q{at}", "expr": each.replace("$__rate_interval", "5m")} for at, each in enumerate(QUERIES)]
    (tmp_path / "rules.json").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.json")
