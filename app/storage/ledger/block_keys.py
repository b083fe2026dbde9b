"""A block's key is one integer, of its model's id and its first position.

On SQLite the table is then a single B-tree, and a commit writes one page fewer than with an index on the two.
"""

from typing import Any

from sqlalchemy import ColumnElement

from app.storage.db.sql import given
from app.storage.db.tables import blocks

MAX_POSITIONS = 2**40
MAX_MODELS = 2**23


def key_of(model_id: int, position: int) -> int:
    return model_id * MAX_POSITIONS + position


def key_at(position: Any) -> ColumnElement[int]:
    """`key_of` in a statement that is given `model`."""
    key: ColumnElement[int] = given("model") * MAX_POSITIONS + position
    return key


def starting(start: Any = 0, stop: Any = MAX_POSITIONS - 1) -> ColumnElement[bool]:
    """The blocks of `model` whose first position is from `start` up to `stop`."""
    return (blocks.c.key >= key_at(start)) & (blocks.c.key < key_at(stop))


FIRST = (blocks.c.key - key_at(0)).label("first")
