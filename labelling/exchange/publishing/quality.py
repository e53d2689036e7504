"""Signal levels and noise, for the data card."""

from dataclasses import dataclass

import numpy as np

from ....common.arrays import Array
from ...analysis.levels import power_and_noise, snr_db
from ...dsp.features import Band
from ..encoding import as_complex
from ..parts import Part

SURVEYED_SAMPLES = 3000
SURVEYED_BYTES = 200_000_000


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
