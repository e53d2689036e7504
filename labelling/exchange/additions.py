"""What an export adds to the samples: splits and, if asked, the antennas' offsets."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ..dsp.antenna_offsets import estimate_offsets, without_direct_path
from ..splits import random_parts, streamed_blocked_parts
from .encoding import as_complex
from .parts import Part

SPLIT_NAMES = ("train", "validation", "test")
NO_SPLIT = 255
TILES_MM = (100, 50, 20, 10, 5, 2, 1)
CALIBRATION_SAMPLES = 2000
NOMINAL_ANTENNAS = "The antennas' positions are nominal: the source gave none."


def assign_splits(parts: list[Part], seed: int, tile_mm: float | None) -> float | None:
    """Gives the tile size; None if there are too few positions for a blocked split.

    Tiles are drawn for all parts together, so that one held out of one scene is held out of all.
    """

    def positions_mm() -> Iterator[Array]:
        return (labels["position_mm"] for part in parts for labels in part.blocks())

    blocked = np.full(sum(map(len, parts)), NO_SPLIT, np.uint8)
    if tile_mm is not None:
        blocked = streamed_blocked_parts(positions_mm, tile_mm, seed)
    for size_mm in TILES_MM if tile_mm is None else ():
        with suppress(InputError):
            blocked, tile_mm = streamed_blocked_parts(positions_mm, size_mm, seed), size_mm
            break
    ends = np.cumsum([len(part) for part in parts])[:-1]
    for part, own in zip(parts, np.split(blocked, ends), strict=True):
        part.splits = {"split_random": random_parts(len(part), seed), "split_blocked": own}
    return tile_mm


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
