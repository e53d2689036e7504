"""Each antenna's gain and phase offset, from line-of-sight samples and the known geometry.

With the direct path divided out, every sample is the same vector of offsets, times a factor of its own,
plus echoes that change from place to place. That vector is the samples' principal component.
"""

from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from .features import TINY, Band, unit_phasors

LIGHT_MM_S = 299_792_458e3
LEAST_SAMPLES = 16
LEAST_SPAN_WAVELENGTHS = 3  # over less, echoes do not average out and pass for offsets
LEAST_DIRECT_SHARE = 0.4
MOST_DISAGREEMENT_DEG = 30
LEAST_STEADINESS = 0.3  # the share of an antenna's amplitude that follows the direct path, against the best


@dataclass(frozen=True)
class AntennaOffsets:
    offsets: Array  # complex (antennas,): divide CSI by them. Antenna 0 has phase 0; the mean gain is 0 dB.
    direct_share: float  # of the samples' energy, what the direct path with these offsets explains
    disagreement_deg: float  # RMS, between estimates from two halves of the floor


def over_direct_path(csi: Array, positions_mm: Array, antennas_mm: Array, frequencies_hz: Array) -> Array:
    """The CSI, divided by that of the direct path alone."""
    distance_mm = np.linalg.norm(positions_mm[:, None] - antennas_mm, axis=-1).astype(np.float32)[..., None]
    inverse = unit_phasors(distance_mm * (2 * np.pi * frequencies_hz / LIGHT_MM_S).astype(np.float32))
    inverse *= distance_mm
    inverse *= csi
    return inverse


def without_direct_path(csi: Array, positions_mm: Array, antennas_mm: Array, frequencies_hz: Array) -> Array:
    """(samples, antennas): the band's mean once the direct path and any timing offset are divided out."""
    return Band(frequencies_hz).project(over_direct_path(csi, positions_mm, antennas_mm, frequencies_hz))[0][
        :, 0
    ]


def _principal(residues: Array) -> tuple[Array, float]:
    # Antennas and samples count alike, however strong they are.
    levels = np.sqrt(np.mean(np.abs(residues) ** 2, axis=0)) + TINY
    even = residues / levels
    even /= np.linalg.norm(even, axis=1, keepdims=True) + TINY
    _, strengths, directions = np.linalg.svd(even, full_matrices=False)
    return directions[0] * levels, float(strengths[0] ** 2 / len(even))


def estimate_offsets(residues: Array, positions_mm: Array, carrier_hz: float) -> AntennaOffsets:
    """From the results of `without_direct_path`. Refuses samples that cannot support an estimate."""
    least_mm = LEAST_SPAN_WAVELENGTHS * LIGHT_MM_S / carrier_hz
    if len(residues) < LEAST_SAMPLES or (spans_mm := np.ptp(positions_mm, axis=0)).max() < least_mm:
        raise InputError(f"it takes at least {LEAST_SAMPLES} samples, spread over {least_mm:.0f} mm or more")
    residues = residues.astype(complex)
    offsets, share = _principal(residues)
    if share < LEAST_DIRECT_SHARE:
        raise InputError(
            f"a direct path explains only {share:.0%} of the CSI, so there is no line of sight, "
            "or the antennas' positions or the carrier are wrong"
        )
    halves = np.array_split(np.argsort(positions_mm[:, spans_mm.argmax()]), 2)
    ratio: Array = _principal(residues[halves[0]])[0] * _principal(residues[halves[1]])[0].conj()
    turns_deg: Array = np.degrees(np.angle(ratio / ratio.mean()))
    disagreement_deg = float(np.sqrt(np.mean(turns_deg**2)))
    if disagreement_deg > MOST_DISAGREEMENT_DEG:
        raise InputError(f"echoes are too strong: two halves of the floor differ by {disagreement_deg:.0f}°")
    # Dividing by the offset of an antenna that gives only noise would make it the loudest.
    steadiness = np.abs(offsets) / (np.sqrt(np.mean(np.abs(residues) ** 2, axis=0)) + TINY)
    live = steadiness > LEAST_STEADINESS * steadiness.max()
    reference = np.exp(np.log(np.abs(offsets[live])).mean() + 1j * np.angle(offsets[live][0]))
    return AntennaOffsets(np.where(live, offsets / reference, 1), share, disagreement_deg)
