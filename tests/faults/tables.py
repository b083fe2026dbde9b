"""A made-up table that is large enough for a fit to take many steps."""

import io

import numpy as np
import pyarrow
import pyarrow.parquet

from tests.support.server import new_name, ok

ROWS = 400_000

# Over a hundred columns, so that this fit is still under way when a test strikes.
SLOW = "won ~ ns(a, 10) * ns(b, 10)"


def upload_large(api):
    chance = np.random.default_rng(0)
    a, b, region = chance.normal(size=ROWS), chance.uniform(size=ROWS), chance.integers(3, size=ROWS)
    y = 1 + 2 * a - b + region + chance.normal(size=ROWS)
    file = io.BytesIO()
    columns = {"a": a, "b": b, "region": np.array(["east", "north", "west"])[region], "y": y, "won": y > 1}
    pyarrow.parquet.write_table(pyarrow.table(columns), file)
    headers = {"Content-Type": "application/vnd.apache.parquet"}
    return ok(api.put(f"/v1/datasets/{new_name()}", content=file.getvalue(), headers=headers), 201)["name"]
