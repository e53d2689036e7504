"""A run's link to the outside: its status, requests from the operator, and its time limit."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from ...common import clock
from .control import Ending, RunStatus, announce_run, publish_status, take_requests

POLL_S = 0.2
PUBLISH_EVERY = 3  # polls


class WindDown(Exception):
    """The run should end in good order: check what is provisional, park, and stop."""

    def __init__(self, ending: Ending, message: str) -> None:
        super().__init__(message)
        self.ending: Ending = ending
        self.may_move = True


class StatusThread:
    """A thread does the file work, so that the recording thread only looks at flags."""

    def __init__(
        self,
        folder: Path,
        status: RunStatus,
        time_left_s: Callable[[], float],
        on_status: Callable[[RunStatus], None] | None,
    ) -> None:
        self.status = status
        self.refreshers: list[Callable[[RunStatus], None]] = []
        self.spent_s: defaultdict[str, float] = defaultdict(float)  # by phase
        self.reserve_s = 0.0  # what winding down needs
        self.pause_asked = self.stop_asked = self.change_accepted = False
        self.folder, self._time_left_s, self._on_status = folder, time_left_s, on_status
        self._phase_began_s = self._came_round_s = clock.monotonic()
        self._faults: set[str] = set()
        self._closing = threading.Event()
        self._entry = announce_run(folder)
        self._thread = threading.Thread(target=self._follow, name="watch", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._publish()
        self._entry.unlink(missing_ok=True)

    def wants_attention(self) -> bool:
        self._came_round_s = clock.monotonic()
        return self.pause_asked or self.stop_asked or not self.has_time(self.reserve_s)

    def has_time(self, needed_s: float) -> bool:
        return self._time_left_s() > needed_s

    def end_if_due(self, needed_s: float = 0) -> None:
        """Raises WindDown if asked to stop, or if `needed_s` would leave no time to wind down."""
        self._came_round_s = clock.monotonic()
        if self.stop_asked:
            raise WindDown("stopped", "stopped on request")
        if not self.has_time(needed_s + self.reserve_s):
            raise WindDown("paused", "paused: the time is up")

    def sleep(self, duration_s: float) -> None:
        until_s = clock.monotonic() + duration_s
        while (left_s := until_s - clock.monotonic()) > 0:
            self.end_if_due()
            clock.sleep(min(left_s, POLL_S))

    @contextmanager
    def phase(self, name: str) -> Generator[None]:
        """Names what the rig is doing, and books the time to it."""
        outer = self._switch_to(name)
        try:
            yield
        finally:
            self._switch_to(outer)

    def _switch_to(self, phase: str) -> str:
        now_s, previous = clock.monotonic(), self.status.phase
        self.spent_s[previous] += now_s - self._phase_began_s
        self.status.phase, self._phase_began_s = phase, now_s
        return previous

    def _follow(self) -> None:
        polls = 0
        while not self._closing.is_set():
            with suppress(OSError):
                requests = take_requests(self.folder)
                for asked in requests:
                    self.change_accepted |= asked == "accept-change" and self.status.state == "room-changed"
                    self.pause_asked = {"pause": True, "resume": False}.get(asked, self.pause_asked)
                self.stop_asked |= "stop" in requests  # last, so that a stop during a pause never parks
            if polls % PUBLISH_EVERY == 0:
                self._publish()
            polls += 1
            self._closing.wait(POLL_S)

    def _publish(self) -> None:
        self.status.updated_ns, self.status.published_s = clock.time_ns(), clock.monotonic()
        self.status.stalled_s = clock.monotonic() - self._came_round_s
        steps = [*self.refreshers, partial(publish_status, self.folder), *filter(None, [self._on_status])]
        for step in steps:
            try:
                step(self.status)
            except OSError:  # a full disk or a closed terminal is no reason to stop
                continue
            except Exception as error:  # nor may a fault in a display end the handling of `stop`
                if repr(error) not in self._faults:
                    self._faults.add(repr(error))
                    logging.getLogger(__name__).exception("the run's status could not be updated")
