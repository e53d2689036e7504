"""What the twin's tracker is really like, and what can go wrong with it."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from ....common.arrays import XY
from ....common.settings import Settings

XYZ = tuple[float, float, float]


class TrackerTruth(Settings):
    """A rig file's `[twin.tracker]`. A key of the frame that is left out is as `[tracker]` says."""

    rate_hz: float = Field(default=120, ge=1, le=1000)
    latency_s: float = Field(default=0.02, ge=0, le=2)  # from the exposure to the stamp, so no stamp shows it
    jitter_s: float = Field(default=0.0003, ge=0, le=0.1)  # of the stamps
    clock_offset_s: float = Field(default=37, ge=-1e9, le=1e9)  # from this computer's time of day
    clock_drift_ppm: float = Field(default=40, ge=-500, le=500)
    noise_mm: float = Field(default=0.15, ge=0, le=500)  # on each axis
    noise_deg: float = Field(default=0.1, ge=0, le=30)
    distortion_mm: float = Field(default=0.3, ge=0, le=500)  # an error that changes smoothly over the room
    dropouts_per_minute: float = Field(default=0, ge=0, le=60)  # of each body: lost, frozen or at zero
    up: Literal["x", "y", "z"] | None = None
    tilt_deg: XY | None = None
    rotation_deg: float | None = None
    origin_mm: XYZ | None = None
    area_mm: tuple[XY, XY] = ((-1500, 1000), (1500, 4000))  # in which people who carry users wander
    height_mm: float = 1100  # at which they hold them
    speed_mm_s: float = Field(default=1000, gt=0, le=5000)
    wobble_mm: float = Field(default=8, ge=0, le=500)  # of a waving hand, off its line


@dataclass(frozen=True)
class Body:
    """A set of markers. It is on a table, or on a carried user, or else on the walker."""

    name: str
    lever_mm: XYZ = (0, 0, 0)
    table: int | None = None
    user: int | None = None


class OfTheLink(Settings):
    """A fault with nothing to choose."""


class OfBodies(Settings):
    body: str | None = None  # by default all


class Misplaced(OfBodies):
    by_mm: XYZ = (40, 0, 20)


class Delayed(Settings):
    delay_s: float = Field(default=0.05, ge=0, le=2)


class Stepped(Settings):
    step_s: float = 1.0


# The parameters of each kind, and the seconds that it lasts by default.
TRACKER_FAULTS: dict[str, tuple[type[Settings], float | None]] = {
    "tracker_lost": (OfBodies, 1),
    "tracker_frozen": (OfBodies, 1),
    "tracker_zeros": (OfBodies, 1),
    "tracker_misplaced": (Misplaced, 0.5),
    "tracker_flipped": (OfBodies, 0.5),
    "tracker_backlog": (OfTheLink, 1),
    "tracker_disconnect": (OfTheLink, 1),
    "tracker_latency": (Delayed, float("inf")),
    "tracker_clock_step": (Stepped, float("inf")),
}
