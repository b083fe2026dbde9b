"""What a browser sends: a form in the body or in the query, whose empty fields say nothing."""

from urllib.parse import parse_qsl

from app.api.dependencies import RequestContext
from app.errors import Invalid, TooLarge, quoted
from app.services.runtime.dispatcher import MAX_INLINE_BYTES


async def posted(call: RequestContext) -> dict[str, str]:
    """Signing in takes a form from anyone, so its size is judged before any of it is read."""
    if b"transfer-encoding" in call.headers or int(call.header(b"content-length") or 0) > MAX_INLINE_BYTES:
        raise TooLarge("too_large", f"A form must state its length, of at most {MAX_INLINE_BYTES:,} bytes.")
    body = await call.body()
    assert isinstance(body, bytes)
    return dict(parse_qsl(body.decode(errors="replace")))


def asked(call: RequestContext) -> dict[str, str]:
    return dict(parse_qsl(call.scope["query_string"].decode(errors="replace")))


def page_number(call: RequestContext) -> int:
    given = asked(call).get("page", "1")
    if not (given.isascii() and given.isdigit() and len(given) < 9 and int(given)):
        raise Invalid("bad_options", f"{quoted(given)} is not a page number.")
    return int(given)
