"""The ledger's `where`, `changed_since` and `order=worst`."""

import csv
import io
import threading

import numpy as np
import pytest

from tests.support.server import ok, problem, table

CSV = {"Accept": "text/csv"}


def ids(api, name, **query):
    return [entry["id"] for entry in api.read_all(f"models/{name}/predictions", **query)]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("customer:acme", "ad"),
        ("Customer: acme ", "ad"),
        ("customer:Acme", "b"),
        ("customer:a:b", "c"),
        ("account:17.0", "ab"),
        ("account:9007199254740993", "c"),
        ("x:1.50", "b"),
        ("member:TRUE", "a"),
        ("id:c", "c"),
        (["customer:acme", "account:17"], "a"),
        ("customer:nobody", ""),
    ],
)
def test_where_finds_a_value_however_it_was_typed(api, where, expected):
    name = api.line()
    api.predict(name, [{"id": "a", "x": 1, "customer": "acme", "account": 17, "member": True}])
    api.predict(name, table(id="bc", x=[1.5, 2], customer=["Acme", "a:b"], account=["17", 2**53 + 1]))
    api.predict(name, [{"id": "d", "x": 3, "customer": "acme", "account": 2**53}])
    assert ids(api, name, where=where, limit=1) == list(expected)
    exported = api.get(f"/v1/models/{name}/predictions", params={"where": where}, headers=CSV).text
    assert [row["id"] for row in csv.DictReader(io.StringIO(exported))] == list(expected)


def test_where_names_a_column_that_no_row_has_and_needs_a_value(api):
    name = api.line()
    (entry,) = api.predict(name, [{"x": 1, "flight": "f1"}], subject_column="flight")
    assert ids(api, name, where=f"id:{entry['id']}") == ids(api, name, where="subject:f1") == [entry["id"]]
    for where, code in (("fligt:f1", "unknown_column"), ("flight:", "bad_options"), ("flight", "bad_options")):
        assert problem(api.get(f"/v1/models/{name}/predictions", params={"where": where}), 422)["code"] == code


@pytest.mark.slow
def test_the_worst_come_first_across_partitions_and_pages(api):
    name, errors = api.line(), np.random.default_rng(0).integers(-3000, 3000, 20_000)
    names = [f"r{row}" for row in range(len(errors))]
    api.predict(name, table(id=names, x=[0] * len(names), odd=(np.arange(len(names)) % 2).tolist()))
    api.report(name, zip(names[1:], errors[1:].tolist(), strict=True))
    expected = sorted(range(1, len(names)), key=lambda row: -abs(errors[row]))
    assert ids(api, name, order="worst", limit=7001) == [names[row] for row in expected]
    assert ids(api, name, order="newest", limit=3001) == names[::-1]
    page = api.read(f"models/{name}/predictions", order="worst", where="odd:1", limit=5)
    assert [entry["id"] for entry in page["items"]] == [names[row] for row in expected if row % 2][:5]
    api.report(name, {"r0": 10**6})
    assert api.read(f"models/{name}/predictions", order="worst", limit=1)["items"][0]["id"] == "r0"
    path = f"/v1/models/{name}/predictions"
    assert problem(api.get(path, params={"order": "worst", "cursor": "5"}), 422)["code"] == "bad_cursor"
    assert problem(api.get(path, params={"order": "worst"}, headers=CSV), 422)["code"] == "bad_options"


@pytest.mark.slow
def test_a_page_of_the_worst_ends_early_when_rows_are_large(api):
    name, errors = api.line(), np.random.default_rng(1).permutation(60).tolist()
    for error in errors:
        api.settle(name, [{"id": f"r{error}", "x": 0, "note": "n" * 400_000}], [error])
    assert len(api.read(f"models/{name}/predictions", order="worst")["items"]) < 30
    assert ids(api, name, order="worst") == [f"r{error}" for error in range(59, -1, -1)]


def test_changed_since_sees_each_kind_of_change(api):
    name = api.line()
    api.predict(name, table(id=["quiet", "settled", "corrected", "withdrawn", "void"], x=range(5)))
    api.report(name, {"corrected": 1, "withdrawn": 1, "early": 1, "quiet": 1})
    api.predict(name, [{"id": "old history", "x": 1, "at": "2020-01-01"}], time_column="at")
    since = api.read(f"models/{name}/predictions/{api.predict(name, [{'x': 1}])[0]['id']}")["predicted_at"]
    marker = ids(api, name, changed_since=since)
    api.report(name, {"settled": 1, "corrected": 2, "quiet": 1})
    ok(api.delete(f"/v1/models/{name}/actuals/withdrawn"), 204)
    ok(api.post(f"/v1/models/{name}/actuals", json=[{"id": "void", "void": True}]))
    api.predict(name, table(id=["history", "early"], x=[1, 1], at=["2019-01-01", "2019-01-02"]), time_column="at")
    changed = {entry["id"]: entry for entry in api.read_all(f"models/{name}/predictions", changed_since=since)}
    assert list(changed) == ["settled", "corrected", "withdrawn", "void", *marker, "history", "early"]
    assert changed["corrected"]["actual_at"] == changed["corrected"]["history"][1]["recorded_at"]
    assert changed["withdrawn"]["actual_at"] is changed["void"]["actual_at"] is None
    exported = api.get(f"/v1/models/{name}/predictions", params={"changed_since": since}, headers=CSV)
    assert exported.headers["Aftercast-Next-Changed-Since"]
    assert {row["id"]: row["actual_at"] or None for row in csv.DictReader(io.StringIO(exported.text))} == {
        key: entry["actual_at"] for key, entry in changed.items()
    }


def test_a_warehouse_that_syncs_during_large_writes_misses_nothing(api):
    name, warehouse, since = api.line(), {}, "1970-01-01"

    def write():
        for batch in range(3):
            api.settle(name, table(x=[batch] * 6000), [batch] * 6000)

    writer = threading.Thread(target=write)
    writer.start()
    while True:
        running = writer.is_alive()
        reply = api.get(f"/v1/models/{name}/predictions", params={"changed_since": since}, headers=CSV)
        warehouse |= {row["id"]: row["actual"] for row in csv.DictReader(io.StringIO(reply.text))}
        since = reply.headers["Aftercast-Next-Changed-Since"]
        if not running:
            break
    assert list(warehouse.values()) == [str(batch) for batch in range(3) for _ in range(6000)]
