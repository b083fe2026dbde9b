import pytest

pytest.register_assert_rewrite("tests.faults.callers", "tests.faults.rig")

from tests.faults.rig import LONG  # noqa: E402


def pytest_collection_modifyitems(config, items):
    if not LONG:
        config.hook.pytest_deselected(items=[item for item in items if is_long(item)])
        items[:] = [item for item in items if not is_long(item)]


def is_long(item):
    """A costly module that depends little on the kind of database names in `QUICK_ON` the one for its quick form."""
    kind = item.callspec.params.get("empty_database") if hasattr(item, "callspec") else None
    return item.get_closest_marker("long") or (kind and kind != getattr(item.module, "QUICK_ON", kind))
