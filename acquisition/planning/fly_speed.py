"""Whether a rig can fly, and how fast."""

import math

from ...common.errors import InputError
from ...rig.drivers import open_table
from ...rig.motion import move_time_s
from ...rig.radio import StationFacts
from ...rig.table import ReportsMotion
from ..rig_file import RigFile
from .campaign_file import CampaignFile

HEADROOM = 1.5  # a capture may take this much longer than most, and still leave time for the next
REPORT_DOUBT_S = 0.001  # one USB frame
TIMING_SHARE = 0.7  # of the tolerance; the rest is for the mechanics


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


def refuse_unless_able(campaign: CampaignFile, rig: RigFile, radio: StationFacts) -> None:
    """From what the devices say of themselves, so before anything moves."""

    def refusal(problem: str, cure: str = "") -> InputError:
        return campaign.error("motion.mode", f'is "fly", but {problem}; {cure}set mode = "step"')

    if radio.source == "replayed":
        raise refusal("a replay's CSI does not follow the tables, so their lag cannot be measured")
    for entry in () if rig.twin else rig.tables:  # a twin's boards are all GRBL's
        if not isinstance(open_table(entry), ReportsMotion):  # which does not connect
            raise refusal(f"table {entry.name}'s driver cannot report its motion")
    if radio.capture_ns is None or radio.time_uncertainty_ns is None:
        key = "capture_ns" if radio.capture_ns is None else "time_uncertainty_ns"
        raise refusal(f"the station does not state its {key}", "add that to its `describe` reply, or ")
    capture_s, doubt_s = radio.capture_ns / 1e9, radio.time_uncertainty_ns / 1e9
    limit_mm_s = tolerance_limit_mm_s(campaign, capture_s, doubt_s)
    stepping = min(
        stepping_mm_s(campaign, entry.speed_mm_s, entry.acceleration_mm_s2, capture_s + 2 * doubt_s)
        for entry in rig.tables
    )
    if limit_mm_s < stepping:
        raise refusal(
            f"a capture_ns of {1e3 * capture_s:g} ms and a time_uncertainty_ns of {1e3 * doubt_s:g} ms "
            f"allow only {limit_mm_s:.2g} mm/s, and stepping makes {stepping:.2g}",
            f"lower them, raise motion.tolerance_mm from {campaign.motion.tolerance_mm:g}, or ",
        )
