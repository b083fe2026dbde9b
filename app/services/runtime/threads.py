"""Hands work to a thread pool so that it is either run or refused."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from app.errors import Unavailable

T = TypeVar("T")


def run_in(pool: ThreadPoolExecutor, work: Callable[[], T]) -> Future[T]:
    """Where it can't start a thread, `pool.submit` raises but keeps the work queued, to be done after its refusal."""
    future: Future[T] = Future()
    try:
        pool.submit(_run, future, work)
    except RuntimeError as error:
        if future.cancel():
            raise Unavailable("no_room", "The service could not start a thread. Try again shortly.") from error
    return future


def _run(future: Future[T], work: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
            del future  # The error's traceback holds this frame, and a cycle would keep the work's data.
