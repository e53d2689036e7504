"""A station made of any receiver that GNU Radio can read."""

from importlib import resources
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from ...common import clock
from ...common.errors import InputError
from ...common.settings import Settings
from ..radio import StationFacts
from ..station.protocol import Measurement, as_pairs
from .iq_stream import IqStream
from .options import BridgeOptions
from .pilots import Pilot

FLOWGRAPHS = ("gnuradio_receive.grc", "gnuradio_transmit.grc", "gnuradio_rehearsal.py")
_MAX_SAMPLES = 1 << 25  # in one capture, over all antennas


class PilotOptions(Settings):
    users: int = Field(default=4, ge=1, le=32)
    subcarriers: int = Field(default=100, ge=8, le=4096)


class IqOptions(BridgeOptions, PilotOptions):
    streams: tuple[str, ...] = Field(min_length=1)
    antennas: int = Field(ge=1)
    carrier_hz: float = Field(ge=1e6)
    sample_rate_hz: float = Field(ge=1e4)
    stream_rate_hz: float | None = Field(default=None, ge=1e3)
    sink: Literal["pub", "push"] = "pub"
    latency_s: float | None = Field(default=None, ge=0, le=60)

    @model_validator(mode="after")
    def _sinks_share_the_antennas(self) -> Self:
        if self.antennas % len(self.streams) or len(set(self.streams)) < len(self.streams):
            raise ValueError(f"--antennas {self.antennas} must divide evenly among distinct sinks")
        return self


class IqSource:
    def __init__(self, options: IqOptions) -> None:
        self._options = options
        self._pilot = Pilot(options.users, options.subcarriers)
        count, rate_hz = 2 * self._pilot.period, options.stream_rate_hz or options.sample_rate_hz
        if count * options.antennas > _MAX_SAMPLES:
            raise InputError(f"a capture would pass {_MAX_SAMPLES:,} samples; use fewer subcarriers")
        # Unless told, allow for a driver and for four of GNU Radio's buffers, all full.
        self._latency_s = 0.1 + 4 * 8192 / rate_hz if options.latency_s is None else options.latency_s
        self._stream = IqStream(options.streams, options.sink, options.antennas, rate_hz, count)
        self._start: int | None = None  # the item from which delays count
        self._stream_restarts = self._restarts = 0

    def describe(self) -> StationFacts:
        options, pilot = self._options, self._pilot
        return StationFacts(
            options.users,
            options.antennas,
            pilot.frequencies_hz(options.carrier_hz, options.sample_rate_hz),
            capture_ns=round(pilot.fft_size / options.sample_rate_hz * 1e9),
            settings={
                "bridge": "iq",
                "sample_rate_hz": options.sample_rate_hz,
                "fft_size": pilot.fft_size,
                "latency_s": self._latency_s,
            },
            **options.radio_facts(options.antennas),
        )

    def clock(self) -> int:
        return clock.monotonic_ns()

    def close(self) -> None:
        self._stream.close()

    def capture(self, context: dict[str, Any]) -> Measurement:
        asked_ns = self.clock()
        first, samples, stream_restarts = self._stream.taken_after(
            asked_ns / 1e9 + self._latency_s, self._options.timeout_s + self._latency_s
        )
        same_stream = self._start is not None and stream_restarts == self._stream_restarts
        expected = ((self._start or 0) - first) % self._pilot.period if same_stream else None
        estimate = self._pilot.estimate(samples, expected)
        # With another origin of delay the CSI no longer compares, even if no tag told of lost samples.
        self._restarts += self._start is not None and estimate.start != expected
        self._start, self._stream_restarts = first + estimate.start, stream_restarts
        peak = np.abs(as_pairs(samples)).max()
        return Measurement(
            as_pairs(estimate.csi),
            asked_ns,
            overload=bool(0.99 <= peak <= 1.001),  # drivers give a converter's full scale as 1
            radio_restarts=self._restarts,
        )


def write_pilots(folder: Path, options: PilotOptions) -> list[Path]:
    """One period for each user as complex float32, and the flowgraphs unless they are there already."""
    folder.mkdir(parents=True, exist_ok=True)
    waveforms = Pilot(options.users, options.subcarriers).waveforms
    for stale in folder.glob("user[0-9]*.cf32"):
        stale.unlink()
    paths = [folder / f"user{user}.cf32" for user in range(options.users)]
    for path, waveform in zip(paths, waveforms, strict=True):
        path.write_bytes(waveform.astype("<c8").tobytes())
    for name in FLOWGRAPHS:
        if not (folder / name).exists():
            shipped = resources.files("csirig.hardware_configs") / "gnuradio" / name
            (folder / name).write_bytes(shipped.read_bytes())
    return [*paths, *(folder / name for name in FLOWGRAPHS)]
