"""Versions that were stored in model format 1 gain an alarm on their bias."""

import sqlite3
from contextlib import closing

import numpy as np

from app.stats.models.model import Model
from app.stats.monitoring.error_drift import Detector
from app.storage.db.database import Database
from app.storage.db.migrate import migrate
from tests.stored.test_stored import DUMPS, restore


def test_a_converted_version_is_quiet_on_usual_errors_and_sees_them_move_to_one_side(tmp_path):
    path, rng = tmp_path / "stored.db", np.random.default_rng(0)
    restore(DUMPS[0], f"sqlite:///{path}")
    with closing(Database(f"sqlite:///{path}")) as database:
        migrate(database)
    with closing(sqlite3.connect(path)) as connection:
        models = [Model.from_bytes(data) for (data,) in connection.execute("SELECT data FROM versions")]
    watched = [model for model in models if model.reference is not None]
    assert len(watched) == len(models) - 1 == 8
    for model in watched:
        # The sizes stay the same, so only a bet on the bias can see the change.
        sizes = min(np.sqrt(model.expected_mspe), model.reference.score_functions[0].high) * rng.uniform(0.3, 1, 4000)
        signs = np.r_[rng.choice([-1, 1], 3000), np.ones(1000)]
        ((place, cause),) = Detector.start(model.reference).advance(sizes * signs)[1]
        assert place > 3000 and cause == "bias"
