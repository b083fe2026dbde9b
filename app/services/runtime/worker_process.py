"""What runs in a worker process: it takes pickled jobs from its standard input, and answers on its standard output.

The first pickle is the settings. An answer is a result, an exception, that one's frames, and the length of any spooled
body, whose bytes follow. The process ends when its input does, and so with its parent.
"""

import gc
import os
import pickle
import signal
import sys
import threading
import traceback
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    from app.services.runtime.context import Context

NICENESS = 10
# Freed memory is kept this long for a like job, which would spend a third of its time on faulting it in again.
KEEP_MEMORY_SECONDS = 0.25
# The parent takes a copy of each reply. Before one of this size, freed memory goes back at once.
LARGE_REPLY_BYTES = 4 * 2**20


def main() -> None:
    # A signal to the whole group must not cut short what the server has accepted. The server ends its workers itself.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(NICENESS)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints.
    jobs: SimpleQueue[Any] = SimpleQueue()
    context = _begin()
    threading.Thread(target=_receive, args=(jobs,), name="receive", daemon=True).start()
    last = None
    while True:
        last = _answer(context, jobs, answers, last)


def _begin() -> "Context":
    from app.services.runtime.memory import slim_arrow, tune_interpreter

    settings = pickle.load(sys.stdin.buffer)
    slim_arrow(settings)
    from app.services.runtime.context import Context
    from app.tabular import memory_limit

    context = Context(settings)
    memory_limit.runs_in("worker")
    tune_interpreter()
    return context


def _receive(jobs: SimpleQueue[Any]) -> None:
    try:
        while True:
            jobs.put(pickle.load(sys.stdin.buffer))
    except EOFError:
        os._exit(0)
    except BaseException as error:
        from app.logs import log_failure

        log_failure("A worker could not read its job", error)
        os._exit(1)


def _answer(context: "Context", jobs: SimpleQueue[Any], answers: IO[bytes], last: object) -> object:
    """Gives the function that the job called. `last` is that of the job before."""
    from app.services.runtime.spooled_body import SpooledBody

    work, arguments = _next_job(jobs)
    if (function := getattr(work, "func", work)) is not last:
        _give_back_memory()
    result, error, frames = _outcome(context, work, arguments)
    del work, arguments
    body = getattr(result, "body", b"")
    if len(body) > LARGE_REPLY_BYTES:
        _give_back_memory()
    if isinstance(body, SpooledBody):
        pickle.dump((result._replace(body=b""), error, frames, len(body)), answers, pickle.HIGHEST_PROTOCOL)
        body.copy_to(answers)
    else:  # Large bytes go straight into the pipe, with no copy.
        pickle.dump((result, error, frames, 0), answers, pickle.HIGHEST_PROTOCOL)
    answers.flush()
    return function


def _next_job(jobs: SimpleQueue[Any]) -> Any:
    with suppress(Empty):
        return jobs.get(timeout=KEEP_MEMORY_SECONDS)
    _give_back_memory()
    return jobs.get()


def _give_back_memory() -> None:
    from app.services.runtime.memory import release_memory

    gc.collect()  # A cycle may still hold a request's table.
    release_memory()


def _outcome(context: "Context", work: Any, arguments: tuple[Any, ...]) -> tuple[Any, Exception | None, str]:
    try:
        return work(context, *arguments), None, ""
    except Exception as error:
        frames = "".join(traceback.format_tb(error.__traceback__))
        try:
            return None, pickle.loads(pickle.dumps(error)), frames
        except Exception:
            return None, RuntimeError(type(error).__name__), frames


if __name__ == "__main__":
    main()
