"""What the data card says of one dataset, each as a pair of plain texts."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, cast

import numpy as np

from ....common.arrays import Array
from ...findings import Finding
from ...records import State
from ..parts import Part
from ..source import bandwidth_of
from .privacy import is_public
from .quality import QualitySummary, decibels

Facts = Iterator[tuple[str, str]]
MOST_REASONS = 12
EARLIEST_DATE_NS = 10**18  # 2001; earlier times count from the start of a campaign
IMPORT_KEYS = ("imported_from", "credit", "assumed")
SOURCES = {
    "measured": "measured",
    "simulated": "simulated",
    "replayed": "replayed from an earlier recording, so the CSI does not belong to these positions",
}


def _in_words(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_in_words(item)}" for key, item in cast(dict[str, Any], value).items())
    return f"({', '.join(map(_in_words, cast(list[Any], value)))})" if isinstance(value, list) else str(value)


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
    yield "Scenarios", _counted([scenario.name for scenario in setup.scenarios], part.counts("scenario"))
    yield "Antennas", f"{len(part.antennas)}, at {_box(setup.antenna_positions_mm)}"
    yield "Carrier", f"{setup.carrier_hz / 1e9:.9g} GHz"
    yield (
        "Subcarriers",
        f"{band_hz.shape[1]}, from {band_hz.min() / 1e6:.9g} to {band_hz.max() / 1e6:.9g} MHz",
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
        (key.capitalize(), _in_words(value)) for key, value in setup.scene.items() if key not in IMPORT_KEYS
    )


def quality_facts(part: Part, survey: QualitySummary) -> Facts:
    known_mm = part.data.scan(lambda labels: labels["uncertainty_mm"][np.isfinite(labels["uncertainty_mm"])])
    yield (
        "Label uncertainty within a table (95%)",
        _spread(known_mm, "mm", ".3g") if len(known_mm) else "unknown",
    )
    places = [
        f"{table.name}: "
        + ("not surveyed" if (mm := table.absolute_uncertainty_mm) is None else f"{mm:.3g} mm")
        for table in part.setup.tables
        if table.planned
    ]
    yield "Uncertainty of each table's place in the room", "; ".join(places)
    if (metadata := part.metadata) and len(visits := metadata.references()):
        slips_mm = np.linalg.norm(visits["displacement_mm"], axis=1)
        if len(slips_mm := slips_mm[np.isfinite(slips_mm)]):
            yield f"Offset seen at {len(slips_mm):,} checks for slips", _spread(slips_mm, "mm", ".2g")
    if len(survey.snr_db):
        yield f"SNR of one coefficient, in {len(survey.snr_db):,} samples", _spread(survey.snr_db, "dB")
    levels_db = decibels(survey.power.mean(axis=0))
    if (live := np.isfinite(levels_db)).any():
        yield "Strongest less weakest antenna", f"{np.ptp(levels_db[live]):.1f} dB"
    if not live.all():
        yield "Antennas with no signal", ", ".join(map(str, np.flatnonzero(~live)))
    flagged = part.counts("flags")
    for finding in Finding:
        if count := sum(count for flags, count in flagged.items() if flags & finding):
            yield (
                f"Kept with flag {finding:d}, {finding.describe()}, as a retake agreed",
                f"{count:,} samples",
            )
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
    if not (metadata := part.metadata):
        yield "unknown", "made from an earlier export, whose card says what that one left out"
        return
    waiting = int(metadata.counts()[State.PROVISIONAL].sum())
    if waiting:
        yield f"{waiting:,}", "recorded, but not yet confirmed by a check for slips"
    if (missing := part.unrecorded - waiting) > 0:
        yield f"{missing:,}", "planned, but without an accepted sample: the dataset is incomplete"
    yield from _rejections(metadata.rejected()[1])


def _rejections(reasons: list[str]) -> Facts:
    """Reasons that differ only in their figures count as one."""
    counts, examples = Counter[str](), dict[str, list[str]]()
    for reason, count in Counter(reasons).items():
        shown = reason if reason.strip() and is_public(reason) else "the reason is not published"
        counts[kind := re.sub(r"[-+]?\d[\d.,]*", "0", shown)] += count
        examples.setdefault(kind, []).append(shown)
    for kind, count in counts.most_common(MOST_REASONS):
        yield (
            f"{count:,}",
            f"rejected{', for example' if len(set(examples[kind])) > 1 else ''}: {examples[kind][0]}",
        )
    if others := sum(count for _, count in counts.most_common()[MOST_REASONS:]):
        yield f"{others:,}", "rejected for other reasons"
