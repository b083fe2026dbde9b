"""A step of a deletion reads what it deletes, and not all that is left."""

from contextlib import closing
from itertools import count

import pytest
from sqlalchemy import insert

from app.storage.db.database import Database
from app.storage.db.deletion import StepwiseDelete
from app.storage.db.migrate import migrate
from app.storage.db.tables import pending_actuals


@pytest.mark.parametrize("order", [["id"], ["recorded_at", "id"]])
def test_sqlites_work_for_a_step_does_not_grow_with_the_table(tmp_path, order):
    deletion = StepwiseDelete(pending_actuals, pending_actuals.c.model_id == 1, *order, rows=10)

    def instructions(rows):
        with closing(Database(f"sqlite:///{tmp_path}/{rows}.db")) as database:
            migrate(database)
            with pytest.raises(InterruptedError), database.write() as tx:
                tx.raw.cursor.execute("PRAGMA defer_foreign_keys = ON")
                tx.raw.many(insert(pending_actuals), [(1, f"id-{row}", 7, b"") for row in range(rows)])
                counter = count()
                tx.raw.cursor.connection.set_progress_handler(lambda: next(counter) < 0, 1)
                assert deletion.step(tx) == 10
                raise InterruptedError  # Rolls back the rows, which have no model.
        return next(counter)

    assert instructions(2000) < 1.5 * instructions(20)
