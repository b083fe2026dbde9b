"""Writes with so many subjects or ids that they are worked out in parts."""

import numpy as np
import pytest
from pytest import approx

from app.columns import sorted_parts
from app.services.runtime.memory import MANY_KEYS
from tests.services.serving.test_subjects import counts, quote, settle, tell
from tests.support.server import problem, table


@pytest.mark.parametrize("count", [0, 1, 6, 7, 50, 12_000])
def test_parts_are_in_order_and_split_no_text(count):
    texts = [f"é{number}" for number in np.random.default_rng(count).integers(1 + count // 4, size=count)]
    parts = [part.tolist() for part in sorted_parts(texts, 3)]
    assert [row for part in parts for row in part] == sorted(range(count), key=texts.__getitem__)
    assert sum(len({texts[row] for row in part}) for part in parts) == len(set(texts))
    assert all(texts[part[2]] == texts[part[-1]] for part in parts[:-1])


@pytest.mark.slow
def test_scattered_subjects_inherit_and_are_settled_as_in_a_plain_list(api):
    name, random, count = api.line(1), np.random.default_rng(0), MANY_KEYS + 1
    flights = [f"f{number}" for number in random.integers(30_000, size=count + 300)]
    x = random.integers(9, size=len(flights)).tolist()
    quote(api, name, flights[:300], x[:300])
    outcomes = dict.fromkeys(flights[200:400], 20)
    settle(api, name, **outcomes)
    quote(api, name, flights[300:], x[300:])

    def check():
        pairs = list(zip(flights, x, strict=True))
        for which, chosen in (("all", pairs), ("first", dict(pairs[::-1]).items()), ("last", dict(pairs).items())):
            squares = [(outcomes[flight] - value) ** 2 for flight, value in chosen if flight in outcomes]
            report = api.performance(name, per_subject=which)
            assert (report["predictions"], report["metrics"]["n"]) == (len(chosen), len(squares))
            assert (report["metrics"]["mspe"], report["pending_actuals"]) == (approx(np.mean(squares)), 0)

    check()
    corrected, outcomes = len(outcomes), {flight: int(flight[1:]) % 7 for flight in flights}
    reply = tell(api, name, table(flight=list(outcomes), actual=list(outcomes.values())), subject_column="flight")
    assert counts(reply) == {"corrected": corrected, "matched": len(outcomes) - corrected}
    check()


@pytest.mark.slow
def test_too_large_a_subject_in_the_last_part_stores_nothing(api):
    name, flights = api.line(), [f"f{row}" for row in range(21_000)] + ["z"] * 10_001
    rows = table(flight=flights, x=[1] * len(flights))
    problem(api.ask(name, rows, subject_column="flight"), 422, "subject_too_large", "z")
    assert settle(api, name, f0=1) == {"pending": 1}


@pytest.mark.slow
def test_very_many_ids_meet_early_actuals_and_are_corrected_in_another_order(api):
    name, random, count = api.line(1), np.random.default_rng(0), MANY_KEYS + 1

    def report(numbers, error):
        return counts(tell(api, name, table(id=[f"r{each}" for each in numbers], actual=[n + error for n in numbers])))

    assert report(random.permutation(count).tolist(), 1) == {"pending": count}
    numbers = (random.permutation(count) + 7).tolist()
    rows = table(id=[f"r{each}" for each in numbers], x=numbers)
    reply = api.post(f"/v1/models/{name}/predictions", json={"rows": rows}, headers={"Accept": "text/csv"})
    answers = [line.split(",")[:2] for line in reply.text.splitlines()[1:]]
    assert [(text.strip('"'), float(value)) for text, value in answers] == [(f"r{each}", each) for each in numbers]
    before = api.performance(name)
    assert (before["metrics"]["n"], before["metrics"]["mspe"], before["pending_actuals"]) == (count - 7, approx(1), 7)
    assert report(random.permutation(count + 9).tolist(), 3) == {"corrected": count - 7, "matched": 7, "pending": 9}
    after = api.performance(name)
    assert (after["metrics"]["n"], after["metrics"]["mspe"], after["pending_actuals"]) == (count, approx(9), 9)
