"""Walks all tables round their loops at once, and tells a run what that has shown."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from ...common.arrays import Array
from ...labelling.evidence import Claim, Result
from ..engine.events import Event
from ..engine.instrument import Instrument
from ..engine.run import Run
from ..rig_file import TableEntry
from .evidence import Verdict
from .ground import Ground
from .trial import Trial, Walk

SURVEY = "a survey would show it: see `csirig survey`"
REPLAYED = "a replay does not follow the tables"


def prove_geometry(run: Run, places_mm: Array | None) -> None:
    """Raises if a table is not as the rig file says. The job visits (points, tables, width), or anywhere."""
    instrument, tables = run.instrument, run.fleet.active
    if not run.follows_tables:
        for table in tables:
            run.log.claim(Claim.GEOMETRY, table, Result.CANNOT_TELL, REPLAYED)
        return
    with run.watch.phase("checking geometry"):
        trials = try_tables(instrument, {table: _ground(instrument, table, places_mm) for table in tables})
    refusals: dict[int, str] = {}
    for table, trial in trials.items():
        verdict = with_survey(trial.verdict, run.rig.tables[table])
        detail = "; ".join(filter(None, (verdict.text, verdict.fix)))
        run.log.claim(Claim.GEOMETRY, table, verdict.result, detail)
        run.log(Event.PROVED, f"table {run.name_of(table)}: {detail}", table)
        if verdict.result is Result.FAILED:
            refusals[table] = f"table {run.name_of(table)}: {detail}"
    if refusals:
        raise run.rig.error(f"tables[{min(refusals)}]", ".\nAlso, ".join(refusals.values()))


def with_survey(verdict: Verdict, entry: TableEntry) -> Verdict:
    """A survey stands, unless the radio suspects that the table has changed since."""
    if verdict.result is not Result.CANNOT_TELL or verdict.mistakes:
        return verdict
    if entry.survey_accuracy_mm is None:
        return Verdict(verdict.result, verdict.text, verdict.fix or SURVEY)
    return Verdict(Result.PASSED, f"it was surveyed, to {entry.survey_accuracy_mm:g} mm")


def _ground(instrument: Instrument, table: int, places_mm: Array | None) -> Ground:
    floor = instrument.fleet.floors[table]
    own_mm = np.array([floor.home_mm, floor.travel_mm]) if places_mm is None else places_mm[:, table]
    return Ground.around(own_mm, floor, instrument.wavelength_mm)


def try_tables(
    instrument: Instrument, grounds: Mapping[int, Ground], *, thorough: bool = False
) -> dict[int, Trial]:
    """Leaves the tables where they stood."""
    rig, fleet = instrument.rig, instrument.fleet
    stood_mm = {table: fleet.target_mm[table] for table in grounds}
    trials = {t: Trial(fleet.stages[t], rig.array, instrument.radios[t], grounds[t]) for t in grounds}
    dialogues = {table: trial.walks(thorough=thorough) for table, trial in trials.items()}
    walks = {table: walk for table, each in dialogues.items() if (walk := next(each, None))}
    while walks:
        heard, walks = _walk(instrument, trials, walks), {}
        for table, csi in heard.items():
            with suppress(StopIteration):
                walks[table] = dialogues[table].send(csi)
    instrument.fresh.remember(instrument.unchecked_burst(stood_mm, 1)[-1][1])
    return trials


def _walk(instrument: Instrument, trials: Mapping[int, Trial], walks: Mapping[int, Walk]) -> dict[int, Array]:
    """Its steps may be too short to show that a frame is new, so a failure is confirmed backwards instead."""
    heard: dict[int, list[Array]] = {table: [] for table in walks}
    captures = max(walk.captures for walk in walks.values())
    for stop in range(max(len(walk.places_mm) for walk in walks.values())):
        going = {table: walk.places_mm[stop] for table, walk in walks.items() if stop < len(walk.places_mm)}
        targets_mm = {table: tuple(place_mm.tolist()) for table, place_mm in going.items()}
        csi = np.array([each for _, each in instrument.unchecked_burst(targets_mm, captures)])
        for table in going:
            heard[table].append(trials[table].select(csi[: walks[table].captures, table]))
    return {table: np.array(each) for table, each in heard.items()}
