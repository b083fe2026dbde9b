"""Whether an input's recent values are spread differently from the training rows'. This needs no actuals."""

import msgspec
import numpy as np

from app.columns import Column, Floats, Ints
from app.stats.monitoring.input_runs import comes_in_runs

NUMBER_BINS = 10
TEXT_BINS = 20
LARGE_SHIFT = 0.2
# Strict, since every input of a model is tested each time that somebody looks.
SIGNIFICANCE = 1e-4


class Bins(msgspec.Struct, frozen=True):
    """How an input's values are binned, and how many training rows each bin holds.

    A number's bin ends at one of `edges`, inclusive. Text is binned by `levels`. The last bin takes the rest.
    `missing` rows are in no bin. `in_runs` says that neighbouring training rows had much the same value.
    """

    counts: list[int]
    edges: list[float] = []
    levels: dict[str, int] = {}
    missing: int = 0
    in_runs: bool = False

    def median(self) -> float:
        """Of a number's training values, as the edge of the bin that holds it. 0 for text."""
        middle = int(np.searchsorted(np.cumsum(self.counts), sum(self.counts) / 2))
        return self.edges[min(middle, len(self.edges) - 1)] if self.edges else 0.0


def bins_of(column: Column) -> Bins:
    """The bins of a training column."""
    if column.type == "text":
        levels = _pooled_levels(column)
        bins = Bins([0] * (max(levels.values(), default=-1) + 2), levels=levels)
    else:
        edges = _decile_edges(np.sort(column.values[~column.missing()]))
        bins = Bins([0] * (len(edges) + 1), edges=edges)
    *counts, missing = counts_in(bins, column).tolist()
    return msgspec.structs.replace(bins, counts=counts, missing=missing, in_runs=comes_in_runs(column))


def _decile_edges(ordered: Floats) -> list[float]:
    """The deciles. A value that fills half a bin or more, as a 0 or a `true` may, gets a bin to itself."""
    if not len(ordered):
        return []
    deciles = ordered[(np.arange(1, NUMBER_BINS) * len(ordered) - 1) // NUMBER_BINS]
    repeats = np.searchsorted(ordered, deciles, "right") - np.searchsorted(ordered, deciles, "left")
    common = deciles[repeats > max(1, len(ordered) / (2 * NUMBER_BINS))]
    return list(np.union1d(deciles, np.nextafter(common, -np.inf)).tolist())


def _pooled_levels(column: Column) -> dict[str, int]:
    """A bin for each level. Where they are many, rarer ones share a bin until it holds a twentieth of the rows."""
    counts = _level_counts(column)
    seen = sorted((-count, level) for level, count in zip(column.levels, counts.tolist(), strict=True) if count)
    full = counts.sum() / TEXT_BINS if len(seen) > TEXT_BINS else 1
    levels, index, filled = {}, 0, 0
    for negated_count, level in seen:
        levels[level] = index
        filled -= negated_count
        if filled >= full:
            index, filled = index + 1, 0
    return levels


def _level_counts(column: Column) -> Ints:
    return np.bincount(column.values + 1, minlength=len(column.levels) + 1)[1:]


def bin_numbers(bins: Bins, column: Column) -> Ints:
    """The bin of each value. A missing one gets the number after the last bin's."""
    size = len(bins.counts)
    if column.type == "text":
        of_level: Ints = np.array([*(bins.levels.get(level, size - 1) for level in column.levels), size])
        return of_level.take(column.values)
    return np.where(column.missing(), size, np.searchsorted(bins.edges, column.values))


def counts_in(bins: Bins, column: Column) -> Ints:
    """How many of the column's values fall in each bin, and last how many are missing. Counts add."""
    if column.type == "text":
        return np.bincount(bin_numbers(bins, column), minlength=len(bins.counts) + 1)
    # With so few edges, a comparison for each is several times faster than a search for each value.
    up_to = [np.count_nonzero(column.values <= edge) for edge in (*bins.edges, np.inf)]
    return np.diff([*up_to, len(column)], prepend=0).astype(np.int64)


def shift_of(bins: Bins, counts: Ints | Floats, run_length: float = 1.0) -> tuple[float | None, bool]:
    """The population stability index of recent counts, and whether it is both large and beyond chance.

    `run_length` rows in a row say as much as one independent row, which divides the test's statistic (Rao and Scott).
    Missing values and unseen levels are tested on their own as well, as no run of usual values explains them.
    """
    table = np.array([[*bins.counts, bins.missing], counts], np.float64)
    if not table.sum(axis=1).all():
        return None, False
    usual = len(bins.counts) - bool(bins.levels)
    unusual = np.column_stack([table[:, :usual].sum(axis=1), table[:, usual:].sum(axis=1)])
    table = table[:, table.any(axis=0)]
    index = _stability_index(table)
    return index, _is_shifted(table, run_length) or (bool(unusual[1, 1]) and _is_shifted(unusual, 1.0))


def _is_shifted(table: Floats, run_length: float) -> bool:
    table = table[:, table.any(axis=0)]
    return _stability_index(table) >= LARGE_SHIFT and _g_test(table, run_length) < SIGNIFICANCE


def _stability_index(table: Floats) -> float:
    """PSI = Σ (p − q) ln(p / q) over the bins' shares.

    Each side gets one more row, spread like the two together, so that an empty bin counts for much but not infinity.
    """
    p, q = (table + table.sum(axis=0) / table.sum()) / (table.sum(axis=1, keepdims=True) + 1)
    return float((p - q) @ np.log(p / q))


def _g_test(table: Floats, run_length: float = 1.0) -> float:
    """The p-value of the G-test that both rows come from one distribution: G = 2 Σ O ln(O / E), against χ²."""
    from scipy.special import chdtrc, xlogy

    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    return float(chdtrc(table.shape[1] - 1, 2 * xlogy(table, table / expected).sum() / run_length))
