"""Speaks to a server as a user's program does, and refuses to go on after a wrong answer."""

import io
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import ArrayLike

JSON, CSV, PARQUET = "application/json", "text/csv", "application/vnd.apache.parquet"


class Mismatch(Exception):
    """A server refused, or its answer was not the right one, so that its time would mean nothing."""


def expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Mismatch(otherwise)


def expect_same(ours: ArrayLike, theirs: ArrayLike, what: str) -> None:
    same = np.shape(ours) == np.shape(theirs) and np.allclose(ours, theirs, rtol=1e-6, atol=1e-8)
    expect(same, f"Our {what} and the peer's differ: {np.ravel(ours)[:5]} and {np.ravel(theirs)[:5]}")


def fresh_name() -> str:
    return f"bench-{uuid.uuid4().hex[:12]}"


def parquet_of(table: pa.Table) -> bytes:
    file = io.BytesIO()
    pq.write_table(table, file, use_dictionary=False)
    return file.getvalue()


def _refuse_errors(reply: httpx.Response) -> None:
    if reply.is_error:
        call = f"{reply.request.method} {reply.request.url.path}"
        raise Mismatch(f"{call} answered {reply.status_code}: {reply.read()[:300].decode(errors='replace')}")


class Client(httpx.Client):
    sqlite_file: Path | None = None  # The service's, for the commands that open it themselves.

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        hooks = {"response": [_refuse_errors]}
        super().__init__(base_url=url, headers=headers, timeout=3600, trust_env=False, event_hooks=hooks)

    def upload(self, table: pa.Table | Path, name: str = "") -> str:
        """Stores a table, or streams a CSV or Parquet file, as a new dataset. Gives its name."""
        name = name or fresh_name()
        if isinstance(table, Path):
            kind = CSV if table.suffix == ".csv" else PARQUET
            headers = {"Content-Type": kind, "Content-Length": str(table.stat().st_size)}
            self.put(f"/v1/datasets/{name}", content=_pieces(table), headers=headers)
        else:
            self.put(f"/v1/datasets/{name}", content=parquet_of(table), headers={"Content-Type": PARQUET})
        return name

    def fit(self, dataset: str, formula: str | None, **options: Any) -> Any:
        request = {"name": fresh_name(), "dataset": dataset, "formula": formula, **options}
        return self.post("/v1/models", json=request).json()

    def send_table(
        self, path: str, body: bytes, kind: str = PARQUET, accept: str = JSON, **options: Any
    ) -> httpx.Response:
        return self.post(path, content=body, params=options, headers={"Content-Type": kind, "Accept": accept})

    def predict(self, model: str, rows: pa.Table, **options: Any) -> pa.Table:
        reply = self.send_table(f"/v1/models/{model}/predictions", parquet_of(rows), accept=PARQUET, **options)
        return pq.read_table(io.BytesIO(reply.content))

    def report(self, model: str, actuals: pa.Table) -> None:
        counts = self.send_table(f"/v1/models/{model}/actuals", parquet_of(actuals)).json()
        expect(counts["matched"] == len(actuals), f"Not every actual met its prediction: {counts}")

    def performance(self, model: str, **options: Any) -> Any:
        return self.get(f"/v1/models/{model}/performance", params=options).json()

    def export(self, path: str, accept: str) -> None:
        """Reads a streamed list to its end, keeping none of it."""
        with self.stream("GET", path, headers={"Accept": accept}) as reply:
            expect(reply.headers["Content-Type"].startswith(accept), f"{path} did not answer in {accept}")
            for _ in reply.iter_raw():
                pass

    def last_cursor(self, path: str, limit: int) -> str:
        """The cursor of a list's last page, found by walking there. Empty where it has one page."""
        cursor = ""
        while later := self.page(path, cursor, limit)["next"]:
            cursor = later
        return cursor

    def page(self, path: str, cursor: str = "", limit: int = 100, **options: Any) -> Any:
        return self.get(path, params={"limit": limit, **options} | ({"cursor": cursor} if cursor else {})).json()


def _pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            yield piece
