"""An export that can't be written passes the error on, and ends its threads before that."""

import threading

import numpy as np
import pandas as pd
import pytest

from app.schemas.ledger import LedgerOptions
from app.services.ledger.export import export
from app.tabular import export as tables
from benchmarks.simulation import simulation
from tests.faults.rig import small_disk


@pytest.mark.slow
@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_an_export_to_a_full_disk_leaves_no_thread(monkeypatch, format):
    monkeypatch.setattr(tables, "MAX_ROWS", 2000)
    monkeypatch.setattr(tables, "_SINK_BYTES", 2**12)
    with simulation() as world, small_disk(1) as disk:
        name = world.fit(None, "y ~ 0 + x", coefficients={"x": 2})
        world.predict(name, pd.DataFrame({"x": np.random.default_rng(0).normal(size=60_000)}))
        (path := disk / "export").touch()
        before = set(threading.enumerate())
        # The error's traceback holds the export's generators, as it does in the service until a garbage collection.
        with pytest.raises(OSError, match="No space") as raised:
            export(world.context, name, LedgerOptions(), format, path)
        assert set(threading.enumerate()) <= before, raised
