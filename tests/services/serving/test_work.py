"""Where a request runs follows from its work, and a request is answered only with what is its own."""

import gzip
import json
from functools import partial

import pytest

from app.api.replies import table_reply
from app.errors import TooLarge
from app.services.runtime.dispatcher import MAX_QUEUED_ROWS, MAX_QUEUED_SECONDS, MAX_QUEUED_TABLE_BYTES
from app.services.serving.micro_batch import MicroBatch
from app.services.serving.predictions import PREDICTIONS
from tests.faults.rig import memory_cap, spawned
from tests.services.serving.test_micro_batch import ask, line  # noqa: F401
from tests.support.server import ok, problem, serving, table


def test_the_event_loop_passes_on_what_is_too_much_for_it_and_stores_none_of_it(line):  # noqa: F811
    limited = line.context.limited(MAX_QUEUED_TABLE_BYTES, MAX_QUEUED_ROWS, MAX_QUEUED_SECONDS)
    sparse = [{"x": 1, f"k{row}": 1} for row in range(500)]
    requests = [ask(1), ask(*range(MAX_QUEUED_ROWS + 1)), ask(*sparse), ask(2)]
    answers = MicroBatch(limited, PREDICTIONS, requests, limited.registry.recent).finish()
    assert [isinstance(answer, TooLarge) for answer in answers] == [False, True, True, False]
    assert line.recorded() == [2, 4]


def test_another_callers_retry_adds_no_columns_to_a_table_reply(line):  # noqa: F811
    line.batch(ask({"id": "a", "x": 1})).finish()
    requests = [ask({"id": "a", "x": 1}), ask({"id": "b", "x": 2})]
    for request in requests:
        request.render = partial(table_reply, "csv")
    retry, mine = (answer.body.decode().splitlines() for answer in line.batch(*requests).finish())
    assert line.jobs == [1, 2]
    assert mine == ["id,prediction,lower,upper,extrapolated", '"b",4,,,false']
    assert retry[0].endswith("replayed,version")


@pytest.fixture(scope="module")
def fresh():
    with serving() as server:
        yield server


@pytest.mark.slow
def test_a_small_body_of_much_work_goes_to_a_worker_or_is_refused(fresh):
    api, levels = fresh.api, [f"l{row}" for row in range(100)]
    name = api.fit(table(y=[row % 7 for row in range(200)], level=levels * 2), "y ~ level")["name"]
    assert len(api.predict(name, [{"level": "l1"}] * 10, include="contributions")[0]["contributions"]) == 100
    assert not spawned(fresh)
    assert len(api.predict(name, [{"level": "l1"}] * 5000, include="contributions")) == 5000
    assert spawned(fresh)
    problem(api.ask(name, [{"level": "l1"}] * 5001, include="contributions"), 413, "too_many_rows", "5,000 rows")
    assert api.performance(name)["predictions"] == 5010


def test_a_small_compressed_dataset_of_many_rows_is_stored_once(fresh):
    body = gzip.compress(b"x\n" + b"1\n" * 1_500_000)
    headers = {"Content-Type": "text/csv", "Content-Encoding": "gzip"}
    assert ok(fresh.api.put("/v1/datasets/ones", content=body, headers=headers), 201)["rows"] == 1_500_000


@pytest.mark.parametrize(
    ("path", "request_body"),
    [
        ("/v1/scores", {"family": "logistic", "predicted": [[0, 1]] * 100_000, "actual": [1] * 100_000}),
        ("/v1/evaluations", {"dataset": "d", "formulas": [[]] * 200_000}),
        ("/v1/models", {"name": "m", "formula": "y ~ x", "coefficients": {str(key): [] for key in range(70_000)}}),
    ],
)
def test_many_bad_values_take_little_memory(fresh, path, request_body):
    body = json.dumps(request_body, separators=(",", ":"))
    with memory_cap(fresh, 80):
        problem(fresh.api.post(path, content=body, headers={"Content-Type": "application/json"}), 422, "bad_options")
