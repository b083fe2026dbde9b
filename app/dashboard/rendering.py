"""From a template to a reply that is safe to show, and from an error to a page."""

import asyncio
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, quote, unquote, urlencode

import msgspec
from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse
from starlette.requests import cookie_parser

from app.api.auth import LOGIN, is_page
from app.api.dependencies import RequestContext
from app.api.problems import describe_error, problem_reply
from app.api.routing import StrictRoute, as_response
from app.dashboard import assets, formatting
from app.dashboard.controls import CONTROLS
from app.dashboard.wording import worded
from app.errors import Problem, Unauthorized

if TYPE_CHECKING:
    from jinja2 import Environment

# Plotly adds an empty <style> element and fills it through the CSS object model. This is the hash of no text.
_EMPTY_STYLE = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"
_POLICY = (
    f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY_STYLE}; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
HEADERS = {
    "content-security-policy": _POLICY,
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
# Carries what a form did to the page that it leads to.
_FLASH = "aftercast_flash"


def new_router() -> APIRouter:
    return APIRouter(include_in_schema=False, route_class=StrictRoute)


async def page(context: RequestContext, template: str, problem: Problem | None = None, /, **values: Any) -> Response:
    """`problem` is an error to show beside the form that caused it. It gives the page its status."""
    if problem:
        context.error_code = problem.code
    flash = unquote(cookie_parser(context.header(b"cookie")).get(_FLASH, ""))
    body = await asyncio.to_thread(_render, context, template, {"problem": problem, "flash": flash, **values})
    response = HTMLResponse(body, problem.status if problem else 200, HEADERS)
    if flash:
        response.delete_cookie(_FLASH, context.root_path or "/")
    return response


def redirect(context: RequestContext, path: str, flash: str = "") -> Response:
    """`flash` is shown once, on the next page. forms.js gets a 204, as a script can't see where a 303 leads."""
    status = 204 if b"x-requested-with" in context.headers else 303
    response = Response(status_code=status, headers=HEADERS | {"location": context.root_path + path})
    if flash:
        response.set_cookie(_FLASH, quote(flash, safe=""), 60, path=context.root_path or "/", httponly=True)
    return response


def error_response(context: RequestContext, error: Exception) -> Response:
    """A page under the dashboard's paths, and a problem document elsewhere."""
    if not is_page(context.path):
        return as_response(problem_reply(context, error))
    problem, headers = describe_error(context, error)
    if isinstance(error, Unauthorized):
        query = context.scope["query_string"].decode("latin-1")
        wanted = quote(context.path, safe="/:") + (f"?{query}" if query else "")
        back = f"?{urlencode({'next': wanted})}" if context.scope["method"] == "GET" and wanted != "/" else ""
        return redirect(context, LOGIN + back)
    if problem["status"] == 405 and context.scope["method"] == "GET":  # A form's address: go to the page above it.
        return redirect(context, quote(context.path.rpartition("/")[0], safe="/:").removesuffix("/ui") or "/")
    return HTMLResponse(_render(context, "error.html", {"problem": problem}), problem["status"], HEADERS | headers)


def _render(context: RequestContext, template: str, values: dict[str, Any]) -> bytes:
    root, query = context.root_path, context.scope["query_string"].decode("latin-1")

    def url(path: str, **query: Any) -> str:
        given = {name: value for name, value in query.items() if value}
        return f"{root}{path}?{urlencode(given)}" if given else f"{root}{path}"

    common = {
        "url": url,
        # This page, with some of its query changed.
        "link": lambda **changes: url(quote(context.path, safe="/:"), **dict(parse_qsl(query)) | changes),
        "static": lambda name: url(f"/ui/static/{name}", v=assets.fingerprint(name)),
        "path": context.path,
        "ref": context.scope.get("path_params", {}).get("ref"),
        "admin": context.caller is not None and context.caller.may("admin"),
        "signed_in": context.caller is not None and context.service.keys.keyring.required,
    }
    return _environment().get_template(template).render(common | values).encode(errors="replace")


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, FileSystemLoader

    loader = FileSystemLoader(Path(__file__).with_name("templates"))
    environment = Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.do"]
    )
    environment.filters.update(formatting.FILTERS, worded=worded)
    environment.globals.update(map_style_ids=assets.map_style_ids, controls=CONTROLS)
    # msgspec writes NaN and infinity as null, which a browser can parse.
    environment.policies["json.dumps_function"] = lambda value, **_: msgspec.json.encode(value).decode()
    return environment
