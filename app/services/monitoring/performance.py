"""The performance report: metrics of the served predictions against their actuals, overall and by group."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from app.columns import Floats, match_name
from app.errors import Invalid, listed, quoted
from app.schemas.common import microseconds
from app.schemas.metrics import Metrics
from app.schemas.monitoring import Group, Performance, PerformanceOptions
from app.services.ledger.snapshot import LedgerSnapshot, Selection, open_snapshot
from app.services.monitoring import pruned_totals
from app.services.monitoring.aucs import exact_aucs, histogram_auc
from app.services.monitoring.groupings import (
    ByColumn,
    ByPeriod,
    ByPeriodAndSegment,
    ByVersion,
    Grouping,
    Ungrouped,
    column_part,
)
from app.services.monitoring.summaries import roll_up
from app.services.monitoring.weights import weighted_roll_up
from app.services.runtime.context import Context
from app.services.summaries.watched import watch
from app.stats.inference.dependence import PartialSums
from app.stats.models.model import Model
from app.stats.monitoring import metrics, weighted
from app.stats.monitoring.metrics import EXACT_AUC_ROWS
from app.storage.ledger import refusals
from app.time_zones import time_zone


def performance(context: Context, ref: str, options: PerformanceOptions) -> Performance:
    with open_snapshot(context, ref) as (ledger, number):
        selection = Selection(number, microseconds(options.since), microseconds(options.until))
        report = measure(ledger.view(options.per_subject), selection, _grouping(options), weight=options.weight_column)
        watch(ledger, "performance", number, options)
        return report


def measure(
    ledger: LedgerSnapshot, selection: Selection, grouping: Grouping, with_auc: bool = True, weight: str | None = None
) -> Performance:
    model = ledger.version(selection.version).model
    family, grouping = model.outcome.family, _with_levels(grouping, model)
    summary, totals = roll_up(ledger, family, selection, grouping), pruned_totals.usable(ledger, grouping, weight)
    in_ledger = int(summary.counts[:, 0].sum())
    if totals is not None:
        summary = pruned_totals.added_to(summary, totals, ledger, family, selection, grouping)
    keys, counts, sums, squares, all_squares, columns = summary
    if (by := column_part(grouping)) and keys and all(match_name(by.name, [name]) is None for name in columns):
        raise Invalid(
            "unknown_column",
            f"No prediction was recorded with a column {quoted(by.name)}. "
            f"`by` takes {listed(['version', *sorted(columns)])}.",
        )
    predictions, waiting, scored, voided = counts.sum(axis=0).tolist()

    def report(how: Grouping, stats: Floats, stretches: PartialSums) -> list[Metrics]:
        if weight is None or not scored:
            return metrics.report(family, stats, stretches)
        return weighted.report(family, stats, weighted_roll_up(ledger, family, selection, how, weight))

    (overall,) = report(Ungrouped(), metrics.merge(family, sums), all_squares)
    by_group: list[Metrics] = []
    if grouping != Ungrouped():
        by_group = [overall.copy()] if len(keys) == 1 and squares is all_squares else report(grouping, sums, squares)
    if family.has_labels and with_auc and scored:
        _add_auc(ledger, selection, overall, weight)
        if grouping == ByVersion():
            for number, own in zip(keys, by_group, strict=True):
                _add_auc(ledger, selection._replace(version=number), own, weight)
        elif by_group:
            for own, value in zip(by_group, exact_aucs(ledger, selection, grouping, keys, weight), strict=True):
                own["auc"] = _defined(value)
        if totals is not None:
            for how, reports in ((Ungrouped(), {0: overall}), (grouping, dict(zip(keys, by_group, strict=False)))):
                for key, found in pruned_totals.aucs(totals, ledger, selection, how).items() if reports else ():
                    reports[key]["auc"], reports[key]["auc_error"] = map(_defined, found)
    groups: list[Group] = [
        {"key": key, "predictions": count[0], "waiting": count[1], "voided": count[3], "metrics": own}
        for key, count, own in zip(grouping.shown(keys), counts.tolist(), by_group, strict=False)
    ]
    if isinstance(grouping, ByPeriodAndSegment):
        for group, segment in zip(groups, grouping.segments(keys), strict=True):
            group["segment"] = segment
    return {
        "model": ledger.model_row.name,
        "version": selection.version,
        "predictions": predictions,
        "waiting": waiting,
        "voided": voided,
        "rows_pruned": predictions - in_ledger,
        "rows_trained_on": predictions - waiting - voided - scored,
        "rows_refused": refusals.count(ledger.tx, ledger.model_row.id, *selection),
        "pending_actuals": ledger.model_row.pending,
        "expected_mspe": model.expected_mspe,
        "metrics": overall,
        "groups": groups,
    }


def by_version(ledger: LedgerSnapshot) -> Performance:
    """Of the whole ledger, without AUCs. Its callers share it, and must not change it."""
    make = partial(measure, ledger, Selection(), ByVersion(), with_auc=False)
    return ledger.until_written("by version", make, lambda found: 5000 * (1 + len(found["groups"])))


def _grouping(options: PerformanceOptions) -> Grouping:
    zone = time_zone(options.tz)
    if options.by is None:
        return ByPeriod(options.every, zone) if options.every else Ungrouped()
    segment = ByVersion() if options.by == "version" else ByColumn(options.by)
    return ByPeriodAndSegment(ByPeriod(options.every, zone), segment) if options.every else segment


def _with_levels(grouping: Grouping, model: Model) -> Grouping:
    """A column that is one of the model's categories is divided by its levels, in whatever letter case they came."""
    levels = {field.name: field.levels for field in model.inputs}

    def leveled(by: ByColumn) -> ByColumn:
        return replace(by, levels=levels.get(match_name(by.name, levels) or "", ()))

    if isinstance(grouping, ByPeriodAndSegment) and isinstance(grouping.segment, ByColumn):
        return ByPeriodAndSegment(grouping.period, leveled(grouping.segment))
    return leveled(grouping) if isinstance(grouping, ByColumn) else grouping


def _add_auc(ledger: LedgerSnapshot, selection: Selection, report: Metrics, weight: str | None) -> None:
    if report["n"] <= EXACT_AUC_ROWS:
        report["auc"] = _defined(exact_aucs(ledger, selection, Ungrouped(), [0], weight)[0])
    else:
        report["auc"], report["auc_error"] = map(_defined, histogram_auc(ledger, selection, weight))


def _defined(value: Any) -> float | None:
    return None if np.isnan(value) else float(value)
