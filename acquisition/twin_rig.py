"""Starting the twin that a rig file describes, in a process of its own."""

import math
import signal
import tempfile
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import ValidationError

from ..common.arrays import Array
from ..common.child_process import ONE_THREAD, ChildEndedError, ChildProcess
from ..common.errors import CsirigError, DeviceError, InputError
from ..common.files import write_whole
from ..common.settings import explain, read_text
from ..rig.twin.boards.spec import TwinTableSpec
from ..rig.twin.faults import Fault
from ..rig.twin.lab_spec import LabRadio, LabTable, Layout
from ..rig.twin.placement import Mount, Stand
from ..rig.twin.settings import RadioSettings, TableTruth, TwinSettings, UserTruth
from ..rig.twin.tracker.spec import Body, TrackerTruth
from ..rig.twin.truth import read_truth
from .devices.interlock import Interlock
from .rig_file import RigFile, TableEntry

ANSWER_S = 90.0
EXIT_S = 10.0
HEADING = "# A running twin. These ports and this endpoint last as long as it does.\n"
MAX_USERS = 256
MAX_FRAME_VALUES = 2**24
CLOCKS_APART_S = 86_413.7  # of two stations


class TwinHandle:
    """What only a test may do to a lab: break it, and know the truth."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.floor = layout.floor()
        # Ctrl-C does not reach it, so the tables are still there to be braked.
        self._child = ChildProcess(
            "csirig.rig.twin.process:RunningLab", layout, grace_s=EXIT_S, environment=ONE_THREAD
        )
        self.process, self.close = self._child.process, self._child.close

    def inject(self, fault: Fault) -> None:
        """It is in force on return, unless it has `at_capture` or `at_s`."""
        self.layout.check(fault)
        self.ask("inject", fault)

    def mend(self, kind: str | None = None) -> None:
        """End the radio's and the room's faults of a kind, or all of them."""
        self.ask("mend", kind)

    def carriages_mm(self) -> Array:
        """(tables, axes): each one's true own numbers, then zeros. `floor.users_mm` puts them in the room."""
        return self.ask("carriages_mm")

    def misuses(self) -> list[str]:
        """Each command along an axis that a table lacks, and each time that one wound its cable too far."""
        return self.ask("misuses")

    def truth(self, station: int = 0) -> Array:
        """One record for each frame that has left the station; see `truth_dtype`."""
        return read_truth(self.layout.truth_log(station))

    def ask(self, method: str, *arguments: object) -> Any:
        try:
            return self._child.call(method, *arguments).result(ANSWER_S)
        except (ChildEndedError, TimeoutError) as error:
            raise DeviceError("the twin's process has ended, or does not answer") from error


@contextmanager
def running_twin(rig: RigFile) -> Generator[tuple[RigFile, TwinHandle]]:
    """Gives the rig as if it were hardware, with the twin's ports and endpoint, and a handle on the twin."""
    with tempfile.TemporaryDirectory(prefix="csirig-twin-") as folder:
        twin = TwinHandle(lab_layout(rig, Path(folder)))
        try:
            try:
                ports, endpoints = twin.ask("links")
            except (CsirigError, OSError) as error:
                raise InputError(f"the twin of {rig.path or rig.name} cannot start: {error}") from error
            yield wired_rig(rig, twin.layout, ports, endpoints, twin.ask("tracker_address")), twin
        finally:
            twin.close()


def wired_rig(
    rig: RigFile, layout: Layout, ports: list[str], endpoints: Sequence[str], tracker: str = ""
) -> RigFile:
    """The rig as if it were hardware, on a twin that has just started."""
    tables = tuple(
        entry if true.position_file else entry.model_copy(update={"port": port, "driver": "grbl"})
        for entry, true, port in zip(rig.tables, layout.tables, ports, strict=True)
    )
    stations = tuple(
        link.model_copy(update={"endpoint": endpoint, "driver": "zeromq", "keys": None}) if endpoint else link
        for link, endpoint in zip(rig.stations or [rig.station], endpoints, strict=True)
    )
    links = {"stations": stations} if rig.stations else {"station": stations[0]}
    wired = rig.model_copy(update={"tables": tables, "twin": None, **links})
    if rig.tracker and tracker:
        served = rig.tracker.model_copy(update={"address": tracker, "driver": "vrpn"})
        wired = wired.model_copy(update={"tracker": served})
    for entry, true in zip(tables, layout.tables, strict=True):
        if not (true.position_file or true.spec.start_mm):
            Interlock(wired).mark_zeroed(entry.name)  # a new twin starts there, or beside its switches
    return wired


def with_twin(rig: RigFile, **changes: Any) -> RigFile:
    """The rig as a twin, with these keys of `[twin]` changed."""
    given = rig.twin.model_dump(exclude_unset=True) if rig.twin else {}
    return rig.model_copy(update={"twin": TwinSettings.model_validate(given | changes)})


def rig_text(rig: RigFile) -> str:
    """A rig file with the keys that were given, and paths that hold from any folder."""
    return tomlkit.dumps(rig.model_dump(mode="json", exclude_unset=True, exclude_none=True))


def serve_twin(rig: RigFile, out: Path | None, announce: Callable[[str], None]) -> None:
    """Runs until Ctrl-C or SIGTERM. `announce` and `out` get its rig file."""
    if out and out.exists() and not read_text(out).startswith(HEADING):
        raise InputError(f"{out}: exists, and is not a twin's; give --out another name")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), running_twin(rig) as (wired, twin):
        text = HEADING + rig_text(wired)
        if out:
            write_whole(out, text.encode())
        announce(text)
        raise DeviceError(f"the twin's process ended with status {twin.process.wait()}")


def lab_layout(rig: RigFile, folder: Path) -> Layout:
    settings = rig.twin or TwinSettings()
    if problem := rig.unknown_table(settings.tables):
        raise rig.error("twin.tables", problem)
    for key, entries in ("users", rig.users), ("stations", rig.stations):
        if unknown := sorted(getattr(settings, key).keys() - {entry.name for entry in entries}):
            raise rig.error(f"twin.{key}", f"[[{key}]] has none named {unknown[0]!r}")
    tables = [_lab_table(rig, entry, settings) for entry in rig.tables]
    mounts = _mounts(rig, settings, tables)
    if len({mount.user for mount in mounts}) < len(mounts):
        raise rig.error("twin.tables", "two tables carry the same user; to swap users, give both")
    users = 1 + max(each.user for each in (*mounts, *rig.riders))
    antennas_mm, radios = rig.array.positions_mm().tolist(), _radios(rig, settings)
    if users > MAX_USERS or users * sum(r.count * r.settings.subcarriers for r in radios) > MAX_FRAME_VALUES:
        raise rig.error("twin", f"is limited to {MAX_USERS} users and {MAX_FRAME_VALUES:,} values a capture")
    if settings.room == "traced" and rig.station_moves:
        raise rig.error("twin.room", 'a "traced" room needs a station that stands still')
    if settings.esp32 and rig.stations:
        raise rig.error("twin.esp32", "its boards are one station; write [station] and [array]")
    if problem := settings.esp32 and settings.esp32.misfit(rig.station.carrier_hz, len(antennas_mm)):
        raise rig.error("twin.esp32", problem)
    layout = Layout(
        settings=settings,
        carrier_hz=rig.station.carrier_hz,
        antennas_mm=antennas_mm,
        users=users,
        tables=tables,
        mounts=mounts,
        names=[each.name for each in rig.riders] if tables else rig.bodies,
        radios=radios,
        array_moves=rig.station_moves,
        tracker=_true_tracker(rig, settings),
        bodies=_bodies(rig, settings),
        scratch=folder,
    )
    for index, fault in enumerate(settings.faults):
        try:
            layout.check(fault)
        except ValueError as error:
            raise rig.error(f"twin.faults[{index}]", str(error)) from error
    return layout


def _radios(rig: RigFile, settings: TwinSettings) -> list[LabRadio]:
    """Each station has a clock of its own, unless `[twin.stations]` says otherwise."""
    radios: list[LabRadio] = []
    for index, alone in enumerate(rig.each_station):
        name = rig.stations[index].name if rig.stations else ""
        true = settings.model_dump(include=set(RadioSettings.model_fields))
        true["clock_offset_s"] -= math.copysign(index * CLOCKS_APART_S, settings.clock_offset_s)
        true["clock_drift_ppm"] *= (-0.7) ** index
        true |= settings.stations.get(name, RadioSettings()).model_dump(exclude_unset=True)
        first = radios[-1].antennas[1] if radios else 0
        antennas = first, first + len(alone.array.positions_mm())
        radios.append(radio := LabRadio(name=name, settings=RadioSettings(**true), antennas=antennas))
        key = f"twin.stations.{name}" if name in settings.stations else "twin"
        if radio.settings.bandwidth_hz > rig.station.carrier_hz:
            raise rig.error(f"{key}.bandwidth_hz", "is wider than station.carrier_hz; both are in Hz")
        grouped = sorted(antenna for group in radio.settings.groups_of(radio.count) for antenna in group)
        if grouped and grouped != list(range(radio.count)):
            raise rig.error(
                f"{key}.clock_groups", f"must hold each of the antennas 0 to {radio.count - 1} once"
            )
    return radios


def _mounts(rig: RigFile, settings: TwinSettings, tables: Sequence[LabTable]) -> list[Mount]:
    """Each table's own user, and then `[[users]]`."""
    mounts: list[Mount] = []
    for index, (entry, table) in enumerate(zip(rig.tables, tables, strict=True)):
        true = _true_keys(entry, settings)
        place = (None, entry.user_at_mm) if entry.user_at_mm else (index, (table.stand.arm_mm, 0.0, 0.0))
        mounts.append(Mount(true["user"], *place, true.get("facing_deg"), true["tilt_deg"], true["roll_deg"]))
    for entry in rig.users:
        own = settings.users.get(entry.name, UserTruth())
        true = entry.model_dump() | own.model_dump(exclude_none=True)
        if own.on is not None and (problem := rig.unknown_table([own.on])):
            raise rig.error(f"twin.users.{entry.name}.on", problem)
        if own.position_mm or not true["on"]:
            place = None, true["position_mm"]
        else:
            place = (
                [table.name for table in rig.tables].index(true["on"]),
                true["offset_mm"] or (0.0, 0.0, 0.0),
            )
        mounts.append(Mount(true["user"], *place, true["facing_deg"], true["tilt_deg"], true["roll_deg"]))
    return mounts


def _true_tracker(rig: RigFile, settings: TwinSettings) -> TrackerTruth:
    said = rig.tracker.model_dump(include=set(TrackerTruth.model_fields)) if rig.tracker else {}
    return TrackerTruth.model_validate(said | settings.tracker.model_dump(exclude_none=True))


def _bodies(rig: RigFile, settings: TwinSettings) -> list[Body]:
    bodies = [Body(each.body, each.lever_mm, user=each.user) for each in rig.carried]
    bodies += [Body(table.body, table=index) for index, table in enumerate(rig.tables) if table.body]
    if bodies and not settings.realtime:
        raise rig.error("twin.realtime", "must be true for the tracker to follow a table or a carried user")
    return bodies + ([Body(rig.tracker.walker)] if rig.tracker and rig.tracker.walker else [])


def _true_keys(entry: TableEntry, settings: TwinSettings) -> dict[str, Any]:
    """What the rig file says of a table is true, unless `[twin]` says otherwise."""
    usual = {
        "letters": entry.letters,
        "dialect": "grbl" if set(entry.letters) <= set("XYZ") else "grblhal",
        "z_homes_at": "top" if entry.homing == "switches" else "bottom",
    }
    said = entry.model_dump(exclude={"backlash_mm"}, exclude_none=True)
    if not entry.travel_mm and entry.steps_per_mm:
        said["steps_per_mm"] = entry.pinned_steps
    own = settings.tables.get(entry.name, TableTruth()).model_dump(exclude_unset=True, exclude_none=True)
    return usual | said | settings.table.model_dump(exclude_unset=True) | own


def _lab_table(rig: RigFile, entry: TableEntry, settings: TwinSettings) -> LabTable:
    own, true = settings.tables.get(entry.name, TableTruth()), _true_keys(entry, settings)
    if own.position_file and not (entry.port and own.position_file.is_file()):
        problem = f"needs {own.position_file} to exist, and the table's own port in [[tables]]"
        raise rig.error(f"twin.tables.{entry.name}.position_file", problem)
    try:
        spec = TwinTableSpec.model_validate(
            {key: true[key] for key in true.keys() & TwinTableSpec.model_fields}
        )
    except ValidationError as error:
        raise rig.error(f"twin.tables.{entry.name}", explain(error)) from error
    stand = Stand(**{field.name: true[field.name] for field in fields(Stand) if field.name in true})
    return LabTable(spec=spec, stand=stand, position_file=own.position_file)
