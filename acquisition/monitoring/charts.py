"""Numbers turned into SVG coordinates. Plain SVG takes the page's colours and needs no script."""

import base64
import io
import math
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from ...common.arrays import Array

BINS = 120
LONGEST_GAP_S = 600
SHADES = np.array(
    [(68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37)], np.uint8
)  # viridis


class Timeline:
    """The rig's time as a share from 0 to 1, with the days between nights left out."""

    def __init__(self, times_ns: Array) -> None:
        self._times_s: Array = np.unique(times_ns // 10**8) / 10 if len(times_ns) else np.zeros(1)
        elapsed_s = np.cumsum(np.diff(self._times_s, prepend=self._times_s[0]).clip(max=LONGEST_GAP_S))
        self._shares: Array = elapsed_s / max(elapsed_s[-1], 1e-3)

    def share(self, times_ns: Array) -> Array:
        return np.interp(times_ns.astype(float) / 1e9, self._times_s, self._shares)

    def ticks(self) -> list[tuple[float, str]]:
        length_s = self._times_s[-1] - self._times_s[0]
        spelling = "%H:%M:%S" if length_s < 600 else "%H:%M" if length_s < 16 * 3600 else "%a %H:%M"
        shares = (0, 1 / 3, 2 / 3, 1)
        times_s: list[float] = np.interp(shares, self._shares, self._times_s).tolist()
        return [
            (100 * share, datetime.fromtimestamp(s).strftime(spelling))
            for share, s in zip(shares, times_s, strict=True)
        ]


@dataclass(frozen=True)
class Chart:
    """Paths in a square of 1000 units; ticks in percent from the left and from the top."""

    lines: dict[int, str]  # by table
    marks: str
    largest_mark: float
    unknown: str  # ticks at the times that have no value
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def chart(
    timeline: Timeline,
    times_ns: Array,
    values: Array,
    tables: Array,
    marked: Array | None = None,
    least_top: float = 0,
) -> Chart | None:
    """Each table's mean over time. `marked` values are drawn singly, and at the top if they are far off.

    NaN stands for a value that nobody knows. It is never drawn as a number.
    """
    if not len(values):
        return None
    known = np.isfinite(values)
    marked = np.zeros(len(values), bool) if marked is None else marked
    shares, plain = timeline.share(times_ns), known & ~marked
    means = {
        table: _binned(shares[chosen], values[chosen])
        for table in np.flatnonzero(np.bincount(tables[plain])).tolist()
        for chosen in [plain & (tables == table)]
    }
    largest_mark = float(values[marked & known].max(initial=0))
    top = max([least_top, *(float(y.max()) for _, y in means.values())])
    step, steps = _scale(max(top, min(largest_mark, 10 * top)))
    spots = _points(shares[marked], np.nan_to_num(values[marked], nan=math.inf) / step / steps)
    return Chart(
        lines={table: _line(x, y / step / steps) for table, (x, y) in means.items()},
        marks="".join(f"M{spot}h0" for spot in dict.fromkeys(spots[-500:])),
        largest_mark=largest_mark,
        unknown=ticks(shares[~known & ~marked]),
        x_ticks=timeline.ticks(),
        y_ticks=[(100 - 100 * tick / steps, f"{tick * step:.4g}") for tick in range(steps + 1)]
        * bool(known.any()),
    )


def progress_chart(times_ns: Array, share_done: float, events_ns: Array, faults_ns: Array) -> Chart | None:
    """How much of the plan was there when, from an even selection of the samples' times."""
    if not len(times_ns):
        return None
    timeline, times_ns = Timeline(np.concatenate([times_ns, events_ns])), np.sort(times_ns)
    x, y = timeline.share(times_ns), np.linspace(0, share_done, len(times_ns))
    across = np.linspace(0, 1, 3 * BINS)
    spots = _points(at := timeline.share(faults_ns), np.interp(at, x, y))
    return Chart(
        lines={0: _line(across, np.interp(across, x, y, left=0))},
        marks="".join(f"M{spot}h0" for spot in dict.fromkeys(spots)),
        largest_mark=0,
        unknown="",
        x_ticks=timeline.ticks(),
        y_ticks=[(100 - percent, str(percent)) for percent in range(0, 101, 25)],
    )


def ticks(shares: Array) -> str:
    """A path with an upright line, 1000 units long, at each share of the width."""
    return "".join(f"M{x} 0v1000" for x in np.unique(np.rint(500 * shares).astype(int) * 2).tolist())


def _points(x: Array, y: Array) -> list[str]:
    """From shares of the width and of the height."""
    rows: list[list[float]] = (1000 * np.column_stack([x, 1 - y.clip(max=1)])).tolist()
    return [f"{across:.0f} {down:.0f}" for across, down in rows]


def _line(x: Array, y: Array) -> str:
    return "M" + "L".join(_points(x, y)) + "h0"


def _binned(shares: Array, values: Array) -> tuple[Array, Array]:
    bins = (shares * BINS).astype(int).clip(max=BINS - 1)
    counts = np.bincount(bins)
    filled = counts > 0
    x, y = (np.bincount(bins, each)[filled] / counts[filled] for each in (shares, values))
    return x, y


def round_up(value: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= value)


def _scale(largest: float) -> tuple[float, int]:
    largest = max(largest * 1.02, 0.01)
    step = round_up(largest / 4)
    return step, math.ceil(largest / step)


def heat_maps(levels_db: Array) -> tuple[list[str], float, float]:
    """(pictures, rows, columns) as PNG data URLs on one scale, and that scale's ends."""
    from PIL import Image  # late, as the explorer's start needs none of it

    low_db, high_db = np.percentile(levels_db, (2, 99.8)).tolist()
    palette = Image.fromarray(SHADES[None]).resize((256, 1), Image.Resampling.BILINEAR).tobytes()
    urls: list[str] = []
    for shades in np.interp(levels_db, (low_db, max(high_db, low_db + 1)), (0, 255)).astype(np.uint8):
        picture, file = Image.fromarray(shades), io.BytesIO()
        picture.putpalette(palette)
        picture.save(file, "PNG", compress_level=1)
        urls.append(f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}")
    return urls, low_db, high_db
