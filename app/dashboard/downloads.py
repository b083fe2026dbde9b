"""A file that has been predicted, given back with its predictions."""

import secrets
from typing import Any

import msgspec
import numpy as np
from fastapi import Response

from app.columns import Column, Field, Floats, SparseCells
from app.dashboard.rendering import HEADERS
from app.services.idempotency import JSON_THEN_CSV, Reply
from app.services.serving.results import PredictionResult, column_of

SKIPPED_SHOWN = 1_000


def predicted_file(result: PredictionResult, start: int, stop: int) -> Reply:
    """What the page shows, and the file: its columns, then the answers.

    As in the ledger's export, a column named like an answer gets a prefix.
    """
    from app.tabular.export import write_table

    answers, frame = result.frame(start, stop), {}
    if result.table.ids is not None:
        del answers["id"]
    for name, cells in result.table.cells.items():
        while name in answers or name in frame:
            name = f"inputs.{name}"
        frame[name] = _as_column(cells[start:stop])
    frame |= answers
    csv = b"".join(write_table("csv", [Field(name, column.type) for name, column in frame.items()], [frame]))
    bad = np.flatnonzero(False if result.skipped.bad is None else result.skipped.bad[start:stop])
    errors = [result.skipped.of_row(start + row)[0] for row in bad[:SKIPPED_SHOWN].tolist()]
    replayed = sum(int(((each.rows >= start) & (each.rows < stop)).sum()) for each in result.replays)
    shown = {"preview": result.preview(start, stop), "replayed": replayed, "errors": errors}
    # The file may spell an id in another way, and an erasure must find the reply while it is kept.
    ids = None if result.table.ids is None else result.table.ids[start:stop]
    return Reply(b"\n".join([msgspec.json.encode(shown | {"ids": ids}), csv]), media_type=JSON_THEN_CSV)


def with_file(page: Response, csv: bytes) -> Response:
    """Both in one reply, so that the file needs no address. forms.js hands it to the page's download link."""
    boundary = secrets.token_hex(16)
    head = f"--{boundary}\r\nContent-Disposition: form-data; name=".encode()
    parts = (
        head + b'"page"\r\n\r\n',
        page.body,
        b"\r\n" + head + b'"file"; filename="predictions.csv"\r\nContent-Type: text/csv\r\n\r\n',
        csv,
        f"\r\n--{boundary}--\r\n".encode(),
    )
    return Response(b"".join(parts), headers=HEADERS, media_type=f"multipart/form-data; boundary={boundary}")


def _as_column(cells: Floats | list[Any] | SparseCells) -> Column:
    if isinstance(cells, np.ndarray):
        return Column("number", cells)
    values = cells.dense() if isinstance(cells, SparseCells) else cells
    if set(map(type, values)) <= {bool, type(None)}:
        return column_of(values)
    return Column.of_text(
        value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode() for value in values
    )
