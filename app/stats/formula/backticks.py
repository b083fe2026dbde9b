"""Finds the column names that a formula has without the backticks that they need."""

import re
from collections.abc import Sequence

from app.errors import ERRORS_SHOWN, Invalid
from app.stats.formula.tree import formula_error, quote_name


def add_backticks(formula: str, columns: Sequence[str]) -> tuple[str, Invalid | None]:
    """The formula with them added, and the error that suggests it. That is None where none are lacking."""
    folded = formula.casefold()
    bare = [name for name in columns if quote_name(name) != name and name.casefold() in folded]
    spelt, places = {name.casefold(): quote_name(name) for name in bare}, dict[str, int]()

    def quote(found: re.Match[str]) -> str:
        name = spelt.get((found["name"] or "").casefold())
        if name:
            places.setdefault(name, found.start())
        return name or found[0]

    names = "|".join(map(re.escape, sorted(bare, key=len, reverse=True)))
    pattern = rf"""`(?:[^`\\]|\\.)*`|(?<![\w.])(?P<name>{names})(?![\w.])|"[^"]*"|'[^']*'"""
    fixed = re.sub(pattern, quote, formula, flags=re.IGNORECASE) if bare else formula
    if not places:
        return formula, None
    detail = f"A name with spaces or signs needs backticks: write {', '.join(list(places)[:ERRORS_SHOWN])}."
    return fixed, formula_error(formula, min(places.values()), detail)
