"""A map over stored chunks on a Dask cluster. Each worker reads its own chunks from the database."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any, TypeVar

from app.columns import Frame
from app.errors import Unavailable
from app.services.datasets.stored_rows import Batch
from app.storage.db.database import Database

T = TypeVar("T")

SCHEDULER_TIMEOUT = 10

# Results are taken in order, so that the fit is the same as on one machine. This many are under way at a time.
AHEAD = 256


def map_on_cluster(
    scheduler: str, database: str, function: Callable[[int, Frame], T], batches: Sequence[Batch]
) -> Iterator[T]:
    """The scheduler runs again whatever a lost worker held."""
    try:
        import distributed
    except ImportError as error:
        raise Unavailable("no_dask", "AFTERCAST_DASK_SCHEDULER needs the extra: install aftercast[dask].") from error
    dask: Any = distributed
    try:
        with dask.Client(scheduler, timeout=SCHEDULER_TIMEOUT, set_as_default=False) as client:
            futures = (client.submit(_step, database, function, batch, pure=False) for batch in batches)
            under_way = deque(islice(futures, AHEAD))
            while under_way:
                try:
                    result = under_way[0].result(timeout=SCHEDULER_TIMEOUT)
                except TimeoutError:
                    client.wait_for_workers(1, timeout=SCHEDULER_TIMEOUT)
                    continue
                under_way.popleft()
                under_way.extend(islice(futures, 1))
                yield result
    except (OSError, dask.CancelledError, dask.KilledWorker) as error:
        raise Unavailable("cluster_unavailable", f"The Dask cluster at {scheduler} failed: {error}") from error


def _step(database: str, function: Callable[[int, Frame], T], batch: Batch) -> T:
    return function(batch.first_row, batch.load(_opened(database)))


_opened = cache(Database)
