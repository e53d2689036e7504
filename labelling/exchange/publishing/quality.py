"""Signal levels and noise, from the CSI itself."""

from dataclasses import dataclass

import numpy as np

from ....common.arrays import Array
from ...dsp.features import Band, squared
from ..encoding import as_complex
from ..parts import Part

SURVEYED_SAMPLES = 3000
SURVEYED_BYTES = 200_000_000


def decibels(power: Array) -> Array:
    """NaN where there is none."""
    return 10 * np.log10(np.where((power > 0) & np.isfinite(power), power, np.nan))


def power_and_noise(csi: Array, band: Band | None = None) -> tuple[Array, Array]:
    """Per value, each (samples, antennas). The noise is 0 where the band is too small to show it."""
    return squared(csi).mean(axis=-1), (band or Band.even(csi.shape[-1])).project(csi)[1]


def snr_db(power: Array, noise: Array) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return decibels(power / noise - 1)


@dataclass(frozen=True)
class QualitySummary:
    """A random choice of a part's samples."""

    positions_mm: Array
    power: Array  # (samples, antennas)
    snr_db: Array  # of those samples whose noise shows

    @classmethod
    def of(cls, part: Part) -> "QualitySummary":
        rows = part.some_rows(min(SURVEYED_SAMPLES, max(1, SURVEYED_BYTES // (8 * part.values_per_sample))))
        band = Band.of_radio(part.setup.radio())
        measured = [power_and_noise(as_complex(piece), band) for piece in part.pieces(rows)]
        power, noise = map(np.concatenate, zip(*measured, strict=True))
        snrs_db = snr_db(power.mean(axis=1), noise.mean(axis=1))
        return cls(part.labels(rows)["position_mm"], power, snrs_db[np.isfinite(snrs_db)])
