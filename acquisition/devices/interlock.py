"""What must be known before anything moves: a latched safety stop, and where each carriage was left.

Both outlive the process, and belong to the rig and not to an account. Each table has a record in the shared
folder. Systems clear out that folder after some weeks of disuse. A position is then unknown, which is safe,
but a latch must not lapse, so the account that met it keeps a copy.
"""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from ...common import clock
from ...common.arrays import Place
from ...common.errors import SafetyStopError
from ...common.files import write_whole
from ...common.home import state_folder
from ..rig_file import RigFile, TableEntry
from ..zones import Corners
from .shared_state import device_of, file_stem, lasting_port, shared_folder, write_shared


class Whereabouts(BaseModel, frozen=True):
    """In the table's own numbers, since the next command may have another rig file."""

    at_mm: Place | None = None  # None while a command drives it, and so after a crash
    home_clear_of: tuple[Corners, ...] = ()  # zones that homing cannot reach from wherever it is


class _TableRecord(BaseModel):
    port: str = ""
    revision: int = 0
    latched: str | None = None
    cleared: str | None = None  # the last latch that a person released
    whereabouts: Whereabouts = Whereabouts()


class _AccountRecord(BaseModel):
    latched: str | None = None
    rig_file: Path | None = None


class Interlock:
    def __init__(self, rig: RigFile) -> None:
        self.rig = rig
        self._ports = {table.name: "" if rig.twin else lasting_port(table.port) for table in rig.tables}
        self._written: dict[str, Whereabouts] = {}

    def command(self, verb: str) -> str:
        """A command on this rig, as a person can paste it in any folder."""
        path = str(self.rig.path.absolute() if self.rig.path else "RIG")
        return f"csirig {verb} --rig " + (f'"{path}"' if " " in path else path)

    def latch(self, reason: str) -> None:
        reason = self.latched() or reason
        record = _AccountRecord(latched=reason, rig_file=self.rig.path and self.rig.path.absolute())
        write_whole(_account_file(self.rig.name), record.model_dump_json().encode())
        for table in self.rig.tables:
            self._update(table, latched=reason)

    def latched(self) -> str | None:
        records = [self._read(table) for table in self.rig.tables]
        own = _account_record(self.rig.name).latched
        if any(record.cleared == own for record in records):
            own = None
        return next((record.latched for record in records if record.latched), own)

    def refuse_if_latched(self) -> None:
        if reason := self.latched():
            raise SafetyStopError(
                f"rig {self.rig.name} is stopped: {reason}. Inspect it, then run `{self.command('clear')}`"
            )

    def clear(self) -> str | None:
        """A person has looked at the rig. Gives the reason that was latched."""
        reason = self.latched()
        _account_file(self.rig.name).unlink(missing_ok=True)
        for table in self.rig.tables:
            if own := self._read(table).latched:
                self._update(table, latched=None, cleared=own)
        return reason

    def whereabouts(self, table_name: str) -> Whereabouts:
        table = self.rig.table_named(table_name)
        left = self._read(table).whereabouts
        # A rig file with other axes says nothing of where this one's are.
        return Whereabouts() if left.at_mm and len(left.at_mm) != len(table.axes) else left

    def note(self, table_name: str, whereabouts: Whereabouts) -> None:
        if self._written.get(table_name) != whereabouts:  # it is called before every move
            self._update(self.rig.table_named(table_name), whereabouts=whereabouts)
            self._written[table_name] = whereabouts

    def mark_zeroed(self, table_name: str) -> None:
        """A person has put the carriage at 0 on every axis."""
        self.note(table_name, Whereabouts(at_mm=(0,) * len(self.rig.table_named(table_name).axes)))

    def _files(self, table: TableEntry) -> list[Path]:
        """Under the port's name, which lasts, and under its device, which other names lead to."""
        if self.rig.twin:  # nobody else can reach it
            return [state_folder("interlocks") / f"twin-{file_stem(f'{self.rig.name} {table.name}')}.json"]
        port = self._ports[table.name]
        names = {device_of(port)} if port.startswith("/dev/pts/") else {port, device_of(port)}
        return [shared_folder() / f"{file_stem(name)}.json" for name in sorted(names)]

    def _read(self, table: TableEntry) -> _TableRecord:
        port = self._ports[table.name]
        records = [_load(file, port) for file in self._files(table) if file.exists()]
        # After a restart, /dev/ttyUSB0 may be another table's.
        own = [
            record for record in records if record.port == port or device_of(record.port) == device_of(port)
        ]
        return max(own, key=lambda record: record.revision, default=_TableRecord())

    def _update(self, table: TableEntry, **changes: object) -> None:
        record = self._read(table)
        stamp = {"port": self._ports[table.name], "revision": max(record.revision + 1, clock.time_ns())}
        for file in self._files(table):
            write_shared(file, record.model_copy(update=changes | stamp).model_dump_json().encode())


def _load(file: Path, port: str) -> _TableRecord:
    try:
        return _TableRecord.model_validate_json(file.read_bytes())
    except ValidationError:
        return _TableRecord(
            port=port, latched=f"its record {file} is damaged, and may have held a safety stop"
        )


def _account_file(rig_name: str) -> Path:
    return state_folder("interlocks") / f"{file_stem(rig_name)}.json"


def _account_record(rig_name: str) -> _AccountRecord:
    file = _account_file(rig_name)
    return _AccountRecord.model_validate_json(file.read_bytes()) if file.exists() else _AccountRecord()


def latched_rig_file(rig_name: str) -> Path | None:
    """The file of the rig of this name, if this account has met a safety stop on it."""
    return _account_record(rig_name).rig_file
