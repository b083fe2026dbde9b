import subprocess

import pytest

from tests.support.server import PROGRAMS, environment, serving, table


@pytest.mark.slow
def test_reports_show_concerns_segments_and_weights():
    with serving() as server:

        def run(*arguments):
            command = [PROGRAMS / "aftercast", *arguments]
            return subprocess.run(command, env=environment(url=server.url), capture_output=True, text=True, timeout=60)

        name = server.api.line(0)
        server.api.settle(name, table(x=[0, 0], store=["kiosk", "kiosk"], years=[1, 3]), [10, 20])
        server.api.predict(name, table(x=[None]), on_error="skip")
        checked = run("drift", name, "--check")
        assert (checked.returncode, run("drift", name, "--strict").returncode) == (0, 5)
        assert "CONCERN rows_refused" in checked.stdout
        report = run("performance", name, "--every", "day", "--by", "store", "--weight-column", "years").stdout
        assert "kiosk" in report and "325" in report and "refused" in report
