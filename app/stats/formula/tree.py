"""The syntax tree of a formula, its spelling, and errors that point into it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

from app.columns import number_text
from app.errors import Invalid

NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
NAME = r"(?:[^\W\d]|\.(?!\d))[\w.]*"

Kind = Literal["name", "number", "string", "truth", "call", "keyword", "group", "prefix", "chain"]


@dataclass(frozen=True, slots=True)
class Node:
    """One piece of a formula. `at` is its place in the text.

    A chain holds operands of one precedence side by side, so that a sum of 5,000 columns is one level deep.
    """

    kind: Kind
    text: str = ""
    operands: tuple["Node", ...] = ()
    operators: tuple[str, ...] = ()
    at: int = field(default=0, compare=False)

    def walk(self) -> Iterator["Node"]:
        """This node and all below it, innermost first."""
        for operand in self.operands:
            yield from operand.walk()
        yield self

    def columns(self) -> list[str]:
        return list(dict.fromkeys(node.text for node in self.walk() if node.kind == "name"))

    def label(self) -> str:
        """The spelling in a term, where a column alone needs no backticks."""
        return self.text if self.kind == "name" and self.text != "Intercept" else str(self)

    def __str__(self) -> str:
        """The spelling that R prints, whatever spaces were typed."""
        parts = [str(operand) for operand in self.operands]
        match self.kind:
            case "name":
                return quote_name(self.text)
            case "number":
                return "Inf" if self.text == "inf" else number_text(float(self.text))
            case "string":
                return f'"{self.text}"'
            case "truth":
                return self.text
            case "call" | "group":
                return f"{self.text}({', '.join(parts)})"
            case "keyword":
                return f"{self.text} = {parts[0]}"
            case "prefix":
                return self.text + parts[0]
        signs = [sign if sign in ("/", "^", ":") else f" {sign} " for sign in self.operators]
        return parts[0] + "".join(sign + part for sign, part in zip(signs, parts[1:], strict=True))


@lru_cache(maxsize=1024)  # Each prediction finds its fitted transforms by their spelling.
def quote_name(column: str) -> str:
    """A column's name as a formula must write it."""
    plain = re.fullmatch(NAME, column) and column not in ("Intercept", "TRUE", "FALSE", ".")
    return column if plain else "`" + re.sub(r"([`\\])", r"\\\1", column) + "`"


def formula_error(formula: str, at: int, detail: str, code: str = "bad_formula") -> Invalid:
    """An error that marks its place in the formula."""
    before = ("..." if at > 40 else "") + formula[max(at - 40, 0) : at]
    after = formula[at : at + 40] + ("..." if len(formula) > at + 40 else "")
    return Invalid(code, f"{detail} At character {at + 1} of the formula: {before}⟨here⟩{after}")
