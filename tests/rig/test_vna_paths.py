"""No antenna's trace is filed under another, on instruments that behave as their manuals say."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

from csirig.common.errors import DeviceError
from csirig.rig.bridges.scpi import Instrument
from csirig.rig.bridges.vna import VnaOptions, VnaSource

POINTS = 16


class Session:
    def __init__(self):
        self.errors = []

    def write(self, line):
        return [self.obey(command) for command in line.split(";")][-1]

    def query(self, line):
        if (answer := self.write(line)) is None:
            raise TimeoutError("no answer")
        return answer

    def close(self):
        pass

    def obey(self, command):
        if command == "*CLS":
            self.errors.clear()
        if command == "SYST:ERR?":
            return self.errors.pop(0) if self.errors else '+0,"No error"'
        return "+1" if command == "*OPC?" else None


class Switch(Session):
    """Channels 1 to 4, or 1001 to 1004 in a mainframe."""

    def __init__(self, first=1, relays=False, error_queue=True, dead=()):
        super().__init__()
        self.first, self.relays, self.error_queue, self.dead, self.closed = (
            first,
            relays,
            error_queue,
            dead,
            {0},
        )

    def obey(self, command):
        if not (found := re.fullmatch(r"ROUT:CLOS(\S*) \(@(\d+)\)", command)):
            return super().obey(command) if self.error_queue or command == "*OPC?" else None
        if not 0 <= (path := int(found[2]) - self.first) < 4:
            self.errors.append('+112,"Channel list: channel number out of range"')
        elif found[1] == "?":
            return str(int(path in self.closed))
        elif path not in self.dead:
            self.closed = {path, *self.closed} if self.relays and not found[1] else {path}
        return None


class Pna(Session):
    """A colleague has left its second channel sweeping. Path n has the value n + 1."""

    def __init__(self, switch, sweeps=True, noise=1e-3):
        super().__init__()
        self.switch, self.sweeps, self.noise, self.random = switch, sweeps, noise, np.random.default_rng(0)
        self.other_channel_runs, self.triggers, self.corrected = True, 0, True
        self.sweep()

    def sweep(self):
        value = sum(path + 1 for path in self.switch.closed)
        self.trace = np.tile([value, 0], POINTS) + self.random.normal(0, self.noise, 2 * POINTS)

    def obey(self, command):
        self.triggers += command == "INIT1:IMM"
        self.other_channel_runs &= command != "SYST:CHAN:HOLD"
        self.corrected &= not command.startswith("SENS1:FREQ:STAR ")
        its_turn = command == "INIT1:IMM" and (self.triggers % 2 == 0 or not self.other_channel_runs)
        if self.sweeps and (its_turn or command == "SENS1:SWE:MODE SING"):
            self.sweep()
        answers = {
            "CALC1:DATA? SDATA": ",".join(map(str, self.trace)),
            "CALC1:X?": ",".join(str(2e9 + n) for n in range(POINTS)),
            "SENS1:CORR:STAT?": str(int(self.corrected)),
        }
        return answers.get(command) or super().obey(command) or (str(POINTS) if "?" in command else None)


@pytest.fixture
def bench(monkeypatch):
    def start(switch=None, pna=(), **options):
        switch = switch or Switch()
        sessions = {"switch": switch, "pna": Pna(switch, **dict(pna))}
        monkeypatch.setattr(Instrument, "_open", lambda self: sessions[self._resource])
        source = VnaSource(
            VnaOptions(resource="pna", switch="switch", antennas=4, switch_settle_s=0, **options)
        )
        return SimpleNamespace(source=source, **sessions)

    return start


@pytest.mark.parametrize(
    ("switch", "options"),
    [
        ({}, {}),
        ({"error_queue": False}, {}),
        ({"first": 1001}, {"select": "ROUT:CLOS (@1{antenna:03});*OPC?"}),
        ({"relays": True}, {"select": "ROUT:CLOS:EXCL (@{antenna});*OPC?"}),
    ],
)
def test_each_antenna_gets_its_own_trace(bench, switch, options):
    source = bench(Switch(**switch), **options).source
    for _ in range(2):
        assert source.capture({}).raw[0, :, 0, 0].round().tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("switch", "pna", "cause"),
    [
        ({"first": 1001}, {}, r"\(@1\).*out of range.*--select"),
        ({"first": 1001, "error_queue": False}, {}, "paths 1 and 2 of the switch give the same trace"),
        ({"dead": [2], "error_queue": False}, {}, "paths 2 and 3"),
        ({"relays": True}, {}, "leaves channel 1 closed.*EXCL"),
        ({}, {"sweeps": False}, "same trace twice"),
    ],
)
def test_a_bench_that_would_mix_antennas_is_refused(bench, switch, pna, cause):
    with pytest.raises(DeviceError, match=cause):
        bench(Switch(**switch), pna)


def test_a_switch_that_cannot_be_checked_is_said_to_be_so(bench, caplog):
    bench(Switch(error_queue=False), {"noise": 1})
    assert "cannot tell whether the switch switches" in caplog.text


def test_a_switch_that_fails_in_the_night_fails_that_capture_alone(bench):
    running = bench()
    running.switch.first = 2
    with pytest.raises(DeviceError, match="out of range"):
        running.source.capture({})
    running.switch.first = 1
    assert running.source.capture({}).raw[0, :, 0, 0].round().tolist() == [1, 2, 3, 4]


def test_the_calibrations_state_is_stored_and_a_change_opens_an_epoch(bench):
    running = bench()
    before = running.source.capture({})
    assert running.source.describe().settings["corrected"] is True
    running.pna.corrected = False
    with pytest.raises(DeviceError, match="calibration on or off"):
        running.source.capture({})
    assert running.source.capture({}).radio_restarts != before.radio_restarts
    assert running.source.describe().settings["corrected"] is False


def test_a_sweep_that_switches_the_calibration_off_is_refused(bench):
    with pytest.raises(DeviceError, match="switched its calibration off"):
        bench(start_hz=1e9)
