import subprocess
import sys

import pytest

from tests.support.server import serving


@pytest.mark.slow
def test_a_service_that_is_ready_has_loaded_scipy_and_not_arrow():
    with serving() as server:
        loaded = " ".join(each.path for each in server.processes()[0].memory_maps())
    assert "/scipy/special/" in loaded and "libarrow" not in loaded


@pytest.mark.slow
def test_garbage_is_collected_again_after_the_start():
    script = "import gc; from app.cli.server import worker_app; worker_app(); print(gc.isenabled())"
    assert subprocess.check_output([sys.executable, "-c", script]) == b"True\n"
