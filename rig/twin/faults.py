"""Things that go wrong on purpose, in the radio, the room or a table."""

import difflib
import math
from typing import Any, Self, cast

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from ...common.arrays import XY
from ...common.settings import Settings, explain
from .boards.faults import TABLE_FAULTS, check_table_fault
from .tracker.spec import TRACKER_FAULTS

MAX_FRAMES_BEHIND = 64
WALKING_MM_S = 1000.0


class _Plain(Settings):
    """A fault with nothing to choose."""


class Late(Settings):
    delay_s: float = Field(default=1.0, ge=0)


class Frozen(Settings):
    fresh_stamps: bool = False


class Stale(Frozen):
    behind: int = Field(default=3, ge=1, le=MAX_FRAMES_BEHIND)


class Leak(Settings):
    level_db: float = Field(default=-20, ge=-100, le=0)


class Restart(Settings):
    announced: bool = True  # by a new boot_id; otherwise only seq and the clock fall


class ClockStep(Settings):
    step_s: float = 1.0


class Clipping(Settings):
    level: float = Field(default=0.4, gt=0, le=1)  # of the frame's largest value
    reported: bool = False  # as `overload`


class Noisy(Settings):
    noise_db: float = Field(default=20, ge=0, le=60)


class OneAntenna(Settings):
    antenna: int = Field(default=0, ge=0)


class Jump(OneAntenna):
    phase_deg: float = 90
    gain_db: float = Field(default=0, ge=-100, le=30)


class LostLock(Settings):
    reported: bool = True  # as `locked = false`


class Walk(Settings):
    path_mm: tuple[XY, ...] = ()  # back and forth; one point stands still; by default across the room
    speed_mm_s: float = Field(default=WALKING_MM_S, gt=0)


class Door(Settings):
    opened: float = Field(default=1, ge=0, le=1)


class Swap(Settings):
    users: tuple[int, int] = (0, 1)


class Knock(Settings):
    by_mm: tuple[float, float, float] = (2, 0, 0)  # in the room


class Backlog(Settings):
    delay_s: float = Field(default=2.0, ge=0, le=60)


class CutLines(Settings):
    share: float = Field(default=0.5, ge=0, le=1)


# The parameters of each kind, and the seconds that it lasts by default. None is one capture.
RADIO_FAULTS: dict[str, tuple[type[Settings], float | None]] = {
    "drop_reply": (_Plain, None),
    "late_reply": (Late, None),
    "repeat_reply": (_Plain, None),
    "error_reply": (_Plain, None),
    "short_frame": (_Plain, None),
    "stale_frames": (Stale, None),
    "frozen_frame": (Frozen, None),
    "frozen_estimate": (_Plain, None),
    "leaked_pilot": (Leak, None),
    "new_phases": (_Plain, 0),
    "hang": (_Plain, 3),
    "restart": (Restart, 0),
    "clock_step": (ClockStep, 0),
    "nan": (OneAntenna, None),
    "empty": (_Plain, None),
    "silent_user": (_Plain, None),
    "clipping": (Clipping, None),
    "low_snr": (Noisy, None),
    "dead_antenna": (OneAntenna, None),
    "jumping_antenna": (Jump, None),
    "lost_lock": (LostLock, None),
    "swapped_users": (Swap, math.inf),
    "knocked_user": (Knock, math.inf),
    "person": (Walk, 10),
    "room_door": (Door, math.inf),
    "backlog": (Backlog, 10),
    "cut_lines": (CutLines, 10),
    "unplug": (_Plain, 2),
    **TRACKER_FAULTS,
}
OF_NO_STATION = {"knocked_user", "person", "room_door", *TRACKER_FAULTS, *TABLE_FAULTS}
ONLY_WITH_ESP32 = {"backlog", "cut_lines", "unplug"}
NOT_WITH_ESP32 = {  # faults of a station's frames, which its lines cannot have
    *("error_reply", "short_frame", "stale_frames", "frozen_frame", "clock_step", "new_phases"),
    *("nan", "lost_lock"),
}


class Fault(BaseModel):
    """Any further key is a parameter of its kind. `duration_s = inf` is for good."""

    model_config = ConfigDict(frozen=True, extra="allow", ser_json_inf_nan="constants", defer_build=True)

    kind: str
    table: str | int = 0  # a name or an index; for table faults, and those of one user
    station: str | None = None  # one of several, by name; else a radio's fault strikes them all
    at_capture: int | None = Field(default=None, ge=0)  # just before this capture, counted from 0
    at_s: float | None = Field(default=None, ge=0)  # since the twin started
    duration_captures: int | None = Field(default=None, ge=1)
    duration_s: float | None = Field(default=None, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _any_case(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        values = {key.lower(): value for key, value in cast(dict[str, Any], given).items()}
        if isinstance(values.get("kind"), str):
            values["kind"] = values["kind"].strip().lower()
        return values

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.at_capture is not None and self.at_s is not None:
            raise ValueError("give at_capture or at_s, not both")
        if self.kind in TABLE_FAULTS:
            if self.duration_captures:
                raise ValueError("a table's fault does not count captures; give duration_s")
            check_table_fault(self.kind, self.table_parameters())
        elif self.kind in RADIO_FAULTS:
            try:
                self.radio_parameters()
            except ValidationError as error:
                raise ValueError(f"{self.kind}: {explain(error)}") from error
        else:
            nearest = difflib.get_close_matches(self.kind, [*RADIO_FAULTS, *TABLE_FAULTS], n=1, cutoff=0)
            raise ValueError(f"unknown kind {self.kind!r}; the nearest known kind is {nearest[0]!r}")
        return self

    def radio_parameters(self) -> Any:
        model, given = RADIO_FAULTS[self.kind][0], self.model_extra or {}
        if given and not model.model_fields:
            raise ValueError(f"unknown key {next(iter(given))!r}; {self.kind} has no parameters")
        return model.model_validate(given)

    def table_parameters(self) -> dict[str, Any]:
        lasting = {} if self.duration_s is None else {"duration_s": self.duration_s}
        return (self.model_extra or {}) | lasting
