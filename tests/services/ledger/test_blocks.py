"""Blocks take the room that their rows need, and give those rows back."""

import io
import json
import random
import secrets

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sqlalchemy import func, select

from app.storage import models
from app.storage.db.database import Database
from app.storage.db.tables import blocks
from app.storage.ledger.block_keys import starting
from app.storage.ledger.blocks import BLOCK_BYTES
from tests.support.server import ok, problem


def block_sizes(server, name):
    database = Database(server.database)
    with database.read() as tx:
        rows = tx.rows(select(func.length(blocks.c.inputs)).where(starting()), model=models.find(tx, name).id)
    database.close()
    return [size for (size,) in rows]


def inputs_of(api, name):
    return [entry["inputs"] for entry in api.read_all(f"models/{name}/predictions", limit=10_000)]


def post_repeated(api, name, rows, text):
    note = pa.DictionaryArray.from_arrays(pa.array([0] * rows, pa.int32()), [text])
    file = io.BytesIO()
    pq.write_table(pa.table({"x": [1.0] * rows, "note": note}), file, store_schema=False)
    return api.post(f"/v1/models/{name}/predictions", files={"file": ("t.parquet", file.getvalue())})


@pytest.mark.parametrize("media_type", ["application/json", "application/x-ndjson"])
def test_rows_with_rare_keys_are_stored_as_they_were_sent(server, api, media_type):
    name, draw = api.line(), random.Random(1)
    values = [1, 2.5, "text", True, None, {"a": [1]}]
    rows = [{"id": f"r{row}", "x": row, f"k{draw.randrange(900)}": draw.choice(values)} for row in range(5000)]
    body = json.dumps(rows) if media_type == "application/json" else "\n".join(map(json.dumps, rows))
    for _ in range(2):
        ok(api.post(f"/v1/models/{name}/predictions", content=body, headers={"Content-Type": media_type}))
    assert sum(block_sizes(server, name)) < len(body)
    assert inputs_of(api, name) == rows
    assert api.read(f"models/{name}/predictions/r4500")["inputs"] == rows[4500]

    api.report(name, {f"r{row}": 1 for row in range(0, 5000, 3)})
    key = next(key for row in rows[::3] for key, value in row.items() if value == "text")
    groups = {group["key"]: group["metrics"]["n"] for group in api.performance(name, by=key)["groups"]}
    assert groups["text"] == sum(row.get(key) == "text" for row in rows[::3])
    ok(api.delete(f"/v1/models/{name}/predictions", params={"until": "2199-01-01"}))
    assert inputs_of(api, name) == [row for place, row in enumerate(rows) if place % 3]


def test_history_with_rare_keys_is_put_in_order_of_time(api):
    name = api.line()
    rows = [{"x": row, "at": f"{2100 - row}-01-01T00:00:00Z", f"k{row}": row} for row in range(100)]
    api.predict(name, rows, time_column="at")
    assert inputs_of(api, name) == rows[::-1]


def test_a_repeated_text_is_stored_once_a_block_and_counts_at_each_use(server, api):
    name, text = api.line(), "some words " * 1000 + "end"
    problem(post_repeated(api, name, 40_000, text), 413, "too_large", "AFTERCAST_MAX_BODY_BYTES")
    ok(post_repeated(api, name, 1000, text))
    assert sum(block_sizes(server, name)) < 3 * len(text)
    page = api.read(f"models/{name}/predictions", limit=1000)
    assert len(page["items"]) < 1000
    assert inputs_of(api, name) == [{"x": 1, "note": text}] * 1000


def test_blocks_of_long_texts_are_bounded_in_bytes(server, api):
    name = api.line()
    rows = [{"x": row, "note": secrets.token_hex(20_000 if row < 300 else 1)} for row in range(3000)]
    entries = api.predict(name, rows)
    assert max(block_sizes(server, name)) <= BLOCK_BYTES
    assert inputs_of(api, name) == rows
    assert api.report(name, {entry["id"]: 1 for entry in entries})["matched"] == 3000


def test_decimals_take_half_the_room_and_come_back_beside_other_numbers(server, api):
    name, draw = api.line(), random.Random(1)
    decimals = [{"id": f"d{row}", "x": draw.randrange(-(10**7), 10**7) / 1000} for row in range(1500)]
    thirds = [{"id": f"t{row}", "x": row / 3} for row in range(700)]
    sizes = []
    for rows in (decimals, thirds):
        api.predict(name, rows)
        ids = json.dumps([row["id"] for row in rows], separators=(",", ":"))
        sizes.append(block_sizes(server, name)[-1] - len(ids))
    assert (sizes[0] // len(decimals), sizes[1] // len(thirds)) == (4, 8)
    assert inputs_of(api, name) == decimals + thirds
    assert api.read(f"models/{name}/predictions/d1200")["inputs"] == decimals[1200]

    # What is left of the block is packed again, and then is too short to be.
    for step in (2, 5):
        api.report(name, {row["id"]: 1 for place, row in enumerate(decimals) if place % step})
        decimals = decimals[::step]
        ok(api.delete(f"/v1/models/{name}/predictions", params={"until": "2199-01-01"}))
        assert inputs_of(api, name) == decimals + thirds
