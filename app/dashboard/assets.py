"""The files that pages load. Plotly's script comes from its installed package, which is never imported."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from fastapi import Response
from fastapi.staticfiles import StaticFiles


class _ImmutableFiles(StaticFiles):
    def file_response(self, *arguments: Any, **named: Any) -> Response:
        response = super().file_response(*arguments, **named)
        response.headers["cache-control"] = "public, max-age=31536000, immutable"
        response.headers["x-content-type-options"] = "nosniff"
        return response


FILES = _ImmutableFiles(packages=[("app.dashboard", "static"), ("plotly", "package_data")])


def fingerprint(name: str) -> str:
    """Changes with the file, so that a browser may keep each address for good."""
    status = _path(name).stat()
    return f"{status.st_size:x}-{int(status.st_mtime):x}"


@cache
def map_style_ids() -> list[str]:
    """Plotly adds an inline style for maps, which the pages' policy forbids, unless an element has its id already."""
    found = re.findall(rb'getElementById\("([0-9a-f]{64})"\)', _path("plotly.min.js").read_bytes())
    return [each.decode() for each in found]


@cache
def _path(name: str) -> Path:
    return Path(FILES.lookup_path(name)[0])
