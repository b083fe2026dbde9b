"""Callers who leave out null keys: training rows are found as surely, at a bounded cost."""

import numpy as np
import pytest

from tests.faults.rig import sql
from tests.support.server import ok


def optional_rows(seed, count, always):
    random = np.random.default_rng(seed)
    return [
        {"y": random.normal() if always == "distinct" else row % 2, "x": row % 3}
        | {f"o{key}": random.normal() if random.random() < 0.6 else None for key in range(6)}
        for row in range(count)
    ]


def sets_stored(server):
    return sql(server.database, "SELECT count(*) FROM fingerprints")[0][0]


@pytest.mark.parametrize("always", ["distinct", "repeating"])
def test_training_rows_are_found_whichever_keys_they_were_sent_with(server, api, always):
    old = optional_rows(0, 300, always)
    name, before = api.fit(old, "y ~ x", family="linear")["name"], sets_stored(server)
    # With two keys or fewer, rows whose other columns repeat can't be told from the training rows.
    sent = [{key: value for key, value in row.items() if value is not None} for row in old]
    repeats = [row for row in sent if len(row) > 6][:30]
    near = [row | {max(row.keys() - {"x", "y"}): 0.5} for row in repeats[:10]]
    for row in [*repeats, *near]:
        api.settle(name, [{"at": "2026-01-01", **row}], [row["y"]], time_column="at")
    assert sets_stored(server) - before <= 4
    assert api.performance(name)["metrics"]["n"] == len(near)
    assert ok(api.post(f"/v1/models/{name}/refit"), 201)["fit"]["rows_used"] == len(old) + len(near)
