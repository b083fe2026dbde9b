"""Recognises erased ids and values in the texts that the service keeps, and takes them out."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from app.errors import quoted

PLACEHOLDER = "(erased)"
ERASED_DETAIL = "This was about a prediction that has since been erased."
# A shorter value is taken for a word of free text, such as "a" or "1", unless it stands in quotes.
MIN_WORD = 4

_QUOTED = re.compile(r"""(?<!\w)(['"])(?:\\.|(?!\1)[^\\]){0,78}\1""")
_WORD = re.compile(r"[^\s,;()'\"]*[^\s,;()'\".:!?]")
_PLAIN_ID = re.compile(r"[\w.:/@+-]{1,70}")


class Traces:
    """`ids` may be very many. `values` are few: those of `where`, and levels that no other row has."""

    def __init__(self, ids: Collection[str], values: Collection[str]) -> None:
        self.terms, self.values = {*ids, *values}, set(values)
        # These are searched for one by one. The rest are looked up, word by word.
        self._searched = sorted({*values, *(each for each in ids if not _PLAIN_ID.fullmatch(each))}, key=len)[::-1]

    def are_in_message(self, text: str) -> bool:
        """The service's own messages quote users' values."""
        return any(match[0][1:-1] in self.terms for match in _QUOTED.finditer(text)) or any(
            quoted(term) in text for term in self._searched
        )

    def without_words(self, text: str) -> str:
        """For what a person wrote, such as a reason."""
        for term in self._searched:
            if len(term) >= MIN_WORD and term in text:
                text = re.sub(rf"(?<![^\W_]){re.escape(term)}(?![^\W_])", PLACEHOLDER, text)
        return _WORD.sub(
            lambda word: PLACEHOLDER if len(word[0]) >= MIN_WORD and word[0] in self.terms else word[0], text
        )

    def without_messages(self, document: Any) -> Any:
        """In a JSON document, each message that names an erased row is replaced whole, as it may show its values."""
        if isinstance(document, dict):
            return {
                key: ERASED_DETAIL
                if key == "detail" and isinstance(item, str) and self.are_in_message(item)
                else self.without_messages(item)
                for key, item in document.items()
            }
        return list(map(self.without_messages, document)) if isinstance(document, list) else document


def with_levels_renamed(document: Any, names: Mapping[str, str], is_level: bool = False) -> Any:
    """A report or a stored model with other names for some levels: in lists of levels, and in terms and messages."""
    if isinstance(document, dict):
        return {
            names.get(key, key) if is_level else _in_text(key, names): with_levels_renamed(item, names, key in _LEVELS)
            for key, item in document.items()
        }
    if isinstance(document, list):
        return [with_levels_renamed(item, names, is_level) for item in document]
    if isinstance(document, str):
        return names.get(document, document) if is_level else _in_text(document, names)
    return document


_LEVELS = ("levels", "level", "reference")


def _in_text(text: str, names: Mapping[str, str]) -> str:
    for old, new in names.items():
        if old[:70] in text or quoted(old) in text:
            for form in ("[{}]", "[T.{}]", '"{}"'):
                text = text.replace(form.format(old), form.format(new))
            text = text.replace(repr(old), repr(new)).replace(quoted(old), quoted(new))
    return text
