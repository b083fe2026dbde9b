"""Stored rows as the statistics take them: a map over chunks, here or on a Dask cluster."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from app.columns import Column, Field, Frame
from app.services.runtime.context import Context
from app.storage import dataset_chunks
from app.storage.dataset_chunks import Chunk, Layout
from app.storage.db.database import Database

T = TypeVar("T")

BATCH_ROWS = 65_536
BATCH_CELLS = 4_000_000

# A fit makes several passes. Up to this many cells are read once, and more are read again for each pass.
KEPT_CELLS = 40_000_000


class Part(NamedTuple):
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

    def load(self, database: Database) -> Frame:
        with database.read() as tx:
            frames = [dataset_chunks.read(tx, chunk, self.layout) for chunk in self.chunks]
        return {name: Column.joined([frame[name] for frame in frames]) for name in self.layout}


class StoredRows:
    """The parts' rows, end to end."""

    def __init__(self, context: Context, parts: Sequence[Part]) -> None:
        self._context, self._parts = context, parts
        self._kept: dict[int, Frame] = {}
        self.count = sum(part.rows for part in parts)

    def frames(self, columns: Sequence[str], start: int = 0) -> Iterator[tuple[int, int, Frame]]:
        """The first row, the length and the columns of each batch, from the one that holds row `start`."""
        for batch in self._batches(columns):
            if batch.first_row + batch.rows > start:
                yield batch.first_row, batch.rows, batch.load(self._context.database)

    def map(self, function: Callable[[int, Frame], T], columns: Sequence[str], keep: bool = True) -> Iterator[T]:
        batches = list(self._batches(columns))
        scheduler = self._context.settings.dask_scheduler
        if scheduler and len(batches) > 1:
            from app.services.runtime.dask import map_on_cluster

            return map_on_cluster(scheduler, self._context.database.address, function, batches)
        keep = keep and self.count * len(columns) <= KEPT_CELLS
        return (function(batch.first_row, self._load(batch, keep)) for batch in batches)

    def _load(self, batch: Batch, keep: bool) -> Frame:
        kept = self._kept.setdefault(batch.first_row, {}) if keep else {}
        if unread := {name: place for name, place in batch.layout.items() if name not in kept}:
            kept |= batch._replace(layout=unread).load(self._context.database)
        return {name: kept[name] for name in batch.layout}

    def _batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        first_row = 0
        for part in self._parts:
            places = {field.name: (place, field.type) for place, field in enumerate(part.fields)}
            layout = {name: places[name] for name in columns}
            most = min(BATCH_ROWS, BATCH_CELLS // len(part.fields))
            chunks: list[Chunk] = []
            rows = 0
            for chunk, following in zip(part.chunks, [*part.chunks[1:], None], strict=False):
                chunks.append(chunk)
                rows += chunk.rows
                # Joining copies the rows, which only pays for small chunks.
                if following is None or rows + following.rows > most or 4 * rows > most:
                    yield Batch(first_row, rows, chunks, layout)
                    first_row, chunks, rows = first_row + rows, [], 0
