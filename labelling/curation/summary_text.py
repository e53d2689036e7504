"""A dataset's summary, for a terminal."""

import textwrap
from typing import Any

from rich.cells import cell_len

from .wording import counted, in_words, listed, printable

WIDTH = 110
MAX_LINES = 8  # of one list; the JSON has them all
SOURCES = {
    "simulated": "SIMULATED data: no radio measured it.",
    "replayed": "REPLAYED data: its CSI was recorded earlier, and need not follow its labels.",
}
NOTES = {"assumed": "Assumed", "changes": "Changed"}  # keys of a scene that hold sentences
COUNTS = {
    "user": "user",
    "samples": "recorded",
    "missing": "missing",
    "provisional": "unconfirmed",
    "gaps": "gaps",
    "rejected": "rejected",
    "retaken": "retaken",
}
RARE_COUNTS = ("provisional", "gaps")  # they get a column only if there are any
LENGTHS = {
    "cnn_error_mm": "model error",
    "recent_cnn_error_mm": "lately",
    "slip_sensitivity_mm": "slip limit",
    "absolute_uncertainty_mm": "absolute +/-",
    "relative_uncertainty_mm": "relative +/-",
    "worst_relative_uncertainty_mm": "at worst",
}


def describe(summary: dict[str, Any]) -> str:
    lines = [SOURCES[summary["source"]]] if summary["source"] in SOURCES else []
    lines += describe_judgement(summary["judgement"], summary["name"])
    lines += ["", "Contents", *_facts(summary), "", *_tables(summary["tables"])]
    if validation := summary.get("validation"):
        lines.append(f"Positioning model, on recent samples: {validation['line']}.")
    if summary["kind"] == "nomadic":
        notes = {take["scenario"]: describe_take(take) for take in summary["takes"]}
        scenarios = {f"{name}  {notes.get(name, '')}": n for name, n in summary["scenarios"].items()}
        lines += _listing("Scenarios", scenarios, limit=len(scenarios))
    epochs = {
        "  ".join(str(epoch[key]) for key in ("epoch", "began", "reason") if key in epoch): epoch["samples"]
        for epoch in summary["epochs"]
    }
    lines += _listing("Epochs", epochs)
    lines += _listing("Rejected", summary["rejections"])
    return "\n".join(map(printable, lines))


def describe_judgement(judgement: dict[str, Any], name: str = "") -> list[str]:
    """Lines, from `Judgement.as_json`."""
    lines = [f"{name}: {judgement['line']}" if name else judgement["line"]]
    for title, key in (("What went wrong", "problems"), ("What to do", "next_steps")):
        if judgement[key]:  # not wrapped, so that a command can be copied
            lines += ["", title, *(f"  - {text}" for text in judgement[key])]
    lines += ["", "Checks", *(line for row in judgement["rows"].items() for line in _row(*row))]
    return list(map(printable, lines))


def _row(title: str, text: str) -> list[str]:
    first = f"  {title:<12} "
    return textwrap.wrap(
        text,
        WIDTH,
        initial_indent=first,
        subsequent_indent=" " * len(first),
        break_long_words=False,
        break_on_hyphens=False,
    )


def describe_take(take: dict[str, Any]) -> str:
    parts = [counted(take["gap_count"], "gap")]
    if take["late_p99_s"] is not None:
        parts.append(f"99% within {1e3 * take['late_p99_s']:.1f} ms of their slots")
    if take["tracked_slots"] is not None:
        parts.append(f"walker tracked in {take['tracked_slots']:,} of {take['slots']:,} slots")
    if marks := [f"{mark['key']!r} at {mark['elapsed_s']:.1f} s" for mark in take["marks"]]:
        parts.append(f"marks {', '.join(marks[:MAX_LINES])}{', ...' if marks[MAX_LINES:] else ''}")
    return "; ".join(parts)


def _facts(summary: dict[str, Any]) -> list[str]:
    low_hz, high_hz = summary["frequency_range_hz"]
    scene = dict(summary["scene"])
    notes = [  # by an import or a bridge
        ("" if index else title, str(text))
        for key, title in NOTES.items()
        if isinstance(scene.get(key), list)
        for index, text in enumerate(scene.pop(key))
    ]
    facts = {
        "CSI": f"{summary['antennas']} antennas x {summary['subcarriers']} subcarriers, "
        f"{low_hz / 1e6:,.2f} to {high_hz / 1e6:,.2f} MHz, {summary['source']}",
        "Radio": _radio(summary),
        "Labels": _labels(summary),
        "Grid": summary["step_mm"] and f"{summary['step_mm']:g} mm steps",
        "Session": summary["interval_s"] and f"a sample every {summary['interval_s']:g} s",
        "Taken": summary["first"] and f"{summary['first']} to {summary['last']}",
        "Shards": summary.get("shards") and f"{summary['shards']}, {summary['shard_bytes'] / 1e6:,.1f} MB",
        "Scene": ", ".join(f"{key} = {in_words(value)}" for key, value in scene.items()),
    }
    return [line for name, text in [*facts.items(), *notes] if text for line in _row(name, text)]


def _labels(summary: dict[str, Any]) -> str:
    """What differs from one user on each XY table."""
    said = ["They give the pose of the station, which moves."] * (summary["moving_end"] == "station")
    for table in summary["tables"]:
        name, axes = table["name"], table["axes"]
        if axes and axes != ["x", "y"] and not table["follows"]:
            said.append(f"Table {name} moves in {listed(axes)}.")
        if table["still_mm"]:
            said.append("User {} stands at ({:g}, {:g}, {:g}) mm.".format(name, *table["still_mm"]))
        elif table["follows"]:
            said.append(f"User {name} rides on {table['follows']}.")
    return " ".join(said)


def _radio(summary: dict[str, Any]) -> str:
    groups = len(summary["clock_groups"])
    traits = [f"{groups} clock groups"] * (groups > 1) + ["amplitudes only"] * (not summary["has_phase"])
    return ", ".join(traits)


def _tables(tables: list[dict[str, Any]]) -> list[str]:
    counts = [key for key in COUNTS if key not in RARE_COUNTS or any(table[key] for table in tables)]
    rows = [["table", *(COUNTS[key] for key in counts), *LENGTHS.values()]]
    for table in tables:
        lengths = ["-" if table[key] is None else f"{table[key]:.2f}" for key in LENGTHS]
        rows.append([table["name"], *(f"{table[key]:,}" for key in counts), *lengths])
    first, *widths = (max(map(cell_len, column)) for column in zip(*rows, strict=True))
    lines = [
        "  ".join([name + " " * (first - cell_len(name)), *map(str.rjust, cells, widths)])
        for name, *cells in rows
    ]
    return [
        *lines,
        "Lengths in mm; - is unknown. Slip limit: the smallest slip that the checks could have shown.",
        "Absolute: of the table's place in the room. Relative: of a label against others on its table (95%).",
    ]


def _listing(title: str, counts: dict[str, int], limit: int = MAX_LINES) -> list[str]:
    if not counts:
        return []
    shown, rest = list(counts.items())[:limit], list(counts.values())[limit:]
    if rest:
        shown.append((f"in {len(rest):,} more; --json lists them", sum(rest)))
    return ["", f"{title} (samples)", *(f"  {count:>9,}  {text}" for text, count in shown)]
