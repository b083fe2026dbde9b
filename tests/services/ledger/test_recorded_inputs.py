"""Inputs that are read through Arrow are the same as those that are decoded cell by cell."""

import random

import msgspec
import numpy as np
import pyarrow as pa
import pytest

from app.columns import Field
from app.services.ledger.export import _is_moment
from app.services.ledger.recorded_inputs import RecordedInputs, moments_of
from app.storage.ledger.blocks import new_ids, parse_issued
from app.tabular.formats import json_cells
from app.tabular.formats.json_cells import JsonCells
from app.tabular.request_table import read_cells
from app.tabular.types.dates import iso_time

PLAIN = ["a", " a ", "", ",", "NA", "null", "é", "e\u0301", "7", "7.0", "1,5", "true", "[1]", "2026-01-02T03:04:05Z"]
TIMES = ["2026-01-02T03:04:05Z", "2026-01-02T03:04:05.250000Z", "1969-12-31T23:59:59+02:00"]
OTHERS = [None, '"', '","', "\\", "\n", 7, 1.5, True, ["a", "b"], {"a": "b"}]


@pytest.mark.parametrize("seed", range(5))
def test_any_cells_are_read_as_the_general_reader_reads_them(monkeypatch, seed):
    monkeypatch.setattr(json_cells, "MIN_ARROW_CELLS", 1)
    rng, through_arrow = random.Random(seed), 0
    for _ in range(40):
        pool = rng.sample(rng.choice([PLAIN, TIMES]), 3) + rng.sample(OTHERS, rng.choice([0, 0, 1, 2]))
        values = rng.choices(pool, k=rng.randint(1, 12))
        cells = JsonCells(msgspec.json.encode(values).decode(), len(values))
        if rng.random() < 0.5:
            rows = np.array(rng.sample(range(len(values)), rng.randint(1, len(values))))
            cells, values = cells[rows], [values[row] for row in rows]
        assert cells.values() == values
        if cells.texts is not None:
            through_arrow += 1
            assert cells.texts.to_pylist() == values
        for kind in ("text", "datetime", "number", "boolean"):
            fields = [Field("note", kind), Field("absent", kind)]
            found = RecordedInputs(np.arange(len(values)), ["Note"], {"Note": cells}).read(fields)
            expected = read_cells({"Note": values}, len(values), fields).frame
            assert list(found) == ["note"]
            assert found["note"].cells() == expected["note"].cells(), (values, kind)
    assert through_arrow > 10


def test_arrow_takes_no_text_for_a_moment_that_python_refuses():
    days = ["2026-02-28", "2026-02-29", "2024-02-29", "2026-13-01", "0000-06-01", "0000-12-31", "9999-12-31"]
    clocks = [
        "T23:59:59",
        "T24:00:00",
        "T10:60:00",
        "T10:00:60",
        " 10:00:00",
        "T10:00",
        "T10:00:00.123456",
        "T10:00:00.1234567",
        "T23:00:00.5",
    ]
    zones = ["Z", "", "+23:59", "-23:59", "+24:00", "+01:60", "+0100", "Z\n"]
    texts = [day + clock + zone for day in days for clock in clocks for zone in zones]
    taken = [text for text in texts if moments_of(pa.array([text, None])) is not None]
    assert len(taken) == 27
    assert all(map(_is_moment, taken))
    assert moments_of(pa.array(taken)).tolist() == list(map(iso_time, taken))
    assert moments_of(pa.array([None], pa.string())) is None


@pytest.mark.parametrize(
    "changed", [{}, {0: "é" * 27}, {3: "p" + "A" * 26}, {3: "0" * 26 + "p"}, {3: "p0", 4: "0" * 25 + "p" + "0" * 26}]
)
def test_among_many_issued_ids_any_other_is_told_apart(changed):
    ids = [changed.get(row, text) for row, text in enumerate(new_ids(77, 4096, 200))]
    rows, issued = parse_issued(ids)
    assert rows.tolist() == issued.offsets.tolist() == [row for row in range(200) if row not in changed]
    assert list(issued.texts()) == [ids[row] for row in rows]
