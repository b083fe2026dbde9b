"""What lets a late actual be taken in without reading every row again."""

import numpy as np
from scipy.signal import lfilter
from scipy.stats import mannwhitneyu

from app.stats.families import FAMILIES
from app.stats.monitoring.auc import auc_of_labelled, labelled_scores
from app.stats.monitoring.error_drift import Detector
from app.stats.monitoring.reference import reference_of


def test_a_long_stream_of_dependent_errors_forgets_its_first_and_may_be_cut_anywhere():
    rng = np.random.default_rng(0)
    errors, times = lfilter([1], [1, -0.6], rng.normal(size=205_000)), np.arange(205_000)
    start = Detector.start(reference_of(FAMILIES["linear"], errors[:5_000]))
    errors, times = errors[5_000:], times[5_000:]
    whole, without_first = start.advance(errors, times)[0], start.advance(errors[1:], times[1:])[0]
    assert max(whole.times) > 2
    assert whole.seen == without_first.seen + 1
    assert (whole.state(), whole.window_state()) == (without_first.state(), without_first.window_state())

    cut = start
    for part in np.split(np.arange(len(errors)), np.sort(rng.integers(0, len(errors), 9))):
        cut = cut.advance(errors[part], times[part])[0]
    assert cut == whole


def test_the_auc_of_labelled_scores_is_mann_and_whitneys():
    rng = np.random.default_rng(0)
    for digits in (0, 1, 3, 15):
        chance = np.append(rng.random(500).round(digits), [0.0, -0.0, 1.0, 5e-324])
        actual = 1.0 * (rng.random(len(chance)) < 0.2 + 0.6 * chance)
        positive, negative = chance[actual == 1], chance[actual == 0]
        expected = mannwhitneyu(positive, negative).statistic / (len(positive) * len(negative))
        assert auc_of_labelled(np.array_split(labelled_scores(actual, chance), 3)) == expected
    assert np.isnan(auc_of_labelled([labelled_scores(np.ones(3), np.full(3, 0.5))]))
