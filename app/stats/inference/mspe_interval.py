"""The confidence interval of a mean of squared errors, which are skewed to the right and may be dependent."""

import numpy as np

from app.columns import Floats
from app.stats.inference.dependence import Dependence
from app.stats.numerics.moments import mean, variation

# A sample's skewness falls short of its population's most when the sample has missed the tail, which is also when
# its mean is too low.
_SKEW_ALLOWANCE = 1.25
# Past this, Hall's transformation would narrow the interval again.
_MAX_SKEW_TERM = 0.25


def mspe_bounds(moments: Floats, found: Dependence, cubes: Floats | None) -> tuple[Floats, Floats]:
    """MSPE × exp(± t × se / MSPE), which is Student's interval on the log scale.

    That allows for the skew of normal errors' squares. Where errors are dependent, or their tails heavier than normal
    ones, the upper bound is at least that of Hall's (1992) transformation of t. `cubes` sums the squares' cubes.
    """
    n, mspe, error, t = moments[:, 0], mean(moments), found.standard_error(moments), found.quantile()
    factor = np.exp(t * error / np.where(mspe > 0, mspe, 1))
    if cubes is None:
        return mspe / factor, mspe * factor
    variance = variation(moments) / n
    # The kurtosis of normal errors is 3, with the standard error √(24 / n).
    heavy_tailed = 1 + variance / mspe**2 > 3 + 2.5 * np.sqrt(24 / n)
    skewness = (cubes / n - 3 * mspe * variance - mspe**3) / variance**1.5
    # T + aT² + a²T³ / 3 + a / 2 is nearly symmetric, for a = skewness / 3√n. Set it to −t, and solve for −T.
    a = np.minimum(_SKEW_ALLOWANCE * skewness / 3 * np.sqrt(found.inflation / n), _MAX_SKEW_TERM)
    upper = mspe + error * (1 - np.cbrt(1 - 3 * a * (t + a / 2))) / a
    applies = (heavy_tailed | (found.inflation > 1)) & (a > 0)
    return mspe / factor, np.where(applies, np.maximum(upper, mspe * factor), mspe * factor)
