"""One house style for every picture. No pyplot, so no window and no global state."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Polygon
from matplotlib.text import Text

from .fonts import families_for
from .records import Setup

# Okabe and Ito's colours, which stay distinct for colour-blind readers.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
INK = "#333333"
ALARM = "#d55e00"


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def plain(text: str) -> str:
    """Users' text, kept from being read as mathtext."""
    return text.replace("$", r"\$")


class _Figure(Figure):
    """Users' names may be in any script. A letter that no font of this computer has becomes a "?"."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        for text in self.findobj(Text):
            if not (written := text.get_text()).isascii():
                shown = "".join(c if c.isascii() or families_for(c) else "?" for c in written)
                text.set(text=shown, fontfamily=families_for(shown.replace("\n", "")))
        super().savefig(*arguments, **options)


def new_figure(
    rows: int = 1, columns: int = 1, *, size_in: tuple[float, float] = (6.4, 4.8), **subplots: Any
) -> tuple[Figure, Any]:
    """A figure and its axes, as `pyplot.subplots` gives them. Save it with `figure.savefig`."""
    figure = _Figure(figsize=size_in, dpi=130, layout="constrained")
    axes = figure.subplots(rows, columns, **subplots)
    for each in figure.axes:
        each.spines[["top", "right"]].set_visible(False)
        each.set_prop_cycle(color=COLOURS)
        each.set_axisbelow(True)
        each.grid(color="#e6e6e6", linewidth=0.6)
        each.tick_params(labelsize=9, colors=INK)
    return figure, axes


def draw_room(axes: Axes, setup: Setup) -> None:
    """The antennas, the tables' outlines and still users from above. `axes.legend()` names the antennas."""

    def name(text: str, x_mm: float, y_mm: float) -> None:
        axes.annotate(plain(text), (x_mm, y_mm), (0, 4), textcoords="offset points", fontsize=9, color=INK)

    x_mm, y_mm, _ = setup.antenna_positions_mm.T
    label = f"{len(x_mm)} antenna{'s' * (len(x_mm) > 1)}{', at home' * (setup.moving_end == 'station')}"
    axes.plot(x_mm, y_mm, "v", color=INK, markersize=4, label=label)
    for station in setup.stations:
        name(station.name, x_mm[list(station.antennas)].min(), y_mm[list(station.antennas)].max())
    for table in setup.tables:
        if table.still_mm:
            axes.plot(*table.still_mm[:2], "o", color=INK, markersize=4)
            name(table.name, *table.still_mm[:2])
        if table.outline_mm and table.moves:
            style = ":" if table.follows else "-"  # its name would lie on its table's
            axes.add_patch(Polygon(table.outline_mm, fill=False, ec=INK, lw=0.8, ls=style, zorder=3))
            if not table.follows:
                xs, ys = zip(*table.outline_mm, strict=True)
                name(table.name, min(xs), max(ys))
    axes.set(xlabel="x (mm)", ylabel="y (mm)")
    axes.set_aspect("equal", adjustable="datalim")
    axes.autoscale_view()
