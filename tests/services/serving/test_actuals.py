from concurrent.futures import ThreadPoolExecutor

import pytest
from pytest import approx

from tests.support.server import ok, problem, table

pytestmark = pytest.mark.quick

COUNTS = ("matched", "corrected", "unchanged", "pending", "skipped")


def counts(reply):
    return tuple(reply[name] for name in COUNTS)


def test_each_row_has_one_fate(api):
    name = api.line()
    api.predict(name, table(id=list("abcd"), x=[1, 1, 1, 1]))
    api.report(name, {"b": 1, "c": 1})
    reply = api.report(name, [("a", 5), ("a", 5), ("b", 2), ("c", 1), ("d", None), ("e", 3), ("e", 3)])
    assert (counts(reply), reply["pending_ids"]) == ((1, 1, 2, 2, 1), ["e"])
    assert counts(api.report(name, {"f": 1}, unmatched="skip")) == (0, 0, 0, 0, 1)
    assert api.performance(name)["pending_actuals"] == 1


def test_bad_rows_refuse_all_or_are_skipped(api):
    name = api.line()
    api.predict(name, table(id=list("abc"), x=[1, 1, 1]))
    rows = [("a", 1), ("b", 1), ("b", 2), ("c", "much"), (None, 4)]
    assert [error["row"] for error in problem(api.tell(name, rows), 422)["errors"]] == [1, 2, 3, 4]
    assert api.performance(name)["metrics"]["n"] == 0
    reply = api.report(name, rows, on_error="skip")
    assert (counts(reply), len(reply["errors"])) == ((1, 0, 0, 0, 4), 4)


def test_an_early_actual_brings_its_history_and_can_be_withdrawn(api):
    name = api.line()
    for value in (5, 5, 7):
        api.report(name, {"a": value, "b": value})
    ok(api.delete(f"/v1/models/{name}/actuals/b"), 204)
    api.predict(name, table(id=["a", "b"], x=[2, 2]))
    first, second = api.read_all(f"models/{name}/predictions")
    assert ([step["actual"] for step in first["history"]], first["residual"], second["history"]) == ([5, 7], 3, [])

    ok(api.delete(f"/v1/models/{name}/actuals/a"), 204)
    problem(api.delete(f"/v1/models/{name}/actuals/a"), 404, "unknown_actual")
    assert api.report(name, {"a": 7})["matched"] == 1
    history = api.read(f"models/{name}/predictions/a")["history"]
    assert [(step["actual"], "withdrawn_at" in step) for step in history] == [(5, False), (7, True), (7, False)]


def test_a_correction_leaves_no_trace_of_a_huge_value(api):
    name = api.line()
    api.settle(name, table(id=["a", "b"], x=[1, 1]), [2.001, 1e200])
    assert api.performance(name)["metrics"]["mspe"] is None
    api.report(name, {"b": 2.001})
    assert api.performance(name)["metrics"]["mspe"] == approx(1e-6, rel=1e-9)


def test_a_file_names_its_own_columns(api):
    name = api.line()
    api.predict(name, table(id=["007", "7"], x=[1, 1]))
    text = "Sales\n\nOrder;Sold for\n007;1.002,00 €\n7;2,00 €\n".encode("cp1252")
    path = f"/v1/models/{name}/actuals"
    problem(api.post(path, files={"file": ("a.csv", text)}), 422, "missing_column", "id_column", "Order")
    reply = ok(
        api.post(path, files={"file": ("a.csv", text)}, data={"id_column": "order", "actual_column": "Sold for"})
    )
    assert (reply["matched"], reply["reading"]["decimal"], api.performance(name)["metrics"]["bias"]) == (2, ",", 500)


@pytest.mark.parametrize("labels", [(0, 1), (False, True), ("no", "yes")])
def test_the_spellings_of_yes_stand_for_each_other(api, labels):
    name = api.fit(table(x=[1, 2, 3, 4, 5, 6], y=[labels[each] for each in (0, 0, 1, 0, 1, 1)]), "y ~ x")["name"]
    api.predict(name, table(id=list("abcdef"), x=[6] * 6))
    for key, spelling in zip("abcdef", (1, 1.0, True, "YES", "true", "1"), strict=True):
        api.report(name, {key: spelling})
    assert api.performance(name)["metrics"]["confusion"]["true_positive"] == 6
    entry = api.read(f"models/{name}/predictions/a")
    assert (entry["actual"], entry["label"], entry["residual"]) == (
        labels[1],
        labels[1],
        approx(1 - entry["prediction"]),
    )
    problem(api.tell(name, {"a": 2}), 422, None, "labels")


def test_of_callers_who_report_the_same_at_once_just_one_matches(api):
    name = api.line()
    api.predict(name, table(id=list(range(50)), x=[1] * 50))
    with ThreadPoolExecutor(32) as pool:
        replies = list(pool.map(lambda i: counts(api.report(name, {i // 8: 3})), range(400)))
    assert tuple(map(sum, zip(*replies, strict=True))) == (50, 0, 350, 0, 0)
