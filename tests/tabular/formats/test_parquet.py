"""A type that Parquet declares is the column's type. Expected values come from pandas and NumPy."""

import io
import subprocess
import sys
from datetime import datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from app.columns import Field
from app.errors import Problem
from app.settings import Settings
from tests.tabular.reading import PARQUET, error_of, parquet, read, request_table


def written(table, **options):
    pq.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        (["1", "1.0", "1e0"], ["1", "1.0", "1e0"]),
        (pd.Categorical(["1", "2", "1"]), ["1", "2", "1"]),
        (pd.Categorical([1, 2, 1]), ["1", "2", "1"]),
        (["2026-01-02"], ["2026-01-02"]),
    ],
)
def test_strings_and_categories_stay_text_with_a_warning_that_names_types(values, levels):
    table = read(pd.DataFrame({"g": values}).to_parquet(), PARQUET)
    assert (table.cells["g"], table.codes) == (levels, ["declared_text"])
    assert "`types`" in table.warnings[0]["detail"]


def test_types_and_a_models_fields_overrule_the_file():
    file = parquet(x=["1.5", "2"], word=["a", "1"])
    table = read(file, PARQUET, types="x:number")
    assert (table.cells["x"], table.warnings) == ([1.5, 2], [])
    assert request_table(file, [Field("x", "number")], PARQUET).frame["x"].cells() == [1.5, 2]


def test_a_column_with_no_values_keeps_its_type():
    kinds = {"text": pa.string(), "boolean": pa.bool_(), "datetime": pa.date32(), "number": pa.float32()}
    table = read(parquet(**{name: pa.nulls(2, kind) for name, kind in kinds.items()}), PARQUET)
    assert (table.types, table.warnings) == ({name: name for name in kinds}, [])


def test_a_named_range_index_is_a_column():
    frame = pd.DataFrame({"x": range(5)}, index=pd.RangeIndex(110, 100, -2, name="id"))
    assert read(frame.to_parquet(row_group_size=2), PARQUET).cells["id"] == [110, 108, 106, 104, 102]
    assert list(read(frame.rename_axis(None).to_parquet(), PARQUET).cells) == ["x"]
    assert list(read(written(pa.table(frame)[:3]), PARQUET).cells) == ["x"]


@pytest.mark.filterwarnings("ignore:Period")
@pytest.mark.parametrize("frequency", ["Y", "Y-JUN", "Q", "Q-MAR", "M", "2M", "W", "W-WED", "B", "D", "h", "min", "s"])
def test_a_period_is_its_start(frequency):
    periods = pd.Series(
        [pd.Period(day, frequency) for day in ("1961-05-17", "2026-01-02 10:11:12", "2026-01-05", None)]
    )
    starts = [f"{period.start_time.isoformat()}Z" for period in periods[:-1]]
    assert read(pd.DataFrame({"p": periods}).to_parquet(), PARQUET).cells["p"] == [*starts, None]


def test_pandas_types_are_read_where_pandas_has_not_registered_them():
    frame = pd.DataFrame({"p": pd.period_range("2026-01", periods=1, freq="M"), "i": pd.interval_range(0, 1)})
    script = """
import sys
from tests.tabular.reading import PARQUET, read
print(read(sys.stdin.buffer.read(), PARQUET).cells)
assert "pandas.core.arrays.arrow.extension_types" not in sys.modules
"""
    result = subprocess.run([sys.executable, "-c", script], input=frame.to_parquet(), capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    assert result.stdout.decode() == "{'p': ['2026-01-01T00:00:00Z'], 'i': ['(0, 1]']}\n"


def test_int96_times_reach_the_year_9999():
    times = pa.table({"t": [datetime(9999, 12, 31), datetime(1, 1, 1)]})
    file = written(times, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(file, PARQUET).cells["t"] == ["9999-12-31T00:00:00Z", "0001-01-01T00:00:00Z"]


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_a_duration_is_seconds(unit):
    assert read(parquet(t=pa.array([timedelta(hours=25), None], pa.duration(unit))), PARQUET).cells["t"] == [
        90_000,
        None,
    ]


def test_a_time_of_day_is_text_as_in_a_csv():
    assert read(parquet(t=[time(3, 4), time(3, 4, 5, 250_000)]), PARQUET).cells["t"] == ["03:04:00", "03:04:05.250000"]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_narrow_float_is_the_decimal_that_it_prints_as(dtype):
    rng = np.random.default_rng(0)
    values = np.append(rng.normal(size=5000) * 10.0 ** rng.integers(-3, 3, 5000), [0.1, 0, 1e-4]).astype(dtype)
    values = values[np.abs(np.frexp(values)[0]) != 0.5]  # A power of two may stay exact.
    assert read(parquet(x=values), PARQUET).cells["x"] == [float(str(value)) for value in values]


def test_floats_of_any_size_keep_their_float32_value():
    values = np.random.default_rng(0).integers(0, 0x7F800000, 20_000, np.int32).view(np.float32)
    values = np.append(values, np.float32(2) ** np.arange(-149, 128, dtype=np.float32))
    assert (read(parquet(x=values), PARQUET).frame["x"].values.astype(np.float32) == values).all()


@pytest.mark.parametrize("scale", [0, 9])
def test_decimals_that_are_keys_keep_every_digit(scale):
    keys = ["12345678901234567890", "12345678901234567891", "100", "0"]
    file = parquet(id=pa.array(map(Decimal, keys), pa.decimal128(38, scale)))
    assert read(file, PARQUET).cells["id"] == request_table(file, [], PARQUET).ids == keys


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_strings_in_a_delta_encoding(encoding):
    file = written(pa.table({"g": ["a", None, "b"]}), use_dictionary=False, column_encoding={"g": encoding})
    assert read(file, PARQUET).cells == {"g": ["a", None, "b"]}


def test_bytes_are_text():
    assert read(parquet(b=[b"ab", None, b"\xff"]), PARQUET).cells["b"] == ["ab", None, "\\xff"]


def test_a_long_text_that_is_stored_once_is_decoded_in_bounded_batches():
    repeated = pa.DictionaryArray.from_arrays(np.zeros(5000, np.int32), ["x" * 500_000])
    table = pa.table({"long": repeated, "delta": ["a"] * 5000})
    file = written(table, use_dictionary=["long"], column_encoding={"delta": "DELTA_BYTE_ARRAY"}, store_schema=False)
    assert error_of(file, PARQUET, settings=Settings(max_dataset_bytes=10**8)).status == 413


def _lists(rows, each, values):
    return pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * each, values)


def _repeated(text, count):
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), [text])


_DELTA = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
# Each is over 60 MB once decoded, and under 2 MB in the file.
PACKED = {
    "one long list": lambda: (_lists(1, 8_000_000, np.zeros(8_000_000, np.int8)), {}),
    "a text repeated in one list": lambda: (_lists(1, 1000, _repeated("x" * 10**5, 1000)), {}),
    "a text repeated in objects": lambda: (pa.StructArray.from_arrays([_repeated("x" * 10**5, 1000)], ["t"]), {}),
    "bytes of a fixed length": lambda: (pa.array([b"x" * 10**5] * 700, pa.binary(10**5)), {}),
    "long cells in a delta encoding": lambda: (["a"] * 3000 + ["x" * 10**6] * 600, _DELTA),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", PACKED)
def test_what_unpacks_past_the_limit_is_refused_before_it_is_all_decoded(case):
    values, options = PACKED[case]()
    file = written(pa.table({"cell": values}), store_schema=False, compression="zstd", **options)
    script = "import sys; " + "; ".join(
        [
            "import pyarrow as pa, app.tabular.formats.parquet as reader",
            "from tests.tabular.reading import *",
            "reader._MAX_DECODED_BYTES, small = 2**22, Settings(max_body_bytes=10**7)",
            "error = error_of(sys.stdin.buffer.read(), [], PARQUET, by=request_table, settings=small)",
            "print(error.status, pa.default_memory_pool().max_memory() < 3 * 10**7)",
        ]
    )
    result = subprocess.run([sys.executable, "-c", script], input=file, capture_output=True)
    assert result.stdout.split() == [b"413", b"True"], result.stderr.decode()


@pytest.mark.parametrize(
    "options", [{}, {"use_dictionary": False, "column_encoding": {"tags.list.element": "DELTA_BYTE_ARRAY"}}]
)
def test_lists_and_objects_beside_the_inputs_are_kept_as_text(options):
    columns = {"tags": [["a", None], [], None], "place": [{"city": "Oslo"}, {"city": None}, None]}
    pairs = pa.array([[("k", "v")], [], None], pa.map_(pa.string(), pa.string()))
    cells = request_table(written(pa.table(columns | {"pairs": pairs, "x": [1, 2, 3]}), **options), [], PARQUET).cells
    assert cells["tags"] == ["['a', None]", "[]", None]
    assert cells["place"] == ["{'city': 'Oslo'}", "{'city': None}", None]
    assert cells["pairs"] == ["[('k', 'v')]", "[]", None]


def test_damage_to_the_description_of_a_list_column_is_an_error_and_no_crash():
    file = written(pa.table({"a": [[1, 2], [3]], "s": [["x"], ["y"]]}), store_schema=False)
    statuses = set()
    for place in range(len(file) - 8 - int.from_bytes(file[-8:-4], "little"), len(file) - 8):
        try:
            request_table(file[:place] + bytes([file[place] ^ 2]) + file[place + 1 :], [], PARQUET)
        except Problem as error:
            statuses.add(error.status)
    assert 422 in statuses and statuses <= {413, 422}


def test_distinct_ids_beside_a_repeated_text_are_read_whole():
    ids = [f"r{row}" for row in range(210_000)]
    table = request_table(parquet(id=ids, shop=["a", "b", None] * 70_000), [], PARQUET)
    assert (table.ids, table.cells["shop"]) == (ids, ["a", "b", None] * 70_000)
