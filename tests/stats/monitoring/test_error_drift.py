import pickle

import msgspec
import numpy as np
import pytest

from app.stats.families import FAMILIES
from app.stats.families.gaussian import Gaussian
from app.stats.monitoring.cusum import capped_cusum, cusum
from app.stats.monitoring.error_drift import Detector
from app.stats.monitoring.reference import Reference, reference_of
from benchmarks.alarm import HARD_WORLDS, WORLDS, false_alarm_share, flips_in, median_clearing, median_delay


def detector_for(errors, family=FAMILIES["linear"], **options):
    return Detector.start(reference_of(family, np.asarray(errors, float), **options))


def coming_and_going(seed):
    rng = np.random.default_rng(seed)
    spread = np.repeat([1, 2, 1, 1.3, 1, 5, 1], [9000, 500, 7000, 9000, 8000, 37, 3000])
    return detector_for(rng.normal(size=1000)), spread * rng.normal(size=len(spread))


@pytest.mark.parametrize("name", WORLDS)
def test_the_alarm_is_rare_when_steady_prompt_when_not_and_clears_again(name):
    flips = [flips_in(WORLDS[name], seed) for seed in range(300)]
    raised = [indices[::2] for indices in flips]
    assert false_alarm_share(raised) <= 0.01
    assert median_delay(raised) <= (250 if WORLDS[name].family == Gaussian() else 600)
    assert median_clearing(flips) <= 1000


@pytest.mark.parametrize("rows", [10, 100, 10_000])
@pytest.mark.parametrize("name", ["Skewed: lognormal", "Logistic, 10% positive"])
def test_references_small_and_large_do_not_cry_wolf(name, rows):
    assert false_alarm_share([flips_in(WORLDS[name], seed, rows) for seed in range(200)]) <= 0.02


def test_a_large_reference_sees_a_rare_labels_errors_double():
    flips = [flips_in(HARD_WORLDS["Logistic, 2% positive"], seed, 30_000) for seed in range(30)]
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
