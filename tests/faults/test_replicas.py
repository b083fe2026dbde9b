"""Two replicas on one database, the first with two workers."""

import signal
import time
from contextlib import ExitStack, contextmanager

import pytest

from tests.faults.callers import Callers
from tests.faults.rig import at_once, eventually, failures, has_ended, long_only, sized, spawned, sql
from tests.support.server import Server, aftercast, new_name, ok, problem, serving, table

KEY = "a-made-up-key-for-the-fault-tests"
ROUNDS = sized(3, 20)


@contextmanager
def started_together(database, tmp_path_factory, workers):
    servers = [Server(database, tmp_path_factory.mktemp("replica"), workers=count, api_key=KEY) for count in workers]
    with ExitStack() as stack:
        for server in servers:
            server.launch()
            stack.callback(server.stop)
            stack.callback(server.api.close)
        for server, count in zip(servers, workers, strict=True):
            server.await_ready()
            eventually(lambda server=server, count=count: server.log().count("startup complete") == count)
        yield servers
    assert not any(map(failures, servers))


@pytest.fixture(scope="module")
def replicas(empty_database, tmp_path_factory):
    with started_together(empty_database(), tmp_path_factory, [2, 1]) as servers:
        yield servers


@pytest.fixture(scope="module")
def clients(replicas):
    """Each keeps a connection of its own, and so stays with one worker."""
    with ExitStack() as stack:
        yield [stack.enter_context(replicas[place % 3 == 2].client(KEY)) for place in range(9)]


def test_replicas_that_start_at_once_on_an_empty_database_migrate_it_once(replicas):
    assert len(sql(replicas[0].database, "SELECT * FROM alembic_version")) == 1
    name = replicas[0].api.line()
    assert replicas[1].api.predict(name, [{"x": 4}])[0]["prediction"] == 8


@long_only
@pytest.mark.parametrize("attempt", range(3))
def test_so_do_four_again_and_again(database, tmp_path_factory, attempt):
    with started_together(database, tmp_path_factory, [1] * 4) as servers:
        name = servers[0].api.line()
        assert [server.api.predict(name, [{"x": 4}])[0]["prediction"] for server in servers] == [8] * 4


def test_a_promotion_reaches_recorded_predictions_at_once_and_what_ifs_within_a_second(clients):
    name = clients[0].line(2)
    clients[0].line(3, name)

    def answers(record):
        return {api.predict(name, [{"x": 1}], record=record)[0]["prediction"] for api in clients}

    assert answers(True) == {2}
    ok(clients[0].put(f"/v1/models/{name}/live", json={"version": 2}))
    assert answers(True) == answers(False) == {3}
    ok(clients[0].put(f"/v1/models/{name}/live", json={"version": 1}))
    time.sleep(1)
    assert answers(False) == {2}


def test_a_model_that_is_deleted_and_made_again_is_the_new_one_everywhere(clients):
    name = clients[0].line(2)
    assert {api.predict(name, [{"x": 1}])[0]["prediction"] for api in clients} == {2}
    ok(clients[0].delete(f"/v1/models/{name}?force=true"), 204)
    clients[0].line(5, name)
    assert {api.predict(name, [{"x": 1}])[0]["prediction"] for api in clients} == {5}
    assert clients[2].performance(name)["predictions"] == len(clients)


def test_a_revoked_key_stops_working_everywhere(replicas, clients):
    database = replicas[0].database
    key = aftercast("keys", "create", "reader", "--scope", "read", database=database).stdout.strip()

    def statuses():
        return {api.get("/v1/models", headers={"Authorization": f"Bearer {key}"}).status_code for api in clients}

    assert statuses() == {200}
    assert aftercast("keys", "revoke", "reader", database=database).returncode == 0
    assert statuses() == {401}


def test_racing_retries_with_a_callers_id_record_one_prediction(clients):
    name = clients[0].line()
    for key in range(ROUNDS):
        replies = at_once(lambda api, key=key: ok(api.ask(name, [{"id": key, "x": 1}])), clients)
        assert sum(not reply.get("replayed") for reply in replies) == 1
    assert clients[2].performance(name)["predictions"] == ROUNDS


def test_of_racing_predictions_with_one_id_and_other_inputs_one_wins(clients):
    name = clients[0].line()
    for key in range(ROUNDS):
        replies = at_once(lambda x, key=key: clients[x].ask(name, [{"id": key, "x": x}]), range(len(clients)))
        statuses = [reply.status_code for reply in replies]
        assert sorted(statuses) == [200] + [409] * (len(clients) - 1)
        assert clients[2].read(f"models/{name}/predictions/{key}")["inputs"]["x"] == statuses.index(200)


def test_racing_retries_with_an_idempotency_key_get_one_reply_and_write_once(clients):
    api, name = clients[0], new_name()
    api.fit(api.upload(table(x=[1, 2, 3, 4], y=[2, 4, 7, 8]), name), "y ~ x", name)
    writes = [
        (f"/v1/models/{name}/predictions", [{"x": 1}], 200),
        (f"/v1/datasets/{name}/rows", [{"x": 5, "y": 9}], 200),
        ("/v1/models", {"name": name, "dataset": name, "formula": "y ~ x"}, 201),
        (f"/v1/models/{name}/refit", {}, 201),
    ]
    for path, body, status in writes * ROUNDS:
        request = {"url": path, "json": body, "headers": {"Idempotency-Key": new_name()}}
        replies = at_once(lambda api, request=request: api.post(**request), clients)
        assert {(reply.status_code, reply.text) for reply in replies} == {(status, replies[0].text)}
    assert api.performance(name)["predictions"] == ROUNDS
    assert api.read(f"datasets/{name}")["rows"] == 4 + ROUNDS
    assert len(api.read_all(f"models/{name}/versions")) == 1 + 2 * ROUNDS


def test_racing_fits_of_a_new_name_get_a_number_each_and_one_goes_live(clients):
    dataset = clients[0].upload(table(x=[1, 2, 3, 4], y=[2, 4, 7, 8]))
    for name in [new_name() for _ in range(ROUNDS)]:
        fitted = at_once(lambda api, name=name: api.fit(dataset, "y ~ x", name), clients)
        assert sorted(version["version"] for version in fitted) == list(range(1, len(clients) + 1))
        assert [version["version"] for version in fitted if version["live"]] == [1]


def test_of_racing_uploads_of_one_name_one_is_stored(clients):
    for path in [f"/v1/datasets/{new_name()}" for _ in range(ROUNDS)]:
        replies = at_once(lambda x, path=path: clients[x].put(path, json=[{"x": x}]), range(len(clients)))
        (winner,) = (x for x, reply in enumerate(replies) if reply.status_code == 201)
        for reply in replies[:winner] + replies[winner + 1 :]:
            problem(reply, 409, "dataset_exists")
        assert ok(clients[2].get(f"{path}/rows"))["items"] == [{"x": winner}]


def test_racing_appends_all_land_whole_and_the_summary_counts_them_all(clients):
    name = clients[0].upload([{"x": 0}])
    for _ in range(ROUNDS):
        at_once(lambda x: ok(clients[x].post(f"/v1/datasets/{name}/rows", json=[{"x": x}] * 3)), range(len(clients)))
    values = [row["x"] for row in clients[2].read_all(f"datasets/{name}/rows")][1:]
    assert values[0::3] == values[1::3] == values[2::3]
    assert sorted(values[::3]) == sorted(list(range(len(clients))) * ROUNDS)
    assert clients[2].read(f"datasets/{name}")["columns"][0]["mean"] == pytest.approx(sum(values) / (len(values) + 1))


def test_a_prediction_and_its_early_actual_never_miss_each_other(clients):
    name = clients[0].line()

    def send(place, turn):
        key = f"{turn}-{place // 2}"
        return (
            clients[place].report(name, {key: 5}) if place % 2 else clients[place].predict(name, [{"id": key, "x": 1}])
        )

    for turn in range(5 * ROUNDS):
        at_once(lambda place, turn=turn: send(place, turn), range(8))
    report = clients[2].performance(name)
    assert (report["waiting"], report["pending_actuals"]) == (0, 0)
    assert (report["metrics"]["n"], report["metrics"]["mspe"]) == (20 * ROUNDS, 9)


def test_under_mixed_load_the_replicas_keep_one_set_of_books_while_a_worker_is_killed(replicas):
    callers = Callers(*replicas, key=KEY)
    with callers.calling():
        time.sleep(sized(1, 15))
        victim = spawned(replicas[0])[0]
        victim.kill()
        time.sleep(sized(0.5, 15))
    eventually(lambda: replicas[0].log().count("startup complete") == 3)
    callers.audit(replicas[1].api)


def test_workers_do_not_outlive_their_killed_supervisor_and_keep_its_port():
    with serving(workers=2) as server:
        workers = spawned(server)
        assert len(workers) == 2
        server.process.send_signal(signal.SIGKILL)
        eventually(lambda: all(map(has_ended, workers)))
