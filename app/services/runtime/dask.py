"""Runs tasks on a Dask cluster. Each worker opens the database itself, so no rows travel with a task."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any, TypeVar

from app.errors import Unavailable
from app.storage.db.database import Database

T = TypeVar("T")

SCHEDULER_TIMEOUT = 10

# Results are taken in order, so that the fit is the same as on one machine. This many are under way at a time.
MAX_IN_FLIGHT = 256


def map_on_cluster(scheduler: str, database: str, tasks: Sequence[Callable[[Database], T]]) -> Iterator[T]:
    """The scheduler runs again whatever a lost worker held."""
    try:
        import distributed
    except ImportError as error:
        raise Unavailable("no_dask", "AFTERCAST_DASK_SCHEDULER needs the extra: install aftercast[dask].") from error
    dask: Any = distributed
    try:
        with dask.Client(scheduler, timeout=SCHEDULER_TIMEOUT, set_as_default=False) as client:
            futures = (client.submit(_step, database, task, pure=False) for task in tasks)
            in_flight = deque(islice(futures, MAX_IN_FLIGHT))
            while in_flight:
                try:
                    result = in_flight[0].result(timeout=SCHEDULER_TIMEOUT)
                except TimeoutError:
                    client.wait_for_workers(1, timeout=SCHEDULER_TIMEOUT)
                    continue
                in_flight.popleft()
                in_flight.extend(islice(futures, 1))
                yield result
    except (OSError, dask.CancelledError, dask.KilledWorker) as error:
        raise Unavailable("cluster_unavailable", f"The Dask cluster at {scheduler} failed: {error}") from error


def _step(database: str, task: Callable[[Database], T]) -> T:
    return task(_opened(database))


_opened = cache(Database)
