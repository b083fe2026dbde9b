"""Names of datasets, models and keys, and references to versions."""

import re

from app.errors import Invalid, NotFound, quoted
from app.schemas.plain import NAME_PATTERN, NAME_RULE

NAME = re.compile(NAME_PATTERN)
_REF = re.compile(rf"({NAME_PATTERN})(?::([0-9]{{1,9}}))?")


def check_name(name: str) -> None:
    if not NAME.fullmatch(name):
        raise Invalid("bad_name", f"{quoted(name)} is not a name. Use {NAME_RULE}.")


def parse_ref(ref: str) -> tuple[str, int | None]:
    """`houses:3` is version 3, and `houses` names none."""
    match = _REF.fullmatch(ref)
    if not match:
        raise unknown_model(ref)
    return match[1], None if match[2] is None else int(match[2])


def unknown_model(name: str) -> NotFound:
    return NotFound("unknown_model", f"There is no model {quoted(name)}. GET /v1/models lists them.")


def unknown_version(name: str, number: int) -> NotFound:
    return NotFound("unknown_version", f"{name} has no version {number}. GET /v1/models/{name}/versions lists them.")
