import json
import subprocess

import pytest

from tests.support.server import PROGRAMS, environment, serving, table


@pytest.mark.slow
def test_a_model_served_elsewhere_is_registered_and_settled_by_subject(tmp_path):
    with serving() as server:

        def run(*arguments):
            command = [PROGRAMS / "aftercast", *arguments]
            done = subprocess.run(command, env=environment(url=server.url), capture_output=True, text=True, timeout=60)
            assert done.returncode == 0, done.stderr
            return done.stdout

        server.api.upload(table(delay=[1, 5, 2, 9], gbm=[2, 4, 2, 6], wind=[3, 1, 3, 1]), "past")
        assert "wind" in run("fit", "eta", "--target", "delay", "--external", "gbm", "--dataset", "past")
        (tmp_path / "quotes.csv").write_text("flight,gbm\nf1,10\nf1,5\nf2,0\n")
        run("predict", "eta", tmp_path / "quotes.csv", "--subject-column", "flight")
        run("actuals", "eta", "flight=f1", "actual=4", "--subject-column", "flight")
        assert "voided" in run("actuals", "eta", "flight=f2", "void=true", "--subject-column", "flight")
        report = json.loads(run("performance", "eta", "--per-subject", "last", "--json"))
        assert (report["metrics"]["mspe"], report["voided"], report["expected_mspe"]) == (1, 1, 11 / 4)
        assert json.loads(run("compare", "eta:1", "--per-subject", "first", "--json"))["n"] == 1
        run("delete", "actual", "eta", "f1", "--subject")
        assert server.api.performance("eta")["waiting"] == 2
