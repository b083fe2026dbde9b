"""JSON, NDJSON, Parquet and xlsx, and the wrappings that any of them may come in."""

import gzip
import io
import json
import zlib
from datetime import UTC, date, datetime, time
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pytest

from app.schemas.reading import ReadOptions
from app.settings import Settings
from app.tabular.dataset import read_dataset
from app.tabular.upload import Upload, opened
from tests.tabular.reading import CSV, JSON, NDJSON, PARQUET, XLSX, error_of, form, parquet, read, saved, workbook

CELLS = {"a": [1.5, None], "b": ["x", "y"], "c": [True, False]}
ROWS = [{"a": 1.5, "b": "x", "c": True}, {"b": " y", "c ": False}]
FILES = {
    "t.csv": (b"a,b,c\n1.5,x,true\n,y,false\n", CSV),
    "t.json": (json.dumps({"rows": ROWS}).encode("utf-8-sig"), JSON),
    "list.json": (json.dumps(ROWS).encode(), JSON),
    "columns.JSON": (json.dumps({"columns": CELLS}).encode(), JSON),
    "pandas.json": (json.dumps({name: dict(enumerate(cells)) for name, cells in CELLS.items()}).encode(), JSON),
    "t.jsonl": ("\r\n\r\n".join(map(json.dumps, ROWS)).encode(), NDJSON),
    "t.parquet": (parquet(**CELLS), PARQUET),
    "t.xlsx": (workbook(data=[list(CELLS), *zip(*CELLS.values(), strict=True)]), XLSX),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_table_in_every_wrapping(name, tmp_path):
    content, media = FILES[name]
    (tmp_path / "body").write_bytes(content)
    body, multipart = form(name, content)
    for sent in (
        (content, media),
        (tmp_path / "body", media),
        (gzip.compress(content), media, "gzip"),
        (zlib.compress(content), media, "deflate"),
        (gzip.compress(content[:9]) + bytes(9000) + gzip.compress(content[9:]) + bytes(3), media, "gzip"),
        (body, multipart),
        (gzip.compress(body), multipart, "gzip"),
        form(f"{name}.gz", gzip.compress(content)),
    ):
        assert read(*sent).cells == CELLS


def test_options_may_stand_beside_the_table():
    assert read({"rows": [{"a": 1}], "types": {"a": "text"}}).cells == {"a": ["1"]}
    assert read(*form("t.csv", b"a\n1\n", types="a:text")).cells == {"a": ["1"]}


def test_an_unknown_media_type_says_which_header_to_add():
    problem = error_of("a\n1\n", "application/x-www-form-urlencoded")
    assert problem.status == 415 and "-H 'Content-Type: text/csv'" in problem.detail
    assert error_of("a\n1\n", CSV, "br").status == 415


@pytest.mark.parametrize("name", ["t.dat", "t.data", "table", "t.2026.out"])
def test_text_with_an_unknown_extension_is_csv(name):
    assert read(*form(name, b"a,b\n1,2\n")).cells == {"a": [1], "b": [2]}
    assert read(*form(f"{name}.gz", gzip.compress(b"a b\n1 2\n"))).cells == {"a": [1], "b": [2]}


def test_a_picture_is_called_no_table():
    picture = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256))
    problem = error_of(*form("t.png", picture))
    assert problem.status == 415 and "image/png, not a table" in problem.detail
    assert "image/png, not a table" in error_of(picture, CSV).detail


def test_a_body_that_breaks_off_is_refused():
    body, multipart = form("t.csv", b"a\n1\n2\n")
    assert error_of(body[:-12], multipart).code == "bad_multipart"
    assert error_of(gzip.compress(b"a\n1\n2\n")[:-5], CSV, "gzip").code == "bad_gzip"
    assert error_of(FILES["t.parquet"][0][:-9], PARQUET).code == "bad_parquet"
    assert error_of(FILES["t.xlsx"][0][:-99], XLSX).code == "bad_xlsx"


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ('[{"a": NaN}]', "bad_json"),
        ('[{"a": 1e999}]', "bad_json"),
        ('{"a": 1}', "bad_table"),
        ('{"columns": {"a": [1], "b": [1, 2]}}', "bad_table"),
        ("[]", "no_rows"),
        ("[{}]", "no_rows"),
        ("[[1]]", "bad_rows"),
        ('[{"a": [1]}]', "bad_rows"),
        ('[{"a": 1, " a": 2}]', "repeated_column"),
        ('{"columns": {"a": [1], "a": [2]}}', "repeated_column"),
        ('[{"a": 1, "b": 2, "a": 3}]', "repeated_column"),
        ('[{"a" :1,"a" :2}]', "repeated_column"),
        ('{"rows": [{"a": 1}], "rows": [{"a": 2}]}', "repeated_column"),
        pytest.param("[" + '{"a": 1},' * 999 + '{"a"\n:1, "\\u0061":2}]', "repeated_column", id="in a late row"),
    ],
)
def test_json_that_is_no_table_is_refused(text, code):
    assert error_of(text, JSON).code == code


def test_a_repeated_key_is_found_in_ndjson_and_text_like_one_is_not():
    assert error_of('{"a": 1}\n{"a" :1, "a" :2}\n', NDJSON).code == "repeated_column"
    assert read([{"a": '"a": 1, "a": 2'}]).cells == {"a": ['"a": 1, "a": 2']}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("word", ["€5 each", "£", "café", "°"])
def test_one_accent_tells_the_encoding(encoding, word):
    assert read(f"name\n{word}".encode(encoding)).cells == {"name": [word]}
    assert read(f'[{{"name": "{word}"}}]'.encode(encoding), JSON).cells == {"name": [word]}


def test_json_tells_true_from_one():
    assert read([{"a": True}, {"a": 1}, {"a": "x"}]).cells["a"] == ["true", "1", "x"]


def test_ndjson_may_bring_a_column_late(small_blocks):
    table = read('{"a": 1}\n' * 200 + '{"a": 2, "b": "x"}\n', NDJSON)
    assert table.cells["b"] == [None] * 200 + ["x"]
    assert error_of('{"a": 1}\n' * 200 + "{oops}\n", NDJSON).errors[0]["row"] == 200


def test_parquet_types_become_the_four_types():
    table = read(
        parquet(
            long=[2**60 + 1, None],
            money=[Decimal("0.10"), Decimal("1.23")],
            day=[date(2026, 1, 2), None],
            at=pa.array([datetime(2026, 1, 2, 3, tzinfo=UTC), None], pa.timestamp("ns", "Asia/Tokyo")),
            level=pa.array(["NA", None]).dictionary_encode(),
            large=pa.array(["a", "b"], pa.large_string()),
            gap=[float("nan"), 1.0],
            nothing=[None, None],
        ),
        PARQUET,
    )
    assert table.cells == {
        "long": [str(2**60 + 1), None],
        "money": [0.1, 1.23],
        "day": ["2026-01-02T00:00:00Z", None],
        "at": ["2026-01-02T03:00:00Z", None],
        "level": ["NA", None],
        "large": ["a", "b"],
        "gap": [None, 1],
        "nothing": [None, None],
    }
    assert error_of(parquet(a=[1.0, float("inf")]), PARQUET).errors[0]["row"] == 1
    assert error_of(parquet(a=[[1], [2]]), PARQUET).errors[0]["column"] == "a"


def test_a_sheet_keeps_every_digit_and_shows_its_errors():
    rows = [
        ["Report"],
        [],
        [None, "exact", "zip", "mixed", "broken", "day", "clock"],
        [None, 0.1234567890123456, "02139", 1.234, 1, date(2026, 1, 2), time(3, 4)],
        [None, 1e-12, 60601, "2,5", "#DIV/0!", "31.01.2026", None],
        [None, "#N/A", None, "1.234", 3, None, None],
    ]
    table = read(workbook(data=rows), XLSX)
    assert table.cells == {
        "exact": [0.1234567890123456, 1e-12, None],
        "zip": ["02139", "60601", None],
        "mixed": [1.234, 2.5, 1234],
        "broken": ["1", "#DIV/0!", "3"],
        "day": ["2026-01-02T00:00:00Z", "2026-01-31T00:00:00Z", None],
        "clock": ["03:04:00", None, None],
    }
    assert (table.codes, table.reading["header_row"], table.reading["sheet"]) == (["stray_text"], 3, "data")


def test_a_sheet_loses_its_total_but_no_other_row():
    assert read(workbook(data=[["a", "b"], ["x", 1], [], ["y", 2], ["Total", 3]]), XLSX).cells["b"] == [1, 2]
    assert error_of(workbook(data=[["a", "b"], [1, 2], [1, 2, 3]]), XLSX).code == "long_row"
    assert read(workbook(data=[["a", "b"], [1, "=A2*2"]]), XLSX).codes == ["uncalculated_formulas"]


def test_several_sheets_with_data_need_the_option():
    book = workbook(notes=[["Made up"], ["today"]], first=[["a"], [1]], second=[["b"], [2]])
    assert "`sheet`" in error_of(book, XLSX).detail
    assert read(book, XLSX, sheet="Second").cells == read(book, XLSX, sheet=3).cells == {"b": [2]}
    assert error_of(book, XLSX, sheet="third").code == "unknown_sheet"
    loaded = openpyxl.load_workbook(io.BytesIO(book))
    loaded["second"].sheet_state = "hidden"
    table = read(saved(loaded), XLSX)
    assert (table.cells, table.codes) == ({"a": [1]}, ["other_sheets"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_long_csv_starts_with_smaller_blocks_and_is_read_again_in_the_same(small_blocks, monkeypatch, encoding):
    monkeypatch.setattr("app.tabular.formats.csv._LONG_BYTES", 0)
    cells = {"x": [f"{row}.25" for row in range(400)] + ["größer"], "note": [f"a\n{row}" for row in range(401)]}
    text = "x,note\n" + "".join(f'{x},"{note}"\n' for x, note in zip(*cells.values(), strict=True))
    assert read(text.encode(encoding)).cells == cells


def test_a_long_csv_is_not_stored_twice_for_what_its_first_full_block_settles(small_blocks, monkeypatch):
    monkeypatch.setattr("app.tabular.formats.csv._LONG_BYTES", 0)
    text = "at,x\n" + "01/02/2026,1\n" * 30 + "01/13/2026,1\n" * 300
    restarts = []
    with opened(Upload(text.encode(), CSV), Settings(), dataset=True) as source:
        frames = list(read_dataset(source, ReadOptions(), Settings()).chunks(lambda: restarts.append(True)))
    assert not restarts and frames[0]["at"].cells()[0].startswith("2026-01-02")
