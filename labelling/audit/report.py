"""An audit's result for people and for programs, and what follows from it."""

import csv
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from ...common.errors import InputError
from ..reading.dataset import Dataset
from ..store import layout
from .whole_dataset import AuditResult

LISTED = 10  # suspects in the text; JSON and --out have them all
SAMPLE_FORMATS, PICTURE_FORMATS = (".csv", ".npy"), (".png", ".pdf", ".svg")
PER_SAMPLE = np.dtype(
    [("sample_id", "<i8")]
    + [(name, "<f8") for name in ("x_mm", "y_mm", "offset_x_mm", "offset_y_mm", "sigma_mm", "mismatch")]
    + [("suspect", "u1")]
)


def check_request(folder: Path, out: Path | None, picture: Path | None, reject: bool) -> None:
    """Refuses now what would fail only after the audit."""
    for option, path, formats in (("--out", out, SAMPLE_FORMATS), ("--picture", picture, PICTURE_FORMATS)):
        if path and path.suffix.lower() not in formats:
            raise InputError(f"{option} {path}: the name must end in {' or '.join(formats)}")
        if path and not path.parent.is_dir():
            raise InputError(f"{option} {path}: there is no folder {path.parent}")
    if reject and not (folder / layout.DATABASE).exists():
        raise InputError(f"--reject: {folder} is an export, and only a campaign's own folder can be changed")


def summarise_audit(dataset: Dataset, result: AuditResult) -> dict[str, Any]:
    suspect, names = result.suspect, [table.name for table in dataset.setup.tables]
    errors_mm = result.error_mm[np.isfinite(result.sigma_mm) & ~suspect]
    quantiles_mm = np.quantile(errors_mm, [0.5, 0.95]).round(3).tolist() if len(errors_mm) else [None, None]
    suspects = dataset.labels[suspect]
    return {
        "name": dataset.setup.name,
        "source": dataset.setup.source,
        "samples": len(dataset),
        "audited": int(result.audited.sum()),
        "only_along_their_row": int((result.audited & ~result.across_passes & ~suspect).sum()),
        "offset_mm": dict(zip(("median", "p95"), quantiles_mm, strict=True)),
        "suspects": [
            {
                "sample_id": sample,
                "table": names[table],
                "position_mm": position_mm,
                "reason": result.suspects[sample],
            }
            for sample, table, position_mm in zip(
                *(suspects[name].tolist() for name in ("sample_id", "table", "position_mm")), strict=True
            )
        ],
    }


def describe_audit(summary: dict[str, Any], rejected: bool) -> str:
    lines = ["{name} ({source}): {audited:,} of {samples:,} samples audited.".format(**summary)]
    if unaudited := summary["samples"] - summary["audited"]:
        lines.append(f"{unaudited:,} have too few neighbours to be placed.")
    if along := summary["only_along_their_row"]:
        lines.append(
            f"{along:,} have neighbours only in their own row, so a shift of the whole row would not show."
        )
    if summary["offset_mm"]["median"] is not None:
        lines.append(
            "Estimate from label: median {median:.2f} mm, 95% within {p95:.2f} mm.".format(
                **summary["offset_mm"]
            )
        )
    if not (suspects := summary["suspects"]):
        return "\n".join([*lines, "No suspects."])
    lines.append(f"Suspects: {len(suspects):,}")
    groups = Counter((suspect["table"], suspect["reason"]) for suspect in suspects)
    for (table, reason), count in groups.most_common(LISTED):
        ids = [s["sample_id"] for s in suspects if (s["table"], s["reason"]) == (table, reason)]
        which = (
            f"sample {ids[0]}" if count == 1 else f"{count:,} samples with ids from {min(ids)} to {max(ids)}"
        )
        lines.append(f"  {table}, {which}: {reason}")
    if len(groups) > LISTED:
        lines.append("  and more: --json lists them all")
    advice = "They are rejected; the command that recorded the dataset now retakes them."
    return "\n".join([*lines, advice if rejected else "--reject marks them for retake."])


def write_samples(dataset: Dataset, result: AuditResult, path: Path) -> None:
    """A CSV with empty cells where a sample was not placed, or a structured array with NaN there."""
    sigma_mm = np.where(np.isfinite(result.sigma_mm), result.sigma_mm, np.nan)
    columns = [result.sample_id, *dataset.positions_mm.T[:2], *result.offset_mm.T, sigma_mm, result.mismatch]
    rows = np.rec.fromarrays([*columns, result.suspect], PER_SAMPLE)
    if path.suffix.lower() == ".npy":
        with path.open("wb") as file:
            return np.save(file, rows)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*(PER_SAMPLE.names or ()), "reason"])
        for row in rows:
            values = row.item()
            cells = (round(value, 4) if value == value else "" for value in values)
            writer.writerow([*cells, result.suspects.get(values[0], "")])
    return None


def draw_audit(dataset: Dataset, result: AuditResult, path: Path) -> None:
    from ..drawing import ALARM, new_figure, plain

    figure, (room, spread) = new_figure(1, 2, size_in=(11, 5), width_ratios=(3, 2))
    x_mm, y_mm, _ = dataset.positions_mm.T
    suspect, error_mm = result.suspect, result.error_mm
    points_per_mm = 380 / max(np.ptp(x_mm), np.ptp(y_mm), 100)
    placed, size = np.isfinite(error_mm), max((dataset.setup.step_mm or 5) * points_per_mm, 1) ** 2
    dots = {"s": size, "marker": "s", "linewidths": 0, "rasterized": True}
    shown = room.scatter(
        x_mm[placed], y_mm[placed], c=error_mm[placed], cmap="Blues", vmin=-0.15, vmax=1, **dots
    )
    figure.colorbar(shown, label="estimate from label (mm)", extend="max").ax.set_ylim(0, 1)
    for mask, colour, name in ((~result.audited, "#999999", "not audited"), (suspect, ALARM, "suspects")):
        if mask.any():
            room.scatter(
                x_mm[mask],
                y_mm[mask],
                c=colour,
                label=f"{name}: {mask.sum():,}",
                **dots | {"s": max(size, 6)},
            )
    room.set(xlabel="x (mm)", ylabel="y (mm)")
    room.set_aspect("equal", adjustable="datalim")
    if room.get_legend_handles_labels()[0]:
        figure.legend(loc="outside lower left", ncols=2, frameon=False)
    groups_mm = [error_mm[placed & mask].clip(0.003, 10) for mask in (~suspect, suspect)]
    spread.hist(groups_mm, np.geomspace(0.003, 10, 50), stacked=True, log=True, color=["#0072b2", ALARM])
    spread.set(xscale="log", xlabel="estimate from label (mm)", ylabel="samples")
    figure.suptitle(plain(f"Audit of {dataset.setup.name} ({dataset.setup.source})"))
    figure.savefig(path)


def reject_suspects(folder: Path, result: AuditResult) -> None:
    from ..store.writer import Store

    with Store.open_existing(folder) as store:
        for reason in set(result.suspects.values()):
            store.reject([sample for sample, why in result.suspects.items() if why == reason], reason)
        store.log("audit", f"{len(result.suspects):,} suspects rejected", samples=len(result.suspects))
