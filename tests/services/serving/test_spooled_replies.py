"""A worker's large JSON reply goes through a temporary file."""

import errno
import pickle
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from app.services.runtime.spooled_body import SpooledBody
from app.services.serving import results
from app.stats.models.scoring import Scores
from app.tabular import memory_limit
from tests.support.server import table


def test_a_spooled_body_reads_as_its_bytes():
    body = SpooledBody([b"abc", memoryview(b"xdefx")[1:-1]])
    assert (len(body), body[2:4], body[4:99], body[9:12], bytes(body)) == (6, b"cd", b"ef", b"", b"abcdef")
    assert pickle.loads(pickle.dumps(body)) == b"abcdef"


@pytest.mark.parametrize("full", [False, True])
def test_a_full_disk_does_not_cost_the_reply(monkeypatch, full):
    def fill(pieces):
        for _ in range(5):
            next(pieces)
        raise OSError(errno.ENOSPC, "No space left on device")

    x = np.arange(30_000.0)
    version = SimpleNamespace(name="m", number=1, model=SimpleNamespace(outcome=SimpleNamespace(labels=None)))
    read, skipped = SimpleNamespace(reading=None, warnings=[]), SimpleNamespace(bad=None)
    result = results.PredictionResult(version, read, map(str, x), Scores(x, x, x, x < 0), skipped)
    monkeypatch.setattr(results, "_MAX_HELD_BYTES", 1000)
    monkeypatch.setattr(results, "SpooledBody", fill if full else SpooledBody)
    with ThreadPoolExecutor(1, initializer=memory_limit.runs_in, initargs=("worker",)) as worker:
        body = worker.submit(result.json, 0, len(x)).result()
    assert type(body) is (bytes if full else SpooledBody)
    assert [entry["prediction"] for entry in msgspec.json.decode(bytes(body))["predictions"]] == x.tolist()


@pytest.mark.slow
def test_a_spooled_reply_arrives_whole_and_is_kept_for_a_retry(api):
    name, ids = api.line(2), [f"{row:0>250}" for row in range(60_000)]
    request = {"json": {"rows": table(id=ids, x=list(range(len(ids))))}, "headers": {"Idempotency-Key": name}}
    first, again = (api.post(f"/v1/models/{name}/predictions", **request) for _ in range(2))
    assert len(first.content) > results._MAX_HELD_BYTES
    assert first.content == again.content
    answers = [(entry["id"], entry["prediction"]) for entry in first.json()["predictions"]]
    assert answers == [(text, 2 * row) for row, text in enumerate(ids)]
    assert api.performance(name)["predictions"] == len(ids)
