"""The trial before flying: a stretch is swept to and fro, and then measured at rest.

It shows each antenna's lag and sway, and whether the radio can tell one crossing from the next.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np

from ....common.arrays import Array
from ....labelling.checks.freshness import CLEARLY
from ....labelling.dsp.features import Band, Features
from ....labelling.dsp.fingerprint import CAPTURES, CHANGED, STENCIL_STEP
from ....labelling.dsp.local_fit import fit_positions, wavelength_mm
from ...engine.run import Run
from ...engine.timed_captures import TimedCaptures
from ...planning.fly_speed import HEADROOM
from .lag_and_sway import Readings, Response, fit_response
from .sweep import Swept, Timing, plan_profiles, sweep
from .trajectory_fit import Trajectory

SWEEPS = 6  # an even number
CRUISE_S = 0.7
FEWEST_REFERENCES = 6
NEIGHBOURS = 4
MOST_CAPTURES = 120  # of one sweep
PASSES = 3  # each starts from the last one's lag, since the fit of the CSI reaches only so far
MOST_ALIKE = 0.02  # share of the pairs of captures, a step apart, that may come near to looking the same


class CannotFly(Exception):
    """`fix` is what would let this rig fly."""

    def __init__(self, reason: str, fix: str) -> None:
        super().__init__(reason)
        self.fix = fix


@dataclass(frozen=True)
class _Pass:
    """One table's share of one sweep."""

    course: Trajectory
    delay_s: float
    times_s: Array
    features: Features


def calibrate(
    run: Run,
    line_mm: Array,
    speeds_mm_s: Mapping[int, float],
    captures: TimedCaptures,
    exchange_s: float,
    most_frames: int,
) -> dict[int, Timing]:
    """On the start of a line, (points, tables, width), for the tables in `speeds_mm_s`."""
    fleet, tables = run.fleet, list(speeds_mm_s)
    spacing_mm = STENCIL_STEP * wavelength_mm(run.rig.station.carrier_hz)
    ramps_and_cruise_mm = max(v * (v / fleet.facts[t].along_x[1] + CRUISE_S) for t, v in speeds_mm_s.items())
    whole_mm = float(np.abs(line_mm[-1] - line_mm[0]).max())
    length_mm = min(max(ramps_and_cruise_mm, (FEWEST_REFERENCES - 1) * spacing_mm), whole_mm)
    ends_mm = np.array([line_mm[0], line_mm[0] + (line_mm[-1] - line_mm[0]) * length_mm / whole_mm])
    ends_mm[..., 0] = ends_mm[..., 0].round(3)  # a rounded angle could be past the travel

    run.checkpoint(fleet.crossing_s())
    fleet.move(fleet.everyone(ends_mm[0]))
    lapses, passes = run.instrument.fresh.lapses, list[dict[int, _Pass]]()
    for number in range(SWEEPS):
        end_mm, most = ends_mm[(number + 1) % 2], min(most_frames, MOST_CAPTURES)
        swept = _sweep(run, end_mm, speeds_mm_s, captures, exchange_s, most)
        if number == 0 and not run.checks.unchecked:
            _require_distinct_crossings(run, swept, whole_mm / (len(line_mm) - 1), length_mm)
        passes.append({table: _pass(run, table, swept) for table in swept.courses})
    places_mm: list[Array] = []
    references: dict[int, list[Features]] = {table: [] for table in tables}
    along_mm = cast(Array, np.linspace(ends_mm[0], ends_mm[1], 1 + math.ceil(length_mm / spacing_mm)))
    along_mm[..., 0] = along_mm[..., 0].round(3)
    for place_mm in along_mm:
        seen = run.instrument.observe(fleet.everyone(place_mm), one_sided=False, captures=CAPTURES)
        places_mm.append(seen.carriages_mm)
        for table in tables:
            references[table].append(run.instrument.bands[table].features(seen.csi[table, None]))
    if run.instrument.fresh.lapses != lapses:
        raise CannotFly("the station fell behind during the trial", "make it drop its queued frames")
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
    run: Run,
    end_mm: Array,
    speeds_mm_s: Mapping[int, float],
    captures: TimedCaptures,
    exchange_s: float,
    most: int,
) -> Swept:
    profiles = plan_profiles(run, {table: float(end_mm[table, 0]) for table in speeds_mm_s}, speeds_mm_s)
    total_s = max(profile.total_s for profile in profiles.values())
    run.checkpoint(total_s)
    moments_s = np.arange(0, total_s, max(total_s / most, HEADROOM * exchange_s))
    swept = sweep(
        run, profiles, dict.fromkeys(profiles, Timing()), dict.fromkeys(profiles, moments_s), captures
    )
    if not swept.courses or not swept.frames:
        raise CannotFly(
            "the tables' reports do not show them moving as their settings say",
            "check the boards' speed and acceleration with `csirig doctor`",
        )
    return swept


def _require_distinct_crossings(run: Run, swept: Swept, step_mm: float, length_mm: float) -> None:
    """A frame that looks like the one before may be stale, and in flight no table can stop to see."""
    (fresh,) = run.instrument.fresh.of.values()
    apart_mm = step_mm * (fresh.harmless_mm // step_mm + 1)
    signatures = [fresh.distance.signature(frame.csi(run.instrument.users)) for frame in swept.frames]
    for table, course in swept.courses.items():
        way_mm = course.profile.heading * course.profile.motor_mm(course.elapsed_s(swept.times_s))
        later: list[int] = np.searchsorted(way_mm, way_mm + min(apart_mm, length_mm / 2)).tolist()
        alike = [
            fresh.distance.between(signatures[first], signatures[second])[table] < CLEARLY / 2
            for first, second in enumerate(later)
            if second < len(signatures)
        ]
        if sum(alike) > MOST_ALIKE * len(alike):
            raise CannotFly(
                f"table {run.name_of(table)}'s channel changes too little over {apart_mm:g} mm to show "
                "that each frame in flight is new",
                "use a larger grid.step_mm, more antennas or a better SNR; "
                'or accept less, with a larger checks.slip_mm or slip_mm = "unchecked"',
            )


def _pass(run: Run, table: int, swept: Swept) -> _Pass:
    course, user = swept.courses[table], run.instrument.users[table]
    features = run.instrument.bands[table].features(np.array([frame.csi()[user] for frame in swept.frames]))
    sure = np.isfinite(course.sigma_s(swept.times_s))
    return _Pass(course, course.start_s - swept.sent_s[table], swept.times_s[sure], features[sure])


def _timing(run: Run, table: int, passes: list[_Pass], places_mm: Array, references: Features) -> Timing:
    # Over these few seconds the antennas' gains hold, so they show a move even in a room with no echoes.
    band = Band.of_radio(run.instrument.radios[table], steady_gains=True)
    passes = [own for own in passes if len(own.times_s)]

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
            raise CannotFly(
                f"the CSI does not show how far table {run.name_of(table)}'s antenna lags in flight",
                "keep the room still, use more antennas or a better SNR",
            )
    return Timing(
        float(np.median([own.delay_s for own in passes])),
        float(np.median([own.course.rate for own in passes])),
        min(own.course.round_trip_s for own in passes),
        response,
    )
