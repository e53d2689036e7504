"""What an export adds to the samples: splits and, if asked, the antennas' offsets."""

from contextlib import suppress

import numpy as np

from ...common.errors import InputError
from ..dsp.antenna_offsets import estimate_offsets, without_direct_path
from ..splits import Splitter
from .encoding import as_complex
from .parts import Part

NO_SPLIT = 255
CALIBRATION_SAMPLES = 2000
NOMINAL_ANTENNAS = "The antennas' positions are nominal: the source gave none."


def assign_splits(parts: list[Part], seed: int, tile_mm: float | None) -> float | None:
    """Gives the tile size; None if there are too few places for a blocked split.

    They are drawn for all parts together, so that a place held out of one scene is held out of all.
    """
    splitter = Splitter((part.setup, part.blocks()) for part in parts)
    draws = {"split_random": splitter.random(seed)}
    with suppress(*([InputError] if tile_mm is None else [])):
        draws["split_blocked"] = splitter.blocked(tile_mm, seed)
    start = 0
    for part in parts:
        part.draws, part.splits = (
            draws,
            {name: d.parts[start : start + len(part)] for name, d in draws.items()},
        )
        part.splits.setdefault("split_blocked", np.full(len(part), NO_SPLIT, np.uint8))
        start += len(part)
    return draws["split_blocked"].tile_mm if "split_blocked" in draws else None


def calibrate(parts: list[Part]) -> list[str]:
    """Estimates the offsets of every epoch that allows it, and says why the others have none."""
    refusals: list[str] = []
    for part in parts:
        for epoch in part.counts("epoch"):
            try:
                _calibrate_epoch(part, epoch)
            except InputError as error:
                refusals.append(f"{part.name}, epoch {epoch}, has no calibration: {error}")
    if not any(part.calibrations for part in parts):
        raise InputError(f"{refusals[0]}. Export without --calibrate.")
    return refusals


def _calibrate_epoch(part: Part, epoch: int) -> None:
    setup = part.setup
    if NOMINAL_ANTENNAS in part.data.setup.scene.get("assumed", ()):
        raise InputError("the antennas' positions are unknown")
    if not setup.has_phase or len(setup.radio().clock_groups) > 1:
        raise InputError("its antennas do not share one clock, so they have no fixed phase offsets")
    still = [number for number, scenario in enumerate(setup.scenarios) if not scenario.path_mm]
    usable = (part.column("epoch") == epoch) & np.isin(part.column("scenario"), still)
    rows = part.some_rows(CALIBRATION_SAMPLES, np.flatnonzero(usable))
    labels, residues = part.labels(rows), np.zeros((len(rows), len(part.antennas)), np.complex64)
    for table, frequencies_hz in enumerate(setup.frequencies_hz):
        if (on_table := labels["table"] == table).any():
            geometry = (setup.antenna_positions_mm, frequencies_hz)
            residues[on_table] = np.concatenate(
                [
                    without_direct_path(as_complex(piece), piece.labels["position_mm"], *geometry)
                    for piece in part.pieces(rows[on_table])
                ]
            )
    part.calibrations[epoch] = estimate_offsets(residues, labels["position_mm"], setup.carrier_hz)
