"""A station made of any Python function that returns CSI."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ...common import clock
from ...common.arrays import Array
from ...common.errors import DeviceError, InputError
from ..radio import Origin, StationFacts
from ..station.protocol import Measurement, as_pairs, read_clock_groups
from ..station.server import DEFAULT_ENDPOINT, serve


def serve_station(
    capture: Callable[[], ArrayLike],
    frequencies_hz: ArrayLike,
    *,
    users: int | None = None,
    antennas: int | None = None,
    endpoint: str = DEFAULT_ENDPOINT,
    keys: str | Path | None = None,
    buffered_frames: int = 0,
    source: Origin = "measured",
    capture_ns: int | None = None,
    time_uncertainty_ns: int | None = None,
    settings: dict[str, Any] | None = None,
    clock_groups: Sequence[Sequence[int]] | Literal["each"] | None = None,
    has_phase: bool = True,
) -> None:
    """Serve `capture` as a station until Ctrl-C or SIGTERM.

    `capture()` measures now and returns complex (users, antennas, subcarriers), or (antennas, subcarriers)
    for one user. If the radio hands out up to N old frames first, set `buffered_frames` to N. Unless both
    `users` and `antennas` are given, one capture is spent to count them.

    `clock_groups` lists the antennas, counted from 0, that share a phase and a timing; by default all do.
    With `has_phase=False`, `capture()` may return real amplitudes.
    """
    if users is None or antennas is None:
        found = _read(capture, has_phase).shape
        users, antennas = users or found[0], antennas or found[1]
    facts = StationFacts(
        users or 0,
        antennas or 0,
        np.array(frequencies_hz, dtype=float, ndmin=2),
        source,
        capture_ns,
        time_uncertainty_ns,
        settings or {},
        read_clock_groups(clock_groups, antennas or 0),
        has_phase,
    )
    serve(
        FunctionSource(capture, facts, buffered_frames), endpoint, Path(keys).expanduser() if keys else None
    )


class FunctionSource:
    def __init__(
        self, capture: Callable[[], ArrayLike], facts: StationFacts, buffered_frames: int = 0
    ) -> None:
        if buffered_frames < 0:
            raise InputError(f"buffered_frames: should be 0 or more, not {buffered_frames}")
        self._capture = capture
        self._facts = facts
        self._buffered_frames = buffered_frames

    def describe(self) -> StationFacts:
        return self._facts

    def clock(self) -> int:
        return clock.monotonic_ns()

    def capture(self, context: dict[str, Any]) -> Measurement:
        began_ns = self.clock()
        for _ in range(self._buffered_frames):
            self._capture()
        csi = _read(self._capture, self._facts.has_phase)
        if csi.shape != self._facts.shape:
            raise DeviceError(
                f"capture() returned the shape {csi.shape}, but (users, antennas, subcarriers) "
                f"is {self._facts.shape}"
            )
        return Measurement(as_pairs(csi), began_ns)


def _read(capture: Callable[[], ArrayLike], has_phase: bool) -> Array:
    csi = np.asarray(capture())
    if csi.dtype.kind not in ("c" if has_phase else "cfiu") or csi.ndim not in (2, 3):
        raise DeviceError(
            f"capture() must return complex (users, antennas, subcarriers), not {csi.dtype} {csi.shape}. "
            "For a radio that gives amplitudes alone, pass has_phase=False"
        )
    return csi.reshape(-1, *csi.shape[-2:])
