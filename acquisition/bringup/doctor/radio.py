"""Each station, its antennas, and which user rides on which table."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from ....common import clock
from ....common.arrays import Array
from ....common.errors import CsirigError
from ....labelling.checks.radio import Capture, SignalChecks, reduce_frame
from ....labelling.dsp.features import TINY, Band
from ....labelling.evidence import Result
from ....labelling.findings import Finding
from ....rig.drivers import open_station
from ....rig.radio import Frame, StationFacts
from ...devices.open_rig import describe_station, open_hardware
from ...engine.instrument import PROBE, Instrument
from ...engine.station_traits import radio_traits
from ...engine.user_check import UserCheck
from ...followers.mounting import examine_followers
from ...rig_file import RigFile
from .findings import VERDICTS, Diagnosis
from .geometry import examine_geometry

FRAMES = 8
WEAK_DB = -15  # against the median antenna; a real array's gains spread by a few dB
POOR_SNR_DB = 10
SETTLE_S = 0.2
FIXES = {
    Finding.NON_FINITE: "check the station's byte order and dtype with `csirig station check`",
    Finding.EMPTY: "switch its transmitter on, and check `user` in the rig file",
    Finding.SILENT: "switch its transmitter on, and check `user` in the rig file",
    Finding.FROZEN: "make the station measure anew for each capture",
    Finding.CLIPPED: "lower the station's gain or the user's power",
}


def examine_stations(rig: RigFile) -> tuple[list[Diagnosis], list[StationFacts]]:
    """Each by itself, so that one that is off does not hide the others. Gives facts only if all answer."""
    found, radios = list[Diagnosis](), list[StationFacts]()
    for index, alone in enumerate(rig.each_station):
        own, facts = _examine_station(alone)
        lead = f"{rig.stations[index].name}: " if rig.stations else ""
        found += [replace(each, text=lead + each.text) for each in own]
        radios += [facts] if facts else []
    return found, radios if len(radios) == len(rig.each_station) else []


def _examine_station(rig: RigFile) -> tuple[list[Diagnosis], StationFacts | None]:
    try:
        with closing(open_station(rig.station)) as station:
            facts = describe_station(rig, station, len(rig.array.positions_mm()))
            radio_traits(rig, facts, 0)  # refuses wrong clock groups
            began_s = clock.monotonic()
            frames = [station.capture(clock.monotonic_ns(), PROBE) for _ in range(FRAMES)]
            capture_ms = 1000 * (clock.monotonic() - began_s) / FRAMES
    except CsirigError as error:
        return [Diagnosis.of_error("station", str(error).removeprefix(f"{rig.path}: "))], None
    shape = "{} users x {} antennas x {} subcarriers".format(*facts.shape)
    found = [Diagnosis("ok", "station", f"{shape}, {facts.source}; a capture takes {capture_ms:.1f} ms")]
    if not all(frame.locked for frame in frames):
        found.append(
            Diagnosis("FAIL", "station", "it is not locked", "check its reference clock and its sync")
        )
    return [*found, *_signals(rig, facts, frames)], facts


def _signals(rig: RigFile, facts: StationFacts, frames: list[Frame]) -> Iterator[Diagnosis]:
    heard: list[list[Capture]] = []
    for entry in rig.riders:
        band, checks = (
            Band.of_radio(radio_traits(rig, facts, entry.user)),
            SignalChecks(facts.source != "replayed", True),
        )
        captures = [reduce_frame(frame.csi()[[entry.user]], band, frame.overload)[0] for frame in frames]
        faults = [checks.unusable(c) or (Finding.CLIPPED if c.clipped else None) for c in captures]
        if fault := next(filter(None, faults), None):
            yield Diagnosis("FAIL", entry.name, f"user {entry.user}: {fault.describe()}", FIXES[fault])
            continue
        heard.append(captures)
        snr_db = 10 * np.log10(max(float(np.median([capture.snr for capture in captures])), TINY))
        text = f"user {entry.user} is heard" + (
            f" at an SNR of {snr_db:.0f} dB" if np.isfinite(snr_db) else ""
        )
        if snr_db < POOR_SNR_DB:
            yield Diagnosis("warn", entry.name, text, "raise its power or the gain, or small slips go unseen")
        else:
            yield Diagnosis("ok", entry.name, text)
    if heard and facts.antennas > 1:  # one antenna is its own median
        yield _antennas(np.array([np.mean([c.antenna_energy for c in captures], 0) for captures in heard]))


def _antennas(energy: Array) -> Diagnosis:
    """Of (users, antennas). A fade is one user's, so each antenna counts by the user that it hears best."""
    level_db = 10 * np.log10((energy / (np.median(energy, 1, keepdims=True) + TINY)).max(0) + 1e-10)
    weak = np.flatnonzero(level_db < WEAK_DB)
    if len(weak):
        listed = ", ".join(f"{antenna} ({level_db[antenna]:.0f} dB)" for antenna in weak[:16])
        text = f"{len(weak)} of {len(level_db)} are far below the median: {listed}"
        return Diagnosis("warn", "antennas", text, "check their cables, and that nothing stands before them")
    spread = f"{level_db.min():+.0f} to {level_db.max():+.0f} dB"
    return Diagnosis("ok", "antennas", f"all {len(level_db)} receive, at {spread} from the median")


def examine_users(rig: RigFile) -> Iterator[Diagnosis]:
    """Homes the tables and moves them: is the station on time, and each user and table as stated?"""
    try:
        with open_hardware(rig) as hardware:
            hardware.tables.home()
            instrument = Instrument(hardware)
            instrument.settle_s = SETTLE_S
            instrument.fresh.start()
            if instrument.fresh.sees_moves.any():
                yield Diagnosis("ok", "station", "its frames show a move at once")
            check, riding = UserCheck(instrument), list[int]()
            for table, entry in enumerate(rig.tables):
                rider = check.rider(table)
                yield Diagnosis(VERDICTS[rider.result], entry.name, f"it {rider.text}", rider.fix)
                if rider.result is not Result.FAILED:
                    riding.append(table)
            yield from examine_geometry(instrument, riding)
            if rig.users and len(riding) == len(rig.tables):
                for index, found in sorted(examine_followers(instrument).items()):
                    text, _, fix = found.detail.partition("; ")
                    yield Diagnosis(VERDICTS[found.result], rig.riders[index].name, text, fix)
    except CsirigError as error:
        yield Diagnosis.of_error("users", error)
