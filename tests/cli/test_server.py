"""Starting the service."""

import socket

import pytest

from app.settings import Settings
from tests.support.server import aftercast


def test_the_variable_that_kubernetes_sets_for_a_service_of_our_name_is_ignored(monkeypatch):
    monkeypatch.setenv("AFTERCAST_PORT", "tcp://10.96.0.7:80")
    assert Settings().port == 8000


@pytest.mark.parametrize("workers", [1, 2])
def test_a_port_in_use_is_one_line(tmp_path, workers):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = aftercast("serve", port=taken.getsockname()[1], workers=workers, database=f"sqlite:///{tmp_path}/a.db")
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and "already in use" in line


@pytest.mark.slow
@pytest.mark.parametrize(("file", "cause"), [("notes.txt", "not a database"), ("no/a.db", "No such"), (".", "open")])
def test_a_file_that_is_no_database_is_one_line(tmp_path, file, cause):
    (tmp_path / "notes.txt").write_text("Some notes. " * 100)
    done = aftercast("serve", database=f"sqlite:///{tmp_path}/{file}")
    (line,) = done.stderr.splitlines()
    assert done.returncode and cause in line
