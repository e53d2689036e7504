"""Testing a map on samples that it has not seen."""

from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array
from ..reading.dataset import Dataset
from .channel_map import ChannelMap

# Of a difference, once the noise is taken off. The noise is not known well enough for more.
LEAST_LEFT = 1 / 3


@dataclass(frozen=True)
class HeldOut:
    errors: Array  # (samples,), as shares of the power; 1 where the map gives nothing
    drift: float  # the share of the power by which the room wanders
    slow_drift: float  # the share that the antennas' slow drift adds, which no test at this time can show


def hold_out(data: Dataset, unseen: Array) -> HeldOut:
    """Of one table's samples. Those in the mask `unseen` are compared with the map of the others."""
    channel, tests = ChannelMap(data.subset(~unseen)), data.subset(unseen)
    ground, errors = channel.ground(int(data.table[0])), np.ones(len(tests))
    for indices, csi, _ in ground.pieces(tests.positions_mm):
        differences = ground.differences(csi, channel.corrected_csi(tests, indices))
        errors[indices] = np.nan_to_num(differences, nan=1)
    errors *= max(1 - ground.noise / errors.mean(), LEAST_LEFT)
    # Among few rows, much of the channel may pass for drift. True drift would show in the errors too.
    return HeldOut(errors, min(ground.drift, float(errors.mean())), ground.slow_drift)
