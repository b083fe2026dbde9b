"""Signing in with a key, which starts a session, and signing out."""

import re
from typing import Annotated, Any

from fastapi import Form, Response

from app.api.auth import COOKIE, LOGIN, PUBLIC, session_token
from app.api.dependencies import ContextDep, RequestContext
from app.dashboard.rendering import new_router, page, redirect
from app.errors import Forbidden
from app.services import sessions

router = new_router()

# Only a page of the dashboard, so that a link cannot send a user elsewhere after signing in.
_OWN_PAGE = re.compile(r"/(ui(/\w[\w.:-]*)+)?(\?[!-~]*)?", re.ASCII)


@router.get(LOGIN, dependencies=[PUBLIC])
async def login_page(context: ContextDep, next: str = "") -> Response:
    if not (await context.service.keys.refresh()).required:
        return redirect(context, "/")
    return await page(context, "login.html", next=_own_page(next))


@router.post(LOGIN, dependencies=[PUBLIC])
async def log_in(context: ContextDep, key: Annotated[str, Form()] = "", next: Annotated[str, Form()] = "") -> Response:
    key = key.strip()
    caller = (await context.service.keys.refresh()).caller(key.encode())
    if caller is None or not caller.may("read"):
        problem = (
            Forbidden("scope_required", "This key may only predict. The dashboard needs the scope `read` or `admin`.")
            if caller
            else Forbidden("key_required", "This key is unknown or revoked.")
        )
        return await page(context, "login.html", problem, next=_own_page(next))
    token = await context.service.run(sessions.start, key, session_token(context))
    response = redirect(context, _own_page(next))
    response.set_cookie(COOKIE, token, **_cookie_attributes(context))
    return response


@router.post("/ui/logout", dependencies=[PUBLIC])
async def log_out(context: ContextDep) -> Response:
    if token := session_token(context):
        await context.service.run(sessions.end, token)
    response = redirect(context, LOGIN)
    response.delete_cookie(COOKIE, **_cookie_attributes(context))
    return response


def _own_page(address: str) -> str:
    return address if _OWN_PAGE.fullmatch(address) else "/"


def _cookie_attributes(context: RequestContext) -> dict[str, Any]:
    """The browser's `Origin` tells of HTTPS, also behind a proxy that adds no header."""
    signs = (context.scope["scheme"], context.header(b"origin"), context.header(b"x-forwarded-proto"))
    secure = any(sign.lower().startswith("https") for sign in signs)
    return {"path": context.root_path or "/", "secure": secure, "httponly": True, "samesite": "lax"}
