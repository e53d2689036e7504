"""Starting `csirig serve` at boot. A service has no shell, so what this one holds is written down for it."""

import getpass
import os
import shlex
import subprocess
import sys
from importlib import resources
from pathlib import Path
from xml.sax.saxutils import escape

from ...acquisition.monitoring.alerts import channels_file, load_channels, share_with_service
from ...acquisition.queue.jobs import JobQueue
from ...common.home import state_folder
from .access import save_token, token_file, token_for


def prepare_service(host: str, port: int, with_token: bool) -> tuple[list[str], list[str]]:
    """Python's arguments for the service, and notes for the person. Secrets go into private files."""
    JobQueue()  # a state folder that cannot hold the queue is refused now, not at boot
    arguments = ["-m", "csirig.cli", "serve", "--host", host, "--port", str(port)]
    notes: list[str] = []
    if share_with_service():
        notes.append(f"Added the alert URLs from the environment to {channels_file()}, for the service.")
    elif not load_channels().urls:
        notes.append("No alerts are set up; see `csirig alerts set --help`.")
    if token := token_for(host, with_token):
        save_token(token)
        arguments.append("--with-token")
        notes.append(f"The page will ask for the token in {token_file()}.")
    return arguments, notes


def systemd_unit(arguments: list[str], log: Path | None) -> str:
    def quoted(*words: str) -> str:
        return shlex.join(words).replace("%", "%%")

    command = quoted(sys.executable, *arguments, *(["--log", str(log.absolute())] if log else []))
    variables = {"CSIRIG_HOME": state_folder().absolute(), "CSIRIG_SHARED": os.environ.get("CSIRIG_SHARED")}
    environment = quoted(*(f"{name}={value}" for name, value in variables.items() if value))
    return _shipped("systemd/csirig.service").replace(
        "ExecStart=csirig serve", f"ExecStart={command}\nEnvironment={environment}"
    )


def write_windows_task(path: Path, arguments: list[str], log: Path | None) -> str:
    """Gives the next step. A task has no variables of its own, and nowhere to print."""
    home = state_folder().absolute()
    log = log.absolute() if log else home / "serve.log"
    values = {
        "user": "\\".join(filter(None, [os.environ.get("USERDOMAIN"), getpass.getuser()])),
        "python": sys.executable,
        "arguments": subprocess.list2cmdline([*arguments, "--home", str(home), "--log", str(log)]),
        "folder": str(home),
    }
    task = _shipped("windows/csirig-task.xml").format_map({key: escape(text) for key, text in values.items()})
    path.write_text(task.replace('encoding="UTF-8"', 'encoding="UTF-16"'), encoding="utf-16")  # for schtasks
    shared = "\nSet CSIRIG_SHARED for the whole computer: a task does not see this terminal's variables."
    return (
        f'In a terminal opened as administrator, run: schtasks /Create /TN csirig /XML "{path.absolute()}"\n'
        f"The server then starts within a minute, and logs to {log}."
        + (shared if os.environ.get("CSIRIG_SHARED") else "")
    )


def _shipped(name: str) -> str:
    return resources.files("csirig.hardware_configs").joinpath(name).read_text(encoding="utf-8")
