"""What `scale`, `poly` and `ns` learn in training, as plain data that replays it."""

import msgspec
import numpy as np
from numpy.polynomial.chebyshev import chebvander

from app.columns import Floats
from app.time_zones import wall_clock


class Scale(msgspec.Struct, tag="scale"):
    """(x − mean) / standard deviation."""

    mean: float
    deviation: float

    def __call__(self, x: Floats) -> Floats:
        return (x - self.mean) / self.deviation


class Polynomial(msgspec.Struct, tag="poly"):
    """R's `poly`: the polynomials of degree 1 to d that are orthonormal over the training rows.

    Each is a mixture of the Chebyshev polynomials on the training range, which are far less collinear than powers.
    """

    to_unit_range: Scale
    mixtures: Floats

    def __call__(self, x: Floats) -> Floats:
        basis: Floats = self.mixtures @ chebvander(self.to_unit_range(x), len(self.mixtures)).T
        return basis


class Spline(msgspec.Struct, tag="ns"):
    """R's `ns`: cubic between the knots, and straight beyond the outer two.

    Piece i starts at knot i − 1, and `taylor[k, :, i]` holds the coefficients of (x − that knot)^k.
    """

    to_unit_range: Scale
    knots: Floats
    taylor: Floats

    def __call__(self, x: Floats) -> Floats:
        x = self.to_unit_range(x)
        piece = self.knots.searchsorted(x, side="right")
        offset = x - self.knots[np.maximum(piece - 1, 0)]
        constant, slope, square, cube = self.taylor.take(piece, axis=2)
        basis: Floats = constant + offset * (slope + offset * (square + offset * cube))
        return basis


class LocalTime(msgspec.Struct, tag="tz"):
    """Times in microseconds, from UTC to what the clocks of an IANA zone showed."""

    zone: str

    def __call__(self, x: Floats) -> Floats:
        return wall_clock(self.zone, x)


Transform = Scale | Polynomial | Spline | LocalTime

# By the spelling of the call, such as `scale(log(x))`. A `LocalTime` is under `ZONE`, and serves every call.
ZONE = "tz"
TransformState = dict[str, Transform]


def natural_spline(to_unit_range: Scale, interior: Floats) -> Spline:
    """The cubic B-splines on these knots in (−1, 1), less the first, mixed so that f″ = 0 at both ends."""
    from scipy.interpolate import BSpline

    all_knots = np.concatenate([[-1.0] * 4, interior, [1.0] * 4])
    b_splines = np.eye(len(all_knots) - 4)[:, 1:]
    curvature = BSpline(all_knots, b_splines, 3)([-1.0, 1.0], nu=2)
    straight_ended = np.linalg.qr(curvature.T, mode="complete").Q[:, 2:]
    basis = BSpline(all_knots, b_splines @ straight_ended, 3)

    knots = np.unique(all_knots)
    starts = np.concatenate([knots[:1], knots])
    taylor = np.array([basis(starts, nu=order).T / factorial for order, factorial in enumerate((1, 1, 2, 6))])
    taylor[2:, :, [0, -1]] = 0
    return Spline(to_unit_range, knots, taylor)
