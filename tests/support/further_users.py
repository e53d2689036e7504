"""Rigs with `[[users]]`, on each kind of stage."""

from memory_lab import small_rig

MATE = {"name": "mate", "user": 1, "on": "t1", "offset_mm": (60, 0, 0)}
STILL = {"name": "door", "user": 2, "position_mm": (900, 2500, 1000)}
STAGES = {
    "rail": {"travel_mm": (400,)},
    "table": {"table": {"rotation_deg": 30, "mirrored": True, "facing_deg": 45}},
    "gantry": {"travel_mm": (300, 300, 300), "table": {"z_homes_at": "top"}},
    "turntable": {"travel_mm": (), "table": {"travel_deg": 350, "arm_mm": 100, "clockwise": True}},
    "turntable on a rail": {"travel_mm": (400,), "table": {"travel_deg": 350, "arm_mm": 50, "arm_deg": 70}},
}


def rig_with(stage="table", users=(MATE, STILL), antennas=16, **twin_keys):
    return small_rig(1, antennas, users=list(users), **STAGES[stage], **twin_keys)


def moving_station(stage="table", users=(STILL,), antennas=16, **twin_keys):
    """The array stands where `small_rig` has it, on a table just below."""
    keys = {key: value for key, value in STAGES[stage].get("table", {}).items() if key != "facing_deg"}
    keys |= {"carries": "station", "user_at_mm": (-1000, 2000, 500), "origin_mm": (70, 0, 900)}
    return small_rig(1, antennas, users=list(users), **STAGES[stage] | {"table": keys}, **twin_keys)
