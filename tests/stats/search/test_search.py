"""The search for a formula, on made-up tables whose truth is known."""

import json
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from app.columns import OFFSETS, take
from app.errors import Invalid
from app.schemas.fits import FitRequest
from app.stats.design.chunks import FrameRows
from app.stats.search import candidates
from app.stats.search.search import search
from tests.stats.tables import SETTINGS, fields_of, fitted, scored, table, warnings


def searched(frame, target="y", progress=lambda _: None, fields=None, **options):
    options = FitRequest(name="m", dataset="d", target=target, **options).options()
    model = search(options, fields or fields_of(frame), FrameRows(frame, 500), SETTINGS, progress)
    json.dumps(model.describe(), allow_nan=False)
    return model


def mspe(model, frame):
    return np.mean((scored(model, frame).prediction - frame["y"].values) ** 2)


def terms(model):
    return [each["term"] for each in model.describe()["importance"]]


def shops(seed, n):
    """The noise has a variance of 0.25."""
    rng = np.random.default_rng(seed)
    (a, b, junk), shop = rng.uniform(-2, 2, (3, n)), rng.integers(0, 10, n)
    y = 2 * np.sin(2 * a) + a * b / 2 + np.cos(shop) + rng.normal(0, 0.5, n)
    return {"a": a, "b": b, "junk": junk, "shop": [f"s{each}" for each in shop], "y": y}


def test_it_finds_the_shape_and_its_formula_fits_the_same_again():
    frame, later = table(**shops(0, 700)), table(**shops(1, 3000))
    model = searched(frame)
    report = model.describe()
    assert terms(model)[:3] == ["s(a)", "s(shop)", "s(a, b)"] or terms(model)[:3] == ["s(a)", "s(a, b)", "s(shop)"]
    assert mspe(model, later) < 0.3 and model.expected_mspe == approx(mspe(model, later), rel=0.15)
    assert (report["missing"], report["unseen"], report["interval"]) == ("learn", "pool", "conformal")
    again = fitted(report["formula"], frame, family=report["family"], missing="learn", unseen="pool")
    assert scored(again, later).prediction == approx(scored(model, later).prediction, abs=1e-4)


def test_a_seed_decides_the_result_and_progress_rises_and_can_cancel():
    frame, shares = table(**shops(2, 200)), []
    assert searched(frame, progress=shares.append).to_bytes() == searched(frame).to_bytes()
    assert shares == sorted(shares) and 0 < shares[0] < 0.1 < 0.8 < shares[-1] < 1

    def cancel(share):
        if share > 0.2:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        searched(frame, progress=cancel)


def test_pure_noise_promises_nothing():
    promises, simple = [], 0
    for seed in range(8):
        values = np.random.default_rng(seed).normal(size=(21, 200))
        model = searched(table(y=values[0], **{f"x{at}": values[at] for at in range(1, 21)}))
        promises.append(model.expected_mspe / values[0].var())
        simple += model.describe()["formula"] == "y ~ 1" and "no_better_than_mean" in warnings(model)
    assert min(promises) > 0.95 and simple >= 7


def test_what_cannot_be_used_is_named_and_so_is_a_leak():
    columns, n = shops(3, 200), 200
    frame = table(
        **columns,
        order=[f"o-{row}" for row in range(n)],
        row=np.arange(n),
        customer_id=np.random.default_rng(0).permutation(10**5)[:n],
        note=[f"left at the door of number {row}" for row in range(n)],
        country=["NO"] * n,
        empty=np.full(n, np.nan),
        tax=np.exp(columns["y"]),
    )
    model = searched(frame)
    assert {each["column"]: each["reason"] for each in model.describe()["left_out"]} == {
        **dict.fromkeys(("order", "row", "customer_id"), "identifier"),
        "note": "free_text",
        "country": "constant",
        "empty": "constant",
    }
    assert "tax" in warnings(model)["possible_leak"]
    without = searched(frame, exclude=["TAX"])
    assert not warnings(without) and "tax" not in without.describe()["formula"]


def test_the_family_follows_the_target():
    rng = np.random.default_rng(4)
    a, b = rng.normal(size=(2, 400))
    mean = np.exp(a + b / 2)
    targets = {
        "poisson": rng.poisson(mean),
        "tweedie": rng.gamma(30, 40 * mean),
        "logistic": np.where(mean > 2 * rng.random(400), "yes", "no"),
    }
    for family, y in (targets | {"linear": a + b + rng.normal(size=400)}).items():
        assert searched(table(a=a, b=b, y=y)).describe()["family"] == family
    assert searched(table(a=a, b=b, y=targets["tweedie"]), family="gamma").describe()["family"] == "gamma"


@pytest.mark.parametrize("order", ["row", "day"])
def test_a_rare_label_is_not_lost_in_the_sample(order, monkeypatch):
    monkeypatch.setattr(candidates, "_SAMPLE_ROWS", 1000)
    rng, n = np.random.default_rng(8), 100_000
    a, junk = rng.normal(size=(2, n))
    chance = 1 / (1 + np.exp(7.5 - 1.5 * np.abs(a)))
    frame = table(a=a, junk=junk, y=rng.random(n) < chance, **{order: np.arange(n) // 1000})
    predictions = scored(searched(frame), frame).prediction
    assert np.mean((predictions - chance) ** 2) < 0.2 * chance.var()


def days(seed, trend):
    """Sixty days of hours. Each day has its own weather, and the afternoon is busier."""
    rng, hours = np.random.default_rng(seed), np.arange(60 * 24)
    y = 2 * np.sin(hours * np.pi / 12) + rng.normal(0, 1.5, 60).repeat(24) + trend * hours / 24 + rng.normal(size=1440)
    return table(at=np.datetime64("2026-01-01T00") + hours, x=rng.normal(size=1440), y=y)


def test_in_time_order_a_curve_in_time_must_earn_its_place():
    traced = 0
    for seed in range(4):
        model = searched(days(seed, 0))
        assert model.describe()["validation"] == "forward" and terms(model)[0] == "s(hour(at))"
        assert model.expected_mspe > 1.8  # A curve through the days' weather would promise about 1.
        traced += "s(at)" in terms(model)
    assert traced <= 1
    assert "s(at)" in terms(searched(take(days(0, 0.3), np.arange(1440)[::-1])))
    assert searched(take(days(0, 0), np.random.default_rng(0).permutation(400))).describe()["validation"] == "random"


def test_times_of_an_unknown_zone_are_not_taken_apart():
    frame = take(days(0, 0), slice(300))
    fields = [replace(field, zone=OFFSETS) if field.name == "at" else field for field in fields_of(frame)]
    assert "`tz`" in warnings(searched(frame, fields=fields))["unknown_time_zone"]
    assert "s(hour(at))" in terms(searched(frame, fields=fields, tz="Europe/Oslo"))


def test_clusters_stay_whole_when_the_search_is_judged():
    """Each patient's rows share their inputs and most of their noise, so folds that split them promise too much."""
    rng = np.random.default_rng(5)
    x, z, own = rng.normal(size=(3, 60)).repeat(8, axis=1)
    frame = table(x=x, z=z, patient=np.arange(60).repeat(8), y=2 * x + own + rng.normal(0, 0.1, 480))
    model = searched(frame, cluster="patient")
    assert model.expected_mspe > 0.7 and "patient" not in model.describe()["formula"]


def test_held_out_rows_take_no_part():
    columns = shops(6, 500)
    columns["y"][400:] += 10
    model = searched(table(**columns), test_fraction=0.2, split="last")
    assert model.describe()["fit"]["rows_used"] == 400 and model.expected_mspe == approx(100, rel=0.1)


@pytest.mark.parametrize("n", [10, 11, 30])
@pytest.mark.parametrize("target", ["y", "won", "count"])
@pytest.mark.parametrize("order", ["x", "day"])
def test_few_rows_give_a_simple_model_and_a_word_on_it(n, target, order):
    columns = shops(7, n) | {order: np.arange(n) / 2, "won": np.arange(n) == 3, "count": (np.arange(n) == 4) * 2}
    model = searched(table(**columns), target)
    assert len(terms(model)) <= n / 4 and "too_few_rows" in warnings(model)
    assert np.isfinite(scored(model, table(**columns)).prediction).all()


@pytest.mark.parametrize(
    ("y", "options", "mention"),
    [
        (np.full(50, 7), {}, "constant"),
        (np.arange(50) + 1000, {}, "an id"),
        (np.resize(["a", "b", "c"], 50), {}, "labels"),
        (np.where(np.arange(50) < 9, np.arange(50) / 2, np.nan), {}, "at least 10 rows"),
        (np.arange(50) % 7 - 1, {"family": "poisson"}, "-1"),
        (np.arange(50) % 7, {"family": "gamma"}, "above 0"),
        (np.arange(50) / 7, {"exclude": ["xx"]}, "`exclude`"),
        (np.arange(50) / 7, {"target": "yy"}, "Did you mean y"),
    ],
)
def test_a_target_that_cannot_be_searched_is_refused(y, options, mention):
    with pytest.raises(Invalid) as caught:
        searched(table(x=np.arange(50) % 5, y=y), **options)
    assert mention in caught.value.detail
