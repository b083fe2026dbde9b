"""Which rows a version learnt from, so that it is never judged on them."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import msgspec
import numpy as np

from app.columns import Cells, Field, Floats, Frame, Ints, Mask, match_name
from app.errors import Conflict
from app.schemas.common import Label
from app.services.datasets.stored_rows import Part, StoredRows
from app.services.models.fit_spec import FitSpec, Shape, fields_of
from app.services.models.registry import Version
from app.services.names import unknown_version
from app.services.runtime.context import Context
from app.stats.design.split import Split
from app.stats.families.labels import outcomes_of
from app.stats.monitoring.fingerprints import MIN_ROWS, Prints, among, fingerprints, telling
from app.storage import dataset_chunks, datasets, versions
from app.storage.db.sql import as_json
from app.storage.db.transaction import Transaction
from app.tabular.request_table import read_cells

# The column in which a refit's copy of ledger rows keeps their positions. No user's column has this name.
POSITION = " position"

# Reads columns of the other table as the given fields.
Reader = Callable[[Sequence[Field]], Frame]


def cells_reader(cells: Cells, count: int) -> Reader:
    return lambda fields: read_cells(cells, count, fields).frame


@dataclass
class TrainingSource:
    """Stored rows that others may repeat. `first_row` is where they start among the rows that `split` divides."""

    context: Context
    part: Part
    response: str
    labels: tuple[Label, Label] | None
    split: Split | None = None
    first_row: int = 0
    known: dict[tuple[str, ...], Prints] = field(default_factory=dict)

    def shared(self, names: Sequence[str]) -> tuple[Field, ...]:
        """The columns that these rows share with a table, apart from the outcome."""
        mine = (field for field in self.part.fields if field.name not in (self.response, POSITION))
        return tuple(field for field in mine if match_name(field.name, names))

    def prints(self, shared: Sequence[Field]) -> Prints:
        names = tuple(field.name for field in shared)
        if names not in self.known:
            of_chunk = partial(_prints, names, self.response, self.labels, self.split, self.first_row)
            found = StoredRows(self.context, [self.part]).map(of_chunk, [*names, self.response], keep=False)
            self.known[names] = telling(np.concatenate([np.empty(0, np.uint64), *found]))
        return self.known[names]

    def repeats(self, names: Sequence[str], read: Reader, outcomes: Floats) -> Mask:
        shared = self.shared(names)
        return _repeats(self.prints(shared), shared, read, outcomes)


def _prints(
    names: Sequence[str],
    response: str,
    labels: tuple[Label, Label] | None,
    split: Split | None,
    offset: int,
    first_row: int,
    frame: Frame,
) -> Prints:
    outcomes, _ = outcomes_of(frame[response], labels)
    used = ~np.isnan(outcomes)
    if split:
        used &= ~split.held_out(offset + first_row, len(outcomes))
    return fingerprints([frame[name] for name in names], outcomes)[used]


def _repeats(known: Prints, shared: Sequence[Field], read: Reader, outcomes: Floats) -> Mask:
    if not len(known):
        return np.zeros(len(outcomes), bool)
    frame = read(shared)
    return among(fingerprints([frame[field.name] for field in shared], outcomes), known)


class LeakageFilter:
    """A version's training rows: some of a dataset's, and after a refit some of the ledger's."""

    def __init__(self, context: Context, tx: Transaction, version: Version) -> None:
        row = versions.find(tx, version.model_id, version.number)
        if row is None:
            raise unknown_version(version.name, version.number)
        self._context, self._version, self._model = context, version, version.model
        self.recipe, self.dataset_id = FitSpec.of(row), row.dataset_id
        self._sources: dict[str, TrainingSource] = {}
        self._deleted = False
        if row.dataset_id is not None and self.recipe.dataset_rows:
            chunks = dataset_chunks.chunks_of(tx, row.dataset_id, self.recipe.dataset_rows)
            self._deleted = not chunks
            self._add("dataset", Part(chunks, fields_of(self.recipe.columns)), 0)
        if row.recorded_id is not None and (copy := datasets.by_id(tx, row.recorded_id)):
            fields = fields_of(msgspec.json.decode(copy.description, type=Shape))
            self._add(
                "ledger", Part(dataset_chunks.chunks_of(tx, copy.id, copy.rows), fields), self.recipe.dataset_rows
            )

    def _add(self, kind: str, part: Part, first_row: int) -> None:
        model = self._model
        self._sources[kind] = TrainingSource(
            self._context, part, model.response.name, model.labels, model.split, first_row
        )

    @property
    def has_rows(self) -> bool:
        return bool(self._sources)

    def rows(self) -> StoredRows:
        if self._deleted or not self._sources:
            cause = "'s dataset has been deleted" if self._deleted else " is a known equation"
            raise Conflict("no_training_rows", f"{self._version.ref}{cause}, so it has no training rows to show.")
        return StoredRows(self._context, [source.part for source in self._sources.values()])

    def of_dataset(self, dataset_id: int, first_row: int, names: Sequence[str], read: Reader, outcomes: Floats) -> Mask:
        """Which of a dataset's rows were trained on: by their place in the version's own dataset, else as repeats."""
        count = len(outcomes)
        own = min(self.recipe.dataset_rows - first_row, count) if dataset_id == self.dataset_id else 0
        trained = self.repeats(names, read, outcomes) if own < count else np.zeros(count, bool)
        if own > 0:
            trained[:own] = ~self._model.split.held_out(first_row, own)
        return trained

    def of_ledger(self, model_id: int, positions: Ints) -> Mask:
        """Which of a ledger's rows a refit copied and trained on."""
        if model_id != self._version.model_id or not len(self._positions):
            return np.zeros(len(positions), bool)
        return among(positions.astype(np.uint64), self._positions)

    @cached_property
    def _positions(self) -> Prints:
        found = [np.empty(0)]
        if source := self._sources.get("ledger"):
            for first_row, count, frame in StoredRows(self._context, [source.part]).frames([POSITION]):
                found.append(frame[POSITION].values[~self._model.split.held_out(source.first_row + first_row, count)])
        return np.concatenate(found).astype(np.uint64)

    def needs(self, names: Sequence[str]) -> set[str]:
        """Those of a table's columns that `repeats` will read."""
        fields = [field for _, shared, _ in self._known(names) for field in shared]
        return {match for field in fields if (match := match_name(field.name, names))}

    def repeats(self, names: Sequence[str], read: Reader, outcomes: Floats) -> Mask:
        """Which rows of another table repeat a training row in every shared column and in their outcome."""
        found = np.zeros(len(outcomes), bool)
        for _, shared, prints in self._known(names):
            found |= _repeats(prints, shared, read, outcomes)
        return found

    def keeper(self, names: Sequence[str]) -> Callable[[Transaction], None]:
        """Works out what `repeats` needs for a table of these columns, and gives the write that stores it.

        Once stored, it holds also after the dataset is gone.
        """
        known, version = list(self._known(names)), self._version

        def keep(tx: Transaction) -> None:
            for subject, _, prints in known:
                if not versions.has_fingerprints(tx, version.model_id, version.number, subject):
                    versions.keep_fingerprints(tx, version.model_id, version.number, subject, prints.tobytes())

        return keep

    def _known(self, names: Sequence[str]) -> Iterator[tuple[str, Sequence[Field], Prints]]:
        """For each source with telling rows: the key of its stored prints, the columns in them, and the prints."""
        inputs = [field.name for field in self._model.inputs]
        for kind, source in self._sources.items():
            gone = self._deleted and kind == "dataset"
            if not gone and source.part.rows < MIN_ROWS:
                continue
            # Deleting a dataset keeps the prints of each version's own inputs.
            for columns in (names, inputs) if gone else (names,):
                shared = source.shared(columns)
                subject = hashlib.sha256(as_json([kind, *(field.name for field in shared)]).encode()).hexdigest()
                prints = self._prints(subject, source, shared, gone)
                if prints is not None:
                    if len(prints) and all(match_name(field.name, names) for field in shared):
                        yield subject, shared, prints
                    break

    def _prints(self, subject: str, source: TrainingSource, shared: Sequence[Field], gone: bool) -> Prints | None:
        version, names = self._version, tuple(field.name for field in shared)
        key = ("prints", version.model_id, version.number, subject)
        prints: Prints | None = source.known.get(names, self._context.memo.find(key))
        if prints is None:
            with self._context.database.read() as tx:
                stored = versions.fingerprints_of(tx, version.model_id, version.number, subject)
            if stored is None and gone:
                return None
            prints = source.prints(shared) if stored is None else np.frombuffer(stored, "<u8")
            self._context.memo.keep(key, None, prints, prints.nbytes)
        source.known[names] = prints
        return prints
