import pytest

from app.tabular import lines, spool


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a file of some kilobytes take the way of a huge one: many blocks, two threads, a spool on disk."""
    monkeypatch.setattr(lines, "BLOCK_BYTES", 256)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 2048)
