import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

from aftercast import AftercastError, Client, requests
from aftercast.replies.common import Metrics
from tests.support.server import new_name, serving, table


def test_the_loop_gives_statsmodels_figures_as_typed_replies(client, sales, reference):
    name, later = new_name(), sales[200:]
    assert client.upload(name, sales[:150]).rows == 150
    assert client.append(name, sales[150:200].to_dict("records")).columns[0].name == "sqft"
    assert client.fit(name, dataset=name, formula="price ~ sqft").ref == f"{name}:1"
    assert not client.fit(name, dataset=name, formula="price ~ sqft + age").live
    answers, expected = client.predict(name, later.drop(columns="price")), reference("price ~ sqft", later)
    np.testing.assert_allclose(answers[["prediction", "lower", "upper"]], expected[["prediction", "lower", "upper"]])
    assert client.report_actuals(name, later.assign(id=answers.id), actual_column="price").matched == 100

    report = client.performance(name, by="region")
    assert report.metrics.mspe == pytest.approx(np.mean((later.price - expected.prediction.values) ** 2))
    assert [(group.key, type(group.metrics)) for group in report.groups] == [("north", Metrics), ("süd", Metrics)]
    assert client.scores("linear", answers.prediction, later.price.values).mspe == pytest.approx(report.metrics.mspe)
    assert client.drift(name).n == 100
    assert client.evaluate(models=[f"{name}:1", f"{name}:2"], actuals=name).ranking[0].candidate == f"{name}:2"
    assert client.inverse(name, answers.prediction[200], "sqft").solutions[0].value == pytest.approx(later.sqft[200])
    assert client.effects(name).effects[0].term == "sqft"
    assert client.refit(f"{name}:2").fit.rows_used == 300
    assert client.promote(name, 3, reason="newer").live
    assert [version.live for version in client.versions(name)] == [False, False, True]
    assert list(client.events(model=name, type="version.promoted"))[-1].reason == "newer"
    assert client.erase_prediction(name, answers.id[200]).learnt_by == [3]
    north = (later.region[1:] == "north").sum()
    assert client.delete_predictions(name, where={"region": "north"}).deleted == north
    assert client.delete_predictions(name, until=date.today() + timedelta(2)).deleted == 99 - north
    client.delete_model(name)
    client.delete_dataset(name)
    assert name not in [each.name for each in (*client.models(), *client.datasets())]


def test_a_reply_is_the_services_json_and_can_be_kept(client, service, houses):
    name = houses()
    report = client.performance(name)
    assert (report.metrics.auc, report.metrics.n) == (None, 0)
    assert report == service.api.performance(name) == json.loads(json.dumps(report))
    assert pickle.loads(pickle.dumps(report)).metrics.n == copy.deepcopy(report).metrics.n == 0
    assert "mspe" in dir(report.metrics)
    with pytest.raises(AttributeError, match="Metrics has no field 'mpse'"):
        _ = report.metrics.mpse


def test_one_row_gives_one_entry_and_several_a_list(client, service):
    name = service.api.line()
    entry = client.predict(name, {"x": 4})
    assert (entry.prediction, entry["prediction"], entry.version, entry.error) == (8, 8, 1, None)
    assert client.predict(name, pd.Series({"x": 5})).prediction == 10
    for rows in ([{"x": 1}, {"x": 2}], ({"x": x} for x in (1, 2)), {"x": [1, 2]}, {"x": np.array([1, 2])}):
        assert [entry.prediction for entry in client.predict(name, rows)] == [2, 4]
    good, bad = client.predict(name, [{"x": 1}, {"x": "tall"}], on_error="skip")
    assert (good.prediction, bad.prediction, bad.error.column) == (2, None, "x")


def test_a_row_with_a_list_among_its_values_is_still_one_row(client, service):
    name = service.api.line()
    assert client.prediction(name, client.predict(name, {"x": 1, "tags": ["a"]}).id).inputs["tags"] == ["a"]


def test_pythons_own_values_are_sent_as_what_they_mean(client, service):
    name, id = service.api.line(), UUID(int=7)
    at = datetime(2026, 3, 1, 12, tzinfo=timezone(timedelta(hours=2)))
    gaps = {"a": float("nan"), "b": pd.NA, "c": pd.NaT, "d": np.float32("nan"), "e": np.datetime64("NaT", "ns")}
    others = {"n": np.int64(3), "flag": np.bool_(True), "day": np.datetime64("2026-03-01T00:00:00", "ns")}
    client.predict(name, {"id": id, "x": Decimal("1.5"), "at": at, **gaps, **others}, time_column="at")
    entry = client.prediction(name, str(id))
    assert (entry.prediction, entry.predicted_at) == (3, "2026-03-01T10:00:00Z")
    assert [entry.inputs.get(key) for key in (*gaps, *others)] == [None] * 5 + [3, True, "2026-03-01T00:00:00"]
    assert [len(list(client.ledger(name, since=since))) for since in (at, datetime.now(UTC))] == [1, 0]
    with pytest.raises(AftercastError, match="inf"):
        client.predict(name, {"x": float("inf")})
    with pytest.raises(TypeError, match="type object"):
        client.predict(name, {"x": object()})


@pytest.mark.parametrize("id", ["..", "a/../b?c#d", "50% süd", 7])
def test_any_id_reaches_its_own_prediction(client, service, id):
    name = service.api.line()
    client.predict(name, {"id": id, "x": 1})
    client.report_actuals(name, {"id": id, "actual": 3})
    assert client.prediction(name, id).history[0].actual == 3
    client.withdraw_actual(name, id)
    assert client.prediction(name, id).actual is None


def test_a_name_never_reaches_another_route(client, service):
    name = service.api.line()
    service.api.settle(name, [{"id": "1", "x": 1}], [3])
    for ref in (f"{name}/actuals/1", f"{name}?force=true", "..", ""):
        with pytest.raises(AftercastError):
            client.delete_model(ref)
    assert client.performance(name).metrics.n == 1


def test_lists_are_read_across_pages_up_to_a_limit(client, service, monkeypatch):
    monkeypatch.setattr(requests, "FIRST_PAGE_ITEMS", 2)
    monkeypatch.setattr(requests, "PAGE_ITEMS", 3)
    name = service.api.upload(table(x=range(10)))
    for limit, count in ((None, 10), (0, 0), (1, 1), (6, 6), (50, 10)):
        assert [row["x"] for row in client.rows(name, limit=limit)] == list(range(count))


def test_a_sync_of_the_ledger_says_where_the_next_one_starts(service):
    name = service.api.line()
    service.api.predict(name, table(id="ab", x=[1, 2], shop=["north:1", "south"]))
    with Client(service.url) as client:
        changes = client.ledger(name, changed_since=date(2020, 1, 1), where={"shop": "north:1"})
        assert [entry.id for entry in changes] == ["a"]
        client.report_actuals(name, {"id": "b", "actual": 4})
        assert "b" in [entry.id for entry in client.ledger(name, changed_since=changes.next_changed_since)]
        assert changes.next_changed_since > "2026"


def test_exports_are_synced_with_no_change_missed(client, service):
    name = service.api.line()
    service.api.predict(name, table(id="ab", x=[1, 2]))
    following = client.next_changed_since(name)
    assert client.export_ledger(name, "arrow", changed_since="1970-01-01")["id"].to_pylist() == ["a", "b"]
    client.report_actuals(name, {"id": "b", "actual": 4})
    changed = client.export_ledger(name, "arrow", changed_since=following)["id"].to_pylist()
    assert changed == ["b"] or (changed == ["a", "b"] and service.database.startswith("postgres"))


def test_an_error_holds_the_problem_document(client, service):
    with pytest.raises(AftercastError) as caught:
        client.predict(service.api.line(), table(x=[1, "tall", "wide"]))
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert (error.status, error.code, [each.row for each in error.errors]) == (422, "bad_rows", [1, 2])
        assert error.detail in str(error)
        assert error.request_id
    with pytest.raises(AftercastError, match="There is no option 'evry'"):
        client.performance("houses", evry="day")


def test_the_address_and_key_come_from_the_environment(connect, monkeypatch):
    key = "a-key-that-is-long-enough-for-the-service"
    with serving(api_key=key) as server:
        monkeypatch.setenv("AFTERCAST_URL", server.url)
        with pytest.raises(AftercastError) as caught:
            list(connect(None).models())
        assert caught.value.status == 401
        monkeypatch.setenv("AFTERCAST_API_KEY", key)
        client = connect(None)
        assert (client.is_alive(), client.is_ready(), list(client.models())) == (True, True, [])
        assert "aftercast_" in client.prometheus_metrics()
    assert not client.is_alive()
    assert repr(Client("http://me:secret@127.0.0.1:1/under/", key)) == "Client('http://127.0.0.1:1/under/')"


def test_threads_share_a_client(service):
    name = service.api.line()
    with Client(service.url) as client, ThreadPoolExecutor(8) as threads:
        found = threads.map(lambda x: client.predict(name, {"x": x}).prediction, range(100))
        assert list(found) == list(range(0, 200, 2))


@pytest.mark.parametrize(("variable", "port"), [("8123", 8123), ("", 8000), ("tcp://10.0.0.7:80", 8000)])
def test_the_default_address_has_the_port_that_the_service_would_listen_on(monkeypatch, variable, port):
    monkeypatch.delenv("AFTERCAST_URL", raising=False)
    monkeypatch.setenv("AFTERCAST_PORT", variable)
    with Client() as client:
        assert f"127.0.0.1:{port}" in repr(client)
