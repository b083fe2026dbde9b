"""Short heavy work needs no process while nothing else is served, and moves to one as soon as something is."""

import asyncio
import os
import threading

import pytest

from app.schemas.evaluations import EvaluationRequest
from app.services.datasets import datasets
from app.services.evaluation import evaluations, model_comparison
from app.services.maintenance import migrated
from app.services.runtime.context import Context
from app.services.runtime.executor import Executor
from app.services.runtime.preemption import Preempted, Preemptible, preemption_point
from app.settings import Settings
from app.storage.ledger.blocks import PARTITION_ROWS
from app.tabular.upload import Upload
from tests.faults.rig import spawned, sql
from tests.support.server import ok, serving

STARTED, GO_ON, ENDED = threading.Event(), threading.Event(), threading.Event()


@pytest.fixture
def context(tmp_path):
    settings = Settings(database=f"sqlite:///{tmp_path}/a.db")
    with migrated(settings):
        made = Context(settings)
    yield made
    made.database.close()


@pytest.fixture
def executor(context):
    for event in (STARTED, GO_ON, ENDED):
        event.clear()
    made = Executor(context)
    yield made
    made.close()


def process_id(_, server):
    if os.getpid() == server:
        STARTED.set()
        GO_ON.wait(30)
    preemption_point()
    ENDED.set()
    return os.getpid()


@pytest.mark.slow
def test_a_prediction_moves_short_work_from_its_thread_to_a_process(executor):
    async def run(traffic):
        job = asyncio.create_task(executor.run_short(process_id, os.getpid()))
        await asyncio.to_thread(STARTED.wait, 30)
        if traffic:
            executor.note_traffic()
        GO_ON.set()
        return await job

    assert asyncio.run(run(traffic=False)) == os.getpid()
    STARTED.clear(), GO_ON.clear()
    assert asyncio.run(run(traffic=True)) != os.getpid()
    assert not executor.takes_short_work


def test_short_work_stops_when_its_caller_has_gone(executor):
    async def abandon():
        job = asyncio.create_task(executor.run_short(process_id, os.getpid()))
        await asyncio.to_thread(STARTED.wait, 30)
        assert not executor.takes_short_work
        job.cancel()
        await asyncio.wait([job])
        GO_ON.set()

    asyncio.run(abandon())
    executor.close()
    assert not ENDED.is_set()


def test_an_upload_that_is_preempted_halfway_leaves_no_rows(context, monkeypatch):
    job, add = Preemptible(60), datasets.dataset_chunks.StagedRows.add
    monkeypatch.setattr(datasets.dataset_chunks.StagedRows, "add", lambda *given: (add(*given), job.preempt()))
    upload = Upload(b"x\n" + b"1\n" * 200_000, "text/csv")
    with pytest.raises(Preempted):
        job.run(lambda: datasets.store(context, "a", upload, {}))
    counts = "SELECT (SELECT count(*) FROM chunks), (SELECT count(*) FROM datasets)"
    assert list(map(tuple, sql(context.settings.database, counts))) == [(0, 0)]


@pytest.mark.slow
def test_a_large_upload_and_fit_start_no_process_on_an_idle_service():
    body = "x,y\n" + "".join(f"{row},{3 * row + row % 2}\n" for row in range(200_000))
    with serving() as server:
        ok(server.api.put("/v1/datasets/a", content=body, headers={"Content-Type": "text/csv"}), 201)
        assert server.api.fit("a", "y ~ x")["coefficients"][1]["estimate"] == pytest.approx(3)
        assert not spawned(server)


@pytest.mark.slow
def test_a_large_replay_starts_no_process_on_an_idle_service_and_can_be_preempted(context, monkeypatch):
    with serving(context.settings.database) as server:
        name = server.api.line(slope=2)
        for first in range(0, 40_000, 4000):
            xs = range(first, first + 4000)
            server.api.settle(name, [{"x": x} for x in xs], [2 * x + 3 for x in xs])
    request = {"models": [name], "actuals": name}
    with serving(context.settings.database) as server:
        replayed = ok(server.api.post("/v1/evaluations", json=request))
        assert (replayed["n"], replayed["ranking"][0]["metrics"]["mspe"]) == (40_000, 9)
        assert not spawned(server)

    job, scored, score = Preemptible(60), [], model_comparison.score

    def score_and_preempt(model, frame, count):
        scored.append(count)
        job.preempt()
        return score(model, frame, count)

    monkeypatch.setattr(model_comparison, "score", score_and_preempt)
    with pytest.raises(Preempted):
        job.run(lambda: evaluations.evaluate(context, EvaluationRequest(**request)))
    assert scored == [PARTITION_ROWS]
