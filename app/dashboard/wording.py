"""The service's messages as a page words them: by the labels of its forms, and with steps that it offers."""

import re

from app.dashboard.controls import CONTROLS

# Advice that only a program can follow, and what a page says in its place.
_STEPS = {
    r"^Not Found\.": "There is no page at this address.",
    r" GET /v1/\S+ lists them\.": "",
    r" /docs lists what the service offers\.": "",
    r" See `errors` for the others\.": "",
    r" See GET /v1/models/\S+\.": " See its Fit tab.",
    r" `aftercast drift \S+` says more\.": " The model’s page says more.",
    r"`expected_mspe` is that figure": "the expected error goes by that figure",
    r" Its `error` says why\.": " Its Fit tab says why.",
    r", and is never overwritten\. Use another name, .*": ". Give another `name`, or replace it.",
    r"With `force=true` it is deleted all the same": "It can be deleted all the same",
    r"`force=true` deletes them with it": "They would be deleted with it",
    r"make this one live with `force: true`": "make this one live anyway",
    r"ask a what-if with `record=false`": "ask on the What-if tab",
    r"with POST /v1/evaluations": "with Compare, on the Versions tab",
    r"cross-validate `formulas`": "use “Compare formulas” on the dataset’s page",
    r" Export fewer with `since` and `until`, or read them as JSON\.": " Narrow `since` and `until`.",
    r"Go by each coefficient's `adjusted` figures, whose": "The coefficients shown allow for it: their",
    r"Check its Content-Type, save it as UTF-8, or name its charset, .*": "Save it as UTF-8.",
    r"A logistic model's `target`": "A logistic model's “Wanted outcome”",
    r"; in a formula, write `\. - column`": ", not for a formula",
    r"`(by|where)` takes": "Choose from",
    r"'(\w+)'(?= cannot be | is required\.)": r"`\1`",
}
# An option, with or without a value. A user's text stands in quotes, and is passed over.
_OPTION = re.compile(r"""(?<!\w)'[^']*'|"[^"]*"|`(?P<name>\w+)(?:(?:=|: )(?P<value>[^`]*))?`""")


def worded(message: str) -> str:
    for advice, step in _STEPS.items():
        message = re.sub(advice, step, message)
    return _OPTION.sub(_by_label, message)


def _by_label(found: re.Match[str]) -> str:
    control, value = CONTROLS.get(found["name"]), found["value"]
    if control is None:
        return found[0]
    if not value or control.type == "checkbox":
        return f"“{control.label}”"
    return f"“{control.label}: {control.choices.get(value, value)}”"
