"""Each table's port and board, against the rig file. Nothing moves."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from ....common.errors import CsirigError, SafetyStopError
from ....rig.drivers import open_table
from ....rig.grbl.machine import BoardRefusedError, Machine
from ....rig.grbl.port import lasting_name, usb_ports
from ....rig.table import TableFacts
from ...devices.carriage import Carriage
from ...devices.interlock import Interlock
from ...rig_file import TableEntry
from ...stage import Stage
from .findings import Diagnosis

ADAPTERS = Path("/sys/bus/usb-serial/devices")
ESTIMATE_TOLERANCE = 0.05


def examine_table(entry: TableEntry, interlock: Interlock) -> tuple[list[Diagnosis], bool]:
    """Also gives whether the table can creep up to its switches."""
    found = list(_port(entry))
    try:
        with closing(open_table(entry)) as driver:
            carriage = Carriage(Stage.alone(entry), driver, interlock)
            if reason := carriage.needs_person():
                found.append(Diagnosis.of_error(entry.name, reason))
            carriage.connect()
    except BoardRefusedError as error:
        return [*found, *(Diagnosis.of_error(entry.name, problem) for problem in error.problems)], False
    except SafetyStopError as error:
        return [*found, Diagnosis.of_error(entry.name, error, "release it, or check its wiring")], False
    except CsirigError as error:
        return [*found, Diagnosis.of_error(entry.name, error)], False
    assert carriage.facts
    return [*found, *_board(entry, carriage.facts)], carriage.touches_switches


def _board(entry: TableEntry, facts: TableFacts) -> Iterator[Diagnosis]:
    version = facts.settings.get("VER", "").partition(":")[0]
    board = f"{facts.settings.get('firmware', entry.driver)} {version}".strip()
    motion = (
        f"{facts.speed_mm_s:.4g} mm/s, {facts.acceleration_mm_s2:g} mm/s2, {facts.resolution_mm:.4f} mm steps"
    )
    yield Diagnosis("ok", entry.name, f"{board} answers, and suits the rig file: {motion}")
    yield from _estimates(entry, facts)
    if entry.driver.lower() == "grbl":
        yield from (
            Diagnosis("warn", entry.name, *advice) for advice in _advice(entry, Machine(facts.settings))
        )


def _port(entry: TableEntry) -> Iterator[Diagnosis]:
    ports, device = usb_ports(), Path(entry.port).resolve()
    for port in ports:
        if port.device == entry.port and (name := lasting_name(port, ports)[0]) != entry.port:
            yield Diagnosis(
                "warn", entry.name, f"{entry.port} may be another device next time", f"port = '{name}'"
            )
    timer = ADAPTERS / device.name / "latency_timer"
    if timer.is_file() and (latency_ms := int(timer.read_text())) > 2:
        text = f"its USB adapter holds each reply for up to {latency_ms} ms, three times a point"
        yield Diagnosis("warn", entry.name, text, f"echo 1 | sudo tee {timer}")


def _estimates(entry: TableEntry, facts: TableFacts) -> Iterator[Diagnosis]:
    for key in ("speed_mm_s", "acceleration_mm_s2"):
        assumed, real = getattr(entry, key), getattr(facts, key)
        if abs(assumed / real - 1) > ESTIMATE_TOLERANCE:
            text = f"`csirig plan` assumes {key} = {assumed:.4g}, and the table has {real:.4g}"
            yield Diagnosis("warn", entry.name, text, f"set {key} = {real:.4g} in the rig file")


def _advice(entry: TableEntry, machine: Machine) -> Iterator[tuple[str, str]]:
    """What the driver accepts, but a night is the worse for."""
    if (idle_ms := machine.number("$1", 255)) != 255:
        yield f"its motors let go {idle_ms:g} ms after each move, so the carriage can slip", "set $1=255"
    elif machine.firmware == "FluidNC":
        yield "FluidNC does not show whether its motors hold", "see that its YAML has stepping: idle_ms: 255"
    x_steps, y_steps = machine.pair(100)
    if x_steps != y_steps:
        yield (
            f"its axes have {x_steps:g} and {y_steps:g} steps/mm",
            "if they are built alike, correct $100 or $101",
        )
    elif entry.steps_per_mm is None:
        text = "the rig file does not pin its steps/mm, so a changed setting would scale every label"
        yield text, f"check a 100 mm jog with a ruler, then set steps_per_mm = {x_steps:g}"
    if machine.number("$481"):
        yield "it sends reports unasked, which mistimes flying rows", "set $481=0"
    if entry.homing == "manual":
        if machine.is_on("$22"):
            yield "it can home, and then recovers without a person", 'set homing = "switches"'
        return
    if "Z" in (machine.homed_axes or ""):
        yield "it also homes Z, which fails if there is no Z switch", "set $44=3 and $45=0"
    pull_off_mm = machine.number("$27")
    for key, travel_mm in zip(("$130", "$131"), entry.travel_mm, strict=True):
        if machine.number(key) < travel_mm + pull_off_mm:
            text = f"{key}={machine.number(key):g} is less than its travel and pull-off"
            yield (
                text,
                f"if the rails are that long, set {key}={travel_mm + pull_off_mm:g}; else lower travel_mm",
            )
    if 0 < pull_off_mm < 2:
        yield f"(0, 0) is only {pull_off_mm:g} mm from its switches, so a small slip trips them", "set $27=5"
