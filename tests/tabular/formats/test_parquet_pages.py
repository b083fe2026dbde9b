"""Parquet files that decode to more than their footers say: kept from the serving process, and stopped in a worker."""

import io
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from app.tabular.formats.parquet_pages import footer_bounds_memory
from tests.faults.rig import spawned
from tests.support.server import ok, problem, serving
from tests.tabular.formats.test_parquet import written
from tests.tabular.reading import PARQUET

TABLE = pa.table(
    {
        "x": np.random.default_rng(0).normal(size=5000),
        "n": pa.array(range(5000), mask=np.arange(5000) % 3 == 0),
        "flag": np.arange(5000) % 2 == 0,
        "text": [f"text {row % 700}" for row in range(5000)],
        "none": pa.nulls(5000, pa.string()),
    }
)


def is_bounded(file):
    return footer_bounds_memory(io.BytesIO(file), pq.read_metadata(io.BytesIO(file)))


def varint(number):
    number, data = 2 * number, b""
    while number >= 128:
        number, data = number >> 7, data + bytes([number & 127 | 128])
    return data + bytes([number])


def understated(file, number):
    """With 1 for each such number in the footer."""
    start = len(file) - 8 - int.from_bytes(file[-8:-4], "little")
    assert varint(number) in file[start:]
    footer = file[start:-8].replace(varint(number), varint(1))
    return file[:start] + footer + len(footer).to_bytes(4, "little") + b"PAR1"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_dictionary": False, "compression": "none", "data_page_size": 500, "write_page_checksum": True},
        {"data_page_version": "2.0", "compression": "zstd", "row_group_size": 999, "write_page_index": True},
        {"version": "1.0", "dictionary_pagesize_limit": 1000},
    ],
)
def test_the_footer_of_an_ordinary_file_bounds_it(options):
    assert is_bounded(written(TABLE, **options))


def test_no_footer_bounds_a_delta_encoding_or_pages_that_it_understates():
    assert not is_bounded(written(TABLE, use_dictionary=False, column_encoding={"text": "DELTA_BYTE_ARRAY"}))
    file = written(TABLE.select(["x"]))
    for number in (5000, pq.read_metadata(io.BytesIO(file)).row_group(0).total_byte_size):
        assert not is_bounded(understated(file, number))


def test_damage_to_a_page_header_raises_nothing():
    file = written(TABLE.slice(0, 3))
    results = {is_bounded(file[:at] + bytes([byte]) + file[at + 1 :]) for at in range(4, 80) for byte in (0, 28, 255)}
    assert results == {True, False}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a worker's memory")
def test_a_cell_that_decodes_to_gigabytes_is_a_413_and_never_reaches_the_serving_process():
    # pyarrow writes a dictionary's values one by one, so the 1.5 GB never exist here.
    texts = pa.DictionaryArray.from_arrays(np.zeros(15_000, np.int32), ["x" * 10**5])
    table = pa.table({"x": [1.0], "cell": pa.ListArray.from_arrays([0, len(texts)], texts)})
    options = {"use_dictionary": False, "column_encoding": {"cell.list.element": "DELTA_BYTE_ARRAY"}}
    file = written(table, store_schema=False, compression="zstd", **options)
    assert len(file) < 2**14
    with serving() as server:
        api, headers = server.api, {"Content-Type": PARQUET}
        api.put("/v1/datasets/small", content=written(TABLE.slice(0, 9)), headers=headers).raise_for_status()
        assert not spawned(server)
        for send, path in ((api.put, "/v1/datasets/big"), (api.post, f"/v1/models/{api.line()}/predictions")):
            refusal = problem(send(path, content=file, headers=headers), 413, "too_large")
            assert "far more than its footer says" in refusal["detail"]
        (worker,) = spawned(server)
        assert peak_bytes(server.process) < 300e6 and peak_bytes(worker) < 1300e6
        honest = written(pa.table({"x": [1], "cell": [["a", "b"]]}), **options)
        assert ok(api.post(path, content=honest, headers=headers))["predictions"][0]["prediction"] == 2


def peak_bytes(process):
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
