"""Text to syntax tree, by precedence climbing."""

import math
import re
import unicodedata
from typing import NamedTuple

from app.columns import normal_text
from app.errors import Invalid, quoted
from app.settings import Settings
from app.stats.formula.tree import NAME, NUMBER, Node, formula_error

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")

# R's table: a higher number binds tighter.
INFIX = {"|": 1, "&": 2, **dict.fromkeys(COMPARISONS, 4), "+": 5, "-": 5, "*": 6, "/": 6, "%in%": 7, ":": 8, "^": 10}
PREFIX = {"!": 3, "+": 9, "-": 9}

# Operators of different precedence nest without parentheses, and the tree is walked by recursion.
_MAX_TREE_HEIGHT = 120

_TOKEN = re.compile(
    rf"""(?P<space>\s+)
    |(?P<number>{NUMBER})
    |(?P<word>{NAME})
    |(?P<backticks>`(?:[^`\\]|\\.)+`)
    |(?P<string>"[^"]*"|'[^']*')
    |(?P<sign>\*\*|%in%|[<>=!]=|[-+*/:^~(),<>=!&|])
    |(?P<other>.)""",
    re.VERBOSE,
)


class Token(NamedTuple):
    kind: str
    text: str
    at: int


def parse(formula: str, settings: Settings) -> tuple[Node, Node]:
    """The two sides of `response ~ terms`."""
    if len(formula) > settings.max_formula_length:
        limit = settings.limit("max_formula_length")
        raise Invalid("formula_too_long", f"The formula has {len(formula):,} characters, over {limit}. Use `.`.")
    return _Parser(unicodedata.normalize("NFC", formula), settings).sides()


class _Parser:
    def __init__(self, formula: str, settings: Settings) -> None:
        self.formula = formula
        self.settings = settings
        self.open_calls: list[str] = []
        found = [Token(match.lastgroup or "", match.group(), match.start()) for match in _TOKEN.finditer(formula)]
        tokens = [token._replace(text="^") if token.text == "**" else token for token in found if token.kind != "space"]
        self.pending = [Token("end", "", len(formula)), *reversed(tokens)]

    @property
    def next(self) -> Token:
        return self.pending[-1]

    def sides(self) -> tuple[Node, Node]:
        if self.next.text == "~" or all(token.text != "~" for token in self.pending):
            raise formula_error(self.formula, 0, "A formula is `response ~ terms`, as in `price ~ sqft + region`.")
        response = self.expression(0, 0)
        self.expect("~", "`~`")
        terms = self.expression(0, 0)
        self.expect("", "an operator such as `+`")
        level = [response, terms]
        for _ in range(_MAX_TREE_HEIGHT):
            level = [operand for node in level for operand in node.operands]
        if level:
            raise formula_error(self.formula, level[0].at, "The formula is nested too deeply.", "formula_too_deep")
        return response, terms

    def expression(self, floor: int, depth: int) -> Node:
        """The longest expression whose operators all bind tighter than `floor`."""
        if depth > self.settings.max_nesting:
            detail = f"The formula is nested deeper than {self.settings.limit('max_nesting')}."
            raise formula_error(self.formula, self.next.at, detail, "formula_too_deep")
        node = self.operand(depth)
        while (precedence := INFIX.get(self.next.text, 0)) > floor:
            operands, operators = [node], []
            while INFIX.get(self.next.text) == precedence:
                operators.append(self.pending.pop().text)
                to_the_right = operators[-1] == "^"
                operands.append(self.expression(precedence - to_the_right, depth + to_the_right))
            node = Node("chain", "", tuple(operands), tuple(operators), node.at)
        return node

    def operand(self, depth: int) -> Node:
        if self.next.kind in ("end", "other") or (self.next.kind == "sign" and self.next.text not in (*PREFIX, "(")):
            raise self.unexpected("a column or a term")
        kind, text, at = self.pending.pop()
        if text in PREFIX:
            return Node("prefix", text, (self.expression(PREFIX[text], depth + 1),), at=at)
        if text == "(":
            inner = self.expression(0, depth + 1)
            self.expect(")", "`)`")
            return Node("group", "", (inner,), at=at)
        if kind == "number":
            if math.isinf(float(text)):
                raise formula_error(self.formula, at, f"The number {quoted(text)} is too large.")
            return Node("number", repr(float(text)), at=at)
        if kind == "string":
            return Node("string", normal_text(text[1:-1]), at=at)
        if kind == "backticks":
            return Node("name", normal_text(re.sub(r"\\([`\\])", r"\1", text[1:-1])), at=at)
        if self.next.text == "(":
            self.open_calls.append(text)
            arguments = self.arguments(depth + 1)
            return Node("call", self.open_calls.pop(), arguments, at=at)
        if text == "Inf" and self.open_calls[-1:] == ["c"]:
            return Node("number", "inf", at=at)
        return Node("truth" if text in ("TRUE", "FALSE") else "name", text, at=at)

    def arguments(self, depth: int) -> tuple[Node, ...]:
        arguments: list[Node] = []
        while not arguments or self.next.text == ",":
            self.pending.pop()
            if self.next.kind == "word" and self.pending[-2].text == "=":
                keyword, _ = self.pending.pop(), self.pending.pop()
                arguments.append(Node("keyword", keyword.text, (self.expression(0, depth),), at=keyword.at))
            else:
                arguments.append(self.expression(0, depth))
        self.expect(")", "`)`")
        return tuple(arguments)

    def expect(self, text: str, wanted: str) -> None:
        if self.next.text != text:
            raise self.unexpected(wanted)
        self.pending.pop()

    def unexpected(self, wanted: str) -> Invalid:
        if self.next.kind == "end":
            return formula_error(self.formula, self.next.at, f"The formula ends where {wanted} should follow.")
        hint = "" if self.next.kind == "sign" else " Put a name with spaces or signs between backticks."
        return formula_error(self.formula, self.next.at, f"Expected {wanted}, not {quoted(self.next.text)}.{hint}")
