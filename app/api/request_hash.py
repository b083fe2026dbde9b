"""The hash that tells a retry from another request with the same `Idempotency-Key`."""

import hashlib
import io
from pathlib import Path
from typing import IO

from app.errors import Problem
from app.settings import Settings
from app.tabular.upload import MULTIPART, Upload, decompressed, unpacked


def request_hashes(target: str, upload: Upload, limit: str, settings: Settings) -> tuple[str, str]:
    """The hash of what is asked, and that of the bytes as sent, which is the one that release 0.1.0 stored.

    A client draws a new multipart boundary for each try, and gzip writes the time into its header. `target` stands for
    the path and query, and `limit` names the setting that caps the body.
    """
    content, content_type = upload.content, upload.content_type
    boundary = content_type.partition("boundary=")[2].strip('"').encode("latin-1")
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
        as_sent = _digest(target, file, boundary)
        try:
            if content_type.lower().startswith(MULTIPART):
                with unpacked(upload, settings, dataset=limit == "max_dataset_bytes") as source:
                    return _digest(f"{target} {source.format} {sorted(source.options.items())}", source.file), as_sent
            if upload.content_encoding:
                file.seek(0)
                with decompressed(file, upload.content_encoding, limit, settings) as plain:
                    return _digest(target, plain), as_sent
        except Problem:
            pass  # Whatever reads the body next says what is wrong with it.
    return as_sent, as_sent


def running_hash(target: str, upload: Upload) -> "hashlib._Hash | None":
    """Where both hashes are of the bytes as they come: the hash to update with them."""
    content_type = upload.content_type
    plain = not (upload.content_encoding or content_type.lower().startswith(MULTIPART) or "boundary=" in content_type)
    return hashlib.sha256(target.encode()) if plain else None


def _digest(target: str, file: IO[bytes], without: bytes = b"") -> str:
    digest = hashlib.sha256(target.encode())
    while chunk := file.read(2**20) + file.readline(2**20):
        digest.update(chunk.replace(without, b""))
    return digest.hexdigest()
