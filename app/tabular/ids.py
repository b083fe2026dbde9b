"""Callers' ids: text, which a number stands for with all of its digits."""

import re
from typing import Any

from app.columns import canonical_id
from app.errors import RowError, quoted
from app.tabular.types.cells import EXACT_WHOLE, text_of

MAX_ID_LENGTH = 255
_VISIBLE = bytes(range(ord("!"), ord("~") + 1))
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def plain_ids(values: list[Any]) -> list[str | None] | None:
    """The ids, if all are whole numbers, or ASCII text that needs no further check."""
    types = set(map(type, values))
    if not types <= {str, int}:
        return None
    ids: list[Any] = list(map(str, values)) if int in types else values
    joined = "".join(ids)
    plain = joined.isascii() and not joined.encode().translate(None, _VISIBLE) and all(ids)
    if not plain or max(map(len, ids), default=0) > MAX_ID_LENGTH:
        return None
    return list(map(canonical_id, ids)) if ".0" in joined or "e+" in joined else ids


def blank_for_none(ids: list[Any]) -> list[str]:
    """The same list, where no id is missing."""
    return [text or "" for text in ids] if None in ids else ids


def read_ids(values: list[Any], column: str) -> tuple[list[str | None], list[RowError]]:
    """Each row's id, None where it is empty or bad, and the bad ones."""
    if (plain := plain_ids(values)) is not None:
        return plain, []
    ids: list[str | None] = []
    errors: list[RowError] = []
    for row, value in enumerate(values):
        text = text_of(value)
        if isinstance(value, bool | list | dict):
            cause = "is not an id. Send text or a whole number."
        elif isinstance(value, float) and abs(value) >= EXACT_WHOLE:
            cause = "has lost digits as a floating-point number. Send the id as text."
        elif len(text) > MAX_ID_LENGTH:
            cause = f"is too long for an id, which has at most {MAX_ID_LENGTH} characters."
        elif text and _CONTROL.search(value.strip() if isinstance(value, str) else text):
            cause = "holds a control character, which an id may not."
        else:
            ids.append(canonical_id(text) or None)
            continue
        ids.append(None)
        errors.append({"row": row, "column": column, "detail": f"{quoted(value)} {cause}"})
    return ids, errors
