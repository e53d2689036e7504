"""What must survive a restart before anything moves: latched stops, and where carriages were left."""

import hashlib
from pathlib import Path

from pydantic import BaseModel

from ...common.arrays import XY
from ...common.errors import SafetyStopError
from ...common.files import write_whole
from ...common.home import state_folder


class _State(BaseModel):
    latched: str | None = None
    # Only for tables that cannot simply be homed. None: a person has to bring it to (0, 0).
    left_at_mm: dict[str, XY | None] = {}


def _file(rig_name: str) -> Path:
    return state_folder("interlocks") / f"{hashlib.sha256(rig_name.encode()).hexdigest()[:16]}.json"


def _read(rig_name: str) -> _State:
    file = _file(rig_name)
    return _State.model_validate_json(file.read_bytes()) if file.exists() else _State()


def _write(rig_name: str, state: _State) -> None:
    write_whole(_file(rig_name), state.model_dump_json().encode())


def latch(rig_name: str, reason: str) -> None:
    state = _read(rig_name)
    state.latched = state.latched or reason
    _write(rig_name, state)


def latched(rig_name: str) -> str | None:
    return _read(rig_name).latched


def refuse_if_latched(rig_name: str) -> None:
    if reason := latched(rig_name):
        raise SafetyStopError(
            f"rig {rig_name} is stopped: {reason}. Inspect it, then run `csirig clear --rig RIG`"
        )


def clear(rig_name: str) -> str | None:
    """A person has looked at the rig. Gives the reason that was latched."""
    state = _read(rig_name)
    reason, state.latched = state.latched, None
    _write(rig_name, state)
    return reason


def left_at_mm(rig_name: str, table_name: str) -> XY | None:
    return _read(rig_name).left_at_mm.get(table_name, (0, 0))


def leave_at(rig_name: str, table_name: str, position_mm: XY | None) -> None:
    state = _read(rig_name)
    if state.left_at_mm.get(table_name, (0, 0)) != position_mm:
        state.left_at_mm[table_name] = position_mm
        _write(rig_name, state)


def mark_zeroed(rig_name: str, table_name: str) -> None:
    """A person has put the carriage at (0, 0)."""
    leave_at(rig_name, table_name, (0, 0))
