"""Starting the twin that a rig file describes, in a process of its own."""

import signal
import tempfile
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import tomlkit

from ..common.arrays import Array
from ..common.child_process import ChildEndedError, ChildProcess
from ..common.errors import CsirigError, DeviceError, InputError
from ..common.files import write_whole
from ..common.settings import read_text
from ..rig.twin.boards.spec import TwinTableSpec
from ..rig.twin.faults import Fault
from ..rig.twin.lab_spec import LabTable, Layout
from ..rig.twin.placement import Stand, TablePlacement
from ..rig.twin.settings import TableTruth, TwinSettings
from ..rig.twin.tracker.spec import Body, TrackerTruth
from ..rig.twin.truth import read_truth
from .devices.interlock import Interlock
from .rig_file import RigFile, TableEntry

ANSWER_S = 90.0
EXIT_S = 10.0
HEADING = "# A running twin. These ports and this endpoint last as long as it does.\n"
MAX_USERS = 256
MAX_FRAME_VALUES = 2**24
_ONE_THREAD: dict[str, str] = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"
)


class TwinHandle:
    """What only a test may do to a lab: break it, and know the truth."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.floor = TablePlacement([table.stand for table in layout.tables])
        # Ctrl-C does not reach it, so the tables are still there to be braked.
        self._child = ChildProcess(
            "csirig.rig.twin.process:RunningLab", layout, grace_s=EXIT_S, environment=_ONE_THREAD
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
        """(tables, 2): where they really are now. `floor.users_mm` puts them in the room."""
        return self.ask("carriages_mm")

    def truth(self) -> Array:
        """One record for each frame that has left the station; see `truth_dtype`."""
        return read_truth(self.layout.truth_log)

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
                ports, endpoint = twin.ask("links")
            except (CsirigError, OSError) as error:
                raise InputError(f"the twin of {rig.path or rig.name} cannot start: {error}") from error
            yield wired_rig(rig, twin.layout, ports, endpoint, twin.ask("tracker_address")), twin
        finally:
            twin.close()


def wired_rig(rig: RigFile, layout: Layout, ports: list[str], endpoint: str, tracker: str = "") -> RigFile:
    """The rig as if it were hardware, on a twin that has just started."""
    tables = tuple(
        entry if true.position_file else entry.model_copy(update={"port": port, "driver": "grbl"})
        for entry, true, port in zip(rig.tables, layout.tables, ports, strict=True)
    )
    own = {"endpoint": endpoint, "driver": "zeromq", "keys": None}
    station = rig.station.model_copy(update=own) if endpoint else rig.station
    wired = rig.model_copy(update={"tables": tables, "station": station, "twin": None})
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
    tables = [_lab_table(rig, entry, settings) for entry in rig.tables]
    if len({table.user for table in tables}) < len(tables):
        raise rig.error("twin.tables", "two tables carry the same user; to swap users, give both")
    users = 1 + max(table.user for table in (*tables, *rig.riders))
    antennas_mm = rig.array.positions_mm().tolist()
    if users > MAX_USERS or users * len(antennas_mm) * settings.subcarriers > MAX_FRAME_VALUES:
        raise rig.error("twin", f"is limited to {MAX_USERS} users and {MAX_FRAME_VALUES:,} values a capture")
    if settings.bandwidth_hz > rig.station.carrier_hz:
        raise rig.error("twin.bandwidth_hz", "is wider than station.carrier_hz; both are in Hz")
    grouped = sorted(antenna for group in settings.groups_of(len(antennas_mm)) for antenna in group)
    if grouped and grouped != list(range(len(antennas_mm))):
        raise rig.error(
            "twin.clock_groups", f"must hold each of the antennas 0 to {len(antennas_mm) - 1} once"
        )
    if problem := settings.esp32 and settings.esp32.misfit(rig.station.carrier_hz, len(antennas_mm)):
        raise rig.error("twin.esp32", problem)
    layout = Layout(
        settings=settings,
        carrier_hz=rig.station.carrier_hz,
        antennas_mm=antennas_mm,
        users=users,
        tables=tables,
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


def _true_tracker(rig: RigFile, settings: TwinSettings) -> TrackerTruth:
    said = rig.tracker.model_dump(include=set(TrackerTruth.model_fields)) if rig.tracker else {}
    return TrackerTruth.model_validate(said | settings.tracker.model_dump(exclude_none=True))


def _bodies(rig: RigFile, settings: TwinSettings) -> list[Body]:
    bodies = [Body(each.body, each.lever_mm, user=each.user) for each in rig.carried]
    bodies += [Body(table.body, table=index) for index, table in enumerate(rig.tables) if table.body]
    if bodies and not settings.realtime:
        raise rig.error("twin.realtime", "must be true for the tracker to follow a table or a carried user")
    return bodies + ([Body(rig.tracker.walker)] if rig.tracker and rig.tracker.walker else [])


def _lab_table(rig: RigFile, entry: TableEntry, settings: TwinSettings) -> LabTable:
    """What the rig file says of a table is true, unless `[twin]` says otherwise."""
    own = settings.tables.get(entry.name, TableTruth())
    said = entry.model_dump(exclude={"backlash_mm"}, exclude_none=True)
    true = (
        said
        | settings.table.model_dump(exclude_unset=True)
        | own.model_dump(exclude_unset=True, exclude_none=True)
    )
    if own.position_file and not (entry.port and own.position_file.is_file()):
        problem = f"needs {own.position_file} to exist, and the table's own port in [[tables]]"
        raise rig.error(f"twin.tables.{entry.name}.position_file", problem)
    return LabTable(
        spec=TwinTableSpec.model_validate(
            {key: true[key] for key in true.keys() & TwinTableSpec.model_fields}
        ),
        stand=Stand(**{field.name: true[field.name] for field in fields(Stand)}),
        user=true["user"],
        position_file=own.position_file,
    )
