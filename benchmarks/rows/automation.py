"""What alarms that reach people, and policies, cost: the delay to a webhook, idle time, and single predictions."""

import json
import queue
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks import data
from benchmarks.bench import Bench
from benchmarks.client import Client, Mismatch, fresh_name
from benchmarks.results import Figure, Target
from benchmarks.rows.served import LINEAR, single_rows
from benchmarks.servers import Server, aftercast

POLICY = {
    "refit": {"on_alarm": True, "every_days": 7, "window_days": 90},
    "promote": "if_better",
    "keep_days": 400,
    "alarm": {"tolerance": 0.25},
}
_OUTCOMES = data.numbers(1000, 1, columns=10)


@contextmanager
def _webhook(api: Client) -> Iterator[queue.Queue[tuple[str, float]]]:
    """A receiver of alarms on loopback. Gives each one's model and time of arrival."""
    arrivals: queue.Queue[tuple[str, float]] = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            arrivals.put((json.loads(self.rfile.read(int(self.headers["Content-Length"])))["model"], time.monotonic()))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        api.post("/v1/webhooks", json={"url": f"http://127.0.0.1:{server.server_port}", "events": ["alarm.raised"]})
        try:
            yield arrivals
        finally:
            server.shutdown()


def _settle(api: Client, model: str, rows: int, shift: float = 0) -> float:
    """Gives the time at which the actuals were sent."""
    outcomes = _OUTCOMES.slice(0, rows)
    ids = api.predict(model, outcomes.drop_columns("y"))["id"]
    sent = time.monotonic()
    api.report(model, pa.table({"id": ids, "actual": pc.add(outcomes["y"], shift)}))
    return sent


def _processor_seconds(server: Server, seconds: float) -> float:
    before = sum(server.process.cpu_times()[:2])
    time.sleep(seconds)
    return float(sum(server.process.cpu_times()[:2]) - before)


def idle_and_alarm(bench: Bench) -> Iterator[Figure]:
    """1,000 models with policies and some traffic: processor time while idle, and from an actual to its webhook."""
    count = bench.size(1000, 10)
    with aftercast() as server, _webhook(server.api) as arrivals:
        api = server.api
        dataset, names = api.upload(LINEAR.training.slice(0, 500)), [fresh_name() for _ in range(count)]
        for name in names:
            api.fit(dataset, LINEAR.formula, name=name)
            api.put(f"/v1/models/{name}/policy", json=POLICY)
            _settle(api, name, 50)
        for _ in range(60):
            if _processor_seconds(server, 2) < 0.1:
                break
        used = _processor_seconds(server, bench.seconds) / bench.seconds
        yield Figure(
            f"{count:,} idle models with policies: processor time in a second", "seconds", Target("≤", 0.02), used
        )
        delays = []
        for name in names[: 3 * bench.runs]:
            sent = _settle(api, name, 200, shift=1000)
            try:
                while (arrival := arrivals.get(timeout=30))[0] != name:
                    pass
            except queue.Empty:
                raise Mismatch("No alarm reached the webhook in 30 s") from None
            delays.append(arrival[1] - sent)
        work = f"From an actual to its alarm's webhook, {count:,} models: the slowest of {len(delays)}"
        yield Figure(work, "seconds", Target("≤", 5), max(delays))


def single_policy(bench: Bench) -> Iterator[Figure]:
    """One row a request, with a policy and a webhook and without, while 1,000 actuals a second come in."""
    with aftercast(one_core=True) as watched, aftercast(one_core=True) as plain, _webhook(watched.api):
        models = [LINEAR.fit(server.api) for server in (watched, plain)]
        watched.api.put(f"/v1/models/{models[0]}/policy", json=POLICY)

        def rate(api: Client, model: str, seconds: int) -> float:
            def report_actuals() -> None:
                for _ in range(seconds):
                    _settle(api, model, 1000)
                    time.sleep(1)

            found = single_rows(api, model).run(2 * seconds + 10, during=report_actuals).rate
            time.sleep(3)  # Its last look at the ledger must not share the core with the other server's load.
            return found

        for run in range(bench.runs + 1):
            seconds = bench.seconds if run else 1
            ours, theirs = rate(watched.api, models[0], seconds), rate(plain.api, models[1], seconds)
            if run:
                yield Figure(
                    "One row, with a policy and a webhook", "per second", Target("≥", 0.9), ours, theirs, "Without"
                )
