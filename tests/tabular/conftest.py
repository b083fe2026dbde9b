import pytest

from app.tabular.formats import text_encoding
from app.tabular.types import spool


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a file of some kilobytes take the way of a huge one: many blocks, two threads, a spool on disk."""
    monkeypatch.setattr(text_encoding, "BLOCK_BYTES", 256)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 2048)
