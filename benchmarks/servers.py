"""Starts our service and its peers on loopback, and watches their memory."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
import psycopg

from benchmarks.client import Client, Mismatch, expect
from benchmarks.environments import CACHE, PEERS, Environment, programs_of

CORES = sorted(os.sched_getaffinity(0))
ON_SERVER_CORE = ["taskset", "-c", str(CORES[0])]
ON_LOAD_CORE = ["taskset", "-c", str(CORES[-1])]


@dataclass
class Server:
    api: Client
    process: psutil.Process
    seconds_to_ready: float

    def memory(self, proportional: bool = False) -> int:
        """Resident bytes of the whole process tree. A shared page counts for each, or `proportional`ly (PSS)."""
        total = 0
        for process in [self.process, *self.process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss if proportional else process.memory_info().rss
        return total

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Keeps its background jobs off the core while a peer is loaded. They go on during its own next load."""
        self.process.suspend()
        try:
            yield
        finally:
            self.process.resume()

    def await_idle(self, seconds: float = 3) -> None:
        """Until the service has used next to no processor time for this long."""
        while self.process.cpu_percent(seconds) > 2:
            pass

    def peak_memory(self, action: Callable[[], object]) -> int:
        return self.peak_rss_and_pss(action)[0]

    def peak_rss_and_pss(self, action: Callable[[], object]) -> tuple[int, int]:
        """The most memory seen while `action` runs, looking 20 times a second. PSS is slow, so is read on growth."""
        seen, done = [(0, 0)], threading.Event()

        def look() -> None:
            resident = self.memory()
            seen.append((resident, self.memory(proportional=True) if resident > seen[-1][0] else 0))

        def watch() -> None:
            while not done.wait(0.05):
                look()

        look()
        threading.Thread(target=watch, daemon=True).start()
        try:
            action()
        finally:
            done.set()
        look()
        return max(rss for rss, _ in seen), max(pss for _, pss in seen)


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder beside the cache, so that commits go to a real disk even where /tmp is in memory."""
    CACHE.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE, prefix="run-") as folder:
        yield Path(folder)


@contextmanager
def postgres_database() -> Iterator[str]:
    """The URL of a new database on the throwaway server that AFTERCAST_TEST_POSTGRES names."""
    url, name = os.environ.get("AFTERCAST_TEST_POSTGRES", ""), f"bench_{uuid.uuid4().hex[:12]}"
    expect(bool(url), "AFTERCAST_TEST_POSTGRES is not set. Run this under scripts/with-postgres.")
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        try:
            yield f"{url.rpartition('/')[0]}/{name}"
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def aftercast(*arguments: str, one_core: bool = False, key: str = "", folder: Path | None = None) -> Iterator[Server]:
    """`aftercast serve` with its default settings, on a new SQLite file unless `folder` holds one."""
    port = _free_port()
    command = [Path(sys.executable).with_name("aftercast"), "serve", "--port", str(port), *arguments]
    variables, headers = ({"AFTERCAST_API_KEY": key}, {"Authorization": f"Bearer {key}"}) if key else ({}, {})
    with (
        scratch() as own,
        _serving([*ON_SERVER_CORE * one_core, *command], folder or own, port, "/readyz", variables, headers) as server,
    ):
        yield server


@contextmanager
def fastapi_peer(folder: Path, environment: Environment = "fastapi") -> Iterator[Server]:
    """The hand-written service, on the models that `train_peers` left in `folder`."""
    port = _free_port()
    module = "service" if environment == "fastapi" else f"{environment}_service"
    command = [programs_of(environment) / "uvicorn", f"{module}:app", "--app-dir", PEERS, "--port", str(port)]
    tuning = ["--loop", "uvloop", "--http", "httptools", "--no-access-log", "--no-proxy-headers"]
    with _serving([*ON_SERVER_CORE, *command, *tuning], folder, port, "/ready", {}, {}) as server:
        yield server


@contextmanager
def mlserver_peer(folder: Path) -> Iterator[Server]:
    """MLServer with the linear model, and without what slows it on one core: workers, logs, metrics and gzip."""
    port = _free_port()
    settings = {
        "host": "127.0.0.1",
        "http_port": port,
        "grpc_port": _free_port(),
        "parallel_workers": 0,
        "debug": False,
        "metrics_endpoint": None,
        "gzip_enabled": False,
    }
    model = {
        "name": "linear",
        "implementation": "mlserver_sklearn.SKLearnModel",
        "parameters": {"uri": "linear.joblib"},
    }
    (folder / "settings.json").write_text(json.dumps(settings))
    (folder / "model-settings.json").write_text(json.dumps(model))
    command = [*ON_SERVER_CORE, programs_of("mlserver") / "mlserver", "start", folder]
    with _serving(command, folder, port, "/v2/models/linear/ready", {"SKLEARN_ASSUME_FINITE": "1"}, {}) as server:
        yield server


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def _serving(
    command: Sequence[object], folder: Path, port: int, ready: str, variables: dict[str, str], headers: dict[str, str]
) -> Iterator[Server]:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AFTERCAST_")} | variables
    log = folder / f"{port}.log"
    with log.open("w") as output, Client(f"http://127.0.0.1:{port}", headers) as api:
        started = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), cwd=folder, env=environment, stdout=output, stderr=output, start_new_session=True
        )
        try:
            while not _answers(api, ready):
                if process.poll() is not None or time.perf_counter() - started > 120:
                    raise Mismatch(f"The server did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.01)
            yield Server(api, psutil.Process(process.pid), time.perf_counter() - started)
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            if ' File "' in (written := log.read_text(errors="replace")):  # A traceback.
                print(f"The server's log ends:\n{written[-3000:]}", file=sys.stderr)


def _answers(api: Client, path: str) -> bool:
    try:
        return api.get(path).is_success
    except (httpx.TransportError, Mismatch):
        return False
