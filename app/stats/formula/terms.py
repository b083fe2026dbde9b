"""The algebra of terms: `a * b` is `a + b + a:b`, `a / b` is `a + a:b`, and so on."""

from collections.abc import Callable, Iterable, Sequence
from itertools import product

from app.errors import Invalid
from app.settings import Settings
from app.stats.formula.tree import Node, formula_error

# A term is the set of variables that it multiplies, each known by the order of its first appearance.
Term = frozenset[int]
Terms = dict[Term, None]

# Products can repeat themselves endlessly without growing, so their work has a cap of its own.
_WORK_PER_COLUMN = 500


def too_wide(what: str, settings: Settings, advice: str = "Use fewer terms or interactions.") -> Invalid:
    limit = settings.limit("max_design_columns")
    return Invalid("too_many_columns", f"{what}, which takes the design matrix past {limit}. {advice}")


class Expansion:
    """Expands a right-hand side. `resolve` gives a variable its one spelling, and `dot` is what `.` stands for."""

    def __init__(self, formula: str, dot: Sequence[str], resolve: Callable[[Node], Node], settings: Settings) -> None:
        self.formula = formula
        self.dot = dot
        self.resolve = resolve
        self.settings = settings
        self.intercept = True
        self.variables: dict[Node, int] = {}
        self.nestings: list[tuple[Node, Term]] = []  # each use of `/`, with the variables on both sides
        self.work = 0

    def terms(self, node: Node) -> list[Term]:
        """In R's order: main effects, then pairs, and so on, each as written."""
        terms = self.expand(node, adding=True)
        if len(terms) + self.intercept > self.settings.max_design_columns:
            raise too_wide(f"The formula has {len(terms):,} terms", self.settings)
        return sorted(terms, key=len)

    def expand(self, node: Node, adding: bool) -> Terms:
        if node.kind == "name" and node.text == ".":
            return self.collect(self.variable(Node("name", name, at=node.at)) for name in self.dot)
        if node.kind in ("name", "call"):
            return {self.variable(self.resolve(node)): None}
        if node.kind == "number" and float(node.text) in (0, 1):
            self.intercept = (float(node.text) == 1) == adding
            return {}
        if node.kind == "group" or (node.kind == "prefix" and node.text == "+"):
            return self.expand(node.operands[0], adding)
        if node.kind == "prefix" and node.text == "-":
            self.expand(node.operands[0], not adding)
            return {}
        if node.operators == ("^",):
            return self.power(node, adding)
        if node.kind == "chain" and set(node.operators) <= {"+", "-", "*", ":", "/", "%in%"}:
            return self.chain(node, adding)
        if node.kind == "string":
            raise formula_error(
                self.formula, node.at, f"Write a column between backticks, not quotes: `{node.text[:80]}`."
            )
        raise self.not_a_term(node)

    def not_a_term(self, node: Node) -> Invalid:
        detail = f"This is not a term. Arithmetic and conditions go inside I(), as in I({node!s:.80})."
        return formula_error(self.formula, node.at, detail)

    def chain(self, node: Node, adding: bool) -> Terms:
        terms = self.expand(node.operands[0], adding)
        for operator, operand in zip(node.operators, node.operands[1:], strict=True):
            if operator in ("/", "%in%") and not operand.columns():
                raise self.not_a_term(node)
            others = self.expand(operand, adding != (operator == "-"))
            if operator == "+":
                terms |= others
            elif operator == "-":
                for term in others:
                    terms.pop(term, None)
            elif operator == ":":
                terms = self.interactions(terms, others)
            elif operator == "%in%":
                terms = self.interactions(terms, {Term().union(*others): None})
            elif operator == "/":
                if not terms:
                    raise self.not_a_term(node)
                self.nestings.append((node, Term().union(*terms, *others)))
                terms = terms | self.interactions({Term().union(*terms): None}, others)
            else:
                terms = terms | others | self.interactions(terms, others)
        return terms

    def power(self, node: Node, adding: bool) -> Terms:
        """`(a + b + c)^2` is every interaction of up to two of them."""
        base, exponent = node.operands
        terms = self.expand(base, adding)
        if len(terms) == 1 and "." not in base.columns():
            detail = f"In a formula, ^ crosses terms, so this would do nothing. For a power, write I({node!s:.80})."
            raise formula_error(self.formula, node.at, detail)
        if exponent.kind != "number" or float(exponent.text) < 1 or not float(exponent.text).is_integer():
            raise formula_error(self.formula, exponent.at, "Terms can be crossed only to a whole power of 1 or more.")
        crossed = terms
        for _ in range(min(int(float(exponent.text)), len(terms)) - 1):
            crossed = self.interactions(terms, crossed)
        return crossed

    def interactions(self, left: Terms, right: Terms) -> Terms:
        return self.collect(one | other for one, other in product(left, right))

    def collect(self, terms: Iterable[Term]) -> Terms:
        most = max(self.settings.max_design_columns, self.settings.max_columns)
        distinct: Terms = {}
        for term in terms:
            distinct[term] = None
            self.work += len(term)
            if len(distinct) > most or self.work > _WORK_PER_COLUMN * most:
                raise too_wide("The formula expands to too many terms", self.settings)
        return distinct

    def variable(self, node: Node) -> Term:
        return frozenset([self.variables.setdefault(node, len(self.variables))])
