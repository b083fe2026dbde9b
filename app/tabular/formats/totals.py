"""A last row that sums the rows above it."""

import math
import re
from collections.abc import Iterable, Iterator

import numpy as np

from app.columns import Frame
from app.errors import Invalid, Notice, quoted
from app.tabular.lines import Lines
from app.tabular.types.batches import Batch
from app.tabular.types.cells import read_cell, text_of, total_label
from app.tabular.types.chunks import DictionaryColumn, TypedColumn

_NOTES = 6


class TotalsRow:
    """Holds back a table's last row if it is labelled as a total, or if `totals_row` says that it is one."""

    def __init__(self, totals_row: bool | None, request: bool = False) -> None:
        self.totals_row, self.request = totals_row, request
        self.held: Batch | None = None
        self.label = ""
        self.above_notes: int | None = None  # a row labelled Total that only footnotes follow

    def without(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        if self.totals_row is False:
            yield from batches
            return
        last, rows = None, 0
        for batch in batches:
            if last:
                yield last
            last, rows = batch, rows + batch.count
        if last is None:
            return
        self.label = _label(last, -1)
        numbers = [chunk.values[-_NOTES:] for chunk in last.chunks.values() if isinstance(chunk, TypedColumn)]
        with_numbers = [row for row in range(-min(_NOTES, last.count), 0) if any(v[row] == v[row] for v in numbers)]
        if with_numbers and with_numbers[-1] < -1 and total_label(_label(last, with_numbers[-1])) == "whole":
            self.above_notes = rows + with_numbers[-1]
        if self.totals_row or (self.label and self._may_be_total(last, rows - 1)):
            self.held, last = last.part(last.count - 1, last.count), last.part(0, last.count - 1)
        if last.count:
            yield last

    def _may_be_total(self, last: Batch, rows_above: int) -> bool:
        """A label that only starts with Total may be a name (Total Fitness), so its row must look like a total too.

        In a request, where a row left out gets no answer, it may have no other word.
        """
        if total_label(self.label) == "whole":
            return rows_above > 0
        words = len(re.findall(r"[^\W\d]+", self.label))
        return rows_above > 1 and len(_texts(last, -1)) == 1 and not (self.request and words > 1)

    def warnings(self, lines: Lines, rows: int) -> list[Notice]:
        """What the reply says of the total, once the `rows` that are data have been read."""
        if self.held:
            label = f", labelled {quoted(self.label)}," if self.label else ""
            detail = f"The last row{label} was left out as a total. `totals_row=false` keeps it."
            return [lines.warning("totals_row", detail, rows)]
        if self.above_notes is not None:
            detail = f"Row {self.above_notes} looks like a total, but rows follow it, so it is data. Delete those."
            return [lines.warning("total_kept", detail, self.above_notes)]
        return []

    def is_total(self, row: Frame, above: Iterable[Frame]) -> bool:
        """Whether each of the row's numbers is its column's sum (or mean). A plain Total that is not gets refused."""
        totals = {
            name: float(column.values[0])
            for name, column in row.items()
            if column.type == "number" and not column.missing()[0]
        }
        sums = {name: np.zeros(4) for name in totals}
        with np.errstate(all="ignore"):
            for frame in above:
                for name in totals:
                    values = frame[name].values[~frame[name].missing()]
                    sums[name] += np.array([values.sum(), np.abs(values).sum(), len(values), (values % 1 > 0).sum()])
        wrong = [name for name, total in totals.items() if not _adds_up(total, *sums[name].tolist())]
        averaged = [name for name in wrong if _is_mean(totals[name], *sums[name].tolist())]
        if len(wrong) < len(totals) and wrong == averaged:
            return True
        if total_label(self.label) == "start":
            return False
        cause = "has no numbers"
        if wrong:
            name = next((name for name in wrong if name not in averaged), wrong[0])
            cause = f"has {totals[name]:.15g} under {quoted(name)}, where those above sum to {sums[name][0]:.15g}"
        raise Invalid(
            "ambiguous_total",
            f"The last row is labelled {quoted(self.label)} but {cause}. "
            "Set `totals_row` to true to leave it out, or to false to keep it as data.",
        )


def _label(batch: Batch, row: int) -> str:
    return next(filter(total_label, _texts(batch, row)), "")


def _texts(batch: Batch, row: int) -> list[str]:
    columns = [chunk for chunk in batch.chunks.values() if isinstance(chunk, DictionaryColumn)]
    cells = (column.distinct[column.codes[row]] for column in columns)
    return [text_of(cell) for cell in cells if (form := read_cell(cell).form).kind == "text" and form.style != "mark"]


def _is_mean(total: float, summed: float, size: float, count: float, _: float) -> bool:
    """Beside its sums, a row of totals often has the mean of a rate or a price."""
    return count > 0 and _adds_up(total, summed / count, size / count, 1, 1)


def _adds_up(total: float, summed: float, size: float, count: float, fractions: float) -> bool:
    # A spreadsheet sums what it stores and writes what it shows, so each decimal may be off by half a last digit.
    decimals = len(np.format_float_positional(total, trim="-").partition(".")[2])
    rounding = 0.5 * 10.0**-decimals * math.sqrt(count if decimals else 1) if fractions else 0.0
    return abs(total - summed) <= 1e-12 * size + min(rounding, 0.005 * size)
