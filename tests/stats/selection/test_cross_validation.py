import pickle

import numpy as np
import pytest
from pytest import approx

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

    def map(self, function, columns):
        FarRows.passes += 1
        return (pickle.loads(pickle.dumps(part)) for part in super().map(pickle.loads(pickle.dumps(function)), columns))


def compared(formulas, frame, folds, rows=FrameRows, **options):
    candidates = [FitOptions(formula=formula, **options) for formula in formulas]
    return cross_validate(candidates, fields_of(frame), rows(frame, 30_000), folds, 3, SETTINGS)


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
def test_cross_validation_equals_a_fit_without_each_fold(formula, n, options):
    frame, folds = table(**world(1, n)), Folds(n, 4, 3).of(np.arange(n))
    predictions = np.empty(n)
    for fold in range(4):
        model = fitted(formula, take(frame, folds != fold), **options)
        predictions[folds == fold] = scored(model, take(frame, folds == fold)).prediction
    (ranked,) = compared([formula], frame, 4, **options).ranking()
    assert ranked["metrics"]["mspe"] == approx(
        np.mean((frame[model.outcome.column.name].values - predictions) ** 2), 1e-9
    )


def test_a_fold_for_each_row_is_leave_one_out():
    frame = table(**world(2))
    (ranked,) = compared(["y ~ x + a"], frame, 120).ranking()
    assert ranked["metrics"]["mspe"] == approx(fitted("y ~ x + a", frame).describe()["fit"]["loo_mspe"])


@pytest.mark.parametrize("rare", ["a", "s"])
def test_a_row_that_one_formula_cannot_score_is_skipped_for_all(rare):
    data = world(3)
    data["a"][0], data["z"][1] = rare, np.nan
    comparison = compared(["y ~ a", "y ~ x + z"], table(**data), 5)
    assert (comparison.n, comparison.skipped) == (118, 2)
    assert [ranked["candidate"] for ranked in comparison.ranking()] == ["y ~ x + z", "y ~ a"]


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
