"""Measuring what flying needs: the station's pace, and lag and sway on a stretch swept to and fro."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np

from ....common.arrays import Array
from ....labelling.dsp.features import Features
from ....labelling.dsp.fingerprint import CAPTURES, CHANGED, STENCIL_STEP
from ....labelling.dsp.local_fit import fit_positions, wavelength_mm
from ...engine.run import Run
from ...planning.fly_speed import HEADROOM, StationPace
from .lag_and_sway import Readings, Response, fit_response
from .sweep import Timing, plan_profiles, sweep
from .trajectory_fit import Trajectory

PROBES = 30
SWEEPS = 6  # an even number
CRUISE_S = 0.7
FEWEST_REFERENCES = 6
NEIGHBOURS = 4
MOST_CAPTURES = 120  # of one sweep
PASSES = 3  # each starts from the last one's lag, since the fit of the CSI reaches only so far


class CannotFly(Exception):
    """For now: stepping goes on."""


@dataclass(frozen=True)
class _Pass:
    """One table's share of one sweep."""

    course: Trajectory
    delay_s: float
    times_s: Array
    features: Features


def measure_station(run: Run) -> StationPace:
    waits_s, exchanges_s = run.instrument.time_station(PROBES)
    soon_s, late_s = np.quantile(waits_s, [0.1, 0.8]).tolist()
    return StationPace(
        float(np.median(waits_s)), (late_s - soon_s) / 1.4, float(np.quantile(exchanges_s, 0.8))
    )


def calibrate(
    run: Run, line_mm: Array, speeds_mm_s: Mapping[int, float], station: StationPace, most_frames: int
) -> dict[int, Timing]:
    """On the start of a line, (points, tables, 2), for the tables in `speeds_mm_s`."""
    fleet, tables = run.fleet, list(speeds_mm_s)
    spacing_mm = STENCIL_STEP * wavelength_mm(run.rig.station.carrier_hz)
    ramps_and_cruise_mm = max(v * (v / fleet.facts[t].along_x[1] + CRUISE_S) for t, v in speeds_mm_s.items())
    whole_mm = float(np.abs(line_mm[-1] - line_mm[0]).max())
    length_mm = min(max(ramps_and_cruise_mm, (FEWEST_REFERENCES - 1) * spacing_mm), whole_mm)
    ends_mm = np.array([line_mm[0], line_mm[0] + (line_mm[-1] - line_mm[0]) * length_mm / whole_mm]).round(3)

    run.checkpoint(fleet.crossing_s())
    fleet.move(fleet.everyone(ends_mm[0]))
    passes = [
        _sweep(run, ends_mm[(number + 1) % 2], speeds_mm_s, station, min(most_frames, MOST_CAPTURES))
        for number in range(SWEEPS)
    ]
    places_mm: list[Array] = []
    references: dict[int, list[Features]] = {table: [] for table in tables}
    along_mm = cast(Array, np.linspace(ends_mm[0], ends_mm[1], 1 + math.ceil(length_mm / spacing_mm)))
    for place_mm in along_mm.round(3):
        seen = run.instrument.observe(fleet.everyone(place_mm), one_sided=False, captures=CAPTURES)
        places_mm.append(seen.carriages_mm)
        for table in tables:
            references[table].append(run.instrument.bands[table].features(seen.csi[table, None]))
    return {
        table: _timing(
            run,
            table,
            [own[table] for own in passes if table in own],
            np.array(places_mm)[:, table, 0],
            Features.join(references[table]),
        )
        for table in tables
    }


def _sweep(
    run: Run, end_mm: Array, speeds_mm_s: Mapping[int, float], station: StationPace, most: int
) -> dict[int, _Pass]:
    profiles = plan_profiles(run, {table: float(end_mm[table, 0]) for table in speeds_mm_s}, speeds_mm_s)
    total_s = max(profile.total_s for profile in profiles.values())
    run.checkpoint(total_s)
    moments_s = np.arange(0, total_s, max(total_s / most, HEADROOM * station.exchange_s))
    swept = sweep(
        run, profiles, dict.fromkeys(profiles, Timing()), dict.fromkeys(profiles, moments_s), station.lead_s
    )
    if not swept.courses or not swept.frames:
        raise CannotFly("the tables' reports do not show them moving as their settings say")
    passes: dict[int, _Pass] = {}
    for table, course in swept.courses.items():
        band, user = run.instrument.bands[table], run.instrument.users[table]
        features = band.features(np.array([frame.csi()[user] for frame in swept.frames]))
        sure = np.isfinite(course.sigma_s(swept.times_s))
        passes[table] = _Pass(
            course, course.start_s - swept.sent_s[table], swept.times_s[sure], features[sure]
        )
    return passes


def _timing(run: Run, table: int, passes: list[_Pass], places_mm: Array, references: Features) -> Timing:
    band, passes = run.instrument.bands[table], [own for own in passes if len(own.times_s)]

    def readings(own: _Pass, guess: Response) -> Readings:
        profile, elapsed_s = own.course.profile, own.course.elapsed_s(own.times_s)
        guessed_mm = guess.ahead_mm(profile, elapsed_s)
        offsets_mm = places_mm - (profile.carriage_mm(elapsed_s)[:, 0] + guessed_mm)[:, None]
        nearest = np.abs(offsets_mm).argsort(1)[:, :NEIGHBOURS]
        along_mm = np.take_along_axis(offsets_mm, nearest, 1)[..., None] * np.array([1, 0])
        fit = fit_positions(own.features, references, nearest, along_mm, band, run.rig.station.carrier_hz)
        good = np.isfinite(fit.sigma_mm) & (fit.mismatch <= CHANGED)
        ahead_mm = guessed_mm + fit.displacement_mm[:, 0]
        return Readings(profile, elapsed_s[good], ahead_mm[good], nearest[good, 0])

    response = Response()
    for _ in range(PASSES):
        response = fit_response([readings(own, response) for own in passes], response.lag_s)
        if response is None:
            raise CannotFly(f"too few captures in flight could be placed on table {run.name_of(table)}")
    return Timing(
        float(np.median([own.delay_s for own in passes])),
        float(np.median([own.course.rate for own in passes])),
        min(own.course.round_trip_s for own in passes),
        response,
    )
