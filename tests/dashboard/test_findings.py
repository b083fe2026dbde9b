"""The time window and the segments of a model's page. All data is made up."""

import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from tests.dashboard.test_pages import figures, line, shown
from tests.support.server import ok, table

START = datetime(2020, 1, 1, tzinfo=UTC)
BROKEN, NOISY = "store-29", "store-00"


def hours(first, count):
    return [(START + timedelta(hours=hour)).isoformat() for hour in range(first, first + count)]


def sales(seed, count, broken_from=None):
    """30 stores. One is always noisy, and the smallest breaks."""
    random = np.random.default_rng(seed)
    store = random.choice(30, count, p=np.array([*[35] * 29, 25]) / 1040)
    x, noise = random.uniform(0, 10, count), random.normal(size=count) * np.where(store == 0, 12, 1)
    if broken_from is not None:
        noise[broken_from:] *= np.where(store[broken_from:] == 29, 7, 1.7 - 0.7 * (store[broken_from:] == 0))
    year, names = random.integers(1900, 2021, count), [f"store-{each:02}" for each in store]
    return table(
        x=x.tolist(),
        till=random.choice(list("abc"), count).tolist(),
        store=names,
        built=year.tolist(),
        y=(2 * x + noise).tolist(),
    )


def serve(api, name, rows, first=0):
    timed = [row | {"at": at} for row, at in zip(rows, hours(first, len(rows)), strict=True)]
    return api.settle(name, timed, [row["y"] for row in rows], time_column="at")


def segments(api, name, **query):
    """The cells of each row of the table."""
    body = api.get(f"/ui/models/{name}", params=query).text.partition('id="segments"')[2].partition("</table>")[0]
    rows = re.findall(r"<tr>(.*?)</tr>", body.partition("<tbody>")[2], re.DOTALL)
    return [[re.sub("<.*?>", "", cell) for cell in re.findall(r"<t[hd].*?>(.*?)</t[hd]>", row)] for row in rows]


@pytest.fixture(scope="module")
def alarmed(site):
    name, rows = site.api.fit(sales(1, 3000), "y ~ x")["name"], sales(2, 9000, broken_from=6000)
    entries = serve(site.api, name, rows)
    (alarm,) = site.api.read(f"models/{name}/drift")["alarms"]
    errors = np.array([row["y"] - entry["prediction"] for row, entry in zip(rows, entries, strict=True)])
    return name, rows, errors, alarm["after"] - 1


def rmse(errors):
    return f"{np.sqrt(np.mean(errors**2)):.3g}"


def test_every_figure_is_since_the_alarm_unless_another_window_is_chosen(site, alarmed):
    name, _, errors, raised = alarmed
    here = f"/ui/models/{name}"
    for words in (shown(site.api, here), shown(site.api, "/", search=name)):
        assert f"Live RMSE {rmse(errors[raised:])} " in words
        assert f"f {9000 - raised:,}" in words
    assert f"Live RMSE {rmse(errors)} " in shown(site.api, here, window="all")
    assert f"Live RMSE {rmse(errors[24:72])} " in shown(site.api, here, since="2020-01-02", until="2020-01-04")
    drawn = figures(site.api, f"{here}?since=2020-01-02&until=2020-01-04")
    assert drawn["Residuals"]["data"][0]["y"] == pytest.approx(errors[24:72])
    assert drawn["Error over time"]["data"][-1]["y"] == pytest.approx(abs(errors[24:72]))
    assert drawn["Error over time"]["layout"]["xaxis"]["range"] == ["2020-01-02T00:00:00Z", "2020-01-04T00:00:00Z"]
    assert "no actuals to be scored on in this window" in shown(site.api, here, since="2025-01-01")
    assert "“Since” cannot be 'soon'" in shown(site.api, here, 422, since="soon")


def test_the_segment_that_broke_leads_and_not_the_one_that_was_always_noisy(site, alarmed):
    name, rows, errors, raised = alarmed
    ranked = segments(site.api, name)
    own = np.array([row["store"] == BROKEN for row in rows])
    assert (len(ranked), ranked[0][0], ranked[0][2]) == (20, BROKEN, rmse(errors[raised:][own[raised:]]))
    assert NOISY not in [row[0] for row in ranked]
    assert segments(site.api, name, by="store", window="all")[0][0] == NOISY


def test_a_number_is_divided_into_ranges_and_a_year_has_no_separator(site, alarmed):
    name, rows, errors, _ = alarmed
    built, ranked = np.array([row["built"] for row in rows]), segments(site.api, name, by="built", window="all")
    assert 5 <= len(ranked) <= 8
    for label, size, *_, count in ranked:
        ends = [int(end) for end in re.findall(r"\d{4}", label)]
        low, high = [0, *ends] if label.startswith("under") else [*ends, 9999][:2]
        inside = (low <= built) & (built < high)
        assert (size, count) == (rmse(errors[inside]), f"{inside.sum():,}")
    assert all(re.fullmatch(r"\d{4}", row[0]) for row in segments(site.api, name, by="built", ranges="false"))
    assert "2020" in segments(site.api, name, by="at", window="all")[0][0]


def test_an_alarm_that_has_just_risen_shows_the_rows_since_the_change(site):
    name, rows = site.api.fit(line(2000), "y ~ x")["name"], line(2070, seed=2)
    serve(site.api, name, [row | {"y": row["y"] + 8 * (at >= 2000)} for at, row in enumerate(rows)])
    words = shown(site.api, f"/ui/models/{name}")
    assert "when the errors began to move" in words and "over 70 actuals" in words


def test_a_version_retired_under_alarm_says_so_and_a_comparison_gives_its_dates(site):
    model = site.api.fit(line(500), "y ~ x")
    name = model["name"]
    serve(site.api, name, [{"x": 1, "y": 50}] * 300)
    site.api.fit(model["dataset"], "y ~ 1", name, live=True)
    words = shown(site.api, f"/ui/models/{name}:1")
    assert "Retired under alarm" in words and "Healthy" not in words
    words = shown(site.api, f"/ui/models/{name}/versions", compare=1, **{"v.1": "true", "v.2": "true"})
    assert "Retired under alarm" in words and "predicted from 1 Jan 2020 to 13 Jan 2020, 11:00 UTC" in words
    assert "under alarm" not in shown(site.api, f"/ui/models/{name}")


def test_a_logistic_model_has_wrong_labels_and_calibration_by_period_and_segment(site):
    request = {"name": "coin", "formula": "y ~ 0 + x", "family": "logistic", "coefficients": {"x": np.log(3)}}
    ok(site.api.post("/v1/models", json=request), 201)
    rows = table(
        x=[1] * 8, y=[1, 1, 1, 0, 1, 0, 0, 0], shop=list("aaaabbbb"), at=["2020-01-01"] * 4 + ["2020-02-01"] * 4
    )
    site.api.settle("coin", rows, [row["y"] for row in rows], time_column="at")
    drawn = figures(site.api, "/ui/models/coin")
    assert drawn["Wrong labels over time"]["data"][0]["y"] == [0.25, 0.75]
    predicted, observed = drawn["Calibration over time"]["data"]
    assert (predicted["y"][:2], observed["y"]) == (pytest.approx([0.75, 0.75]), [0.75, 0.25])
    ranked = [[row[0], *row[-4:]] for row in segments(site.api, "coin")]
    assert ranked == [["b", "75%", "75%", "25%", "4"], ["a", "25%", "75%", "75%", "4"]]


def test_rows_can_be_weighted_and_a_subject_counted_once(site):
    name = site.api.line(1)
    rows = table(x=[1, 3, 4], flight=list("aab"), seats=[1, 1, 6], at=hours(0, 3))
    site.api.settle(name, rows, [5, 5, 5], subject_column="flight", time_column="at")
    here = f"/ui/models/{name}"
    assert f"Live RMSE {(26 / 8) ** 0.5:.3g} " in shown(site.api, here, weight_column="seats")
    assert f"Live RMSE {(5 / 2) ** 0.5:.3g} " in shown(site.api, here, per_subject="last")
    assert "which is no number" in shown(site.api, here, 422, weight_column="flight")


@pytest.mark.parametrize(
    ("values", "in_ranges"),
    [
        ([-1.7e308, 0.5, 1.7e308, *range(97)], True),
        ([1e-300 * n for n in range(100)], True),
        ([0] * 88 + [n + 0.5 for n in range(12)], True),
        ([*(n / 7 for n in range(96)), None, "n/a", [1], {"a": 1}], True),
        ([3.5] * 100, False),
        ([None] * 99 + ["a"], False),
    ],
)
def test_every_scored_row_is_in_one_segment_whatever_the_column_holds(site, values, in_ranges):
    name = site.api.line()
    site.api.settle(name, table(x=[1] * 100, odd=values), range(100))
    for query in ({}, {"ranges": "true"}):
        ranked = segments(site.api, name, by="odd", **query)
        assert sum(int(row[-1]) for row in ranked) == 100
    assert any("and up" in row[0] for row in segments(site.api, name, by="odd")) == in_ranges
