"""`client/` installs alone, and then works with httpx and, if it is there, pandas."""

import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support.server import ROOT, environment, new_name, require

PROJECT = tomllib.loads((ROOT / "client/pyproject.toml").read_text())["project"]

LOOP = """
import asyncio, importlib.resources, importlib.util, sys
import aftercast

assert "installed" in aftercast.__file__ and importlib.resources.files(aftercast).joinpath("py.typed").is_file()
assert not any(map(importlib.util.find_spec, ["app", "pyarrow", "pydantic", "rich"]))
name, client = sys.argv[1], aftercast.Client()
client.upload(name, {"x": [1, 2, 3, 4], "y": [3, 3, 5, 9]})
client.fit(name, dataset=name, formula="y ~ x")
entry = asyncio.run(aftercast.AsyncClient().predict(name, {"x": 5}))
client.report_actuals(name, {"id": entry.id, "actual": 13})
print(round(client.performance(name).metrics.mspe, 9))
"""
FRAMES = """
import sys, aftercast, pandas
answers = aftercast.Client().predict(sys.argv[1], pandas.DataFrame({"x": [5, 6]}, index=["a", "b"]))
print(answers.prediction.round(9).to_dict())
"""


def borrow(requirement, packages):
    """Links a library and what it needs from this environment, so that the test asks no registry."""
    wanted = Requirement(requirement)
    if wanted.marker is None or wanted.marker.evaluate({"extra": ""}):
        found = distribution(wanted.name)
        for name in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            if not (packages / name).exists():
                (packages / name).symlink_to(Path(sysconfig.get_path("purelib"), name))
        for needed in found.requires or ():
            borrow(needed, packages)


def from_a_wheel(folder):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT / "client", check=True)
    return next(folder.glob("aftercast_client-*.whl"))


def from_git(folder):
    git = [require(shutil.which("git"), "git"), "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    shutil.copytree(ROOT / "client", folder / "client", ignore=shutil.ignore_patterns("__pycache__"))
    for command in (["init", "-q"], ["add", "."], ["commit", "-q", "--no-gpg-sign", "-m", "The client"]):
        subprocess.run([*git, *command], check=True)
    return f"git+{folder.as_uri()}#subdirectory=client"


@pytest.mark.slow
@pytest.mark.parametrize("source", [from_a_wheel, from_git])
def test_the_client_installs_alone_and_runs_the_loop(service, tmp_path, source):
    venv.create(home := tmp_path / "installed", symlinks=True)
    (packages,) = home.glob("lib/*/site-packages")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "--target", packages, source(tmp_path / "source")], check=True)
    name = new_name()

    def run(script, *requirements):
        for requirement in requirements:
            borrow(requirement, packages)
        command = [home / "bin/python", "-I", "-c", script, name]
        done = subprocess.run(command, env=environment(url=service.url), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    assert run(LOOP, *PROJECT["dependencies"]) == "9.0"
    assert run(FRAMES, "pandas") == "{'a': 10.0, 'b': 12.0}"


def test_the_client_has_the_services_version():
    assert PROJECT["version"] == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
