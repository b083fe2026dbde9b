"""`aftercast serve` as a user starts it, and a client that checks each reply's status."""

import json
import os
import secrets
import signal
import subprocess
import sysconfig
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.databases import migrated_sqlite
from tests.support.postgres import free_port

PROGRAMS = Path(sysconfig.get_path("scripts"))
ROOT = Path(__file__).parent.parent.parent


def require(found, what):
    """Skips a test for want of a program, except in CI, where that is a failure."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")
    return found


def environment(**settings):
    """This environment's programs, and no setting but those given. BLAS has its threads, as it has for a user."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("AFTERCAST_", "OPENBLAS_"))}
    given = {f"AFTERCAST_{name.upper()}": str(value) for name, value in settings.items()}
    return kept | given | {"PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"}


def aftercast(*arguments, **settings):
    command = [PROGRAMS / "aftercast", *map(str, arguments)]
    return subprocess.run(command, env=environment(**settings), capture_output=True, text=True, timeout=120)


def new_name():
    return f"n{secrets.token_hex(5)}"


def table(**columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def ok(reply, status=200):
    assert reply.status_code == status, f"{reply.request.method} {reply.request.url.path}: {reply.text[:500]}"
    return json.loads(reply.text, parse_constant=pytest.fail) if reply.content else None


def problem(reply, status, code=None, *mentions):
    document = ok(reply, status)
    assert reply.headers["content-type"] == "application/problem+json"
    assert document["status"] == status
    assert document["code"] == (code or document["code"]), document
    for mention in mentions:
        assert mention in document["detail"], document
    return document


class Client(httpx.Client):
    def upload(self, rows, name=None):
        return ok(self.put(f"/v1/datasets/{name or new_name()}", json=rows), 201)["name"]

    def fit(self, rows_or_dataset, formula, name=None, **options):
        dataset = rows_or_dataset if isinstance(rows_or_dataset, str) else self.upload(rows_or_dataset)
        request = {"name": name or new_name(), "dataset": dataset, "formula": formula, **options}
        return ok(self.post("/v1/models", json=request), 201)

    def line(self, slope=2, name=None, **options):
        """Registers y = slope × x, and gives its name."""
        request = {"name": name or new_name(), "formula": "y ~ 0 + x", "coefficients": {"x": slope}, **options}
        return ok(self.post("/v1/models", json=request), 201)["name"]

    def ask(self, ref, rows, **options):
        return self.post(f"/v1/models/{ref}/predictions", json={"rows": rows, **options})

    def predict(self, ref, rows, **options):
        return ok(self.ask(ref, rows, **options))["predictions"]

    def tell(self, name, actuals, **options):
        """`actuals` is a dict by id, or pairs."""
        pairs = actuals.items() if isinstance(actuals, dict) else actuals
        rows = [{"id": key, "actual": actual} for key, actual in pairs]
        return self.post(f"/v1/models/{name}/actuals", json={"rows": rows, **options})

    def report(self, name, actuals, **options):
        return ok(self.tell(name, actuals, **options))

    def settle(self, ref, rows, actuals, **options):
        entries = self.predict(ref, rows, **options)
        self.report(ref.partition(":")[0], zip((entry["id"] for entry in entries), actuals, strict=True))
        return entries

    def read(self, path, **query):
        return ok(self.get(f"/v1/{path}", params=query))

    def read_all(self, path, **query):
        page = self.read(path, **query)
        items = page["items"]
        while page["next"]:
            page = self.read(path, **query, cursor=page["next"])
            items += page["items"]
        return items

    def performance(self, ref, **query):
        return self.read(f"models/{ref}/performance", **query)


class Server:
    """It may be stopped and started again, on the same port and database."""

    def __init__(self, database, folder, program=PROGRAMS / "aftercast", variables=None, **settings):
        self.database, self.port, self.folder, self.process = database, free_port(), Path(folder), None
        self.url = f"http://127.0.0.1:{self.port}"
        self._program, self._variables, self._settings = program, variables or {}, settings
        self.api = self.client(settings.get("api_key"))

    def client(self, key=None):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        # A pool with a cap closes idle connections that another thread is about to use.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=None)
        # The address is plain HTTP, and loading certificates takes longer than most tests.
        return Client(base_url=self.url, headers=headers, timeout=120, limits=limits, trust_env=False, verify=False)

    def log(self):
        return (self.folder / "log").read_text()

    def processes(self):
        """The server and all that it has started."""
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def total(self, measure):
        """The sum of a measure over those processes."""
        amount = 0
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                amount += measure(process)
        return amount

    def megabytes(self):
        return self.total(lambda process: process.memory_info().rss) / 2**20

    def launch(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                [self._program, "serve", "--port", str(self.port), "--database", self.database],
                cwd=self.folder,
                env=environment(**self._settings) | self._variables,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def await_ready(self):
        deadline = time.monotonic() + 60
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if self.api.get("/readyz").status_code == 200:
                    return
            time.sleep(0.02)
        raise RuntimeError(f"The service did not become ready:\n{self.log()[-3000:]}")

    def start(self):
        self.launch()
        self.await_ready()

    def stop(self, how=signal.SIGTERM):
        """Signals the whole process group, and gives the exit code."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, how)
        try:
            return self.process.wait(90)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)


@contextmanager
def serving(database=None, **settings):
    """A running service; on a new SQLite file by default. Settings are named as in `Settings`."""
    with tempfile.TemporaryDirectory() as folder:
        server = Server(database or migrated_sqlite(folder), folder, **settings)
        try:
            server.start()
            yield server
        finally:
            server.api.close()
            server.stop()
