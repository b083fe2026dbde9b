"""Tests of the service run on SQLite and, where one is installed, on a real Postgres."""

import os

import pytest

pytest.register_assert_rewrite("tests.support")

pytest_plugins = ["tests.support.house_sales"]

from tests.support.postgres import new_database, programs, running_postgres  # noqa: E402
from tests.support.server import require, serving  # noqa: E402


@pytest.fixture(scope="session")
def postgres_url():
    if given := os.environ.get("AFTERCAST_TEST_POSTGRES"):
        yield given
    else:
        require(programs(), "Postgres")
        with running_postgres() as postgres:
            yield postgres.url


@pytest.fixture(scope="session", params=["sqlite", "postgres"])
def empty_database(request, tmp_path_factory):
    """Makes new, empty databases of one kind, and gives their URLs."""
    if request.param == "sqlite":
        return lambda: f"sqlite:///{tmp_path_factory.mktemp('database')}/test.db"
    url = request.getfixturevalue("postgres_url")
    return lambda: new_database(url)


@pytest.fixture
def database(empty_database):
    return empty_database()


@pytest.fixture(scope="session")
def server(empty_database):
    """One service with default settings for all tests that only add names of their own."""
    with serving(empty_database()) as running:
        yield running


@pytest.fixture
def api(server):
    return server.api


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report
