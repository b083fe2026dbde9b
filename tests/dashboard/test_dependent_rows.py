"""The options and figures for dependent rows, on the dashboard and the command line."""

import numpy as np

from tests.stats.selection.test_cross_validation import runs
from tests.support.server import aftercast, new_name, table


def series(api):
    rng, hours = np.random.default_rng(0), np.arange(600)
    x, times = runs(rng, 600), [f"{np.datetime64('2026-01-01T00:00') + 60 * hour}+01:00" for hour in hours]
    return api.upload(table(x=x.tolist(), y=(x + runs(rng, 600)).tolist(), day=(hours // 24).tolist(), t=times))


def test_the_dashboard_shows_the_figures_to_go_by_and_takes_the_options(server):
    api, name = server.api, new_name()
    dataset = series(api)

    def fit(**form):
        path, headers = f"/ui/datasets/{dataset}/fit", {"Origin": server.url}
        return api.post(path, data={"name": name, **form}, headers=headers, follow_redirects=True).text

    page = fit(formula="y ~ x")
    slope = api.read(f"models/{name}")["coefficients"][1]
    assert f">{slope['adjusted']['std_error']:.4g}<" in page and f">{slope['std_error']:.4g}<" not in page
    page = fit(formula="y ~ x + hour(t)", cluster="day", tz="Europe/Paris")
    assert "25 clusters" in page and "taken apart in Europe/Paris" in page
    assert "one stretch of rows" in api.get(f"/ui/datasets/{dataset}", params={"formulas": "y ~ x"}).text
    page = api.get(f"/ui/datasets/{dataset}", params={"formulas": "y ~ x", "split": "last"}).text
    assert "Each fold is predicted from the rows before it" in page


def test_a_far_higher_error_from_one_wild_row_is_not_called_close(server):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 3, 300)
    x[0] = 12
    dataset = server.api.upload(table(x=x.tolist(), y=(5 * x + rng.uniform(-1, 1, 300)).tolist()))
    page = server.api.get(f"/ui/datasets/{dataset}", params={"formulas": "y ~ x\nlog(y) ~ x"}).text
    assert "Higher, not proved" in page and "Too close to call" not in page


def test_the_command_line_does_too(server):
    dataset = series(server.api)

    def run(*arguments):
        done = aftercast(*arguments, url=server.url)
        assert done.returncode == 0, done.stderr
        return " ".join(done.stdout.split())

    assert "adjusted_std_error" in run("fit", dataset, "y ~ x")
    shown = run("fit", dataset, "y ~ x + hour(t)", "--cluster", "day", "--tz", "Europe/Paris")
    assert "clusters 25" in shown and "tz Europe/Paris" in shown
    assert "On the rows held out" in run("refit", dataset, "--test-fraction", "0.2", "--split", "last")
    assert "split last" in run("compare", "y ~ x", "y ~ 1", "--dataset", dataset, "--split", "last", "--cluster", "day")
