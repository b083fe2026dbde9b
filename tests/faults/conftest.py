import pytest

pytest.register_assert_rewrite("tests.faults.callers", "tests.faults.rig")

from tests.faults.rig import LONG, long_only  # noqa: E402


def pytest_itemcollected(item):
    """A costly module that depends little on the kind of database names in `QUICK_ON` the one for its quick form."""
    kind = item.callspec.params.get("empty_database") if hasattr(item, "callspec") else None
    if not LONG and kind and kind != getattr(item.module, "QUICK_ON", kind):
        item.add_marker(long_only)
