import pickle

import numpy as np
import pytest
from pytest import approx
from scipy.signal import lfilter

from app.columns import take
from app.errors import Invalid
from app.schemas.fits import FitOptions
from app.stats.design.chunks import FrameRows
from app.stats.design.split import Split, shuffled
from app.stats.models.fitting import fit
from app.stats.selection.cross_validation import cross_validate
from app.stats.selection.folds import Folds
from tests.stats.tables import SETTINGS, fields_of, fitted, scored, table, values, world


class FarRows(FrameRows):
    """Sends each function and result through pickle, as a cluster does, and counts its passes."""

    passes = 0

    def map(self, function, columns, threaded=False):
        FarRows.passes += 1
        return (pickle.loads(pickle.dumps(part)) for part in super().map(pickle.loads(pickle.dumps(function)), columns))


def runs(rng, n):
    """AR(1) errors of variance 1."""
    return lfilter([np.sqrt(1 - 0.81)], [1, -0.9], rng.normal(size=n + 200))[200:]


def compared(formulas, frame, folds, rows=FrameRows, split=None, **options):
    return validated(formulas, frame, folds, rows, split, **options).comparison


def validated(formulas, frame, folds=10, rows=FrameRows, split=None, **options):
    candidates = [FitOptions(formula=formula, **options) for formula in formulas]
    return cross_validate(candidates, fields_of(frame), rows(frame, 30_000), folds, 3, SETTINGS, split)


@pytest.mark.parametrize("rows", [1, 7, 256, 257, 5000, 2**20 + 1])
def test_a_split_holds_out_exactly_its_share_in_any_chunks(rows):
    split = Split(rows, round(0.3 * rows), seed=5)
    whole, cut = split.held_out(0, rows + 9), rows // 3
    assert whole.sum() == split.held and not whole[rows:].any()
    assert np.array_equal(whole[cut:], split.held_out(cut, rows + 9 - cut))


def test_every_row_and_pair_of_neighbours_is_held_out_equally_often():
    masks = np.array([Split(20, 5, seed).held_out(0, 20) for seed in range(1000)])
    assert masks.mean(axis=0) == approx(0.25, abs=0.05)
    assert (masks[:, 1:] & masks[:, :-1]).mean() == approx(5 / 20 * 4 / 19, abs=0.006)


def test_the_shuffle_that_stored_models_rely_on_does_not_change():
    assert shuffled(np.arange(5), 1000, 7).tolist() == [58, 835, 633, 761, 753]


def test_the_test_metrics_are_those_of_the_held_out_rows():
    data = world(0)
    data["a"][-1], data["x"][-2] = "s", np.nan
    model = fitted("y ~ x + a", table(**data), 25, test_fraction=0.25, split="last")
    alone = fitted("y ~ x + a", take(table(**data), slice(90)))
    errors = (data["y"] - scored(alone, table(**data)).prediction)[90:-2]
    report = model.describe()
    assert (report["fit"]["rows_used"], report["test"]["n"], report["fit"]["rows_dropped"]) == (90, 28, 2)
    assert report["expected_mspe"] == report["test"]["mspe"] == approx(np.mean(errors**2))
    assert report["test"]["baseline_mspe"] == approx(np.mean((data["y"][90:-2] - data["y"][:90].mean()) ** 2))


@pytest.mark.parametrize(
    ("formula", "n", "options"),
    [
        ("y ~ x * a", 120, {"weights": "w"}),
        ("log(w) ~ poly(z, 2)", 120, {}),
        ("won ~ x + b", 120, {}),
        ("y ~ x * a + I(2 * x)", 60_000, {}),
    ],
)
@pytest.mark.parametrize("split", ["random", "blocks", "last"])
def test_cross_validation_equals_a_fit_without_each_fold(formula, n, options, split):
    frame = table(**world(1, n))
    folds = Folds(n, 4, 3).of(np.arange(n)) if split == "random" else np.repeat(range(4), n // 4)
    predictions = np.full(n, np.nan)
    for fold in range(split == "last", 4):
        model = fitted(formula, take(frame, folds < fold if split == "last" else folds != fold), **options)
        predictions[folds == fold] = scored(model, take(frame, folds == fold)).prediction
    (ranked,) = compared([formula], frame, 4, split=split, **options).ranking()
    assert ranked["metrics"]["mspe"] == approx(
        np.nanmean((frame[model.outcome.column.name].values - predictions) ** 2), 1e-9
    )


def test_a_fold_for_each_row_is_leave_one_out():
    frame = table(**world(2))
    (ranked,) = compared(["y ~ x + a"], frame, 120).ranking()
    assert ranked["metrics"]["mspe"] == approx(fitted("y ~ x + a", frame).describe()["fit"]["loo_mspe"])


@pytest.mark.parametrize("rare", ["a", "s"])
def test_only_a_row_that_no_formula_can_score_is_skipped(rare):
    data = world(3)
    data["a"][[0, 2]], data["z"][1:3] = (rare, "t"), np.nan
    comparison = compared(["y ~ a", "y ~ x + z"], table(**data), 5)
    assert (comparison.n, comparison.skipped) == (119, 1)
    ranking = [(ranked["candidate"], ranked["rows_refused"]) for ranked in comparison.ranking()]
    assert ranking == [("y ~ x + z", 1), ("y ~ a", 1)]


def test_a_formula_does_not_win_by_refusing_most_rows():
    data = world(5, 1000)
    data["hint"] = np.where(np.arange(1000) % 5, np.nan, data["y"] + data["w"] / 10)
    best, other = compared(["y ~ hint", "y ~ x + z"], table(**data), 5).ranking()
    assert (best["candidate"], other["rows_refused"]) == ("y ~ x + z", 800)
    assert other["metrics"]["mspe"] == approx(0.8 * data["y"].var(), rel=0.05)


def test_forward_folds_never_score_the_first_fold_or_a_level_before_it_was_seen():
    data = world(6, 100)
    data["a"][[30, 31, 60]] = "s"
    comparison = compared(["y ~ a"], table(**data), 4, split="last")
    assert (comparison.n, comparison.trained_on, comparison.skipped) == (73, 25, 2)


def test_the_default_split_is_blocks_only_where_errors_come_in_runs():
    rng, t = np.random.default_rng(7), np.arange(1000)
    x, formulas = rng.normal(size=1000), ["y ~ x + ns(t, 40)", "y ~ x"]
    in_runs = table(x=x, t=t, y=2 * x + runs(rng, 1000))
    result = validated(formulas, in_runs)
    assert (result.split, result.comparison.ranking()[0]["candidate"]) == ("blocks", "y ~ x")
    assert compared(formulas, in_runs, 10, split="random").ranking()[0]["candidate"] == formulas[0]

    independent = table(x=x, t=t, y=x + rng.normal(size=1000))
    assert validated(formulas, independent).split == "random"
    for order in (np.argsort(independent["y"].values), np.argsort(-independent["y"].values), np.argsort(x)):
        assert validated(["y ~ x"], take(independent, order)).split == "random"


def test_blocks_are_not_chosen_where_they_would_hide_whole_levels():
    rng, store = np.random.default_rng(8), np.arange(1000) // 50
    frame = table(store=store, y=rng.normal(0, 5, 20)[store] + runs(rng, 1000))
    result = validated(["y ~ 1", "y ~ C(store)"], frame)
    assert (result.split, result.comparison.ranking()[0]["candidate"]) == ("random", "y ~ C(store)")


@pytest.mark.parametrize(
    ("formulas", "folds", "words"), [(["y ~ x", "w ~ x"], 5, "one column"), (["y ~ x"], 121, "from 2 to 120")]
)
def test_a_comparison_that_means_nothing_is_refused(formulas, folds, words):
    with pytest.raises(Invalid, match=words):
        compared(formulas, table(**world(0)), folds)


def test_a_large_table_takes_few_passes_and_all_the_work_can_be_sent_away():
    frame = table(**world(4, 260_000))
    for options in (
        FitOptions(formula="y ~ ns(x, 3) + a + z", test_fraction=0.1, robust=True),
        FitOptions(formula="won ~ x + a + z"),
    ):
        far, near = (fit(options, fields_of(frame), rows(frame), SETTINGS) for rows in (FarRows, FrameRows))
        assert values(far) == values(near)
    FarRows.passes = 0
    fit(FitOptions(formula="y ~ x + z + a"), fields_of(frame), FarRows(frame), SETTINGS)
    assert FarRows.passes == 3
    compared(["y ~ x + z + a"], frame, 20, FarRows)
    assert FarRows.passes == 3 + 5
