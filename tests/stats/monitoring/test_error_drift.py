import pickle
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from app.stats.families import FAMILIES
from app.stats.families.gaussian import Gaussian
from app.stats.monitoring.cusum import capped_cusum, cusum
from app.stats.monitoring.error_drift import Detector
from app.stats.monitoring.reference import Reference, reference_of
from benchmarks.alarm import (
    BIASED_WORLDS,
    DEPENDENT_WORLDS,
    HARD_WORLDS,
    SHUFFLED_WORLDS,
    WORLDS,
    false_alarm_share,
    flips_in,
    median_clearing,
    median_delay,
)
from benchmarks.error_streams import autoregressive, lognormal


def detector_for(errors, family=FAMILIES["linear"], **options):
    return Detector.start(reference_of(family, np.asarray(errors, float), **options))


def coming_and_going(seed):
    rng = np.random.default_rng(seed)
    spread = np.repeat([1, 2, 1, 1.3, 1, 5, 1], [9000, 500, 7000, 9000, 8000, 37, 3000])
    return detector_for(rng.normal(size=1000)), spread * rng.normal(size=len(spread))


@pytest.mark.slow
@pytest.mark.parametrize("name", WORLDS)
def test_the_alarm_is_rare_when_steady_prompt_when_not_and_clears_again(name):
    flips = [flips_in(WORLDS[name], seed) for seed in range(300)]
    raised = [indices[::2] for indices in flips]
    assert false_alarm_share(raised) <= 0.01
    assert median_delay(raised) <= (250 if WORLDS[name].family == Gaussian() else 600)
    assert median_clearing(flips) <= 1000


@pytest.mark.parametrize("name", ["AR(1), 0.9", "Runs of 50 share half the variance", "Spells of threefold errors"])
def test_dependent_errors_raise_no_alarm_until_they_double(name):
    raised = [flips_in(DEPENDENT_WORLDS[name], seed)[::2] for seed in range(60)]
    assert false_alarm_share(raised) <= 0.02 and median_delay(raised) <= 1200


@pytest.mark.parametrize("name", list(SHUFFLED_WORLDS)[:2])
def test_live_traffic_shows_the_dependence_that_a_shuffled_reference_hides(name):
    assert false_alarm_share([flips_in(SHUFFLED_WORLDS[name], seed) for seed in range(60)]) <= 0.1


@pytest.mark.parametrize("groups", [1, 40], ids=["by the outcome", "by a category that the model lacks"])
def test_a_sorted_reference_does_not_deafen_the_alarm(groups):
    rng = np.random.default_rng(7)
    effects = rng.normal(size=groups)
    errors = np.repeat(effects - effects.mean(), 4000 // groups) + rng.normal(size=4000)
    reference = errors if groups > 1 else np.sort(errors)
    ((place, _),) = detector_for(reference).advance(np.r_[rng.choice(errors, 2000), 2 * rng.choice(errors, 1000)])[1]
    assert place > 2000


@pytest.mark.parametrize("name", BIASED_WORLDS)
def test_a_bias_is_seen(name):
    raised = [flips_in(BIASED_WORLDS[name], seed)[::2] for seed in range(21)]
    assert false_alarm_share(raised) == 0
    assert median_delay(raised) <= (750 if name.startswith("Normal") else 4000)


@pytest.mark.parametrize(
    ("shift", "spread", "cause"), [(0, 2, "size"), (0.3, 1, "bias"), (-1, 1, "bias"), (9, 1, "bias")]
)
def test_the_cause_is_bias_where_errors_have_moved_to_one_side_however_far(shift, spread, cause):
    for seed in range(10):
        reference, steady, worse = np.random.default_rng(seed).normal(size=(3, 2000))
        assert detector_for(reference).advance(np.r_[steady, shift + spread * worse])[1][0].cause == cause


def test_losing_the_references_bias_is_a_change_only_for_a_model_of_the_median():
    rng = np.random.default_rng(8)
    reference, errors = 0.5 + rng.normal(size=2000), rng.normal(size=5000)
    assert detector_for(reference).advance(errors)[1] == []
    assert detector_for(reference, predicts_mean=False).advance(errors)[1][0].cause == "bias"


def test_skewed_errors_that_shrink_raise_nothing():
    rng = np.random.default_rng(9)
    assert detector_for(lognormal(rng, 2000)).advance(lognormal(rng, 10_000) / 3)[1] == []


@pytest.mark.parametrize("steady", [30, 200, 600])
def test_an_early_change_does_not_pass_for_dependence(steady):
    for seed in range(10):
        reference, errors = np.split(np.random.default_rng(seed).normal(size=100 + steady + 500), [100])
        errors[steady:] += 1.2
        assert detector_for(reference).advance(errors)[0].alarmed


def test_a_lull_does_not_deafen_the_alarm():
    rng = np.random.default_rng(10)
    spread = np.repeat([1, 0.01, 1, 2], [5000, 800, 5000, 150])
    assert detector_for(rng.normal(size=2000)).advance(spread * rng.normal(size=len(spread)))[0].alarmed


def test_cutting_a_dependent_stream_changes_nothing():
    rng, noise = np.random.default_rng(11), autoregressive(0.9)
    start, errors = detector_for(noise(rng, 2000)), np.repeat([1, 3, 1], [3000, 3000, 20_000]) * noise(rng, 26_000)
    whole, transitions = start.advance(errors)
    for part in np.array_split(errors, 333):
        start = start.advance(part)[0]
    assert start == whole and len(transitions) == 2


@pytest.mark.slow
@pytest.mark.parametrize("rows", [10, 100, 10_000])
@pytest.mark.parametrize("name", ["Skewed: lognormal", "Logistic, 10% positive"])
def test_references_small_and_large_do_not_cry_wolf(name, rows):
    assert false_alarm_share([flips_in(replace(WORLDS[name], rows=rows), seed) for seed in range(200)]) <= 0.02


def test_a_large_reference_sees_a_rare_labels_errors_double():
    flips = [flips_in(replace(HARD_WORLDS["Logistic, 2% positive"], rows=30_000), seed) for seed in range(30)]
    assert median_delay([indices[::2] for indices in flips]) <= 2000


@pytest.mark.parametrize(("rows", "growth"), [(10, 50), (30, 5), (100, 2)])
def test_a_small_reference_still_sees_a_large_change(rows, growth):
    rng = np.random.default_rng(0)
    assert detector_for(rng.normal(size=rows)).advance(growth * rng.normal(size=250))[0].alarmed


@pytest.mark.parametrize("length", [1, 2, 7, 1000])
def test_the_cumulative_sums_agree_with_a_plain_loop(length):
    steps, start = np.random.default_rng(length).integers(-30, 31, (3, length)), np.array([[0], [40], [100]])
    for cap, paths in ((np.inf, cusum(start, steps)), (100, capped_cusum(start, steps, 100))):
        for (held,), row, path in zip(start, steps, paths, strict=True):
            assert path.tolist() == [held := min(max(held + step, 0), cap) for step in row]


@pytest.mark.parametrize("seed", range(4))
def test_cutting_the_stream_anywhere_changes_nothing(seed):
    start, errors = coming_and_going(seed)
    whole, expected = start.advance(errors)
    places = [each.place for each in expected]
    cuts = [*np.random.default_rng(seed).integers(0, len(errors), 100), 0, 1, 2, *places, *np.add(places, 1)]
    detector, flips = start, []
    for part in np.split(errors, sorted(cuts)):
        seen = detector.seen
        detector, found = detector.advance(part)
        flips += [(seen + place, cause) for place, cause in found]
    assert len(flips) >= 6
    assert (detector, flips) == (whole, expected)


def test_an_alarm_stands_while_errors_stay_high_and_clears_as_soon_however_long_it_stood():
    rng = np.random.default_rng(1)
    detector, flips = detector_for(rng.normal(size=1000)).advance(1.5 * rng.normal(size=500_000))
    assert len(flips) == 1
    assert np.median([detector.advance(rng.normal(size=5000))[1][0].place for _ in range(21)]) <= 1000


def test_smaller_errors_and_one_wild_error_raise_nothing():
    rng = np.random.default_rng(2)
    detector, errors = detector_for(rng.normal(size=1000)), rng.normal(size=3000)
    assert detector.advance(errors / 3)[1] == []
    errors[[500, 2000]] = 1e300, -np.inf
    assert detector.advance(errors)[1] == []


@pytest.mark.parametrize("unit", [1e-100, 1e-9, 1e100])
def test_the_responses_unit_does_not_matter(unit):
    rng = np.random.default_rng(3)
    reference, errors = rng.normal(size=1000), 1.5 * rng.normal(size=1000)
    (expected,) = detector_for(reference).advance(errors)[1]
    assert detector_for(unit * reference, scale=unit).advance(unit * errors)[1] == [expected]


@pytest.mark.parametrize("scale", [1.0, 1e9])
def test_an_exact_fit_takes_rounding_for_no_error_and_any_real_error_for_a_change(scale):
    noise = scale * np.random.default_rng(4).normal(size=5000)
    detector = detector_for(np.zeros(50), scale=scale)
    assert detector.advance(1e-15 * noise)[1] == []
    assert detector.advance(1e-6 * noise[:20])[0].alarmed


def test_errors_of_a_few_fixed_sizes_are_steady_until_they_grow():
    rng = np.random.default_rng(5)
    detector, errors = detector_for(rng.choice([-1, 1], 1000)), rng.choice([-1, 1], 10_000)
    assert detector.advance(errors * (1 + 1e-12))[1] == []
    assert detector.advance(1.5 * errors[:250])[0].alarmed


def test_too_few_errors_give_no_reference():
    assert reference_of(Gaussian(), np.arange(9.0)) is None
    assert reference_of(Gaussian(), np.r_[np.arange(9.0), np.nan, np.inf]) is None


def test_a_reference_and_a_checkpoint_come_back_from_storage_the_same():
    start, errors = coming_and_going(6)
    detector, _ = start.advance(errors[:9400])
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(start.reference), type=Reference) == start.reference
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(detector), type=Detector) == detector
    assert pickle.loads(pickle.dumps(detector)) == detector
