"""The rig's tracker: the reports of the bodies that a job follows, and their tracks in the room."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ...common import clock
from ...common.arrays import Array
from ...common.errors import InputError
from ...labelling.tracker.live_rows import REPORTS, is_seen, live_track
from ...labelling.tracker.options import XYZ
from ...labelling.tracker.room_frame import stated_frame
from ...labelling.tracker.track import Track
from ...rig.drivers import open_tracker
from ...rig.trackers.tracker import TrackerError
from ..rig_file import RigFile

LOOK_S, RESTING_S = 0.05, 0.8
MOST_NAMED = 20
NO_LEVER = (0.0, 0.0, 0.0)


class LiveTracker:
    """Call `poll` every few seconds while reports matter, and `forget` those that no longer do."""

    def __init__(self, rig: RigFile) -> None:
        assert rig.tracker
        self._rig, self.entry = rig, rig.tracker
        self.frame = stated_frame(
            self.entry.up, self.entry.tilt_deg, self.entry.rotation_deg, self.entry.origin_mm
        )
        self._driver, self._connected = open_tracker(self.entry), False
        self._reports: dict[str, list[Array]] = {}
        self._last_seen_mm: dict[str, Array] = {}
        self.seen_ns: dict[str, int] = {}  # when each body's last position arrived
        self._others: set[str] = set()

    def follow(self, bodies: Sequence[str], sleep: Callable[[float], None] = clock.sleep) -> None:
        """Returns once the tracker has seen each of them."""
        if not self._connected:
            try:
                self._driver.connect()
            except (TrackerError, InputError) as error:
                raise self._rig.error("tracker.address", str(error)) from error
            self._connected = True
        self._reports = {body: [] for body in bodies} | self._reports
        until_s = clock.monotonic() + self.entry.timeout_s
        while unseen := [body for body in bodies if body not in self._last_seen_mm]:
            if clock.monotonic() > until_s:
                others = ", ".join(map(repr, sorted(self._others)[:MOST_NAMED]))
                sent = f"it has sent {others}" if others else "it has sent no other body either"
                raise self._rig.error(
                    "tracker",
                    f"does not see {unseen[0]!r}, and {sent}; bring it into view, or correct its name",
                )
            sleep(LOOK_S)
            self.poll()

    def poll(self) -> None:
        arrived = self._driver.read() if self._connected else []
        self._others |= {report.body for report in arrived if len(self._others) < MOST_NAMED} - {
            *self._reports
        }
        for body, kept in self._reports.items():
            if own := [report[1:] for report in arrived if report.body == body]:
                kept.append(rows := np.array(own, REPORTS))
                if (seen := is_seen(rows)).any():
                    self._last_seen_mm[body] = rows["position_mm"][seen][-1]
                    self.seen_ns[body] = int(rows["received_ns"][seen][-1])

    def forget(self, before_ns: int) -> None:
        self.poll()
        for body in self._reports:
            rows = self.reports(body)
            self._reports[body] = [rows[rows["received_ns"] >= before_ns]]

    def reports(self, body: str) -> Array:
        """REPORTS, as of the last poll."""
        return np.concatenate([np.empty(0, REPORTS), *self._reports[body]])

    def last_seen_mm(self, body: str) -> Array:
        """Its origin in the room, however long ago that was."""
        return self.frame.matrix @ self._last_seen_mm[body] + self.frame.origin_mm

    def track(self, body: str, zero_ns: int, lever_mm: XYZ = NO_LEVER, since_ns: int = 0) -> Track | None:
        """Its times count from `zero_ns` on the monotonic clock, and are late by the tracker's latency."""
        self.poll()
        rows = self.reports(body)
        rows = rows[rows["received_ns"] >= since_ns]
        return live_track(body, rows, self.frame, lever_mm, zero_ns, self.entry.keep_frozen)

    def at_rest_mm(
        self, bodies: Mapping[str, XYZ], sleep: Callable[[float], None] = clock.sleep
    ) -> dict[str, tuple[Array, float]]:
        """Of bodies with these lever arms: the mean place in the room, and the RMS scatter about it.

        It waits out the latency first. A body that is not tracked meanwhile is left out.
        """
        began_ns = clock.monotonic_ns()
        sleep(RESTING_S)
        found: dict[str, tuple[Array, float]] = {}
        for body, lever_mm in bodies.items():
            if track := self.track(body, began_ns, lever_mm, began_ns):
                seen_mm = track.positions_at(np.linspace(0.4, 0.9, 60) * RESTING_S)
                if len(seen_mm := seen_mm[np.isfinite(seen_mm[:, 0])]) >= 20:
                    found[body] = seen_mm.mean(axis=0), float(np.linalg.norm(seen_mm.std(axis=0)))
        return found

    def close(self) -> None:
        self._driver.close()
