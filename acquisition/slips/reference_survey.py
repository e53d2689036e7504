"""The survey of reference points: taken just after homing, and used by every later run in that room."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...common.arrays import Array
from ...common.errors import DeviceError
from ...labelling.dsp.fingerprint import CAPTURES, CHANGED, Comparison, Fingerprint, Slip, stencil_mm
from ...labelling.dsp.room_drift import RoomDrift
from ..engine.events import Event
from ..engine.run import Run
from ..engine.startup_checks import WARM_DEG, radio_drift_deg
from ..planning.plan import Plan, choose_references

EDGE_MM = 2  # room for the run-up of a one-sided approach
TRIES = 6
GOOD_SHARE = 0.7  # of the points must repeat


@dataclass(frozen=True)
class Site:
    """The CSI at and around one place."""

    centre_mm: Array  # (tables, 2), as commanded
    readback_mm: Array  # (points, tables, 2); the first is the centre's
    csi: Array  # (points, tables, antennas, subcarriers)

    def fingerprint(self, run: Run, table: int, corrections: Array | None = None) -> Fingerprint:
        csi = self.csi[:, table] if corrections is None else self.csi[:, table] * corrections[:, None]
        offsets_mm = self.readback_mm[:, table] - self.readback_mm[0, table]
        return Fingerprint.fit(csi, offsets_mm, run.rig.station.carrier_hz, run.frequencies_hz(table))


def survey_site(run: Run, centre_mm: Array) -> Site:
    readback_mm: list[Array] = []
    csi: list[Array] = []
    for offset_mm in stencil_mm(run.rig.station.carrier_hz):
        shot = run.observe(run.fleet.everyone(beside(run, centre_mm, offset_mm)), captures=CAPTURES)
        readback_mm.append(shot.readback_mm)
        csi.append(shot.csi)
    return Site(centre_mm, np.array(readback_mm), np.array(csi))


def beside(run: Run, centre_mm: Array, offset_mm: Array) -> Array:
    """(tables, 2) at that offset or, at an edge, at its mirror image."""
    return _first_allowed(run, centre_mm + np.array([1, -1, 0])[:, None, None] * offset_mm)


def _first_allowed(run: Run, choices_mm: Array) -> Array:
    """(choices, tables, 2) to (tables, 2)."""
    floors = enumerate(run.fleet.floors)
    return np.array(
        [choices_mm[floor.allows(choices_mm[:, table]).argmax(), table] for table, floor in floors]
    )


def survey_name(run: Run) -> str:
    """A survey holds for one state of the room, with the gantries of one set of tables coming along."""
    return f"references/{run.store.fact('room') or 0}/{','.join(map(str, run.fleet.active))}"


class Baseline:
    def __init__(self, run: Run, name: str) -> None:
        self._run, self.name = run, name
        stored = run.store.arrays(name)
        assert stored
        self.stops: list[int] = stored["stops"].tolist()
        self.centres_mm: Array = stored["centres_mm"]  # (references, tables, 2)
        self.drift = RoomDrift(stored["changes"])

    @classmethod
    def recall(cls, run: Run) -> "Baseline | None":
        name = survey_name(run)
        return cls(run, name) if run.store.arrays(name) else None

    @cached_property
    def fingerprints(self) -> list[dict[int, Fingerprint]]:
        run = self._run
        sites = (Site(**run.store.arrays(f"{self.name}/{stop}") or {}) for stop in self.stops)
        return [{table: site.fingerprint(run, table) for table in run.fleet.active} for site in sites]

    def save_drift(self) -> None:
        _save(self._run, self.name, self.stops, self.centres_mm, self.drift)


def _save(run: Run, name: str, stops: list[int], centres_mm: Array, drift: RoomDrift) -> None:
    run.store.put_arrays(name, {"stops": stops, "centres_mm": centres_mm, "changes": drift.changes})


def take_survey(run: Run, plan: Plan) -> Baseline:
    """Surveys, homes, and visits every point again: a slip during the survey would spoil the night."""
    problem = ""
    with run.watch.phase("surveying"):
        for attempt in range(TRIES):
            run.checkpoint(2 * run.fleet.crossing_s())
            sites = {stop: survey_site(run, _centre_mm(run, plan, stop)) for stop in choose_references(plan)}
            run.home(run.fleet.active)
            visits, drift_deg = _revisit(run, sites)
            good = {stop: sites[stop] for stop, visit in visits.items() if _repeats(run, visit)}
            if len(good) < GOOD_SHARE * len(sites):
                problem = f"{len(sites) - len(good)} of {len(sites)} points differ"
            elif slipped := _slipped(run, [visits[stop] for stop in good]):
                problem = f"homing moves {slipped}"
            elif attempt < TRIES // 2 and run.checks.warm_up_s and _still_warming(run, drift_deg):
                problem = f"the radio's phases still drift, by {drift_deg:.1f} degrees"
            else:
                return _keep(run, good, visits)
            run.log(Event.SURVEYED, f"surveying again: {problem}")
    raise DeviceError(
        f"the reference points do not repeat: {problem}. Check belts and switches and keep the room still; "
        "if homing is no better than this, raise checks.slip_mm"
    )


def _centre_mm(run: Run, plan: Plan, stop: int) -> Array:
    return _first_allowed(run, np.array([plan.targets_mm[stop].clip(min=EDGE_MM), plan.targets_mm[stop]]))


def _revisit(run: Run, sites: dict[int, Site]) -> tuple[dict[int, dict[int, Comparison]], float]:
    visits: dict[int, dict[int, Comparison]] = {}
    drift_deg: list[float] = []
    for stop, site in sites.items():
        csi = run.observe(run.fleet.everyone(site.centre_mm), captures=CAPTURES).csi
        visits[stop] = {table: site.fingerprint(run, table).compare(csi[table]) for table in run.fleet.active}
        drift_deg.append(radio_drift_deg(site.csi[0], csi, run.fleet.active))
    return visits, float(np.median(drift_deg))


def _repeats(run: Run, visit: dict[int, Comparison]) -> bool:
    return all(found.mismatch <= CHANGED for found in visit.values()) and not _slipped(run, [visit])


def _slipped(run: Run, visits: list[dict[int, Comparison]]) -> str:
    slips = {run.name_of(table): Slip.of([visit[table] for visit in visits]) for table in run.fleet.active}
    return ", ".join(
        f"table {name} by {np.hypot(*slip.displacement_mm):.2f} mm"
        for name, slip in slips.items()
        if slip.verdict(run.checks.slip_mm) == "slipped"
    )


def _still_warming(run: Run, drift_deg: float) -> bool:
    scatter_deg = radio_drift_deg(run.observe({}).csi, run.observe({}).csi, run.fleet.active)
    return drift_deg > max(WARM_DEG, 2 * scatter_deg)


def _keep(run: Run, sites: dict[int, Site], visits: dict[int, dict[int, Comparison]]) -> Baseline:
    name, drift = survey_name(run), RoomDrift()
    for stop, site in sites.items():
        run.store.put_arrays(f"{name}/{stop}", vars(site))
        for found in visits[stop].values():
            drift.learn(found.change)
    _save(run, name, list(sites), np.array([site.centre_mm for site in sites.values()]), drift)
    run.log(Event.SURVEYED, f"surveyed {len(sites)} reference points")
    return Baseline(run, name)
