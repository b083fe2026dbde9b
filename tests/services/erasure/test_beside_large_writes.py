"""An erased value does not outlast, in SQLite's files, the redo log of a large write that was under way."""

import time
from pathlib import Path

import pytest

from app.services.erasure.erasure import erase_one
from app.services.runtime import sweeper
from app.storage.ledger import staging, writer
from tests.services.ledger.test_merging import context, ledger  # noqa: F401
from tests.support.entries import blank_entries

ROWS = 12_000


@pytest.mark.parametrize("empty_database", ["sqlite"], indirect=True)
def test_a_subject_that_a_large_write_had_copied_is_gone_after_the_next_sweep(ledger):  # noqa: F811
    def is_in_files():
        folder = Path(ledger.database.engine.url.database).parent
        return any(b"a-secret-name" in file.read_bytes() for file in folder.iterdir())

    ledger.predict([{"id": "a", "x": 1, "who": "a-secret-name"}], subject_column="who")
    finished, names = {}, [f"s{row}" for row in range(ROWS)]
    with staging.staged_write(ledger.database, ledger.id, time.monotonic() + 30) as write:
        writer.append(write, write.model_row, blank_entries(ROWS), {}, None, names)
        erase_one(ledger.context, ledger.name, "a")
        with pytest.raises(staging.Interrupted), write.last_step():
            pass
        sweeper._finish_erasures(ledger.context, finished)
        assert is_in_files()
    sweeper._finish_erasures(ledger.context, finished)
    assert not is_in_files()
