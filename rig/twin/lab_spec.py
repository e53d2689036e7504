"""All that the twin's process is told: the true lab, with nothing left to look up in a rig file."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict

from .boards.faults import TABLE_FAULTS
from .boards.spec import TwinTableSpec
from .faults import NOT_WITH_ESP32, ONLY_WITH_ESP32, Fault
from .placement import Stand
from .settings import TwinSettings
from .tracker.spec import TRACKER_FAULTS, Body, TrackerTruth


class LabTable(BaseModel):
    model_config = ConfigDict(defer_build=True)

    spec: TwinTableSpec
    stand: Stand
    user: int
    position_file: Path | None = None


class Layout(BaseModel):
    model_config = ConfigDict(defer_build=True, ser_json_inf_nan="constants")

    settings: TwinSettings
    carrier_hz: float
    antennas_mm: list[tuple[float, float, float]]
    users: int
    tables: list[LabTable]
    tracker: TrackerTruth
    bodies: list[Body]  # that the tracker follows; with none, there is no tracker
    scratch: Path  # a folder that the twin removes when it ends, since its parent may have been killed

    @property
    def truth_log(self) -> Path:
        return self.settings.truth_log or self.scratch / "truth"

    @property
    def moved_users(self) -> list[int]:
        """Those on tables, or else the carried ones."""
        return [each.user for each in self.tables or self.bodies if each.user is not None]

    def table_index(self, fault: Fault) -> int:
        """With no table, a fault names a carried user by its body."""
        names = [table.spec.name for table in self.tables] or [body.name for body in self.bodies]
        if fault.table in names:
            return names.index(str(fault.table))
        if isinstance(fault.table, int) and 0 <= fault.table < len(names):
            return fault.table
        raise ValueError(f"no table {fault.table!r}; the rig has {', '.join(names)}")

    def check(self, fault: Fault) -> None:
        """Raises ValueError if the fault names something that this lab does not have."""
        self.table_index(fault)
        if fault.kind in (NOT_WITH_ESP32 if self.settings.esp32 else ONLY_WITH_ESP32):
            raise ValueError(
                f"{fault.kind} needs a twin with{'out' * bool(self.settings.esp32)} [twin.esp32]"
            )
        given = fault.model_extra or {}
        if int(given.get("antenna", 0)) >= len(self.antennas_mm):
            raise ValueError(f"no antenna {given['antenna']}; they are 0 to {len(self.antennas_mm) - 1}")
        if fault.kind in TABLE_FAULTS and not self.tables:
            raise ValueError(f"{fault.kind} needs a table")
        names = [body.name for body in self.bodies]
        if fault.kind in TRACKER_FAULTS and not (names and given.get("body") in (None, *names)):
            raise ValueError(f"{fault.kind} needs a body that the rig's tracker follows: {', '.join(names)}")
        if fault.kind == "leaked_pilot" and len(self.moved_users) < 2:
            raise ValueError("leaked_pilot needs a second table, whose pilot leaks")
        if fault.kind == "swapped_users" and not set(fault.radio_parameters().users) <= set(
            range(self.users)
        ):
            raise ValueError(f"users must be two of 0 to {self.users - 1}")
