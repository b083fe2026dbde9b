"""Clusters: rows that belong together, as they have equal values in one column."""

from dataclasses import replace

import numpy as np

from app.columns import Column, Frame, Ints
from app.errors import Invalid, quoted
from app.stats.design.chunks import Rows
from app.stats.design.split import Split, shuffled
from app.stats.monitoring.fingerprints import hashes


def cluster_keys(column: Column, rows: Ints) -> Ints:
    """A number for each row's cluster, the same in every chunk. A row with no value is a cluster of its own."""
    # A missing value hashes to the bits of NaN, and those plus a row's number are still no number's.
    keys: Ints = hashes(column).view(np.int64) + np.where(column.missing(), rows + 1, 0)
    return keys


def cluster_numbers(rows: Rows, name: str) -> Ints:
    """For each row, its cluster's place in the order in which the clusters first appear."""
    keys = np.concatenate([np.empty(0, np.int64), *rows.map(keys_of_chunk, [name])])
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    if len(firsts) == 1:
        raise one_cluster(name)
    return np.argsort(np.argsort(firsts))[places]


def keys_of_chunk(first_row: int, frame: Frame) -> Ints:
    (column,) = frame.values()
    return cluster_keys(column, np.arange(first_row, first_row + len(column)))


def with_whole_clusters(split: Split, rows: Rows, name: str | None) -> Split:
    """Holds out whole clusters, as near to the same number of rows as they allow: at least one, and never all."""
    if name is None or not split.held:
        return split
    numbers = cluster_numbers(rows, name)
    sizes = np.bincount(numbers)
    order = np.arange(len(sizes))
    order = order[::-1] if split.kind == "last" else shuffled(order, len(sizes), split.seed)
    count = 1 + int(np.abs(np.cumsum(sizes[order[:-1]]) - split.held).argmin())
    held = np.isin(numbers, order[:count])
    return replace(split, held=int(held.sum()), bits=np.packbits(held).tobytes())


def one_cluster(name: str) -> Invalid:
    detail = f"`cluster` needs two clusters or more, and these rows have one value of {quoted(name)}."
    return Invalid("bad_option", detail)
