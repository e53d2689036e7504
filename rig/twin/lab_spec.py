"""All that the twin's process is told: the true lab, with nothing left to look up in a rig file."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict

from .boards.faults import TABLE_FAULTS, check_axes
from .boards.spec import TwinTableSpec
from .faults import NOT_WITH_ESP32, OF_NO_STATION, ONLY_WITH_ESP32, Fault, OneAntenna
from .placement import Mount, Stand, TablePlacement
from .settings import RadioSettings, TwinSettings
from .tracker.spec import TRACKER_FAULTS, Body, TrackerTruth


class LabTable(BaseModel):
    model_config = ConfigDict(defer_build=True)

    spec: TwinTableSpec
    stand: Stand
    position_file: Path | None = None


class LabRadio(BaseModel):
    """One station."""

    model_config = ConfigDict(defer_build=True)

    name: str
    settings: RadioSettings
    antennas: tuple[int, int]  # its first, and the one after its last, among all the lab's

    @property
    def count(self) -> int:
        return self.antennas[1] - self.antennas[0]


class Layout(BaseModel):
    model_config = ConfigDict(defer_build=True, ser_json_inf_nan="constants")

    settings: TwinSettings
    carrier_hz: float
    antennas_mm: list[tuple[float, float, float]]
    users: int
    tables: list[LabTable]
    mounts: list[Mount]  # each table's own user, and then the others
    names: list[str]  # of those users, or of the tracker's bodies if there is no table
    radios: list[LabRadio]
    array_moves: bool  # on the first table
    tracker: TrackerTruth
    bodies: list[Body]  # that the tracker follows; with none, there is no tracker
    scratch: Path  # a folder that the twin removes when it ends, since its parent may have been killed

    def truth_log(self, station: int = 0) -> Path:
        first = self.settings.truth_log or self.scratch / "truth"
        return first.with_name(f"{first.name}.{self.radios[station].name}") if station else first

    def floor(self) -> TablePlacement:
        return TablePlacement([table.stand for table in self.tables], self.mounts)

    @property
    def has_poses(self) -> bool:
        """Whether the truth needs more than x and y on each table and a position for each user."""
        return (
            any(table.spec.axis_names != ("x", "y") for table in self.tables)
            or any(mount.facing_deg is not None for mount in self.mounts)
            or self.array_moves
            or self.settings.user_pattern != "isotropic"
        )

    @property
    def moved_users(self) -> list[int]:
        """Those that are recorded at the tables' stops, or else the carried ones."""
        return [each.user for each in self.mounts or self.bodies if each.user is not None]

    def table_index(self, fault: Fault) -> int:
        """A radio's fault may also name one of `[[users]]`, or a carried user by its body."""
        names = self.names[: len(self.tables) or None] if fault.kind in TABLE_FAULTS else self.names
        if fault.table in names:
            return names.index(str(fault.table))
        if isinstance(fault.table, int) and 0 <= fault.table < len(names):
            return fault.table
        raise ValueError(f"no table {fault.table!r}; the rig has {', '.join(names)}")

    def by_station(self, fault: Fault) -> dict[int, Fault]:
        """The stations that have to know of it. With none named, `antenna` counts through them all."""
        if fault.station:
            return {[radio.name for radio in self.radios].index(fault.station): fault}
        if fault.kind in TABLE_FAULTS or fault.kind in TRACKER_FAULTS:
            return {0: fault}
        if not isinstance(given := fault.radio_parameters(), OneAntenna):
            return dict.fromkeys(range(len(self.radios)), fault)
        station = sum(radio.antennas[1] <= given.antenna for radio in self.radios)
        return {
            station: fault.model_copy(update={"antenna": given.antenna - self.radios[station].antennas[0]})
        }

    def check(self, fault: Fault) -> None:
        """Raises ValueError if the fault names something that this lab does not have."""
        table = self.table_index(fault)
        antennas = {radio.name: radio.count for radio in self.radios if radio.name}
        if fault.station is not None and fault.station not in antennas:
            raise ValueError(
                f"no station {fault.station!r}; [[stations]] has {', '.join(antennas) or 'none'}"
            )
        if fault.station and fault.kind in OF_NO_STATION:
            raise ValueError(f"{fault.kind} is no fault of one station; leave out station")
        if fault.kind in (NOT_WITH_ESP32 if self.settings.esp32 else ONLY_WITH_ESP32):
            raise ValueError(
                f"{fault.kind} needs a twin with{'out' * bool(self.settings.esp32)} [twin.esp32]"
            )
        given = fault.model_extra or {}
        if int(given.get("antenna", 0)) >= (
            count := antennas.get(fault.station or "", len(self.antennas_mm))
        ):
            raise ValueError(f"no antenna {given['antenna']}; they are 0 to {count - 1}")
        if fault.kind in TABLE_FAULTS:
            if not self.tables:
                raise ValueError(f"{fault.kind} needs a table")
            check_axes(given, self.tables[table].spec.axis_names)
        names = [body.name for body in self.bodies]
        if fault.kind in TRACKER_FAULTS and not (names and given.get("body") in (None, *names)):
            raise ValueError(f"{fault.kind} needs a body that the rig's tracker follows: {', '.join(names)}")
        if fault.kind == "leaked_pilot" and len(self.moved_users) < 2:
            raise ValueError("leaked_pilot needs a second table, whose pilot leaks")
        if fault.kind == "swapped_users" and not set(fault.radio_parameters().users) <= set(
            range(self.users)
        ):
            raise ValueError(f"users must be two of 0 to {self.users - 1}")
