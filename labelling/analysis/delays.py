"""The power-delay profile, and the RMS delay spread."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from .delay_domain import NOISE_MARGIN_DB, DelayDomain, domain_of, why_no_delays
from .levels import band_of, decibels
from .source import Block, Columns, Data, per_radio, source_of

LEAST_RANGE_DB = 10

_coarse_domain_of = per_radio(lambda radio: DelayDomain(radio, points_per_tap=2))  # enough for moments


@dataclass(frozen=True)
class DelayProfile:
    delay_ns: Array  # after the strongest arrival
    power: Array  # (delays,); a lone path peaks at its power in the CSI
    samples: int
    resolution_ns: float


def delay_profile(data: Data) -> DelayProfile:
    """The mean over all samples and antennas."""
    source = source_of(data).times({})
    source.require_one_band()
    domain = domain_of(source.radio)

    def summed(block: Block) -> Array:
        return domain.profiles(block.csi)[0].sum(0)

    return DelayProfile(domain.delay_ns, *source.mean(summed), domain.tap_ns)


def _variance(delay_ns: Array, power: Array, least: Array) -> Array:
    kept = np.where(power >= least, power, 0)
    shares = kept / kept.sum(-1, keepdims=True)
    return shares @ delay_ns**2 - (shares @ delay_ns) ** 2


def _spread(block: Block, dynamic_range_db: float) -> Columns:
    domain, band = _coarse_domain_of(block.radio), band_of(block.radio)
    power, arrival_ns = domain.profiles(block.csi)
    noise = band.project(block.csi)[1].mean(1, keepdims=True) * domain.noise_share
    power -= noise
    power /= (peak := power.max(1, keepdims=True))
    least = np.maximum(10 ** (-dynamic_range_db / 10), 10 ** (NOISE_MARGIN_DB / 10) * noise / peak)
    # A lone path is as wide as the band makes it, and that width adds to every path's.
    variance = _variance(domain.delay_ns, power, least) - _variance(
        domain.delay_ns, domain.single_path, least
    )
    range_db = np.where(peak[:, 0] > 0, -decibels(least[:, 0]), np.nan)
    return {
        "spread_ns": np.where(range_db >= LEAST_RANGE_DB - 1e-3, np.sqrt(variance.clip(0)), np.nan),
        "range_db": range_db,
        "arrival_ns": np.where(peak[:, 0] > 0, arrival_ns[:, 0], np.nan),
    }


def delay_spread(data: Data, dynamic_range_db: float = 25) -> Any:
    """Each sample's `spread_ns`, the `range_db` below its peak that counted, and its `arrival_ns`."""
    if not LEAST_RANGE_DB <= dynamic_range_db <= 100:
        raise InputError(f"dynamic_range_db must be {LEAST_RANGE_DB} to 100, not {dynamic_range_db}")
    source = source_of(data).times({})
    if reason := why_no_delays(source.radio):
        raise InputError(reason)
    return source.columns(
        partial(_spread, dynamic_range_db=dynamic_range_db), "spread_ns", "range_db", "arrival_ns"
    )
