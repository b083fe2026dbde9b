import asyncio
import tempfile
from types import SimpleNamespace

from app.api import dependencies
from app.settings import Settings


def test_where_there_is_no_proc_a_large_body_is_a_plain_file_that_ends_with_its_request(monkeypatch, tmp_path):
    """As on macOS and Windows. The latter can't reopen a file that is deleted on closing."""
    monkeypatch.setattr(dependencies, "_OPEN_FILES", False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    content = b"x" * 2**21

    async def receive():
        return {"type": "http.request", "body": content}

    scope = {"state": {"service": SimpleNamespace(settings=Settings())}, "headers": [], "root_path": "", "path": "/"}
    context = dependencies.RequestContext(scope, receive)
    body = asyncio.run(context.body())
    context._spool.close()
    assert body.read_bytes() == content
    context.close()
    assert not list(tmp_path.iterdir())
