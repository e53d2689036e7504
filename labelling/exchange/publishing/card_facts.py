"""What the data card says of one dataset, each as a pair of plain texts."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np

from ....common.arrays import Array
from ...analysis.levels import decibels
from ...curation.wording import counted, in_words
from ..parts import Part
from ..source import bandwidth_of
from .disclosure import PHOTOS, STATION
from .privacy import SCENE_KEYS, is_public, public_sentences
from .propagation import StatedFacts, antennas_known
from .quality import QualitySummary

Facts = Iterator[tuple[str, str]]
MOST_REASONS = 12
EARLIEST_DATE_NS = 10**18  # 2001; earlier times count from the start of a campaign
SHOWN_ELSEWHERE = ("imported_from", "credit", "assumed", "changes", PHOTOS, *StatedFacts.model_fields)
NOT_STATED = "not stated"
SOURCES = {
    "measured": "measured",
    "simulated": "simulated",
    "replayed": "replayed from an earlier recording, so the CSI does not belong to these positions",
}


def _spread(values: Array, unit: str, style: str = ".1f") -> str:
    low, middle, high = np.percentile(values, (5, 50, 95))
    return f"median {middle:{style}} {unit}; 90% lie between {low:{style}} and {high:{style}}"


def _box(positions_mm: Array) -> str:
    ends = zip("xyz", positions_mm.min(axis=0).round(1), positions_mm.max(axis=0).round(1), strict=True)
    return ", ".join(f"{axis} {a:g}" + (f" to {b:g}" if b > a else "") for axis, a, b in ends) + " mm"


def _counted(names: list[str], counts: dict[int, int]) -> str:
    return ", ".join(f"{names[number]} ({count:,})" for number, count in counts.items())


def setup_facts(part: Part) -> Facts:
    setup, band_hz = part.setup, part.setup.frequencies_hz
    yield "Source", SOURCES[setup.source]
    yield "Samples", "{:,}, with ids {} to {}".format(len(part), *part.ends("sample_id"))
    if setup.step_mm:
        yield "Grid step", f"{setup.step_mm:g} mm"
    if setup.interval_s:
        yield "Interval", f"{setup.interval_s:g} s"
    yield "Positions", _box(part.ends("position_mm"))
    yield "Tables", _counted([table.name for table in setup.tables], part.counts("table"))
    yield from _stage_facts(part)
    yield "Scenarios", _counted([scenario.name for scenario in setup.scenarios], part.counts("scenario"))
    where = f"at {_box(setup.antenna_positions_mm)}" if antennas_known(part) else "at unknown positions"
    yield "Antennas", f"{len(part.antennas)}, {where}"
    if setup.stations:
        yield "Stations", "; ".join(_station_text(part, number) for number in range(len(setup.stations)))
    if not setup.has_phase:
        yield "Phase", "none: the CSI holds amplitudes alone"
    elif (groups := len(setup.radio().clock_groups)) > 1:
        yield (
            "Clock groups",
            f"{groups}, listed in antennas.csv. Phases and delays compare only within a group",
        )
    gaps_hz = np.diff(band_hz[0])
    uneven = ", unevenly spaced" if len(gaps_hz) and np.ptp(gaps_hz) > 1e-3 * gaps_hz.mean() else ""
    yield "Carrier", f"{setup.carrier_hz / 1e9:.9g} GHz"
    yield (
        "Subcarriers",
        f"{band_hz.shape[1]}, from {band_hz.min() / 1e6:.9g} to {band_hz.max() / 1e6:.9g} MHz{uneven}",
    )
    if bandwidth_hz := bandwidth_of(band_hz[0]):
        spacing = f"{bandwidth_hz / band_hz.shape[1] / 1e3:.6g} kHz"
        yield (
            "Bandwidth",
            f"{bandwidth_hz / 1e6:.6g} MHz: the subcarriers' count times their mean spacing of {spacing}",
        )
    if (ends_ns := part.ends("time_ns"))[0] > EARLIEST_DATE_NS:
        days = (datetime.fromtimestamp(end / 1e9, UTC) for end in ends_ns)
        yield "Recorded", " to ".join(f"{day:%Y-%m-%d %H:%M}" for day in days) + " UTC"
    yield "Epochs", str(len(part.counts("epoch")))
    yield from (
        (_title(key), in_words(value))
        for key, value in setup.scene.items()
        if key.lower() not in SHOWN_ELSEWHERE
    )


def _point(position_mm: tuple[float, ...]) -> str:
    return "({:g}, {:g}, {:g}) mm".format(*np.round(position_mm, 2))


def _stage_facts(part: Part) -> Facts:
    """Nothing for XY tables with one user each."""
    setup = part.setup
    if setup.station_home_mm is not None:
        yield "What moves", f"the station's array, whose position at home is {_point(setup.station_home_mm)}"
    for table in setup.tables:
        said: list[str] = []
        if table.still_mm is not None:
            said.append(f"stands still at {_point(table.still_mm)}")
        elif table.follows:
            said.append(f"rides on {table.follows}")
        if any(table.offset_mm):
            said.append(f"is at {_point(table.offset_mm)} on the carriage")
        if table.axes not in ((), ("x", "y")) and not table.follows:
            said.append(f"has the stage axes {', '.join(table.axes)}")
        if said and table.planned:
            yield f"User {table.user} ({table.name})", "; ".join(said)
    angles_deg = part.column("commanded_deg") if any("angle" in t.axes for t in setup.tables) else np.empty(0)
    if len(angles_deg := np.unique(angles_deg[np.isfinite(angles_deg)].round(3))):
        yield "Angles", f"{len(angles_deg):,}, from {angles_deg[0]:g}° to {angles_deg[-1]:g}°"


def _station_text(part: Part, number: int) -> str:
    station = part.setup.stations[number]
    missed = sum(count for bits, count in part.counts("missing_stations").items() if bits >> number & 1)
    lacks = f", missing from {counted(missed, 'sample')}" if missed else ""
    return f"{station.name}: {counted(len(station.antennas), 'antenna')}{lacks}"


def _title(key: str) -> str:
    """A key with a unit or capitals in it stays as it was typed."""
    return key.capitalize().replace("_", " ") if key in (*SCENE_KEYS, STATION) else key


def verdict(part: Part) -> str:
    judgement = part.judgement
    return judgement.line if is_public(judgement.line) else f"{judgement.title}."


def judgement_facts(part: Part) -> Facts:
    """A check's sentences may name a port or a file of the laboratory. Those stay behind."""
    for title, text in part.judgement.rows():
        yield title, public_sentences(text) or "the details are not published"


def ray_tracing_facts(found: dict[str, Any]) -> Facts:
    """From `propagation.ray_tracing`."""

    def stated(key: str, style: str) -> str:
        value = found[key]
        return NOT_STATED if value is None else style.format(*np.ravel(value))

    def angles(key: str) -> str:
        if found[key] is None:
            return NOT_STATED
        return f"{np.ravel(found[key])[0]:g}°" if np.ptp(found[key]) == 0 else "see antennas.csv"

    yield "Room size", stated("room_size_mm", "{:g} x {:g} x {:g} mm")
    yield "Room corner with the lowest x, y and z", stated("room_corner_mm", "({:g}, {:g}, {:g}) mm")
    for title, pattern, prefix in (
        ("Station's antennas", "antenna_pattern", "antenna"),
        ("User's antenna", "user_antenna_pattern", "user"),
    ):
        direction = (
            f"azimuth {angles(f'{prefix}_azimuth_deg')}, elevation {angles(f'{prefix}_elevation_deg')}"
        )
        yield title, f"pattern {stated(pattern, '{}')}; {direction}"
    yield "Scale", stated("csi_gain_db", "the CSI is {:g} dB above the channel between the antennas' ports")
    yield "Delay origin", stated("delay_origin_ns", "a path of no length would show at {:g} ns")
    measured = {
        "level_db": ("Level of the CSI over isotropic antennas in free space", "dB"),
        "strongest_arrival_ns": ("Strongest arrival, less the direct path's time of flight", "ns"),
    }
    for key, (low, middle, high) in found["against_free_space"].items():
        title, unit = measured[key]
        yield title, f"median {middle:g} {unit}; 90% lie between {low:g} and {high:g}"


def quality_facts(part: Part, survey: QualitySummary) -> Facts:
    places = [
        f"{table.name}: "
        + ("not surveyed" if (mm := table.absolute_uncertainty_mm) is None else f"{mm:.3g} mm")
        for table in part.setup.tables
        if table.planned
    ]
    yield "Uncertainty of each table's place in the room", "; ".join(places)
    if len(survey.snr_db):
        yield f"SNR of one coefficient, in {len(survey.snr_db):,} samples", _spread(survey.snr_db, "dB")
    levels_db = decibels(survey.power.mean(axis=0))
    if (live := np.isfinite(levels_db)).any():
        yield "Strongest less weakest antenna", f"{np.ptp(levels_db[live]):.1f} dB"
    if not live.all():
        yield "Antennas with no signal", ", ".join(map(str, np.flatnonzero(~live)))
    for epoch, fit in part.calibrations.items():
        share = f"the direct path explains {fit.direct_share:.0%} of the CSI"
        yield (
            f"Calibration of epoch {epoch}",
            f"{share}; two halves of the floor differ by {fit.disagreement_deg:.1f}°",
        )


def omissions(part: Part) -> Facts:
    """Counts, and why."""
    if part.accepted > len(part):
        yield f"{part.accepted - len(part):,}", "accepted, but outside this export's filters"
    if unused := len(part.data.setup.antenna_positions_mm) - len(part.antennas):
        yield (
            f"{unused} antennas",
            "outside this export's filters; antennas.csv has the others' first numbers",
        )
    if not part.metadata:
        yield "unknown", "made from an earlier export, whose card says what that one left out"
        return
    counts = part.judgement.counts
    waiting = f"; {counts.unconfirmed:,} of them are stored, but unconfirmed" if counts.unconfirmed else ""
    for count, why in (
        (counts.missing, f"missing: planned, and not recorded{waiting}"),
        (counts.gaps, "gaps: missed in their time slot of a walk-through"),
    ):
        if count:
            yield f"{count:,}", why
    reasons = Counter[str]()
    for reason, count in part.judgement.rejections.items():
        reasons[reason if reason.strip() and is_public(reason) else "the reason is not published"] += count
    for reason, count in reasons.most_common(MOST_REASONS):
        yield f"{count:,}", f"rejected: {reason}"
    if others := sum(count for _, count in reasons.most_common()[MOST_REASONS:]):
        yield f"{others:,}", "rejected for other reasons"
