"""Ranking candidates on the same rows, none of which any of them was trained on."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from app.columns import Field, Floats, Frame, Mask, match_name, take
from app.errors import Invalid, listed
from app.schemas.common import microseconds
from app.schemas.evaluations import Evaluation, EvaluationRequest
from app.services.datasets.datasets import Dataset, find, snapshot
from app.services.datasets.stored_rows import StoredRows
from app.services.ledger.snapshot import LedgerSnapshot, Selection
from app.services.models.fits import MAX_INLINE_ROWS
from app.services.models.leakage import LeakageFilter, Reader, cells_reader
from app.services.models.model_columns import columns_for, outcome_of, same_outcome, used_fields, with_missing_columns
from app.services.models.registry import Version, find_model
from app.services.runtime.context import Context
from app.stats.families.labels import outcomes_of
from app.stats.models.scoring import score
from app.stats.monitoring.metrics import Outcomes
from app.stats.selection.ranking import Comparison
from app.storage.db.transaction import Transaction
from app.tabular.request_table import read_cells


def is_heavy(context: Context, request: EvaluationRequest) -> bool:
    with context.database.read() as tx:
        if request.actuals is not None:
            return find_model(tx, request.actuals)[0].next_position > MAX_INLINE_ROWS
        rows = find(tx, request.dataset or "").rows
    return rows * (len(request.formulas) * request.folds if request.formulas else 1) > MAX_INLINE_ROWS


def evaluate(context: Context, request: EvaluationRequest) -> Evaluation:
    with context.database.read() as tx:
        scorer = ModelComparison(context, tx, request.models) if request.models else None
        if scorer and request.actuals is not None:
            model_row, number = find_model(tx, request.actuals)
            selection = Selection(number, microseconds(request.since), microseconds(request.until))
            scorer.replay(LedgerSnapshot(context, tx, model_row), selection)
            return _evaluation(scorer.comparison, scorer.trained_on)
        dataset = snapshot(tx, find(tx, request.dataset or ""))
    if scorer:
        scorer.score_dataset(dataset)
        return _evaluation(scorer.comparison, scorer.trained_on)

    from app.stats.selection.cross_validation import cross_validate

    candidates = [request.for_formula(formula) for formula in request.formulas or ()]
    rows = StoredRows(context, [dataset.table])
    return _evaluation(
        cross_validate(candidates, dataset.table.fields, rows, request.folds, request.seed, context.settings), 0
    )


class ModelComparison:
    def __init__(self, context: Context, tx: Transaction, refs: Sequence[str]) -> None:
        self._context = context
        found = (context.registry.version(tx, *find_model(tx, ref)) for ref in refs)
        self._versions = list({version.ref: version for version in found}.values())
        for version in self._versions:
            self._check_comparable(version)
        self._leakage_filters = [LeakageFilter(context, tx, version) for version in self._versions]
        self.comparison = Comparison(
            self._versions[0].model.outcome.family, [version.ref for version in self._versions]
        )
        self.trained_on = 0

    def _check_comparable(self, other: Version) -> None:
        first = self._versions[0]
        if not same_outcome(first.model, other.model):
            raise Invalid(
                "other_outcome",
                f"{first.ref} predicts {outcome_of(first.model)}, and {other.ref} predicts {outcome_of(other.model)}. "
                "Only models of the same outcome can be compared.",
            )

    def _fields(self) -> list[Field]:
        return [field for version in self._versions for field in used_fields(version.model)]

    def _needs(self, names: Sequence[str]) -> set[str]:
        return columns_for(self._fields(), names).union(*(leakage.needs(names) for leakage in self._leakage_filters))

    def score_dataset(self, dataset: Dataset) -> None:
        model, names = self._versions[0].model, [field.name for field in dataset.table.fields]
        wanted = dict.fromkeys(
            field.name for each in self._versions for field in (model.outcome.column, *each.model.inputs)
        )
        if lacking := [name for name in wanted if match_name(name, names) is None]:
            detail = f"The dataset {dataset.name} lacks {listed(lacking)}. It has {listed(names)}."
            raise Invalid("missing_column", detail)
        response = match_name(model.outcome.column.name, names) or ""
        rows = StoredRows(self._context, [dataset.table])
        for first_row, _, frame in rows.frames([response, *self._needs(names)]):
            outcomes, read = outcomes_of(frame[response], model.outcome.labels)[0], partial(_as_fields, frame)
            trained = [each.of_dataset(dataset.id, first_row, names, read, outcomes) for each in self._leakage_filters]
            self._add(read, outcomes, np.any(trained, axis=0))

    def replay(self, ledger: LedgerSnapshot, selection: Selection) -> None:
        self._check_comparable(ledger.version(selection.version))
        for partition in ledger.partitions(selection):
            loaded, rows = ledger.load(partition, selection)
            rows = rows[~np.isnan(loaded.actuals[rows])]
            for group in loaded.inputs(rows, self._needs):
                these, read = rows[group.rows], cells_reader(group.cells, len(group.rows))
                outcomes = loaded.actuals[these]
                trained = [
                    each.of_ledger(ledger.model_row.id, loaded.positions[these])
                    | each.duplicates(group.names, read, outcomes)
                    for each in self._leakage_filters
                ]
                self._add(read, outcomes, np.any(trained, axis=0))

    def _add(self, read: Reader, outcomes: Floats, trained: Mask) -> None:
        self.trained_on += int(trained.sum())
        rows = np.flatnonzero(~trained)
        if not len(rows):
            return
        models = [version.model for version in self._versions]
        frames = (with_missing_columns(read(used_fields(model)), model.inputs, len(outcomes)) for model in models)
        scores = [
            score(model, frame if len(rows) == len(outcomes) else take(frame, rows), len(rows))
            for model, frame in zip(models, frames, strict=True)
        ]
        good = ~np.isnan([outcomes[rows], *(each.prediction for each in scores)]).any(axis=0)
        self.comparison.skipped += int((~good).sum())
        self.comparison.add(
            [
                Outcomes(
                    actual=outcomes[rows[good]],
                    prediction=each.prediction[good],
                    baseline=np.nan if model.training_mean is None else model.training_mean,
                    lower=each.lower[good],
                    upper=each.upper[good],
                    level=0.95,
                    threshold=model.outcome.threshold,
                )
                for model, each in zip(models, scores, strict=True)
            ]
        )


def _as_fields(frame: Frame, fields: Sequence[Field]) -> Frame:
    """A dataset's columns under a model's names, and read by its types where those differ."""
    found = {}
    for field in fields:
        if (name := match_name(field.name, frame)) is not None:
            column = frame[name]
            if column.type != field.type:
                column = read_cells({field.name: column.cells()}, len(column), [field]).frame[field.name]
            found[field.name] = column
    return found


def _evaluation(comparison: Comparison, trained_on: int) -> Evaluation:
    if not comparison.n and trained_on:
        raise Invalid(
            "training_rows",
            f"A candidate was trained on {trained_on:,} of these rows, and no other is left to score. Evaluate on new "
            "rows, fit with `test_fraction` to hold some out, or cross-validate `formulas`.",
        )
    if not comparison.n:
        why = (
            f"{comparison.skipped:,} lack an outcome or an input that a candidate needs"
            if comparison.skipped
            else "none has an actual yet"
        )
        raise Invalid("no_rows", f"There are no rows to score: {why}.")
    return {
        "n": comparison.n,
        "rows_trained_on": trained_on,
        "rows_skipped": comparison.skipped,
        "ranking": comparison.ranking(),
    }
