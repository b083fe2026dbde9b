import io

import pandas as pd
import pytest

from tests.faults.rig import spawned
from tests.support.server import serving


@pytest.mark.slow
def test_no_process_of_the_service_loads_pandas_for_a_file_that_pandas_wrote():
    parquet = "application/vnd.apache.parquet"
    with serving() as server:
        path = f"/v1/models/{server.api.line()}/predictions"
        for rows in (3, 30_000):
            times = pd.date_range("2026-01-01", periods=rows, freq="s", unit="ns")
            file = pd.DataFrame({"x": range(rows), "at": times, "shop": pd.Categorical(["a"] * rows)}).to_parquet()
            reply = server.api.post(path, content=file, headers={"Content-Type": parquet, "Accept": parquet})
            assert pd.read_parquet(io.BytesIO(reply.content))["prediction"].tolist() == list(range(0, 2 * rows, 2))
        for process in [server.processes()[0], *spawned(server)]:
            loaded = " ".join(each.path for each in process.memory_maps())
            assert "libparquet" in loaded and "/pandas/" not in loaded
