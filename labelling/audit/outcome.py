"""Whether each table passed its audit, failed it, or could not be audited; and whether a plan could be."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...common.arrays import Array
from ..dsp.local_fit import wavelength_mm
from ..evidence import Result
from ..radio_traits import RadioTraits
from ..records import Setup, TableSetup

AUDIT_FACT = "audit"  # the dataset's fact that holds `table_outcomes`
LARGEST_STEP = 0.105  # wavelengths
LARGEST_UNSEEN = 0.27  # wavelengths; an audit that would miss a shift of this size passes nothing
LEAST_AUDITED = 0.5  # share of a table's samples; with fewer, finding no suspect is no pass
MOST_STORED_IDS = 10_000
NO_NEIGHBOURS = "in a session the users stand still, so no sample has neighbours"
STANDS_STILL = "it stands still, so no sample has neighbours"
BLIND_TO = {
    "z": "it cannot tell whether the heights are right, as they lie too far apart",
    "angle": "an error of the angle would show only as far as it moves the antenna",
}


class Tally(NamedTuple):
    """Of some samples of one table."""

    table: int
    samples: int
    with_neighbours: int
    audited: int
    sees_mm: float  # the median, over those audited
    last_sample_id: int
    blind_to_height: int = 0  # of those audited, on a table whose height varies
    blind_to_angle: int = 0


def largest_step_mm(carrier_hz: float) -> float:
    """The coarsest grid that can be audited."""
    return LARGEST_STEP * wavelength_mm(carrier_hz)


def why_not_auditable(step_mm: float, carrier_hz: float, radio: RadioTraits | None = None) -> str | None:
    """None if nothing that is known beforehand stands in the way. The room must still have echoes."""
    if radio and radio.antennas * len(radio.frequencies_hz) < 3:
        return "the radio gives too few values in a sample to tell one place from the next"
    if step_mm > largest_step_mm(carrier_hz):
        return f"a step of {step_mm:g} mm is too coarse: {_needed(carrier_hz)}"
    return None


def _needed(carrier_hz: float) -> str:
    most_mm = largest_step_mm(carrier_hz)
    return f"at {carrier_hz / 1e9:.3g} GHz samples must be at most {np.floor(10 * most_mm) / 10:g} mm apart"


def table_outcomes(setup: Setup, tallies: Iterable[Tally], suspects: Array) -> dict[str, dict[str, Any]]:
    """By the table's name. `suspects` are LABELS."""
    tallies = list(tallies)
    return {
        table.name: _outcome(
            setup,
            table,
            [tally for tally in tallies if tally.table == index],
            np.sort(suspects["sample_id"][suspects["table"] == index]).tolist(),
        )
        for index, table in enumerate(setup.tables)
    }


def _outcome(
    setup: Setup, table: TableSetup, tallies: Sequence[Tally], suspect_ids: list[int]
) -> dict[str, Any]:
    samples, audited = sum(t.samples for t in tallies), sum(t.audited for t in tallies)
    seeing = [tally for tally in tallies if np.isfinite(tally.sees_mm)]
    sees_mm = None
    if seeing:
        sees_mm = round(
            float(np.average([t.sees_mm for t in seeing], weights=[t.audited for t in seeing])), 2
        )
    blind = {"z": sum(t.blind_to_height for t in tallies), "angle": sum(t.blind_to_angle for t in tallies)}
    blind_to = [axis for axis, count in blind.items() if count > LEAST_AUDITED * audited]
    if suspect_ids:
        result, detail = Result.FAILED, f"{len(suspect_ids):,} of {samples:,} samples are suspect"
    elif (
        sees_mm
        and sees_mm < LARGEST_UNSEEN * wavelength_mm(setup.carrier_hz)
        and audited >= LEAST_AUDITED * samples
    ):
        result, detail = Result.PASSED, f"no suspect among the {audited:,} of {samples:,} samples audited"
        detail += f"; a single label would show from about {sees_mm:.2g} mm off"
        detail += "".join(f"; {BLIND_TO[axis]}" for axis in blind_to)
    elif not table.moves and setup.kind != "nomadic":
        result, detail = Result.CANNOT_TELL, STANDS_STILL
    else:
        result, detail = Result.CANNOT_TELL, _why_not(setup, samples, sum(t.with_neighbours for t in tallies))
    return {
        "result": result.value,
        "detail": detail,
        "samples": samples,
        "audited": audited,
        "suspects": len(suspect_ids),
        "suspect_ids": suspect_ids[:MOST_STORED_IDS],
        "sees_mm": sees_mm,
        "blind_to": blind_to,
        "last_sample_id": max((tally.last_sample_id for tally in tallies), default=-1),
    }


def _why_not(setup: Setup, samples: int, with_neighbours: int) -> str:
    if setup.kind == "nomadic":
        return NO_NEIGHBOURS
    if samples < 3:
        return f"it has only {samples} recorded samples"
    if with_neighbours < LEAST_AUDITED * samples:
        return f"the places are too sparse: {_needed(setup.carrier_hz)}"
    return (
        "the CSI does not tell neighbouring places apart. It is flat across the band, as in a room with no "
        "echoes, or too noisy, or it does not follow the labels"
    )
