import signal
import time

import pytest

from tests.faults.rig import IN_BACKGROUND, eventually, failures, has_ended, outwait_leases, settled, spawned
from tests.faults.tables import SLOW, upload_large
from tests.support.server import new_name, ok, problem, serving

QUICK_ON = "sqlite"


@pytest.fixture(scope="module")
def server(empty_database):
    with serving(empty_database()) as running:
        yield running
        assert not failures(running)


@pytest.fixture(scope="module")
def dataset(server):
    return upload_large(server.api)


def begin(api, dataset, formula, name=None):
    request = {"name": name or new_name(), "dataset": dataset, "formula": formula}
    reply = api.post("/v1/models", json=request, headers=IN_BACKGROUND)
    assert ok(reply, 202)["status"] == "fitting"
    return reply.headers["location"].removeprefix("/v1/models/")


def under_way(api, dataset, name=None):
    ref = begin(api, dataset, SLOW, name)
    assert eventually(lambda: api.read(f"models/{ref}")["progress"]) < 1
    return ref


def test_a_background_fit_gives_what_a_waited_for_one_does(api, dataset):
    version = settled(api, begin(api, dataset, "y ~ a + b + region"))
    assert (version["status"], version["live"]) == ("ready", True)
    assert version["coefficients"] == api.fit(dataset, "y ~ a + b + region")["coefficients"]


def test_a_background_fit_that_is_refused_midway_says_why(api, dataset):
    version = settled(api, begin(api, dataset, "log(y) ~ a"))
    assert version["status"] == "failed" and "log" in version["error"]["detail"]


def test_progress_grows_while_the_live_version_serves_and_deleting_stops_the_work(server, api, dataset):
    name = api.fit([{"a": a, "won": a % 3 == 0} for a in range(20)], "won ~ a")["name"]
    ref = under_way(api, dataset, name)
    first = api.read(f"models/{ref}")["progress"]
    eventually(lambda: api.read(f"models/{ref}")["progress"] > first)
    assert ok(api.ask(name, [{"a": 1}]))["version"] == 1
    problem(api.ask(ref, [{"a": 1, "b": 0}]), 409, "not_ready")

    ok(api.delete(f"/v1/models/{ref}"), 204)
    eventually(lambda: "\naftercast_queue_depth 0" in api.get("/metrics").text)
    problem(api.get(f"/v1/models/{ref}"), 404)
    assert api.fit(dataset, "won ~ a", name)["version"] == 3


def test_a_fit_whose_process_is_killed_fails_and_the_next_one_works(server, api, dataset):
    ref = under_way(api, dataset)
    for worker in spawned(server):
        worker.kill()
    assert settled(api, ref)["error"]["code"] == "worker_lost"
    assert api.fit(dataset, "y ~ a")["status"] == "ready"


def test_a_fit_whose_server_is_killed_is_marked_failed_and_leaves_no_process(server, api, dataset):
    ref = under_way(api, dataset)
    children = server.processes()[1:]
    server.process.send_signal(signal.SIGKILL)
    eventually(lambda: all(map(has_ended, children)))
    server.stop()
    killed = time.monotonic()
    server.start()
    outwait_leases(server.database)
    assert settled(api, ref)["error"]["code"] == "interrupted"
    print(f"\nMarked failed {time.monotonic() - killed:.0f} s after the kill")


def test_sigterm_lets_a_fit_finish_even_while_its_process_is_still_starting(server, api, dataset):
    for worker in spawned(server):
        worker.kill()
    eventually(lambda: not spawned(server))
    ref = begin(api, dataset, "y ~ a + b")
    eventually(lambda: spawned(server))
    server.stop()
    server.start()
    assert api.read(f"models/{ref}")["status"] == "ready"
