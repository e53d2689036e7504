"""The baseline: the CSI at the reference points, taken just after homing and used by every later run."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from ...common import clock
from ...common.arrays import Array
from ...common.errors import DeviceError
from ...labelling.dsp.fingerprint import CAPTURES, CHANGED, Comparison, Fingerprint, Slip, stencil_mm
from ...labelling.dsp.room_drift import RoomDrift
from ...rig.table import AXES
from ..engine.events import Event
from ..engine.run import Run
from ..engine.startup_checks import WARM_DEG, radio_drift_deg
from ..planning.plan import APART_MM, LONG_WAY_S, Plan, choose_references
from .by_limit_switch import SwitchGauge
from .room_and_radio import RoomHistory

EDGE_MM = 2  # room for the run-up of a one-sided approach
TRIES = 6
GOOD_SHARE = 0.7  # of the points must repeat
FEWEST_WITHOUT_SWITCHES = 5  # reference points, where their CSI is all the evidence
# From the first reference point to others beside the plan, along a table's first two axes:
WAYS = (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, -1), (1, -1), (-1, 1), (2, 0), (0, 2)
WAYS_ON_A_LINE = (1, 0), (-1, 0), (2, 0), (-2, 0), (3, 0), (-3, 0), (4, 0), (-4, 0)


@dataclass(frozen=True)
class Site:
    """The CSI at and around one place."""

    centre_mm: Array  # (tables, width), as commanded
    readback_mm: Array  # (points, tables, width); the first is the centre's
    csi: Array  # (points, tables, antennas, subcarriers)

    @classmethod
    def measure(cls, run: Run, centre_mm: Array) -> Self:
        taken = [
            run.instrument.observe(run.fleet.everyone(places_mm), captures=CAPTURES)
            for places_mm in stencil_around(run, centre_mm)
        ]
        return cls(centre_mm, np.array([t.carriages_mm for t in taken]), np.array([t.csi for t in taken]))

    def fingerprint(self, run: Run, table: int, corrections: Array | None = None) -> Fingerprint:
        csi = self.csi[:, table] if corrections is None else self.csi[:, table] * corrections[:, None]
        offsets_mm = (self.readback_mm[:, table] - self.readback_mm[0, table])[
            :, run.fleet.stages[table].axes
        ]
        return Fingerprint.fit(csi, offsets_mm, run.rig.station.carrier_hz, run.instrument.bands[table])


def stencil_around(run: Run, centre_mm: Array) -> Array:
    """(points, tables, width): there, a step along each axis, and there again. At an edge it steps back."""
    axes = max(len(stage.axes) for stage in run.fleet.stages)
    return np.array(
        [
            first_allowed(run, centre_mm + np.array([1, -1, 0])[:, None, None] * along_axes(run, offset_mm))
            for offset_mm in stencil_mm(run.rig.station.carrier_hz, axes)
        ]
    )


def along_axes(run: Run, lengths_mm: ArrayLike) -> Array:
    """(tables, width): so far along each table's first axis, its second and so on, as far as it has them."""
    padded_mm, stages = np.append(lengths_mm, np.zeros(len(AXES))), run.fleet.stages
    places_mm = np.zeros((len(stages), stages[0].width))
    for place_mm, stage in zip(places_mm, stages, strict=True):
        place_mm[stage.axes] = padded_mm[: len(stage.axes)]
    return places_mm


def on_all_axes(run: Run, length_mm: float) -> Array:
    """(tables, width): so far along every axis that each table has."""
    return along_axes(run, np.full(len(AXES), length_mm))


def first_allowed(run: Run, choices_mm: Array) -> Array:
    """(choices, tables, width) to (tables, width). Every table may go to the last choice."""
    return np.array(
        [
            next(mm for mm in choices_mm[:, table] if floor.reaches(tuple(mm.tolist())))
            for table, floor in enumerate(run.fleet.floors)
        ]
    )


def baseline_name(run: Run, room: int) -> str:
    """A baseline holds for one state of the room, with the gantries of one set of tables coming along."""
    return f"references/{room}/{','.join(map(str, run.fleet.active))}"


class Baseline:
    def __init__(self, run: Run, room: int, stored: dict[str, Array]) -> None:
        self._run, self.room, self._name = run, room, baseline_name(run, room)
        self._tables = run.fleet.active
        self.epoch: int | None = None  # in which this run took it
        self.points: list[int] = stored["stops"].tolist()  # of the plan; negative for one beside the plan
        self.centres_mm: Array = stored["centres_mm"]  # (references, tables, width)
        self.drift = RoomDrift(stored["changes"])
        self.history = RoomHistory(stored.get("room_changes", np.empty((0, 3))).tolist())
        # When it was taken, on the UTC clock. Version 0.1 did not store this or the two below.
        self.taken_s = float(stored.get("taken_s", 0))
        self.sigmas_mm: Array = stored.get("sigmas_mm", np.empty((0, len(run.rig.tables))))
        self.missing_stations = int(stored.get("missing_stations", 0))  # bits: those that were away
        # From its antennas' gains to those of the dataset's first baseline.
        self.corrections: Array = stored.get("corrections", np.ones(1, np.complex64))

    @classmethod
    def recall(cls, run: Run) -> Self | None:
        room: int = run.store.fact("room") or 0
        stored = run.store.arrays(baseline_name(run, room))
        return cls(run, room, stored) if stored else None

    @property
    def outdated(self) -> bool:
        """A lost table's gantry no longer comes along. With one or two tones, new gains are a new channel."""
        run = self._run
        if any(self.missing_stations >> each.index & 1 for each in run.instrument.stations_in_use):
            return True
        return self._tables != run.fleet.active or (
            run.instrument.bands[0].steady_gains and self.epoch != run.epoch
        )

    @cached_property
    def fingerprints(self) -> list[dict[int, Fingerprint]]:
        run = self._run
        sites = (Site(**run.store.arrays(f"{self._name}/{point}") or {}) for point in self.points)
        return [{table: site.fingerprint(run, table) for table in self._tables} for site in sites]

    def save(self) -> None:
        """With all that has been learned since."""
        arrays = {
            "stops": self.points,
            "centres_mm": self.centres_mm,
            "changes": self.drift.changes,
            "room_changes": np.reshape(self.history.entries, (-1, 3)),
            "taken_s": self.taken_s,
            "sigmas_mm": self.sigmas_mm,
            "corrections": self.corrections,
            "missing_stations": self.missing_stations,
        }
        self._run.store.put_arrays(self._name, arrays)


_Visits = dict[int, dict[int, Comparison]]  # by point and table


class _Revisit(NamedTuple):
    found: dict[int, Comparison]  # by table
    drift_deg: float  # of the radio's phases


def take_baseline(
    run: Run, plan: Plan, switches: SwitchGauge, corrections: Array | None
) -> tuple[Baseline, list[dict[int, Comparison]]]:
    """Measures, and then homes and visits every point again: a slip meanwhile would spoil the night.

    Also gives those second visits.
    """
    problem = ""
    with run.watch.phase("taking the baseline"):
        for attempt in range(TRIES):
            run.checkpoint(2 * run.fleet.crossing_s())
            began_s, places_mm = clock.time_ns() / 1e9, _places_mm(run, plan, switches)
            sites = {point: Site.measure(run, place_mm) for point, place_mm in places_mm.items()}
            taken_s = (began_s + clock.time_ns() / 1e9) / 2
            at_switches, across_homing, visits = _home_and_revisit(run, switches, sites)
            drift_deg = float(np.median([visit.drift_deg for visit in visits.values()]))
            good = {point: visit.found for point, visit in visits.items() if _repeats(run, visit.found)}
            if slipped := _slipped(run, at_switches):
                problem = f"the switches show {_name_slips(run, slipped)}"
            elif slipped := _slipped(run, across_homing):
                problem = f"homing moves {_name_slips(run, slipped)}"
                _refuse_if_manual(run, slipped)
            elif len(good) < GOOD_SHARE * len(sites):
                problem = f"{len(sites) - len(good)} of {len(sites)} points differ"
            elif attempt < TRIES // 2 and run.checks.warm_up_s and _still_warming(run, drift_deg):
                problem = f"the radio's phases still drift, by {drift_deg:.1f} degrees"
            else:
                return _keep(run, sites, good, taken_s, corrections), list(good.values())
            run.log(Event.SURVEYED, f"taking the baseline again: {problem}")
    raise DeviceError(
        f"the reference points do not repeat: {problem}. A table may be snagged: check belts, "
        "cables and switches, and keep the room still. If homing is no better than this, raise checks.slip_mm"
    )


def _places_mm(run: Run, plan: Plan, switches: SwitchGauge) -> dict[int, Array]:
    edges_mm = on_all_axes(run, EDGE_MM)
    places_mm = {
        point: first_allowed(
            run, np.array([plan.targets_mm[point].clip(min=edges_mm), plan.targets_mm[point]])
        )
        for point in choose_references(plan)
    }
    if not all(map(switches.serves, run.fleet.active)):  # a small plan has too few of its own
        centre_mm = next(iter(places_mm.values()))
        one_axis = any(len(stage.axes) == 1 for stage in run.fleet.stages)
        for way in WAYS_ON_A_LINE if one_axis else WAYS:
            aside_mm = centre_mm + APART_MM * along_axes(run, way)
            place_mm = first_allowed(run, np.array([aside_mm, centre_mm]))
            apart_mm = np.abs(np.array(list(places_mm.values())) - place_mm).max(2).min()
            if len(places_mm) < FEWEST_WITHOUT_SWITCHES and apart_mm >= 0.9 * APART_MM:
                places_mm[-len(places_mm)] = place_mm
    return places_mm


def _home_and_revisit(
    run: Run, switches: SwitchGauge, sites: dict[int, Site]
) -> tuple[dict[int, Slip], dict[int, Slip], dict[int, _Revisit]]:
    """Gives the slips at the switches, those across a homing, and the second visits by point.

    Where the way home is long and the switches can show a slip on it, the visits are made on that way.
    """
    tables = run.fleet.active
    on_the_way = all(map(switches.serves, tables)) and switches.way_s() > LONG_WAY_S
    visits = {point: _revisit(run, sites[point]) for point in reversed(sites) if on_the_way}
    at_switches = switches.measure(tables)
    run.home(tables)
    if on_the_way:
        return at_switches, switches.measure(tables, near=True), visits
    visits = {point: _revisit(run, site) for point, site in sites.items()}
    by_csi = _pooled(run, [visit.found for visit in visits.values()])
    return at_switches, by_csi | switches.measure(list(_slipped(run, by_csi))), visits  # it may be drift


def _revisit(run: Run, site: Site) -> _Revisit:
    csi = run.instrument.observe(run.fleet.everyone(site.centre_mm), captures=CAPTURES).csi
    found = {table: site.fingerprint(run, table).compare(csi[table]) for table in run.fleet.active}
    return _Revisit(found, radio_drift_deg(run, site.csi[0], csi))


def _repeats(run: Run, visit: dict[int, Comparison]) -> bool:
    unchanged = all(found.mismatch <= CHANGED for found in visit.values())
    return unchanged and not _slipped(run, {table: Slip.of([found]) for table, found in visit.items()})


def _pooled(run: Run, visits: list[dict[int, Comparison]]) -> dict[int, Slip]:
    """A sigma from one antenna's few values can be far too small, so none counts as less than the median."""
    slips: dict[int, Slip] = {}
    for table in run.fleet.active:
        if usable := [visit[table] for visit in visits if visit[table].mismatch <= CHANGED]:
            usual_mm = float(np.median([found.sigma_mm for found in usable]))
            slips[table] = Slip.of([found.no_finer_than(usual_mm) for found in usable])
    return slips


def _slipped(run: Run, slips: dict[int, Slip]) -> dict[int, Slip]:
    return {table: slip for table, slip in slips.items() if slip.verdict(run.checks.limit_mm) == "slipped"}


def _name_slips(run: Run, slips: dict[int, Slip]) -> str:
    return ", ".join(f"table {run.name_of(table)} {slip.describe()} off" for table, slip in slips.items())


def _refuse_if_manual(run: Run, slips: dict[int, Slip]) -> None:
    """A second baseline would repeat, and make the slip part of every label."""
    for table in filter(run.fleet.manual, slips):
        run.fleet.forget_position(table)
        raise DeviceError(f"a slip of {slips[table].describe()}: {run.fleet.needs_person(table)}")


def _still_warming(run: Run, drift_deg: float) -> bool:
    observe = run.instrument.observe
    return drift_deg > max(WARM_DEG, 2 * radio_drift_deg(run, observe({}).csi, observe({}).csi))


def _keep(
    run: Run, sites: dict[int, Site], visits: _Visits, taken_s: float, corrections: Array | None
) -> Baseline:
    room: int = run.store.fact("room") or 0
    for point in visits:
        run.store.put_arrays(f"{baseline_name(run, room)}/{point}", vars(sites[point]))
    arrays = {
        "stops": np.array(list(visits)),
        "centres_mm": np.array([sites[point].centre_mm for point in visits]),
        "changes": np.array([found.change for visit in visits.values() for found in visit.values()]),
        "taken_s": np.array(taken_s),
        "missing_stations": np.array(run.hardware.group.missing if run.hardware.group else 0),
    }
    baseline = Baseline(run, room, arrays if corrections is None else arrays | {"corrections": corrections})
    baseline.epoch = run.epoch
    baseline.save()
    run.log(Event.SURVEYED, f"took the baseline at {len(visits)} reference points")
    return baseline
