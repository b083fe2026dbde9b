"""Stored rows as the statistics take them: a map over chunks, here or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

from app.columns import Column, Field, Frame
from app.services.runtime.context import Context
from app.services.runtime.cpus import available_cpus
from app.services.runtime.dask import map_on_cluster
from app.services.runtime.preemption import preemption_point
from app.storage import dataset_chunks
from app.storage.dataset_chunks import Chunk, EncodedColumn, Layout
from app.storage.db.database import Database

T = TypeVar("T")

BATCH_ROWS = 65_536
BATCH_CELLS = 4_000_000

# A fit makes several passes. Up to this many cells are read once, and more are read again for each pass.
MAX_CACHED_CELLS = 40_000_000
# With fewer, starting the threads takes longer than they save.
MIN_THREADED_CELLS = 4_000_000


class StoredTable(NamedTuple):
    """Chunks with the same columns, in their stored order."""

    chunks: Sequence[Chunk]
    fields: Sequence[Field]

    @property
    def rows(self) -> int:
        return sum(chunk.rows for chunk in self.chunks)


class Batch(NamedTuple):
    """What one step of a map reads. Small appends are read together."""

    first_row: int
    rows: int
    chunks: Sequence[Chunk]
    layout: Layout

    def read(self, database: Database) -> dict[str, Column | EncodedColumn]:
        """One chunk's numbers stay encoded: unpacking them for each pass takes less time than finding them memory."""
        preemption_point()
        with database.read() as tx:
            parts = [dataset_chunks.read_encoded(tx, chunk, self.layout) for chunk in self.chunks]
        return {
            name: Column.joined([part[name].decoded() for part in parts])
            if kind == "text" or parts[1:]
            else parts[0][name]
            for name, (_, kind) in self.layout.items()
        }

    def load(self, database: Database) -> Frame:
        return {name: _decoded(column) for name, column in self.read(database).items()}

    def apply(self, function: Callable[[int, Frame], T], database: Database) -> T:
        return function(self.first_row, self.load(database))


class StoredRows:
    """The tables' rows, end to end."""

    def __init__(self, context: Context, tables: Sequence[StoredTable]) -> None:
        self._context, self._tables = context, tables
        self._cache: dict[int, dict[str, Column | EncodedColumn]] = {}
        self.count = sum(table.rows for table in tables)

    def frames(self, columns: Sequence[str], start: int = 0) -> Iterator[tuple[int, int, Frame]]:
        """The first row, the length and the columns of each batch, from the one that holds row `start`."""
        for batch in self._batches(columns):
            if batch.first_row + batch.rows > start:
                yield batch.first_row, batch.rows, batch.load(self._context.database)

    def map(
        self, function: Callable[[int, Frame], T], columns: Sequence[str], threaded: bool = False, *, cache: bool = True
    ) -> Iterator[T]:
        batches = list(self._batches(columns))
        scheduler = self._context.settings.dask_scheduler
        if scheduler and len(batches) > 1:
            tasks = [partial(batch.apply, function) for batch in batches]
            return map_on_cluster(scheduler, self._context.database.address, tasks)
        cells = self.count * len(columns)

        def work(batch: Batch) -> T:
            return function(batch.first_row, self._load(batch, cache and cells <= MAX_CACHED_CELLS))

        if threaded and cells >= MIN_THREADED_CELLS and available_cpus() > 1:
            return _in_two_threads(work, batches)
        return (work(batch) for batch in batches)

    def _load(self, batch: Batch, cache: bool) -> Frame:
        preemption_point()
        cached = self._cache.setdefault(batch.first_row, {}) if cache else {}
        if unread := {name: place for name, place in batch.layout.items() if name not in cached}:
            cached |= batch._replace(layout=unread).read(self._context.database)
        return {name: _coded(cached[name]) for name in batch.layout}

    def _batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        first_row = 0
        for table in self._tables:
            places = {field.name: (place, field.type) for place, field in enumerate(table.fields)}
            layout = {name: places[name] for name in columns}
            limit = min(BATCH_ROWS, BATCH_CELLS // len(table.fields))
            chunks: list[Chunk] = []
            rows = 0
            for chunk, following in zip(table.chunks, [*table.chunks[1:], None], strict=False):
                chunks.append(chunk)
                rows += chunk.rows
                # Joining copies the rows, which only pays for small chunks.
                if following is None or rows + following.rows > limit or 4 * rows > limit:
                    yield Batch(first_row, rows, chunks, layout)
                    first_row, chunks, rows = first_row + rows, [], 0


def _in_two_threads(work: Callable[[Batch], T], batches: Sequence[Batch]) -> Iterator[T]:
    """More would only wait for the GIL, and BLAS's own threads would spin on the cores that these need."""
    context = copy_context()  # It holds the caller's `np.errstate`.
    with _loaded_libraries().limit(limits=1, user_api="blas"):
        pool = ThreadPoolExecutor(2)
        try:
            for result in pool.map(lambda batch: context.copy().run(work, batch), batches):
                preemption_point()
                yield result
        finally:
            pool.shutdown(cancel_futures=True)


@cache
def _loaded_libraries() -> Any:
    from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

    return ThreadpoolController()


def _coded(column: Column | EncodedColumn) -> Column:
    return column.coded() if isinstance(column, EncodedColumn) else column


def _decoded(column: Column | EncodedColumn) -> Column:
    return column.decoded() if isinstance(column, EncodedColumn) else column
