"""Scores fitted versions side by side on a dataset or a ledger, without the rows that any of them was trained on."""

import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from app.columns import Field, Floats, Frame, Ints, Mask, match_name, match_names, take
from app.errors import Invalid, listed, quoted
from app.services.datasets.datasets import Dataset
from app.services.datasets.stored_rows import StoredRows
from app.services.ledger.recorded_inputs import RecordedInputs, inputs_of
from app.services.ledger.snapshot import LedgerSnapshot, Selection
from app.services.models.leakage import LeakageFilter, Reader, fingerprinter
from app.services.models.model_columns import columns_for, outcome_of, same_outcome, used_fields, with_missing_columns
from app.services.models.registry import Version, find_model
from app.services.runtime.context import Context
from app.services.runtime.preemption import preemption_point
from app.stats.design.clusters import cluster_keys
from app.stats.families.labels import outcomes_of
from app.stats.models.options import option_column
from app.stats.models.scoring import score
from app.stats.monitoring.subject_sums import Subjects
from app.stats.selection.ranking import CandidateScores, Comparison
from app.storage.db.transaction import Transaction
from app.storage.ledger import subjects
from app.storage.ledger.blocks import PARTITION_ROWS
from app.storage.ledger.reader import LedgerSlice
from app.tabular.request_table import read_cells
from app.tabular.threads import map_in_threads


class ModelComparison:
    def __init__(self, context: Context, tx: Transaction, refs: Sequence[str], cluster: str | None = None) -> None:
        self._context, self._cluster, self._cluster_found = context, cluster, False
        found = (context.registry.version(tx, *find_model(tx, ref)) for ref in refs)
        self._versions = list({version.ref: version for version in found}.values())
        for version in self._versions:
            self._check_comparable(version)
        self._leakage_filters = [LeakageFilter(context, tx, version) for version in self._versions]
        self.comparison = Comparison(
            self._versions[0].model.outcome.family, [version.ref for version in self._versions]
        )
        self._fallback = np.nan

    def _check_comparable(self, other: Version) -> None:
        first = self._versions[0]
        if not same_outcome(first.model, other.model):
            raise Invalid(
                "other_outcome",
                f"{first.ref} predicts {outcome_of(first.model)}, and {other.ref} predicts {outcome_of(other.model)}. "
                "Only models of the same outcome can be compared.",
            )

    def _fields(self) -> list[Field]:
        cluster = [] if self._cluster is None else [Field(self._cluster, "text")]
        return cluster + [field for version in self._versions for field in used_fields(version.model)]

    def _needs(self, names: Sequence[str]) -> set[str]:
        return columns_for(self._fields(), names).union(*(leakage.needs(names) for leakage in self._leakage_filters))

    def score_dataset(self, dataset: Dataset) -> None:
        model, names = self._versions[0].model, [field.name for field in dataset.table.fields]
        lacking: dict[str, None] = {}
        for version in self._versions:
            wanted = [field.name for field in (model.outcome.column, *version.model.inputs)]
            found = match_names(wanted, names)
            lacking |= {name: None for name in wanted if name not in found}
        if lacking:
            detail = f"The dataset {dataset.name} lacks {listed(list(lacking))}. It has {listed(names)}."
            raise Invalid("missing_column", detail)
        response = match_name(model.outcome.column.name, names) or ""
        cluster = None if self._cluster is None else option_column("cluster", self._cluster, names)
        rows = StoredRows(self._context, [dataset.table])
        labels = model.outcome.labels
        self._set_fallback(outcomes_of(frame[response], labels)[0] for _, _, frame in rows.frames([response]))
        for first_row, _, frame in rows.frames([response, *self._needs(names)]):
            outcomes, read = outcomes_of(frame[response], labels)[0], partial(_as_fields, frame)
            trained = [each.of_dataset(dataset.id, first_row, names, read, outcomes) for each in self._leakage_filters]
            new = self._untrained(trained)
            clusters = None if cluster is None else cluster_keys(frame[cluster][new], first_row + new)
            self._add(outcomes[new], self._score(read, len(outcomes), new), clusters=clusters)

    def first_learnt(self, tx: Transaction) -> int | None:
        """The time of the first recorded row that any candidate learnt from. Older ones are of the world it left."""
        first = None
        for version, leakage in zip(self._versions, self._leakage_filters, strict=True):
            numbers = set((leakage.positions // PARTITION_ROWS).tolist())
            ledger = LedgerSnapshot(self._context, tx, find_model(tx, version.name)[0])
            for partition in ledger.partitions(Selection()) if numbers else ():
                if partition.number in numbers and (first is None or partition.earliest < first):
                    loaded, rows = ledger.load(partition, Selection(until=first))
                    times = loaded.entries["time"][rows[leakage.of_ledger(version.model_id, loaded.positions[rows])]]
                    first = int(times.min()) if len(times) else first
        return first

    def replay(self, ledger: LedgerSnapshot, selection: Selection) -> list[int]:
        """Scores the rows in order of time, and gives the first and last time of each partition's scored rows."""
        self._check_comparable(ledger.version(selection.version))
        partitions = sorted(ledger.partitions(selection), key=lambda partition: (partition.earliest, partition.number))
        selected = (ledger.load(partition, selection) for partition in partitions)
        self._set_fallback(loaded.actuals[rows] for loaded, rows in selected)
        learnt = self._subjects_learnt(ledger)
        steps = (step for each in partitions for step in self._steps(ledger, *ledger.load(each, selection), learnt))
        ends = [time for times in map_in_threads(operator.call, steps) for time in times]
        if self._cluster is not None and ends and not self._cluster_found:
            raise Invalid("unknown_column", f"No recorded row has a value of {quoted(self._cluster)} for `cluster`.")
        return ends

    def _subjects_learnt(self, ledger: LedgerSnapshot) -> Ints:
        """A refit that learnt from one prediction of a subject has seen the outcome of them all."""
        found = [
            subjects.keys_of(ledger.tx, version.model_id, leakage.positions.astype(np.int64))
            for version, leakage in zip(self._versions, self._leakage_filters, strict=True)
            if ledger.has_subjects and version.model_id == ledger.model_row.id
        ]
        return np.concatenate([np.empty(0, np.int64), *found])

    def _clusters(self, loaded: LedgerSlice, rows: Ints) -> Ints | None:
        if self._cluster is None:
            return None
        fields, keys, order = [Field(self._cluster, "text")], np.empty(len(rows), np.int64), np.argsort(rows)
        for group in inputs_of(loaded, rows[order], partial(columns_for, fields)):
            count, places = len(group.rows), order[group.rows]
            (column,) = with_missing_columns(group.read(fields), fields, count).values()
            keys[places] = cluster_keys(column, loaded.positions[rows[places]])
            self._cluster_found |= not column.missing().all()
        return keys

    def _steps(
        self, ledger: LedgerSnapshot, loaded: LedgerSlice, rows: Ints, learnt: Ints
    ) -> Iterator[Callable[[], list[int]]]:
        """Reads a partition, and gives the steps that score it with no database. The last gives its span of time."""
        rows = rows[~np.isnan(loaded.actuals[rows])]
        if len(learnt):
            rows = rows[self._untrained([np.isin(loaded.links["key"][rows], learnt)])]
        kept, scores, unscored = list[Ints](), list[Floats](), deque[tuple[Reader, int, Ints]]()

        def score_group() -> list[int]:
            scores.append(self._score(*unscored.popleft()))
            return []

        for group in inputs_of(loaded, rows, self._needs):
            preemption_point()
            if kept:
                yield score_group
            these = rows[group.rows]
            new = self._untrained(self._trained_on(ledger.model_row.id, group, loaded, these))
            kept.append(these[new])
            group.decode_texts(self._fields())  # Here, to even out the work of the two threads.
            unscored.append((group.read, len(these), new))
        if not kept:
            return
        rows = np.concatenate(kept)
        times = loaded.entries["time"][rows]
        order = slice(None) if len(kept) == 1 and (times[1:] >= times[:-1]).all() else np.lexsort((rows, times))
        rows, times = rows[order], times[order]
        outcomes, alike = loaded.actuals[rows], (self._clusters(loaded, rows), ledger.subjects_of(loaded, rows))

        def finish() -> list[int]:
            score_group()
            joined = scores[0] if len(scores) == 1 else np.concatenate(scores, axis=2)
            scored = times[self._add(outcomes, joined[:, :, order], times, *alike)]
            return [*scored[:1].tolist(), *scored[-1:].tolist()]

        yield finish

    def _trained_on(self, model_id: int, group: RecordedInputs, loaded: LedgerSlice, rows: Ints) -> list[Mask]:
        positions, outcomes = loaded.positions[rows], loaded.actuals[rows]
        prints = fingerprinter(group.read, outcomes)
        return [
            each.of_ledger(model_id, positions) | each.duplicates(group.names, group.read, outcomes, prints)
            for each in self._leakage_filters
        ]

    def _set_fallback(self, outcomes: Iterable[Floats]) -> None:
        """A known equation has no training mean. For a row that it can't score, it is charged the outcomes' mean."""
        if len(self._versions) > 1 and any(version.model.training_mean is None for version in self._versions):
            whole = count = 0.0
            for part in outcomes:
                whole, count = whole + float(np.nansum(part)), count + int(np.count_nonzero(~np.isnan(part)))
            self._fallback = whole / max(count, 1)

    def _untrained(self, trained: Sequence[Mask]) -> Ints:
        rows = np.flatnonzero(~np.any(trained, axis=0))
        self.comparison.trained_on += len(trained[0]) - len(rows)
        return rows

    def _score(self, read: Reader, count: int, rows: Ints) -> Floats:
        """By candidate: the prediction, lower bound and upper bound of each of these rows."""
        results = np.full((len(self._versions), 3, len(rows)), np.nan)
        for result, version in zip(results, self._versions if len(rows) else (), strict=False):
            frame = read(used_fields(version.model))
            if not frame.keys() >= set(version.model.required):  # Serving refuses these, even with `missing=learn`.
                continue
            frame = with_missing_columns(frame, version.model.inputs, count)
            scores = score(version.model, frame if len(rows) == count else take(frame, rows), len(rows))
            result[:] = scores.prediction, scores.lower, scores.upper
        return results

    def _add(
        self,
        outcomes: Floats,
        scores: Floats,
        times: Ints | None = None,
        clusters: Ints | None = None,
        of_subjects: Subjects | None = None,
    ) -> Mask:
        candidates = []
        for version, (prediction, lower, upper) in zip(self._versions, scores, strict=True):
            mean, threshold = version.model.training_mean, version.model.outcome.threshold
            baseline, fallback = (np.nan, self._fallback) if mean is None else (mean, mean)
            candidates.append(CandidateScores(prediction, lower, upper, baseline, fallback, threshold))
        return self.comparison.add_scores(outcomes, candidates, times, clusters, of_subjects)


def _as_fields(frame: Frame, fields: Sequence[Field]) -> Frame:
    """A dataset's columns under a model's names, and read by its types where those differ."""
    found, names = {}, match_names((field.name for field in fields), frame)
    for field in fields:
        if (name := names.get(field.name)) is not None:
            column = frame[name]
            if column.type != field.type:
                column = read_cells({field.name: column.cells()}, len(column), [field]).frame[field.name]
            found[field.name] = column
    return found
