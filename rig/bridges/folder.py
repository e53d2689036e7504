"""A testbed that measures when told to over TCP, and saves each capture as a file.

A file says nothing of when it was measured. So it counts only if it appears after our trigger, while no
earlier trigger is unanswered, and it is taken out of the folder at once.
"""

import fnmatch
import os
import select
import socket
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from ...common import clock
from ...common.arrays import Array
from ...common.errors import DeviceError, InputError
from ...common.spreadsheet import read_sheet
from ..radio import StationFacts
from ..station.protocol import MAX_CSI_BYTES, Measurement
from .csi_files import FileLayout, UnreadableError, read_capture
from .options import BridgeOptions

TAKEN = "taken"
_POLL_S = 0.002
_ZERO_END_QUIET_S = 1.0
_SUFFIXES = (".npy", ".mat", ".bin", ".raw", ".dat")

_Listing = dict[str, tuple[int, int]]  # name: size, time of change


class FolderOptions(BridgeOptions, FileLayout):
    folder: Path
    trigger: str
    message: str = r"capture {id}\n"
    keep_open: bool = False
    pattern: str | None = None
    quiet_s: float = Field(default=0.05, ge=0)
    delete: bool = False
    carrier_hz: float | None = Field(default=None, ge=1e6)
    bandwidth_hz: float | None = Field(default=None, ge=1e3)
    frequencies: Path | None = None

    @field_validator("trigger")
    @classmethod
    def _host_and_port(cls, given: str) -> str:
        host, _, port = (given := given.removeprefix("tcp://")).rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 65536):
            raise ValueError(f"write HOST:PORT, not {given!r}")
        return given

    @field_validator("message")
    @classmethod
    def _escapes_are_whole(cls, given: str) -> str:
        _unescaped(given)
        return given

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not self.frequencies and not (self.carrier_hz and self.bandwidth_hz):
            raise ValueError("give --carrier-hz and --bandwidth-hz, or --frequencies")
        if "{id}" in (self.pattern or "") and "{id}" not in self.message:
            raise ValueError("--pattern has {id}, so --message must tell the testbed the {id}")
        if self.quiet_s >= self.timeout_s:
            raise ValueError("--timeout-s must be longer than --quiet-s")
        return self


def _unescaped(text: str) -> bytes:
    return text.encode().decode("unicode_escape").encode("latin-1")


def _frequencies_hz(options: FolderOptions) -> Array:
    count = options.subcarriers
    if options.frequencies is None:
        steps = (np.arange(count) - (count - 1) / 2) / count
        return (options.carrier_hz or 0) + steps[None] * (options.bandwidth_hz or 0)
    listed = read_sheet(options.frequencies, ["frequency_hz"], aliases={"frequency_hz": ["frequencies_hz"]})
    values = listed.numbers("frequency_hz")
    if len(values) not in (count, count * options.users):
        raise InputError(
            f"{options.frequencies}: {len(values)} frequencies; list {count}, or as many for each user"
        )
    return values.reshape(-1, count)


class Trigger:
    def __init__(self, options: FolderOptions) -> None:
        self._options = options
        self._socket: socket.socket | None = None

    @contextmanager
    def sent(self, number: int) -> Generator[None]:
        """The connection lasts the whole capture: closing it with an answer unread could lose the trigger."""
        options = self._options
        try:
            try:
                connection = self._connected()
                connection.sendall(_unescaped(options.message.replace("{id}", str(number))))
                if not options.keep_open:
                    connection.shutdown(socket.SHUT_WR)
            except OSError as error:
                self.close()
                raise DeviceError(
                    f"cannot trigger {options.trigger} ({error}); is the testbed listening there?"
                ) from error
            yield
        finally:
            if not options.keep_open:
                self.close()

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None

    def _connected(self) -> socket.socket:
        while self._socket and select.select([self._socket], [], [], 0)[0]:
            if not self._socket.recv(65536):  # its answers mean nothing to us; an end means it has closed
                self.close()
        if self._socket is None:
            host, _, port = self._options.trigger.rpartition(":")
            self._socket = socket.create_connection((host.strip("[]"), int(port)), self._options.timeout_s)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self._socket


@dataclass
class _Unanswered:
    """Triggers have gone unanswered, so a file may be late and belong to one of them."""

    files_owed: int = 0
    since_s: float = 0.0  # the oldest of those triggers
    idle_at_s: float | None = None  # set once a file has come since the last trigger

    def triggered(self) -> None:
        if not self.files_owed:
            self.since_s = clock.monotonic()
        self.files_owed += 1
        self.idle_at_s = None

    def answered(self, timeout_s: float) -> None:
        """A slow testbed may take as long again over its next file."""
        now_s = clock.monotonic()
        self.files_owed = max(self.files_owed - 1, 0)
        self.idle_at_s = now_s + timeout_s + min(now_s - self.since_s, 10 * timeout_s)


class FolderSource:
    def __init__(self, options: FolderOptions) -> None:
        if not options.folder.is_dir():
            raise InputError(f"{options.folder}: no such folder; give the one that the testbed writes into")
        self._options = options
        self._facts = StationFacts(
            options.users,
            options.antennas,
            _frequencies_hz(options),
            settings={"bridge": "folder", "axes": list(options.axes)},
            **options.radio_facts(options.antennas),
        )
        self._trigger = Trigger(options)
        self._number = clock.time_ns() // 10**6  # new after a restart, and exact as a double
        self._files_are_numbered = "{id}" in (options.pattern or "")
        self._old: _Listing | None = None
        self._unanswered = _Unanswered()

    def describe(self) -> StationFacts:
        return self._facts

    def clock(self) -> int:
        return clock.monotonic_ns()

    def close(self) -> None:
        self._trigger.close()

    def capture(self, context: dict[str, Any]) -> Measurement:
        if self._old is None:
            self._old = self._listing()
        if not self._files_are_numbered:
            self._clear_strays()
        began_ns = self.clock()
        return Measurement(self._measure(), began_ns)

    def _measure(self) -> Array:
        self._number += 1
        with self._trigger.sent(self._number):
            self._unanswered.triggered()
            raw = self._await_file()
        self._unanswered.answered(self._options.timeout_s)
        return raw

    def _clear_strays(self) -> None:
        """Return only when the next file must be the answer to the next trigger."""
        if not self._unanswered.files_owed and (strays := self._new_files()):
            self._old = self._listing()
            raise DeviceError(
                f"{next(iter(strays))} appeared with no trigger, so new files cannot be trusted. "
                "The testbed must write one file a trigger; --pattern can exclude others"
            )
        while self._unanswered.files_owed:
            if self._new_files():
                self._await_file(late=True)
                self._unanswered.answered(self._options.timeout_s)
            elif self._unanswered.idle_at_s is None:
                self._measure()  # shows that it works again; the file may be the late one
            elif clock.monotonic() > self._unanswered.idle_at_s:
                self._unanswered = _Unanswered()  # it has fallen idle, so the other triggers were lost
            else:
                clock.sleep(_POLL_S)

    def _await_file(self, *, late: bool = False) -> Array:
        options = self._options
        deadline_s = clock.monotonic() + options.timeout_s
        seen, since_s, problem = _Listing(), 0.0, "no new file; check --pattern, --message and --timeout-s"
        while (now_s := clock.monotonic()) < deadline_s:
            if (new := self._new_files()) != seen:
                seen, since_s, problem = new, now_s, f"{', '.join(new)} is still being written"
            elif len(new) > 1 and self._unanswered.files_owed < len(new) and not late:
                problem = f"one trigger gave {', '.join(sorted(new)[:4])}; choose with --pattern"
            elif new and now_s - since_s >= options.quiet_s:
                name = min(new, key=lambda name: new[name][1])
                try:
                    return self._take(name, new[name], now_s - since_s)
                except (UnreadableError, OSError) as error:
                    problem = f"{name}: {error}"
                    clock.sleep(options.quiet_s)
            clock.sleep(_POLL_S)
        if seen:  # the trigger was answered, badly
            self._old = self._listing()
            self._unanswered.answered(self._options.timeout_s)
        raise DeviceError(f"{options.folder}, after {options.timeout_s:g} s: {problem}")

    def _take(self, name: str, state: tuple[int, int], quiet_for_s: float) -> Array:
        path = self._options.folder / name
        if state[0] > 2 * MAX_CSI_BYTES:
            raise UnreadableError(f"larger than the limit of {2 * MAX_CSI_BYTES >> 20} MiB")
        content = path.read_bytes()
        raw = read_capture(content, path.suffix, self._options)
        # A writer that sets the file's size first leaves zeros where it has not been yet.
        unfilled = not any(content[-64:]) and quiet_for_s < min(
            _ZERO_END_QUIET_S, self._options.timeout_s / 2
        )
        if unfilled or _state(path.stat()) != state:
            raise UnreadableError("still being written")
        if self._options.delete:
            path.unlink()
        else:
            (path.parent / TAKEN).mkdir(exist_ok=True)
            path.replace(path.parent / TAKEN / f"{clock.time_ns()}-{name}")
        return raw

    def _new_files(self) -> _Listing:
        return {
            name: state for name, state in self._listing().items() if (self._old or {}).get(name) != state
        }

    def _listing(self) -> _Listing:
        pattern = self._options.pattern
        names = os.listdir(self._options.folder)  # noqa: PTH208 (a Path for each file is ten times slower)
        if pattern:
            names = fnmatch.filter(names, pattern.replace("{id}", str(self._number)))
        else:
            names = [name for name in names if name.lower().endswith(_SUFFIXES)]
        listing = _Listing()
        for name in names:
            if not name.startswith((".", "~")) and name != TAKEN:
                try:
                    listing[name] = _state((self._options.folder / name).stat())
                except FileNotFoundError:  # renamed by its writer just now
                    continue
        return listing


def _state(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
