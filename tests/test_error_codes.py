"""docs/errors.md lists every error code that the source can raise, with its status, and no other."""

import ast
import re
from collections import defaultdict

from tests.support.server import ROOT

NODES = [node for path in (ROOT / "app").rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
# Starlette raises these, and the code is the status's name.
FROM_ROUTING = {"not_found": {404}, "method_not_allowed": {405}}


def error_classes():
    """The status of `Problem` and of each class below it."""
    classes = {node.name: node for node in NODES if isinstance(node, ast.ClassDef)}

    def status(name):
        if name == "Problem":
            return 500
        bases = [status(base.id) for base in classes[name].bases if getattr(base, "id", None) in classes]
        own = re.search(r"^    status = (\d+)", ast.unparse(classes[name]), re.MULTILINE)
        return int(own[1]) if own and any(bases) else next(filter(None, bases), None)

    return {name: status(name) for name in classes if status(name)}


def raised():
    """Each literal that is given as a `code`, with the statuses of the classes that it is given to."""
    classes, codes = error_classes(), defaultdict(set)
    places = dict.fromkeys(classes, 0)
    for node in NODES:
        if isinstance(node, ast.FunctionDef) and re.search(rf"\b({'|'.join(classes)})\(code\b", ast.unparse(node)):
            names = [argument.arg for argument in node.args.args if argument.arg != "self"]
            if "code" in names:
                places[node.name] = names.index("code")
    for call in (node for node in NODES if isinstance(node, ast.Call)):
        name = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
        given = call.args[places[name] :][:1] if name in places else []
        if name in (*places, "ProblemDocument"):
            given += [keyword.value for keyword in call.keywords if keyword.arg == "code"]
        for value in given:
            if isinstance(value, ast.Constant):
                codes[value.value] |= {classes[name]} if name in classes else set()
    chosen = (re.match(r"code, \w+ = \('(\w+)'", ast.unparse(node)) for node in NODES if isinstance(node, ast.Assign))
    return FROM_ROUTING | {match[1]: set() for match in chosen if match} | codes


def raised_by_the_client():
    sources = (path.read_text() for path in (ROOT / "client/aftercast").rglob("*.py"))
    return {code for source in sources for code in re.findall(r'AftercastError\([\w.]+, "(\w+)"', source)}


def documented():
    rows = re.findall(r"^\| `(\w+)` \|([\d, ]*)\|", (ROOT / "docs/errors.md").read_text(), re.MULTILINE)
    assert len(rows) == len(dict(rows))
    return {code: set(map(int, re.findall(r"\d+", statuses))) for code, statuses in rows}


def test_the_table_has_every_code_and_no_other():
    assert raised().keys() | raised_by_the_client() == documented().keys()


def test_the_table_has_each_status_that_a_code_comes_with():
    table = documented()
    assert {code: found for code, found in raised().items() if table.get(code) and not found <= table[code]} == {}
