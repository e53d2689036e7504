"""An audit's result for people and for programs, and what follows from it."""

import csv
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from ...common.errors import CsirigError, InputError
from ...common.number_lists import show_numbers
from ..evidence import Result
from ..places import height_step_mm
from ..reading.dataset import Dataset
from ..store import layout
from ..store.metadata import Metadata
from .blame import ELSEWHERE, JUMPED
from .outcome import AUDIT_FACT, BLIND_TO, STANDS_STILL
from .whole_dataset import AuditResult

LISTED = 10  # suspects in the text; JSON and --out have them all
SAMPLE_FORMATS, PICTURE_FORMATS = (".csv", ".npy"), (".png", ".pdf", ".svg")
NEXT_STEPS = {  # by whether the dataset is an import, and whether the suspects were rejected
    (False, False): "--reject hides them from readers, and marks them for retake.",
    (False, True): "They are rejected. The command that recorded them would now retake them.",
    (True, False): "Mend their labels and import again, or hide them from readers with --reject.",
    (True, True): "They are rejected, and so hidden from readers and exports.",
}
PER_SAMPLE = np.dtype(
    [("sample_id", "<i8")]
    + [(name, "<f8") for name in ("x_mm", "y_mm", "offset_x_mm", "offset_y_mm", "sigma_mm", "mismatch")]
    + [("suspect", "u1"), ("audited", "u1"), ("sees_mm", "<f8")]
    + [(name, "<f8") for name in ("z_mm", "offset_z_mm", "angle_deg", "offset_deg")]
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
    errors_mm = result.error_mm[result.audited & ~suspect]
    quantiles_mm = np.quantile(errors_mm, [0.5, 0.95]).round(3).tolist() if len(errors_mm) else [None, None]
    suspects, offsets_mm = dataset.labels[suspect], result.offset_mm[suspect].round(2).tolist()
    results = {o["result"] for o in result.tables.values() if o["samples"] and o["detail"] != STANDS_STILL}
    further = np.column_stack([result.offset_z_mm, result.offset_deg])[suspect].round(2)
    return {
        "name": dataset.setup.name,
        "source": dataset.setup.source,
        "imported": "imported_from" in dataset.setup.scene,
        "result": next(
            (r for r in (Result.FAILED, Result.CANNOT_TELL, Result.PASSED) if r in results),
            Result.CANNOT_TELL,
        ).value,
        "samples": len(dataset),
        "audited": int(result.audited.sum()),
        "not_audited_ids": result.sample_id[~result.audited][:LISTED].tolist(),
        "only_along_their_row": int((result.audited & ~result.across_passes & ~suspect).sum()),
        "offset_mm": dict(zip(("median", "p95"), quantiles_mm, strict=True)),
        "tables": {
            name: {key: value for key, value in outcome.items() if key != "suspect_ids"}
            for name, outcome in result.tables.items()
        },
        "suspects": [
            {
                "sample_id": sample,
                "table": names[table],
                "position_mm": position_mm,
                "offset_mm": offset_mm if np.isfinite(offset_mm).all() else None,
                "offset_z_mm": offset_z_mm,
                "offset_deg": offset_deg,
                "reason": result.suspects[sample],
            }
            for sample, table, position_mm, offset_mm, (offset_z_mm, offset_deg) in zip(
                *(suspects[name].tolist() for name in ("sample_id", "table", "position_mm")),
                offsets_mm,
                np.where(np.isfinite(further), further.astype(object), np.array(None)).tolist(),
                strict=True,
            )
        ],
    }


def describe_audit(summary: dict[str, Any], rejected: bool) -> str:
    lines = ["{name} ({source}): {audited:,} of {samples:,} samples audited.".format(**summary)]
    if unaudited := summary["samples"] - summary["audited"]:
        which = f" (ids {_ids(summary['not_audited_ids'])})" if unaudited <= LISTED else ""
        lines.append(f"Not audited, as their neighbours cannot place them: {unaudited:,}{which}.")
    if along := summary["only_along_their_row"]:
        lines.append(
            f"Placed only by their own pass, so a shift of that whole pass would not show: {along:,}."
        )
    if summary["offset_mm"]["median"] is not None:
        lines.append(
            "Estimate from label: median {median:.2f} mm, 95% within {p95:.2f} mm.".format(
                **summary["offset_mm"]
            )
        )
    tables = {name: outcome for name, outcome in summary["tables"].items() if outcome["samples"]}
    if seen_mm := [outcome["sees_mm"] for outcome in tables.values() if outcome["sees_mm"]]:
        lines.append(
            f"A single label shows from about {max(seen_mm):.2g} mm off, and a run of them from less."
        )
    unknown = {name: o["detail"] for name, o in tables.items() if o["result"] == Result.CANNOT_TELL}
    lines += [f"{name} cannot be audited: {detail}." for name, detail in unknown.items()]
    lines += [f"On {name}, {BLIND_TO[axis]}." for name, o in tables.items() for axis in o["blind_to"]]
    if not (suspects := summary["suspects"]):
        if len(unknown) < len(tables):
            lines.append("No suspects on the other tables." if unknown else "No suspects.")
        return "\n".join(lines)
    lines.append(f"Suspects: {len(suspects):,}")
    groups = defaultdict[tuple[str, str], list[dict[str, Any]]](list)
    for suspect in suspects:
        groups[suspect["table"], suspect["reason"]].append(suspect)
    for (table, reason), group in sorted(groups.items(), key=lambda item: -len(item[1]))[:LISTED]:
        lines.append(f"  {table}, {_which(group)}: {reason}{_where(group, reason)}")
    if len(groups) > LISTED:
        lines.append("  and more: --json lists them all")
    return "\n".join([*lines, NEXT_STEPS[summary["imported"], rejected]])


def _ids(ids: list[int]) -> str:
    """As `csirig reject --id` takes them."""
    return show_numbers(sorted(ids))


def _which(suspects: list[dict[str, Any]]) -> str:
    ids = sorted(suspect["sample_id"] for suspect in suspects)
    if len(ids) == 1:
        return f"sample {ids[0]}"
    if np.count_nonzero(np.diff(ids) > 1) < LISTED:
        return f"{len(ids):,} samples ({_ids(ids)})"
    return f"{len(ids):,} samples with ids from {ids[0]} to {ids[-1]}"


def _where(suspects: list[dict[str, Any]], reason: str) -> str:
    if len(suspects) > 1 or reason not in (JUMPED, ELSEWHERE):
        return ""
    offset_z_mm = suspects[0]["offset_z_mm"]
    offset_mm = suspects[0]["offset_mm"] + [offset_z_mm] * (offset_z_mm is not None)
    labelled_mm = np.array(suspects[0]["position_mm"][: len(offset_mm)])
    labelled, near = (", ".join(f"{mm:.0f}" for mm in at) for at in (labelled_mm, labelled_mm + offset_mm))
    return f". It is labelled ({labelled}), and belongs near ({near})"


def write_samples(dataset: Dataset, result: AuditResult, path: Path) -> None:
    """A CSV with empty cells where a sample was not placed, or a structured array with NaN there."""
    sigma_mm, sees_mm = (np.where(np.isfinite(mm), mm, np.nan) for mm in (result.sigma_mm, result.sees_mm))
    columns = [result.sample_id, *dataset.positions_mm.T[:2], *result.offset_mm.T, sigma_mm, result.mismatch]
    columns += [result.suspect, result.audited, sees_mm, dataset.positions_mm[:, 2], result.offset_z_mm]
    rows = np.rec.fromarrays([*columns, dataset.labels["commanded_deg"], result.offset_deg], PER_SAMPLE)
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
    """From above and, if the samples have several heights, from the side."""
    from ..drawing import ALARM, new_figure, plain

    positions_mm, suspect, error_mm = dataset.positions_mm, result.suspect, result.error_mm
    sides_mm, views = np.ptp(positions_mm, axis=0), [(0, 1)]
    if height_step_mm(dataset.labels) < np.inf:
        views.append((int(sides_mm[1] > sides_mm[0]), 2))
    size_in, widths = (5 + 6 * len(views), 5), [*[3] * len(views), 2]
    figure, (*rooms, spread) = new_figure(1, len(widths), size_in=size_in, width_ratios=widths)
    placed = np.isfinite(error_mm)
    most_mm = (
        max(1.0, float(np.quantile(error_mm[placed & ~suspect], 0.95))) if (placed & ~suspect).any() else 1
    )
    shades = {"cmap": "Blues", "vmin": -0.15 * most_mm, "vmax": most_mm}
    for room, view in zip(rooms, views, strict=True):
        seen_mm, points_per_mm = positions_mm[:, view], 380 / max(*sides_mm[list(view)], 100)
        size = max((dataset.setup.step_mm or 5) * points_per_mm, 1) ** 2
        dots = {"s": size, "marker": "s", "linewidths": 0, "rasterized": True}
        shown = room.scatter(*seen_mm[placed].T, c=error_mm[placed], **shades, **dots)
        for mask, colour, name in ((~result.audited, "#999999", "not audited"), (suspect, ALARM, "suspects")):
            if mask.any():
                label = f"{name}: {mask.sum():,}"
                room.scatter(*seen_mm[mask].T, c=colour, label=label, **dots | {"s": max(size, 6)})
        room.set(xlabel=f"{'xyz'[view[0]]} (mm)", ylabel=f"{'xyz'[view[1]]} (mm)")
        room.set_aspect("equal", adjustable="datalim")
        if room is rooms[-1]:
            figure.colorbar(shown, label="estimate from label (mm)", extend="max").ax.set_ylim(0, most_mm)
    if (legend := rooms[0].get_legend_handles_labels())[0]:
        figure.legend(*legend, loc="outside lower left", ncols=2, frameon=False)
    groups_mm = [error_mm[placed & mask].clip(0.003, 10) for mask in (~suspect, suspect)]
    spread.hist(groups_mm, np.geomspace(0.003, 10, 50), stacked=True, log=True, color=["#0072b2", ALARM])
    spread.set(xscale="log", xlabel="estimate from label (mm)", ylabel="samples")
    figure.suptitle(plain(f"Audit of {dataset.setup.name} ({dataset.setup.source})"))
    figure.savefig(path)


def store_outcome(folder: Path, result: AuditResult, reject: bool) -> bool:
    """Whether the dataset took it. An export, a mirror, or a folder that is read-only or in use does not."""
    from ..store.writer import Store

    if not reject and not _is_writable(folder):
        return False
    try:
        store = Store.open_existing(folder)
    except CsirigError:
        if reject:
            raise
        return False
    with store:
        store.set_fact(AUDIT_FACT, result.tables)
        if reject and result.suspects:
            for reason in set(result.suspects.values()):
                store.reject([sample for sample, why in result.suspects.items() if why == reason], reason)
            store.log("audit", f"{len(result.suspects):,} suspects rejected", samples=len(result.suspects))
    return True


def _is_writable(folder: Path) -> bool:
    return (
        os.access(folder, os.W_OK)
        and os.access(folder / layout.DATABASE, os.W_OK)
        and not Metadata(folder).is_mirror
    )
