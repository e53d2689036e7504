"""A station made of a SCPI network analyser and, for several antennas or users, a switch."""

import itertools
import logging
from typing import Any, NoReturn, Self

import numpy as np
from pydantic import Field, model_validator

from ...common import clock
from ...common.arrays import Array
from ...common.errors import DeviceError, InputError
from ...common.settings import Settings, load_settings
from ..radio import StationFacts
from ..station.protocol import Measurement, as_pairs
from .antenna_switch import AntennaSwitch, refuse_equal_paths
from .options import BridgeOptions
from .scpi import Instrument

_log = logging.getLogger(__name__)


class Dialect(Settings):
    """The commands in which analysers differ."""

    setup: tuple[str, ...]  # select `{parameter}`, and sweep only when told to
    sweep: str  # a query that is answered when one new sweep has ended
    data: str  # real, imaginary, real, ...
    frequencies: str
    correction: str = ""  # a query that gives 1 if a calibration is applied


DIALECTS = {
    "pna": Dialect(
        # INIT1:IMM would sweep channel 1 only now and then, while another channel is left running.
        setup=("CALC1:PAR:MNUM 1", "CALC1:PAR:MOD:EXT '{parameter}'", "SYST:CHAN:HOLD", "TRIG:SOUR IMM"),
        sweep="SENS1:SWE:MODE SING;*OPC?",
        data="CALC1:DATA? SDATA",
        frequencies="CALC1:X?",
        correction="SENS1:CORR:STAT?",
    ),
    "ena": Dialect(
        setup=("CALC1:PAR1:DEF {parameter}", "CALC1:PAR1:SEL", "TRIG:SOUR BUS", "INIT1:CONT ON"),
        sweep="TRIG:SING;*OPC?",
        data="CALC1:DATA:SDAT?",
        frequencies="SENS1:FREQ:DATA?",
        correction="SENS1:CORR:STAT?",
    ),
    "znb": Dialect(
        setup=("CALC1:PAR:SDEF 'csirig','{parameter}'", "TRIG1:SOUR IMM", "INIT1:CONT OFF"),
        sweep="INIT1:IMM;*OPC?",
        data="CALC1:DATA? SDATA",
        frequencies="CALC1:DATA:STIM?",
        correction="SENS1:CORR:STAT?",
    ),
}
_FIX = "check --dialect and the sweep's options"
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


class VnaSource:
    def __init__(self, options: VnaOptions) -> None:
        self._options = options
        self._dialect = _find_dialect(options.dialect)
        self._analyser = Instrument(options.resource, options.visa_library, options.timeout_s)
        self._instruments = {options.resource: self._analyser}  # the analyser may drive the switch itself
        self._switch: AntennaSwitch | None = None
        self._restarts = 0
        self._last_trace = np.empty(0)
        try:
            self._start()
        except BaseException:
            self.close()
            raise

    def _start(self) -> None:
        options = self._options
        if options.switch:
            separate = Instrument(options.switch, options.visa_library, options.timeout_s)
            instrument = self._instruments.setdefault(options.switch, separate)
            self._switch = AntennaSwitch(instrument, options.switch_commands())
        self._set_up()
        began_ns = self.clock()
        traces = self._sweep_all()
        self._capture_ns = self.clock() - began_ns
        if self._switch and len(traces) > 1 and options.source != "replayed":
            paths_differ = refuse_equal_paths(traces, self._sweep_all())
            if not paths_differ and not self._switch.reports_errors:
                _log.warning(
                    "cannot tell whether the switch switches: it has no error queue, and the traces are "
                    "too weak or too short to compare"
                )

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
        return clock.monotonic_ns()

    def close(self) -> None:
        for instrument in self._instruments.values():
            instrument.close()

    def capture(self, context: dict[str, Any]) -> Measurement:
        if not self._analyser.is_open:  # it may have been switched off and on
            self._restarts += 1
            self._set_up()
        began_ns = self.clock()
        raw = as_pairs(self._sweep_all().reshape(self._options.users, self._options.antennas, -1))
        return Measurement(raw, began_ns, radio_restarts=self._restarts)

    def _set_up(self) -> None:
        """No preset, which would discard the calibration. Averaging would mix in the last position."""
        analyser, options = self._analyser, self._options
        analyser.send("*CLS")
        self._settings: dict[str, Any] = {"analyser": analyser.send("*IDN?")}
        given = {command: getattr(options, key) for key, command in _SWEEP_COMMANDS.items()}
        setup = [command.replace("{parameter}", options.parameter) for command in self._dialect.setup]
        self._command([*setup, "SENS1:AVER OFF", "FORM:DATA ASC"])
        was_corrected = self._is_corrected()
        self._command([f"{command} {value}" for command, value in given.items() if value is not None])
        self._settings["corrected"] = self._is_corrected()
        if was_corrected and not self._settings["corrected"]:
            self._fail(
                "the new sweep has switched its calibration off. Recall the calibrated state and leave out "
                "the sweep's options; or start again, to measure uncalibrated"
            )
        for key, command in _SWEEP_COMMANDS.items():
            self._settings[key] = float(analyser.numbers(f"{command}?", 1)[0])
        analyser.finish(self._dialect.sweep)  # until it has swept, some give the old sweep's frequencies
        self._frequencies_hz = analyser.numbers(self._dialect.frequencies, int(self._settings["points"]))

    def _command(self, commands: list[str]) -> None:
        for command in commands:
            self._analyser.send(command)
            self._analyser.require_no_error(command, _FIX)

    def _is_corrected(self) -> bool | None:
        query = self._dialect.correction
        return self._analyser.send(query).lstrip("+").upper() in ("1", "ON") if query else None

    def _sweep_all(self) -> Array:
        """Complex (paths, points)."""
        options, analyser = self._options, self._analyser
        traces = [self._sweep(path) for path in range(options.users * options.antennas)]
        analyser.require_no_error("a sweep", _FIX)
        if not np.array_equal(analyser.numbers(self._dialect.frequencies), self._frequencies_hz):
            self._fail("somebody has changed the sweep's frequencies")
        if self._is_corrected() != self._settings["corrected"]:
            self._fail("somebody has switched its calibration on or off")
        return np.array(traces).view(complex)

    def _sweep(self, path: int) -> Array:
        if self._switch:
            self._switch.select(path)
            clock.sleep(self._options.switch_settle_s)
        self._analyser.finish(self._dialect.sweep)
        trace = self._analyser.numbers(self._dialect.data, 2 * len(self._frequencies_hz))
        # Noise makes every real sweep differ.
        if np.array_equal(trace, self._last_trace) and self._options.source == "measured":
            self._fail("it gave the same trace twice, so it did not sweep; check --dialect and its trigger")
        self._last_trace = trace
        return trace

    def _fail(self, problem: str) -> NoReturn:
        self._analyser.close()  # so that the next capture sets it up again, in a new epoch
        raise DeviceError(f"{self._options.resource}: {problem}")


def _find_dialect(name: str) -> Dialect:
    if name.lower() in DIALECTS:
        return DIALECTS[name.lower()]
    if not name.endswith(".toml"):
        raise InputError(f"--dialect: give {', '.join(DIALECTS)} or a .toml file, not {name!r}")
    return load_settings(Dialect, name)
