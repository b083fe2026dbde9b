"""The files that pages load. Plotly's script comes from its installed package, which is never imported."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse

from app.errors import NotFound, quoted

router = APIRouter(include_in_schema=False)

_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@router.get("/ui/static/{name}")
async def static_file(name: str) -> Response:
    file = _files().get(name)
    if file is None:
        raise NotFound("not_found", f"There is no file {quoted(name)}.")
    headers = {"cache-control": "public, max-age=31536000, immutable", "x-content-type-options": "nosniff"}
    return FileResponse(file, headers=headers, media_type=_TYPES[file.suffix])


def stamp(name: str) -> str:
    """Changes with the file, so that a browser may keep each address for good."""
    status = _files()[name].stat()
    return f"{status.st_size:x}-{int(status.st_mtime):x}"


@cache
def map_style_ids() -> list[str]:
    """Plotly adds an inline style for maps, which the pages' policy forbids, unless an element has its id already."""
    found = re.findall(rb'getElementById\("([0-9a-f]{64})"\)', _files()["plotly.min.js"].read_bytes())
    return [each.decode() for each in found]


@cache
def _files() -> dict[str, Path]:
    plotly = find_spec("plotly")
    assert plotly is not None and plotly.origin is not None
    own = [file for file in Path(__file__).with_name("static").iterdir() if file.suffix in _TYPES]
    return {file.name: file for file in (*own, Path(plotly.origin).with_name("package_data") / "plotly.min.js")}
