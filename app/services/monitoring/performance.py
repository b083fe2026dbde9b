"""The performance report: metrics of the served predictions against their actuals, overall and by group."""

from typing import Any

import numpy as np

from app.columns import match_name
from app.errors import Invalid, listed, quoted
from app.schemas.common import microseconds
from app.schemas.metrics import Metrics
from app.schemas.monitoring import Performance, PerformanceOptions
from app.services.ledger.snapshot import LedgerSnapshot, Selection, open_snapshot
from app.services.monitoring.groupings import ByColumn, ByPeriod, ByVersion, Grouping, Ungrouped, time_zone
from app.services.monitoring.summaries import exact_aucs, histogram_auc, roll_up
from app.services.runtime.context import Context
from app.stats.monitoring import metrics
from app.stats.monitoring.metrics import EXACT_AUC_ROWS
from app.storage.ledger import refusals


def performance(context: Context, ref: str, options: PerformanceOptions) -> Performance:
    with open_snapshot(context, ref) as (ledger, number):
        selection = Selection(number, microseconds(options.since), microseconds(options.until))
        return measure(ledger, selection, _grouping(options))


def measure(ledger: LedgerSnapshot, selection: Selection, grouping: Grouping, with_auc: bool = True) -> Performance:
    model = ledger.version(selection.version).model
    if isinstance(grouping, ByColumn):
        levels = {field.name: field.levels for field in model.inputs}
        grouping = ByColumn(grouping.name, levels.get(match_name(grouping.name, levels) or "", ()))
    keys, counts, sums, squares, all_squares, columns = roll_up(ledger, model.outcome.family, selection, grouping)
    if isinstance(grouping, ByColumn) and keys and all(match_name(grouping.name, [name]) is None for name in columns):
        raise Invalid(
            "unknown_column",
            f"No prediction was recorded with a column {quoted(grouping.name)}. "
            f"`by` takes {listed(['version', *sorted(columns)])}.",
        )
    predictions, waiting, scored = counts.sum(axis=0).tolist()
    (overall,) = metrics.report(model.outcome.family, metrics.merge(model.outcome.family, sums), all_squares)
    by_group = [] if grouping == Ungrouped() else metrics.report(model.outcome.family, sums, squares)
    if model.outcome.family.has_labels and with_auc and scored:
        _add_auc(ledger, selection, overall)
        if grouping == ByVersion():
            for number, report in zip(keys, by_group, strict=True):
                _add_auc(ledger, selection._replace(version=number), report)
        elif by_group:
            for report, value in zip(by_group, exact_aucs(ledger, selection, grouping, keys).tolist(), strict=True):
                report["auc"] = _defined(value)
    return {
        "model": ledger.model_row.name,
        "version": selection.version,
        "predictions": predictions,
        "waiting": waiting,
        "rows_trained_on": predictions - waiting - scored,
        "rows_refused": refusals.count(ledger.tx, ledger.model_row.id, *selection),
        "pending_actuals": ledger.model_row.pending,
        "expected_mspe": model.expected_mspe,
        "metrics": overall,
        "groups": [
            {"key": key, "predictions": count[0], "waiting": count[1], "metrics": report}
            for key, count, report in zip(grouping.shown(keys), counts.tolist(), by_group, strict=False)
        ],
    }


def _grouping(options: PerformanceOptions) -> Grouping:
    zone = time_zone(options.tz)
    if options.every:
        return ByPeriod(options.every, zone)
    if options.by is None:
        return Ungrouped()
    return ByVersion() if options.by == "version" else ByColumn(options.by)


def _add_auc(ledger: LedgerSnapshot, selection: Selection, report: Metrics) -> None:
    if report["n"] <= EXACT_AUC_ROWS:
        report["auc"] = _defined(exact_aucs(ledger, selection, Ungrouped(), [0])[0])
    else:
        report["auc"], report["auc_error"] = map(_defined, histogram_auc(ledger, selection))


def _defined(value: Any) -> float | None:
    return None if np.isnan(value) else float(value)
