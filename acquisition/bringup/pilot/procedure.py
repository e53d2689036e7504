"""A short trial of a rig that measures its mechanics with its own radio, and sets a campaign by them."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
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
from .csi_position import BLIND_MM, Gauge, stencil_step_mm
from .ringing_fit import RESTED, WINDOWS_S, Ringing

BACKLASH_RUN_UP_MM = 5.0
SURE_BACKLASH_MM = 0.025  # a standard error; a larger backlash may have one of a quarter of itself
MAX_REACH_MM = 40.0
SITES_TRIED = (41, 41, 11, 5)  # along each axis


@dataclass(frozen=True)
class TableResult:
    """The figures of a table that is not `readable` are 0, and say nothing."""

    name: str
    readable: bool  # its CSI shows where it is, finely enough
    settle_s: float  # of the sway that was seen
    hidden_s: float  # for how long a sway could last that the readings would miss
    sway_mm: float
    ringing_hz: float | None
    backlash_mm: float  # of the worst axis; the rig file's, unless `backlash_told`
    backlash_told: bool
    one_sided: bool
    backlash_xy_mm: list[float]
    backlash_by_axis_mm: dict[str, float | None]  # the angle's as arc; None if it could not be measured
    backlash_error_mm: float
    repeatability_mm: float  # includes the gauge's noise, so it is an upper bound
    gauge_noise_mm: float
    gantry_shift_mm: float  # the most that another table's move makes this one seem to shift
    gantry_change: float  # as a share of its channel's power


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
                rig, gauges, campaign, reach_mm, tolerance_mm, seconds, say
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
    rig: RigFile,
    gauges: list[Gauge],
    campaign: CampaignFile,
    reach_mm: float,
    tolerance_mm: float,
    seconds: float,
    say: Callable[[str], None],
) -> tuple[list[TableResult], float, float]:
    step_mm = _steps_mm(campaign, rig).clip(max=reach_mm)
    last, each_s = gauges[-1], seconds / len(gauges)
    say("Finding each table's user")
    last.go()
    last.instrument.settle_s = last.rest_s
    _require_users(last.instrument)
    say("Settling time")
    by_gauge = [[Ringing(0)] * len(rig.tables)]
    for gauge in gauges:
        gauge.survey()
        if gauge.reads.any():
            by_gauge.append(trials.measure_ringing(gauge, step_mm, tolerance_mm, 0.5 * each_s))
    ringing = trials.slowest(by_gauge)
    if any(table.settle_s == math.inf for table in ringing):
        raise InputError(
            f"an antenna sways {tolerance_mm:g} mm after {RESTED * WINDOWS_S[-1]:g} s. Keep the room "
            "still, stiffen its mast, lower the acceleration ($120 and the next), or raise --tolerance-mm"
        )
    settle_s = _settle_s(ringing, gauges, campaign)
    backlash: Array = np.zeros((2, *last.along.shape))
    scatter: Array = np.zeros((2, len(rig.tables)))
    for gauge in gauges:
        gauge.rest_s = 1.5 * settle_s
        gauge.survey()  # afresh: the room has drifted, and the first did not know how long to wait
        if gauge.reads.any():  # it gives 0 for what it does not read
            say("Backlash")
            backlash += trials.measure_backlash(gauge, BACKLASH_RUN_UP_MM, 0.3 * each_s)
            say("Repeatability")
            scatter = np.hypot(scatter, trials.measure_repeatability(gauge, reach_mm, 0.12 * each_s))
    backlash_mm, error_mm, scatter_mm, noise_mm = backlash[0], backlash[1], scatter[0], scatter[1]
    read = np.any([gauge.reads for gauge in gauges], axis=0)
    if len(rig.tables) > 1:
        say("The gantries' effect on each other")
    shifts_mm, changes = trials.measure_gantries(last, reach_mm)
    say("The time of a stop")
    exchange_s = trials.measure_exchange_s(last, step_mm, settle_s, 0.08 * seconds)
    tables: list[TableResult] = []
    for table, stage in enumerate(stages(rig)):
        entry, readable = stage.entry, not last.blind[table]
        worst_mm, unsure_mm = round(max(float(backlash_mm[table].max()), 0), 3), float(error_mm[table].max())
        told = readable and unsure_mm <= max(SURE_BACKLASH_MM, worst_mm / 4)
        if not told:
            worst_mm = entry.backlash_mm
        elif not read[table, stage.axes].all():  # the rig file's may be that of the axis that was not read
            worst_mm = max(worst_mm, entry.backlash_mm)
        by_axis_mm = {AXES[a]: float(backlash_mm[table, a]) if read[table, a] else None for a in stage.axes}
        result = TableResult(
            name=entry.name,
            readable=readable,
            settle_s=ringing[table].settle_s,
            hidden_s=ringing[table].hidden_s,
            sway_mm=ringing[table].amplitude_mm,
            ringing_hz=ringing[table].frequency_hz,
            backlash_mm=worst_mm,
            backlash_told=told,
            one_sided=entry.model_copy(update={"backlash_mm": worst_mm}).one_sided,
            backlash_xy_mm=backlash_mm[table, :2].tolist(),
            backlash_by_axis_mm=by_axis_mm,
            backlash_error_mm=unsure_mm,
            repeatability_mm=float(scatter_mm[table]),
            gauge_noise_mm=float(noise_mm[table]),
            gantry_shift_mm=float(shifts_mm[:, table].max()),
            gantry_change=float(changes[:, table].max()),
        )
        tables.append(result)
    return tables, settle_s, exchange_s


def _settle_s(ringing: list[Ringing], gauges: list[Gauge], campaign: CampaignFile) -> float:
    """The campaign's own is shortened only as far as the readings rule out a sway."""
    blind = any(gauge.blind.any() for gauge in gauges)
    hidden_s = math.inf if blind else max(table.hidden_s for table in ringing)
    seen_s = max(table.settle_s for table in ringing)
    return max(math.ceil(seen_s * 200) / 200, min(round(hidden_s, 3), campaign.motion.settle_s))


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


def _table_lines(table: TableResult, result: PilotResult) -> Iterator[str]:
    if not table.readable:
        yield f"cannot tell: its CSI does not show where it is to {BLIND_MM:g} mm, so its settings stay."
        yield "That takes a still room with echoes, and more antennas or a better SNR."
        return
    sway = (
        f"sways {table.sway_mm:.3f} mm at {table.ringing_hz:.1f} Hz" if table.ringing_hz else "no sway seen"
    )
    if table.hidden_s <= table.settle_s:
        yield f"settling       {table.settle_s:.3f} s to {result.tolerance_mm:g} mm ({sway})"
    else:
        yield (
            f"settling       cannot tell between {table.settle_s:.3f} and {table.hidden_s:.3f} s to "
            f"{result.tolerance_mm:g} mm ({sway}); more --seconds would narrow that"
        )
    backlash = ", ".join(
        f"{mm:.3f} mm {'along the arc of its arm' if axis == 'angle' else f'in {axis}'}"
        for axis, mm in table.backlash_by_axis_mm.items()
        if mm is not None
    )
    kept = "" if table.backlash_told else ", which is too unsure to replace the rig file's"
    yield f"backlash       {backlash}, +/- {table.backlash_error_mm:.3f}{kept}"
    yield (
        f"repeatability  {table.repeatability_mm:.3f} mm RMS or better "
        f"(the CSI's noise alone gives {table.gauge_noise_mm:.3f})"
    )
    if None in table.backlash_by_axis_mm.values():
        yield "turning        not measured: the CSI does not show a turn of so short an arm finely enough"
    if len(result.tables) > 1:
        yield (
            f"other gantries change {table.gantry_change:.3%} of its channel, "
            f"which looks like a shift of {table.gantry_shift_mm:.2f} mm"
        )


def describe(result: PilotResult) -> str:
    lines = ["These figures are simulated."] if result.simulated else []
    for table in result.tables:
        lines += [f"Table {table.name}", *(f"  {line}" for line in _table_lines(table, result))]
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
