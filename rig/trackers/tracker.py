"""What csirig needs from a live tracker: the poses of named bodies, as they arrive."""

from typing import Any, NamedTuple, Protocol

from pydantic import Field

from ...common.errors import DeviceError
from ...common.settings import Settings


class TrackerLink(Settings):
    """The keys of a rig file's `[tracker]` that its driver reads."""

    address: str = ""  # for VRPN, HOST or HOST:PORT
    driver: str = "vrpn"
    timeout_s: float = Field(default=5.0, gt=0, le=600)
    options: dict[str, Any] = {}  # for drivers that plug in


class PoseReport(NamedTuple):
    """One body at one moment, in the tracker's own right-handed frame."""

    body: str
    stamp_ns: int  # on the tracker's clock, which may be set to any time
    received_ns: int  # on this computer's monotonic clock
    position_mm: tuple[float, float, float]
    orientation: tuple[float, float, float, float]  # x, y, z, w, from the body's axes; NaN if unknown


class TrackerError(DeviceError):
    """The tracker cannot be reached, or says what cannot be understood."""


class Tracker(Protocol):
    def connect(self) -> None:
        """Open the link within `timeout_s`, or raise TrackerError. From then on, reopen it unasked."""
        ...

    def read(self) -> list[PoseReport]:
        """What has arrived since the last call, oldest first. It never waits, and silence is no error."""
        ...

    def close(self) -> None: ...
