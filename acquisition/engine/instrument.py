"""The rig as one measuring instrument: move, wait for the sway to die down, capture, read back.

It stores nothing, so runs, the doctor and the pilot all measure through it.
"""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...common import clock
from ...common.arrays import XY, Array
from ...common.errors import DeviceError
from ...labelling.checks.checker import SampleChecker
from ...labelling.dsp.features import Band
from ...labelling.findings import NEVER_THE_CHANNEL, Finding
from ...rig.radio import Frame, StationError
from ..devices.hooks import HookError, Hooks
from ..devices.open_rig import Hardware
from .events import Event
from .labeller import Measurement
from .station_traits import radio_traits
from .utc_stamps import UtcStamps

PROBE = {"probe": True}  # uses up no frame of a replay


class UnusableCsiError(DeviceError):
    """Retakes did not help: these tables' users are silent, frozen or not finite."""

    def __init__(self, findings: dict[int, Finding]) -> None:
        super().__init__(", ".join(sorted({finding.describe() for finding in findings.values()})))
        self.findings = findings


@dataclass(frozen=True)
class Supervision:
    """How a run keeps control while the instrument works. Without a run, the defaults do."""

    before_move: Callable[[], None] = lambda: None  # may wait, or raise
    sleep: Callable[[float], None] = clock.sleep
    report: Callable[[Event, str], None] = lambda kind, message: None
    wall_ns: Callable[[], int] = clock.time_ns
    patience_s: float = 0  # for CSI that is unusable


class Instrument:
    def __init__(
        self, hardware: Hardware, hooks: Hooks | None = None, supervision: Supervision | None = None
    ) -> None:
        self.hardware, self.rig, self.fleet = hardware, hardware.rig, hardware.tables
        self.users = np.array([table.user for table in self.rig.tables])
        self.radios = [radio_traits(self.rig, hardware.radio, table.user) for table in self.rig.tables]
        self.bands = [Band.of_radio(radio) for radio in self.radios]
        self.follows_tables = hardware.radio.source != "replayed"
        self.settle_s = 0.1
        self.latest_csi: Array | None = None  # (tables, antennas, subcarriers)
        self._hooks, self._supervision = hooks or Hooks(None), supervision or Supervision()
        self._stamps = UtcStamps(self._supervision.wall_ns, self._report_clock_step)
        self._uncertainty_mm = np.array([self.fleet.uncertainty_mm(table) for table in self.fleet.active])
        self._checker = SampleChecker(
            len(self.users), radio=self.radios[0], follows_tables=False, still_room=False
        )
        self._side_channel_fault = ""

    def restart_radio(self) -> None:
        """In a new epoch the levels may differ."""
        self._checker.restart_radio()

    def capture(self, not_before_ns: int, context: dict[str, Any] | None = None) -> tuple[Frame, Array]:
        """A frame that began after that moment, and its CSI by table."""
        frame = self.hardware.station.capture(not_before_ns, context)
        if not frame.locked:
            raise StationError("the station reports that it is not locked")
        self.latest_csi = frame.csi(self.users)
        return frame, self.latest_csi

    def settled_ns(self) -> int:
        """When the antennas will be still after the last move. Calls the `after_move` hook."""
        settled_ns = self.fleet.stopped_ns + round(self.settle_s * 1e9)
        if not self._hooks.has("after_move"):
            return settled_ns
        places_mm = {self.rig.tables[table].name: self.fleet.target_mm[table] for table in self.fleet.active}
        self._hooks.call("after_move", places_mm)
        return max(settled_ns, clock.monotonic_ns())

    def measure(self, point: int) -> Measurement:
        """A sample's capture where the tables have stopped, read back once more after it."""
        frame, csi = self.capture(self.settled_ns())
        self.fleet.check_still()
        return self.at_rest(point, frame, csi)

    def at_rest(self, point: int, frame: Frame, csi: Array) -> Measurement:
        """Joins a capture to where the tables were last read back."""
        fleet = self.fleet
        positions_mm = np.array(fleet.target_mm), fleet.readback_mm.copy(), fleet.carriages_mm()
        time_ns = self.utc_ns(frame.monotonic_ns)
        return Measurement(
            point, frame, csi, time_ns, *positions_mm, self._uncertainty_mm, self._side_channels()
        )

    def utc_ns(self, monotonic_ns: int) -> int:
        return self._stamps.at(monotonic_ns)

    def burst(self, targets_mm: Mapping[int, XY], captures: int, *, one_sided: bool = True) -> Array:
        """Goes there, and gives so many usable captures: (captures, tables, antennas, subcarriers)."""
        return np.array([csi for _, csi in self._burst(targets_mm, captures, one_sided)])

    def observe(
        self, targets_mm: Mapping[int, XY], *, one_sided: bool = True, captures: int = 1
    ) -> Measurement:
        """Goes there, for a measurement that is no sample. Its CSI is the mean of so many usable captures."""
        taken = self._burst(targets_mm, captures, one_sided)
        frame, csi = taken[0]
        if captures > 1:
            stack = np.stack([csi for _, csi in taken], axis=1)
            for table in self.fleet.active:
                csi[table] = self.bands[table].aligned(stack[table], stack[table, 0]).mean(0)
        return self.at_rest(-1, frame, csi)

    def time_station(self, probes: int) -> tuple[Array, Array]:
        """Seconds from asking for each capture until it began, and until it had come.

        Asks at uneven moments, so that a station with a fixed pilot period shows its worst.
        """
        spans_s = [(0.0, 0.0)]
        for share in np.linspace(0, 1, probes).tolist():
            self._supervision.before_move()
            asked_ns = clock.monotonic_ns() + round(1e9 * share * spans_s[-1][1])
            frame, _ = self.capture(asked_ns, PROBE)
            spans_s.append(((frame.monotonic_ns - asked_ns) / 1e9, (clock.monotonic_ns() - asked_ns) / 1e9))
        began_s, came_s = np.transpose(spans_s[1:])
        return began_s, came_s

    def attempts(self, limit_s: float) -> Generator[int]:
        """Counts tries, with growing waits between them, until `limit_s` is over; at least three."""
        began_s, attempt = clock.monotonic(), 0
        while attempt < 3 or clock.monotonic() - began_s < limit_s:
            if attempt:
                self._supervision.sleep(min(0.02 + (clock.monotonic() - began_s) / 10, 2))
            yield attempt
            attempt += 1

    def _burst(
        self, targets_mm: Mapping[int, XY], captures: int, one_sided: bool
    ) -> list[tuple[Frame, Array]]:
        self._supervision.before_move()
        self.fleet.move(targets_mm, one_sided=one_sided)
        not_before_ns = self.settled_ns()
        taken = [self._usable_capture(not_before_ns) for _ in range(captures)]
        self.fleet.check_still()
        return taken

    def _usable_capture(self, not_before_ns: int) -> tuple[Frame, Array]:
        findings: dict[int, Finding] = {}
        for _ in self.attempts(self._supervision.patience_s):
            frame, csi = self.capture(not_before_ns)
            judged = self._checker.judge(csi, self.fleet.readback_mm)
            if not (findings := {t: judged[t] for t in self.fleet.active if judged[t] & NEVER_THE_CHANNEL}):
                return frame, csi
        raise UnusableCsiError(findings)

    def _side_channels(self) -> dict[str, float]:
        try:
            values: Mapping[str, float] = self._hooks.call("side_channels") or {}
            return {str(name): float(value) for name, value in values.items()}
        except (HookError, AttributeError, TypeError, ValueError) as error:
            # A thermometer must not end a night.
            if self._side_channel_fault != str(error):
                self._side_channel_fault = str(error)
                self._supervision.report(Event.HOOK_FAULT, f"no side channels: {error}")
            return {}

    def _report_clock_step(self, message: str) -> None:
        self._supervision.report(Event.CLOCK_STEPPED, message)
