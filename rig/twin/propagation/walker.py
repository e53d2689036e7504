"""A person who walks back and forth along a path."""

from collections.abc import Sequence

import numpy as np

from ....common.arrays import XY, Array
from ..faults import WALKING_MM_S


def walker_mm(path_mm: Sequence[XY], elapsed_s: float, speed_mm_s: float = WALKING_MM_S) -> XY:
    corners = np.array(path_mm, float)
    reached_mm: Array = np.concatenate([[0], np.linalg.norm(np.diff(corners, axis=0), axis=1).cumsum()])
    length_mm = float(reached_mm[-1]) or 1.0
    along_mm = length_mm - abs(length_mm - speed_mm_s * elapsed_s % (2 * length_mm))
    x, y = (float(np.interp(along_mm, reached_mm, corners[:, axis])) for axis in (0, 1))
    return x, y
