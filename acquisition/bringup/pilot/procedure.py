"""A short trial of a rig that measures its mechanics with its own radio, and sets a campaign by them."""

import math
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ....common.arrays import Array
from ....common.errors import InputError
from ....labelling.dsp.local_fit import wavelength_mm
from ....rig.table import AXES
from ...devices.carriage import RUN_UP_MM
from ...devices.hooks import Hooks
from ...devices.open_rig import Hardware, open_hardware
from ...engine.instrument import Instrument
from ...engine.user_check import UserCheck
from ...planning.campaign_file import CampaignFile
from ...planning.estimate import estimate
from ...planning.grid import DEFAULT_STEP_DEG
from ...planning.plan import Plan, make_plan
from ...rig_file import RigFile
from ...stage import ANGLE, Stage, stages
from ..edit_toml import rewrite
from ..speeds import facts_as_keys
from . import trials
from .csi_position import Gauge, stencil_step_mm
from .ringing_fit import RESTED, WINDOWS_S, Ringing

BACKLASH_RUN_UP_MM = 5.0
MAX_REACH_MM = 40.0
SITES_TRIED = (41, 41, 11, 5)  # along each axis


@dataclass(frozen=True)
class TableResult:
    name: str
    settle_s: float
    sway_mm: float
    ringing_hz: float | None
    backlash_mm: float  # of the worst axis
    one_sided: bool
    backlash_xy_mm: list[float]
    backlash_error_mm: float
    repeatability_mm: float  # includes the gauge's noise, so it is an upper bound
    gauge_noise_mm: float
    gantry_shift_mm: float  # the most that another table's move makes this one seem to shift
    gantry_change: float  # as a share of its channel's power
    backlash_by_axis_mm: dict[str, float | None]  # the angle's as arc; None if it could not be measured


@dataclass(frozen=True)
class PilotResult:
    tables: list[TableResult]
    tolerance_mm: float
    settle_s: float
    exchange_s: float
    stops: int
    duration_s: float  # of the campaign, with these settings
    simulated: bool


def run_pilot(
    campaign: CampaignFile,
    rig: RigFile,
    *,
    tolerance_mm: float = 0.02,
    seconds: float = 360,
    say: Callable[[str], None] = lambda _: None,
) -> PilotResult:
    """`seconds` go to the repeated trials; homing and the rest add a minute or two. Stores nothing."""
    plan, hooks = make_plan(campaign, rig), Hooks(rig.hooks)
    # The tables must show their backlash, so none is taken up.
    bare = tuple(table.model_copy(update={"backlash_mm": 0}) for table in rig.tables)
    with open_hardware(rig.model_copy(update={"tables": bare})) as hardware, ExitStack() as stack:
        if hardware.radio.source == "replayed":
            raise rig.error("station", "replays a recording, which cannot show how the tables move")
        hardware.tables.add_zones(plan.floors)
        sites_mm, reach_mm = _choose_sites(campaign, rig, plan)
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        try:
            hooks.call("on_start", Path(folder))  # it may be what switches the transmitters on
            say("Homing")
            hardware.tables.home()
            instrument = Instrument(hardware, hooks)
            gauges = [
                Gauge(instrument, sites_mm, along) for along in _axes_read_together(hardware.tables.stages)
            ]
            tables, settle_s, exchange_s = _measure(
                hardware, gauges, campaign, reach_mm, tolerance_mm, seconds, say
            )
            hardware.tables.park()
        finally:
            hardware.tables.stop()
            hooks.call("on_pause", "the pilot has ended")
    duration_s = _duration_s(campaign, hardware, plan, tables, settle_s, exchange_s)
    simulated = hardware.radio.source == "simulated"
    return PilotResult(tables, tolerance_mm, settle_s, exchange_s, len(plan), duration_s, simulated)


def _axes_read_together(each: Sequence[Stage]) -> list[Array]:
    """Marks shaped (tables, width). The last holds each table's linear axes, or a lone turntable's angle.

    A short turn looks like a move in x and y, so a turntable on linear axes is read by itself. That needs an
    arm on which a degree is a mm or more.
    """
    first, turns = np.zeros((2, len(each), each[0].width), bool)
    for table, stage in enumerate(each):
        linear = stage.axes[: len(stage.entry.travel_mm)]
        first[table, linear or stage.axes] = True
        turns[table, ANGLE:] = bool(linear) and ANGLE in stage.axes and math.radians(stage.entry.arm_mm) >= 1
    return [turns, first] if turns.any() else [first]


def _steps_mm(campaign: CampaignFile, rig: RigFile) -> Array:
    """(tables, width): the campaign's step along each axis."""
    own = np.array([*campaign.grid.steps_mm, campaign.grid.step_deg or DEFAULT_STEP_DEG])
    return np.array([stage.place(own[stage.axes]) for stage in stages(rig)])


def _choose_sites(campaign: CampaignFile, rig: RigFile, plan: Plan) -> tuple[Array, float]:
    """For each table, the free box nearest the middle of its points; and half the boxes' side."""
    least_mm = max(BACKLASH_RUN_UP_MM, stencil_step_mm(rig.station.carrier_hz) + RUN_UP_MM)
    wanted_mm = max(least_mm, min(wavelength_mm(rig.station.carrier_hz) / 4, MAX_REACH_MM))
    shortest_mm = min(stage.travel_mm[axis] for stage in stages(rig) for axis in stage.axes)
    reach_mm = round(min(max(wanted_mm, float(_steps_mm(campaign, rig).max())), shortest_mm / 3), 1)
    sites_mm: list[Array] = []
    for table, floor in enumerate(plan.floors):
        middle_mm = np.median(plan.targets_mm[:, table], axis=0)
        axes = [
            np.linspace(reach_mm + 1, length_mm - reach_mm - 1, count) if length_mm else np.zeros(1)
            for length_mm, count in zip(floor.travel_mm, SITES_TRIED, strict=False)
        ]
        places_mm = np.stack(np.meshgrid(*axes), -1).reshape(-1, len(axes)).round(1)
        for low_mm, high_mm in floor.zones_mm:
            places_mm = places_mm[
                ((places_mm < low_mm - reach_mm - 1) | (places_mm > high_mm + reach_mm + 1)).any(1)
            ]
        places_mm = places_mm[np.linalg.norm(places_mm - middle_mm, axis=1).argsort(kind="stable")]
        site_mm = next((place for place in places_mm if floor.reaches(tuple(place))), None)
        if reach_mm < least_mm or site_mm is None:
            side_mm = 2 * max(reach_mm, least_mm) + 2
            raise InputError(
                f"table {rig.tables[table].name} has no free space {side_mm:g} mm across for the pilot"
            )
        sites_mm.append(site_mm)
    return np.array(sites_mm), reach_mm


def _measure(
    hardware: Hardware,
    gauges: list[Gauge],
    campaign: CampaignFile,
    reach_mm: float,
    tolerance_mm: float,
    seconds: float,
    say: Callable[[str], None],
) -> tuple[list[TableResult], float, float]:
    step_mm = _steps_mm(campaign, hardware.rig).clip(max=reach_mm)
    last, each_s = gauges[-1], seconds / len(gauges)
    say("Finding each table's user")
    last.go()
    last.instrument.settle_s = last.rest_s
    _require_users(last.instrument)
    say("Settling time")
    by_gauge: list[list[Ringing]] = []
    for gauge in gauges:
        gauge.survey()
        by_gauge.append(trials.measure_ringing(gauge, step_mm, tolerance_mm, 0.5 * each_s))
    ringing = trials.slowest(by_gauge)
    if any(table.settle_s == math.inf for table in ringing):
        raise InputError(
            f"an antenna sways {tolerance_mm:g} mm after {RESTED * WINDOWS_S[-1]:g} s. Keep the room "
            "still, stiffen its mast, lower the acceleration ($120 and the next), or raise --tolerance-mm"
        )
    settle_s = math.ceil(max(table.settle_s for table in ringing) * 200) / 200
    backlashes: list[tuple[Array, Array]] = []
    scatters: list[tuple[Array, Array]] = []
    for gauge in gauges:
        gauge.rest_s = 1.5 * settle_s
        gauge.survey()  # afresh: the room has drifted, and the first did not know how long to wait
        say("Backlash")
        backlashes.append(trials.measure_backlash(gauge, BACKLASH_RUN_UP_MM, 0.3 * each_s))
        say("Repeatability")
        scatters.append(trials.measure_repeatability(gauge, reach_mm, 0.12 * each_s))
    backlash_mm, error_mm = np.sum(backlashes, axis=0)  # a gauge gives 0 for an axis that it does not read
    scatter_mm, noise_mm = np.linalg.norm(scatters, axis=0)
    read = np.any([gauge.along for gauge in gauges], axis=0)
    if len(hardware.rig.tables) > 1:
        say("The gantries' effect on each other")
    shifts_mm, changes = trials.measure_gantries(last, reach_mm)
    say("The time of a stop")
    exchange_s = trials.measure_exchange_s(last, step_mm, settle_s, 0.08 * seconds)
    worse_mm = backlash_mm.max(1).clip(0).round(3).tolist()
    tables = [
        TableResult(
            entry.name,
            ringing[table].settle_s,
            ringing[table].amplitude_mm,
            ringing[table].frequency_hz,
            worse_mm[table],
            entry.model_copy(update={"backlash_mm": worse_mm[table]}).one_sided,
            backlash_mm[table, :2].tolist(),
            float(error_mm[table].max()),
            float(scatter_mm[table]),
            float(noise_mm[table]),
            float(shifts_mm[:, table].max()),
            float(changes[:, table].max()),
            {
                AXES[axis]: float(backlash_mm[table, axis]) if read[table, axis] else None
                for axis in hardware.tables.stages[table].axes
            },
        )
        for table, entry in enumerate(hardware.rig.tables)
    ]
    return tables, settle_s, exchange_s


def _require_users(instrument: Instrument) -> None:
    """A late station would pass for a table that takes long to settle."""
    instrument.fresh.start()
    check = UserCheck(instrument)
    for table in instrument.fleet.active:
        check.rider(table).raise_if_failed(instrument.rig, table)
    instrument.fresh.stop()  # the trials' moves are too small to be watched


def _duration_s(
    campaign: CampaignFile,
    hardware: Hardware,
    plan: Plan,
    found: list[TableResult],
    settle_s: float,
    exchange_s: float,
) -> float:
    tables = [
        carriage.entry.model_copy(
            update={"backlash_mm": result.backlash_mm, **facts_as_keys(carriage.entry, carriage.own_facts)}
        )
        for carriage, result in zip(hardware.tables.carriages, found, strict=True)
        if carriage.own_facts
    ]
    rig = hardware.rig.model_copy(update={"tables": tuple(tables)})
    campaign = campaign.model_copy(
        update={"motion": campaign.motion.model_copy(update={"settle_s": settle_s})}
    )
    return estimate(campaign, rig, plan, hardware.radio.frequencies_hz.shape[-1], exchange_s).duration_s


def save(result: PilotResult, campaign: CampaignFile, rig: RigFile) -> None:
    rewrite(rig, {("tables", at, "backlash_mm"): table.backlash_mm for at, table in enumerate(result.tables)})
    rewrite(campaign, {("motion", "settle_s"): result.settle_s})


def describe(result: PilotResult) -> str:
    lines = ["These figures are simulated."] if result.simulated else []
    for table in result.tables:
        sway = (
            f"sways {table.sway_mm:.3f} mm at {table.ringing_hz:.1f} Hz"
            if table.ringing_hz
            else "no sway seen"
        )
        by_axis = table.backlash_by_axis_mm
        backlash = [
            f"{mm:.3f} mm {'along the arc of its arm' if axis == 'angle' else f'in {axis}'}"
            for axis, mm in by_axis.items()
            if mm is not None
        ]
        lines += [
            f"Table {table.name}",
            f"  settling       {table.settle_s:.3f} s to {result.tolerance_mm:g} mm ({sway})",
            f"  backlash       {', '.join(backlash)}, +/- {table.backlash_error_mm:.3f}",
            f"  repeatability  {table.repeatability_mm:.3f} mm RMS or better "
            f"(the CSI's noise alone gives {table.gauge_noise_mm:.3f})",
        ]
        if None in by_axis.values():
            lines.append("  turning        not measured, as its arm is too short for the CSI to show a turn")
        if len(result.tables) > 1:
            lines.append(
                f"  other gantries change {table.gantry_change:.3%} of its channel, "
                f"which looks like a shift of {table.gantry_shift_mm:.2f} mm"
            )
    lines += ["", "Settings that follow", f"  campaign: motion.settle_s = {result.settle_s:g}"]
    for table in result.tables:
        approach = ", so it will approach from one side" if table.one_sided else ""
        lines.append(f"  rig: table {table.name}: backlash_mm = {table.backlash_mm:g}{approach}")
    duration = (
        f"{result.duration_s / 3600:.2f} h"
        if result.duration_s > 3600
        else f"{result.duration_s / 60:.1f} min"
    )
    return "\n".join([*lines, "", f"With them, the campaign's {result.stops:,} points take {duration}."])
