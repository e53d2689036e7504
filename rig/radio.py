"""What the engine needs from a base station."""

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np
from pydantic import Field

from ..common.arrays import Array
from ..common.errors import DeviceError
from ..common.settings import LocalPath, Settings


class StationLink(Settings):
    """A rig file's `[station]`."""

    endpoint: str = "tcp://127.0.0.1:5555"
    carrier_hz: float = Field(ge=1e6, le=1e12)
    driver: str = "zeromq"
    timeout_s: float = Field(default=5.0, gt=0, le=600)
    keys: LocalPath | None = None  # the controller's folder of CURVE keys
    options: dict[str, Any] = {}  # for drivers that plug in
    clock_groups: tuple[tuple[int, ...], ...] | Literal["each"] | None = None  # else as the station says


Origin = Literal["measured", "simulated", "replayed"]


@dataclass(frozen=True)
class StationFacts:
    """The reply to `describe`."""

    users: int
    antennas: int
    frequencies_hz: Array  # (users, subcarriers)
    source: Origin = "measured"
    capture_ns: int | None = None
    time_uncertainty_ns: int | None = None
    settings: dict[str, Any] = field(default_factory=dict[str, Any])
    clock_groups: tuple[tuple[int, ...], ...] = ()  # antennas that share a phase and a timing; empty: all
    has_phase: bool = True
    antenna_step_deg: float = 0  # by which its own gain controls may turn one antenna against another

    @property
    def shape(self) -> tuple[int, int, int]:
        """Users, antennas, subcarriers."""
        return self.users, self.antennas, self.frequencies_hz.shape[-1]

    def differs_from(self, other: "StationFacts") -> bool:
        """In anything that a dataset holds fixed."""
        kinds = [(each.antennas, each.source, each.clock_groups, each.has_phase) for each in (self, other)]
        return kinds[0] != kinds[1] or not np.array_equal(self.frequencies_hz, other.frequencies_hz)


@dataclass(frozen=True)
class Frame:
    """One pilot's CSI, as received."""

    raw: Array  # (users, antennas, subcarriers, 2), int16 or float32
    scale: float
    seq: int
    station_time_ns: int
    monotonic_ns: int  # when the measurement began, on this computer's monotonic clock
    gain_db: Array | None = None  # (antennas,)
    overload: bool = False
    locked: bool = True
    uncertainty_ns: int = 0  # bound on the error of `monotonic_ns`: the link's, the clock's and the stamp's
    parts: tuple["Frame | None", ...] = ()  # of several stations: each one's own, or None if it gave none
    missing_antennas: Array | None = None  # (antennas,): a mask of those, where `raw` is NaN

    @property
    def missing_stations(self) -> int:
        """A bit for each."""
        return sum(1 << index for index, part in enumerate(self.parts) if not part)

    def csi(self, users: Array | slice = slice(None)) -> Array:
        """complex64 (users, antennas, subcarriers). Missing antennas are 0, and so carry no weight."""
        parts = self.raw[users].astype(np.float32, order="C")
        parts *= np.float32(self.scale)
        if self.missing_antennas is not None:
            parts[:, self.missing_antennas] = 0
        return parts.view(np.complex64)[..., 0]


class StationError(DeviceError):
    """No usable reply came in time."""


class StationRestartedError(StationError):
    """Its `boot_id` changed, or its `seq` or clock fell: connect again and start an epoch."""


class Station(Protocol):
    def connect(self) -> StationFacts:
        """Open or reopen the link, describe the station and synchronise with its clock."""
        ...

    def capture(self, not_before_ns: int, context: dict[str, Any] | None = None) -> Frame:
        """A new frame that began after `not_before_ns` (time.monotonic_ns), waiting until then.

        `context` says what is being recorded. A station may log or ignore it.
        """
        ...

    def close(self) -> None: ...
