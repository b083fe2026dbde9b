import csv
import io
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest
from pytest import approx

from tests.support.server import new_name, ok, problem, table

pytestmark = pytest.mark.quick

CSV = {"Content-Type": "text/csv"}


def rows_of_csv(reply):
    return list(csv.DictReader(io.StringIO(reply.content.decode("utf-8-sig"))))


def test_the_whole_row_is_recorded_as_it_was_sent(api):
    name = api.line()
    row = {"id": "a/b é", "x": 1.5, "big": 2**70, "flag": True, "none": None, "tags": ["p", {"q": 1}], "nul": "a\0b"}
    api.predict(name, [row])
    entry = api.read(f"models/{name}/predictions/a%2Fb é")
    assert (entry["inputs"], entry["prediction"], entry["actual"], entry["history"]) == (row, 3, None, [])


def test_a_retry_gets_the_recorded_answer_also_after_a_promotion(api):
    name = api.line(2)
    first = ok(api.ask(name, [{"id": 17, "x": 1}]))
    assert ok(api.ask(name, [{"id": "17", "x": 1.0, "note": "another"}])) == first | {"replayed": True}

    request = {"name": name, "formula": "y ~ 0 + z", "coefficients": {"z": 5}, "live": True, "force": True}
    ok(api.post("/v1/models", json=request), 201)
    again = ok(api.ask(name, [{"id": 17, "x": 1}]))
    assert (again["version"], again["predictions"]) == (1, [first["predictions"][0] | {"replayed": True, "version": 1}])
    mixed = ok(api.ask(name, [{"id": 18, "x": 1, "z": 1}, {"id": 17, "x": 1, "z": 1}]))
    assert [(entry["prediction"], entry.get("version")) for entry in mixed["predictions"]] == [(5, None), (2, 1)]
    assert (mixed["version"], "replayed" in mixed, api.performance(name)["predictions"]) == (2, False, 2)


@pytest.mark.parametrize(
    ("suffix", "x", "options", "mention"),
    [
        ("", 2, {}, "'x'"),
        ("", 1, {"level": 0.9}, "level"),
        ("", 1, {"interval": "conformal"}, "interval"),
        ("", 1, {"time_column": "at"}, "time"),
        (":2", 1, {}, "version 1"),
    ],
)
def test_anything_else_under_a_known_id_clashes_and_stores_nothing(api, suffix, x, options, mention):
    dataset = api.upload(table(x=[1, 2, 3, 4], y=[3, 3, 5, 9]))
    name = api.fit(dataset, "y ~ x")["name"]
    api.fit(dataset, "y ~ x", name=name)
    api.predict(name, [{"id": "a", "x": 1}])
    rows = table(id=["new", "a"], x=[1, x], at=["2026-01-01"] * 2)
    refusal = problem(api.ask(name + suffix, rows, **options), 409, "id_taken", mention, "record=false", "evaluations")
    assert [error["row"] for error in refusal["errors"]] == [1]
    assert api.performance(name)["predictions"] == 1


def test_one_id_twice_in_a_request_is_recorded_once_or_clashes(api):
    name = api.line()
    problem(api.ask(name, table(id=["a", "a"], x=[1, 2])), 409, "id_taken")
    first, second = api.predict(name, table(id=["a", "a"], x=[1, 1]))
    assert second == first | {"replayed": True, "version": 1}
    assert api.performance(name)["predictions"] == 1


@pytest.mark.parametrize("ids", [{}, {"id": ["p", "q", "r", "s"]}])
def test_skipping_lets_the_good_rows_through(api, ids):
    name = api.line()
    rows = table(x=[1, "tall", None, 4], at=["2026-02-01", "2026-01-01", "2026-01-01", "2026-01-15"], **ids)
    entries = api.predict(name, rows, on_error="skip", time_column="at")
    assert [entry.get("prediction") or entry["error"]["row"] for entry in entries] == [2, 1, 2, 8]
    assert "tall" in entries[1]["error"]["detail"]
    for entry, x in [(entries[0], 1), (entries[3], 4)]:
        assert api.read(f"models/{name}/predictions/{entry['id']}")["inputs"]["x"] == x
    assert api.performance(name)["predictions"] == 2


@pytest.mark.parametrize(
    ("rows", "options", "mention"),
    [
        ([{"y": 1}], {}, "no column 'x'"),
        ([{"x": 1}], {"id_column": "order"}, "order"),
        ([{"x": 1}], {"time_column": "at"}, "'at'"),
        ([{"x": 1, "at": "0001-01-01"}], {"time_column": "at"}, "1900"),
        ([{"x": 1, "at": None}], {"time_column": "at"}, "missing"),
        ([{"x": 1, "id": "a"}, {"x": 1, "id": None}], {}, "empty"),
        ([{"x": 1, "id": "a" * 256}], {}, "255"),
        ([{"x": 1e308}], {}, "too large"),
        ([], {}, "rows"),
    ],
)
def test_bad_rows_are_refused_with_their_cause(api, rows, options, mention):
    name = api.line()
    problem(api.ask(name, rows, **options), 422, None, mention)
    assert api.performance(name)["predictions"] == 0


def test_rows_are_read_alike_whatever_came_before(api):
    name = api.line()
    for row in [
        {"x": 1},
        {"x": 2, "n": 2**63},
        {"n": "a", "x": 3},
        {"x": "4", "n": 1},
        {'"': [], "x": 5},
        {"X": 6},
    ] * 2:
        for _ in range(2):
            (entry,) = api.predict(name, [row])
            inputs = {key.lower(): float(value) if key in "xX" else value for key, value in row.items()}
            assert api.read(f"models/{name}/predictions/{entry['id']}")["inputs"] == inputs
    api.predict(name, [{"x": 1}])
    for text in ('[{"x": 1, "x": 2}]', '[{"x": true}]', '[{"x": 1e999}]', '{"rows": [{"x": 1}], "levle": 0.9}'):
        problem(
            api.post(f"/v1/models/{name}/predictions", content=text, headers={"Content-Type": "application/json"}), 422
        )


def test_requests_that_share_a_commit_get_their_own_answers_and_refusals(api):
    name = api.line()
    api.predict(name, [{"id": "taken", "x": -1}])

    def ask(i):
        extra = {"note": i} if i % 10 == 7 else {}
        rows = [{"id": f"{i}-{row}", "x": i + row, **extra} for row in range(1 + i % 3)]
        rows[-1] |= {3: {"x": "tall"}, 5: {"id": "taken"}}.get(i % 10, {})
        return rows, api.ask(name, rows)

    recorded = {"taken": {"id": "taken", "x": -1}}
    with ThreadPoolExecutor(32) as pool:
        for i, (rows, reply) in enumerate(pool.map(ask, range(600))):
            if status := {3: 422, 5: 409}.get(i % 10):
                assert [error["row"] for error in problem(reply, status)["errors"]] == [len(rows) - 1]
            else:
                assert [(entry["id"], entry["prediction"]) for entry in ok(reply)["predictions"]] == [
                    (row["id"], 2 * row["x"]) for row in rows
                ]
                recorded |= {row["id"]: row for row in rows}
    assert {entry["id"]: entry["inputs"] for entry in api.read_all(f"models/{name}/predictions", limit=500)} == recorded


def test_a_batch_of_many_blocks_and_runs_keeps_each_row_with_its_id(api):
    name, count = api.line(), 150_000
    api.predict(name, [{"x": -1}])
    reply = api.post(
        f"/v1/models/{name}/predictions",
        content="x,note\n" + "".join(f"{i},n{i}\n" for i in range(count)),
        headers=CSV | {"Accept": "text/csv"},
    )
    ids = [row["id"] for row in rows_of_csv(reply)]
    assert len(set(ids)) == count
    for i in (0, 4095, 4096, 16382, 16383, count - 1):
        assert api.read(f"models/{name}/predictions/{ids[i]}")["inputs"] == {"x": i, "note": f"n{i}"}
    assert api.report(name, zip(ids, range(3, 2 * count + 3, 2), strict=True))["matched"] == count
    metrics = api.performance(name)["metrics"]
    assert (metrics["n"], metrics["mspe"]) == (count, 9)
    assert [entry["inputs"] for entry in api.read_all(f"models/{name}/predictions", status="waiting")] == [{"x": -1}]


def test_an_issued_id_that_was_altered_matches_nothing(api):
    name = api.line()
    issued = api.predict(name, [{"x": 1}])[0]["id"]
    altered = [issued[:place] + "01"[issued[place] == "0"] + issued[place + 1 :] for place in range(1, len(issued))]
    assert api.report(name, dict.fromkeys(altered, 1))["pending"] == len(altered)


def test_a_table_reply_has_every_field_that_json_has(api):
    name = api.fit(table(x=[1, 2, 3, 4, 5, 6], won=[False, False, True, False, True, True]), "won ~ x")["name"]
    request = {
        "rows": table(x=[6, None]),
        "on_error": "skip",
        "record": False,
        "include": ["confidence", "contributions"],
    }
    good, _ = api.predict(name, **request)
    first, second = rows_of_csv(
        api.post(f"/v1/models/{name}/predictions", json=request, headers={"Accept": "text/csv"})
    )
    assert float(first["confidence_upper"]) == approx(good["confidence"][1])
    assert float(first["contributions.x"]) == approx(good["contributions"]["x"])
    assert (first["label"].lower(), second["prediction"], second["error"][:2]) == ("true", "", "x:")


def test_the_ledger_exports_every_column_that_any_row_had(api):
    name = api.line()
    api.settle(name, [{"id": "a", "x": 1, "store": 7, "actual": "mine"}], [5])
    api.predict(name, [{"id": "b", "x": 2, "store": "north", "tags": [1], "open": True}])
    reply = api.get(f"/v1/models/{name}/predictions", headers={"Accept": "application/vnd.apache.parquet"})
    columns = pq.read_table(io.BytesIO(reply.content)).to_pydict()
    expected = {"id": ["a", "b"], "actual": [5, None], "residual": [3, None], "x": [1, 2], "store": ["7", "north"]}
    expected |= {"inputs.actual": ["mine", None], "tags": [None, "[1]"], "open": [None, True]}
    assert {key: columns[key] for key in expected} == expected


def test_pruning_keeps_what_waits_and_frees_the_ids(api):
    name = api.line()
    rows = table(id=list("abcd"), x=[1, 2, 3, 4], at=[f"2026-01-0{day}" for day in (1, 2, 3, 4)])
    api.predict(name, rows, time_column="at")
    api.report(name, {"a": 0, "c": 7, "d": 10, "early": 1})
    path = f"/v1/models/{name}/predictions"
    assert ok(api.delete(path, params={"until": "2026-01-04"}))["deleted"] == 2
    assert [(entry["id"], entry["inputs"]["x"]) for entry in api.read_all(f"models/{name}/predictions")] == [
        ("b", 2),
        ("d", 4),
    ]
    assert api.performance(name)["metrics"]["mspe"] == 4
    api.predict(name, [{"id": "a", "x": 9}])
    assert api.read(f"models/{name}/predictions/a")["history"] == []
    assert ok(api.delete(path, params={"until": "2100-01-01", "force": True})) == {
        "deleted": 3,
        "deleted_pending_actuals": 1,
    }


@pytest.mark.parametrize("kind", ["append", "fit", "refit", "predict", "predict a file"])
def test_an_idempotency_key_gives_the_first_reply_and_does_nothing_again(api, kind):
    rows = table(x=[1, 2, 3, 4], y=[3, 3, 5, 9])
    dataset = api.upload(rows)
    name = api.fit(dataset, "y ~ x")["name"]
    fit = {"name": name, "dataset": dataset, "formula": "y ~ x"}
    path, request, other = {
        "append": (f"datasets/{dataset}/rows", {"json": rows}, {"json": rows[:1]}),
        "fit": ("models", {"json": fit}, {"json": fit | {"live": True}}),
        "refit": (f"models/{name}/refit", {}, {"json": {"live": True}}),
        "predict": (f"models/{name}/predictions", {"json": rows}, {"json": rows, "params": {"level": 0.9}}),
        "predict a file": (f"models/{name}/predictions", {"files": {"file": ("a.csv", "x\n1\n")}}, {"json": rows}),
    }[kind]
    headers = {"Idempotency-Key": new_name()}

    def state():
        return api.read(f"datasets/{dataset}"), api.read(f"models/{name}/versions"), api.performance(name)

    before = state()
    first = api.post(f"/v1/{path}", headers=headers, **request)
    after = state()
    again = api.post(f"/v1/{path}", headers=headers, **request)
    assert first.is_success
    assert (again.status_code, again.content) == (first.status_code, first.content)
    problem(api.post(f"/v1/{path}", headers=headers, **other), 422, "idempotency_key_reused")
    assert before != after == state()


def test_a_refused_request_does_not_use_up_its_idempotency_key(api):
    name, headers = api.line(), {"Idempotency-Key": new_name()}
    api.predict(name, [{"id": "a", "x": 1}])
    problem(api.post(f"/v1/models/{name}/predictions", json=[{"id": "a", "x": 2}], headers=headers), 409)
    ok(api.post(f"/v1/models/{name}/predictions", json=[{"id": "b", "x": 2}], headers=headers))


def test_keyed_requests_that_share_a_commit_each_keep_their_own_reply(api):
    name, prefix = api.line(), new_name()

    def send(x):
        headers = {"Idempotency-Key": f"{prefix}-{x}"}
        return api.post(f"/v1/models/{name}/predictions", json=[{"x": x}] * (1 + x % 2), headers=headers)

    # Each comes twice in a row, and all again later.
    sent = [x // 2 for x in range(200)] + list(range(100))
    with ThreadPoolExecutor(32) as pool:
        replies = list(map(ok, pool.map(send, sent)))
    assert all(reply == replies[2 * x] for x, reply in zip(sent, replies, strict=True))
    answered = {entry["id"]: entry["prediction"] for reply in replies for entry in reply["predictions"]}
    assert [reply["predictions"][0]["prediction"] for reply in replies] == [2 * x for x in sent]
    assert answered == {entry["id"]: 2 * entry["inputs"]["x"] for entry in api.read_all(f"models/{name}/predictions")}
    assert len(answered) == 150
