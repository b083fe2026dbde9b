import gzip
import io
import os
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from aftercast import AftercastError, AftercastWarning, Client, File
from tests.support.server import new_name

CSV = b"zip;x\n01234;1,5\n10115;2,5\n"
ROWS = [{"zip": "01234", "x": 1.5}, {"zip": "10115", "x": 2.5}]


def test_a_path_an_open_file_and_a_pipe_give_the_same_dataset(client, tmp_path):
    (tmp_path / "a.CSV").write_bytes(CSV)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(CSV))
    pd.DataFrame(ROWS).to_excel(tmp_path / "a.xlsx", index=False)
    reader, writer = os.pipe()
    os.write(writer, CSV)
    os.close(writer)
    parquet = File(io.BytesIO(pd.DataFrame(ROWS).to_parquet()), "parquet")
    with open(reader, "rb") as pipe, gzip.open(tmp_path / "a.csv.gz") as unpacked:
        for source in (*tmp_path.iterdir(), str(tmp_path / "a.CSV"), io.BytesIO(CSV), pipe, unpacked, parquet):
            name = client.upload(new_name(), source, types={"zip": "text"}).name
            assert list(client.rows(name)) == ROWS


def test_a_warning_about_a_file_points_at_the_call(service):
    rows = io.BytesIO(b"x,y\n1,2\n3,4\n5,6\nTotal,12\n")
    with Client(service.url) as client, pytest.warns(AftercastWarning, match="(?i)total") as caught:
        assert client.upload(new_name(), rows).rows == 3
    assert caught[0].filename == __file__


def test_a_file_appears_whole_or_not_at_all(client, service, tmp_path):
    name, answers = service.api.line(), tmp_path / "answers.parquet"
    client.predict(name, [{"x": 1}], to=answers)
    with pytest.raises(AftercastError):
        client.predict(name, [{"x": "tall"}], to=answers)
    assert list(tmp_path.iterdir()) == [answers]
    assert list(pd.read_parquet(answers).prediction) == [2]
    client.export_ledger(name, file := io.BytesIO())
    assert list(pd.read_csv(io.BytesIO(file.getvalue())).prediction) == [2]


def test_nothing_is_recorded_where_the_answers_could_not_be_kept(client, service, tmp_path):
    name = service.api.line()
    for to, error in ((tmp_path / "absent/a.csv", OSError), ("panda", ValueError), (io.StringIO(), TypeError)):
        with pytest.raises(error):
            client.predict(name, [{"x": 1}], to=to)
    assert client.performance(name).predictions == 0


def test_large_files_are_streamed_both_ways(client, tmp_path):
    source, name, sent = tmp_path / "large.parquet", new_name(), []
    pd.DataFrame(np.random.default_rng(0).random((300_000, 10)), columns=list("abcdefghij")).to_parquet(source)
    size = source.stat().st_size
    client.is_alive()
    tracemalloc.start()
    try:
        client.upload(name, File(source, progress=lambda *counts: sent.append(counts)))
        client.export_rows(name, tmp_path / "back.parquet")
        assert tracemalloc.get_traced_memory()[1] < size / 3
    finally:
        tracemalloc.stop()
    assert len(sent) > 10
    assert sent[-1] == (size, size)
    assert pd.read_parquet(tmp_path / "back.parquet").equals(pd.read_parquet(source))
    client.delete_dataset(name)
