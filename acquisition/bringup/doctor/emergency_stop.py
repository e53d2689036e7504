"""One press of the emergency stop, and what a run would have made of it on each table. Nothing moves."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

from ....common import clock
from ....common.errors import CsirigError, SafetyStopError
from ....rig.drivers import open_table
from ....rig.table import Table, WatchesStop
from ...rig_file import RigFile
from .findings import Diagnosis

PRESS_WAIT_S = 30
AFTER_FIRST_S = 12  # a board that was held in reset shows it only after its release and its boot
POLL_S = 0.05
INSTRUCTION = f"Within {PRESS_WAIT_S} s, press the emergency stop, count to three, and release it."
REWIRE = "wire it to the board's e-stop input, or GRBL's A0 with a normally open contact (docs/bring-up.md)"


def examine_emergency_stop(rig: RigFile, say: Callable[[str], None]) -> Iterator[Diagnosis]:
    with ExitStack() as stack:
        drivers = {entry.name: stack.enter_context(closing(open_table(entry))) for entry in rig.tables}
        watchers = {name: driver for name, driver in drivers.items() if isinstance(driver, WatchesStop)}
        if not watchers:
            yield Diagnosis("warn", "e-stop", "these drivers cannot show it", "press it during `csirig edge`")
            return
        try:
            seen = _watch({name: drivers[name] for name in watchers}, say)
        except CsirigError as error:
            yield Diagnosis.of_error("e-stop", error, "press it only when asked")
            return
        for name in watchers:
            yield _understood(name, seen.get(name))
            if name in seen and (error := _await_release(drivers[name])):
                yield Diagnosis.of_error(name, error, "release the emergency stop")


def _watch(drivers: dict[str, Table], say: Callable[[str], None]) -> dict[str, CsirigError]:
    seen: dict[str, CsirigError] = {}
    for driver in drivers.values():
        driver.connect()
    say(INSTRUCTION)
    deadline_s = clock.monotonic() + PRESS_WAIT_S
    while len(seen) < len(drivers) and clock.monotonic() < deadline_s:
        for name, driver in drivers.items():
            try:
                if name not in seen and isinstance(driver, WatchesStop):
                    driver.poll_inputs()
            except CsirigError as error:
                deadline_s = deadline_s if seen else clock.monotonic() + AFTER_FIRST_S
                seen[name] = error
        clock.sleep(POLL_S)
    return seen


def _understood(name: str, error: CsirigError | None) -> Diagnosis:
    if error is None:
        return Diagnosis("FAIL", name, "its board showed no emergency stop, so a run would go on", REWIRE)
    cause = str(error).removeprefix(f"table {name}: ").partition("; ")[0]
    if isinstance(error, SafetyStopError):
        return Diagnosis("ok", name, f"the press is a safety stop, which waits for a person: {cause}")
    text = f"the press looks like a passing fault ({cause}), after which a run homes and goes on"
    return Diagnosis("FAIL", name, text, REWIRE)


def _await_release(driver: Table) -> CsirigError | None:
    deadline_s = clock.monotonic() + AFTER_FIRST_S
    while True:
        try:
            driver.connect()
        except CsirigError as error:
            if clock.monotonic() > deadline_s:
                return error
            clock.sleep(1)
        else:
            return None
