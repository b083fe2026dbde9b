"""Fits on a real Dask scheduler with two worker processes."""

import os
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import distributed
import psutil
import pytest

from tests.faults.rig import eventually, failures, long_only
from tests.faults.tables import upload_large
from tests.support.postgres import free_port
from tests.support.server import new_name, problem, serving

QUICK_ON = "postgres"

FORMULAS = ["y ~ ns(a, 4) + b * region", "won ~ a + scale(b) + region"]


def new_cluster(**options):
    return distributed.LocalCluster(
        host="127.0.0.1", n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0", silence_logs=50, **options
    )


@pytest.fixture(scope="module")
def cluster():
    # Dask sets variables for its workers in this process's own environment.
    with patch.dict(os.environ), new_cluster() as running:
        yield running


@pytest.fixture(scope="module")
def dataset(server):
    return upload_large(server.api)


@pytest.fixture(scope="module")
def clustered(server, cluster):
    """A second service on the same database, which fits on the cluster."""
    with serving(server.database, dask_scheduler=cluster.scheduler_address) as running:
        yield running
        assert not failures(running)


def steps_done(cluster):
    """By worker."""
    with distributed.Client(cluster, set_as_default=False) as client:
        return client.run(lambda dask_worker: dask_worker.state.executed_count)


def numbers(version):
    found = [row[part] for row in version["coefficients"] for part in ("estimate", "std_error")]
    return [*found, *version["fit"].values(), version["expected_mspe"]]


def those_of(version):
    """Dask gives BLAS one thread, which adds in another order than several do: the last bit may differ."""
    return pytest.approx(numbers(version), rel=1e-12, abs=1e-13)


@pytest.mark.parametrize(
    "options", [{"family": "poisson"}, {"family": "tweedie", "penalty": "lasso", "missing": "learn", "unseen": "pool"}]
)
def test_a_log_link_and_a_penalty_fit_the_same_as_on_one_machine(api, clustered, dataset, options):
    there, here = (each.fit(dataset, "won ~ a + region + offset(scale(b))", **options) for each in (clustered.api, api))
    defined = [[number for number in numbers(version) if number is not None] for version in (there, here)]
    assert defined[0] == pytest.approx(defined[1], rel=1e-12, abs=1e-13) and there["strength"] == here["strength"]


def test_a_search_finds_the_same_as_on_one_machine(api, clustered, dataset):
    unused = [
        each["name"] for each in api.read(f"datasets/{dataset}")["columns"] if each["name"] not in ("a", "b", "y")
    ]
    there, here = (each.fit(dataset, None, target="y", exclude=unused) for each in (clustered.api, api))
    assert there["formula"] == here["formula"] and "s(a)" in here["formula"]
    assert there["expected_mspe"] == pytest.approx(here["expected_mspe"], rel=1e-4)


@pytest.mark.parametrize("formula", FORMULAS)
def test_both_workers_take_part_and_the_fit_is_the_same_as_on_one_machine(api, clustered, cluster, dataset, formula):
    before = steps_done(cluster)
    version = clustered.api.fit(dataset, formula, test_fraction=0.2, robust=True)
    assert [count > before[worker] for worker, count in steps_done(cluster).items()] == [True, True]
    assert numbers(version) == those_of(api.fit(dataset, formula, test_fraction=0.2, robust=True))


@pytest.mark.parametrize("formula", [pytest.param(FORMULAS[0], marks=long_only), FORMULAS[1]])
def test_the_fit_is_the_same_when_a_worker_is_killed_midway(api, clustered, cluster, dataset, formula):
    cluster.wait_for_workers(2, timeout=120)
    nanny = cluster.workers[0]
    victim, address = psutil.Process(nanny.pid), nanny.worker_address
    before = steps_done(cluster)[address]
    with ThreadPoolExecutor() as pool:
        fitting = pool.submit(clustered.api.fit, dataset, formula)
        eventually(lambda: steps_done(cluster)[address] > before + 2 and cluster.scheduler.workers[address].processing)
        victim.kill()
        assert not fitting.done()
        assert numbers(fitting.result()) == those_of(api.fit(dataset, formula))
    eventually(lambda: address not in cluster.scheduler.workers and len(cluster.scheduler.workers) == 2)


@long_only
def test_a_cluster_that_is_lost_or_absent_is_a_503_that_names_it(server, dataset):
    port = free_port()
    request = {"name": new_name(), "dataset": dataset, "formula": FORMULAS[1]}
    with serving(server.database, dask_scheduler=f"tcp://127.0.0.1:{port}") as service, ThreadPoolExecutor() as pool:
        problem(service.api.post("/v1/models", json=request), 503, "cluster_unavailable", str(port))
        with new_cluster(scheduler_port=port) as cluster:
            fitting = pool.submit(service.api.post, "/v1/models", json=request)
            eventually(lambda: cluster.scheduler.tasks)
        problem(fitting.result(), 503, "cluster_unavailable", str(port))
        with new_cluster(scheduler_port=port) as cluster:
            assert service.api.fit(dataset, FORMULAS[1], request["name"])["version"] == 1
            cluster.scale(0)
            eventually(lambda: not cluster.scheduler.workers)
            problem(service.api.post("/v1/models", json=request), 503, "cluster_unavailable", "workers")
