"""Pictures of positioning errors. No TensorFlow."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection

from ...common.arrays import Array
from ...labelling.drawing import ALARM, INK, colour, draw_room, new_figure, plain
from ...labelling.records import Setup
from ..core.sample_pool import some_of

MOST_DRAWN = 2500
MOST_MAPPED = 30_000
CLOSE_UP_SAMPLES = 120


def title_of(setup: Setup, text: str) -> str:
    return f"{plain(setup.name)}{'' if setup.source == 'measured' else f' ({setup.source})'}: {text}"


def _draw_pairs(axes: Any, true_mm: Array, predicted_mm: Array, size: float) -> None:
    axes.add_collection(
        LineCollection(list(np.stack([true_mm, predicted_mm], 1)), colors=INK, linewidths=0.4)
    )
    axes.plot(*true_mm.T, "o", color=colour(0), markersize=size, fillstyle="none", label="true")
    axes.plot(*predicted_mm.T, ".", color=ALARM, markersize=size, label="predicted")


def plot_true_against_predicted(true_mm: Array, predicted_mm: Array, setup: Setup, path: Path) -> None:
    """The whole room, and a close-up in which errors of a millimetre show."""
    true_mm = true_mm[:, :2]
    errors_mm = np.linalg.norm(predicted_mm - true_mm, axis=1)
    figure, (room, close_up) = new_figure(1, 2, size_in=(11, 5.6))
    drawn = some_of(np.arange(len(true_mm)), MOST_DRAWN)
    _draw_pairs(room, true_mm[drawn], predicted_mm[drawn], 2)
    draw_room(room, setup)
    room.set_title(f"{len(drawn):,} of the samples", fontsize=10)
    room.legend(loc="lower right", fontsize=9, markerscale=2)
    near = np.argsort(np.abs(true_mm - true_mm[drawn[len(drawn) // 2]]).max(axis=1))[:CLOSE_UP_SAMPLES]
    _draw_pairs(close_up, true_mm[near], predicted_mm[near], 7)
    close_up.set(xlabel="x (mm)", ylabel="y (mm)")
    close_up.set_title("Close-up", fontsize=10)
    close_up.set_aspect("equal", adjustable="datalim")
    figure.suptitle(
        title_of(setup, f"mean error {errors_mm.mean():.2f} mm over {len(true_mm):,} unseen samples")
    )
    figure.savefig(path)


def plot_cdf(errors_mm: dict[str, Array], setup: Setup, path: Path) -> None:
    figure, axes = new_figure()
    shares = np.linspace(0.002, 1, 500)
    for name, errors in errors_mm.items():
        axes.plot(
            np.quantile(errors, shares), 100 * shares, label=f"{plain(name)}, mean {errors.mean():.2f} mm"
        )
    axes.set(xscale="log", xlabel="error (mm)", ylabel="samples within this error (%)", ylim=(0, 100))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_title(title_of(setup, "positioning error"))
    figure.legend(loc="outside lower center", fontsize=9)
    figure.savefig(path)


def plot_error_map(
    true_mm: Array, errors_mm: Array, setup: Setup, path: Path, angles_deg: Array | None = None
) -> None:
    """From above. With (samples, 3) also from the side, and with `angles_deg` also against those."""
    panels = 1 + (true_mm.shape[1] > 2) + (angles_deg is not None)
    figure, row = new_figure(1, panels, size_in=(6.8 if panels == 1 else 5.6 * panels, 6.4), squeeze=False)
    above, *others = row[0]
    drawn = some_of(np.arange(len(true_mm)), MOST_MAPPED)
    drawn = drawn[np.argsort(errors_mm[drawn])]  # the worst on top
    size = np.clip(30_000 / len(drawn), 1.5, 12)
    style = {"c": errors_mm[drawn], "s": size, "linewidths": 0, "vmin": 0}
    style["vmax"] = np.quantile(errors_mm, 0.99)
    dots = above.scatter(*true_mm[drawn, :2].T, **style)
    draw_room(above, setup)
    if true_mm.shape[1] > 2:
        along = int(np.ptp(true_mm[:, 1]) > np.ptp(true_mm[:, 0]))
        others[0].scatter(true_mm[drawn, along], true_mm[drawn, 2], **style)
        others[0].set(xlabel=f"{'xy'[along]} (mm)", ylabel="z (mm)")
        others[0].set_aspect("equal", adjustable="datalim")
    if angles_deg is not None:
        others[-1].scatter(angles_deg[drawn], errors_mm[drawn], **style)
        others[-1].set(xlabel="angle (degrees)", ylabel="error (mm; a degree counts as one)")
    figure.colorbar(dots, ax=row[0], label="error (mm)", extend="max", shrink=0.8)
    figure.suptitle(title_of(setup, "error at each scored sample"))
    figure.savefig(path)
