"""Everything about a rig that can be checked before its first night."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from ....labelling.store.disk import free_bytes, network_drive
from ....rig.radio import StationFacts
from ...devices.interlock import Interlock
from ...devices.open_rig import RigBusyError, claim_rig
from ...planning.estimate import sample_bytes
from ...rig_file import RigFile
from .findings import Diagnosis
from .radio import examine_station, examine_users
from .tables import examine_table

USUAL_STEP_MM = 5


def examine(rig: RigFile, out: Path, may_move: Callable[[], bool]) -> Iterator[Diagnosis]:
    """`may_move` is asked only if all else is well enough to move."""
    failed, radio = False, None
    interlock = Interlock(rig)
    if reason := interlock.latched():
        failed = True
        yield Diagnosis(
            "FAIL", "rig", f"stopped: {reason}", f"inspect it, then run `{interlock.command('clear')}`"
        )
    try:
        with claim_rig(rig) as wired:
            for entry in wired.tables:
                for found in examine_table(entry, interlock):
                    failed |= found.verdict == "FAIL"
                    yield found
            heard, radio = examine_station(wired)
    except RigBusyError as error:
        heard = [Diagnosis("FAIL", "rig", str(error).partition(". ")[0], "wait for it, or stop it")]
    yield from heard
    yield _disk(rig, radio, out)
    if failed or radio is None:
        yield Diagnosis("warn", "users", "not checked", "cure the failures above first")
    elif radio.source == "replayed":
        yield Diagnosis("ok", "users", "a replay does not follow the tables, so there is nothing to check")
    elif may_move():
        yield from examine_users(rig)
    else:
        yield Diagnosis(
            "warn", "users", "not checked, since the tables must move", "stand clear, and add --move"
        )


def _disk(rig: RigFile, radio: StationFacts | None, out: Path) -> Diagnosis:
    out = out.resolve()
    existing = next(path for path in (out, *out.parents) if path.exists())
    if kind := network_drive(out):
        cure = "record to a local disk (--out); `csirig mirror` copies a dataset to the network"
        return Diagnosis("FAIL", "disk", f"{out} is on a network drive ({kind})", cure)
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        return Diagnosis(
            "FAIL", "disk", f"{existing} is no folder that you may write in", "give another --out"
        )
    free = free_bytes(out)
    text = f"{free / 1e9:.1f} GB free in {out}"
    if radio is None:
        return Diagnosis("ok", "disk", text)
    points = sum(
        (x // USUAL_STEP_MM + 1) * (y // USUAL_STEP_MM + 1) for x, y in (t.travel_mm for t in rig.tables)
    )
    needed = points * sample_bytes(*radio.shape[1:])
    text += f"; a {USUAL_STEP_MM} mm grid on all tables takes up to {needed / 1e9:.1f} GB"
    if free < needed:
        return Diagnosis("warn", "disk", text, "free some space, or record to another disk or a coarser grid")
    return Diagnosis("ok", "disk", text)
