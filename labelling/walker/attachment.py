"""The walker's position from a tracker's file, attached to a session's slots by time."""

from pathlib import Path
from typing import Any

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ..reading.dataset import open_dataset
from ..store.writer import Store
from ..takes import Tracking, read_takes, save_walker
from ..tracker.options import TrackerOptions
from ..tracker.reading import keep_file, read_track
from ..tracker.track import count_states, show_states
from .sight_lines import distances_mm


def attach_tracker(folder: Path, path: Path, options: TrackerOptions) -> dict[str, Any]:
    """Replaces the walker of each take that the file covers, and leaves the others."""
    with open_dataset(folder) as data:
        if not (takes := read_takes(data)):
            raise InputError(
                f"{folder}: holds no take of `csirig nomadic`, so there are no times to match. To label "
                "samples from a tracker, use `csirig import --trajectory`"
            )
    file = read_track(path, options, {take.name: take.record.start_ns for take in takes})
    walkers = [(take, file.track.at((take.time_ns - file.zero_ns) / 1e9)) for take in takes]
    walkers = [(take, walker) for take, walker in walkers if (walker["tracking"] != Tracking.ABSENT).any()]
    if not any((walker["tracking"] == Tracking.TRACKED).any() for _, walker in walkers):
        raise file.no_overlap("any take", options)
    with Store.open_existing(folder) as store:
        for take, walker in walkers:
            save_walker(store, take.record, walker)
        keep_file(store, file, options)
    return {
        "rows": len(file.track.lines),
        "format": file.format,
        "body": file.body,
        "reading": file.describe(),
        "unused_lines": file.unused_lines(),
        "takes": [
            {
                "scenario": take.name,
                "slots": count_states(walker["tracking"]),
                "off_path_mm": _off_path_mm(walker, data.setup.scenarios[take.scenario].path_mm),
            }
            for take, walker in walkers
        ],
    }


def _off_path_mm(walker: Array, path_mm: Any) -> float | None:
    """The median distance from the planned path, which shows a wrong unit, frame or clock."""
    seen_mm = walker["position_mm"][walker["tracking"] == Tracking.TRACKED, :2]
    if not len(seen_mm) or not path_mm:
        return None
    corners_mm = np.array([path_mm[0], *path_mm])
    return float(
        np.median(distances_mm(seen_mm[:: len(seen_mm) // 1000 + 1], corners_mm[:-1], corners_mm[1:]).min(1))
    )


def describe_attachment(result: dict[str, Any]) -> str:
    lines: list[str] = list(result["reading"])
    for take in result["takes"]:
        off = "" if take["off_path_mm"] is None else f"; typically {take['off_path_mm']:.0f} mm off the path"
        lines.append(f"Slots of {take['scenario']}: {show_states(take['slots'])}{off}")
    return "\n".join(lines)
