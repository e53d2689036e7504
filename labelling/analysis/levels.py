"""Signal levels and noise, from the CSI itself."""

from typing import Any

import numpy as np

from ...common.arrays import Array
from ..dsp.features import Band
from .source import Block, Columns, Data, per_radio, source_of

band_of = per_radio(Band.of_radio)


def decibels(power: Array) -> Array:
    """NaN where there is none."""
    return 10 * np.log10(np.where((power > 0) & np.isfinite(power), power, np.nan))


def antenna_power(csi: Array) -> Array:
    """(samples, antennas): the mean over the band."""
    parts = np.ascontiguousarray(csi, np.complex64).view(np.float32)
    return np.vecdot(parts, parts) / csi.shape[-1]


def sample_power(csi: Array) -> Array:
    """(samples,): the mean over the antennas too."""
    return antenna_power(csi.reshape(len(csi), csi.shape[1] * csi.shape[2]))


def power_and_noise(csi: Array, band: Band | None = None) -> tuple[Array, Array]:
    """Per value, each (samples, antennas). The noise is 0 where the band is too small to show it."""
    return antenna_power(csi), (band or Band.even(csi.shape[-1])).project(csi)[1]


def snr_db(power: Array, noise: Array) -> Array:
    with np.errstate(divide="ignore", invalid="ignore"):
        return decibels(power / noise - 1)


def signal_levels(data: Data, *, snr: bool = True) -> Any:
    """Each sample's `power_db` and, unless `snr` is off, which is quicker, its `snr_db`."""
    source = source_of(data).times({})
    return source.columns(_power_and_snr, "power_db", "snr_db") if snr else source.columns(_power, "power_db")


def _power(block: Block) -> Columns:
    return {"power_db": decibels(sample_power(block.csi))}


def _power_and_snr(block: Block) -> Columns:
    power, noise = (values.mean(1) for values in power_and_noise(block.csi, band_of(block.radio)))
    return {"power_db": decibels(power), "snr_db": snr_db(power, noise)}
