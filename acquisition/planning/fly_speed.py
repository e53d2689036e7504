"""Whether a rig can fly, and how fast."""

import math
from dataclasses import dataclass

from ...rig.drivers import open_table
from ...rig.motion import move_time_s
from ...rig.radio import StationFacts
from ...rig.table import ReportsMotion
from ..rig_file import RigFile
from .campaign_file import CampaignFile

HEADROOM = 1.5  # a capture may take this much longer than most, and still leave time for the next
REPORT_DOUBT_S = 0.001  # one USB frame
TIMING_SHARE = 0.7  # of the tolerance; the rest is for the mechanics


@dataclass(frozen=True)
class StatedTiming:
    """What a station says of itself that decides whether it can fly."""

    capture_ns: int | None
    time_uncertainty_ns: int | None
    replayed: bool = False

    @classmethod
    def of(cls, radio: StationFacts) -> "StatedTiming":
        return cls(radio.capture_ns, radio.time_uncertainty_ns, radio.source == "replayed")


def off_grid_mm(campaign: CampaignFile) -> float:
    return campaign.motion.off_grid_mm or min(campaign.grid.steps_mm[0] / 3, 2)


def stepping_mm_s(
    campaign: CampaignFile, speed_mm_s: float, acceleration_mm_s2: float, exchange_s: float
) -> float:
    move_s = float(move_time_s(campaign.grid.steps_mm[0], speed_mm_s, acceleration_mm_s2))
    return campaign.grid.steps_mm[0] / (move_s + campaign.motion.settle_s + exchange_s)


def rate_limit_mm_s(campaign: CampaignFile, exchange_s: float, jitter_s: float = 0) -> float:
    """One capture must fit between two crossings, and begin near its own."""
    in_time_mm_s = off_grid_mm(campaign) / (HEADROOM * jitter_s) if jitter_s else math.inf
    return min(campaign.grid.steps_mm[0] / (HEADROOM * exchange_s), in_time_mm_s)


def tolerance_limit_mm_s(campaign: CampaignFile, capture_s: float = 0, doubt_s: float = 0) -> float:
    """Neither the way covered during a capture, nor that within the doubt of its time, may be too long."""
    return campaign.motion.tolerance_mm / max(capture_s, (doubt_s + REPORT_DOUBT_S) / TIMING_SHARE)


def refuse_unless_able(campaign: CampaignFile, rig: RigFile, radio: StatedTiming | None) -> None:
    if hindrance := why_it_cannot_fly(campaign, rig, radio):
        problem, cure = hindrance
        raise campaign.error("motion.mode", f'is "fly", but {problem}; {cure}set mode = "step"')


def why_it_cannot_fly(
    campaign: CampaignFile, rig: RigFile, radio: StatedTiming | None
) -> tuple[str, str] | None:
    """The problem and its cure, from what the devices say of themselves, so before anything moves."""
    if rig.stations:
        return "several stations do not capture at one moment, so no one position fits them all", ""
    for entry in rig.tables:
        if not entry.travel_mm:
            return f"rows are flown along x, and table {entry.name} only turns", ""
        # A twin's boards are all GRBL's. Opening a driver does not connect it.
        if not rig.twin and not isinstance(open_table(entry), ReportsMotion):
            return f"table {entry.name}'s driver cannot report its motion", ""
    if radio is None:
        return None
    if radio.replayed:
        return "a replay's CSI does not follow the tables, so their lag cannot be measured", ""
    if radio.capture_ns is None or radio.time_uncertainty_ns is None:
        key = "capture_ns" if radio.capture_ns is None else "time_uncertainty_ns"
        return f"the station does not state its {key}", "add that to its `describe` reply, or "
    capture_s, doubt_s = radio.capture_ns / 1e9, radio.time_uncertainty_ns / 1e9
    limit_mm_s = tolerance_limit_mm_s(campaign, capture_s, doubt_s)
    stepping = min(
        stepping_mm_s(campaign, entry.speed_mm_s, entry.acceleration_mm_s2, capture_s + 2 * doubt_s)
        for entry in rig.tables
    )
    if limit_mm_s < stepping:
        return (
            f"a capture_ns of {1e3 * capture_s:g} ms and a time_uncertainty_ns of {1e3 * doubt_s:g} ms "
            f"allow only {limit_mm_s:.2g} mm/s, and stepping makes {stepping:.2g}",
            f"lower them, raise motion.tolerance_mm from {campaign.motion.tolerance_mm:g}, or ",
        )
    return None
