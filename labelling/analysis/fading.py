"""How much a person took from each user's signal, slot by slot, in a walk-through. It needs no model.

The CSI gives each antenna's level against the same antenna's usual one. Where a tracker followed the walker,
geometry gives the direct paths that they stood in.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ..dsp.features import TINY
from ..walker.sight_lines import blocked
from .levels import antenna_power
from .source import Block, Columns, Data, Source, some_rows, source_of

FADED_DB = -3
USUAL_SAMPLES = 200  # of each table
COLUMNS = ("time_s", "level_db", "faded_share", "blocked_share")


class Blockage:
    def __init__(
        self, tables: Array, still: Array, subset: Callable[[Array], Source], antennas_mm: Array | None
    ) -> None:
        """The usual power is the median while nobody moved, or over all takes if somebody always did."""
        self._antennas_mm, self._usual = antennas_mm, dict[int, Array]()
        for table in np.unique(tables).tolist():
            own = tables == table
            chosen = subset(some_rows(own & still if (own & still).any() else own, USUAL_SAMPLES))
            powers = chosen.results(lambda block: antenna_power(block.csi), chosen.in_blocks())
            self._usual[table] = np.nanmedian(np.concatenate(list(powers)), axis=0)

    @classmethod
    def of(cls, source: Source) -> "Blockage":
        return cls(
            source.labels["table"], source.labels["still"], source.times({}).subset, source.antennas_mm
        )

    def _blocked_share(self, labels: Array) -> Array:
        shares, antennas_mm = np.full(len(labels), np.nan), self._antennas_mm
        if antennas_mm is not None:
            array_stays = (labels["seen_mm"] == labels["position_mm"]).all(1)
            seen = np.flatnonzero(np.isfinite(labels["walker_mm"]).all(1) & array_stays)
            for user_mm in np.unique(labels["position_mm"][seen], axis=0):
                rows = seen[(labels["position_mm"][seen] == user_mm).all(1)]
                shares[rows] = blocked(labels["walker_mm"][rows], user_mm, antennas_mm).mean(axis=1)
        return shares

    def _columns(self, block: Block) -> Columns:
        usual = np.array([self._usual[table] for table in block.labels["table"].tolist()])
        ratios = (antenna_power(block.csi) + TINY) / (usual + TINY)
        level_db = 10 * np.log10(ratios.mean(axis=1))
        return {
            "time_s": block.labels["time_s"],
            "level_db": level_db,
            "faded_share": np.where(
                np.isnan(level_db), np.nan, (ratios <= 10 ** (FADED_DB / 10)).mean(axis=1)
            ),
            "blocked_share": self._blocked_share(block.labels),
        }

    def over(self, source: Source) -> Any:
        return source.times({}).columns(self._columns, *COLUMNS)


def why_no_blockage(source: Source) -> str | None:
    tables, positions_mm = source.labels["table"], source.labels["position_mm"]
    span_mm = max(np.ptp(positions_mm[tables == table], axis=0).max() for table in np.unique(tables))
    if span_mm > source.wavelength_mm / 4:
        return f"blockage is for users that stand still, as in a walk-through; one moves {span_mm:.0f} mm"
    return None


def blockage(data: Data) -> Any:
    """Each sample's COLUMNS. Give the take in which nobody moves too: it sets the usual level."""
    source = source_of(data)
    if reason := why_no_blockage(source):
        raise InputError(reason)
    return Blockage.of(source).over(source)
