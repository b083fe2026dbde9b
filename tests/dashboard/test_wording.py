"""A page's messages name its own labels, and never what only a program can send."""

import ast
import re

import pytest

from app.dashboard.wording import worded
from tests.dashboard.test_pages import shown
from tests.support.server import ROOT, new_name, problem, table

# No form can cause these modules' messages: they are about keys, cursors, JSON, and options that no page combines.
API_ONLY = {"keys.py", "pagination.py", "scores.py", "work.py", "upload.py"}
API_TALK = re.compile(r"/v1/|`\w+(=|: )[^`]*`|`[a-z]+_[a-z_]+`|`(errors?|positive|force|exclude|since|family)`")


def messages():
    """Each sentence in the services and below, with an X for what is filled in."""
    for path in (path for part in ("services", "stats", "tabular") for path in (ROOT / "app" / part).rglob("*.py")):
        nodes = [] if path.name in API_ONLY else list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        parts = {part for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
        for node in set(nodes) - docstrings - parts:
            pieces = node.values if isinstance(node, ast.JoinedStr) else [node] * isinstance(node, ast.Constant)
            text = "".join(str(each.value) if isinstance(each, ast.Constant) else "X" for each in pieces)
            if " " in text:
                yield text


def test_no_message_of_the_service_is_left_in_the_terms_of_the_api():
    spoken = [text for text in messages() if API_TALK.search(text)]
    assert len(spoken) > 30
    assert [worded(text) for text in spoken if API_TALK.search(worded(text))] == []


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ("Fit with `missing: learn`.", "Fit with “Missing inputs: Learn from them”."),
        ("Set `header_row=3`, or `robust: true`.", "Set “Header row: 3”, or “Robust standard errors”."),
        ("'seed' cannot be 'x': no.", "“Seed” cannot be 'x': no."),
        ("The model's `tz` isn't '`tz`'.", "The model's “Time zone” isn't '`tz`'."),
        ("Write `Area (m2)`, or `0 +`.", "Write `Area (m2)`, or `0 +`."),
    ],
)
def test_options_become_labels_and_a_users_text_stays(message, words):
    assert worded(message) == words


def test_the_api_words_a_bad_name_without_its_pattern(site):
    request = {"name": "my model", "formula": "y ~ 0 + x", "coefficients": {"x": 1}}
    problem(site.api.post("/v1/models", json=request), 422, "bad_options", "use up to 100 letters, digits")


@pytest.mark.parametrize(
    "columns",
    [
        {"id": [f"a{row}" for row in range(40)], "Area (m2)": [*range(40)], "y": [1, 5] * 20, "note": ["x"] * 40},
        {"gaps": [None] * 39 + [1], "y": [*range(40)], "kind": ["a", "b"] * 20, "day": ["2026-01-01"] * 40},
        {"x": [1, 2, 3], "y": [2, 3, 5], "same": [1, 1, 1]},
    ],
)
def test_the_example_formula_can_be_fitted(site, columns):
    dataset = site.api.upload(table(**columns))
    example = re.search(r'name="formula" value="" placeholder="([^"]+)"', site.api.get(f"/ui/datasets/{dataset}").text)
    assert site.api.fit(dataset, example[1], new_name())["response"] == "y"


def test_years_weights_reference_levels_and_extremes_read_plainly(site):
    rows = table(
        year=[2001 + row % 15 for row in range(60)],
        town=["b", "a", "c"] * 20,
        w=[1, 2] * 30,
        y=[row * row % 11 for row in range(60)],
        late=[row % 15 + row % 4 > 8 for row in range(60)],
    )
    model = site.api.fit(rows, "y ~ year + town", weights="w", robust=True)
    fit = shown(site.api, f"/ui/models/{model['name']}/fit")
    assert all(words in fit for words in ("weighted by w", "robust (HC3)", "town is a"))
    assert "2001 to 2015, mean 2008" in shown(site.api, f"/ui/datasets/{model['dataset']}")
    name = site.api.fit(model["dataset"], "late ~ year")["name"]
    for year, words in ((1900, "lies under 0.0001%."), (2100, "lies over 99.9999%."), (2005, "between 0.0")):
        answer = shown(site.api, f"/ui/models/{name}/what-if", ask=1, **{"x.year": year})
        assert words in answer and "Trained on 2001 to 2015" in answer and " 0% " not in answer
