"""Random tables, written in random dialects or exported, read back equal. Any bytes give a table or an error."""

import csv
import gzip
import io
import json
import random
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.columns import Column, Field, take
from app.errors import Problem
from app.tabular.export import write_table
from app.tabular.types.cells import text_of
from tests.tabular.reading import (
    CSV,
    JSON,
    NDJSON,
    PARQUET,
    XLSX,
    cells_of,
    form,
    parquet,
    read,
    request_table,
    workbook,
)

WORDS = ["Köln", "São Paulo", "a;b", "c, d", 'the "best"', "two\nlines", "None", "tab\tbed", "x|y", "€uro"]
DATES = ["%Y-%m-%d %H:%M", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d/%m/%Y %H:%M:%S", "%d %b %Y %H:%M"]


def random_column(rng, rows, marks, date_format):
    """The cells as they are meant, and as the dialect writes them."""
    kind = rng.choice(["whole", "decimal", "percent", "money", "text", "postcode", "boolean", "datetime"])
    if kind == "text":
        return [(word := rng.choice(WORDS), word) for _ in range(rows)]
    if kind == "postcode":
        return [(code := f"{rng.randrange(10**5 if row else 10**4):05}", code) for row in range(rows)]
    if kind == "boolean":
        case = rng.choice([str.upper, str.lower, str.title])
        return [(flag := rng.random() < 0.5, case(str(flag))) for _ in range(rows)]
    if kind == "datetime":  # The first is past the 12th, which shows the order.
        times = [datetime(2025, 1, 20) + timedelta(minutes=rng.randrange(10**6 if row else 99)) for row in range(rows)]
        return [(f"{time.isoformat()}Z", time.strftime(date_format)) for time in times]
    whole = [rng.randint(-(10**7), 10**7) // 10 ** rng.randrange(7) for _ in range(rows)]
    if kind == "whole":
        return [(number, str(number)) for number in whole]
    spell = {"decimal": "{}", "percent": "{}%", "money": rng.choice(["${}", "{} €"])}[kind]
    texts = [f"{number / 100:,.2f}".translate(marks) for number in whole]
    return [(n / (10**4 if kind == "percent" else 100), spell.format(t)) for n, t in zip(whole, texts, strict=True)]


@pytest.mark.parametrize("seed", range(20))
def test_random_tables_in_random_dialects_read_back_equal(seed, request):
    if seed % 2:
        request.getfixturevalue("small_blocks")
    rng = random.Random(seed)
    for _ in range(15):
        decimal = rng.choice(".,")
        marks = {ord("."): decimal, ord(","): rng.choice(["", "\xa0", "'", ",."[decimal == ","]])}
        rows, missing, date_format = rng.choice([1, 3, 40]), rng.choice(["", "NA", "n/a", "NULL"]), rng.choice(DATES)
        columns = {f"Größe {n}": random_column(rng, rows, marks, date_format) for n in range(rng.randint(2, 6))}
        for cells in list(columns.values())[1:]:
            cells[1:] = [(None, missing) if rng.random() < 0.1 else cell for cell in cells[1:]]
        padding, tail = rng.choice(["", " "]), [""] * rng.randrange(3)
        text = io.StringIO()
        writer = csv.writer(
            text,
            delimiter=rng.choice(",;\t"),
            quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
            lineterminator=rng.choice(["\n", "\r\n"]),
        )
        writer.writerows(rng.choice([[], [["Made-up report"]], [["Made-up report", *tail], []]]))
        writer.writerow([*columns, *rng.choice([[], tail])])
        for row in zip(*columns.values(), strict=True):
            writer.writerow([f"{padding}{cell}{padding}" for _, cell in row] + tail)
            writer.writerows([[""] * rng.randrange(5)] if rng.random() < 0.05 else [])
        table = read(text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))
        assert table.cells == {name: [meant for meant, _ in cells] for name, cells in columns.items()}, text.getvalue()
        assert table.warnings == []


TRICKY = ["=1+1", "-x", "@a", "+1", "'=1", "'", "'a", "NA", "EU", "n/a", "null", "1", "007", "true", "T", "F", "1,234"]
TRICKY += ["Total", "2026-01-02", "03/04/2026", "inf", "a;b", 'q"', "l\nm", "5 kg", "# a", "sep=;", "-5"]
TRICKY += ["?", "2025-01", "25:00:00", "10:00:00", "1 300", "a b", "c\\", 'd\\"e', "#"]
TEXTS = st.sampled_from(TRICKY) | st.text(st.characters(categories=["L", "N", "P", "S", "Zs"]), max_size=4).map(
    text_of
).filter(bool)
VALUES = {
    "number": st.floats(allow_nan=False, allow_infinity=False) | st.integers(-9999, 9999).map(float),
    "boolean": st.sampled_from([0.0, 1.0]),
    "datetime": st.integers(-(2**52), 2**52).map(float),
    "text": TEXTS,
}


@st.composite
def frames(draw):
    rows, frame = draw(st.integers(1, 5)), {}
    for name in draw(st.lists(TEXTS, min_size=1, max_size=4, unique=True)):
        type = draw(st.sampled_from([*VALUES, "text"]))
        values = draw(st.lists(st.none() | VALUES[type], min_size=rows, max_size=rows))
        frame[name] = Column.of_text(values) if type == "text" else Column(type, np.array(values, dtype=float))
    return frame


@pytest.mark.parametrize(("format", "media"), [("csv", CSV), ("parquet", PARQUET)])
@settings(max_examples=150, derandomize=True, deadline=None)
@given(frame=frames())
def test_an_export_reads_back_as_the_same_table(format, media, frame):
    fields = [Field(name, column.type, tuple(column.levels)) for name, column in frame.items()]
    exported = b"".join(write_table(format, fields, [take(frame, slice(2)), take(frame, slice(2, None))]))
    table = read(exported, media)
    assert list(table.cells.items()) == list(cells_of(frame).items()), exported
    assert all(table.types[name] == column.type for name, column in frame.items() if not column.missing().all())
    assert not any(column.stray for column in table.columns)


def test_an_export_guards_formulas_and_nothing_else():
    frame = {"=a": Column.of_text(["=1+1", "@x", "17"]), "b": Column.of_text(["NA", "EU", None])}
    frame["c"] = Column("number", np.array([-1, 12345678901, np.nan]))
    exported = b"".join(write_table("csv", [Field(name, column.type) for name, column in frame.items()], [frame]))
    rows = [["'=a", "b", "c"], ["'=1+1", "NA", "-1"], ["'@x", "EU", "12345678901"], ["17", "", ""]]
    assert list(csv.reader(io.StringIO(exported.decode()))) == rows


def test_an_exported_last_row_that_says_total_stays_data():
    frame = {"a": Column.of_text(["Shell", "Total"]), "b": Column("number", np.array([1.0, 1.0]))}
    exported = b"".join(write_table("csv", [Field("a", "text"), Field("b", "number")], [frame]))
    assert read(exported).cells == cells_of(frame)


def test_text_whose_commonest_level_is_a_number_comes_back_as_text():
    frame = {"a": Column.of_text(["1"] * 9 + ["some", "many"])}
    table = read(b"".join(write_table("csv", [Field("a", "text", ("1", "many", "some"))], [frame])))
    assert (table.cells, table.warnings) == (cells_of(frame), [])


def test_an_export_of_no_rows_has_its_header():
    assert b"".join(write_table("csv", [Field("a", "number"), Field("b", "text")], [])) == b"a,b\n"
    assert b"".join(write_table("parquet", [Field("a", "number")], [])).endswith(b"PAR1")


ROWS = [{"id": "a", "x": 1.5, "d": "2026-01-31"}, {"id": 2, "x": None, "d": "1/2/2026", "e": [1]}]
TEXT = b'Title\nid,x,d\n"a\nb",1.5,2026-01-31\nNA,"1,200",31/01/2026 10:00\nTotal,1201.5,\n'
SEEDS = {
    "csv": (TEXT, CSV, ""),
    "semicolons": (b"sep=;\nid;x\n007;1.234,5\nb;12%\n", CSV, ""),
    "blanks": (b'# made up\n"id" "x" "d"\n"1" "a \\"b\\"" 1.5 2026-01-31 10:00\n"2"  NA\t2 NA\n', CSV, ""),
    "utf-16": (TEXT.decode().encode("utf-16"), CSV, ""),
    "gzip": (gzip.compress(TEXT, mtime=0), CSV, "gzip"),
    "multipart": (*form("t.csv", TEXT), ""),
    "json": (json.dumps(ROWS).encode(), JSON, ""),
    "ndjson": ("\n".join(map(json.dumps, ROWS)).encode(), NDJSON, ""),
    "parquet": (parquet(id=["a", None], x=[1.5, 2], d=[datetime(2026, 1, 2), None]), PARQUET, ""),
    "xlsx": (workbook(data=[["id", "x"], ["a", 1.5], [True, datetime(2026, 1, 2)]]), XLSX, ""),
}
PIECES = [*(bytes([byte]) for byte in b'",;\t\n\r\0 .-%[]{}09\xff\x1e'), b"NA", b"1e999", b"Total", b"null", b'""', b""]


def mutated(rng, content):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at = rng.randrange(len(content) + 1)
        piece = rng.choice(PIECES) if rng.random() < 0.7 else rng.randbytes(1)
        content[at : at + rng.choice([len(piece), len(piece), 0, 9])] = piece
    return bytes(content)


def outcome(function, *arguments):
    try:
        function(*arguments)
    except Problem as problem:
        assert 400 <= problem.status < 500
        return "refused"
    return "read"


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SEEDS)
def test_any_bytes_give_a_table_or_an_error(name):
    rng = random.Random(name)
    content, media, encoding = SEEDS[name]
    outcomes = set()
    for _ in range(150):
        damaged = mutated(rng, content) if rng.random() < 0.9 else b"".join(rng.choices(PIECES, k=rng.randrange(20)))
        outcomes.add(outcome(read, damaged, media, encoding))
        outcomes.add(outcome(request_table, damaged, [Field("x", "number"), Field("d", "datetime")], media))
    assert outcomes == {"read", "refused"}
