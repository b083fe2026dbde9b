"""The micro-batch by itself, on a real database and with no server around it."""

import json
from functools import partial

import msgspec
import pytest

from app.api.v2.inference import _decode_for
from app.api.v2.inference_request import decode_request
from app.errors import Problem
from app.schemas.fits import FitRequest
from app.schemas.ledger import LedgerOptions
from app.services.idempotency import IdempotencyKey, Reply
from app.services.ledger import entries
from app.services.models import fits, models
from app.services.runtime.context import Context
from app.services.serving.micro_batch import BatchHandler, BatchRequest, MicroBatch
from app.services.serving.predictions import PREDICTIONS
from app.settings import Settings
from app.storage.db.migrate import migrate
from app.tabular.upload import Upload


class Line:
    """The model `line`, y = 2x. `jobs` has the row count of each table that was scored without an error."""

    def __init__(self, context):
        self.context, self.jobs = context, []
        self.add_version(2)

    def add_version(self, slope):
        wanted = FitRequest(name="line", formula="y ~ x", coefficients={"Intercept": 0, "x": slope}, live=True)
        fits.fit_now(self.context, fits.plan_fit(self.context, wanted), None)

    def batch(self, *requests):
        def prepare(*arguments):
            job = PREDICTIONS.prepare(*arguments)
            self.jobs.append(job.count)
            return job

        handler = BatchHandler(PREDICTIONS.options, prepare)
        return MicroBatch(self.context, handler, requests, self.context.registry.recent)

    def recorded(self):
        return [entry["prediction"] for entry in entries.listing(self.context, "line", LedgerOptions())["items"]]


@pytest.fixture
def line(database):
    context = Context(Settings(database=database))
    migrate(context.database)
    yield Line(context)
    context.database.close()


def render(result, start, stop):
    return Reply(msgspec.json.encode(result.document(start, stop)))


def ask(*rows, key=None, ref="line", **query):
    body = json.dumps([row if isinstance(row, dict) else {"x": row} for row in rows])
    key = key and IdempotencyKey("owner", key, body)
    return BatchRequest(ref, Upload(body.encode(), "application/json", ""), query, render, key)


def outcomes(answers):
    """Each request's predictions, or the code of its error."""
    return [
        answer.code
        if isinstance(answer, Problem)
        else [entry.get("prediction") for entry in json.loads(answer.body)["predictions"]]
        for answer in answers
    ]


def test_requests_with_the_same_options_are_scored_as_one_table(line):
    answers = line.batch(ask(1), ask(2, 3), ask(4, level="0.5"), ask(5), ask(6, level="0.5")).finish()
    assert outcomes(answers) == [[2], [4, 6], [8], [10], [12]]
    assert line.jobs == [4, 2]
    assert line.recorded() == [2, 4, 6, 10, 8, 12]


def test_a_bad_request_fails_alone_with_its_own_row_numbers(line):
    answers = line.batch(*map(ask, range(7)), ask(7, "many")).finish()
    assert outcomes(answers[:7]) == [[2 * x] for x in range(7)]
    assert [error["row"] for error in answers[7].errors] == [1]
    assert line.jobs == [4, 2, 1]
    assert line.recorded() == [2 * x for x in range(7)]


def test_a_conflict_under_the_lock_fails_only_its_request(line):
    answers = line.batch(ask({"id": "a", "x": 1}), ask({"id": "b", "x": 2}), ask({"id": "a", "x": 3})).finish()
    assert outcomes(answers) == [[2], [4], "id_taken"]
    assert line.recorded() == [2, 4]


def test_requests_that_skip_rows_are_not_merged(line):
    answers = line.batch(ask(1, on_error="skip"), ask(2, None, on_error="skip")).finish()
    assert json.loads(answers[1].body)["predictions"][1]["error"]["row"] == 1
    assert line.recorded() == [2, 4]


def test_a_what_if_and_an_unknown_model_record_nothing(line):
    answers = line.batch(ask(1, record="false"), ask(2, ref="other"), ask(3)).finish()
    assert outcomes(answers) == [[2], "unknown_model", [6]]
    assert line.recorded() == [6]


def test_a_promotion_between_lookup_and_lock_is_served(line):
    batch = line.batch(ask(1), ask(2))
    line.add_version(10)
    assert outcomes(batch.finish()) == [[10], [20]]
    assert line.recorded() == [10, 20]


def test_a_deletion_between_lookup_and_lock_fails_the_requests(line):
    batch = line.batch(ask(1), ask(2))
    models.delete(line.context, "line", True)
    assert outcomes(batch.finish()) == ["unknown_model"] * 2


def test_a_key_records_once_within_a_batch_and_across_batches(line):
    first, other, twin, keyless = line.batch(ask(1, key="a"), ask(2, key="b"), ask(1, key="a"), ask(3)).finish()
    later, reused = line.batch(ask(1, key="a"), ask(9, key="b")).finish()
    assert first == twin == later
    assert outcomes([first, other, keyless, reused]) == [[2], [4], [6], "idempotency_key_reused"]
    assert line.recorded() == [2, 4, 6]


def test_a_key_that_a_rival_commits_first_gets_the_rivals_reply(line):
    slow = line.batch(ask(1, key="a"))
    assert line.batch(ask(1, key="a")).finish() == slow.finish()
    assert line.recorded() == [2]


def test_a_failed_request_leaves_its_key_free(line):
    line.batch(ask({"id": "a", "x": 1})).finish()
    assert outcomes(line.batch(ask({"id": "a", "x": 2}, key="k")).finish()) == ["id_taken"]
    assert outcomes(line.batch(ask({"id": "b", "x": 2}, key="k")).finish()) == [[4]]


def tensor(line, *values, ids=None):
    inputs = [{"name": "x", "shape": [len(values)], "datatype": "FP64", "data": values}]
    inputs += [{"name": "id", "shape": [len(ids)], "datatype": "BYTES", "data": ids}] if ids else []
    body, context = json.dumps({"inputs": inputs}).encode(), line.context
    decode = partial(decode_request, "line", "", {}, None)
    return _decode_for(decode, body, context.settings, context.registry.resolve("line"))


def first_outputs(answers):
    return [getattr(answer, "code", None) or json.loads(answer.body)["outputs"][0]["data"] for answer in answers]


def test_tensors_are_scored_as_one_table_and_fail_alone(line):
    answers = line.batch(tensor(line, 1), tensor(line, 2, 3), tensor(line, 4), tensor(line, 5, None)).finish()
    assert first_outputs(answers) == [[2], [4, 6], [8], "bad_rows"]
    assert [error["row"] for error in answers[3].errors] == [1]
    assert line.jobs == [3, 1]


def test_of_merged_tensors_only_the_repeated_one_is_called_replayed(line):
    line.batch(tensor(line, 1, ids=["a"])).finish()
    answers = line.batch(tensor(line, 2, ids=["b"]), tensor(line, 1, ids=["a"])).finish()
    assert first_outputs(answers) == [[4], [2]] and line.jobs == [1, 2]
    assert [json.loads(answer.body).get("parameters") for answer in answers] == [None, {"replayed": True}]


def test_merged_tensors_are_decoded_again_for_a_version_that_went_live_meanwhile(line):
    batch = line.batch(tensor(line, 1), tensor(line, 2, 3))
    line.add_version(10)
    assert first_outputs(batch.finish()) == [[10], [20, 30]]


def test_json_columns_are_scored_as_one_table(line):
    bodies = [b'{"columns": {"x": %b}}' % values for values in (b'["4"]', b"[1, 2]", b"[2.5]", b'[1], "x": [2]')]
    answers = line.batch(*(BatchRequest("line", Upload(body, "application/json", ""), {}, render) for body in bodies))
    assert outcomes(answers.finish()) == [[8], [2, 4], [5], "repeated_column"]
    assert line.jobs == [1, 3]
