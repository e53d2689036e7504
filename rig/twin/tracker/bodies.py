"""Where each body that the twin's tracker follows really is."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ....common.arrays import XY, Array
from ..lab_spec import Layout
from ..propagation.walker import walker_mm
from .carrier import Carrier
from .spec import Body

HAT_MM = 1750  # the height of a walker's markers


class Bodies:
    """Times are seconds on the monotonic clock, but `carriages_mm` takes nanoseconds."""

    def __init__(self, layout: Layout, carriages_mm: Callable[[int], Array]) -> None:
        self._carriages_mm, self._truth = carriages_mm, layout.tracker
        self._floor = layout.floor()
        self.carriers = {
            body.user: Carrier(layout.tracker, [layout.settings.seed, 6, body.user])
            for body in layout.bodies
            if body.user is not None
        }
        self._walk: tuple[list[XY], float] = [layout.tracker.area_mm[0]], 0.0  # its path and its start

    def heed(self, context: dict[str, Any], now_s: float) -> None:
        """People do what the recorder says is being recorded."""
        for carrier in self.carriers.values():
            carrier.heed(context, now_s)
        began_s = now_s - float(context.get("elapsed_s", 0))
        if (path_mm := context.get("path_mm")) and (
            path_mm != self._walk[0] or began_s > self._walk[1] + 0.5
        ):
            self._walk = path_mm, began_s

    def carried(self, time_s: float) -> tuple[Array, Array, XY]:
        """The carried antennas (users, 3), their headings in degrees, and where the first's bearer is."""
        states = np.vstack([carrier.states(np.array([time_s])) for carrier in self.carriers.values()])
        return states[:, :3], np.degrees(states[:, 3]), (float(states[0, 4]), float(states[0, 5]))

    def corners_mm(self) -> Array:
        """Of the area in which users are carried."""
        (left, front), (right, back) = self._truth.area_mm
        return np.array([(x, y, self._truth.height_mm) for x in (left, right) for y in (front, back)], float)

    def sight(self, body: Body, times_s: Array) -> tuple[Array, Array]:
        """Its antenna (times, 3), and its heading (times,)."""
        if body.user is not None:
            states = self.carriers[body.user].states(times_s)
            return states[:, :3], states[:, 3]
        if body.table is not None:
            carriages = [self._carriages_mm(round(s * 1e9)) for s in times_s]
            places_mm = [self._floor.users_mm(each)[body.table] for each in carriages]
            turned_deg = [self._floor.turned_deg(each)[body.table] for each in carriages]
            return np.array(places_mm), np.radians(turned_deg)
        path_mm, began_s = self._walk
        places_mm = [(*walker_mm(path_mm, s - began_s), HAT_MM) for s in times_s.tolist()]
        return np.array(places_mm), np.zeros(len(times_s))
