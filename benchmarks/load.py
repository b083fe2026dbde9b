"""Load from wrk, on loopback and for a bounded time."""

import json
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.client import JSON, Client, expect, fresh_name
from benchmarks.servers import ON_LOAD_CORE, scratch

SCRIPT = Path(__file__).with_name("load.lua")


@dataclass(frozen=True)
class Load:
    """What wrk saw. Latencies are in seconds."""

    requests: int
    seconds: float
    median: float
    p99: float
    errors: int

    @property
    def rate(self) -> float:
        return self.requests / self.seconds


@dataclass(frozen=True)
class Traffic:
    """Bodies to post in turn. Each `@ID@` in them becomes an id that was never sent before."""

    api: Client
    path: str
    bodies: Sequence[bytes]
    connections: int = 64
    headers: dict[str, str] = field(default_factory=lambda: {"Content-Type": JSON})

    def first_reply(self) -> bytes:
        body = self.bodies[0].replace(b"@ID@", fresh_name().encode())
        return self.api.post(self.path, content=body, headers=self.headers).content

    def run(self, seconds: int, own_core: bool = True, during: Callable[[], object] | None = None) -> Load:
        """Posts for `seconds`, or until `during` has run."""
        headers = self.headers | {name: value for name, value in self.api.headers.items() if name == "authorization"}
        with scratch() as folder:
            (folder / "bodies").write_bytes(b"".join(b"%d\n%b" % (len(body), body) for body in self.bodies))
            command = [
                *ON_LOAD_CORE * own_core,
                *("wrk", "-t1", f"-c{self.connections}", f"-d{seconds}s", "--timeout=30s", f"--script={SCRIPT}"),
                *(f"--header={name}: {value}" for name, value in headers.items()),
                *(str(self.api.base_url.join(self.path)), "--", str(folder / "bodies")),
                *([f"{fresh_name()}-"] if b"@ID@" in self.bodies[0] else []),
            ]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as wrk:
                if during:
                    try:
                        time.sleep(0.1)  # wrk is under way by then.
                        during()
                    finally:
                        wrk.send_signal(signal.SIGINT)
                output, _ = wrk.communicate()
        expect(wrk.returncode == 0, f"wrk failed: {output}")
        load = Load(**json.loads(output.splitlines()[-1]))
        expect(load.requests > 0 and not load.errors, f"{self.path} failed under load: {load}")
        return load
