"""The power that each place would get if the array sent towards a target. The channel is taken as reciprocal.

On each subcarrier the array sends a total power of 1. Clock groups cannot keep their phases in step, so each
focuses on its own, and their powers add.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ..dsp.features import TINY, squared
from .calibration import why_no_array
from .levels import antenna_power, decibels, sample_power
from .source import Block, Columns, Data, Place, Source, source_of

LEAST_SHARE_LEFT = 1e-6  # of the target's power, once the nulls are kept
SENT_BYTES = 2**20  # so many stay in the processor's cache


class Precoder:
    """Maximum-ratio transmission; with nulls, zero forcing."""

    def __init__(self, source: Source, target: Place, nulls: Sequence[Place] = ()) -> None:
        if reason := why_no_array(source):
            raise InputError(f"cannot focus: {reason}")
        self._groups = [list(group) for group in source.radio.clock_groups]
        if len(nulls) >= (largest := max(map(len, self._groups))):
            raise InputError(f"{largest} antennas on one clock can keep at most {largest - 1} nulls")
        wanted, others = source.sample(target), [source.sample(place) for place in nulls]
        epochs = source.epochs_like(int(wanted.labels["epoch"][0]))
        self._on_band = np.isin(range(len(source.radios)), source.alike_tones(wanted.radio))
        if not all(
            other.labels["epoch"][0] in epochs and self._on_band[other.labels["table"][0]] for other in others
        ):
            raise InputError("a null is on another band than the target, or in an epoch with other phases")
        weights = wanted.csi[0].conj().astype(complex)  # (antennas, subcarriers)
        for group in self._groups if others else ():
            # For each subcarrier, take out all that would reach a null.
            avoided = np.linalg.qr(np.array([other.csi[0, group].conj() for other in others], complex).T)[0]
            own = weights[group].T[..., None]
            weights[group] = (own - avoided @ (avoided.conj().mT @ own))[..., 0].T
        if squared(weights).sum() < LEAST_SHARE_LEFT * squared(wanted.csi).sum():
            raise InputError("the target's channel is that of a null, so nothing can reach it")
        weights /= np.sqrt(squared(weights).sum(0) + TINY)
        # An epoch's turns are cheaper to apply to the weights than to every sample.
        self._weights = {e: (weights * source.turns.get(e, np.ones(1))[:, None]).astype("c8") for e in epochs}
        self._members = np.array([np.isin(range(len(weights)), group) for group in self._groups], np.float32)

    def _received(self, csi: Array, weights: Array) -> Array:
        step = max(1, SENT_BYTES // weights.nbytes)
        sent = np.empty((min(step, len(csi)), *weights.shape), np.complex64)
        by_group = np.empty((len(csi), len(self._groups), 2 * csi.shape[2]), np.float32)
        for start in range(0, len(csi), step):
            own = csi[start : start + step]
            parts = np.multiply(own, weights, out=sent[: len(own)]).view(np.float32)
            np.matmul(self._members, parts, out=by_group[start : start + step])  # quicker than a sum
        return antenna_power(by_group.view(np.complex64)).sum(1)

    def _power(self, block: Block) -> Array:
        power = np.full(len(block.csi), np.nan)
        for epoch in self._weights.keys() & block.labels["epoch"].tolist():
            rows = (block.labels["epoch"] == epoch) & self._on_band[block.labels["table"]]
            power[rows] = self._received(block.csi if rows.all() else block.csi[rows], self._weights[epoch])
        nothing = power == 0  # a perfect null is not an unknown power, and an empty sample is
        power[nothing] = TINY * sample_power(block.csi[nothing]).astype(float)
        return power

    def _columns(self, block: Block) -> Columns:
        power = self._power(block)
        return {"power_db": decibels(power), "gain_db": decibels(power / sample_power(block.csi))}

    def over(self, source: Source) -> Any:
        return source.times({}).columns(self._columns, "power_db", "gain_db")

    def power_db(self, source: Source) -> Array:
        """Without the gain, which is quicker."""
        return source.times({}).columns(lambda block: {"db": decibels(self._power(block))}, "db").db


def precoding_map(data: Data, target: Place, nulls: Sequence[Place] = ()) -> Any:
    """Each sample's received `power_db`, and its `gain_db` over one average antenna at the same power."""
    source = source_of(data)
    return Precoder(source, target, nulls).over(source)
