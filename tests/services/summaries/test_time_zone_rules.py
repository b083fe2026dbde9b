"""Stored summaries by period are not used after an update of the time zone data."""

import zoneinfo
from importlib.resources import files

import pytest

from app.schemas.monitoring import PerformanceOptions
from app.services.monitoring.performance import performance

ZONE = "Asia/Almaty"


@pytest.fixture
def install(tmp_path):
    """Gives `ZONE` the rules of another zone."""

    def copy(other):
        (tmp_path / ZONE).write_bytes(files("tzdata.zoneinfo").joinpath(other).read_bytes())
        zoneinfo.ZoneInfo.clear_cache(only_keys=[ZONE])

    (tmp_path / ZONE).parent.mkdir()
    zoneinfo.reset_tzpath([str(tmp_path)])
    yield copy
    zoneinfo.reset_tzpath()
    zoneinfo.ZoneInfo.clear_cache(only_keys=[ZONE])


@pytest.mark.slow
def test_days_follow_the_rules_that_are_installed_now(shop, install):
    shop.open("y")
    shop.serve(shop.rows(4_000))
    for rules, midnight in [("Etc/GMT-6", "T18:00:00Z"), ("Etc/GMT-5", "T19:00:00Z")]:
        install(rules)
        shop.restart()
        groups = performance(shop.context, shop.name, PerformanceOptions(every="day", tz=ZONE))["groups"]
        assert {group["key"][10:] for group in groups} == {midnight}
        shop.context.summaries.flush()
