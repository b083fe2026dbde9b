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
    all_knots = np.concatenate([[-1.0] * 4, interior, [1.0] * 4])
    knots = np.unique(all_knots)
    b_splines = _cubic_b_splines(all_knots, np.concatenate([knots[:1], knots]))[:, 1:]
    straight_ended = np.linalg.qr(b_splines[2][:, [0, -1]], mode="complete").Q[:, 2:]
    taylor = straight_ended.T @ b_splines
    taylor[2:, :, [0, -1]] = 0
    return Spline(to_unit_range, knots, taylor)


def _cubic_b_splines(knots: Floats, points: Floats) -> Floats:
    """Taylor coefficients by power, spline and point: the Cox-de Boor recursion, on polynomials.

    SciPy's B-splines would take a tenth of a second and 17 MB to import.
    """
    taylor = np.zeros((4, len(knots) - 1, len(points)))
    taylor[0, np.minimum(knots.searchsorted(points, "right") - 1, len(knots) - 5), np.arange(len(points))] = 1
    for degree in (1, 2, 3):
        low, high = knots[:-degree, None], knots[degree:, None]
        scaled = taylor / np.where(high > low, high - low, np.inf)
        rising, falling = (points - low) * scaled, (high - points) * scaled
        rising[1:] += scaled[:-1]
        falling[1:] -= scaled[:-1]
        taylor = rising[:, :-1] + falling[:, 1:]
    return taylor
