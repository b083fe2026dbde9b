"""A long JSON dataset is decoded in pieces, and gives what it gives whole. All data here is made up."""

import json
import random
import tracemalloc

import pytest

from app.errors import Problem
from app.schemas.reading import ReadOptions
from app.settings import Settings
from app.tabular.dataset import read_dataset
from app.tabular.formats import text_encoding
from app.tabular.formats.json_pieces import can_be_cut
from app.tabular.upload import opened
from tests.tabular.reading import JSON, NDJSON, SETTINGS, read, upload_of

PIECE = 150
CELLS = {
    "whole": [1, 2, -7, None],
    "decimal": [0.5, 1.0, 3, 1e-7, None],
    "flag": [True, False, None],
    "text": ["a", "b", "NA", "", "é", None],
    "digits": ["007", "12", 12],
    "day": ["01/02/2026", "03/04/2026", "25/12/2026", None],
    "long": [2**53 + 1, 1, 1.5],
}
ODD = ["word", "a},{b", 2.5, True, [1], {"k": [{}, {}]}, 2**70]


def outcome(text, settings=SETTINGS, **options):
    try:
        table = read(text, JSON, settings=settings, **options)
    except Problem as problem:
        return problem.status, problem.code, problem.detail, problem.errors
    return list(table.cells.items()), table.types, table.warnings, table.reading


def in_pieces(monkeypatch, text, **options):
    with monkeypatch.context() as patch:
        patch.setattr(text_encoding, "BLOCK_BYTES", PIECE)
        return outcome(text, **options)


def random_table(rng):
    names = rng.sample(sorted(CELLS), rng.randint(1, 5))
    rows = [{name: rng.choice(CELLS[name]) for name in names} for _ in range(rng.randint(20, 60))]
    for row in rng.sample(rows, rng.choice([0, 0, 1, 3])):
        row.pop(rng.choice(names))
    if rng.random() < 0.5:
        rng.choice(rows)[rng.choice([*names, "late"])] = rng.choice(ODD)
    spacing = rng.choice([{}, {"indent": 1}, {"separators": (",", ":")}])
    return json.dumps(rng.choice([rows, {"rows": rows}]), ensure_ascii=False, **spacing)


def test_any_table_is_read_the_same_in_pieces(monkeypatch):
    tables = [random_table(random.Random(seed)) for seed in range(200)]
    assert sum(can_be_cut(text.encode(), PIECE) for text in tables) > 150
    for text in tables:
        assert in_pieces(monkeypatch, text) == outcome(text), text


@pytest.mark.parametrize("envelope", ["%s", '{"rows": %s}'])
@pytest.mark.parametrize(
    "last",
    ['{"x": 1e999}', '{"x": 1, "x": 2}', '{"x": NaN}', '7, {"x": 1}', '{"x": 1}}', '{" x": 1}', '{"x\\u0000": 1}', "{}"]
    + ['{"x": %s}' % ("[" * depth + "]" * depth) for depth in (29, 30, 31)],
)
def test_a_late_odd_row_gets_the_same_answer_in_pieces(monkeypatch, envelope, last):
    text = envelope % ("[" + '{"x": 1.5}, ' * 50 + last + "]")
    assert in_pieces(monkeypatch, text) == outcome(text)


@pytest.mark.parametrize("media", [JSON, NDJSON])
def test_a_blank_key_is_one_column_wherever_a_piece_has_it(monkeypatch, media):
    rows = [{"a": 1}] * 30 + [{"": 2, "a": 1}] * 30 + [{"": 3}] * 30
    monkeypatch.setattr(text_encoding, "BLOCK_BYTES", PIECE)
    table = read(json.dumps(rows) if media == JSON else "\n".join(map(json.dumps, rows)), media)
    assert table.cells == {"a": [1] * 60 + [None] * 30, "column_2": [None] * 30 + [2] * 30 + [3] * 30}


@pytest.mark.parametrize("media", [JSON, NDJSON])
@pytest.mark.parametrize(
    ("rows", "cells"),
    [
        ([{"": 1, "x": 3}, {"": 2, "x ": 4}], {"column_1": [1, 2], "x": [3, 4]}),
        ([{"a": 1, "": 2}, {"a": 2, " ": 3}], {"a": [1, 2], "column_2": [2, 3]}),
        ([{"a": 1, "": 2}, {"": 3}, {"a ": 4}], {"a": [1, None, 4], "column_2": [2, 3, None]}),
        ([{"": 1, " ": 2}, {"  ": 3}], {"column_1": [1, 3], "column_2": [2, None]}),
    ],
)
def test_blank_keys_keep_their_columns_however_the_keys_are_spelt(media, rows, cells):
    assert read(json.dumps(rows) if media == JSON else "\n".join(map(json.dumps, rows)), media).cells == cells


@pytest.mark.parametrize("text", ['[{"sku": 1}, {"sku": 2}]', "a},{", "a}, { ", '},{"', "},{\\"])
@pytest.mark.parametrize("indent", [None, 1])
def test_no_cut_falls_within_a_text(text, indent):
    body = json.dumps([{"t": text, "x": row, "u": text} for row in range(20)], indent=indent).encode()
    assert all(can_be_cut(body, size) for size in range(1, 200))


def test_keys_that_rows_leave_out_count_across_pieces(monkeypatch):
    text = json.dumps([{f"x{row}": 1} for row in range(100)])
    assert in_pieces(monkeypatch, text, settings=Settings(max_body_bytes=5000))[:2] == (413, "too_large")


def test_short_rows_take_less_than_three_times_their_text(monkeypatch):
    monkeypatch.setattr(text_encoding, "BLOCK_BYTES", 2**14)
    read('[{"x": 1}]', JSON)  # Imports take memory too.
    body = json.dumps([{"x": row + 0.5} for row in range(100_000)]).encode()
    tracemalloc.start()
    try:
        with opened(upload_of(body, JSON), SETTINGS, dataset=True) as source:
            rows = sum(len(chunk["x"]) for chunk in read_dataset(source, ReadOptions(), SETTINGS).chunks(pytest.fail))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert rows == 100_000 and peak < 3 * len(body)
