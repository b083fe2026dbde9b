"""Sends a request until it is answered, as often as that is safe, and turns failures into `AftercastError`."""

import json
import random
import time
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from aftercast.errors import AftercastError
from aftercast.steps import Send, Sleep, Steps

FIRST_DELAY_SECONDS, MAX_DELAY_SECONDS = 0.25, 8.0
MAX_RETRY_AFTER_SECONDS = 60
# 408 and 429 say that nothing was done. After the others it may have been.
_NOT_DONE, _PERHAPS_DONE = (408, 429), (502, 503, 504)
_NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)


def exchange(send: Send, repeatable: bool, retries: int) -> Steps[httpx.Response]:
    """The successful reply. `repeatable` says that the request counts once however often it arrives."""
    start = send.sink.tell() if send.sink and _can_rewind(send.sink) else None
    perhaps_done, attempt = False, 0
    while True:
        delay = min(FIRST_DELAY_SECONDS * 2 ** min(attempt, 10), MAX_DELAY_SECONDS) * random.uniform(0.5, 1)
        cause: Exception | None = None
        try:
            reply: httpx.Response = yield send
        except _NOT_SENT as failure:
            detail = f"No service answers at {_address(send)} ({_reason(failure)})."
            error, cause, again = AftercastError(None, "unreachable", detail), failure, True
        except httpx.RequestError as failure:
            detail = f"The connection to {_address(send)} broke off ({_reason(failure)})."
            error, cause, perhaps_done = AftercastError(None, "broken_off", detail), failure, True
            # A caller who has set a timeout does not want it several times over. Nor can a pipe be written anew.
            again = repeatable and not isinstance(failure, httpx.TimeoutException) and not (send.sink and start is None)
        else:
            if reply.is_success:
                return reply
            error = problem(send, reply)
            if perhaps_done and send.method == "DELETE" and reply.status_code == 404 and error.document:
                return httpx.Response(204)  # The try whose reply was lost has deleted it.
            perhaps_done |= reply.status_code in _PERHAPS_DONE
            asked = _retry_after(reply)
            again = reply.status_code in _NOT_DONE or (repeatable and reply.status_code in _PERHAPS_DONE)
            again, delay = again and asked <= MAX_RETRY_AFTER_SECONDS, delay + asked
        if not again or attempt >= retries:
            if perhaps_done and send.method != "GET" and error.document is None:
                error.detail += " The request may have been carried out."
            error.idempotency_key = send.headers.get("Idempotency-Key")
            raise error from cause
        if send.sink and start is not None:
            send.sink.seek(start)
            send.sink.truncate()
        attempt += 1
        yield Sleep(delay)


def _can_rewind(file: Any) -> bool:
    """A file from `gzip.open` says that it can seek, and only goes forward."""
    return type(file).__module__ == "_io" and bool(file.seekable())


def _retry_after(reply: httpx.Response) -> float:
    """In seconds. The header is a number of them or a date (RFC 9110, 10.2.3)."""
    value = reply.headers.get("retry-after", "").strip()
    try:
        return float(value) if value.isdigit() else max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except ValueError:
        return 0.0


def problem(send: Send, reply: httpx.Response) -> AftercastError:
    try:
        document = json.loads(reply.content)
        error = AftercastError(reply.status_code, document["code"], document["detail"], document.get("errors", ()))
    except (ValueError, LookupError, TypeError):
        return not_aftercast(send, reply)
    error.document, error.request_id = document, reply.headers.get("x-request-id")
    return error


def not_aftercast(send: Send, reply: httpx.Response) -> AftercastError:
    status = f"{reply.status_code} {reply.reason_phrase}"
    detail = f"{_address(send)} answered {status}, and not as Aftercast does."
    return AftercastError(reply.status_code, "not_aftercast", detail)


def _address(send: Send) -> str:
    return f"{send.url.scheme}://{send.url.netloc.decode()}"


def _reason(failure: Exception) -> str:
    return str(failure) or type(failure).__name__
