"""Predictions under load: each server on one core, wrk on another, and only one of them loaded at a time."""

import json
import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks import data
from benchmarks.bench import Bench
from benchmarks.client import Client, expect_same
from benchmarks.load import Load, Traffic
from benchmarks.results import Figure, Target
from benchmarks.rows.served import LINEAR, LOGISTIC, Served, peer_models, predictions_in, recorded, single_rows
from benchmarks.servers import Server, aftercast, fastapi_peer, mlserver_peer, postgres_database

FASTAPI = "FastAPI and scikit-learn"
BATCH_CONNECTIONS = 8


def _side_by_side(
    bench: Bench, server: Server, model: str, ours: Traffic, theirs: Traffic, rows: int = 1
) -> Iterator[tuple[Load, Load]]:
    """Warms both up, and then loads them in turn. Each of our requests records so many `rows`."""
    theirs.run(1)
    ours.run(1)
    for _ in range(bench.runs):
        run = partial(ours.run, bench.seconds)
        own = recorded(ours, model, run, rows) if rows else run()
        with server.suspended():
            other = theirs.run(bench.seconds)
        yield own, other


def _against_fastapi(
    bench: Bench,
    served: Served,
    route: str,
    bodies: list[bytes] | None = None,
    connections: int = 64,
    arguments: tuple[str, ...] = (),
    key: str = "",
) -> Iterator[tuple[Load, Load]]:
    with peer_models() as folder, fastapi_peer(folder) as peer, aftercast(*arguments, one_core=True, key=key) as server:
        model = served.fit(server.api)
        ours = single_rows(server.api, model, served.rows, connections)
        ours = replace(ours, bodies=bodies or ours.bodies)
        theirs = replace(ours, api=peer.api, path=route)
        answers = predictions_in(ours.first_reply())
        expect_same(answers, json.loads(theirs.first_reply())["predictions"], "predictions")
        yield from _side_by_side(bench, server, model, ours, theirs, len(answers))


def _rates(
    work: str, must: float, aim: float, loads: Iterator[tuple[Load, Load]], peer: str = FASTAPI
) -> Iterator[Figure]:
    for ours, theirs in loads:
        yield Figure(work, "per second", Target("≥", must, aim), ours.rate, theirs.rate, peer)


def single(bench: Bench) -> Iterator[Figure]:
    """One row a request on 64 connections: rate and p99."""
    for ours, theirs in _against_fastapi(bench, LINEAR, "/linear"):
        work = "One row a request, 64 connections"
        yield Figure(work, "per second", Target("≥", 6, 8), ours.rate, theirs.rate, FASTAPI)
        yield Figure(f"{work}: p99", "seconds", Target("≤", 0.5), ours.p99, theirs.p99, FASTAPI)


def single_ids(bench: Bench) -> Iterator[Figure]:
    """The same with callers' ids."""
    bodies = data.one_row_bodies(LINEAR.rows.append_column("id", pa.array(["@ID@"] * len(LINEAR.rows))))
    return _rates("One row, with callers' ids", 3, 5, _against_fastapi(bench, LINEAR, "/linear", bodies))


def single_key(bench: Bench) -> Iterator[Figure]:
    """The same with an API key."""
    return _rates("One row, with a key", 3, 5, _against_fastapi(bench, LINEAR, "/linear", key=secrets.token_hex(24)))


def single_postgres(bench: Bench) -> Iterator[Figure]:
    """The same on the throwaway Postgres that AFTERCAST_TEST_POSTGRES names, which may use any core."""
    with postgres_database() as url:
        runs = _against_fastapi(bench, LINEAR, "/linear", arguments=("--database", url))
        yield from _rates("One row, on Postgres", 3, 5, runs)


def single_logistic(bench: Bench) -> Iterator[Figure]:
    """The same for a logistic model with categories and interactions."""
    work = "One row, logistic with categories and interactions"
    return _rates(work, 3, 5, _against_fastapi(bench, LOGISTIC, "/logistic"))


def _beside_plain(
    bench: Bench, work: str, target: Target, variant: Callable[[Client], tuple[str, Traffic]]
) -> Iterator[Figure]:
    with aftercast(one_core=True) as server, aftercast(one_core=True) as other:
        model, ours = variant(server.api)
        for own, plain in _side_by_side(bench, server, model, ours, single_rows(other.api, LINEAR.fit(other.api))):
            yield Figure(work, "per second", target, own.rate, plain.rate, "our fitted model")


def single_external(bench: Bench) -> Iterator[Figure]:
    """One row a request for a model served elsewhere: its prediction and the 10 inputs, beside our own fit."""

    def variant(api: Client) -> tuple[str, Traffic]:
        training, rows = (each.append_column("gbm", each["x1"]) for each in (LINEAR.training, LINEAR.rows))
        request = {"name": "elsewhere", "target": "y", "external": "gbm", "dataset": api.upload(training)}
        api.post("/v1/models", json=request).raise_for_status()
        return "elsewhere", single_rows(api, "elsewhere", rows)

    return _beside_plain(bench, "One row, of a model served elsewhere", Target("≥", 0.9), variant)


def single_subjects(bench: Bench) -> Iterator[Figure]:
    """One row a request, each of a new subject, beside the same with none."""

    def variant(api: Client) -> tuple[str, Traffic]:
        model = LINEAR.fit(api)
        traffic = single_rows(api, model, LINEAR.rows.append_column("order", pa.array(["@ID@"] * len(LINEAR.rows))))
        return model, replace(traffic, path=f"{traffic.path}?subject_column=order")

    return _beside_plain(bench, "One row, with a subject", Target("≥"), variant)


def latency(bench: Bench) -> Iterator[Figure]:
    """One row on one connection, beside the peer that commits each prediction."""
    work, peer = "One row, one connection: median latency", "FastAPI, committing to SQLite"
    for ours, theirs in _against_fastapi(bench, LINEAR, "/recorded", connections=1):
        yield Figure(work, "seconds", Target("≤", 0.7, 0.5), ours.median, theirs.median, peer)


def batch(bench: Bench) -> Iterator[Figure]:
    """1,000 named rows a request."""
    bodies = [data.json_of({"rows": LINEAR.rows.to_pylist()})]
    return _rates(
        "1,000 named rows a request", 3, 4, _against_fastapi(bench, LINEAR, "/linear", bodies, BATCH_CONNECTIONS)
    )


def _against_mlserver(bench: Bench, binary: bool = False, record: bool = True) -> Iterator[tuple[Load, Load]]:
    matrix = np.column_stack(LINEAR.rows.columns)
    tensor = {"name": "inputs", "datatype": "FP64", "shape": matrix.shape}
    inputs = [tensor | {"data": matrix.ravel().tolist()}]
    body = data.json_of({"inputs": inputs})
    # The peer's only output is the prediction. Unasked, ours would add ids and intervals.
    same_outputs = {"outputs": [{"name": "prediction"}]}
    with peer_models() as folder, mlserver_peer(folder) as peer, aftercast(one_core=True) as server:
        model = LINEAR.fit(server.api)
        theirs = Traffic(peer.api, "/v2/models/linear/infer", [body], BATCH_CONNECTIONS)
        options = {} if record else {"parameters": {"record": False}}
        bodies = [data.json_of({"inputs": inputs} | same_outputs | options)]
        ours = replace(theirs, api=server.api, path=f"/v2/models/{model}/infer", bodies=bodies)
        if binary:
            sized = tensor | {"parameters": {"binary_data_size": matrix.nbytes}}
            head = data.json_of({"inputs": [sized], "parameters": {"binary_data_output": True}} | same_outputs)
            headers = {"Content-Type": "application/octet-stream", "Inference-Header-Content-Length": str(len(head))}
            ours = replace(ours, bodies=[head + matrix.astype("<f8").tobytes()], headers=headers)
        reply = ours.first_reply()
        answers = np.frombuffer(reply[-8 * len(matrix) :], "<f8") if binary else _first_output(reply)
        expect_same(answers, _first_output(theirs.first_reply()), "predictions")
        yield from _side_by_side(bench, server, model, ours, theirs, len(matrix) if record else 0)


def _first_output(reply: bytes) -> Any:
    return json.loads(reply)["outputs"][0]["data"]


def tensor_json(bench: Bench) -> Iterator[Figure]:
    """1,000 rows as a JSON tensor."""
    return _rates("1,000 rows as a JSON tensor", 1, 1.5, _against_mlserver(bench), "MLServer")


def tensor_what_if(bench: Bench) -> Iterator[Figure]:
    """The same with `record` false, as the peer stores nothing."""
    return _rates("1,000 rows as a JSON tensor, not recorded", 2, 3, _against_mlserver(bench, record=False), "MLServer")


def tensor_binary(bench: Bench) -> Iterator[Figure]:
    """1,000 rows as a binary tensor."""
    return _rates("1,000 rows as a binary tensor", 2, 3, _against_mlserver(bench, binary=True), "MLServer, JSON")


def start(bench: Bench) -> Iterator[Figure]:
    """Start to ready with a fitted model at hand, and idle memory after one prediction."""
    with peer_models() as folder:
        with aftercast(folder=folder) as server:
            model = LINEAR.fit(server.api)
        for _ in range(bench.runs):
            with fastapi_peer(folder) as peer, aftercast(one_core=True, folder=folder) as server:
                traffic = single_rows(server.api, model)
                traffic.first_reply()
                replace(traffic, api=peer.api, path="/linear").first_reply()
                time.sleep(1)
                no_worse = Target("≤", 1)
                yield Figure(
                    "Start to ready", "seconds", no_worse, server.seconds_to_ready, peer.seconds_to_ready, FASTAPI
                )
                yield Figure("Idle memory", "bytes", no_worse, server.memory(), peer.memory(), FASTAPI)


def busy(bench: Bench) -> Iterator[Figure]:
    """The p99 of single predictions on 8 connections during a large upload and large fits, with no core set aside."""
    path = data.file_of(data.numbers, bench.size(1_000_000), "csv")
    with aftercast() as server:
        api, model = server.api, LINEAR.fit(server.api)
        traffic, dataset = single_rows(api, model, connections=8), api.upload(path)
        traffic.run(1)
        heavy = {
            "upload": lambda: api.upload(path),
            "fit": lambda: [api.fit(dataset, data.formula(response, 20)) for response in ("y", "won")],
        }
        for _ in range(bench.runs):
            for name, work in heavy.items():
                load = recorded(traffic, model, partial(traffic.run, 600, own_core=False, during=work))
                yield Figure(f"p99 of single predictions during a large {name}", "seconds", Target("≤", 0.05), load.p99)


def workers(bench: Bench) -> Iterator[Figure]:
    """One row a request with two workers beside one, all sharing the cores with wrk."""
    with aftercast("--workers", "2") as two, aftercast() as one:
        models = [LINEAR.fit(server.api) for server in (two, one)]
        traffics = [single_rows(server.api, model) for server, model in zip((two, one), models, strict=True)]
        for traffic in traffics:
            traffic.run(1)
        for _ in range(bench.runs):
            with_two, with_one = (
                recorded(traffic, model, partial(traffic.run, bench.seconds, own_core=False)).rate
                for traffic, model in zip(traffics, models, strict=True)
            )
            yield Figure("One row a request, two workers", "per second", Target("≥"), with_two, with_one, "one worker")
