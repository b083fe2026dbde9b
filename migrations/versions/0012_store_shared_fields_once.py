"""Store once what the entries of a request share, and key blocks by one integer

The blocks are moved to a new table a few megabytes at a time, all in the one transaction of the upgrade. Their ids and
inputs are not changed.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import sqlalchemy as sa
from alembic import op
from numpy.typing import NDArray

revision = "0012"
down_revision = "0011"

BATCH_BLOCKS = 4000
BATCH_BYTES = 4 * 2**20

_OWN = [("prediction", "<f8"), ("lower", "<f8"), ("upper", "<f8"), ("extrapolated", "?")]
_KIND = [("conformal", "?"), ("history", "?")]
_START = [("position", "<i8"), ("time", "<i8")]
OLD_ENTRY = np.dtype([*_START, *_OWN[:3], ("level", "<f8"), ("version", "<i4"), _OWN[3], *_KIND])
ENTRY = np.dtype(_OWN)
RUN = np.dtype(
    [*_START, ("level", "<f8"), ("token", "<i8"), ("version", "<i4"), ("rows", "<u2"), ("offset", "<u2"), *_KIND]
)


def upgrade() -> None:
    connection = op.get_bind()
    embedded = connection.dialect.name == "sqlite"
    op.rename_table("blocks", "old_blocks")
    if not embedded:
        op.execute("ALTER INDEX blocks_pk RENAME TO old_blocks_pk")
    op.create_table(
        "blocks",
        sa.Column("key", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), autoincrement=False, nullable=False),
        *(sa.Column(name, sa.BigInteger(), nullable=name == "version") for name in ("last", "rows", "version")),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("earliest", "latest")),
        *(sa.Column(name, sa.LargeBinary(), nullable=False) for name in ("runs", "entries", "times")),
        *(sa.Column(name, sa.LargeBinary(), nullable=name == "ids") for name in ("ids", "inputs")),
        sa.PrimaryKeyConstraint("key", name=op.f("blocks_pk")),
    )
    if not embedded:
        # The default, pglz, takes several times as long as writing the bytes. A server may be built without lz4.
        has_lz4 = "SELECT 'lz4' = ANY(enumvals) FROM pg_settings WHERE name = 'default_toast_compression'"
        storage = "COMPRESSION lz4" if connection.exec_driver_sql(has_lz4).scalar() else "STORAGE EXTERNAL"
        for name in ("runs", "entries", "times", "ids", "inputs"):
            op.execute(f"ALTER TABLE blocks ALTER COLUMN {name} SET {storage}")
    cursor: Any = connection.connection.cursor(**{"described": False} if embedded else {"binary": True})
    for batch in _batches(cursor):
        columns = "model_id, first, token, rows, last, version, earliest, latest, entries, ids, inputs"
        rows = _converted(cursor.execute(f"SELECT {columns} FROM old_blocks WHERE {batch} ORDER BY first").fetchall())
        if embedded:
            # First, so that the new rows take their pages and the file does not grow.
            cursor.execute(f"DELETE FROM old_blocks WHERE {batch}")
            cursor.executemany(f"INSERT INTO blocks VALUES ({', '.join('?' * 11)})", rows)
        else:
            with cursor.copy("COPY blocks FROM STDIN (FORMAT BINARY)") as copy:
                copy.set_types(["int8"] * 6 + ["bytea"] * 5)
                for row in rows:
                    copy.write_row(row)
    op.drop_table("old_blocks")


def _batches(cursor: Any) -> Iterator[str]:
    """Conditions that each take some consecutive blocks of one model."""
    for (model_id,) in cursor.execute("SELECT id FROM models ORDER BY id").fetchall():
        sizes = f"SELECT first, length(entries) + length(inputs) FROM old_blocks WHERE model_id = {model_id}"
        last = -1
        while found := cursor.execute(f"{sizes} AND first > {last} ORDER BY first LIMIT {BATCH_BLOCKS}").fetchall():
            firsts, lengths = np.array(found).T
            for some in np.split(firsts, np.flatnonzero(np.diff(lengths.cumsum() // BATCH_BYTES)) + 1):
                last = some[-1]
                yield f"model_id = {model_id} AND first BETWEEN {some[0]} AND {last}"


def _converted(old: list[Any]) -> Iterator[tuple[Any, ...]]:
    firsts, tokens, counts = np.array([block[1:4] for block in old]).T
    before = np.frombuffer(b"".join([block[8] for block in old]), OLD_ENTRY)
    history, block_of_row = before["history"], np.repeat(np.arange(len(old)), counts)
    shared = {name: before[name] for name in ("level", "version", "conformal", "history")}
    shared["time"] = np.where(history, 0, before["time"])
    # A run ends with its block, where an entry was erased, and where what is shared changes.
    ends = (np.diff(block_of_row) > 0) | (np.diff(before["position"]) != 1)
    for values in shared.values():
        ends |= values[1:] != values[:-1]
    starts = np.flatnonzero(np.r_[True, ends])
    block_of_run = block_of_row[starts]

    runs, entries = np.empty(len(starts), RUN), np.empty(len(before), ENTRY)
    for name, values in shared.items():
        runs[name] = values[starts]
    runs["position"], runs["rows"] = before["position"][starts], np.diff(starts, append=len(before))
    runs["token"], runs["offset"] = tokens[block_of_run], runs["position"] - firsts[block_of_run]
    for name, _ in _OWN:
        entries[name] = before[name]

    arrays = (runs, block_of_run), (entries, block_of_row), (before["time"][history], block_of_row[history])
    for block, *new in zip(old, *(_by_block(records, of, len(old)) for records, of in arrays), strict=True):
        model_id, first, _, rows, last, version, earliest, latest, _, ids, inputs = block
        yield model_id << 40 | first, last, rows, version, earliest, latest, *new, ids, inputs


def _by_block(records: NDArray[Any], block_of_record: NDArray[Any], count: int) -> list[bytes]:
    data, bounds = records.tobytes(), np.searchsorted(block_of_record, np.arange(count + 1)) * records.itemsize
    return [data[start:stop] for start, stop in pairwise(bounds.tolist())]
