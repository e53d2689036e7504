"""One SCPI instrument, through VISA. It obeys in silence, and tells of its errors only when asked."""

from collections.abc import Generator
from contextlib import contextmanager, suppress
from typing import Any, cast

import numpy as np

from ...common.arrays import Array
from ...common.errors import DeviceError, InputError


class Instrument:
    """Any failure closes it, so that a late answer is never taken for the next one."""

    def __init__(self, resource: str, visa_library: str, timeout_s: float) -> None:
        self._resource = resource
        self._visa_library, self._timeout_s = visa_library, timeout_s
        self._session: Any = None

    @property
    def is_open(self) -> bool:
        return self._session is not None

    def send(self, command: str) -> str:
        """The answer, if it is a query."""
        with self._closed_on_failure(command) as session:
            if "?" in command:
                return session.query(command).strip()
            session.write(command)
            return ""

    def numbers(self, query: str, count: int | None = None) -> Array:
        with self._closed_on_failure(query) as session:
            values = np.array(session.query(query).split(","), dtype=float)
            if count not in (None, len(values)):
                raise ValueError(f"{len(values)} numbers in place of {count}; was the sweep changed?")
            return values

    def try_query(self, query: str) -> str | None:
        """For a query that it may not know: None, after the timeout, if it gives no answer."""
        self.send("*CLS")
        try:
            return self.send(query).lstrip("+")
        except DeviceError:
            self.send("*CLS")
            return None

    def finish(self, command: str) -> None:
        """Send a command, and see that its `*OPC?` is answered."""
        answer = self.send(command)
        with self._closed_on_failure(command):
            if command.upper().endswith("*OPC?") and answer.lstrip("+") != "1":
                raise ValueError(f"the answer was {answer[:60]!r}")

    def require_no_error(self, after: str, fix: str) -> None:
        answer = self.send("SYST:ERR?")
        with self._closed_on_failure(after):
            if answer.split(",")[0].lstrip("+") != "0":
                raise ValueError(f"it reports {answer[:200]}; {fix}")

    def close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            with suppress(Exception):  # the link may be what failed
                session.close()

    @contextmanager
    def _closed_on_failure(self, doing: str) -> Generator[Any]:
        try:
            self._session = self._session or self._open()
            yield self._session
        except InputError:
            raise
        except Exception as error:  # VISA back ends raise whatever their transport does
            self.close()
            raise DeviceError(f"{self._resource}: {doing}: {error}") from error

    def _open(self) -> Any:
        try:
            import pyvisa
        except ImportError as error:
            raise InputError(
                'this bridge needs PyVISA: in the folder of csirig, run pip install ".[vna]"'
            ) from error
        session = cast(Any, pyvisa.ResourceManager(self._visa_library).open_resource(self._resource))
        session.timeout = self._timeout_s * 1000
        session.read_termination = session.write_termination = "\n"
        with suppress(NotImplementedError, pyvisa.VisaIOError):  # not every transport has a device clear
            session.clear()
        return session
