"""Ranking candidates on the same rows, none of which any of them was trained on."""

from collections.abc import Sequence

from app.columns import time_text
from app.errors import Invalid
from app.schemas.common import microseconds
from app.schemas.evaluations import Evaluation, EvaluationRequest, Split
from app.services.datasets.datasets import find, snapshot
from app.services.datasets.stored_rows import StoredRows
from app.services.evaluation.model_comparison import ModelComparison
from app.services.ledger.snapshot import LedgerSnapshot, Selection
from app.services.models.fit_size import FitSize, folds_size, scoring_size
from app.services.models.registry import find_model
from app.services.runtime.context import Context
from app.services.runtime.preemption import preemption_point
from app.stats.selection.ranking import Comparison
from app.storage.ledger.locks import ledger_transaction


def size_of(context: Context, request: EvaluationRequest) -> FitSize:
    with context.database.read() as tx:
        if request.actuals is not None:
            return scoring_size(find_model(tx, request.actuals)[0].next_position, len(request.models or ()))
        table = snapshot(tx, find(tx, request.dataset or "")).table
    if not request.formulas:
        return scoring_size(table.rows, len(request.models or ()))
    return folds_size([request.for_formula(each) for each in request.formulas], table.fields, table.rows, request.folds)


def evaluate(context: Context, request: EvaluationRequest) -> Evaluation:
    with context.database.read() if request.actuals is None else ledger_transaction(context.database) as tx:
        scorer = ModelComparison(context, tx, request.models, request.cluster) if request.models else None
        if scorer and request.actuals is not None:
            model_row, number = find_model(tx, request.actuals)
            since = scorer.first_learnt(tx) if request.since is None else microseconds(request.since)
            selection = Selection(number, since, microseconds(request.until))
            times = scorer.replay(LedgerSnapshot(context, tx, model_row).view(request.per_subject), selection)
            return _evaluation(scorer.comparison, times=times)
        dataset = snapshot(tx, find(tx, request.dataset or ""))
    if scorer:
        scorer.score_dataset(dataset)
        return _evaluation(scorer.comparison)

    from app.stats.selection.cross_validation import cross_validate

    candidates = [request.for_formula(formula) for formula in request.formulas or ()]
    rows = StoredRows(context, [dataset.table])
    with dataset.lines.in_errors():
        result = cross_validate(
            candidates,
            dataset.table.fields,
            rows,
            request.folds,
            request.seed,
            context.settings,
            request.split,
            lambda _: preemption_point(),
        )
    return _evaluation(result.comparison, result.split)


def _evaluation(comparison: Comparison, split: Split | None = None, times: Sequence[int] = ()) -> Evaluation:
    trained_on = comparison.trained_on
    if not comparison.n and trained_on:
        raise Invalid(
            "training_rows",
            f"A candidate was trained on {trained_on:,} of these rows, and no other is left to score. Evaluate on new "
            "rows, fit with `test_fraction` to hold some out, or cross-validate `formulas`.",
        )
    if not comparison.n:
        why = (
            f"{comparison.skipped:,} lack an outcome or an input that every candidate needs"
            if comparison.skipped
            else "none has an actual yet"
        )
        raise Invalid("no_rows", f"There are no rows to score: {why}.")
    return {
        "n": comparison.n,
        "rows_trained_on": trained_on,
        "rows_skipped": comparison.skipped,
        "split": split,
        "since": time_text(min(times)) if times else None,
        "until": time_text(max(times) + 1) if times else None,
        "ranking": comparison.ranking(),
    }
