import numpy as np
import pytest

from app.columns import take
from tests.stats.tables import fitted, scored, table

NOISES = {
    "grows with the prediction": lambda rng, x, z: x * rng.normal(size=len(x)),
    "grows with an input of no effect": lambda rng, x, z: np.exp(z / 5) * rng.normal(size=len(x)),
    "changes its skew": lambda rng, x, z: np.sign(x - 5.5) * (rng.exponential(size=len(x)) - 1),
    "has heavy tails": lambda rng, x, z: np.sqrt(x) * rng.standard_t(2.5, len(x)),
}


def intervals(noise, seed, n, **options):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(1, 10, (2, n + 20_000))
    y = 3 * x + noise(rng, x, z)
    frame = table(x=x, z=z, y=y)
    model = fitted("y ~ x + z", take(frame, slice(n)), **options)
    scores = scored(model, take(frame, slice(n, None)), interval="conformal")
    return x[n:], z[n:], (scores.lower <= y[n:]) & (y[n:] <= scores.upper), scores.upper - scores.lower


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("options", [{}, {"test_fraction": 0.5}, {"penalty": "ridge"}])
def test_intervals_cover_in_every_third_of_each_input(noise, options):
    x, z, inside, _ = intervals(NOISES[noise], 0, 8000, **options)
    for along in x, z:
        assert all(0.925 < third.mean() < 0.975 for third in np.array_split(inside[np.argsort(along)], 3))


@pytest.mark.parametrize("n", [60, 500, 5000])
def test_even_errors_nearly_always_get_even_intervals(n):
    widths = [intervals(lambda rng, x, z: rng.normal(size=len(x)), seed, n)[3] for seed in range(10)]
    assert sum(np.ptp(each) < 1e-9 for each in widths) >= 8
