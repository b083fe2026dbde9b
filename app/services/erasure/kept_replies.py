"""Finds erased ids and values in the replies that are kept for an `Idempotency-Key`."""

import csv
import io
from collections.abc import Iterator
from typing import Any

import msgspec

from app.services.erasure.traces import Traces
from app.services.idempotency import JSON_THEN_CSV
from app.storage import idempotency
from app.storage.db.transaction import Transaction
from app.storage.idempotency import StoredReply


def find(tx: Transaction, model: str, traces: Traces, since: int = 0) -> list[tuple[str, str]]:
    """The owner and the key of each of a model's replies that holds a trace, or whose key does."""
    return [
        (owner, key)
        for owner, key, reply in idempotency.of_model(tx, model, since)
        if traces.without_words(key) != key or (reply is not None and _holds(reply, traces))
    ]


def erase(tx: Transaction, found: list[tuple[str, str]], traces: Traces) -> None:
    """A key stays unless it is a trace itself, so that a late retry is refused and does not record the rows again."""
    for owner, key in found:
        (idempotency.forget_reply if traces.without_words(key) == key else idempotency.remove)(tx, owner, key)


def _holds(reply: StoredReply, traces: Traces) -> bool:
    return any(
        text in traces.terms or (("'" in text or '"' in text) and traces.are_in_message(text)) for text in _texts(reply)
    ) or any(f"[{value}]".encode() in reply.body for value in traces.values)


def _texts(reply: StoredReply) -> Iterator[str]:
    if reply.media_type == JSON_THEN_CSV:
        for body, media_type in zip(reply.body.split(b"\n", 1), ("application/json", "text/csv"), strict=True):
            yield from _texts(StoredReply(body, reply.status, media_type, ()))
    elif "json" in reply.media_type:
        yield from _strings(msgspec.json.decode(reply.body))
    elif "csv" in reply.media_type:
        for row in csv.reader(io.StringIO(reply.body.decode("utf-8-sig"), newline="")):
            # A cell that a spreadsheet would take for a formula is written after an apostrophe.
            yield from (form for cell in row for form in {cell, cell.removeprefix("'")})
    elif "parquet" in reply.media_type:
        import pyarrow.parquet

        for column in pyarrow.parquet.read_table(io.BytesIO(reply.body)).columns:
            yield from map(str, column.to_pylist())
    else:
        yield from _tensor_texts(reply)


def _tensor_texts(reply: StoredReply) -> Iterator[str]:
    """After the JSON come the binary tensors, in which each text follows four bytes of its length."""
    start = int(dict(reply.headers)["inference-header-content-length"])
    document = msgspec.json.decode(reply.body[:start])
    yield from _strings(document)
    for tensor in document["outputs"]:
        stop = start + tensor.get("parameters", {}).get("binary_data_size", 0)
        while tensor["datatype"] == "BYTES" and start < stop:
            size = int.from_bytes(reply.body[start : start + 4], "little")
            yield reply.body[start + 4 : start + 4 + size].decode()
            start += 4 + size
        start = stop


def _strings(document: Any) -> Iterator[str]:
    if isinstance(document, str):
        yield document
    elif isinstance(document, dict | list):
        for item in document.values() if isinstance(document, dict) else document:
            yield from _strings(item)
