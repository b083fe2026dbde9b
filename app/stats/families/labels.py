"""The two labels of a logistic model, and outcomes as numbers."""

import math
from collections.abc import Sequence

import numpy as np

from app.columns import Column, Floats, normal_text, number_text
from app.errors import Invalid, listed, quoted
from app.schemas.common import Label

_TRUTHS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}

# The types of label that a column of each type can be compared with directly.
_HELD_AS_THEY_ARE: dict[str, set[type]] = {"number": {int, float}, "boolean": {bool}}


def truth(label: Label) -> bool | None:
    """1/0, true/false and yes/no stand for each other. Any other label has no truth."""
    return _TRUTHS.get(_text(label).casefold())


def same_label(a: Label, b: Label) -> bool:
    return _text(a).casefold() == _text(b).casefold() or (truth(a) is not None and truth(a) == truth(b))


def label_index(value: Label, labels: tuple[Label, Label]) -> int | None:
    """Which label is meant: the one spelt the same, else the only one that differs in case, else a synonym."""
    text, texts = _text(value), [_text(label) for label in labels]
    truths = [truth(label) for label in labels]
    for matches in (
        [text == known for known in texts],
        [text.casefold() == known.casefold() for known in texts],
        [not isinstance(label, str) and _number(value) == label for label in labels],
        [None not in truths and truth(value) == known for known in truths],
    ):
        if sum(matches) == 1:
            return matches.index(True)
    return None


def choose_labels(column: str, seen: Sequence[Label], positive: Label | None) -> tuple[Label, Label]:
    """(negative, positive) from the distinct values of a response. The positive one is never guessed."""
    by_truth = {truth(label): label for label in seen}
    obvious = set(by_truth) == {False, True}
    if not obvious and len(seen) != 2:
        advice = "Add rows with the other label" if len(seen) < 2 else "Fix the labels"
        detail = f"A logistic model needs exactly two labels in {quoted(column)}, which holds {listed(seen)}."
        raise Invalid("bad_response", f"{detail} {advice}, or for a column of numbers set `family` to linear.")
    labels = (by_truth[False], by_truth[True]) if obvious else (seen[0], seen[1])
    if positive is None and not obvious:
        detail = f"Say with `positive` which label of {quoted(column)} to give the probability of: {listed(labels)}."
        raise Invalid("positive_required", detail)
    index = 1 if positive is None else label_index(positive, labels)
    if index is None:
        detail = f"`positive` is {quoted(positive)}, but the labels of {quoted(column)} are {listed(labels)}."
        raise Invalid("unknown_label", detail)
    return labels[1 - index], labels[index]


def outcomes_of(column: Column, labels: tuple[Label, Label] | None) -> tuple[Floats, dict[int, str]]:
    """A column of any type as numbers, or with `labels` as 0 and 1: NaN if missing or bad, and why each bad row is."""
    if labels is None and column.type in ("number", "boolean"):
        return column.values, {}
    if labels is not None and {type(label) for label in labels} <= _HELD_AS_THEY_ARE.get(column.type, set()):
        positive = column.values == labels[1]
        if np.count_nonzero(positive) + np.count_nonzero(column.values == labels[0]) == len(positive):
            return positive.astype(np.float64), {}
    if column.type == "text":
        distinct, codes = list(column.levels), column.values
    else:
        present = np.unique(column.values[~column.missing()])
        distinct = Column(column.type, present).cells()
        # NaN is coded past the end, where -1 points too. A search is slow on two values in no order.
        if len(present) == 2 and not column.missing().any():
            codes = (column.values == present[1]).astype(np.int64)
        else:
            codes = present.searchsorted(column.values)
    meanings = [_number(value) if labels is None else label_index(value, labels) for value in distinct]
    outcomes = np.array([*meanings, None], dtype=np.float64)[codes]
    if None not in meanings:
        return outcomes, {}
    problem = "is not a number" if labels is None else f"is not one of the model's labels, {listed(labels)}"
    bad = np.flatnonzero(np.isnan(outcomes) & ~column.missing()).tolist()
    return outcomes, {row: f"{quoted(distinct[codes[row]])} {problem}." for row in bad}


def _text(label: Label) -> str:
    if isinstance(label, bool):
        return str(label).lower()
    return number_text(label) if isinstance(label, float) else normal_text(str(label))


def _number(value: Label) -> float | None:
    try:
        number = float(_text(value))
    except ValueError:
        return None
    return number if math.isfinite(number) else None
