"""Everything about a rig that can be checked before its first night."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ....common.home import state_folder
from ....labelling.evidence import Result
from ....labelling.store.disk import free_bytes, network_drive
from ....rig.radio import StationFacts
from ...devices.interlock import Interlock
from ...devices.open_rig import RigBusyError, claim_rig
from ...geometry.forecast import forecast_geometry
from ...planning.campaign_file import DEFAULT_SLIP_MM
from ...planning.estimate import sample_bytes
from ...rig_file import RigFile, TableEntry
from ...slips.forecast import forecast_checks
from .emergency_stop import examine_emergency_stop
from .findings import Diagnosis
from .radio import examine_stations, examine_users
from .tables import examine_table
from .tracker import examine_tracker

USUAL_STEP_MM, USUAL_STEP_DEG = 5, 5


def examine(
    rig: RigFile,
    out: Path,
    may_move: Callable[[], bool],
    will_press: Callable[[], bool] = lambda: False,
    say: Callable[[str], None] = print,
) -> Iterator[Diagnosis]:
    """`will_press`, of the emergency stop, and `may_move` are asked only if all before them is well."""
    failed, radios, interlock = False, list[StationFacts](), Interlock(rig)

    def noting_failures(findings: Iterable[Diagnosis]) -> Iterator[Diagnosis]:
        nonlocal failed
        for finding in findings:
            failed |= finding.verdict == "FAIL"
            yield finding

    if reason := interlock.latched():
        failed, fix = True, f"inspect it, then run `{interlock.command('clear')}`"
        yield Diagnosis("FAIL", "rig", f"stopped: {reason}", fix)
    try:
        with claim_rig(rig) as wired:
            touches_switches: dict[int, bool] = {}
            for number, entry in enumerate(wired.tables):
                findings, touches_switches[number] = examine_table(entry, interlock)
                yield from noting_failures(findings)
            yield from () if failed else _slips(rig, touches_switches)
            heard, radios = examine_stations(wired)
            yield from heard
            yield from noting_failures(examine_tracker(wired))
            if not failed and not rig.twin and rig.tables:
                if will_press():
                    yield from noting_failures(examine_emergency_stop(wired, say))
                elif {radio.source for radio in radios} != {"simulated"}:
                    yield Diagnosis(
                        "warn", "e-stop", "not tested", "stand by the button, and add --test-stop"
                    )
    except RigBusyError as error:
        yield Diagnosis("FAIL", "rig", str(error).partition(". ")[0], "wait for it, or stop it")
    yield _disk(rig, radios, out)
    if kind := network_drive(state_folder()):
        text = (
            f"csirig's own folder, {state_folder()}, is on a network drive ({kind}), so the queue cannot run"
        )
        yield Diagnosis("warn", "disk", text, "set CSIRIG_HOME to a folder on a local disk")
    if failed or not radios:
        yield Diagnosis("warn", "users", "not checked", "fix the failures above first")
    elif rig.carried:
        yield Diagnosis("ok", "users", "before each take, `csirig nomadic` checks that each follows its body")
    elif any(radio.source == "replayed" for radio in radios):
        yield Diagnosis("ok", "users", "a replay does not follow the tables, so there is nothing to check")
    elif may_move():
        yield from examine_users(rig)
    else:
        yield Diagnosis(
            "warn", "users", "not checked, since the tables must move", "stand clear, and add --move"
        )
        yield from (Diagnosis("ok", "geometry", line) for line in forecast_geometry(rig))


def _slips(rig: RigFile, touches_switches: dict[int, bool]) -> Iterator[Diagnosis]:
    """What a campaign with the default `checks.slip_mm` will be able to rule out."""
    for forecast in forecast_checks(rig, DEFAULT_SLIP_MM, touches_switches):
        sure = forecast.result is Result.PASSED
        yield Diagnosis("ok" if sure else "warn", forecast.table, forecast.text, "" if sure else forecast.fix)


def _disk(rig: RigFile, radios: list[StationFacts], out: Path) -> Diagnosis:
    out = out.resolve()
    existing = next(path for path in (out, *out.parents) if path.exists())
    if kind := network_drive(out):
        fix = "record to a local disk (--out); `csirig mirror` copies a dataset to the network"
        return Diagnosis("FAIL", "disk", f"{out} is on a network drive ({kind})", fix)
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        return Diagnosis(
            "FAIL", "disk", f"{existing} is no folder that you may write in", "give another --out"
        )
    free = free_bytes(out)
    text = f"{free / 1e9:.1f} GB free in {out}"
    if not radios or not rig.tables:
        return Diagnosis("ok", "disk", text)
    points = [_usual_points(table) for table in rig.tables]
    each_bytes = sample_bytes(sum(radio.antennas for radio in radios), radios[0].shape[2])
    needed = sum(points[table] for table in rig.table_of) * each_bytes
    turning = f", every {USUAL_STEP_DEG} degrees," * any(table.travel_deg for table in rig.tables)
    text += f"; a {USUAL_STEP_MM} mm grid on all tables{turning} takes up to {max(needed / 1e9, 0.1):.1f} GB"
    if free < needed:
        return Diagnosis("warn", "disk", text, "free some space, or record to another disk or a coarser grid")
    return Diagnosis("ok", "disk", text)


def _usual_points(table: TableEntry) -> float:
    angles = min(table.travel_deg or 0, 360) // USUAL_STEP_DEG + 1
    return angles * math.prod(length_mm // USUAL_STEP_MM + 1 for length_mm in table.travel_mm)
