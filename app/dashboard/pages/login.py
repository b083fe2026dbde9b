"""Asking for a key, and keeping it in a cookie."""

import re

from fastapi import Response

from app.api.auth import COOKIE, LOGIN
from app.api.dependencies import RequestContext, TheCall
from app.dashboard.forms import asked, posted
from app.dashboard.rendering import new_router, page, redirect
from app.errors import Forbidden

router = new_router()

# Only a page of the dashboard, so that a link cannot send a user elsewhere after signing in.
_OWN_PAGE = re.compile(r"/(ui(/\w[\w.:-]*)+)?(\?[!-~]*)?", re.ASCII)


@router.get(LOGIN)
async def login_page(call: TheCall) -> Response:
    if not (await call.service.refresh_keys()).required:
        return redirect(call, "/")
    return await page(call, "login.html", next=_own_page(asked(call)))


@router.post(LOGIN)
async def log_in(call: TheCall) -> Response:
    form = await posted(call)
    key = form.get("key", "").strip()
    caller = (await call.service.refresh_keys()).caller(key.encode())
    if caller is None or not caller.may("read"):
        problem = (
            Forbidden("scope_required", "This key may only predict. The dashboard needs the scope `read` or `admin`.")
            if caller
            else Forbidden("key_required", "This key is unknown or revoked.")
        )
        return await page(call, "login.html", problem, next=_own_page(form))
    response = redirect(call, _own_page(form))
    response.set_cookie(COOKIE, key, path=_cookie_path(call), secure=_is_https(call), httponly=True, samesite="lax")
    return response


@router.post("/ui/logout")
async def log_out(call: TheCall) -> Response:
    response = redirect(call, LOGIN)
    response.delete_cookie(COOKIE, _cookie_path(call), secure=_is_https(call), httponly=True)
    return response


def _own_page(form: dict[str, str]) -> str:
    return form["next"] if _OWN_PAGE.fullmatch(form.get("next", "")) else "/"


def _cookie_path(call: RequestContext) -> str:
    return call.scope["root_path"] or "/"


def _is_https(call: RequestContext) -> bool:
    """The browser's `Origin` tells, also behind a proxy that adds no header."""
    signs = (call.scope["scheme"], call.header(b"origin"), call.header(b"x-forwarded-proto"))
    return any(sign.lower().startswith("https") for sign in signs)
