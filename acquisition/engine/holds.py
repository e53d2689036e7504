"""Someone who stops or pauses a run may then walk among the tables, so no queued job may follow it.

The order is written to disk before the run hears of it. It therefore outlives the run, the server and a power
cut, whichever ends first. Only a person's `resume`, or the queue once it has held its jobs, removes it.
"""

from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from ...common.files import write_whole

Order = Literal["stop", "pause"]
_ORDERS: tuple[Order, ...] = ("stop", "pause")


class Hold(NamedTuple):
    order: Order
    pid: int  # of the run that it was given to; 0 if none was recording


def _file(folder: Path, order: str) -> Path:
    return folder / "live" / f"person-{order}"


def note_request(folder: Path, request: str, pid: int) -> None:
    """For every request of a person's."""
    if request == "resume":
        _file(folder, "pause").unlink(missing_ok=True)
    elif request in _ORDERS:
        (folder / "live").mkdir(exist_ok=True)
        write_whole(_file(folder, request), str(pid).encode())


def read_hold(folder: Path) -> Hold | None:
    for order in _ORDERS:
        if _file(folder, order).exists():
            with suppress(OSError, ValueError):
                return Hold(order, int(_file(folder, order).read_bytes()))
            return Hold(order, 0) if _file(folder, order).exists() else None
    return None


def clear_hold(folder: Path) -> None:
    for order in _ORDERS:
        _file(folder, order).unlink(missing_ok=True)
