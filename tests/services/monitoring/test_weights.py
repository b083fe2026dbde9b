import numpy as np
import pytest
from pytest import approx
from scipy import stats

from tests.services.monitoring.test_performance import moments
from tests.support.server import problem, table


def test_periods_and_segments_combine_across_partitions(api):
    name, count = api.line(0), 17_000
    minutes, stores, y = np.arange(count) // 5, np.array(["b", "a", None])[np.arange(count) % 3], np.arange(count) % 7
    api.settle(name, table(x=[0] * count, store=stores.tolist(), at=moments(minutes)), y.tolist(), time_column="at")
    days = [group["key"] for group in api.performance(name, every="day")["groups"]]
    groups = api.performance(name, every="day", by="STORE")["groups"]
    assert [(each["key"], each["segment"]) for each in groups] == [(day, s) for day in days for s in ("a", "b", None)]
    for group in groups:
        place = days.index(group["key"])
        window = {"since": days[place]} | ({"until": days[place + 1]} if place + 1 < len(days) else {})
        (alone,) = [g for g in api.performance(name, by="store", **window)["groups"] if g["key"] == group["segment"]]
        assert (group["predictions"], group["metrics"]["mspe"]) == (
            alone["predictions"],
            approx(alone["metrics"]["mspe"]),
        )
    assert {group["segment"] for group in api.performance(name, every="day", by="version")["groups"]} == {1}
    problem(api.get(f"/v1/models/{name}/performance?every=day&by=shop"), 422, "unknown_column", "store")


@pytest.mark.parametrize("family", ["linear", "logistic"])
def test_a_whole_weight_gives_the_means_of_that_many_copies(api, family):
    random, count = np.random.default_rng(0), 300
    x, copies = random.normal(size=count).round(1), random.integers(0, 4, count)
    y = x + random.logistic(size=count)
    y = (y > 0).astype(int) if family == "logistic" else y
    weighed, copied = api.line(1, family=family), api.line(1, family=family)
    api.settle(weighed, table(x=x.tolist(), w=(copies / 1000).tolist(), side=(x > 0).tolist()), y.tolist())
    x, y = np.repeat(x, copies), np.repeat(y, copies)
    api.settle(copied, table(x=x.tolist(), side=(x > 0).tolist()), y.tolist())
    ours, theirs = api.performance(weighed, by="side", weight_column="w"), api.performance(copied, by="side")
    for one, other in zip([ours, *ours["groups"]], [theirs, *theirs["groups"]], strict=True):
        for metric in ("mspe", "mae", "bias", "r_squared", "log_loss", "auc", "misclassification_rate"):
            assert one["metrics"].get(metric) == approx(other["metrics"].get(metric)), metric
    assert ours["metrics"]["n"] == count
    assert ours["metrics"].get("confusion") == api.performance(weighed)["metrics"].get("confusion")


def test_the_interval_is_a_ratio_estimators_and_equal_weights_change_nothing(api):
    random, count, name = np.random.default_rng(1), 17_000, api.line(0)
    y, w = random.uniform(-1, 1, count), random.uniform(0.5, 1, count)
    api.settle(name, table(x=[0] * count, w=w.tolist(), same=[5] * count), y.tolist())
    mspe = np.average(y**2, weights=w)
    error = np.std(w * (y**2 - mspe), ddof=1) / w.mean() / np.sqrt(count)
    factor = np.exp(stats.t.ppf(0.975, count - 1) * error / mspe)
    metrics = api.performance(name, weight_column="w")["metrics"]
    assert metrics["mspe_interval"] == approx([mspe / factor, mspe * factor])
    assert metrics["effective_n"] == round(w.sum() ** 2 / (w @ w))

    name, y = api.line(0), np.repeat(random.lognormal(size=40), 50) * random.normal(size=2000)
    api.settle(name, table(x=[0] * 2000, same=[5] * 2000), y.tolist())
    plain, equal = api.performance(name)["metrics"], api.performance(name, weight_column="same")["metrics"]
    assert (equal["mspe_interval"], equal["effective_n"]) == (approx(plain["mspe_interval"]), plain["effective_n"])


@pytest.mark.parametrize(("weight", "mention"), [(None, "is missing"), (-2, "negative"), ("long", "'long'")])
def test_a_bad_weight_is_named_with_its_prediction_once_that_is_scored(api, weight, mention):
    name = api.line()
    assert api.performance(name, weight_column="w")["metrics"]["n"] == 0
    api.predict(name, table(id=["good", "bad"], x=[1, 1], w=[0, weight]))
    api.report(name, {"good": 3})
    metrics = api.performance(name, weight_column="w")["metrics"]
    assert (metrics["n"], metrics["mspe"]) == (1, None)
    api.report(name, {"bad": 3})
    problem(api.get(f"/v1/models/{name}/performance?weight_column=w"), 422, "bad_weight", mention, "'bad'")
    problem(api.get(f"/v1/models/{name}/performance?weight_column=years"), 422, "unknown_column", "years")
