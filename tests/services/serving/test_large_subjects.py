"""A write to so many subjects that it is worked out in parts."""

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
