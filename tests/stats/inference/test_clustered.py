import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx
from scipy import stats

from app.columns import take
from app.stats.inference import clustered
from app.stats.models.model import Model
from tests.stats.selection.test_cross_validation import FarRows, compared, runs
from tests.stats.tables import SETTINGS, FitOptions, fields_of, fit, fit_error, fitted, scored, table, values, warnings


def shops(n=600, count=23):
    """Rows of one shop, scattered over the table, share a part of their input and of their error."""
    rng = np.random.default_rng(0)
    shop, (level, shock) = rng.integers(0, count, n), rng.normal(size=(2, count))
    x = level[shop] + rng.normal(size=n)
    y = x + shock[shop] + rng.normal(size=n)
    kind, w = rng.integers(0, 70, n), rng.uniform(0.5, 2, n)
    return {"x": x + 50, "z": rng.normal(size=n), "y": y, "won": 1.0 * (y > 0), "w": w, "kind": kind, "shop": shop}


@pytest.mark.parametrize(
    ("formula", "theirs", "options"),
    [
        ("y ~ x + z", smf.ols, {}),
        ("y ~ x + z", smf.wls, {"weights": "w"}),
        ("y ~ C(kind) + x", smf.ols, {}),
        ("won ~ x + z", lambda *given: smf.glm(*given, family=sm.families.Binomial()), {}),
    ],
)
def test_standard_errors_agree_with_statsmodels(formula, theirs, options):
    data = shops()
    weights = {"weights": data["w"]} if options else {}
    expected = theirs(formula, pd.DataFrame(data), **weights).fit(
        cov_type="cluster", cov_kwds={"groups": data["shop"]}, use_t=True
    )
    model = fitted(formula, table(**data), 97, cluster="SHOP", **options)
    assert values(model, "std_error") == approx(expected.bse.tolist(), rel=1e-5)
    assert values(model, "lower") == approx(expected.conf_int()[0].tolist(), rel=1e-5)
    assert values(model, "p_value") == approx(expected.pvalues.tolist(), rel=1e-3)
    report = model.describe()["fit"]
    assert report["clusters"] == 23
    if "kind" in formula:
        assert report["p_value"] is None
    else:
        assert report["p_value"] == approx(expected.f_test("x = z = 0").pvalue, rel=1e-3)


@pytest.mark.parametrize(("formula", "family"), [("y ~ x", sm.families.Gaussian), ("won ~ x", sm.families.Binomial)])
def test_confidence_bounds_allow_for_clusters(formula, family):
    data, new = shops(), np.array([47.0, 50, 53])
    theirs = smf.glm(formula, pd.DataFrame(data), family=family())
    theirs = theirs.fit(cov_type="cluster", cov_kwds={"groups": data["shop"]})
    x = np.column_stack([np.ones(3), new])
    margins = stats.t.ppf(0.95, 22) * np.sqrt(np.diag(x @ theirs.cov_params().to_numpy() @ x.T))
    expected = family().link.inverse((x @ theirs.params.to_numpy())[:, None] + np.outer(margins, [-1, 1]))
    model = Model.from_bytes(fitted(formula, table(**data), cluster="shop").to_bytes())
    scores = scored(model, table(x=new), level=0.9, include=["confidence"])
    assert scores.confidence == approx(expected, rel=1e-5)
    if formula.startswith("won"):
        assert np.column_stack([scores.lower, scores.upper]) == approx(expected, rel=1e-5)


@pytest.mark.parametrize("formula", ["y ~ C(shop)", "y ~ C(kind) + C(shop)"])
def test_clusters_never_narrow_confidence_bounds(formula):
    frame = table(**shops())
    usual, by_shop = (
        np.diff(scored(fitted(formula, frame, **options), frame, include=["confidence"]).confidence)
        for options in ({}, {"cluster": "shop"})
    )
    assert (by_shop >= usual * (1 - 1e-9)).all()


def test_more_passes_text_keys_and_distant_workers_give_the_same(monkeypatch):
    data = shops()
    expected = values(fitted("y ~ x + z", table(**data), cluster="shop"), "std_error")
    monkeypatch.setattr(clustered, "_MAX_CELLS", 15)
    frame = table(**data | {"shop": [f"s{shop}" for shop in data["shop"]]})
    far = fit(FitOptions(formula="y ~ x + z", cluster="shop"), fields_of(frame), FarRows(frame, 97), SETTINGS)
    assert values(far, "std_error") == approx(expected)


def test_a_row_without_a_cluster_is_one_of_its_own():
    data = shops()
    model = fitted("y ~ x", table(**data | {"shop": np.full(600, None)}), 97, cluster="shop")
    assert values(model, "std_error") == approx(smf.ols("y ~ x", pd.DataFrame(data)).fit(cov_type="HC1").bse.tolist())


@pytest.mark.parametrize("split", ["random", "last"])
def test_a_split_keeps_clusters_whole_and_its_test_counts_them(split):
    data = shops()
    model = fitted("y ~ x", table(**data), 97, cluster="shop", test_fraction=0.25, split=split)
    stored = Model.from_bytes(model.to_bytes()).split
    held = np.concatenate([stored.held_out(0, 13), stored.held_out(13, 587)])
    assert not set(data["shop"][held]) & set(data["shop"][~held])
    test = model.describe()["test"]
    assert test["n"] == held.sum() == approx(150, abs=15) and test["effective_n"] < 100
    assert values(model) == approx(values(fitted("y ~ x", take(table(**data), ~held))))


def test_folds_keep_clusters_whole():
    data = shops(count=6)
    frame, errors = table(**data), np.empty(600)
    for shop in range(6):
        own = data["shop"] == shop
        errors[own] = data["y"][own] - scored(fitted("y ~ x", take(frame, ~own)), take(frame, own)).prediction
    (ranked,) = compared(["y ~ x"], frame, 10, cluster="shop").ranking()
    assert ranked["metrics"]["mspe"] == approx(np.mean(errors**2))


def test_a_cluster_column_must_exist_and_vary():
    frame = table(**shops() | {"shop": np.ones(600)})
    assert fit_error("y ~ x", frame, cluster="shops").code == "unknown_column"
    assert "two clusters" in fit_error("y ~ x", frame, cluster="shop").detail


def test_adjusted_intervals_cover_when_errors_come_in_runs():
    rng, usual, adjusted = np.random.default_rng(1), 0, 0
    for _ in range(100):
        x = runs(rng, 1000)
        model = fitted("y ~ x", table(x=x, y=2 * x + runs(rng, 1000)))
        slope = model.describe()["coefficients"][1]
        assert "dependent_errors" in warnings(model)
        usual += slope["lower"] < 2 < slope["upper"]
        adjusted += slope["adjusted"]["lower"] < 2 < slope["adjusted"]["upper"]
    assert usual < 60 and adjusted >= 88


@pytest.mark.parametrize(("family", "power"), [("poisson", 1), ("gamma", 2)])
def test_clustered_errors_of_a_log_link_are_the_sandwich_of_the_expected_information(family, power):
    data = shops()
    data["y"] = np.ceil(np.exp(data["y"] / 3))
    theirs = smf.glm("y ~ x", pd.DataFrame(data), family=sm.families.Tweedie(var_power=power))
    theirs = theirs.fit()
    x = np.column_stack([np.ones(600), data["x"]])
    # statsmodels' sandwich takes the observed information, and R's the expected one, which is built here.
    bread = np.linalg.inv(x.T @ (x * theirs.mu[:, None] ** (2 - power)))
    scores = pd.DataFrame(x * ((data["y"] - theirs.mu) * theirs.mu ** (1 - power))[:, None]).groupby(data["shop"]).sum()
    expected = np.sqrt(np.diag(bread @ (scores.T @ scores).to_numpy() @ bread) * 23 / 22 * 599 / 598)
    assert values(fitted("y ~ x", table(**data), family=family, cluster="shop"), "std_error") == approx(expected, 1e-5)


def test_the_expected_error_leaves_out_whole_clusters_or_stretches():
    def without_each(formula, frame, groups):
        errors = [
            frame["y"].values[own] - scored(fitted(formula, take(frame, ~own)), take(frame, own)).prediction
            for own in (groups == group for group in np.unique(groups))
        ]
        return np.mean(np.concatenate(errors) ** 2)

    data = shops(count=6)
    frame = table(**data)
    assert fitted("y ~ x", frame, 97, cluster="shop").expected_mspe == approx(
        without_each("y ~ x", frame, data["shop"])
    )

    rng, t = np.random.default_rng(2), np.arange(1000)
    x = runs(rng, 1000)
    frame = table(x=x, z=np.sin(t / 100), y=x + runs(rng, 1000))
    model = fitted("y ~ x + z", frame, 97)
    assert model.expected_mspe == approx(without_each("y ~ x + z", frame, t // 50))
    assert model.expected_mspe > model.describe()["fit"]["loo_mspe"]
    penalised = fitted("y ~ x + z", frame, penalty="ridge", strength=1e-9)
    assert penalised.expected_mspe == approx(model.expected_mspe, 1e-4) and "dependent_errors" in warnings(penalised)


@pytest.mark.parametrize("strength", [0.01, 0.05])
def test_a_lasso_unlearns_the_level_of_a_cluster_that_is_left_out(strength):
    frame, options = table(**shops()), {"cluster": "shop", "penalty": "lasso", "strength": strength, "unseen": "pool"}
    (ranked,) = compared(["y ~ x + C(shop)"], frame, 23, **options).ranking()
    assert fitted("y ~ x + C(shop)", frame, **options).expected_mspe == approx(ranked["metrics"]["mspe"], rel=0.2)
