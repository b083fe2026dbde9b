"""Whatever happens in whatever order, the service agrees with a plain recomputation from the raw events."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from statistics import fmean

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from pytest import approx

from tests.support.server import ok, serving

SLOPES = {1: 2, 2: 3}
IDS = st.sampled_from("abcdefgh")
VALUES = st.integers(-3, 3) | st.just(1e12)


def day(number):
    return (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=number)).isoformat().replace("+00:00", "Z")


@dataclass
class Entry:
    x: int
    day: int
    version: int
    actual: float | None = None
    history: list = field(default_factory=list)

    def squared_error(self):
        return (self.actual - SLOPES[self.version] * self.x) ** 2


class Ledger(RuleBasedStateMachine):
    restarts_left = 0

    def __init__(self, server):
        super().__init__()
        self.server, self.api = server, server.api
        self.name = self.api.line(SLOPES[1])
        self.api.line(SLOPES[2], name=self.name)
        self.live, self.entries, self.pending, self.issued = 1, {}, defaultdict(list), []

    def ask(self, rows):
        return self.api.ask(self.name, rows, time_column="at")

    @rule(rows=st.dictionaries(IDS, st.tuples(st.integers(0, 1), st.integers(0, 2)), min_size=1, max_size=3))
    def predict_or_retry(self, rows):
        reply = self.ask([{"id": key, "x": x, "at": day(when)} for key, (x, when) in rows.items()])
        if any(
            key in self.entries and row != (self.entries[key].x, self.entries[key].day) for key, row in rows.items()
        ):
            ok(reply, 409)
            return
        for (key, row), answer in zip(rows.items(), ok(reply)["predictions"], strict=True):
            early = self.pending.pop(key, [])
            entry = self.entries.setdefault(key, Entry(*row, self.live, early[-1] if early else None, early))
            assert answer["prediction"] == SLOPES[entry.version] * entry.x

    @rule(rows=st.lists(st.tuples(st.integers(0, 5), st.integers(0, 2)), min_size=1, max_size=4))
    def predict_with_issued_ids(self, rows):
        answers = ok(self.ask([{"x": x, "at": day(when)} for x, when in rows]))["predictions"]
        for row, answer in zip(rows, answers, strict=True):
            assert answer["id"] not in self.issued
            self.issued.append(answer["id"])
            self.entries[answer["id"]] = Entry(*row, self.live)

    def key(self, choice):
        return choice if isinstance(choice, str) else self.issued[choice % len(self.issued)] if self.issued else "a"

    @rule(choices=st.dictionaries(IDS | st.integers(0, 50), VALUES, min_size=1, max_size=5))
    def report(self, choices):
        values = {self.key(choice): value for choice, value in choices.items()}
        expected = dict.fromkeys(("matched", "corrected", "unchanged", "pending"), 0)
        for key, value in values.items():
            if entry := self.entries.get(key):
                expected[
                    "matched" if entry.actual is None else "unchanged" if entry.actual == value else "corrected"
                ] += 1
                entry.history += [value] * (entry.actual != value)
                entry.actual = value
            else:
                expected["pending"] += 1
                self.pending[key] += [value] * (self.pending[key][-1:] != [value])
        assert expected.items() <= self.api.report(self.name, values).items()

    @rule(choice=IDS | st.integers(0, 50))
    def withdraw(self, choice):
        key = self.key(choice)
        entry = self.entries.get(key)
        had_one = entry.actual is not None if entry else self.pending.pop(key, None)
        ok(self.api.delete(f"/v1/models/{self.name}/actuals/{key}"), 204 if had_one else 404)
        if entry:
            entry.actual = None

    @rule(version=st.sampled_from(list(SLOPES)))
    def promote(self, version):
        self.live = ok(self.api.put(f"/v1/models/{self.name}/live", json={"version": version}))["version"]

    @rule(until=st.integers(1, 3), force=st.booleans(), version=st.sampled_from([None, *SLOPES]))
    def prune(self, until, force, version):
        doomed = [
            key
            for key, entry in self.entries.items()
            if entry.day < until and (force or entry.actual is not None) and version in (None, entry.version)
        ]
        path = f"/v1/models/{self.name}{f':{version}' if version else ''}/predictions"
        assert ok(self.api.delete(path, params={"until": day(until), "force": force}))["deleted"] == len(doomed)
        for key in doomed:
            del self.entries[key]

    @precondition(lambda self: len(self.entries) > 5 and self.pending)
    @rule()
    def restart(self):
        if Ledger.restarts_left:
            Ledger.restarts_left -= 1
            self.server.stop(9)
            self.server.start()

    @invariant()
    def the_ledger_agrees(self):
        assert {
            item["id"]: (
                item["inputs"]["x"],
                item["version"],
                item["actual"],
                [step["actual"] for step in item["history"]],
            )
            for item in self.api.read_all(f"models/{self.name}/predictions", limit=7)
        } == {key: (entry.x, entry.version, entry.actual, entry.history) for key, entry in self.entries.items()}

    @invariant()
    def performance_agrees(self):
        for query, key_of in [({"every": "day"}, lambda entry: day(entry.day)), ({"by": "x"}, lambda entry: entry.x)]:
            report = self.api.performance(self.name, **query)
            assert (report["predictions"], report["pending_actuals"]) == (len(self.entries), len(self.pending))
            assert [group["key"] for group in report["groups"]] == sorted(set(map(key_of, self.entries.values())))
            for group in [report, *report["groups"]]:
                entries = [entry for entry in self.entries.values() if group is report or key_of(entry) == group["key"]]
                squares = [entry.squared_error() for entry in entries if entry.actual is not None]
                assert group["waiting"] == len(entries) - len(squares)
                assert group["metrics"]["mspe"] == (approx(fmean(squares), rel=1e-12) if squares else None)


@pytest.mark.slow
def test_the_service_agrees_with_a_recomputation(database):
    quick = settings(
        max_examples=25,
        stateful_step_count=30,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    Ledger.restarts_left = 3
    with serving(database) as server:
        run_state_machine_as_test(lambda: Ledger(server), settings=quick)
    assert Ledger.restarts_left == 0
