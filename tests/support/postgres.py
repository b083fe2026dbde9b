"""A throwaway Postgres on loopback. As a program, it runs a command with AFTERCAST_TEST_POSTGRES pointing at one."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def programs():
    """The folder with the server's programs, or None. Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


class Postgres:
    def __init__(self, folder):
        self.folder, self.port = Path(folder), free_port()
        # Postgres refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        password = secrets.token_hex(8)
        self.url = f"postgresql://aftercast:{password}@127.0.0.1:{self.port}/postgres"
        (self.folder / "password").write_text(password)
        if self._user:
            shutil.chown(self.folder, self._user)
        options = ["--auth=scram-sha-256", "--pwfile=password", "--encoding=UTF8", "--locale=C", "--no-sync"]
        self._run("initdb", "-U", "aftercast", *options)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories={self.folder}"
        self._run("pg_ctl", "start", "--wait", "--log=log", "-o", options)

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "--wait", f"--mode={mode}", check=False)

    def _run(self, program, *arguments, check=True):
        command = [programs() / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self.folder, user=self._user, check=check, stdout=subprocess.DEVNULL)


@contextmanager
def running_postgres(parent=None):
    with tempfile.TemporaryDirectory(prefix="postgres-", dir=parent) as folder:
        postgres = Postgres(folder)
        postgres.start()
        try:
            yield postgres
        finally:
            postgres.stop()


def new_database(server_url, template="template1"):
    """The URL of a new database on that server, by default an empty one."""
    name = f"test_{secrets.token_hex(6)}"
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
    return f"{server_url.rpartition('/')[0]}/{name}"


if __name__ == "__main__":
    if not programs():
        sys.exit("Postgres is not installed: there is no initdb on the PATH.")
    with running_postgres() as server:
        sys.exit(subprocess.call(sys.argv[1:], env=os.environ | {"AFTERCAST_TEST_POSTGRES": server.url}))
