"""Shortcuts for the tests to send a table to the reader. All data here is made up."""

import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from app.columns import Column
from app.errors import Problem
from app.schemas.reading import ReadOptions
from app.settings import Settings
from app.tabular.dataset import read_dataset
from app.tabular.request_table import read_request_table
from app.tabular.upload import Upload, opened

CSV = "text/csv"
JSON = "application/json"
NDJSON = "application/x-ndjson"
PARQUET = "application/vnd.apache.parquet"
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
SETTINGS = Settings()


def upload_of(content, media=CSV, encoding=""):
    if isinstance(content, list | dict):
        content, media = json.dumps(content), JSON
    return Upload(content.encode() if isinstance(content, str) else content, media, encoding)


def read(content, media=CSV, encoding="", settings=SETTINGS, known=None, **options):
    """The table, with its joined chunks as `frame`, and as `cells`, `types` and the warnings' `codes`."""
    with opened(upload_of(content, media, encoding), settings, dataset=True) as source:
        table = read_dataset(source, ReadOptions(**source.options, **options), settings, known)
        chunks = []
        for chunk in table.chunks(chunks.clear):
            chunks.append(chunk)
    table.frames = chunks
    table.frame = {name: Column.joined([chunk[name] for chunk in chunks]) for name in chunks[0]}
    table.cells = cells_of(table.frame)
    table.types = {column.name: column.type for column in table.columns}
    table.codes = [warning["code"] for warning in table.warnings]
    return table


def request_table(content, fields, media=CSV, id_column="id", settings=SETTINGS, **options):
    with opened(upload_of(content, media), settings, dataset=False) as source:
        return read_request_table(source, ReadOptions(**options), settings, fields, id_column)


def cells_of(frame):
    return {name: column.cells() for name, column in frame.items()}


def error_of(*arguments, by=read, **options):
    with pytest.raises(Problem) as caught:
        by(*arguments, **options)
    return caught.value


def column_of(*cells, separator=",", **options):
    """A CSV whose column `v` has these cells, read."""
    lines = [
        f'{row}{separator}"{cell}"' if "," in cell else f"{row}{separator}{cell}" for row, cell in enumerate(cells)
    ]
    return read("\n".join([f"row{separator}v", *lines]), **options)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        page = book.create_sheet(name)
        for row in rows:
            page.append(row)
    return saved(book)


def saved(book):
    book.save(file := io.BytesIO())
    return file.getvalue()


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


def form(name, content, **fields):
    """A multipart body and its Content-Type."""
    parts = [(f'name="{field}"', value.encode()) for field, value in fields.items()]
    parts.append((f'name="file"; filename="{name}"', content))
    body = b"".join(b"--b\r\nContent-Disposition: form-data; %b\r\n\r\n%b\r\n" % (h.encode(), v) for h, v in parts)
    return body + b"--b--\r\n", "multipart/form-data; boundary=b"
