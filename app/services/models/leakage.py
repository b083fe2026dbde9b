"""Leakage detection: finds a version's training rows in other tables, by fingerprint, so that they are not scored."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import msgspec
import numpy as np

from app.columns import Cells, Column, Field, Floats, Frame, Ints, Mask, match_name
from app.errors import Conflict
from app.schemas.common import Label
from app.services.datasets.stored_rows import StoredRows, StoredTable
from app.services.models.fit_spec import FitSpec, fields_of
from app.services.models.registry import Version, check_served_here
from app.services.models.training_index import TrainingIndex, cell_hashes
from app.services.names import unknown_version
from app.services.runtime.context import Context
from app.stats.design.split import Split
from app.stats.families.labels import outcomes_of
from app.stats.monitoring.fingerprints import MIN_ROWS, Fingerprints, fingerprints, identifying, is_in_sorted
from app.storage import dataset_chunks, datasets, versions
from app.storage.db.sql import as_json
from app.storage.db.transaction import Transaction
from app.storage.formats import ColumnTypes
from app.tabular.request_table import read_cells

# The column in which a refit's copy of ledger rows keeps their positions. No user's column has this name.
POSITION = " position"

# Reads columns of the other table as the given fields.
Reader = Callable[[Sequence[Field]], Frame]
# The fingerprints of the other table's rows in the given columns, with their outcomes.
Fingerprinter = Callable[[Sequence[Field]], Fingerprints]
_Digest = Callable[[Sequence[Column], Floats], Fingerprints]

# Each set of shared columns has fingerprints of its own. No more sets than this are kept in memory, or for a version.
MAX_COLUMN_SETS = 4
_MANY_ROWS = 10_000


def cells_reader(cells: Cells, count: int) -> Reader:
    return lambda fields: read_cells(cells, count, fields).frame


def fingerprinter(read: Reader, outcomes: Floats) -> Fingerprinter:
    """It remembers them, as versions mostly share their columns."""
    made: dict[tuple[tuple[str, str], ...], Fingerprints] = {}

    def of(shared: Sequence[Field]) -> Fingerprints:
        if (key := tuple((field.name, field.type) for field in shared)) not in made:
            frame = read(shared)
            made[key] = fingerprints([frame[field.name] for field in shared], outcomes)
        return made[key]

    return of


@dataclass
class TrainingSource:
    """One stored table of training rows. `first_row` is where it starts among the rows that `split` divides."""

    context: Context
    table: StoredTable
    response: str
    labels: tuple[Label, Label] | None
    split: Split | None = None
    first_row: int = 0
    known: dict[tuple[str, ...], Fingerprints] = field(default_factory=dict)
    _last_shared: tuple[Sequence[str], tuple[Field, ...]] = ((), ())
    _rows_asked: int = 0
    _of_numbers: list[tuple[list[Field], Fingerprints]] | None = None

    def shared(self, names: Sequence[str]) -> tuple[Field, ...]:
        """The columns that these rows share with a table, apart from the outcome."""
        if self._last_shared[0] != names:
            mine = (field for field in self.table.fields if field.name not in (self.response, POSITION))
            self._last_shared = list(names), tuple(field for field in mine if match_name(field.name, names))
        return self._last_shared[1]

    def hashes(self, shared: Sequence[Field]) -> Fingerprints:
        names = tuple(field.name for field in shared)
        if names not in self.known:
            if self.has_many_sets:
                self.known.popitem()
            self.known[names] = identifying(self._scan(fingerprints, names))
        return self.known[names]

    @property
    def has_many_sets(self) -> bool:
        return len(self.known) >= MAX_COLUMN_SETS

    def duplicates(self, names: Sequence[str], read: Reader, outcomes: Floats) -> Mask:
        shared = self.shared(names)
        if self.has_many_sets and tuple(field.name for field in shared) not in self.known:
            frame = read(shared)
            found = self._index.duplicates({field.name: frame[field.name] for field in shared}, outcomes)
            if found is not None:
                return found
        known, prints = self.hashes(shared), fingerprinter(read, outcomes)
        if not len(known) or self.rules_out(shared, prints, len(outcomes)):
            return np.zeros(len(outcomes), bool)
        return is_in_sorted(prints(shared), known)

    def rules_out(self, shared: Sequence[Field], prints: Fingerprinter, count: int) -> bool:
        """Whether the numbers alone show that none of `count` rows is among these, so that no text need be decoded.

        That takes a pass over these rows, which is made once as many others have been asked about.
        """
        numbers = [field for field in shared if field.type == "number"]
        self._rows_asked += count
        if len(numbers) == len(shared) or self._rows_asked < max(self.table.rows, _MANY_ROWS):
            return False
        if self._of_numbers is None:
            try:  # Of many numbers, the first two are often enough.
                sets = [numbers[:2], numbers] if len(numbers) > 4 else [numbers]
                self._of_numbers = [(some, np.sort(self._scan(fingerprints, [f.name for f in some]))) for some in sets]
            except Conflict:  # They have just been deleted, and only their stored fingerprints can tell.
                return False
        repeats = (is_in_sorted(prints(some), known).any() for some, known in self._of_numbers)
        return self._of_numbers[-1][0] == numbers and not all(repeats)

    @cached_property
    def _index(self) -> TrainingIndex:
        columns = [field.name for field in self.table.fields if field.name not in (self.response, POSITION)]
        scans = partial(self._scan, fingerprints), partial(self._scan, cell_hashes)
        return TrainingIndex(columns, self.table.rows, *scans)

    def _scan(self, digest: _Digest, names: Sequence[str]) -> Fingerprints:
        of_chunk = partial(_hashes, digest, names, self.response, self.labels, self.split, self.first_row)
        found, count = np.empty(0, np.uint64), 0
        for part in StoredRows(self.context, [self.table]).map(of_chunk, [*names, self.response], cache=False):
            if not count:
                found = np.empty((*part.shape[:-1], self.table.rows), np.uint64)
            found[..., count : count + part.shape[-1]] = part
            count += part.shape[-1]
        return found[..., :count]


def _hashes(
    digest: _Digest,
    names: Sequence[str],
    response: str,
    labels: tuple[Label, Label] | None,
    split: Split | None,
    offset: int,
    first_row: int,
    frame: Frame,
) -> Fingerprints:
    outcomes, _ = outcomes_of(frame[response], labels)
    used = ~np.isnan(outcomes)
    if split:
        used &= ~split.held_out(offset + first_row, len(outcomes))
    found = digest([frame[name] for name in names], outcomes)
    return found if used.all() else found[..., used]


def _subject(kind: str, shared: Sequence[Field]) -> str:
    return hashlib.sha256(as_json([kind, *(field.name for field in shared)]).encode()).hexdigest()


class LeakageFilter:
    """Tells which rows a version was trained on: some of a dataset's, and after a refit some of the ledger's."""

    def __init__(self, context: Context, tx: Transaction, version: Version) -> None:
        row = versions.find(tx, version.model_id, version.number)
        if row is None:
            raise unknown_version(version.name, version.number)
        self._context, self._version, self._model = context, version, version.model
        self.spec, self.dataset_id = FitSpec.of(row), row.dataset_id
        self._sources: dict[str, TrainingSource] = {}
        self._deleted = False
        # The dataset of a model served elsewhere holds rows that it was not trained on.
        if row.dataset_id is not None and self.spec.dataset_rows and not self._model.external:
            chunks = dataset_chunks.chunks_of(tx, row.dataset_id, self.spec.dataset_rows)
            self._deleted = not chunks
            self._add("dataset", StoredTable(chunks, fields_of(self.spec.columns)), 0)
        if row.recorded_id is not None and (copy := datasets.by_id(tx, row.recorded_id)):
            fields = fields_of(msgspec.json.decode(copy.description, type=ColumnTypes))
            self._add(
                "ledger", StoredTable(dataset_chunks.chunks_of(tx, copy.id, copy.rows), fields), self.spec.dataset_rows
            )

    def _add(self, kind: str, table: StoredTable, first_row: int) -> None:
        model = self._model
        self._sources[kind] = TrainingSource(
            self._context, table, model.outcome.column.name, model.outcome.labels, model.split, first_row
        )

    @property
    def has_rows(self) -> bool:
        return bool(self._sources)

    def rows(self) -> StoredRows:
        check_served_here(self._version, "it has no training rows here. Its ledger has each prediction's residual")
        if self._deleted or not self._sources:
            cause = "'s dataset has been deleted" if self._deleted else " is a known equation"
            raise Conflict("no_training_rows", f"{self._version.ref}{cause}, so it has no training rows to show.")
        return StoredRows(self._context, [source.table for source in self._sources.values()])

    def of_dataset(self, dataset_id: int, first_row: int, names: Sequence[str], read: Reader, outcomes: Floats) -> Mask:
        """Which of a dataset's rows were trained on: by position in the version's own, else by fingerprint."""
        count = len(outcomes)
        own = min(self.spec.dataset_rows - first_row, count) if dataset_id == self.dataset_id and self.has_rows else 0
        trained = self.duplicates(names, read, outcomes) if own < count else np.zeros(count, bool)
        if own > 0:
            trained[:own] = ~self._model.split.held_out(first_row, own)
        return trained

    def of_ledger(self, model_id: int, positions: Ints) -> Mask:
        """Which of a ledger's rows a refit copied and trained on."""
        if model_id != self._version.model_id or not len(self.positions):
            return np.zeros(len(positions), bool)
        return is_in_sorted(positions.astype(np.uint64), self.positions)

    @cached_property
    def positions(self) -> Fingerprints:
        """Of the rows of its own model's ledger that a refit trained on, ascending."""
        found = [np.empty(0)]
        if source := self._sources.get("ledger"):
            for first_row, count, frame in StoredRows(self._context, [source.table]).frames([POSITION]):
                found.append(frame[POSITION].values[~self._model.split.held_out(source.first_row + first_row, count)])
        return np.concatenate(found).astype(np.uint64)

    def needs(self, names: Sequence[str]) -> set[str]:
        """Those of a table's columns that `duplicates` will read."""
        fields = [field for source in self._sources.values() for field in source.shared(names)]
        return {match for field in fields if (match := match_name(field.name, names))}

    def duplicates(
        self, names: Sequence[str], read: Reader, outcomes: Floats, prints: Fingerprinter | None = None
    ) -> Mask:
        """Which rows of another table repeat a training row in every shared column and in their outcome."""
        found, prints = np.zeros(len(outcomes), bool), prints or fingerprinter(read, outcomes)
        for kind, source in self._sources.items():
            deleted = self._deleted and kind == "dataset"
            if source.has_many_sets and not deleted:
                found |= source.duplicates(names, read, outcomes)
            else:
                for _, shared, hashes in self._known(names, [kind]):
                    if deleted or not source.rules_out(shared, prints, len(outcomes)):
                        found |= is_in_sorted(prints(shared), hashes)
        return found

    def fingerprint_writer(self, names: Sequence[str], always: bool = False) -> Callable[[Transaction], None]:
        """Works out what `duplicates` needs for a table of these columns, and gives the write that stores it.

        Once stored, it holds also after the dataset is gone. Past `MAX_COLUMN_SETS` it is stored only if `always`.
        """
        version = self._version
        with self._context.database.read() as tx:
            has_room = always or versions.count_fingerprints(tx, version.model_id, version.number) < MAX_COLUMN_SETS
        known = list(self._known(names, self._sources)) if has_room else []

        def save(tx: Transaction) -> None:
            for subject, _, hashes in known:
                if not versions.has_fingerprints(tx, version.model_id, version.number, subject):
                    versions.save_fingerprints(tx, version.model_id, version.number, subject, hashes.tobytes())

        return save

    def irreplaceable_fingerprints(self) -> str | None:
        """The key of those that stand for a deleted dataset. Any others can be worked out again or done without."""
        inputs = [field.name for field in self._model.inputs]
        return _subject("dataset", self._sources["dataset"].shared(inputs)) if self._deleted else None

    def _known(self, names: Sequence[str], kinds: Iterable[str]) -> Iterator[tuple[str, Sequence[Field], Fingerprints]]:
        """For each source with distinctive rows: the key of its stored fingerprints, their columns, and themselves."""
        inputs = [field.name for field in self._model.inputs]
        for kind in kinds:
            source, deleted = self._sources[kind], self._deleted and kind == "dataset"
            if not deleted and source.table.rows < MIN_ROWS:
                continue
            # Deleting a dataset keeps the fingerprints of each version's own inputs.
            for columns in (names, inputs) if deleted else (names,):
                shared = source.shared(columns)
                subject = _subject(kind, shared)
                hashes = self._hashes(subject, source, shared, deleted)
                if hashes is not None:
                    if len(hashes) and (columns is names or all(match_name(field.name, names) for field in shared)):
                        yield subject, shared, hashes
                    break

    def _hashes(
        self, subject: str, source: TrainingSource, shared: Sequence[Field], deleted: bool
    ) -> Fingerprints | None:
        version, names = self._version, tuple(field.name for field in shared)
        key = (version.model_id, "prints", version.number, subject)
        hashes: Fingerprints | None = source.known.get(names, self._context.cache.get(key, version.revision))
        if hashes is None:
            with self._context.database.read() as tx:
                stored = versions.fingerprints_of(tx, version.model_id, version.number, subject)
            if stored is None and deleted:
                return None
            hashes = source.hashes(shared) if stored is None else np.frombuffer(stored, "<u8")
            self._context.cache.put(key, version.revision, hashes, hashes.nbytes)
        source.known[names] = hashes
        return hashes
