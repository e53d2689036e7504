"""How alike the channel is at two places, from 0 to 1.

It is the normalised inner product of two whole samples, once each clock group's phase and timing are matched.
Of a radio without phase it is the correlation coefficient of the amplitudes, which can be negative.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ..dsp.features import Band
from .source import Block, Columns, Data, Place, Source, some_of, source_of

REFERENCES = 100
BINS = 40
DEFAULT_WAVELENGTHS = 2


def _correlations(band: Band, csi: Array, reference: Array) -> Array:
    """(samples,), against (1, antennas, subcarriers)."""
    csi, reference = band.aligned(csi, reference).reshape(len(csi), -1), reference.reshape(1, -1)
    if not band.has_phase:
        csi, reference = (own - own.mean(1, keepdims=True) for own in (csi, np.abs(reference)))
    with np.errstate(divide="ignore", invalid="ignore"):
        lengths = np.sqrt(np.vecdot(csi, csi).real.astype(float) * np.vecdot(reference, reference).real)
        return np.vecdot(reference, csi).real / lengths


def _band(source: Source) -> Band:
    if source.radio.antennas * len(source.radio.frequencies_hz) < 3:
        raise InputError("a correlation needs three or more values in a sample, from antennas or subcarriers")
    return Band.of_radio(source.radio)


class Correlator:
    def __init__(self, source: Source, reference: Place) -> None:
        self._band, self._reference = _band(source), source.sample(reference)
        self._epochs = source.epochs_like(int(self._reference.labels["epoch"][0]))
        self._tables = source.alike_tones(self._reference.radio)

    def _columns(self, block: Block) -> Columns:
        comparable = np.isin(block.labels["table"], self._tables)
        if self._band.has_phase and max(map(len, block.radio.clock_groups)) > 1:
            comparable &= np.isin(block.labels["epoch"], self._epochs)
        found = _correlations(self._band, block.csi, self._reference.csi)
        return {"correlation": np.where(comparable, found, np.nan)}

    def over(self, source: Source) -> Any:
        return source.columns(self._columns, "correlation")


def correlation_map(data: Data, reference: Place) -> Any:
    """Each sample's `correlation` with the one at `reference`."""
    source = source_of(data)
    return Correlator(source, reference).over(source)


@dataclass(frozen=True)
class CorrelationCurve:
    """One entry for each band of distances that has any pair of samples."""

    distance_mm: Array  # the mean of its pairs
    correlation: Array  # likewise
    pairs: Array


def correlation_by_distance(data: Data, max_mm: float | None = None) -> CorrelationCurve:
    """From a fixed random choice of pairs, each within one table, epoch and scenario."""
    source = source_of(data).times({})
    max_mm = DEFAULT_WAVELENGTHS * source.wavelength_mm if max_mm is None else max_mm
    if not 0 < max_mm < np.inf:
        raise InputError(f"max_mm must be a positive length, not {max_mm}")
    source.require_one_band()
    band, labels, rng = _band(source), source.labels, np.random.default_rng(0)

    def bins_of(distances_mm: Array) -> Array:
        return np.rint(distances_mm * BINS / max_mm).astype(int)

    def with_partners(row: int) -> Array:
        distances_mm = np.linalg.norm(labels["position_mm"] - labels["position_mm"][row], axis=1)
        near = np.flatnonzero(distances_mm <= max_mm)
        alike = [labels[name][near] == labels[name][row] for name in ("table", "epoch", "scenario")]
        near = rng.permutation(near[np.all(alike, axis=0) & (near != row)])
        return np.append(row, near[np.unique(bins_of(distances_mm[near]), return_index=True)[1]])

    def pairs(block: Block) -> Array:
        positions_mm = block.labels["position_mm"]
        distances_mm = np.linalg.norm(positions_mm[1:] - positions_mm[0], axis=1)
        return np.column_stack([distances_mm, _correlations(band, block.csi[1:], block.csi[:1])])

    groups = map(with_partners, some_of(len(source), REFERENCES).tolist())
    found = np.vstack([np.empty((0, 2)), *source.results(pairs, [rows for rows in groups if len(rows) > 1])])
    distances_mm, correlations = found[np.isfinite(found[:, 1])].T
    if not len(distances_mm):
        raise InputError(f"no two samples are within {max_mm:.0f} mm of each other; give a larger max_mm")
    _, bins, counts = np.unique(bins_of(distances_mm), return_inverse=True, return_counts=True)
    return CorrelationCurve(
        np.bincount(bins, distances_mm) / counts, np.bincount(bins, correlations) / counts, counts
    )
