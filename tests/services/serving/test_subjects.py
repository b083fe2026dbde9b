import random

import pytest
from pytest import approx

from tests.support.server import ok, problem, table

COUNTS = ("matched", "corrected", "unchanged", "voided", "pending", "skipped")


def tell(api, name, rows, **options):
    return api.post(f"/v1/models/{name}/actuals", json={"rows": rows, **options})


def counts(response):
    reply = ok(response)
    return {name: reply[name] for name in COUNTS if reply[name]}


def settle(api, name, **outcomes):
    rows = [{"flight": flight, "actual": actual} for flight, actual in outcomes.items()]
    return counts(tell(api, name, rows, subject_column="flight"))


def quote(api, name, flights, x=None, **options):
    return api.predict(name, table(flight=flights, x=x or [1] * len(flights)), subject_column="flight", **options)


def actuals(api, name):
    return [entry["actual"] for entry in api.read_all(f"models/{name}/predictions")]


def test_an_actual_settles_earlier_and_later_predictions_and_can_be_corrected(api):
    name = api.line()
    quote(api, name, ["a", "b", "a"])
    assert settle(api, name, a=5, c=7) == {"matched": 1, "pending": 1}
    assert api.performance(name)["pending_actuals"] == 1
    quote(api, name, ["c", "a", "c"])
    assert (actuals(api, name), api.performance(name)["pending_actuals"]) == ([5, None, 5, 7, 5, 7], 0)
    assert settle(api, name, a=6, b=1, c=7) == {"corrected": 1, "matched": 1, "unchanged": 1}
    quote(api, name, ["a"])
    assert actuals(api, name) == [6, 1, 6, 7, 6, 7, 6]
    first = api.read(f"models/{name}/predictions")["items"][0]
    assert (first["subject"], [each["actual"] for each in first["history"]]) == ("a", [5, 6])


def test_a_withdrawal_reaches_all_of_a_subject_and_a_pending_one(api):
    name = api.line()
    quote(api, name, ["a", "a"])
    settle(api, name, a=5, b=2)
    problem(api.delete(f"/v1/models/{name}/actuals/b"), 404, "unknown_actual")
    for flight in "ab":
        ok(api.delete(f"/v1/models/{name}/actuals/{flight}?subject=true"), 204)
    problem(api.delete(f"/v1/models/{name}/actuals/a?subject=true"), 404, "unknown_actual", "subject")
    quote(api, name, ["a", "b"])
    assert actuals(api, name) == [None] * 4


def test_ids_and_subjects_are_apart_and_the_later_report_counts(api):
    name = api.line()
    api.report(name, {"a": 1, "q2": 2})
    settle(api, name, a=3)
    api.report(name, {"q3": 4})
    api.predict(name, table(id=["q1", "q2", "q3"], flight=["a"] * 3, x=[1] * 3), subject_column="flight")
    assert (actuals(api, name), api.performance(name)["pending_actuals"]) == ([3, 3, 4], 1)


def test_a_retry_adds_nothing_and_may_not_change_the_subject(api):
    name, row = api.line(), {"id": "q", "flight": "a", "x": 1}
    assert api.predict(name, [row], subject_column="flight") == api.predict(name, [row], subject_column="flight")
    problem(api.ask(name, [row | {"flight": "b"}], subject_column="flight"), 409, "id_taken", "another subject")
    assert settle(api, name, a=1, b=1) == {"matched": 1, "pending": 1}


def test_a_subject_is_the_same_in_json_and_in_files(api):
    name = api.line()
    for flight in (17, "007", 9007199254740993, 18.0):
        quote(api, name, [flight])
    path, csv = f"/v1/models/{name}", {"headers": {"Content-Type": "text/csv"}, "params": {"subject_column": "flight"}}
    ok(api.post(f"{path}/predictions", content="Flight,x\n17,1\n007,1\n7,1\n", **csv))
    outcomes = "FLIGHT;actual;void\n17.0;1;\n007;2;no\n9007199254740993;3;\n18;;yes\n"
    assert counts(api.post(f"{path}/actuals", content=outcomes, **csv)) == {"matched": 3, "voided": 1}
    assert actuals(api, name) == [1, 2, 3, None, 1, 2, None]


def test_a_subject_may_be_an_input_of_the_model(api):
    name = api.line()
    api.predict(name, table(x=[1, 2, 1]), subject_column="x")
    assert counts(tell(api, name, [{"x": "1", "actual": 4}], subject_column="x")) == {"matched": 1}
    assert actuals(api, name) == [4, None, 4]


def test_bad_subjects_are_named_and_nothing_is_half_stored(api):
    name = api.line()
    problem(api.ask(name, [{"x": 1}], subject_column="flight"), 422, "missing_column", "subject_column")
    rows = table(flight=["a", None, "f" * 300], x=[1, 1, 1])
    assert [each["row"] for each in problem(api.ask(name, rows, subject_column="flight"), 422)["errors"]] == [1, 2]
    problem(api.ask(name, [{"flight": "a", "x": 1}] * 10_001, subject_column="flight"), 422, "subject_too_large")
    assert api.performance(name)["predictions"] == 0
    api.predict(name, rows, subject_column="flight", on_error="skip")
    problem(tell(api, name, table(flight=["a", "a"], actual=[1, 2]), subject_column="flight"), 422, None, "subject")
    problem(tell(api, name, [{"id": "a", "actual": 1}], subject_column="flight"), 422, "missing_column")
    assert settle(api, name, a=1) == {"matched": 1}


def test_a_large_request_inherits_by_subject_and_by_id(api):
    name, count = api.line(), 6000
    settle(api, name, f0=1)
    api.report(name, {"1": 2})
    rows = table(id=list(range(count)), flight=[f"f{row % 3000}" for row in range(count)], x=[0] * count)
    api.predict(name, rows, subject_column="flight")
    assert api.performance(name)["metrics"]["mspe"] == approx((1 + 1 + 4) / 3)
    outcomes = table(flight=[f"f{row}" for row in range(count)], actual=[1] * count)
    reply = counts(tell(api, name, outcomes, subject_column="flight"))
    assert reply == {"unchanged": 1, "corrected": 1, "matched": 2998, "pending": 3000}


def test_pruning_passes_on_first_and_forgets_an_emptied_subject(api):
    name = api.line(1)
    rows = table(flight=list("aab"), x=[3, 2, 9], at=["2020-03-01", "2020-01-01", "2020-01-01"])
    api.predict(name, rows, subject_column="flight", time_column="at")
    settle(api, name, a=0, b=9)
    assert api.performance(name, per_subject="first")["metrics"]["mspe"] == 2
    ok(api.delete(f"/v1/models/{name}/predictions?until=2020-02-01"))
    assert api.performance(name, per_subject="first", since="2020-02-01")["metrics"]["mspe"] == 9
    quote(api, name, ["a", "b"])
    assert actuals(api, name) == [0, 0, None]


@pytest.mark.parametrize("options", [{}, {"family": "logistic"}])
def test_a_void_prediction_no_longer_waits(api, options):
    name = api.line(**options)
    api.predict(name, table(id=list("abc"), x=[0, 0, 0]))
    rows = [{"id": "a", "void": True}, {"id": "b", "actual": 1}, {"id": "d", "void": True}]
    assert counts(tell(api, name, rows)) == {"voided": 1, "matched": 1, "pending": 1}
    assert counts(tell(api, name, rows[:1])) == {"unchanged": 1}
    api.predict(name, table(id=["d"], x=[0]))
    report = api.performance(name, by="version")
    assert (report["waiting"], report["voided"], report["rows_trained_on"], report["metrics"]["n"]) == (1, 2, 0, 1)
    assert report["groups"][0]["voided"] == 2
    entry, _ = api.read(f"models/{name}/predictions", status="voided")["items"]
    assert (entry["voided"], entry["actual"], entry["history"][0]["void"]) == (True, None, True)
    assert [each["id"] for each in api.read(f"models/{name}/predictions", status="waiting")["items"]] == ["c"]
    header, *lines = api.get(f"/v1/models/{name}/predictions", headers={"Accept": "text/csv"}).text.splitlines()
    voided = [line.split(",")[header.replace('"', "").split(",").index("voided")] for line in lines]
    assert voided == ["true", "false", "false", "true"]
    ok(api.delete(f"/v1/models/{name}/actuals/d"), 204)
    assert counts(tell(api, name, [{"id": "a", "actual": 0}])) == {"corrected": 1}
    assert (api.performance(name)["waiting"], api.performance(name)["voided"]) == (2, 0)


def test_a_void_row_has_no_outcome_and_hides_no_misspelt_column(api):
    name = api.line()
    problem(tell(api, name, [{"id": "a", "void": True, "actual": 1}]), 422, None, "void")
    problem(tell(api, name, [{"id": "a", "void": "perhaps"}]), 422, None, "perhaps")
    problem(tell(api, name, [{"id": "a", "void": False, "price": 1}]), 422, "missing_column")
    problem(tell(api, name, [{"id": "a", "actual": "inf"}]), 422)


@pytest.mark.parametrize("seed", range(3))
def test_any_order_of_quotes_actuals_and_voids_agrees_with_a_plain_list(api, seed):
    rng, name, quotes, outcomes = random.Random(seed), api.line(1), [], {}
    for _ in range(25):
        flights = [f"f{rng.randrange(40)}" for _ in range(rng.choice([1, 5, 60]))]
        if rng.random() < 0.6:
            new = [(f"2020-01-{rng.randint(1, 28):02}", flight, rng.randrange(9)) for flight in flights]
            rows = [{"at": at, "flight": flight, "x": x} for at, flight, x in new]
            api.predict(name, rows, subject_column="flight", time_column="at")
            quotes = sorted(quotes + new, key=lambda each: each[0])
        else:
            told = {flight: rng.choice([None, 1, 2, 3]) for flight in flights}
            rows = [{"flight": flight, "actual": value, "void": value is None} for flight, value in told.items()]
            assert sum(counts(tell(api, name, rows, subject_column="flight")).values()) == len(rows)
            outcomes |= told
        last, first = ({each[1]: each for each in order}.values() for order in (quotes, quotes[::-1]))
        for which, chosen in (("all", quotes), ("first", first), ("last", last)):
            squares = [(outcomes[flight] - x) ** 2 for _, flight, x in chosen if outcomes.get(flight)]
            report = api.performance(name, per_subject=which)
            assert (report["predictions"], report["metrics"]["n"]) == (len(chosen), len(squares))
            assert report["waiting"] == sum(flight not in outcomes for _, flight, _ in chosen)
            assert report["metrics"]["mspe"] == (approx(sum(squares) / len(squares)) if squares else None)
        assert api.read(f"models/{name}/drift")["n"] == len(squares)
