"""Work that nobody waits for is cancelled, and work that can't start is refused."""

import asyncio
import json
import socket
import time
from contextlib import ExitStack

import numpy as np
import pytest

from app.errors import Unavailable
from app.services.runtime import executor, workers
from app.services.runtime.context import Context
from app.settings import Settings
from tests.faults.rig import eventually, has_ended, spawned
from tests.support.server import ok, serving, table


@pytest.mark.slow
def test_cross_validations_end_with_their_callers():
    random = np.random.default_rng(0)
    with serving() as server, ExitStack() as callers:
        rows = table(y=(random.random(30_000) < 0.5).tolist(), x=random.normal(size=30_000).round(3).tolist())
        dataset = server.api.upload(rows)
        body = json.dumps(
            {"dataset": dataset, "formulas": [f"y ~ ns(x, df={df})" for df in range(60, 80)], "folds": 20}
        )
        head = f"POST /v1/evaluations HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}\r\n"
        for _ in range(3):
            caller = callers.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            caller.sendall(f"{head}Content-Type: application/json\r\n\r\n{body}".encode())
        eventually(lambda: len(spawned(server)) == 3)
        busy = spawned(server)
        callers.close()
        eventually(lambda: all(map(has_ended, busy)))
        assert ok(server.api.post("/v1/evaluations", json={"dataset": dataset, "formulas": ["y ~ x"]}))["n"] == 30_000
        assert "Traceback" not in server.log()


def nap(context, seconds):
    time.sleep(seconds)


def test_a_request_that_no_worker_can_take_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "WORKER_WAIT_SECONDS", 0.1)
    monkeypatch.setattr(workers, "available_cpus", lambda: 1)

    async def crowd():
        pool = executor.Executor(Context(Settings(database=f"sqlite:///{tmp_path}/a.db")))
        jobs = [asyncio.create_task(pool.run_sized(True, nap, 600)) for _ in range(3)]
        background = asyncio.create_task(pool.run_in_background(True, nap, 0))
        await asyncio.sleep(0)
        with pytest.raises(Unavailable, match="Every worker"):
            await pool.run_sized(True, nap, 0)
        for job in jobs:
            job.cancel()
        await background
        pool.close()

    asyncio.run(crowd())
