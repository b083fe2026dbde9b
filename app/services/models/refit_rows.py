"""A refit's copy of the ledger rows that it is trained on, which later corrections and pruning leave as it is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from app.columns import Column, Field, Frame, Ints, match_levels, match_name, take
from app.errors import Invalid
from app.services.datasets.datasets import Dataset
from app.services.ledger.recorded_inputs import inputs_of
from app.services.ledger.snapshot import LedgerSnapshot, Selection, open_snapshot
from app.services.models.leakage import POSITION, TrainingSource
from app.services.models.model_columns import columns_for, used_fields, with_missing_columns
from app.services.runtime.context import Context
from app.stats.models.model import Model
from app.stats.monitoring.fingerprints import is_in_sorted
from app.storage.dataset_chunks import StagedRows
from app.storage.ledger.reader import LedgerSlice
from app.storage.ledger.subject_roles import draws
from app.tabular.request_table import read_cells


@dataclass(frozen=True)
class RecordedRows:
    """The rows of a model's ledger that have an actual, as the version to refit reads them.

    `others` are columns that the version does not use, and that a new search may. Of the rows at the very time
    `since`, which may be a whole request's, only those from `since_position` on are used.
    """

    name: str
    model_id: int
    version: int
    since: int | None
    max_rows: int
    cluster: str | None = None
    others: Sequence[str] = ()
    since_position: int = 0
    # The model's last erasure when the refit was planned.
    last_erasure: int = 0


def copy_recorded(
    context: Context, recorded: RecordedRows, known: Sequence[Field], dataset: Dataset | None, staged: StagedRows
) -> tuple[list[Field], set[str]]:
    """Stages the rows, less those that repeat a row of the dataset. Gives the copy's columns, typed as `known`.

    It also gives the `others` that no recorded row has: callers do not send those, so no new version may need them.
    """
    with open_snapshot(context, f"{recorded.name}:{recorded.version}") as (ledger, _):
        model = ledger.version(recorded.version).model
        by_name = {field.name: field for field in known}

        def as_known(field: Field) -> Field:
            found = by_name.get(match_name(field.name, by_name) or "", field)
            return replace(found, levels=tuple(dict.fromkeys((*found.levels, *field.levels))))

        fields, response = [as_known(field) for field in used_fields(model)], as_known(model.outcome.column)
        cluster = match_name(recorded.cluster or "", by_name)
        if cluster and all(field.name != cluster for field in (*fields, response)):
            fields.append(by_name[cluster])
        unsent = set(recorded.others) - {field.name for field in fields}
        fields += [field for field in known if field.name in unsent]
        source = TrainingSource(context, dataset.table, response.name, model.outcome.labels) if dataset else None
        selection = Selection(since=recorded.since)
        for loaded, rows in rows_to_learn(ledger, selection, recorded.since_position):
            frame = _rows(model, loaded, rows, fields, response, source)
            if frame and len(frame[POSITION]):
                staged.add(list(frame.values()))
                unsent = {name for name in unsent if frame[name].missing().all()}
    if not staged.rows and dataset is None:
        since = "" if recorded.since is None else " from `since` on"
        raise Invalid(
            "no_rows", f"{recorded.name} has no recorded rows with an actual{since}, so there is nothing to fit."
        )
    return [*fields, response, Field(POSITION, "number")], unsent if staged.rows else set()


def rows_to_learn(
    ledger: LedgerSnapshot, selection: Selection, since_position: int = 0
) -> Iterator[tuple[LedgerSlice, Ints]]:
    """By partition, the selected rows that have an actual, and of a subject's only one, drawn at random.

    Its other rows have the same outcome. With them, a row left out would still be learnt from, and the expected error,
    the intervals and the alarm's reference would all be too small.
    """

    def answered() -> Iterator[tuple[LedgerSlice, Ints]]:
        for partition in ledger.partitions(selection):
            loaded, rows = ledger.load(partition, selection)
            if since_position:
                rows = rows[
                    (loaded.entries["time"][rows] != selection.since) | (loaded.positions[rows] >= since_position)
                ]
            yield loaded, rows[~np.isnan(loaded.actuals[rows])]

    if not ledger.has_subjects:
        yield from answered()
        return
    parts = [np.empty((3, 0), np.int64)]
    for loaded, rows in answered():
        positions = loaded.positions[rows]
        parts.append(np.array([positions, draws(positions), loaded.links["key"][rows]]))
    table = np.hstack(parts)
    positions, _, keys = table[:, np.lexsort(table)]
    drawn = np.sort(positions[np.diff(keys, prepend=-1) != 0])
    for loaded, rows in answered():
        yield loaded, rows[is_in_sorted(loaded.positions[rows].astype(np.uint64), drawn.view(np.uint64))]


def _rows(
    model: Model,
    loaded: LedgerSlice,
    rows: Ints,
    fields: list[Field],
    response: Field,
    source: TrainingSource | None,
) -> Frame:
    frames, kept = [], []
    for group in inputs_of(
        loaded, rows, lambda names: columns_for([*fields, *(source.shared(names) if source else ())], names)
    ):
        read, these = group.read, rows[group.rows]
        new = np.arange(len(these))
        if source:
            new = new[~source.duplicates(group.names, read, loaded.actuals[these])]
        frames.append(take(with_missing_columns(read(fields), fields, len(these)), new))
        kept.append(these[new])
    if not frames:
        return {}
    order = np.argsort(np.concatenate(kept))
    rows = np.concatenate(kept)[order]
    frame = {field.name: Column.joined([frame[field.name] for frame in frames])[order] for field in fields}
    frame |= {field.name: match_levels(frame[field.name], field.levels) for field in fields if field.type == "text"}
    if model.weights and all(field.name != model.weights for field in model.inputs):
        # A row that was sent without a weight was predicted with this one.
        weights = frame[fields[0].name]
        weights.values[weights.missing()] = model.default_weight
    outcomes = Column(response.type, loaded.actuals[rows])
    if model.outcome.labels:
        labels = read_cells({response.name: list(model.outcome.labels)}, 2, [response]).frame[response.name]
        outcomes = labels[loaded.actuals[rows].astype(np.int64)]
    return frame | {response.name: outcomes, POSITION: Column("number", loaded.positions[rows].astype(float))}
