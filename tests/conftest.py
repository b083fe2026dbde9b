"""Tests of the service run on SQLite and, where one is installed, on a real Postgres."""

import os

import pytest

pytest.register_assert_rewrite("tests.support")

pytest_plugins = ["tests.support.house_sales"]

from tests.support.databases import OnPostgres, SqliteFiles  # noqa: E402
from tests.support.postgres import programs, running_postgres  # noqa: E402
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
    return (
        SqliteFiles(tmp_path_factory)
        if request.param == "sqlite"
        else OnPostgres(request.getfixturevalue("postgres_url"))
    )


@pytest.fixture
def database(empty_database):
    return empty_database()


@pytest.fixture
def migrated_database(empty_database):
    return empty_database.migrated()


@pytest.fixture(scope="session")
def sqlite_server():
    with serving() as running:
        yield running


@pytest.fixture(scope="session")
def postgres_server(postgres_url):
    with serving(OnPostgres(postgres_url).migrated()) as running:
        yield running


@pytest.fixture(scope="session")
def server(empty_database, request):
    """One service with default settings for all tests that only add names of their own.

    That of each kind of database stays up, as a worker goes to and fro between the kinds with each file.
    """
    return request.getfixturevalue(f"{empty_database.kind}_server")


@pytest.fixture
def api(server):
    return server.api


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if is_slow_by_nature(item) and not item.get_closest_marker("quick"):
            item.add_marker(pytest.mark.slow)


def is_slow_by_nature(item):
    """Whether a test injects faults, drives a browser or runs on Postgres."""
    kind = item.callspec.params.get("empty_database") if hasattr(item, "callspec") else None
    return item.path.parent.name == "faults" or kind == "postgres" or {"browser", "postgres_url"} & {*item.fixturenames}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report
