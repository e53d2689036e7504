"""A twin that its rig file is wrong about, and what a person with a tape measure would find in it."""

import numpy as np
from twin_data import twin_rig

from csirig.acquisition.bringup.guided_moves import SURVEY_SHARES

MISPLACED = {
    "t1": {"origin_mm": (-1380, 1110, 403), "rotation_deg": 3.5, "scale": (1.002, 0.998), "skew_deg": 0.2},
    "t2": {"origin_mm": (120, 2400, 398), "mirrored": True},
    "t3": {"origin_mm": (-200, 2790, 400), "rotation_deg": 90, "user": 3},
    "t4": {"user": 2},
}


def misplaced_rig(mechanics=None, **twin):
    """t1 is rotated, t2 mirrored, and t3 and t4 carry each other's users."""
    return twin_rig(
        tables=4,
        **twin,
        truth={name: true | (mechanics or {}).get(name, {}) for name, true in MISPLACED.items()},
    )


def with_users_put_right(rig):
    tables = [
        table.model_copy(update={"user": MISPLACED[table.name].get("user", table.user)})
        for table in rig.tables
    ]
    return rig.model_copy(update={"tables": tuple(tables)})


def survey_text(floor, noise_mm, seed=0):
    """Nine points on each table, with this standard error on each axis."""
    rng, rows = np.random.default_rng(seed), ["table,table_x_mm,table_y_mm,room_x_mm,room_y_mm,room_z_mm"]
    for x, y in np.array(SURVEY_SHARES) * 1242 + 4:
        room_mm = floor.users_mm(np.tile([x, y], (4, 1))) + rng.normal(0, noise_mm, (4, 3))
        rows += [
            f"t{n + 1},{x:g},{y:g}," + ",".join(f"{v:.2f}" for v in point) for n, point in enumerate(room_mm)
        ]
    return "\n".join(rows) + "\n"


def true_settling_s(ringing_hz, damping, tolerance_mm, step_mm=5, acceleration_mm_s2=500):
    """When the envelope of a damped spring, kicked thrice by a short move, meets the tolerance."""
    natural = 2 * np.pi * ringing_hz
    pole = natural * complex(-damping, np.sqrt(1 - damping**2))
    half = np.exp(pole * np.sqrt(step_mm / acceleration_mm_s2))
    amplitude_mm = acceleration_mm_s2 / natural**2 * abs(1 - half) ** 2 / np.sqrt(1 - damping**2)
    return np.log(amplitude_mm / tolerance_mm) / -pole.real
