"""The manual's commands work as they stand, and it leaves nothing out."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from app.settings import Settings
from tests.support.server import ROOT, environment, require, serving

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page, language, server):
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return "\n".join(blocks).replace("localhost:8000", f"localhost:{server.port}")


def run(*command):
    done = subprocess.run(command, cwd=ROOT, env=environment() | {"no_proxy": "*"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_readmes_commands_and_its_python_run_the_loop():
    require(shutil.which("curl"), "curl")
    with serving() as server:
        output = run("bash", "-ec", code_of("README.md", "bash", server))
        printed = run(sys.executable, "-c", code_of("README.md", "python", server)).splitlines()
    replies = []
    while output:
        reply, end = json.JSONDecoder().raw_decode(output)
        replies.append(reply)
        output = output[end:]
    dataset, searched, written, answers, actuals, performance = replies
    assert (dataset["rows"], searched["warnings"], written["warnings"], actuals["matched"]) == (200, [], [], 2)
    assert (searched["target"], written["version"], answers["version"]) == ("price", 2, 1)
    first, second = (entry["prediction"] for entry in answers["predictions"])
    assert performance["metrics"]["mspe"] == pytest.approx(((622000 - first) ** 2 + (301500 - second) ** 2) / 2)
    assert printed[0].endswith(searched["formula"])
    assert float(printed[-1]) == pytest.approx((622000 - first) ** 2)


def test_the_clients_examples_go_as_they_say():
    with serving() as server:
        run(sys.executable, "-c", code_of("docs/client.md", "python", server))
        assert server.api.performance("houses")["predictions"] == 12


@pytest.mark.slow
def test_the_walk_through_goes_as_it_says():
    with serving() as server:
        run(sys.executable, "-c", code_of("docs/walkthrough.md", "python", server))
        assert server.api.read("models/wait")["version"] == 3


@pytest.mark.slow
def test_a_scikit_learn_model_is_watched_as_its_page_says():
    with serving() as server:
        output = run(sys.executable, "-c", code_of("docs/external-models.md", "python", server))
        assert output.index("prices:2") < output.index("prices:1")
        assert server.api.read("models/prices/drift")["alarms"][0]["after"] > 1000


@pytest.mark.parametrize("name", Settings.model_fields)
def test_each_setting_is_documented_with_its_default(name):
    default = Settings.model_fields[name].default
    assert (
        f"| `AFTERCAST_{name.upper()}` | {f'`{default}`' if default else 'none'}"
        in (ROOT / "docs/settings.md").read_text()
    )


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere_and_the_readme_lists_every_page(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
    assert page.parent == ROOT or f"(docs/{page.name})" in PAGES[0].read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_files_that_a_page_names_exist(page):
    named = re.findall(r"`(\w+(?:/\w+)+\.py)`", page.read_text())
    assert [name for name in named if not ((ROOT / name).exists() or (ROOT / "app" / name).exists())] == []
