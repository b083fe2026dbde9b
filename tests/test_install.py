"""An installed copy, away from the checkout, carries all that it needs."""

import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.support.server import ROOT, serving, table


@pytest.mark.slow
def test_a_built_wheel_migrates_and_runs_the_loop(database, tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    home = tmp_path / "installed"
    venv.create(home, symlinks=True)
    install = ["install", "--quiet", "--no-deps", "--no-index", *tmp_path.glob("*.whl")]
    subprocess.run([sys.executable, "-m", "pip", "--python", home / "bin/python", *install], check=True)
    # The libraries are borrowed from this environment. A path listed so does not bring in its editable installs.
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))

    with serving(database, program=home / "bin/aftercast") as server:
        name = server.api.fit(table(x=[1, 2, 3, 4], y=[3, 3, 5, 9]), "y ~ x")["name"]
        server.api.settle(name, [{"x": 5}], [13])
        assert round(server.api.performance(name)["metrics"]["mspe"], 9) == 9
        assert name in server.api.get("/").text
        listed = subprocess.run([home / "bin/aftercast", "models", "--url", server.url], capture_output=True, text=True)
        assert name in listed.stdout
    assert (packages / "aftercast/py.typed").exists()
