"""A station made of a SCPI network analyser and, for several antennas or users, a switch."""

import itertools
import time
from collections.abc import Generator
from contextlib import contextmanager, suppress
from typing import Any, Self, cast

import numpy as np
from pydantic import Field, model_validator

from ...common import clock
from ...common.arrays import Array
from ...common.errors import DeviceError, InputError
from ...common.settings import Settings, load_settings
from ..radio import StationFacts
from ..station.protocol import Measurement
from .options import BridgeOptions


class Dialect(Settings):
    """The commands in which analysers differ."""

    setup: tuple[str, ...]  # select `{parameter}`, and sweep only when told to
    sweep: str  # a query that is answered when one new sweep has ended
    data: str  # real, imaginary, real, ...
    frequencies: str


DIALECTS = {
    "pna": Dialect(
        setup=("CALC1:PAR:MNUM 1", "CALC1:PAR:MOD:EXT '{parameter}'", "TRIG:SOUR IMM", "INIT:CONT OFF"),
        sweep="INIT1:IMM;*OPC?",
        data="CALC1:DATA? SDATA",
        frequencies="CALC1:X?",
    ),
    "ena": Dialect(
        setup=("CALC1:PAR1:DEF {parameter}", "CALC1:PAR1:SEL", "TRIG:SOUR BUS", "INIT1:CONT ON"),
        sweep="TRIG:SING;*OPC?",
        data="CALC1:DATA:SDAT?",
        frequencies="SENS1:FREQ:DATA?",
    ),
    "znb": Dialect(
        setup=("CALC1:PAR:SDEF 'csirig','{parameter}'", "TRIG1:SOUR IMM", "INIT1:CONT OFF"),
        sweep="INIT1:IMM;*OPC?",
        data="CALC1:DATA? SDATA",
        frequencies="CALC1:DATA:STIM?",
    ),
}
_SWEEP_COMMANDS = {
    "start_hz": "SENS1:FREQ:STAR",
    "stop_hz": "SENS1:FREQ:STOP",
    "points": "SENS1:SWE:POIN",
    "if_bandwidth_hz": "SENS1:BAND",
    "power_dbm": "SOUR1:POW",
}


class VnaOptions(BridgeOptions):
    resource: str
    visa_library: str = ""
    dialect: str = "pna"
    parameter: str = Field(default="S21", pattern=r"^\w+$")
    start_hz: float | None = Field(default=None, ge=1e5)
    stop_hz: float | None = Field(default=None, ge=1e5)
    points: int | None = Field(default=None, ge=1, le=200_001)
    if_bandwidth_hz: float | None = Field(default=None, gt=0)
    power_dbm: float | None = None
    users: int = Field(default=1, ge=1, le=32)
    antennas: int = Field(default=1, ge=1, le=1024)
    switch: str | None = None
    select: str = "ROUT:CLOS (@{antenna});*OPC?"
    first_port: int = 1
    switch_settle_s: float = Field(default=0.02, ge=0, le=10)

    @model_validator(mode="after")
    def _every_path_can_be_selected(self) -> Self:
        if self.users * self.antennas > 1 and not self.switch:
            raise ValueError("several antennas or users need --switch")
        try:
            commands = set(self.switch_commands())
        except (KeyError, IndexError, ValueError, AttributeError) as error:
            raise ValueError(
                f"--select may hold only {{user}}, {{antenna}} and {{path}} ({error})"
            ) from error
        if len(commands) < self.users * self.antennas:
            raise ValueError("--select must differ for each path: put {user} and {antenna}, or {path}, in it")
        return self

    def switch_commands(self) -> list[str]:
        paths = enumerate(itertools.product(range(self.users), range(self.antennas)))
        first = self.first_port
        return [
            self.select.format(path=first + path, user=first + user, antenna=first + antenna)
            for path, (user, antenna) in paths
        ]


class Instrument:
    """Any failure closes it, so that a late answer is never taken for the next one."""

    def __init__(self, resource: str, options: VnaOptions) -> None:
        self._resource = resource
        self._options = options
        self._session: Any = None

    @property
    def is_open(self) -> bool:
        return self._session is not None

    def send(self, command: str) -> str:
        """The answer, if it is a query."""
        with self._guarded(command) as session:
            if "?" in command:
                return session.query(command).strip()
            session.write(command)
            return ""

    def numbers(self, query: str, count: int | None = None) -> Array:
        with self._guarded(query) as session:
            values = np.array(session.query(query).split(","), dtype=float)
            if count not in (None, len(values)):
                raise ValueError(f"{len(values)} numbers in place of {count}; was the sweep changed?")
            return values

    def finish(self, command: str) -> None:
        """Send a command, and see that its `*OPC?` is answered."""
        answer = self.send(command)
        with self._guarded(command):
            if command.upper().endswith("*OPC?") and answer.lstrip("+") != "1":
                raise ValueError(f"the answer was {answer[:60]!r}")

    def require_no_error(self, after: str) -> None:
        answer = self.send("SYST:ERR?")
        with self._guarded(after):
            if answer.split(",")[0].lstrip("+") != "0":
                raise ValueError(f"it reports {answer[:200]}; check --dialect and the sweep's options")

    def close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            with suppress(Exception):  # the link may be what failed
                session.close()

    @contextmanager
    def _guarded(self, doing: str) -> Generator[Any]:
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
            raise InputError("this bridge needs PyVISA: pip install 'csirig[vna]'") from error
        session = cast(Any, pyvisa.ResourceManager(self._options.visa_library).open_resource(self._resource))
        session.timeout = self._options.timeout_s * 1000
        session.read_termination = session.write_termination = "\n"
        with suppress(NotImplementedError, pyvisa.VisaIOError):  # not every transport has a device clear
            session.clear()
        return session


class VnaSource:
    def __init__(self, options: VnaOptions) -> None:
        self._options = options
        self._dialect = _find_dialect(options.dialect)
        self._analyser = Instrument(options.resource, options)
        self._switch = Instrument(options.switch, options) if options.switch else None
        if options.switch == options.resource:  # a test set that the analyser drives
            self._switch = self._analyser
        self._restarts = 0
        self._set_up()
        began_ns = self.clock()
        self._sweep_all()
        self._capture_ns = self.clock() - began_ns

    def describe(self) -> StationFacts:
        options = self._options
        return StationFacts(
            options.users,
            options.antennas,
            self._frequencies_hz[None],
            capture_ns=self._capture_ns,
            settings={"bridge": "vna", "parameter": options.parameter, **self._settings},
            **options.radio_facts(options.antennas),
        )

    def clock(self) -> int:
        return time.perf_counter_ns()

    def close(self) -> None:
        self._analyser.close()
        if self._switch:
            self._switch.close()

    def capture(self, context: dict[str, Any]) -> Measurement:
        if not self._analyser.is_open:  # it may have been switched off and on
            self._restarts += 1
            self._set_up()
        began_ns = self.clock()
        raw = self._sweep_all()
        return Measurement(raw, began_ns, radio_restarts=self._restarts)

    def _set_up(self) -> None:
        """No preset, which would discard the calibration. Averaging would mix in the last position."""
        analyser, options = self._analyser, self._options
        analyser.send("*CLS")
        self._settings: dict[str, Any] = {"analyser": analyser.send("*IDN?")}
        given = {command: getattr(options, key) for key, command in _SWEEP_COMMANDS.items()}
        for command in (
            *(command.replace("{parameter}", options.parameter) for command in self._dialect.setup),
            "SENS1:AVER OFF",
            "FORM:DATA ASC",
            *(f"{command} {value}" for command, value in given.items() if value is not None),
        ):
            analyser.send(command)
            analyser.require_no_error(command)
        for key, command in _SWEEP_COMMANDS.items():
            self._settings[key] = float(analyser.numbers(f"{command}?", 1)[0])
        analyser.finish(self._dialect.sweep)  # until it has swept, some give the old sweep's frequencies
        self._frequencies_hz = analyser.numbers(self._dialect.frequencies, int(self._settings["points"]))

    def _sweep_all(self) -> Array:
        options, analyser = self._options, self._analyser
        sweeps: list[Array] = []
        for command in options.switch_commands():
            if self._switch:
                self._switch.finish(command)
                clock.sleep(options.switch_settle_s)
            analyser.finish(self._dialect.sweep)
            sweeps.append(analyser.numbers(self._dialect.data, 2 * len(self._frequencies_hz)))
        analyser.require_no_error("a sweep")
        if not np.array_equal(analyser.numbers(self._dialect.frequencies), self._frequencies_hz):
            analyser.close()
            raise DeviceError(f"{options.resource}: somebody has changed the sweep's frequencies")
        return np.array(sweeps, np.float32).reshape(options.users, options.antennas, -1, 2)


def _find_dialect(name: str) -> Dialect:
    if name.lower() in DIALECTS:
        return DIALECTS[name.lower()]
    if not name.endswith(".toml"):
        raise InputError(f"--dialect: give {', '.join(DIALECTS)} or a .toml file, not {name!r}")
    return load_settings(Dialect, name)
