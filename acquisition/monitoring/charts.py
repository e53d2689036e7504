"""Numbers turned into SVG coordinates. Plain SVG takes the page's colours and needs no script."""

import base64
import io
import math
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from PIL import Image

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
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def chart(
    timeline: Timeline, times_ns: Array, values: Array, tables: Array, marked: Array | None = None
) -> Chart | None:
    """Each table's mean over time. `marked` values are drawn singly, and do not set the scale."""
    known = np.isfinite(values)
    if not known.any():
        return None
    marked = np.zeros(len(values), bool) if marked is None else marked
    shares, plain = timeline.share(times_ns), known & ~marked
    means = {
        table: _binned(shares[chosen], values[chosen])
        for table in np.flatnonzero(np.bincount(tables[plain])).tolist()
        for chosen in [plain & (tables == table)]
    }
    step, steps = _scale(max((float(y.max()) for _, y in means.values()), default=float(values[known].max())))

    def points(x: Array, y: Array) -> list[str]:
        rows: list[list[float]] = (1000 * np.column_stack([x, 1 - (y / step / steps).clip(max=1)])).tolist()
        return [f"{across:.0f} {down:.0f}" for across, down in rows]

    spots = points(shares[marked], np.nan_to_num(values[marked], nan=math.inf))
    return Chart(
        lines={table: "M" + "L".join(points(*mean)) + "h0" for table, mean in means.items()},
        marks="".join(f"M{spot}h0" for spot in dict.fromkeys(spots[-500:])),
        largest_mark=float(values[marked & known].max(initial=0)),
        x_ticks=timeline.ticks(),
        y_ticks=[(100 - 100 * tick / steps, f"{tick * step:.4g}") for tick in range(steps + 1)],
    )


def _binned(shares: Array, values: Array) -> tuple[Array, Array]:
    bins = (shares * BINS).astype(int).clip(max=BINS - 1)
    counts = np.bincount(bins)
    filled = counts > 0
    return np.bincount(bins, shares)[filled] / counts[filled], np.bincount(bins, values)[filled] / counts[
        filled
    ]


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
    low_db, high_db = np.percentile(levels_db, (2, 99.8)).tolist()
    palette = Image.fromarray(SHADES[None]).resize((256, 1), Image.Resampling.BILINEAR).tobytes()
    urls: list[str] = []
    for shades in np.interp(levels_db, (low_db, max(high_db, low_db + 1)), (0, 255)).astype(np.uint8):
        picture, file = Image.fromarray(shades), io.BytesIO()
        picture.putpalette(palette)
        picture.save(file, "PNG", compress_level=1)
        urls.append(f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}")
    return urls, low_db, high_db
