"""Looking fingerprints up, by each of the ways that their numbers choose."""

import numpy as np
import pytest

from app.stats.monitoring.fingerprints import is_in_sorted


@pytest.mark.parametrize("asked", [10, 5000])
@pytest.mark.parametrize("count", [0, 1, 3000, 50_000])
def test_just_the_known_are_found_though_others_share_their_low_bits(asked, count):
    rng = np.random.default_rng(count)
    known = np.sort(rng.integers(0, 2**64, count, np.uint64))
    pool = np.concatenate([known, known ^ np.uint64(2**63), rng.integers(0, 2**64, count + 1, np.uint64)])
    hashed, members = rng.choice(pool, asked), set(known.tolist())
    assert is_in_sorted(hashed, known).tolist() == [each in members for each in hashed.tolist()]
