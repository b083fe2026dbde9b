"""Each limit, from both sides."""

import gzip
import io
import json
import zipfile

import numpy as np
import openpyxl
import pytest

from app.columns import Field
from app.settings import Settings
from app.tabular.formats import text_encoding
from app.tabular.formats.json_body import decode_json
from tests.tabular.reading import (
    CSV,
    JSON,
    NDJSON,
    PARQUET,
    SETTINGS,
    XLSX,
    error_of,
    form,
    parquet,
    read,
    request_table,
    saved,
    workbook,
)


def table_in(media, rows, columns):
    names = [f"c{column}" for column in range(columns)]
    row = dict.fromkeys(names, 1)
    return {
        CSV: lambda: ",".join(names) + "\n" + (",".join("1" * columns) + "\n") * rows,
        JSON: lambda: json.dumps([row] * rows),
        NDJSON: lambda: (json.dumps(row) + "\n") * rows,
        PARQUET: lambda: parquet(**{name: [1] * rows for name in names}),
        XLSX: lambda: workbook(data=[names, *[[1] * columns] * rows]),
    }[media]()


@pytest.mark.parametrize("media", [CSV, JSON, NDJSON, PARQUET, XLSX])
def test_the_limit_on_columns(media):
    assert len(read(table_in(media, 1, 5000), media).columns) == 5000
    problem = error_of(table_in(media, 1, 5001), media)
    assert problem.status == 422 and "5,000 (AFTERCAST_MAX_COLUMNS)" in problem.detail


@pytest.mark.parametrize("media", [CSV, JSON, NDJSON, PARQUET, XLSX])
def test_the_limit_on_a_requests_rows(media):
    settings, fields = Settings(max_request_rows=50), [Field("c0", "number")]
    assert request_table(table_in(media, 50, 2), fields, media, settings=settings).count == 50
    problem = error_of(table_in(media, 51, 2), fields, media, by=request_table, settings=settings)
    assert problem.status == 413 and "AFTERCAST_MAX_REQUEST_ROWS" in problem.detail
    assert read(table_in(media, 51, 2), media, settings=settings).rows == 51


@pytest.mark.parametrize(
    ("media", "name", "limit"),
    [(CSV, "t.csv", "max_dataset_bytes"), (NDJSON, "t.jsonl", "max_dataset_bytes"), (JSON, "t.json", "max_body_bytes")],
)
def test_the_limit_on_bytes_counts_them_unpacked(media, name, limit):
    content = table_in(media, 500, 2).encode()
    for sent in ((content, media), (gzip.compress(content), media, "gzip"), form(name, content)):
        assert read(*sent, settings=Settings(**{limit: len(content)})).rows == 500
        problem = error_of(*sent, settings=Settings(**{limit: len(content) - 1}))
        assert problem.status == 413 and limit.upper() in problem.detail


def test_a_workbook_is_measured_unpacked():
    book = table_in(XLSX, 500, 2)
    size = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(book)).infolist())
    assert read(book, XLSX, settings=Settings(max_body_bytes=size)).rows == 500
    assert error_of(book, XLSX, settings=Settings(max_body_bytes=size - 1)).status == 413


def test_a_workbook_with_one_far_cell_is_refused_before_it_is_laid_out():
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "a", 1
    assert error_of(saved(book), XLSX).status == 413


def test_shared_text_counts_at_each_use():
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{'x' * 30_000}</t></si></sst>")
        archive.writestr("xl/worksheets/sheet1.xml", '<row><c t="s"><v>0</v></c></row>' * 10_000)
    assert error_of(packed.getvalue(), XLSX).status == 413


def test_parquet_is_measured_unpacked():
    content = parquet(a=np.zeros(100_000))
    assert read(content, PARQUET, settings=Settings(max_dataset_bytes=800_000)).rows == 100_000
    assert error_of(content, PARQUET, settings=Settings(max_dataset_bytes=799_999)).status == 413


def test_absent_cells_count_too():
    names = [f"c{column}" for column in range(5000)]
    assert error_of([dict.fromkeys(names, 1), *[{}] * 100_000]).status == 413
    assert error_of(",".join(names) + "\n" + "1\n" * 100_000).code == "short_rows"


def test_the_limit_on_nesting():
    assert decode_json(b"[" * 32 + b"]" * 32, SETTINGS)
    assert decode_json(json.dumps([{"a": '\\"[{' * 99, "b": [[1]]}] * 40).encode(), SETTINGS)
    for deep in (b"[" * 33 + b"]" * 33, b"[" * 10**6, b"[" + b"1," * 99 + b'{"a":' * 32 + b"1" + b"}" * 32 + b"]"):
        assert "AFTERCAST_MAX_NESTING" in error_of(deep, SETTINGS, by=decode_json).detail
    assert request_table('{"a":' * 32 + "1" + "}" * 32, [], NDJSON).count == 1
    assert error_of('{"a":' * 33 + "1" + "}" * 33, NDJSON).code == "too_deep"


def test_the_limit_on_a_rows_length(small_blocks, monkeypatch):
    monkeypatch.setattr(text_encoding, "MAX_ROW_BYTES", 5000)
    assert read("a\n" + "x" * 4999 + "\ny\n").rows == 2
    assert error_of("a\n" + "x" * 6000 + "\ny\n").code == "long_row"


def test_chunks_are_bounded():
    assert max(len(frame["c0"]) for frame in read(table_in(CSV, 70_000, 1)).frames) == 65_536
