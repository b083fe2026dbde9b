"""Reads a formula against a table's columns, and raises every error that shows without reading a row."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from app.columns import Field, match_name
from app.errors import Invalid, listed, quoted
from app.settings import Settings
from app.stats.formula.argument_checks import agree, suits, usage, width_of
from app.stats.formula.backticks import add_backticks
from app.stats.formula.constants import constants
from app.stats.formula.functions import ARITHMETIC, FUNCTIONS, returns
from app.stats.formula.parser import parse
from app.stats.formula.terms import Expansion, too_wide
from app.stats.formula.tree import Node, formula_error, quote_name

ValueType = Literal["number", "boolean", "text", "datetime", "category", "basis"]


@dataclass(frozen=True)
class Variable:
    """What a term multiplies: a column, or a function of columns. A basis (`poly`, `ns`) has `width` columns."""

    node: Node
    type: ValueType
    width: int = 1

    @property
    def categorical(self) -> bool:
        return self.type in ("boolean", "text", "category")


@dataclass(frozen=True)
class SmoothTerm:
    """An `s(...)`. Its `arguments` count through the variables of the form `s(x)`. `size` is its `k`, if given."""

    label: str
    arguments: tuple[int, ...]
    size: int | None


@dataclass(frozen=True)
class Formula:
    """`terms` hold indices into `variables`. `function` is the one around the response, if any.

    Each argument x of the `smooths` is a variable `s(x)` that is in no term, as is each `offset(x)`.
    """

    text: str
    response: Field
    function: str | None
    intercept: bool
    variables: list[Variable]
    terms: list[tuple[int, ...]]
    inputs: list[Field]
    smooths: Sequence[SmoothTerm] = ()


def read_formula(text: str, fields: Sequence[Field] | None, settings: Settings) -> Formula:
    """With no `fields`, every name is taken to be a column of numbers."""
    try:
        return _read(text, fields, settings)
    except Invalid as error:
        fixed, suggested = add_backticks(text, [field.name for field in fields or ()])
        if suggested is None:
            raise
        try:
            _read(fixed, fields, settings)
        except Invalid:
            raise error from None
        raise suggested from None


def _read(text: str, fields: Sequence[Field] | None, settings: Settings) -> Formula:
    left, right = parse(text, settings)
    if fields is None:
        fields = [Field(name, "number") for name in dict.fromkeys(left.columns() + right.columns()) if name != "."]
    checker = _TypeChecker(text, {field.name: field for field in fields}, settings)
    response, function = checker.response(left)
    expansion = Expansion(text, [name for name in checker.fields if name != response.name], checker.resolve, settings)
    terms = expansion.terms(right)
    if not terms and not expansion.intercept:
        raise formula_error(text, right.at, "The formula leaves nothing to fit. Add a term, or 1 for the intercept.")

    nodes = list(expansion.variables)
    for nesting, sides in expansion.nestings:
        if not any(checker.variable(nodes[index], response).categorical for index in sides):
            detail = f"In a formula, / nests a term within a category. For a ratio, write I({nesting!s:.80})."
            raise formula_error(text, nesting.at, detail)
    smooth = [term for term in terms if any(returns(nodes[index], "smooth") for index in term)]
    smooths, arguments = checker.smooths([[nodes[index] for index in sorted(term)] for term in smooth], response)
    terms = [term for term in terms if term not in smooth]
    position = {index: place for place, index in enumerate(sorted(set().union(*terms)))}
    offsets = [term for term in terms if any(returns(nodes[index], "offset") for index in term)]
    if crossed := [term for term in offsets if len(term) > 1]:
        raise formula_error(text, nodes[min(crossed[0])].at, "An offset can't be crossed with : or *. Add it with +.")
    terms = [term for term in terms if term not in offsets]
    if offsets and not (terms or smooths or expansion.intercept):
        raise formula_error(
            text, right.at, "An offset alone leaves nothing to fit. Add a term, or 1 for the intercept."
        )
    variables = [checker.variable(nodes[index], response) for index in position] + arguments
    names = dict.fromkeys(name for variable in variables for name in variable.node.columns())
    inputs = [checker.fields[name] for name in names]
    ordered = [tuple(position[index] for index in sorted(term)) for term in terms]
    return Formula(text, response, function, expansion.intercept, variables, ordered, inputs, smooths)


def suggestion(name: str, known: Sequence[str]) -> str:
    """The name that was probably meant, as a sentence, or nothing."""
    folded = {candidate.casefold(): candidate for candidate in known}
    close = difflib.get_close_matches(name.casefold()[:100], folded, n=1)
    return f" Did you mean {quote_name(folded[close[0]])}?" if close else ""


def check_no_stray_text(field: Field, alternative: str = "") -> None:
    if field.stray is not None:
        row, cell = field.stray
        detail = f"Column {quoted(field.name)} is mostly numbers or dates, but row {row} holds {quoted(cell)}."
        advice = f"Fix the cell, or upload it again with that text in `missing_values`{alternative}."
        raise Invalid("stray_text", f"{detail} {advice}", [{"row": row, "column": field.name, "detail": detail}])


@dataclass
class _TypeChecker:
    text: str
    fields: dict[str, Field]
    settings: Settings

    def __post_init__(self) -> None:
        self.alike: dict[str, list[str]] = {}
        for name in self.fields:
            self.alike.setdefault(name.casefold(), []).append(name)

    def formula_error(self, node: Node, detail: str) -> Invalid:
        return formula_error(self.text, node.at, detail)

    def resolve(self, node: Node) -> Node:
        """The node with each column under the table's own name for it."""
        if node.kind == "call" and node.text not in FUNCTIONS:
            known = f"{suggestion(node.text, list(FUNCTIONS))} The functions are {', '.join(FUNCTIONS)}."
            raise self.formula_error(node, f"There is no function {quoted(node.text)}.{known}")
        if node.kind != "name":
            return replace(node, operands=tuple(map(self.resolve, node.operands)))
        name = match_name(node.text, self.alike.get(node.text.casefold(), []))
        if name is None:
            names = list(self.fields)
            detail = f"There is no column {quoted(node.text)}.{suggestion(node.text, names)}"
            raise formula_error(self.text, node.at, f"{detail} The columns are {listed(names)}.", "unknown_column")
        return replace(node, text=name)

    def response(self, node: Node) -> tuple[Field, str | None]:
        function = FUNCTIONS.get(node.text) if node.kind == "call" else None
        wrapped = function is not None and function.inverse is not None and len(node.operands) == 1
        column = node.operands[0] if wrapped else node
        if column.kind != "name":
            raise self.formula_error(node, "The response must be a column, or log, log1p, log10 or sqrt of one.")
        field = self.fields[self.resolve(column).text]
        check_no_stray_text(field)
        if field.type == "datetime" or (wrapped and field.type != "number"):
            raise self.formula_error(node, f"The response {quoted(field.name)} must hold numbers, and is {field.type}.")
        return field, node.text if wrapped else None

    def variable(self, node: Node, response: Field) -> Variable:
        if response.name in node.columns():
            raise self.formula_error(node, f"The response {quoted(response.name)} can't also be an input. Take it out.")
        if not node.columns():
            raise self.formula_error(node, "A term must use a column.")
        if returns(node, "basis", "bins", "offset"):
            self.check_arguments(node)
            own: ValueType = "basis" if returns(node, "basis") else "category" if returns(node, "bins") else "number"
            return Variable(node, own, width_of(node))
        if returns(node, "factor"):
            inner = self.check_arguments(node)["x"]
            if node.text == "relevel" and not self.variable(inner, response).categorical:
                raise self.formula_error(node, usage(node.text))
            if node.text != "relevel" and inner.kind != "name" and not returns(inner, "bins"):
                self.type_of(inner)
            return Variable(node, "category")
        value_type = self.type_of(node)
        return Variable(node, "category" if returns(node, "calendar") else value_type)

    def smooths(self, terms: list[list[Node]], response: Field) -> tuple[list[SmoothTerm], list[Variable]]:
        """The smooth terms, and the variables that are their arguments."""
        smooths: dict[frozenset[int], SmoothTerm] = {}
        variables: dict[Node, Variable] = {}
        for call, *others in terms:
            if others:
                raise self.formula_error(call, "s() can't be crossed with : or *. For a joint effect, write s(a, b).")
            nodes, size = list(call.operands), None
            if len(nodes) == 2 and (nodes[1].kind, nodes[1].text) == ("keyword", "k"):
                nodes, (given,) = nodes[:1], nodes[1].operands
                if given.kind != "number" or not float(given.text).is_integer() or float(given.text) < 2:
                    raise self.formula_error(given, "In s(x, k = 10), k is a whole number of 2 or more.")
                size = min(int(float(given.text)), self.settings.max_design_columns)
            for node in nodes:
                own = self.variable(node, response) if node.kind != "keyword" else None
                if own is None or returns(node, "basis", "offset") or nodes.count(node) > 1:
                    detail = "Write s(x), s(x, k = 10) or s(a, b, ...), of different numbers or categories."
                    raise self.formula_error(node, detail)
                categorical = own.type == "text" or returns(node, "factor", "bins")
                variables.setdefault(node, Variable(Node("call", "s", (node,)), own.type if categorical else "number"))
            arguments = tuple(map([*variables].index, nodes))
            if frozenset(arguments) in smooths:
                raise self.formula_error(call, f"The formula already has {smooths[frozenset(arguments)].label:.80}.")
            smooths[frozenset(arguments)] = SmoothTerm(str(call), arguments, size)
        return [*smooths.values()], [*variables.values()]

    def type_of(self, node: Node) -> ValueType:
        match node.kind:
            case "name":
                field = self.fields[node.text]
                check_no_stray_text(field, f", or write C({node}) if its values are categories")
                return field.type
            case "number":
                return "number"
            case "truth":
                return "boolean"
            case "group":
                return self.type_of(node.operands[0])
            case "call":
                return self.type_of_call(node)
            case "string":
                raise self.formula_error(
                    node, 'Quoted text can only be compared with a text column: I(region == "EU").'
                )
            case "keyword":
                raise self.formula_error(node, f"There is no argument {quoted(node.text)} here.")
        if ":" in node.operators:
            raise self.formula_error(node, "Inside a function, multiply with * instead of a colon.")
        if "%in%" in node.operators:
            self.check_membership(node)
        elif not self.compares_text(node):
            for operand in node.operands:
                self.require_number(operand)
        return "number" if (node.text or node.operators[0]) in ARITHMETIC else "boolean"

    def type_of_call(self, node: Node) -> ValueType:
        if returns(node, "basis", "factor", "bins", "smooth", "offset"):
            why = "is a term of its own" if returns(node, "offset") else "gives several columns"
            raise self.formula_error(node, f"{node.text}() {why}, so it can't stand inside a function.")
        arguments = self.check_arguments(node)
        if returns(node, "same"):
            return self.type_of(arguments["x"])
        if returns(node, "choice"):
            types = {
                "text" if own.kind == "string" else self.type_of(own) for own in (arguments["yes"], arguments["no"])
            }
            if "text" in types and len(types) > 1:
                raise self.formula_error(node, usage(node.text))
            return "number" if len(types) > 1 or "datetime" in types else types.pop()
        return "boolean" if returns(node, "condition") else "number"

    def check_arguments(self, call: Node) -> dict[str, Node]:
        """Gives them by parameter. One that may be of any type is left to the caller."""
        function = FUNCTIONS[call.text]
        keywords = [operand for operand in call.operands[1:] if operand.kind == "keyword"]
        for place, keyword in enumerate(keywords):
            if keyword.text not in [*function.parameters][1:] or keyword.text in (own.text for own in keywords[:place]):
                raise self.formula_error(
                    keyword, f"There is no argument {quoted(keyword.text)} here. {usage(call.text)}"
                )
        if returns(call, "list") or (arguments := function.bind(call)) is None:
            raise self.formula_error(call, usage(call.text))
        for name, node in reversed(arguments.items()):
            kind = function.parameters[name]
            if not suits(node, kind):
                raise self.formula_error(node, usage(call.text))
            if kind == "datetime" and (node.kind != "name" or self.type_of(node) != "datetime"):
                raise self.formula_error(node, f"{call.text}() needs a datetime column, and {node!s:.80} is not one.")
            if name == "x" and (function.transform or returns(call, "bins")) and not node.columns():
                raise self.formula_error(call, f"{call.text}() must use a column.")
            if kind == "number":
                for each in [own for own in call.operands if own.kind != "keyword"] if function.variadic else [node]:
                    self.require_number(each)
            elif returns(call, "condition"):
                self.type_of(node)
        if not agree(call):
            raise self.formula_error(call, usage(call.text))
        if width_of(call) > self.settings.max_design_columns:
            raise too_wide(f"{call!s:.80} has that many columns", self.settings)
        return arguments

    def check_membership(self, node: Node) -> None:
        values, is_text = constants(node.operands[1]), self.type_of(node.operands[0]) == "text"
        if len(node.operands) > 2 or not values or any(isinstance(value, str) != is_text for value in values):
            raise self.formula_error(node, 'Write region %in% c("EU", "US") for text, or k %in% c(1, 2) for numbers.')

    def compares_text(self, node: Node) -> bool:
        if node.operators not in (("==",), ("!=",)):
            return False
        column, text = sorted(node.operands, key=lambda operand: operand.kind)
        return (column.kind, text.kind) == ("name", "string") and self.fields[column.text].type == "text"

    def require_number(self, node: Node) -> None:
        if self.type_of(node) == "text":
            raise self.formula_error(node, f"A number is needed here, and {node!s:.80} is text.")
