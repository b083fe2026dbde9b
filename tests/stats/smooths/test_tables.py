"""The stacked look-ups, against one interpolation at a time."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.interpolate import RegularGridInterpolator

from app.stats.smooths.tables import MISSING_KNOT, Grid, Lookup, Table


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.integers(2, 9), st.integers(2, 9), st.sampled_from([1e-200, 1, 1e200]))
def test_curves_and_surfaces_interpolate_and_are_flat_outside(seed, rows, columns, unit):
    rng = np.random.default_rng(seed)
    knots = [np.sort(rng.normal(size=size)) * scale for size, scale in ((rows, unit), (columns, 1))]
    curve, left, right = (
        rng.normal(size=shape).astype("f4") for shape in (columns + 1, (rows + 1, 3), (columns + 1, 3))
    )
    points = rng.normal(0, 2, (2, 30)) * [[unit], [1]]
    points[:, 0], points[:, 1] = np.nan, [own[-1] for own in knots]

    grid, lookup = (
        Grid([np.append(own, MISSING_KNOT) for own in knots]),
        Lookup([Table((0, 1), left, right), Table((1,), curve)]),
    )
    surfaces, curves = lookup(grid.locate(points))

    surface = left.astype(float) @ right.T
    inside = np.array([np.clip(own, ends[0], ends[-1]) for own, ends in zip(points[:, 1:], knots, strict=True)])
    assert surfaces == approx([surface[-1, -1], *RegularGridInterpolator(knots, surface[:-1, :-1])(inside.T)])
    assert curves == approx([curve[-1], *np.interp(points[1, 1:], knots[1], curve[:-1])])
