"""Each limit from both sides, over HTTP. The long form tries the defaults; the quick form lowers the costly ones."""

import gzip
import io
import json
import socket
import time
import zipfile
from contextlib import contextmanager

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from app.settings import Settings
from tests.faults.rig import CSV, digits_csv, failures, memory_cap, sized
from tests.support.server import new_name, ok, problem, serving

pytestmark = pytest.mark.quick

QUICK_ON = "sqlite"

LOWERED = sized({"max_body_bytes": 2**21, "max_request_rows": 10_000, "max_design_columns": 100}, {})
# At the default, 50 GB, only the declared length is tried.
LOWERED["max_dataset_bytes"] = sized(2**22, 300 * 2**20)
LIMITS = Settings(**LOWERED)

JSON = {"Content-Type": "application/json"}
GZIP = {"Content-Encoding": "gzip"}
XLSX = {"Content-Type": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"}
PARQUET = {"Content-Type": "application/vnd.apache.parquet"}


@pytest.fixture(scope="module")
def server(empty_database):
    with serving(empty_database(), **LOWERED) as running:
        # What starting a worker process costs is no part of any request.
        ok(store(running.api, digits_csv(60_000, 10), CSV), 201)
        yield running
        assert not failures(running)


@contextmanager
def capped(server, what, megabytes):
    """The client's timeout is the cap on time."""
    started = time.monotonic()
    with memory_cap(server, megabytes) as growth:
        yield
    print(f"\n{what}: {time.monotonic() - started:.1f} s, grew by {growth[0]:.0f} MB", end="")


@pytest.fixture
def within(server):
    return lambda: capped(server, "within", sized(400, 2500))


@pytest.fixture
def refused(server):
    def check(send, status, setting):
        with capped(server, f"past {setting}", sized(100, 400)):
            problem(send(), status, None, f"AFTERCAST_{setting.upper()}", f"{getattr(LIMITS, setting):,}")

    return check


def store(api, body, headers):
    return api.put(f"/v1/datasets/{new_name()}", content=body, headers=headers)


def in_chunks(body):
    return (body[start : start + 2**20] for start in range(0, len(body), 2**20))


SENDINGS = {
    "declared": lambda api, body, headers: store(api, in_chunks(body), headers | {"Content-Length": str(len(body))}),
    "chunked": lambda api, body, headers: store(api, in_chunks(body), headers),
    "gzip": lambda api, body, headers: store(api, gzip.compress(body, 1), headers | GZIP),
}


@pytest.mark.parametrize("send", SENDINGS.values(), ids=SENDINGS)
def test_the_size_of_a_json_body(api, within, refused, send):
    row = b'{"x": 1.5, "note": "%s"}' % (b"n" * 1000)
    count = LIMITS.max_body_bytes // (len(row) + 1) - 1
    body = (b"[%s]" % b",".join([row] * count)).ljust(LIMITS.max_body_bytes)
    refused(lambda: send(api, body + b" ", JSON), 413, "max_body_bytes")
    with within():
        assert ok(send(api, body, JSON), 201)["rows"] == count


@pytest.mark.parametrize("send", SENDINGS.values(), ids=SENDINGS)
def test_the_size_of_a_csv_dataset(api, within, refused, send):
    count = LIMITS.max_dataset_bytes // 1024
    body = b"x,note".ljust(1023) + b"\n" + (b"1," + b"n" * 1021 + b"\n") * (count - 1)
    refused(lambda: send(api, body + b"\n", CSV), 413, "max_dataset_bytes")
    with within():
        assert ok(send(api, body, CSV), 201)["rows"] == count - 1


def test_a_declared_length_past_50_gb_is_refused_before_any_of_the_body_is_sent():
    with serving() as server:
        for length, status in ((50 * 2**30, b"100"), (50 * 2**30 + 1, b"413")):
            with socket.create_connection(("127.0.0.1", server.port), timeout=60) as client:
                client.sendall(
                    b"PUT /v1/datasets/a HTTP/1.1\r\nHost: localhost\r\nContent-Type: text/csv\r\n"
                    b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % length
                )
                assert client.recv(12) == b"HTTP/1.1 " + status


def test_the_unpacked_size_of_a_workbook(api, within, refused):
    book, plain = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["x"])
    book.active.append([1])
    book.save(plain)

    def padded(size):
        packed = io.BytesIO()
        with zipfile.ZipFile(plain) as source, zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as target:
            room = size - sum(part.file_size for part in source.infolist())
            for name in source.namelist():
                target.writestr(name, source.read(name) + b" " * room * name.endswith("sheet1.xml"))
        return packed.getvalue()

    too_large = padded(LIMITS.max_body_bytes + 1)
    refused(lambda: store(api, too_large, XLSX), 413, "max_body_bytes")
    with within():
        assert ok(store(api, padded(LIMITS.max_body_bytes), XLSX), 201)["rows"] == 1


def test_the_unpacked_size_of_a_parquet_dataset(api, within, refused):
    def zeros(size):
        file = io.BytesIO()
        pyarrow.parquet.write_table(pyarrow.table({"x": np.zeros(size // 8)}), file, compression="zstd")
        return file.getvalue()

    too_large = zeros(2 * LIMITS.max_dataset_bytes)
    refused(lambda: store(api, too_large, PARQUET), 413, "max_dataset_bytes")
    with within():
        ok(store(api, zeros(LIMITS.max_dataset_bytes // 8), PARQUET), 201)


@pytest.mark.parametrize("form", ["rows", "columns", "csv"])
def test_the_rows_of_one_request(api, within, refused, form):
    name, most = api.line(), LIMITS.max_request_rows

    def post(route, column, count):
        if form == "csv":
            body, headers = "\n".join([f"id,{column}", *(f"{key},1" for key in range(count))]), CSV
        elif form == "rows":
            body, headers = json.dumps([{"id": key, column: 1} for key in range(count)]), JSON
        else:
            body, headers = json.dumps({"columns": {"id": list(range(count)), column: [1] * count}}), JSON
        return api.post(f"/v1/models/{name}/{route}", content=body, headers=headers)

    refused(lambda: post("predictions", "x", most + 1), 413, "max_request_rows")
    refused(lambda: post("actuals", "actual", most + 1), 413, "max_request_rows")
    with within():
        assert len(ok(post("predictions", "x", most))["predictions"]) == most
        assert ok(post("actuals", "actual", most))["matched"] == most
    assert api.performance(name)["predictions"] == most


def test_the_columns_of_a_table(api, within, refused):
    name, most = api.line(), LIMITS.max_columns
    row = {"x": 1} | {f"c{place}": 1 for place in range(most - 1)}
    refused(lambda: store(api, digits_csv(3, most + 1), CSV), 422, "max_columns")
    refused(lambda: store(api, json.dumps([row | {"more": 1}]), JSON), 422, "max_columns")
    refused(lambda: api.ask(name, [row | {"more": 1}]), 422, "max_columns")
    with within():
        assert len(ok(store(api, digits_csv(3, most), CSV), 201)["columns"]) == most
        (entry,) = api.predict(name, [row])
    assert api.read(f"models/{name}/predictions/{entry['id']}")["inputs"] == row


def fit(api, dataset, formula):
    return api.post("/v1/models", json={"name": new_name(), "dataset": dataset, "formula": formula})


def test_the_columns_of_a_design_matrix(api, within, refused):
    most = LIMITS.max_design_columns
    dataset = ok(store(api, digits_csv(most + 100, most + 1), CSV), 201)["name"]
    levels = api.upload([{"y": row % 7, "kind": f"k{row % (most + 1)}"} for row in range(5 * most)])
    refused(lambda: fit(api, dataset, "c0 ~ ."), 422, "max_design_columns")
    refused(lambda: fit(api, dataset, "c0 ~ .^40"), 422, "max_design_columns")
    refused(lambda: fit(api, levels, "y ~ kind"), 422, "max_design_columns")
    with within():
        assert len(ok(fit(api, dataset, "c0 ~ . - c1"), 201)["coefficients"]) == most


def test_the_length_and_nesting_of_a_formula(api, within, refused):
    dataset = api.upload([{"x": x, "y": x % 4} for x in range(10)])
    longest = ("y ~ x" + " + x" * (LIMITS.max_formula_length // 4 - 2)).ljust(LIMITS.max_formula_length)

    def nested(depth):
        return f"y ~ {'(' * depth}x{')' * depth}"

    refused(lambda: fit(api, dataset, longest + " "), 422, "max_formula_length")
    for depth in (LIMITS.max_nesting + 1, 20_000):
        refused(lambda depth=depth: fit(api, dataset, nested(depth)), 422, "max_nesting")
    with within():
        ok(fit(api, dataset, longest), 201)
        ok(fit(api, dataset, nested(LIMITS.max_nesting)), 201)


def test_the_nesting_of_json(api, refused):
    name = api.line()

    def post(path, depth):
        body = '[{"x": 1, "note": %s}]' % ("[" * (depth - 2) + "]" * (depth - 2))
        return api.post(path, content=body, headers=JSON)

    for path in (f"/v1/models/{name}/predictions", "/v1/models", "/v1/scores"):
        for depth in (LIMITS.max_nesting + 1, 500_000):
            refused(lambda path=path, depth=depth: post(path, depth), 422, "max_nesting")
    ok(post(f"/v1/models/{name}/predictions", LIMITS.max_nesting))


def test_the_lengths_of_names_ids_keys_and_pages(api):
    name = api.line(name="n" * 100)
    problem(api.put(f"/v1/datasets/{'n' * 101}", json=[{"x": 1}]), 422)
    assert api.predict(name, [{"id": "𝄞" * 255, "x": 1}])[0]["id"] == "𝄞" * 255
    problem(api.ask(name, [{"id": "i" * 256, "x": 1}]), 422, None, "255")
    for length, status in ((255, 200), (256, 422)):
        ok(
            api.post(f"/v1/models/{name}/predictions", json=[{"x": 1}], headers={"Idempotency-Key": "k" * length}),
            status,
        )
    assert len(api.read(f"models/{name}/predictions", limit=10_000)["items"]) == 2
    problem(api.get(f"/v1/models/{name}/predictions?limit=10001"), 422)
