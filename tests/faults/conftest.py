import pytest

pytest.register_assert_rewrite("tests.faults.callers", "tests.faults.rig")
