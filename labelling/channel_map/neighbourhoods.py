"""Which samples a place is interpolated from. Lengths are in wavelengths, in three dimensions.

Space is cut into blocks, and the places in one block share their neighbours. Those must reach a few
wavelengths beyond it, and still be few. So they are spread out: first one from each cell, then more.
"""

from collections.abc import Iterator

import numpy as np

from ...common.arrays import Array
from ..places import tree_of

CELL = 1 / 3
HALVINGS = 3  # of a cell, each giving further samples
FARTHEST = 3.5
SIDE = 0.55  # of a block, as a share of its neighbours' reach
HULL_STEPS = 24
APART = 2  # the least distance between the centres of neighbourhoods that share no sample


def _cubes(places: Array, side: float) -> tuple[Array, Array]:
    """The place nearest to the centre of each cube that holds any, and each place's cube."""
    corners = np.rint(places / side)
    order = np.lexsort((((places / side - corners) ** 2).sum(1), *corners.T))
    is_first = np.ones(len(places), bool)
    is_first[1:] = np.diff(corners[order], axis=0).any(1)
    cube = np.empty(len(places), int)
    cube[order] = np.cumsum(is_first) - 1
    return order[is_first], cube


class Neighbourhoods:
    def __init__(self, places: Array) -> None:
        """`places` (samples, 3) have one of them at the origin, so that a plane halves its blocks."""
        self._places = places
        heads, cell = _cubes(places, CELL)
        self._heads, self._tree = places[heads], tree_of(places[heads])
        self._members = np.split(np.argsort(cell, kind="stable"), np.cumsum(np.bincount(cell))[:-1])
        self._rank = np.full(len(places), HALVINGS + 1)
        for halvings in range(HALVINGS, -1, -1):
            self._rank[_cubes(places, CELL / 2**halvings)[0]] = halvings

    def spread_out(self, count: int) -> Array:
        """Up to (count, 3) places, all over the ground."""
        return self._heads[np.unique(((np.arange(count) + 0.5) * len(self._heads) / count).astype(int))]

    def between(self, centre: Array) -> Array:
        """Places among the samples that are nearest to `centre`, to try a map on."""
        near = self._heads[self._tree.query(centre, range(1, min(len(self._heads), 6) + 1))[1]]
        return ((near[:, None] + near) / 2).reshape(-1, 3)

    def blocks(self, targets: Array, cells: int) -> Iterator[tuple[Array, Array]]:
        """The centre of each block, and the indices of its targets."""
        reaches = self._tree.query(self.spread_out(64), [cells])[0]
        side = SIDE * min(float(np.median(reaches)), FARTHEST)
        block = _cubes(targets, side)[1]
        for own in np.split(np.argsort(block, kind="stable"), np.cumsum(np.bincount(block))[:-1]):
            yield np.rint(targets[own[0]] / side) * side, own

    def around(self, centre: Array, cells: int, most: int) -> Array:
        """Ascending indices of up to `most` samples, from the nearest so many cells."""
        reaches, nearest = self._tree.query(centre, range(1, cells + 1), distance_upper_bound=FARTHEST)
        members = [self._members[int(cell)] for cell in nearest[np.isfinite(reaches)]]
        near = np.concatenate([np.empty(0, int), *members])
        distances = np.linalg.norm(self._places[near] - centre, axis=1)
        # The nearer half gets each further share of samples before the outer half gets the one before.
        turn = self._rank[near] * (0.2 + distances / (distances.max(initial=0) + CELL))
        return np.sort(near[np.lexsort((distances, turn))[:most]])

    def apart(self, count: int, cells: int, most: int) -> list[Array]:
        """Up to `count` neighbourhoods as from `around`, all over the ground, which share no sample."""
        centres, distances = [self._heads[0]], np.full(len(self._heads), np.inf)
        for _ in range(count - 1):
            distances = np.minimum(distances, np.linalg.norm(self._heads - centres[-1], axis=1))
            if distances.max() > APART:
                centres.append(self._heads[distances.argmax()])
        tree, found = tree_of(np.array(centres)), [self.around(centre, cells, most) for centre in centres]
        return [near[tree.query(self._places[near])[1] == index] for index, near in enumerate(found)]

    def outside(self, centre: Array, cells: int, targets: Array, margin: float) -> Array:
        """Whether a plane parts each target from all samples near `centre`, by more than `margin`."""
        places = self._places[self.around(centre, cells, len(self._places))]
        distances, nearest = tree_of(places).query(targets)
        outside, unsure = np.zeros(len(targets), bool), np.flatnonzero(distances > margin)
        # Gilbert's method: a point of the samples' hull moves ever nearer to the target.
        closest = places[nearest[unsure]]
        for _ in range(HULL_STEPS):
            if not len(unsure):
                break
            away = targets[unsure] - closest
            step = places[(away @ places.T).argmax(1)] - closest
            length, gained = np.linalg.norm(away, axis=1), np.vecdot(away, step)
            outside[unsure] = length**2 - gained > margin * length
            closest += step * (gained / (np.vecdot(step, step) + 1e-12)).clip(0, 1)[:, None]
            left = (length > margin) & ~outside[unsure]
            unsure, closest = unsure[left], closest[left]
        return outside
