"""What an export adds to the samples: splits and, if asked, the antennas' offsets."""

from contextlib import suppress

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ..analysis.calibration import CALIBRATION_SAMPLES, offsets_from
from ..analysis.source import Source, is_still, row_labels, some_rows
from ..splits import Splitter
from .parts import Part

NO_SPLIT = 255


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
    if not part.setup.has_phase or len(part.setup.radio().clock_groups) > 1:
        raise InputError("its antennas do not share one clock, so they have no fixed phase offsets")
    usable = (part.column("epoch") == epoch) & is_still(part.setup, part.column("scenario"))
    rows = some_rows(usable, CALIBRATION_SAMPLES)
    part.calibrations[epoch] = offsets_from(part_source(part, rows), np.arange(len(rows)))


def part_source(part: Part, rows: Array, *, without_gains: bool = False) -> Source:
    """These samples, for an analysis. The CSI is as exported, unless the station's gains are taken out."""
    setup = part.setup

    def read(among: Array) -> tuple[Array, Array | None]:
        data = chosen.subset(among)
        gain_db = data.gain_db(np.arange(len(data))) if without_gains else None
        return data.csi[:][:, part.antennas], None if gain_db is None else gain_db[:, part.antennas]

    chosen = part.data.subset(rows)
    return Source(
        row_labels(setup, chosen.labels, part.takes),
        tuple(map(setup.radio, range(len(setup.tables)))),
        setup.antenna_positions_mm if part.data.setup.antennas_known else None,
        {},
        read,
    )
