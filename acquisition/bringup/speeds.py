"""A board's speeds, under the keys with which the rig file gives them to `csirig plan`."""

from ...rig.table import TableFacts
from ..rig_file import TableEntry

KEYS = {"z": ("z_speed_mm_s", "z_acceleration_mm_s2"), "angle": ("speed_deg_s", "acceleration_deg_s2")}


def facts_as_keys(entry: TableEntry, facts: TableFacts) -> dict[str, float]:
    """`facts` are as the table's driver gave them."""
    found = {"speed_mm_s": facts.speed_mm_s, "acceleration_mm_s2": facts.acceleration_mm_s2}
    found = found if entry.travel_mm else {}
    for axis in entry.axes:
        found.update(zip(KEYS.get(axis, ()), facts.limits(axis), strict=False))
    return found
