"""Lets heavy work that runs in a thread be stopped between two chunks, as killing a worker process would stop it."""

import time
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import TypeVar

T = TypeVar("T")

_current: ContextVar["Preemptible | None"] = ContextVar("preemptible", default=None)


class Preempted(Exception):
    """The work has stopped, and left nothing behind."""


class Preemptible:
    """One piece of work, which stops at its first `preemption_point` after `preempt` or after `seconds`."""

    def __init__(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds

    def preempt(self) -> None:
        self.deadline = -1.0

    def run(self, work: Callable[[], T]) -> T:
        context = copy_context()
        context.run(_current.set, self)
        return context.run(work)


def preemption_point() -> None:
    """Belongs where nothing visible has been stored yet. It does nothing in other work."""
    if (work := _current.get()) and time.monotonic() > work.deadline:
        raise Preempted
