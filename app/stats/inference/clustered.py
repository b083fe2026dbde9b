"""Standard errors for rows that are dependent within clusters: the CR1 sandwich.

With s = Σwex over each of G clusters, and B = (XᵀWX)⁻¹, the covariance is G/(G − 1) × (n − 1)/(n − p) × B Σssᵀ B.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from app.columns import Floats, Frame, Ints
from app.stats.design.blocks import Block, slices
from app.stats.design.chunks import length
from app.stats.design.clusters import cluster_keys, one_cluster
from app.stats.design.matrices import Sparse
from app.stats.design.prepare import Blueprint, TrainingData
from app.stats.inference.coefficients import standard_errors
from app.stats.inference.influence import Influence
from app.stats.models.model import Model
from app.stats.models.predictor import USUAL_LEVEL, Sandwich, quantile
from app.stats.numerics.factor import RFactor

# Where no column names the clusters, serially dependent rows are cut into this many stretches.
STRETCHES = 12
# The clusters' sums that are held at once. More clusters take more passes.
_MAX_CELLS = 16_000_000

# The cluster of each row of a chunk, from the chunk and its rows' numbers.
KeysOf = Callable[[Frame, Ints], Ints]


@dataclass(frozen=True)
class ClusteredCovariance:
    """`root` times its transpose is the covariance of the solver's coefficients."""

    model: Model
    root: Floats
    clusters: int

    def standard_errors(self) -> Floats:
        return standard_errors(self.model.predictor.design, self.root)

    def sandwich(self) -> Sandwich | None:
        """What the model keeps for its predictions. None where the rows are too few to tell."""
        factor, df = self.model.predictor.factor, self.clusters - 1
        if factor is None or not np.isfinite(self.root).all():
            return None
        return Sandwich(replace(factor, inverse=self.root), float(df), quantile(USUAL_LEVEL, df))

    def wald_test(self, coefficients: Floats) -> tuple[float, float]:
        """F and its p-value, for all terms but the intercept. NaN where the clusters are too few to test so many."""
        from scipy.special import fdtrc

        predictor = self.model.predictor
        terms = predictor.kept[int(predictor.design.intercept) :]
        sizes = np.linalg.norm(self.root[terms], axis=1)
        if not 0 < len(terms) < self.clusters or not (sizes > 0).all():
            return np.nan, np.nan
        z, _, rank, _ = np.linalg.lstsq(self.root[terms] / sizes[:, None], coefficients[terms] / sizes, rcond=1e-9)
        f = float(z @ z) / len(terms) if rank == len(terms) else np.nan
        return f, float(fdtrc(len(terms), self.clusters - 1, f))


def by_column(model: Model, training: TrainingData, name: str) -> ClusteredCovariance:
    return _covariance(model, training, partial(_column_keys, name), clusters_used(training, name))


def clusters_used(training: TrainingData, name: str) -> Ints:
    """The keys of the clusters that a fit learns from, in order."""
    keys_of, columns = partial(_column_keys, name), training.blueprint.columns
    keys = np.unique(np.concatenate(list(training.rows.map(partial(_present, training.blueprint, keys_of), columns))))
    if len(keys) < 2:
        raise one_cluster(name)
    return keys


def by_stretch(model: Model, training: TrainingData, rows: Ints) -> ClusteredCovariance:
    return _covariance(model, training, stretches(rows, STRETCHES), np.arange(STRETCHES))


def stretches(rows: Ints, count: int) -> KeysOf:
    """Stretches that hold about equally many of `rows`, an even sample of the training rows' numbers in order."""
    return partial(_stretch_keys, rows[np.arange(1, count) * len(rows) // count])


def cluster_groups(training: TrainingData, name: str, count: int) -> KeysOf:
    """Whole clusters in `count` groups: in turn for those in the training sample, and others join the next of those."""
    sample = training.sample[name]
    return partial(_group_keys, name, np.unique(cluster_keys(sample, np.arange(len(sample)))), count)


def _group_keys(name: str, known: Ints, count: int, frame: Frame, rows: Ints) -> Ints:
    return known.searchsorted(cluster_keys(frame[name], rows)) % count


def _column_keys(name: str, frame: Frame, rows: Ints) -> Ints:
    return cluster_keys(frame[name], rows)


def _stretch_keys(edges: Ints, frame: Frame, rows: Ints) -> Ints:
    return edges.searchsorted(rows, side="right")


def _present(blueprint: Blueprint, keys_of: KeysOf, first_row: int, frame: Frame) -> Ints:
    return np.unique(_keys(keys_of, first_row, frame)[blueprint.used(first_row, frame)])


def _keys(keys_of: KeysOf, first_row: int, frame: Frame) -> Ints:
    return keys_of(frame, first_row + np.arange(length(frame)))


def _covariance(model: Model, training: TrainingData, keys_of: KeysOf, keys: Ints) -> ClusteredCovariance:
    factor, width = model.predictor.factor, len(model.predictor.coefficients)
    assert factor is not None
    triangle = RFactor.of(np.zeros((1, width)))
    for part in slices(len(keys), max(_MAX_CELLS // width, 1)):
        own, sums = keys[part], np.zeros((part.stop - part.start, width))
        of_chunk = partial(_chunk_sums, model, training.blueprint, keys_of, int(own[0]), int(own[-1]))
        for chunk in training.rows.map(of_chunk, training.blueprint.columns):
            for found, more in chunk:
                sums[own.searchsorted(found)] += more
        triangle += RFactor.of(sums)
    n, clusters = training.count, len(keys)
    correction = clusters / (clusters - 1) * (n - 1) / (n - factor.rank) if n > factor.rank else np.nan
    root = factor.inverse @ (triangle.values @ factor.inverse).T
    return ClusteredCovariance(model, root * np.sqrt(correction), clusters)


@np.errstate(all="ignore")
def _chunk_sums(
    model: Model, blueprint: Blueprint, keys_of: KeysOf, low: int, high: int, first_row: int, frame: Frame
) -> list[tuple[Ints, Floats]]:
    keys, used = _keys(keys_of, first_row, frame), blueprint.used(first_row, frame)
    picked = used[(low <= keys[used]) & (keys[used] <= high)]
    blocks = blueprint.blocks(first_row, frame, picked)
    return [_block_sums(model, block, keys[block.rows - first_row]) for block in blocks]


def _block_sums(model: Model, block: Block, keys: Ints) -> tuple[Ints, Floats]:
    found, places = np.unique(keys, return_inverse=True)
    x, scores = block.x, Influence(model, block).scores
    dense = x.numbers if isinstance(x, Sparse) else x
    sums = np.array([np.bincount(places, column * scores) for column in dense.values], np.float64)
    sums = sums.reshape(-1, len(found)).T
    if not isinstance(x, Sparse):
        return found, sums
    cells = np.bincount((places * x.width + x.columns).ravel(), (x.values * scores).ravel(), len(found) * x.width)
    whole = np.asarray(cells, np.float64).reshape(len(found), x.width)
    whole[:, x.numeric] = sums
    return found, whole
