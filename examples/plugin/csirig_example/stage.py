"""csirig.rig.table.Table for a servo stage, with whichever axes the rig file gives it.

A position has one number for each of `link.axes`: mm for "x", "y" and "z", and degrees for "angle".
"""

import math
import time
from contextlib import contextmanager, suppress

from csirig.common.errors import CsirigError, SafetyStopError
from csirig.rig.table import PositionLostError, TableError, TableFacts

from . import vendor

ON_TARGET_MM = 0.005
SPARE_S = 5


class ExampleStage:
    def __init__(self, link):
        """`link` is the rig file's entry. Open nothing yet."""
        self._link = link
        self._controller = self._origin_mm = None
        self._home_mm = self._target_mm = (0,) * len(link.axes)
        self._deadline_s = 0.0

    @contextmanager
    def _device(self):
        """The kind of error tells csirig whether to retry, to home again or to wait for a person."""
        if self._controller is None:
            raise PositionLostError(f"table {self._link.name}: not connected")
        if self._controller.emergency_stop:
            raise SafetyStopError(f"table {self._link.name}: its emergency stop is pressed")
        try:
            yield self._controller
        except vendor.VendorError as error:
            self._origin_mm = None
            raise PositionLostError(f"table {self._link.name}: {error}") from error

    def _origin(self):
        if self._origin_mm is None:
            raise PositionLostError(f"table {self._link.name}: not homed")
        return self._origin_mm

    def _position_mm(self, controller):
        counted = zip(controller.read(self._link.axes), self._origin(), strict=True)
        return tuple(counts / vendor.COUNTS_PER_MM - origin_mm for counts, origin_mm in counted)

    def _expect(self, target_mm, duration_s):
        self._target_mm, self._deadline_s = target_mm, time.monotonic() + 2 * duration_s + SPARE_S

    def connect(self):
        self._controller, self._origin_mm = vendor.open_controller(self._link.port), None
        limits = vendor.TOP_SPEED_MM_S, 10_000, 1 / vendor.COUNTS_PER_MM  # speed, acceleration, resolution
        return TableFacts(
            *limits,
            {"firmware": "example"},
            z_homes_at="bottom" if "z" in self._link.axes else None,
            turning=limits if "angle" in self._link.axes else None,
        )

    def start_homing(self, at_mm=()):
        at_mm = at_mm or self._home_mm
        with self._device() as controller:
            if self._link.homing == "manual":
                counted = zip(controller.read(self._link.axes), at_mm, strict=True)
                self._origin_mm = tuple(counts / vendor.COUNTS_PER_MM - mm for counts, mm in counted)
            else:
                controller.seek_index(self._link.axes)
                self._origin_mm = at_mm = self._home_mm
        self._expect(at_mm, math.hypot(*self._link.travel) / vendor.TOP_SPEED_MM_S)

    def start_move(self, target_mm, speed_mm_s=None):
        self._link.check_target(target_mm)
        speed_mm_s = min(speed_mm_s or math.inf, vendor.TOP_SPEED_MM_S)
        shifted = zip(self._link.axes, target_mm, self._origin(), strict=True)
        with self._device() as controller:
            self._expect(target_mm, math.dist(self._position_mm(controller), target_mm) / speed_mm_s)
            controller.go(
                {axis: round((mm + origin) * vendor.COUNTS_PER_MM) for axis, mm, origin in shifted},
                speed_mm_s,
            )

    def wait_for_stop(self):
        while True:
            late = time.monotonic() > self._deadline_s  # judged before asking, in case this computer stalls
            with self._device() as controller:
                if not controller.busy():
                    return
                if late:
                    controller.halt()
                    raise TableError(f"table {self._link.name}: a move did not end in time")
            time.sleep(0.001)

    def request_position(self):
        """A slow link would send its question here, so that all tables answer at once."""

    def read_position(self):
        with self._device() as controller:
            at_mm = self._position_mm(controller)
            if controller.busy() or math.dist(at_mm, self._target_mm) > ON_TARGET_MM:
                raise TableError(f"table {self._link.name}: at {at_mm}, not at rest on {self._target_mm}")
        return at_mm

    def start_stopping(self):
        with suppress(CsirigError), self._device() as controller:
            controller.halt()

    def stop(self):
        with suppress(CsirigError), self._device() as controller:
            controller.halt()
            self._target_mm = self._position_mm(controller)
            return self._target_mm
        return None

    def close(self):
        self._controller = self._origin_mm = None
