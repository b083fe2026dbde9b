import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from aftercast import AftercastError, frames
from tests.support.server import new_name

MIXED = pd.DataFrame(
    {
        "zip": ["01234", "10115", None],
        "kind": pd.Categorical(["=a", "NA", "=a"]),
        "count": pd.array([1, None, 3], "Int64"),
        "share": [0.1 + 0.2, np.nan, 1e-300],
        "sold": [True, False, True],
        "at": pd.to_datetime(["2026-01-01T10:00:00Z", None, "2026-07-01T10:00:00Z"]),
    }
)


@pytest.fixture
def no_pyarrow(monkeypatch):
    """Gives a function that makes the client work as it does where pyarrow is not installed."""
    return lambda: monkeypatch.setattr(frames, "find_spec", lambda _: None)


def cells(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("list")


@pytest.mark.parametrize(
    ("convert", "kind"),
    [
        (lambda frame: frame, pd.DataFrame),
        (pl.from_pandas, pl.DataFrame),
        (lambda frame: pl.from_pandas(frame).lazy(), pl.DataFrame),
        (lambda frame: pa.Table.from_pandas(frame, preserve_index=False), pa.Table),
    ],
)
def test_a_frame_is_answered_in_its_own_library(client, houses, sales, reference, convert, kind):
    answers = client.predict(houses(), convert(sales[200:]))
    assert type(answers) is kind
    expected = reference("price ~ sqft + age + region", sales[200:]).prediction
    np.testing.assert_allclose(answers["prediction"].to_numpy(), expected)


@pytest.mark.parametrize("way", ["pandas", "no pyarrow", "polars"])
def test_a_frame_comes_back_as_it_was_stored(client, no_pyarrow, way):
    name = new_name()
    if way == "no pyarrow":
        no_pyarrow()
    stored = client.upload(name, pl.from_pandas(MIXED) if way == "polars" else MIXED)
    assert [column.type for column in stored.columns] == ["text", "text", "number", "number", "boolean", "datetime"]
    back = client.export_rows(name, "polars").to_pandas() if way == "polars" else client.export_rows(name, "pandas")
    assert cells(back) == cells(MIXED)


@pytest.mark.parametrize("pyarrow", [True, False])
def test_a_pandas_index_is_kept_and_sent_only_where_it_has_a_name(client, service, no_pyarrow, pyarrow):
    name, frame = service.api.line(), pd.DataFrame({"x": [3, 1, 2]}, index=["c", "a", "c"])
    if not pyarrow:
        no_pyarrow()
    answers = client.predict(name, frame)
    assert list(answers.prediction.items()) == [("c", 6), ("a", 2), ("c", 4)]
    assert client.prediction(name, answers.id.iloc[0]).inputs == {"x": 3}
    frame.index = pd.MultiIndex.from_arrays([["s", "s", "t"], [7, 8, 9]], names=[None, "lot"])
    answers = client.predict(name, frame, id_column="lot")
    assert (list(answers.id), list(answers.index)) == (["7", "8", "9"], list(frame.index))


def test_pandas_gets_the_same_columns_without_pyarrow(client, houses, sales, no_pyarrow):
    name = houses(missing="learn", unseen="pool")
    rows = sales[200:204].assign(id=["007", "=1", "NA", "d"], region=["north", "east", "süd", "süd"], version="v")
    rows["sqft"] = [900, 1000, "tall", 1100]
    client.predict(name, rows, on_error="skip")
    client.report_actuals(name, {"id": "007", "actual": 1e5})

    def read():
        answers = client.predict(name, rows, on_error="skip", record=False, include=["confidence", "contributions"])
        return [answers, client.export_ledger(name, "pandas"), client.export_residuals(name, "pandas")]

    expected = read()
    no_pyarrow()
    assert [cells(frame) for frame in read()] == [cells(frame) for frame in expected]


@pytest.mark.parametrize("pyarrow", [True, False])
def test_an_empty_ledger_is_an_empty_frame(client, service, no_pyarrow, pyarrow):
    if not pyarrow:
        no_pyarrow()
    assert list(client.export_ledger(service.api.line(), "pandas").prediction) == []


@pytest.mark.parametrize("pyarrow", [True, False])
def test_bins_durations_and_periods_mean_the_same_in_a_frame_and_in_one_row(client, service, no_pyarrow, pyarrow):
    if not pyarrow:
        no_pyarrow()
    frame = pd.DataFrame({"x": [1, 2], "bin": pd.cut([3, 50], [0, 5]), "wait": pd.to_timedelta(["1500000us", None])})
    frame["month"] = pd.period_range("2026-01", periods=2, freq="M")
    client.predict(name := service.api.line(), frame)
    client.predict(name, frame.iloc[0])
    found = [(*map(each.inputs.get, ("bin", "wait")), each.inputs["month"][:10]) for each in client.ledger(name)]
    assert found == [("(0, 5]", 1.5, "2026-01-01"), (None, None, "2026-02-01"), ("(0, 5]", 1.5, "2026-01-01")]


def test_a_column_of_mixed_types_is_judged_by_the_service(client, service):
    name = service.api.line()
    answers = client.predict(name, pd.DataFrame({"x": [1, "2"], 0: ["a", 5]}, index=[5, 6]))
    assert answers.prediction.to_dict() == {5: 2, 6: 4}
    with pytest.raises(AftercastError) as caught:
        client.predict(name, pd.DataFrame({"x": [1, "tall"]}))
    assert [(error.row, error.column) for error in caught.value.errors] == [(1, "x")]
    with pytest.raises(ValueError, match="two columns named 'x'"):
        client.predict(name, pd.DataFrame([[1, 2]], columns=["x", "x"]))


def test_any_rows_can_be_answered_as_a_frame(client, service):
    answers = client.predict(service.api.line(), [{"x": 1}, {"x": 2}], to="polars")
    assert answers["prediction"].to_list() == [2, 4]
