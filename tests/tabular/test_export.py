import csv
import io
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from app.columns import AsciiTexts, Column, Field, time_texts
from app.tabular import export
from app.tabular.threads import map_in_threads
from app.tabular.types.dates import EARLIEST, LATEST


def written(format, frame):
    fields = [Field(name, column.type) for name, column in frame.items()]
    content = b"".join(export.write_table(format, fields, [frame]))
    if format == "parquet":
        return pq.read_table(io.BytesIO(content)).to_pydict()
    header, *rows = csv.reader(io.StringIO(content.decode()))
    return {name: [cell or None for cell in cells] for name, cells in zip(header, zip(*rows, strict=True), strict=True)}


def ascii_texts(texts):
    return AsciiTexts(np.frombuffer("".join(texts).encode(), np.uint8).reshape(len(texts), -1))


def test_ascii_texts_read_as_a_list_does():
    texts = ascii_texts(["ab", "cd", "ef"])
    assert (list(texts), texts[-1], list(texts[1:]), list(texts[:0])) == (["ab", "cd", "ef"], "ef", ["cd", "ef"], [])
    assert list(texts[np.array([2, 0])]) == ["ef", "ab"]


@pytest.mark.parametrize("format", ["csv", "parquet"])
@pytest.mark.parametrize("levels", [list, ascii_texts])
@pytest.mark.parametrize("shuffled", [False, True])
def test_a_column_that_is_written_in_parts_keeps_its_texts_and_gaps(monkeypatch, format, levels, shuffled):
    monkeypatch.setattr(export, "MAX_TEXT_BYTES", 50)
    texts, codes = [f"id{row:03}" for row in range(200)], np.arange(200, dtype=np.int32)
    codes[::7], codes[100:], codes[0] = -1, -1, 0
    if shuffled:
        np.random.default_rng(0).shuffle(codes)
    frame = {"row": Column("number", np.arange(200.0)), "id": Column("text", codes, levels(texts))}
    monkeypatch.setattr(export, "MAX_ROWS", 30)
    found = written(format, frame)
    assert found["id"] == [texts[code] if code >= 0 else None for code in codes]
    assert list(map(int, found["row"])) == list(range(200))


def test_times_in_csv_are_spelt_as_in_json():
    times = np.random.default_rng(0).integers(-(2**52), 2**52, 200)
    times = np.r_[times, times // 10**6 * 10**6, times // 1000 * 1000, 0, -1, int(EARLIEST), int(LATEST)]
    assert written("csv", {"at": Column("datetime", times.astype(float))})["at"] == time_texts(times)


def test_only_texts_that_would_be_misread_are_escaped():
    texts = ["Total", "=1+1", "-3", "null", "é", "17", "'=2", "'tis", "Total"]
    expected = ["Total", "'=1+1", "-3", "'null", "é", "17", "''=2", "'tis", "'Total"]
    assert written("csv", {"note": Column.of_text(texts)})["note"] == expected


def test_parts_are_worked_on_in_order_and_few_are_read_ahead():
    read = []
    results = map_in_threads(
        lambda part: (part, threading.current_thread()), (read.append(n) or n for n in range(9)), 2
    )
    for expected, (part, thread) in enumerate(results):
        assert part == expected
        assert len(read) <= part + 3
        assert (thread is threading.current_thread()) == (part == 0)
    assert len(read) == 9


def test_an_error_in_a_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(map_in_threads(lambda part: 1 / part, [2, 1, 0, 3]))


def test_a_parquet_file_holds_no_text_that_its_rows_lack():
    column = Column("text", np.array([2, -1, 2, 0], np.int32), ["north", "a secret", "south"])
    content = b"".join(export.write_table("parquet", [Field("region", "text")], [{"region": column}]))
    assert pq.read_table(io.BytesIO(content)).equals(pa.table({"region": ["south", None, "south", "north"]}))
    stored = pq.read_table(io.BytesIO(content), read_dictionary=["region"])["region"].chunk(0)
    assert stored.dictionary.to_pylist() == ["north", "south"]
