"""How long a plan takes and how much disk it needs."""

import math
from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.fingerprint import CAPTURES, stencil_mm
from ...labelling.dsp.local_fit import wavelength_mm
from ...labelling.dsp.row_jumps import MANY_ANTENNAS
from ...rig.motion import move_time_s
from ..devices.carriage import RUN_UP_MM
from ..rig_file import RigFile
from ..stage import ANGLE, Stage, stages
from .campaign_file import CampaignFile
from .fly_lines import find_lines
from .fly_speed import rate_limit_mm_s, tolerance_limit_mm_s
from .grid import DEFAULT_STEP_DEG
from .plan import LONG_WAY_S, Plan, choose_references, is_fine_for_few_antennas, make_plan
from .station_speed import SERIAL_S, USUAL_EXCHANGE_S, USUAL_SUBCARRIERS

HOMING_S = 12
SWITCHES_S = 10  # of touching them, for their places and for the backlash
GEOMETRY_S = 45  # of testing each table against the array
CALIBRATION_S = 16  # of flying
MANY_CAPTURES = 32  # at a stop, for the audit of a small array
EXCURSION_CAPTURES = 8  # at its two ends, and the sample's again
LABEL_BYTES = 1000  # a sample's row in SQLite and in its shard, and what the live audit keeps of it


@dataclass(frozen=True)
class Estimate:
    stops: int
    samples: int
    duration_s: float
    checks_s: float  # the part of it spent on homing, the baseline and reference points
    disk_bytes: int  # with float32 CSI; int16 needs half
    excursions_s: float  # more, at worst, if the radio turns out not to see single steps


def sample_bytes(antennas: int, subcarriers: int, value_bytes: int = 4) -> int:
    return antennas * subcarriers * 2 * value_bytes + LABEL_BYTES


def most_captures(antennas: int) -> int:
    """At a stop, for a small array with a random phase, as most have."""
    return MANY_CAPTURES * (2 if antennas == 1 else 1)


def most_captures_s(captures: int) -> float:
    """The time allowed for so many. The rig that needs the most has no evidence to spare."""
    return 2 if captures > MANY_CAPTURES else 0.5


def stop_times_s(
    campaign: CampaignFile,
    rig: RigFile,
    plan: Plan,
    exchange_s: float = USUAL_EXCHANGE_S,
    capture_s: float = 0,
) -> Array:
    """(stops,): each stop's move, settling and capture. The slowest table sets the pace."""
    moves_s = np.zeros(len(plan))
    for index, stage in enumerate(stages(rig)):
        own_s = _moves_s(stage, np.diff(plan.targets_mm[:, index], axis=0, prepend=0))
        for stop, way_mm in plan.detours(index).items():
            own_s[stop] = _moves_s(stage, np.diff(way_mm, axis=0)).sum()
        moves_s = np.maximum(moves_s, own_s)
    times_s = moves_s + campaign.motion.settle_s + exchange_s
    if is_fine_for_few_antennas(campaign, rig):
        most = most_captures(len(rig.array.positions_mm()))
        each_s = max(exchange_s - SERIAL_S, 0)  # the tables are not asked again
        most_s = min((most - 1) * each_s, most_captures_s(most))
        times_s += max((CAPTURES - 1) * each_s, most_s)
    if plan.flown:
        slowest = min(rig.tables, key=lambda table: table.speed_mm_s)
        limits_mm_s = (
            slowest.speed_mm_s,
            rate_limit_mm_s(campaign, exchange_s),
            tolerance_limit_mm_s(campaign, capture_s),
        )
        step_mm, speed_mm_s, tables = (
            campaign.grid.steps_mm[0],
            min(limits_mm_s),
            list(range(len(rig.tables))),
        )
        for line in find_lines(plan, np.arange(len(plan)), tables, step_mm, speed_mm_s):
            flight_s = move_time_s((len(line) - 1) * step_mm, speed_mm_s, slowest.acceleration_mm_s2)
            times_s[line[1:]] = (flight_s + exchange_s) / (len(line) - 1)
    return times_s


def estimate(
    campaign: CampaignFile,
    rig: RigFile,
    plan: Plan,
    subcarriers: int = USUAL_SUBCARRIERS,
    exchange_s: float = USUAL_EXCHANGE_S,
    capture_s: float = 0,
) -> Estimate:
    samples = int(plan.wanted.sum(0)[rig.table_of].sum())
    checks_s = _checks_s(rig, plan, campaign.motion.settle_s, exchange_s) + plan.flown * CALIBRATION_S
    duration_s = float(stop_times_s(campaign, rig, plan, exchange_s, capture_s).sum()) + checks_s
    disk_bytes = samples * sample_bytes(len(rig.array.positions_mm()), subcarriers)
    excursions_s = len(plan) * _excursion_s(campaign, rig, plan, exchange_s)
    return Estimate(len(plan), samples, duration_s, checks_s, disk_bytes, excursions_s)


def other_mode_s(
    campaign: CampaignFile, rig: RigFile, exchange_s: float = USUAL_EXCHANGE_S, capture_s: float = 0
) -> float | None:
    """How long a stepped campaign would take flying, or a flown one stepping. None for a list of points."""
    if campaign.grid.points:
        return None
    motion = campaign.motion.model_copy(update={"mode": "step" if campaign.motion.mode == "fly" else "fly"})
    other = campaign.model_copy(update={"motion": motion})
    return estimate(other, rig, make_plan(other, rig), USUAL_SUBCARRIERS, exchange_s, capture_s).duration_s


def row_step_mm(campaign: CampaignFile, stage: Stage) -> float:
    """From one point of a grid's row to the next, at the antenna."""
    return arc_step_mm(campaign, stage) if stage.axes == [ANGLE] else campaign.grid.steps_mm[0]


def arc_step_mm(campaign: CampaignFile, stage: Stage) -> float:
    """By how much a turntable's step moves the antenna that is furthest out."""
    return math.radians(campaign.grid.step_deg or DEFAULT_STEP_DEG) * stage.radius_mm


def _excursion_s(campaign: CampaignFile, rig: RigFile, plan: Plan, exchange_s: float) -> float:
    """Of a move aside and back, which a small array may need at each stop of a fine grid; else 0."""
    aside_mm = wavelength_mm(rig.station.carrier_hz) / 8
    step_mm = min(row_step_mm(campaign, stage) for stage in stages(rig))
    fine = not campaign.grid.points and step_mm <= aside_mm
    if plan.flown or not fine or len(rig.array.positions_mm()) >= MANY_ANTENNAS:
        return 0
    move_s = _along_rows_s(rig, aside_mm)
    return 2 * (move_s + campaign.motion.settle_s) + EXCURSION_CAPTURES * exchange_s


def _along_rows_s(rig: RigFile, distance_mm: float) -> float:
    """Of a move along each table's first axis."""
    return max(float(own.move_s(distance_mm * np.eye(own.width)[own.axes[0]])) for own in stages(rig))


def _together_s(rig: RigFile, steps_mm: Array) -> Array:
    """Of moves by (..., tables, width)."""
    return np.max([stage.move_s(steps_mm[..., table, :]) for table, stage in enumerate(stages(rig))], axis=0)


def _moves_s(stage: Stage, steps_mm: Array) -> Array:
    """Of (moves, width). With backlash, a move that goes down an axis overshoots and comes back."""
    if not stage.entry.one_sided:
        return stage.move_s(steps_mm)
    run_ups_mm = (steps_mm < 0) * (stage.entry.backlash_mm + RUN_UP_MM)
    return stage.move_s(steps_mm - run_ups_mm) + stage.move_s(run_ups_mm)


def _checks_s(rig: RigFile, plan: Plan, settle_s: float, exchange_s: float) -> float:
    capture_s = settle_s + exchange_s
    references_mm = plan.targets_mm[choose_references(plan)]
    visit_s = capture_s + (CAPTURES - 1) * exchange_s + _along_rows_s(rig, RUN_UP_MM)
    stencil = stencil_mm(rig.station.carrier_hz, max(len(table.axes) for table in rig.tables))
    site_s = len(stencil) * visit_s + (len(stencil) - 1) * _along_rows_s(rig, stencil.max())
    tour_s = _together_s(rig, np.diff(references_mm, axis=0, prepend=0)).sum()
    survey_s = 2 * tour_s + len(references_mm) * (site_s + visit_s)
    switches, way_s = [each.homing == "switches" for each in rig.tables], _together_s(rig, references_mm[-1])
    home_s = (
        2 * HOMING_S
        + SWITCHES_S * any(switches)
        + (0 if all(switches) and way_s > LONG_WAY_S else way_s)
        + _together_s(rig, plan.targets_mm[-1])
    )
    proof_s = len(rig.tables) * (3 * capture_s + 2 * _along_rows_s(rig, 6 * stencil.max()))
    ends_mm, next_mm = (plan.targets_mm[(plan.leg_ends + n).clip(max=len(plan) - 1)] for n in (-1, 0))
    nearest_mm = references_mm[np.abs(ends_mm[:, None] - references_mm).max((2, 3)).argmin(1)]
    ways_mm = np.array([nearest_mm - ends_mm, next_mm - nearest_mm, next_mm - ends_mm])
    there_s, onward_s, direct_s = _together_s(rig, ways_mm)
    return float(survey_s + home_s + proof_s + GEOMETRY_S + (there_s + visit_s + onward_s - direct_s).sum())
