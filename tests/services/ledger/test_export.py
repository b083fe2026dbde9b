"""The ledger as CSV and Parquet."""

import csv
import io
import secrets
from datetime import UTC, datetime
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.server import ok, problem, table

CSV, PARQUET = "text/csv", "application/vnd.apache.parquet"


def exported(api, name, kind, **query):
    reply = api.get(f"/v1/models/{name}/predictions", headers={"Accept": kind}, params=query)
    assert reply.status_code == 200, reply.text
    return reply.content


def as_arrow(api, name):
    return pq.read_table(io.BytesIO(exported(api, name, PARQUET)))


def test_an_export_of_an_export_of_an_export_has_each_column_once(api):
    names = [api.line() for _ in range(3)]
    api.predict(names[0], [{"id": "a", "x": 1, "version": "app-7"}])
    for source, target in pairwise(names):
        content = exported(api, source, CSV)
        ok(api.post(f"/v1/models/{target}/predictions", content=content, headers={"Content-Type": CSV}))
    header, cells = csv.reader(io.StringIO(exported(api, names[2], CSV).decode()))
    assert len(set(header)) == len(header)
    assert dict(zip(header, cells, strict=True))["inputs.version"] == "app-7"
    assert as_arrow(api, names[2]).column_names == header


def test_the_version_is_an_integer_and_times_are_times(api):
    rows = [{"y": day % 5, "at": f"2026-03-{day:02}T10:00:00Z"} for day in range(1, 29)]
    name = api.fit(rows, "y ~ weekday(at)")["name"]
    api.predict(name, [{"at": "2026-04-01", "seen": "2026-04-01T12:00:00+02:00", "code": "2026-04-01"}])
    api.fit(rows, "y ~ weekday(at)", name=name, live=True)
    api.predict(name, [{"at": "2026-04-02", "seen": None}])
    table = as_arrow(api, name)
    assert table.schema.field("version").type == pa.int64()
    assert table.select(["version", "at", "seen", "code"]).to_pydict() == {
        "version": [1, 2],
        "at": [datetime(2026, 4, 1, tzinfo=UTC), datetime(2026, 4, 2, tzinfo=UTC)],
        "seen": [datetime(2026, 4, 1, 10, tzinfo=UTC), None],
        "code": ["2026-04-01", None],
    }


@pytest.mark.slow
def test_what_changes_during_a_slow_export_is_not_in_it(api):
    name, count = api.line(), 20_000
    api.predict(name, [{"id": row, "x": row, "note": secrets.token_hex(500)} for row in range(count)])
    api.predict(name, [{"id": "late", "x": 1, "note": 17, "other": "kept"}])
    api.report(name, dict.fromkeys(range(count), 1))
    path = f"/v1/models/{name}/predictions"
    with api.stream("GET", path, headers={"Accept": CSV}, params={"status": "resolved"}) as reply:
        pieces = reply.iter_bytes()
        first = next(pieces)
        api.report(name, {"late": 5, count - 1: 7})
        assert ok(api.delete(path, params={"until": "2199-01-01"}))["deleted"] == count + 1
        rows = list(csv.DictReader(io.StringIO(b"".join([first, *pieces]).decode())))
    assert [(row["id"], row["actual"]) for row in rows] == [(str(row), "1") for row in range(count)]


def test_rows_with_a_key_each_keep_their_values(api):
    name = api.line()
    api.predict(name, [{"x": row, f"k{row}": f"v{row}" if row % 2 else row} for row in range(200)])
    api.predict(name, [{"x": 0, "k1": "again"}])
    table = as_arrow(api, name).to_pydict()
    assert table["k1"] == [None, "v1", *[None] * 198, "again"]
    assert table["k198"] == [*[None] * 198, 198, None, None]


def test_more_keys_than_a_table_may_have_columns_are_refused(api):
    name = api.line()
    for prefix in "ab":
        api.predict(name, [{"x": 1, f"{prefix}{row}": 1} for row in range(2600)])
    problem(api.get(f"/v1/models/{name}/predictions", headers={"Accept": CSV}), 422, "too_many_columns", "`since`")


def test_long_columns_of_texts_keep_their_types_and_values(api):
    name, count = api.line(), 5000
    times = [f"2026-03-01T10:{row % 60:02}:00Z" for row in range(count)]
    sent = {
        "shop": [f"shop {row % 7}" for row in range(count)],
        "note": [None if row % 3 else f'say "{row}"' for row in range(count)],
        "seen": times,
        "nearly": [*times[1:], "2026-02-30T10:00:00Z"],
    }
    ids = [entry["id"] for entry in api.predict(name, table(x=list(range(count)), **sent))]
    found = as_arrow(api, name).to_pydict()
    assert found["id"] == ids
    assert {key: found[key] for key in sent} == sent | {"seen": list(map(datetime.fromisoformat, times))}


def test_the_ids_of_a_long_reply_as_a_table_are_the_ledgers(api):
    name, rows = api.line(), table(x=list(range(4500)))
    reply = api.post(f"/v1/models/{name}/predictions", json=rows, headers={"Accept": PARQUET})
    ids = pq.read_table(io.BytesIO(reply.content))["id"].to_pylist()
    assert ids == [entry["id"] for entry in api.read_all(f"models/{name}/predictions", limit=5000)]
    assert api.read(f"models/{name}/predictions/{ids[-1]}")["inputs"] == {"x": 4499}


@pytest.mark.slow
@pytest.mark.parametrize("kind", [CSV, PARQUET])
def test_times_that_the_first_pass_parsed_keep_their_rows_and_yield_to_a_later_text(api, kind):
    name, count = api.line(), 20_000
    times = [datetime.fromtimestamp(1_800_000_000 + second, UTC) for second in range(count)]
    texts = [f"{time:%Y-%m-%dT%H:%M:%S}Z" for time in times]
    late = [*texts[:-1], "unknown"]
    columns = {"x": [1] * count, "seen": texts, "late": late} | {f"z{n}": [n] * count for n in range(8)}
    ok(api.post(f"/v1/models/{name}/predictions", json={"columns": columns}))
    content = exported(api, name, kind)
    if kind == CSV:
        found = [(row["seen"], row["late"].lstrip("'")) for row in csv.DictReader(io.StringIO(content.decode()))]
        assert found == list(zip(texts, late, strict=True))
    else:
        assert pq.read_table(io.BytesIO(content), columns=["seen", "late"]).to_pydict() == {"seen": times, "late": late}
