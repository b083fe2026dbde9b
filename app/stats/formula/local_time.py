"""The time zone in which a formula takes times apart."""

from app.columns import OFFSETS
from app.errors import Invalid, listed
from app.stats.formula.functions import FUNCTIONS
from app.stats.formula.typecheck import Formula
from app.time_zones import time_zone


def local_zone(formula: Formula, tz: str | None) -> str | None:
    """`tz`, or else the zone that the columns declared. None for UTC, and for a formula that takes no time apart."""
    zone = None if tz is None else time_zone(tz).key
    calls = (node for variable in formula.variables for node in variable.node.walk() if node.kind == "call")
    names = {call.operands[0].text for call in calls if FUNCTIONS[call.text].parameters.get("x") == "datetime"}
    if zone is None:
        zones = {field.name: field.zone for field in formula.inputs if field.name in names and field.zone}
        advice = "Set `tz` to the IANA zone of their hours and days, such as Europe/Berlin or UTC."
        if unknown := [name for name in zones if zones[name] == OFFSETS]:
            detail = f"The times in {listed(unknown)} came with offsets from UTC, which do not tell their time zone."
            raise Invalid("bad_option", f"{detail} {advice}")
        if len(set(zones.values())) > 1:
            raise Invalid("bad_option", f"The times in {listed(list(zones))} are of different time zones. {advice}")
        zone = next(iter(zones.values()), None)
    return zone if names and zone != "UTC" else None
