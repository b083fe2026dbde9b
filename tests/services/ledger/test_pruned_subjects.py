"""The totals of pruned rows count a subject once, however many steps the pruning takes. All data is made up."""

import numpy as np
import pytest

from app.storage.ledger.writer import STEP_ROWS
from tests.support.server import ok

SUBJECTS = 40


@pytest.mark.slow
def test_the_count_of_subjects_and_the_interval_outlast_pruning(api):
    name, rng = api.line(), np.random.default_rng(0)
    bias = rng.normal(size=SUBJECTS)
    machines = np.arange(STEP_ROWS) % SUBJECTS
    for _ in range(3):
        rows = [{"x": 0, "machine": f"m{each}"} for each in machines]
        api.settle(name, rows, (bias[machines] + rng.normal(size=len(rows)) / 10).tolist(), subject_column="machine")
    before = api.performance(name)["metrics"]
    query = {"until": "2199-01-01T00:00:00Z", "keep_totals": True}
    assert ok(api.delete(f"/v1/models/{name}/predictions", params=query))["deleted"] == 3 * STEP_ROWS
    after = api.performance(name)["metrics"]
    assert after["effective_n"] == before["effective_n"] == SUBJECTS
    assert after["mspe_interval"] == pytest.approx(before["mspe_interval"])
