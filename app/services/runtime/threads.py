"""Hands work to a thread so that it is either run or refused, also where the system has no more threads."""

import threading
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
            raise no_thread() from error
    return future


def run_aside(work: Callable[[], object]) -> None:
    """For cleaning up, which nobody waits for but which must be done: here, if no thread can start."""
    try:
        threading.Thread(target=work, name="close").start()
    except RuntimeError:
        work()


def no_thread() -> Unavailable:
    return Unavailable("no_room", "The service could not start a thread. Try again shortly.")


def is_no_thread(error: BaseException) -> bool:
    """Python has no class for this error."""
    return type(error) is RuntimeError and error.args == ("can't start new thread",)


def _run(future: Future[T], work: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
            del future  # The error's traceback holds this frame, and a cycle would keep the work's data.
