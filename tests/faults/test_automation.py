"""Events, deliveries and policies through kills and across replicas. The rows are made up."""

import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import httpx
import numpy as np

from tests.faults.rig import LONG, SEED, eventually, failures, outwait_leases, sized, sql
from tests.support.receiver import receiving
from tests.support.server import Server, ok, serving, table

MENDS = {"refit": {"on_alarm": True, "min_rows": 200}, "promote": "if_better"}


def made_up(rng, rows, slope):
    x = rng.normal(size=rows)
    return table(x=x.tolist(), y=(slope * x + rng.normal(size=rows)).tolist())


def watched(api, rng, name):
    api.fit(made_up(rng, 1000, 0), "y ~ x", name)
    ok(api.put(f"/v1/models/{name}/policy", json=MENDS))


def serve(api, name, rows):
    api.settle(name, [{"x": row["x"]} for row in rows], [row["y"] for row in rows])


def live_slope(api, name):
    return api.read(f"models/{name}")["coefficients"][1]["estimate"]


def check_nothing_doubled(api, name):
    """Reads the model's events as a history, in which each step must follow from those before."""
    live, challenger, alarms, kept = None, None, set(), set()
    for event in api.read_all("events", model=name):
        kind, version = event["type"], event["version"]
        if kind == "version.created":
            assert challenger is None and version not in kept, event
            challenger = version
        elif kind == "version.promoted":
            assert event["data"]["previous"] == live != version, event
            live = version
        elif kind.startswith("alarm."):
            assert (version in alarms) == (kind == "alarm.cleared"), event
            alarms ^= {version}
        if kind in ("version.promoted", "version.deleted") and version == challenger:
            challenger = None
        if kind in ("version.created", "version.failed", "version.deleted"):
            kept ^= {version}
    versions = api.read_all(f"models/{name}/versions")
    assert {each["version"] for each in versions} == kept
    assert [each["version"] for each in versions if each["live"]] == [live]


def has_come_to_rest(database):
    due = "SELECT 1 FROM jobs JOIN models ON id = model_id WHERE seen != tick AND kind != 'merge'"
    waiting = "SELECT 1 FROM deliveries WHERE due_at IS NOT NULL UNION SELECT 1 FROM versions WHERE status = 'fitting'"
    outwait_leases(database)
    if not LONG:
        sql(database, "UPDATE deliveries SET due_at = 1 WHERE due_at > 1")
    return not sql(database, f"{due} UNION {waiting}")


def test_kill_9_under_load_loses_no_event_and_doubles_no_refit_or_promotion(database):
    chance, done, acknowledged, slopes = random.Random(SEED), threading.Event(), [], {"a": 3, "b": 3}

    def traffic(name):
        """The world changes again each time that the policy has caught up with it."""
        rng = np.random.default_rng([SEED, ord(name)])
        with server.client() as api:
            while not done.wait(0.05):
                with suppress(httpx.TransportError):
                    serve(api, name, made_up(rng, 50, slopes[name]))
                    slopes[name] += 3 * (abs(live_slope(api, name) - slopes[name]) < 0.5)

    def promotions():
        with server.client() as api:
            for number in count():
                if done.wait(0.05):
                    return
                with suppress(httpx.TransportError):
                    api.line(number, "by-hand", live=True, reason=str(number))
                    acknowledged.append(str(number))

    with receiving() as receiver, serving(database) as server, ThreadPoolExecutor(3) as pool:
        api = server.api
        ok(api.post("/v1/webhooks", json={"url": receiver.url}), 201)
        for name in slopes:
            watched(api, np.random.default_rng(SEED), name)
        callers = [pool.submit(promotions), *(pool.submit(traffic, name) for name in slopes)]
        try:
            for _ in range(sized(2, 100)):
                time.sleep(chance.uniform(0.3, sized(2.5, 6)))
                server.stop(signal.SIGKILL)
                server.start()
            outwait_leases(database)
            eventually(lambda: min(slopes.values()) > 3 or any(each.done() for each in callers), 120)
        finally:
            done.set()
        for each in callers:
            each.result()
        eventually(lambda: has_come_to_rest(database), 120)
        for name in (*slopes, "by-hand"):
            check_nothing_doubled(api, name)
        events = api.read_all("events")
        assert set(acknowledged) <= {each["reason"] for each in events if each["type"] == "version.promoted"}
        eventually(lambda: {each["id"] for each in events} <= {call.event["id"] for call in receiver.calls})
        assert not failures(server)


def test_replicas_tell_an_alarm_once_and_refit_and_promote_once(database, tmp_path):
    rng, other = np.random.default_rng(SEED), Server(database, tmp_path, workers=sized(1, 2))
    with receiving() as receiver, serving(database) as server, other.api:
        other.start()
        try:
            ok(server.api.post("/v1/webhooks", json={"url": receiver.url}), 201)
            watched(server.api, rng, "a")
            serve(other.api, "a", made_up(rng, 300, 3))
            eventually(lambda: server.api.read("events", type="version.created")["items"][1:])
            serve(server.api, "a", made_up(rng, 300, 3))
            events = eventually(
                lambda: server.api.read("events", type="alarm.cleared")["items"] and server.api.read_all("events")
            )
            eventually(lambda: len(receiver.calls) >= len(events))
        finally:
            other.stop()
        assert not failures(server) + failures(other)
    expected = {"alarm.raised": 1, "alarm.cleared": 1, "version.created": 2, "version.promoted": 2}
    assert Counter(each["type"] for each in events if each["type"] in expected) == expected
    assert set(Counter(call.event["id"] for call in receiver.calls).values()) == {1}
