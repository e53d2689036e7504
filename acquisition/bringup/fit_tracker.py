"""Fitting the tracker's frame to the room: where it saw a body, and where a person measured that body."""

import csv
import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...common import clock
from ...common.arrays import Array
from ...common.errors import DeviceError, InputError
from ...common.spreadsheet import NoHeaderError, read_sheet
from ...labelling.tracker.room_frame import IN_ROOM, IN_TRACKER, fit_frame, frame_keys
from ..devices.live_tracker import NO_LEVER, LiveTracker
from ..devices.open_rig import claim_rig
from ..rig_file import RigFile
from .edit_toml import rewrite
from .fit_placement import ALIASES, TAPE_ACCURACY_MM, check_accuracy
from .guided_moves import REHEARSED_ERROR_MM
from .survey_solution import MIN_POINTS, OUTLIER_SIGMAS

TRIES = 3  # at one point
STILL_MM = 1.0  # RMS, beyond the tracker's own error


@dataclass(frozen=True)
class FrameFit:
    keys: dict[str, Any]  # of `[tracker]`
    misses_mm: dict[int, float]  # by line of the survey
    off_mm: float  # what labels will state


def survey_tracker(
    rig: RigFile,
    body: str | None,
    sheet: Path,
    points: int,
    wait: Callable[[str], None],
    *,
    rehearse: bool = False,
) -> None:
    """Writes a sheet with the tracker's side of each point. A rehearsal on a twin invents both sides."""
    if not rig.tracker:
        raise rig.error("tracker", "missing; add it, or leave out --body")
    if sheet.exists():
        raise InputError(f"{sheet}: exists, and may hold a survey; give a new sheet")
    if rehearse and not rig.twin:
        raise InputError("--rehearse invents measurements; give it a rig file with [twin]")
    rows = _rehearsed(rig, points) if rehearse else _seen(rig, body or rig.bodies[0], points, wait)
    first = next(rows)  # so that a tracker that does not answer leaves no file
    with sheet.open("x", newline="", encoding="utf-8", buffering=1) as file:
        writer = csv.writer(file)
        writer.writerows([(*IN_TRACKER, *IN_ROOM), first])
        writer.writerows(rows)


def _seen(rig: RigFile, body: str, points: int, wait: Callable[[str], None]) -> Iterator[list[Any]]:
    lever_mm = next((user.lever_mm for user in rig.carried if user.body == body), NO_LEVER)
    what = "the antenna" if any(lever_mm) else "the origin"
    with claim_rig(rig) as wired, closing(LiveTracker(wired)) as tracker:
        tracker.follow([body])
        for number in range(1, points + 1):
            ask = f"Point {number} of {points}: rest {what} of {body!r} on a place that you will measure."
            for _ in range(TRIES):
                wait(ask)
                tracker.forget(clock.monotonic_ns())
                found = tracker.at_rest_mm({body: lever_mm}).get(body)
                if found and found[1] <= STILL_MM + tracker.entry.accuracy_mm:
                    break
                ask = f"It {'moved' if found else 'was not seen'}. Point {number} again."
            else:
                raise DeviceError(
                    f"the tracker did not see {body!r} at rest in {TRIES} tries at point {number}"
                )
            seen_mm: Array = (found[0] - tracker.frame.origin_mm) @ tracker.frame.matrix
            yield [*seen_mm.round(2).tolist(), "", "", ""]


def _rehearsed(rig: RigFile, points: int) -> Iterator[list[Any]]:
    from ...rig.twin.tracker.cameras import seen_mm
    from ..twin_rig import lab_layout

    truth, rng = lab_layout(rig, Path()).tracker, np.random.default_rng(0)
    room_mm = np.column_stack([rng.uniform(*truth.area_mm, (points, 2)), rng.uniform(0, 2000, points)])
    measured_mm = room_mm + rng.normal(0, REHEARSED_ERROR_MM, room_mm.shape)
    return iter(np.hstack([seen_mm(truth, room_mm), measured_mm]).round(2).tolist())


def calibrate(rig: RigFile, survey: Path, accuracy_mm: float | None = None) -> FrameFit | None:
    """None if it is a survey of tables. `accuracy_mm` is the instrument's, as a standard deviation."""
    check_accuracy(accuracy_mm)
    try:
        sheet = read_sheet(survey, [*IN_TRACKER, *IN_ROOM], aliases={name: ALIASES[name] for name in IN_ROOM})
    except NoHeaderError:
        if rig.tables:
            return None
        raise
    if not rig.tracker:
        raise rig.error("tracker", f"missing, and {survey} is a survey of one; add it")
    sheet = sheet.only([any(cells) for cells in zip(*map(sheet.text, IN_ROOM), strict=True)])
    if len(sheet.lines) < MIN_POINTS:
        raise InputError(
            f"{survey}: fill in {', '.join(IN_ROOM)} for at least {MIN_POINTS} points, and better 6"
        )
    frame = fit_frame(sheet)
    seen_mm, room_mm = np.split(sheet.numbers(*IN_TRACKER, *IN_ROOM), 2, axis=1)
    misses_mm = np.linalg.norm(seen_mm @ frame.matrix.T + frame.origin_mm - room_mm, axis=1)
    sigma_mm = math.hypot(accuracy_mm or TAPE_ACCURACY_MM, rig.tracker.accuracy_mm / 2)
    if misses_mm.max() > OUTLIER_SIGMAS * sigma_mm:
        raise InputError(
            f"{survey}: line {sheet.lines[int(misses_mm.argmax())]} misses by {misses_mm.max():.1f} mm, "
            "too far for this survey and this tracker. Measure it again, and check lever_mm; or state a "
            "rougher survey with --accuracy-mm"
        )
    keys = frame_keys(frame) | {"residual_mm": round(frame.residual_mm or 0, 3)}
    misses = dict(zip(sheet.lines, misses_mm.round(3).tolist(), strict=True))
    return FrameFit(keys, misses, rig.tracker.model_copy(update=keys).off_mm)


def save(rig: RigFile, fit: FrameFit) -> None:
    rewrite(rig, {("tracker", key): value for key, value in fit.keys.items()})


def describe(fit: FrameFit) -> str:
    keys = fit.keys
    return "\n".join(
        [
            f"Tracker: {keys['up']} is up, tilted {math.hypot(*keys['tilt_deg']):.3f} degrees, turned "
            f"{keys['rotation_deg']:.3f} degrees; origin {keys['origin_mm']} mm",
            "  line   misses by",
            *(f"  {line:4d}{miss_mm:9.2f} mm" for line, miss_mm in fit.misses_mm.items()),
            f"  RMS residual {keys['residual_mm']:.2f} mm",
            f"  label uncertainty: {fit.off_mm:.2f} mm at rest, and more in motion",
        ]
    )
