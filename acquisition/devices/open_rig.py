"""Taking a rig into use: its twin, its lock, its latch and its links."""

import signal
import threading
from collections.abc import Generator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import filelock

from ...common.errors import DeviceError, SafetyStopError
from ...rig.drivers import open_station, open_table
from ...rig.radio import Station, StationFacts
from ...rig.station.group import StationGroup
from ...rig.table import TableFacts
from ..rig_file import RigFile
from .fleet import Fleet
from .interlock import Interlock, Whereabouts
from .live_tracker import LiveTracker
from .shared_state import device_of, file_stem, shared_folder

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class RigBusyError(DeviceError):
    """Another job is using the rig."""


@dataclass
class Hardware:
    rig: RigFile  # with a twin's ports filled in
    tables: Fleet
    station: Station
    radio: StationFacts
    tracker: LiveTracker | None = None  # it connects when it is first asked to follow a body

    @property
    def group(self) -> StationGroup | None:
        """The station, if it is several."""
        return self.station if isinstance(self.station, StationGroup) else None


@contextmanager
def open_hardware(rig: RigFile) -> Generator[Hardware]:
    """The tables as `open_tables` gives them, and a station that fits the rig file."""
    antennas = len(rig.array.positions_mm())
    with open_tables(rig) as fleet, ExitStack() as stack:
        wired = fleet.rig
        station = stack.enter_context(closing(open_stations(wired)))
        if wired.stations:  # closing waits for their threads, and braking must not
            stack.callback(fleet.stop)
        tracker = stack.enter_context(closing(LiveTracker(wired))) if wired.tracker else None
        yield Hardware(wired, fleet, station, describe_station(wired, station, antennas), tracker)


def open_stations(rig: RigFile, **changes: object) -> Station:
    """The rig's station, or all of them as one, with these keys changed. Not yet connected."""
    if not rig.stations:
        return open_station(rig.station.model_copy(update=changes))
    links = [entry.model_copy(update=changes) for entry in rig.stations]
    return StationGroup({link.name: (link, open_station(link)) for link in links})


@contextmanager
def open_tables(rig: RigFile) -> Generator[Fleet]:
    """Moves nothing. However the block ends, every table is braked, and a safety stop is latched."""
    interlock = Interlock(rig)
    with _interruptible(), claim_rig(rig) as wired, ExitStack() as stack:
        interlock.refuse_if_latched()
        drivers = [stack.enter_context(closing(open_table(entry))) for entry in wired.tables]
        fleet = Fleet(wired, drivers, interlock)
        try:
            fleet.connect_all()
            if (described := _with_z_homes(wired, fleet.facts)).tables != wired.tables:
                fleet = Fleet(described, drivers, interlock)
                fleet.connect_all()
            yield fleet
        except SafetyStopError as error:
            for driver in drivers:  # braking comes before the write to the disk
                driver.start_stopping()
            interlock.latch(str(error))
            raise SafetyStopError(
                f"{error}. Inspect the rig, then run `{interlock.command('clear')}`"
            ) from error
        finally:
            fleet.stop()


def _with_z_homes(rig: RigFile, boards: Mapping[int, TableFacts]) -> RigFile:
    """Where the rig file does not say at which end a gantry homes, its board does."""
    tables = list(rig.tables)
    for index, table in enumerate(tables):
        if "z" in table.axes and not table.z_homes_at:
            if not boards[index].z_homes_at:
                problem = 'missing, and its board cannot tell; write "top" or "bottom": the end where z is 0'
                raise rig.error(f"tables[{index}].z_homes_at", problem)
            tables[index] = table.model_copy(update={"z_homes_at": boards[index].z_homes_at})
    return rig.model_copy(update={"tables": tuple(tables)})


@contextmanager
def claim_rig(rig: RigFile) -> Generator[RigFile]:
    """The rig, with its twin started if it is one, held against every other csirig command of any account."""
    with ExitStack() as stack:
        wired = stack.enter_context(_fresh_twin(rig)) if rig.twin else rig
        for table, given in zip(wired.tables, rig.tables, strict=True):
            if table.port != given.port:  # a port of this command's own twin
                continue
            lock = filelock.FileLock(shared_folder() / f"{file_stem(device_of(table.port))}.lock", mode=0o666)
            try:
                stack.enter_context(lock.acquire(timeout=0))
            except filelock.Timeout:
                message = f"rig {rig.name} is busy: another csirig command holds {table.port}"
                raise RigBusyError(message) from None
        yield wired


@contextmanager
def _fresh_twin(rig: RigFile) -> Generator[RigFile]:
    """A new twin's carriages are not where the last one's were left."""
    from ..twin_rig import running_twin

    with running_twin(rig) as (wired, twin):
        interlock = Interlock(rig)
        for table, at in zip(rig.tables, twin.carriages_mm().tolist(), strict=True):
            interlock.note(table.name, Whereabouts(at_mm=tuple(at[: len(table.axes)])))
        yield wired


def describe_station(rig: RigFile, station: Station, antennas: int) -> StationFacts:
    try:
        radio = station.connect()
    except DeviceError as error:
        raise rig.error("stations" if rig.stations else "station.endpoint", str(error)) from error
    counts = {"array": (antennas, radio.antennas)}
    if isinstance(station, StationGroup):
        counts = {
            f"stations[{index}].array": (len(entry.array.positions_mm()), member.facts.antennas)
            for index, (entry, member) in enumerate(zip(rig.stations, station.members, strict=True))
        }
    for key, (stated, reported) in counts.items():
        if stated != reported:
            problem = f"has {stated} antennas, but the station reports {reported}; correct its shape"
            raise rig.error(key, problem)
    for index, table in enumerate(rig.riders):
        if table.user >= radio.users:
            problem = f"is {table.user}, but the station has {radio.users} users; number them from 0"
            raise rig.error(f"{rig.key_of(index)}.user", problem)
    low_hz, high_hz = radio.frequencies_hz.min(), radio.frequencies_hz.max()
    margin_hz = max(high_hz - low_hz, 0.01 * high_hz)
    if not low_hz - margin_hz <= rig.station.carrier_hz <= high_hz + margin_hz:
        band = f"{low_hz:.6g} to {high_hz:.6g} Hz"
        raise rig.error(
            "station.carrier_hz", f"is {rig.station.carrier_hz:g}, but the station measures {band}"
        )
    return radio


@contextmanager
def _interruptible() -> Generator[None]:
    """SIGTERM acts as Ctrl-C does. Only the first signal counts, so that none can interrupt the braking."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    # Under nohup, a hang-up stays ignored.
    handled = [n for n in STOP_SIGNALS if n.name != "SIGHUP" or signal.getsignal(n) != signal.SIG_IGN]
    previous = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    for number in handled:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
