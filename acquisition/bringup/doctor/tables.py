"""Each table's port and board, against the rig file. Nothing moves."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from ....common.errors import CsirigError, SafetyStopError
from ....rig.drivers import open_table
from ....rig.grbl.contradictions import BoardRefusedError
from ....rig.grbl.machine import LENGTH, STEPS, Machine
from ....rig.grbl.port import lasting_name, usb_ports
from ....rig.table import TableFacts, unit
from ...devices.carriage import Carriage
from ...devices.interlock import Interlock
from ...rig_file import TableEntry
from ...stage import stage_named
from ..speeds import facts_as_keys
from .findings import Diagnosis

ADAPTERS = Path("/sys/bus/usb-serial/devices")
ESTIMATE_TOLERANCE = 0.05


def examine_table(entry: TableEntry, interlock: Interlock) -> tuple[list[Diagnosis], bool]:
    """Also gives whether the table can creep up to its switches."""
    found = list(_port(entry))
    try:
        with closing(open_table(entry)) as driver:
            carriage = Carriage(stage_named(interlock.rig, entry.name), driver, interlock)
            if reason := carriage.needs_person():
                found.append(Diagnosis.of_error(entry.name, reason))
            carriage.connect()
    except BoardRefusedError as error:
        return [*found, *(Diagnosis.of_error(entry.name, problem) for problem in error.problems)], False
    except SafetyStopError as error:
        return [*found, Diagnosis.of_error(entry.name, error, "release it, or check its wiring")], False
    except CsirigError as error:
        return [*found, Diagnosis.of_error(entry.name, error)], False
    assert carriage.own_facts
    return [*found, *_board(entry, carriage.own_facts)], carriage.touches_switches


def _board(entry: TableEntry, facts: TableFacts) -> Iterator[Diagnosis]:
    version = facts.settings.get("VER", "").partition(":")[0]
    board = f"{facts.settings.get('firmware', entry.driver)} {version}".strip()
    motions = [
        f"{lead}{speed:.4g} {per}/s, {acceleration:g} {per}/s2, {step:.4f} {per} steps"
        for lead, per, (speed, acceleration, step) in [
            *[("", "mm", facts.limits("y"))] * bool(entry.travel_mm),
            *((f"{axis}: ", unit(axis), facts.limits(axis)) for axis in ("z", "angle") if axis in entry.axes),
        ]
    ]
    yield Diagnosis("ok", entry.name, f"{board} answers, and suits the rig file: {'; '.join(motions)}")
    if "z" in entry.axes:
        yield _height(entry, facts)
    yield from _estimates(entry, facts)
    if entry.driver.lower() == "grbl":
        yield from (
            Diagnosis("warn", entry.name, *advice)
            for advice in _advice(entry, Machine(facts.settings, entry))
        )


def _height(entry: TableEntry, facts: TableFacts) -> Diagnosis:
    stated, told = entry.z_homes_at, facts.z_homes_at
    if not (stated or told):
        text = "its driver does not say at which end z homes"
        return Diagnosis("FAIL", entry.name, text, 'set z_homes_at = "top" or "bottom"')
    if stated and told and stated != told:
        text = f"the rig file has z_homes_at = {stated!r}, which counts, but its board says the {told}"
        return Diagnosis("warn", entry.name, text, "watch it home; a wrong end turns every height over")
    if stated:
        return Diagnosis("ok", entry.name, f"z homes at the {stated}, and counts from there")
    text = f"its board says that z homes at the {told}, which holds if the board's +Z is up"
    return Diagnosis("warn", entry.name, text, f'watch it home, then set z_homes_at = "{told}" or the other')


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
    for key, real in facts_as_keys(entry, facts).items():
        assumed = getattr(entry, key) or getattr(entry, key.removeprefix("z_"))
        if abs(assumed / real - 1) > ESTIMATE_TOLERANCE:
            text = f"`csirig plan` assumes {key} = {assumed:.4g}, and the table has {real:.4g}"
            yield Diagnosis("warn", entry.name, text, f"set {key} = {real:.4g} in the rig file")


def _advice(entry: TableEntry, machine: Machine) -> Iterator[tuple[str, str]]:
    """What the driver accepts, but a night is the worse for."""
    if (idle_ms := machine.number("$1", 255)) != 255:
        yield f"its motors let go {idle_ms:g} ms after each move, so the carriage can slip", "set $1=255"
    elif machine.firmware == "FluidNC":
        yield "FluidNC does not show whether its motors hold", "see that its YAML has stepping: idle_ms: 255"
    steps = machine.each(STEPS)
    if "y" in entry.axes and steps[0] != steps[1] and not entry.steps_per_mm:
        yield (
            f"its axes have {steps[0]:g} and {steps[1]:g} steps/mm",
            "if they are built alike, correct $100 or $101; else list both in steps_per_mm",
        )
    elif len(entry.pinned_steps) < len(steps):
        text = "the rig file does not pin its steps/mm, so a changed setting would scale every label"
        listed = (
            f"[{', '.join(f'{each:g}' for each in steps)}]"
            if entry.axes[-1] in ("z", "angle")
            else f"{steps[0]:g}"
        )
        check = "a 100 mm jog with a ruler" if entry.travel_mm else "a jog of 90 degrees with a set square"
        yield text, f"check {check}, then set steps_per_mm = {listed}"
    if machine.number("$481"):
        yield "it sends reports unasked, which mistimes flying rows", "set $481=0"
    if entry.homing == "manual":
        if machine.is_on("$22"):
            yield "it can home, and then recovers without a person", 'set homing = "switches"'
        return
    if "Z" in (machine.homed_axes or "") and "Z" not in entry.letters:
        yield "it also homes Z, which fails if there is no Z switch", "set $44=3 and $45=0"
    pull_off_mm = machine.number("$27")
    for key, travel_mm in zip(machine.keys(LENGTH), entry.travel, strict=True):
        if machine.number(key) < travel_mm + pull_off_mm:
            text = f"{key}={machine.number(key):g} is less than its travel and pull-off"
            yield (
                text,
                f"if it goes that far, set {key}={travel_mm + pull_off_mm:g}; else lower its travel",
            )
    if 0 < pull_off_mm < 2:
        yield f"home is only {pull_off_mm:g} mm from its switches, so a small slip trips them", "set $27=5"
