"""A refit's copy of the ledger rows that it learns from, which later corrections and pruning leave as it is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from app.columns import Column, Field, Frame, Ints, match_name, spelt_as, take
from app.errors import Invalid
from app.services.datasets.datasets import Dataset
from app.services.ledger.snapshot import Selection, columns_for, viewing
from app.services.models.leakage import POSITION, TrainingSource, cells_reader
from app.services.runtime.context import Context
from app.services.serving.duplicate_ids import completed, used_fields
from app.stats.models.model import Model
from app.storage.dataset_chunks import Staged
from app.storage.ledger.reader import Recorded
from app.tabular.request_table import read_cells


@dataclass(frozen=True)
class RecordedRows:
    """The rows of a name's ledger that have an actual, as the version to refit reads them."""

    name: str
    model_id: int
    version: int
    since: int | None
    most_rows: int


def copy_recorded(
    context: Context, recorded: RecordedRows, known: Sequence[Field], dataset: Dataset | None, staged: Staged
) -> list[Field]:
    """Stages the rows, less those that repeat a row of the dataset. Gives the copy's columns, typed as `known`."""
    with viewing(context, f"{recorded.name}:{recorded.version}") as (view, _):
        model = view.version(recorded.version).model
        by_name = {field.name: field for field in known}

        def as_known(field: Field) -> Field:
            found = by_name.get(match_name(field.name, by_name) or "", field)
            return replace(found, levels=tuple(dict.fromkeys((*found.levels, *field.levels))))

        fields, response = [as_known(field) for field in used_fields(model)], as_known(model.response)
        learnt = TrainingSource(context, dataset.part, response.name, model.labels) if dataset else None
        selection = Selection(since=recorded.since)
        for run in view.runs(selection):
            loaded, rows = view.load(run, selection)
            frame = _rows(model, loaded, rows[~np.isnan(loaded.actuals[rows])], fields, response, learnt)
            if frame and len(frame[POSITION]):
                staged.add(list(frame.values()))
    if not staged.rows and dataset is None:
        since = "" if recorded.since is None else " from `since` on"
        raise Invalid(
            "no_rows", f"{recorded.name} has no recorded rows with an actual{since}, so there is nothing to fit."
        )
    return [*fields, response, Field(POSITION, "number")]


def _rows(
    model: Model,
    loaded: Recorded,
    rows: Ints,
    fields: list[Field],
    response: Field,
    learnt: TrainingSource | None,
) -> Frame:
    frames, kept = [], []
    for alike in loaded.inputs(
        rows, lambda names: columns_for([*fields, *(learnt.shared(names) if learnt else ())], names)
    ):
        read, these = cells_reader(alike.cells, len(alike.rows)), rows[alike.rows]
        new = np.arange(len(these))
        if learnt:
            new = new[~learnt.repeats(alike.names, read, loaded.actuals[these])]
        frames.append(take(completed(read(fields), fields, len(these)), new))
        kept.append(these[new])
    if not frames:
        return {}
    order = np.argsort(np.concatenate(kept))
    rows = np.concatenate(kept)[order]
    frame = {field.name: Column.joined([frame[field.name] for frame in frames])[order] for field in fields}
    frame |= {field.name: spelt_as(frame[field.name], field.levels) for field in fields if field.type == "text"}
    if model.weights and all(field.name != model.weights for field in model.inputs):
        # A row that was sent without a weight was predicted with this one.
        weights = frame[fields[0].name]
        weights.values[weights.missing()] = model.default_weight
    outcomes = Column(response.type, loaded.actuals[rows])
    if model.labels:
        labels = read_cells({response.name: list(model.labels)}, 2, [response]).frame[response.name]
        outcomes = labels[loaded.actuals[rows].astype(np.int64)]
    return frame | {response.name: outcomes, POSITION: Column("number", loaded.positions[rows].astype(float))}
