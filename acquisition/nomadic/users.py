"""What a session asks of its users, whichever source their poses have."""

from typing import Protocol

from ...common.arrays import Array
from ...labelling.records import Scenario
from ...labelling.takes import TakeRecord
from ...rig.radio import Frame
from ..engine.labeller import Measurement

LATE_SHARE = 0.25
MOST_FLUSHES = 2  # captures just before a slot's own, so that a station that queues so many is hardly late


class Users(Protocol):
    """In the order in which a session calls. Sample ids are listed by user."""

    late_share: float  # of the interval: a later capture is not that slot's
    floor_in_use: bool  # someone may be standing among tables

    def begin(self) -> bool:
        """At the start, and after a fault. False if it is due again."""
        ...

    def take_places(self, scenario: Scenario) -> Array:
        """Gives (users, 3) in the room."""
        ...

    def before_take(self) -> None:
        """Once the countdown is over."""
        ...

    def keep_up(self) -> None:
        """Several times a second, during a take."""
        ...

    def flushes(self, slot: int) -> int: ...

    def note_flush(self, slot: int, frame: Frame, csi: Array) -> None: ...

    def measurement(self, slot: int, frame: Frame, csi: Array) -> Measurement: ...

    def after_take(self, record: TakeRecord, start_ns: int, sample_ids: list[list[int]]) -> list[list[int]]:
        """Rejects the samples that have no label, and gives the rest. `start_ns` is monotonic."""
        ...

    def confirm(self, sample_ids: list[list[int]]) -> str | None:
        """Of a take that is to be kept. Gives why it must be taken again, if it must."""
        ...

    def forget_take(self) -> None: ...

    def clear_the_floor(self) -> None:
        """Before tables move."""
        ...

    def close(self) -> None: ...
