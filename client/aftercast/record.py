"""The base of every reply."""

from functools import cache
from typing import TYPE_CHECKING, Any, get_args, get_origin, get_type_hints


class Record(dict[str, Any]):
    """A JSON object as the service sent it, whose fields are also typed attributes.

    An attribute whose field the reply leaves out is None. The records inside it are made when they are first read.
    """

    # Type checkers would take any misspelt name for a field.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            fields = _fields(type(self))
            if name not in fields and name not in self:
                raise AttributeError(f"{type(self).__name__} has no field {name!r}", name=name, obj=self)
            value = self.get(name)
            if isinstance(value, dict | list):
                value = self.__dict__[name] = _typed(value, fields.get(name))
            return value

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *_fields(type(self))})


@cache
def _fields(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)


def _typed(value: Any, hint: Any) -> Any:
    """A JSON value with its objects as the records that `hint` names. Of several, the one with most of its keys."""
    choices = [hint] if get_origin(hint) in (None, list, dict) else get_args(hint)
    inner = {get_origin(choice): get_args(choice)[-1] for choice in choices if get_origin(choice) in (list, dict)}
    if isinstance(value, list) and list in inner:
        return [_typed(item, inner[list]) for item in value]
    if not isinstance(value, dict):
        return value
    if records := [choice for choice in choices if isinstance(choice, type) and issubclass(choice, Record)]:
        return max(records, key=lambda record: len(value.keys() & _fields(record).keys()))(value)
    return {key: _typed(item, inner[dict]) for key, item in value.items()} if dict in inner else value
