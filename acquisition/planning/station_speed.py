"""How long a capture takes, for estimates. A network analyser needs a thousand times as long as a radio."""

import statistics
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from ...common import clock
from ...common.errors import DeviceError, InputError
from ...rig.radio import Station
from ...rig.twin.esp32 import USB_INTERVAL_NS
from ...rig.twin.settings import TwinSettings
from ..devices.open_rig import RigBusyError, claim_rig, open_stations
from ..rig_file import RigFile
from .fly_speed import StatedTiming

USUAL_SUBCARRIERS = 100
USUAL_EXCHANGE_S = 0.015  # a fast capture, and the serial traffic around it
SERIAL_S = 0.012
ANSWER_S = 0.3  # a station that is off must not hold up a plan
PROBES = 3
SLOW_S = 0.2  # beside this, the link's delay does not count


@dataclass(frozen=True)
class StationSpeed:
    basis: str  # where the figures come from, for people
    exchange_s: float = USUAL_EXCHANGE_S  # all that a point takes besides moving and settling
    capture_s: float = 0  # the measurement itself
    subcarriers: int = USUAL_SUBCARRIERS
    timing: StatedTiming | None = None  # None if the station was not asked, or did not answer

    def __str__(self) -> str:
        return f"{self.exchange_s - SERIAL_S:.3g} s a capture, {self.basis}"


def station_speed(rig: RigFile, capture_s: float | None = None, *, may_capture: bool = True) -> StationSpeed:
    """From `capture_s`, or from a twin's settings, or else from the station, if it is on."""
    if capture_s is not None:
        known = _of_twin(rig, rig.twin) if rig.twin else StationSpeed("")
        return replace(known, basis="as given", exchange_s=capture_s + SERIAL_S, capture_s=capture_s)
    if rig.twin:
        return _of_twin(rig, rig.twin)
    try:
        with closing(open_stations(rig, timeout_s=ANSWER_S)) as station:
            facts = station.connect()
    except (DeviceError, InputError):
        return StationSpeed("ASSUMED, as the station does not answer; start it, or give --capture-s")
    capture_s, subcarriers = (facts.capture_ns or 0) / 1e9, facts.shape[-1]
    timing = StatedTiming.of(facts)
    if may_capture and capture_s < SLOW_S:
        # While a run holds the rig, its station is left alone.
        with (
            suppress(RigBusyError, DeviceError),
            claim_rig(rig),
            closing(open_stations(rig)) as station,
        ):
            return StationSpeed("as timed now", _time_s(station), capture_s, subcarriers, timing)
    if not capture_s:
        return StationSpeed(
            "ASSUMED, as the station could not be timed; give --capture-s",
            subcarriers=subcarriers,
            timing=timing,
        )
    return StationSpeed("as the station states", capture_s + USUAL_EXCHANGE_S, capture_s, subcarriers, timing)


def _of_twin(rig: RigFile, twin: TwinSettings) -> StationSpeed:
    basis = "as the twin is set"
    if twin.esp32:  # a capture waits for a new packet of each sender, whose time is not known
        exchange_s = len(rig.riders) / twin.esp32.rate_hz + USB_INTERVAL_NS / 1e9 + SERIAL_S
        return StationSpeed(basis, exchange_s, 0, twin.subcarriers, StatedTiming(None, None))
    timing = StatedTiming(round(1e9 * twin.capture_s), round(1e9 * twin.time_uncertainty_s))
    exchange_s = twin.capture_s + twin.readout_s + SERIAL_S
    return StationSpeed(basis, exchange_s, twin.capture_s, twin.subcarriers, timing)


def _time_s(station: Station) -> float:
    station.connect()
    times_s: list[float] = []
    while len(times_s) < PROBES and sum(times_s) < PROBES * SLOW_S:
        began_s = clock.monotonic()
        station.capture(clock.monotonic_ns(), {"probe": True})  # which uses up no frame of a replay
        times_s.append(clock.monotonic() - began_s)
    return statistics.median(times_s) + SERIAL_S
