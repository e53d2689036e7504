"""From a file of points to a file of CSI, which may be larger than memory."""

import os
import shutil
from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ...common.files import publish
from ...common.npy_files import read_npy
from ..curation.wording import counted
from ..reading.dataset import Dataset
from .channel_map import WORST_DB, ChannelMap, mean_db


@dataclass(frozen=True)
class Written:
    out: Path
    points: int
    unknown: int  # points that are NaN
    error_db: float | None  # expected, over the others
    worst_error_db: float | None
    slow_drift_db: float | None  # the part of `error_db`; None if none shows
    own_phase: bool  # whether each point's phase is arbitrary, as the samples' were,
    own_timing: bool  # and its timing

    @property
    def text(self) -> str:
        lines = [f"Wrote {self.out}: the CSI at {counted(self.points, 'point')}, computed and not measured."]
        if self.error_db is not None:
            lines.append(
                f"Expected error: {self.error_db:.1f} dB, and {self.worst_error_db:.1f} dB at worst."
            )
        if self.slow_drift_db is not None:
            lines.append(
                f"Of that, {self.slow_drift_db:.1f} dB is slow drift: "
                "how far the antennas' gains move until as much time has passed again as the samples took."
            )
        if self.unknown:
            lines.append(
                f"NaN at {counted(self.unknown, 'point')}: outside the measured ground, "
                f"or with an expected error above {WORST_DB} dB."
            )
        if self.unknown == self.points:
            lines.append("Are the points in mm, in the room's coordinates, and at the samples' height?")
        if self.own_phase:
            what = "phase and a timing" if self.own_timing else "phase"
            lines.append(f"Each sample has a {what} of its own, and so has each point.")
        return "\n".join(lines)


def interpolate_file(
    data: Dataset,
    points: Path,
    out: Path,
    error_out: Path | None,
    progress: Callable[[str, float, float], None],
) -> Written:
    channel = ChannelMap(data)
    given = read_npy(points)
    try:
        points_mm = channel.in_the_room(given)
    except InputError as error:
        raise InputError(f"{points}: {error}") from error
    if not len(points_mm):
        raise InputError(f"{points}: holds no point")
    shape = (len(points_mm), *data.csi.shape[1:])
    _check_targets([out, *filter(None, [error_out])], points, 8 * int(np.prod(shape)))
    error_db, done, drift = np.full(len(points_mm), np.nan, np.float32), 0, 0.0
    with _whole(out) as draft:
        csi: Array = np.lib.format.open_memmap(draft, "w+", np.complex64, shape)
        for indices, found in channel.pieces(points_mm):
            csi[indices], error_db[indices] = found.csi, found.error_db
            drift += float(np.sum(10 ** (found.slow_drift_db / 10)))
            progress("Interpolating", done := done + len(indices), len(points_mm))
        csi[np.isnan(error_db)] = complex(np.nan, np.nan)
        del csi  # Windows renames no file that is mapped
    if error_out:
        with _whole(error_out) as draft, draft.open("wb") as file:
            np.save(file, error_db)
    told_db, grounds = error_db[~np.isnan(error_db)], channel.grounds.values()
    return Written(
        out,
        len(points_mm),
        len(points_mm) - done,
        mean_db(told_db) if done else None,
        float(told_db.max()) if done else None,
        float(10 * np.log10(drift / done)) if drift else None,
        any(ground.own_phase for ground in grounds),
        any(ground.own_timing for ground in grounds),
    )


def _check_targets(targets: list[Path], points: Path, size_bytes: int) -> None:
    if len({path.resolve() for path in (*targets, points)}) <= len(targets):
        raise InputError("the points, --out and --error-out must be different files")
    for path in targets:
        if path.suffix.lower() != ".npy" or path.is_dir():
            raise InputError(f"{path}: give the name of a file that ends in .npy")
        path.parent.mkdir(parents=True, exist_ok=True)
    if size_bytes > (free_bytes := shutil.disk_usage(targets[0].parent).free):
        raise InputError(
            f"{targets[0]}: needs {size_bytes / 1e9:,.1f} GB, and its disk has {free_bytes / 1e9:,.1f}; "
            "give fewer points"
        )


@contextmanager
def _whole(path: Path) -> Generator[Path]:
    """A draft, which takes the file's name if all goes well."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        yield draft
        publish(draft, path)
    finally:
        draft.unlink(missing_ok=True)
