"""What every row of the benchmark is given: the options of this run, and a way to time work at several sizes."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.client import Client, Mismatch
from benchmarks.results import Result, Timing
from benchmarks.servers import aftercast, postgres_database


class Step(NamedTuple):
    """Work to time. `before` runs ahead of each run, off the clock. A first read can be timed only `once`."""

    work: str
    action: Callable[[], object]
    before: Callable[[], object] | None = None
    once: bool = False


def needed(work: str, action: Callable[[], object]) -> Iterator[Step]:
    """A step that later ones build on, so that it is done once even where `--only` passes over it."""
    done = cache(action)
    yield Step(work, done, once=True)
    done()


@dataclass
class Bench:
    runs: int
    seconds: int
    scale: float
    only: str
    postgres: bool
    failures: list[str] = field(default_factory=list)

    def size(self, full: int, least: int = 100) -> int:
        """A size under `--scale`."""
        return max(round(full * self.scale), min(least, full))

    def fail(self, work: str, error: Exception) -> None:
        self.failures.append(f"{work}: {error}")
        print(f"Failed: {self.failures[-1]}", file=sys.stderr)

    def at_sizes(
        self, steps: Callable[[Client, int], Iterator[Step]], sizes: Sequence[int], of: str
    ) -> Iterator[Timing]:
        """Times the steps on a fresh service for each size. A step that fails does not stop the others."""
        for size in dict.fromkeys(sizes):
            with (
                postgres_database() if self.postgres else nullcontext("sqlite:///aftercast.db") as database,
                aftercast("--database", database) as server,
            ):
                server.api.sqlite_file = None if self.postgres else Path(server.process.cwd(), "aftercast.db")
                for step in steps(server.api, size):
                    if self.only.casefold() in step.work.casefold():
                        yield from self._runs_of(step, f"{size:,} {of}")

    def _runs_of(self, step: Step, size: str) -> Iterator[Timing]:
        try:
            for _ in range(1 if step.once else self.runs):
                if step.before:
                    step.before()
                yield Timing(step.work, size, seconds_of(step.action))
        except Mismatch as error:
            self.fail(f"{step.work}, {size}", error)
            yield Timing(step.work, size, None)


Row = Callable[[Bench], Iterator[Result]]


def timed(action: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def seconds_of(action: Callable[[], object]) -> float:
    return timed(action)[0]
