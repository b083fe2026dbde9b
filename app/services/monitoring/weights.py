"""Weighs a ledger's scored rows by a column that was recorded with them."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from app.columns import Field, Floats, Ints
from app.errors import Invalid, listed, quoted
from app.services.ledger.snapshot import LedgerSnapshot, Selection
from app.services.models.model_columns import columns_for
from app.services.monitoring.groupings import Grouping
from app.services.summaries.codec import storable
from app.services.summaries.partitions import Summariser, merged
from app.stats.families.base import Family
from app.stats.monitoring import weighted
from app.stats.monitoring.weighted import WeightedSums
from app.storage.ledger.reader import LedgerSlice
from app.tabular.request_table import read_cells


@storable
class _Summary(NamedTuple):
    keys: list[Any]
    sums: WeightedSums

    def size(self) -> int:
        return self.sums.size() + 250 * len(self.keys)


def weighted_roll_up(
    ledger: LedgerSnapshot, family: Family, selection: Selection, grouping: Grouping, column: str
) -> WeightedSums:
    """The sums of each group, in the order of `roll_up`'s keys. Some row must be selected."""

    def summarise(loaded: LedgerSlice, rows: Ints) -> _Summary:
        keys, of_row, _ = grouping.group_rows(loaded, rows)
        counted = ledger.counted(loaded, rows)
        outcomes, weights = ledger.outcomes(loaded, rows[counted]), weights_of(loaded, rows[counted], column)
        return _Summary(keys, weighted.weighted_sums(family, outcomes, weights, of_row[counted], len(keys)))

    def merge(summaries: Iterable[_Summary]) -> _Summary:
        parts = list(summaries)
        places = {key: place for place, key in enumerate(sorted({key for part in parts for key in part.keys}))}
        of_parts = [np.array([places[key] for key in part.keys], np.int64) for part in parts]
        return _Summary(list(places), weighted.merge(family, [part.sums for part in parts], of_parts, len(places)))

    how = Summariser((grouping, family.has_labels, "weighted", column), summarise, _Summary.size)
    return merged(ledger, how, selection, merge).sums


def weights_of(loaded: LedgerSlice, rows: Ints, column: str) -> Floats:
    weights, fields = np.empty(len(rows)), [Field(column, "number")]
    for group in loaded.inputs(rows, partial(columns_for, fields)):
        if not group.cells:
            raise _not_recorded(loaded.ids(rows[group.rows[:1]])[0], column, group.names)
        (cells,) = group.cells.values()
        table = read_cells({column: cells}, len(group.rows), fields)
        values = weights[group.rows] = table.frame[column].values
        for at in np.flatnonzero(~(values >= 0))[:1].tolist():
            if values[at] < 0:
                fault = f"is negative, {values[at]:g},"
            elif any(error["row"] == at for error in table.errors):
                fault = f"is {quoted(cells[at])}, which is no number,"
            else:
                fault = "is missing"
            (prediction_id,) = loaded.ids(rows[group.rows[[at]]])
            raise Invalid(
                "bad_weight",
                f"The weight {quoted(column)} {fault} in the prediction {quoted(prediction_id)}. "
                "Every scored row needs a weight of 0 or more: name another column, or narrow `since` and `until`.",
            )
    return weights


def _not_recorded(prediction_id: str, column: str, names: Sequence[str]) -> Invalid:
    return Invalid(
        "unknown_column",
        f"The prediction {quoted(prediction_id)} was recorded with no column {quoted(column)} to weigh it by. "
        f"It has {listed(list(names)) or 'none'}. Name one of those, or narrow `since` and `until`.",
    )
