"""What happens to a run after its process has gone: it is found killed, or its safety stop is cleared."""

from pathlib import Path

from ...labelling.store.lock import is_held
from ..engine.control import RunStatus, announced_runs, known_runs, read_status, remember_run
from .report import note_release


def newly_killed() -> dict[Path, RunStatus]:
    """The runs that died without ending. Each is given once."""
    killed: dict[Path, RunStatus] = {}
    for entry, folder in announced_runs().items():
        status = read_status(folder)
        # A run that is only frozen, or is just starting, holds its dataset.
        if (status and status.alive) or is_held(folder) or not entry.exists():
            continue
        entry.unlink(missing_ok=True)
        if status and status.state not in ("ended", "failed"):
            killed[folder] = status
    return killed


def note_clearing(rig_name: str, command: str) -> None:
    """Tells the runs that this rig's safety stop ended or refused, so that none asks for `command` again."""
    for run in known_runs():
        if f"`{command}`" in run.refusal:
            remember_run(run.folder, "its rig was in a safety stop, which has been cleared", run.started_ns)
        if (status := read_status(run.folder)) and (status.rig, status.state) == (rig_name, "failed"):
            note_release(run.folder)
