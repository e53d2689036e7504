"""What a dataset holds, and how far its labels can be trusted."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from ...common.arrays import Array
from ..findings import Finding
from ..reading.dataset import open_dataset
from ..records import Setup, State, blank_labels
from ..store import layout
from ..store.metadata import Metadata
from ..takes import Take, excused, read_takes, stored_takes

RECENT_PREDICTIONS = 1000  # of a table
_FIELDS = ("table", "scenario", "epoch", "time_ns", "uncertainty_mm", "flags")


def summarise(folder: Path | str) -> dict[str, Any]:
    """Plain values, ready for JSON. An export has no history, so its lists of that are empty."""
    folder = Path(folder)
    if (folder / layout.DATABASE).exists():
        return _summarise_campaign(Metadata(folder))
    with open_dataset(folder) as data:
        summary = _summarise_samples(data.setup, [data.labels], np.full((1, 2), np.nan), read_takes(data))
    return summary | {"uid": data.uid, "is_export": True}


def _summarise_campaign(metadata: Metadata) -> dict[str, Any]:
    summary = _summarise_samples(
        metadata.setup,
        metadata.label_blocks(State.CONFIRMED),
        metadata.predicted_mm(),
        stored_takes(metadata),
    )
    sensitivity_mm: dict[str, float] = metadata.fact("slip_sensitivity_mm") or {}
    for index, table in enumerate(summary["tables"]):
        table["slip_sensitivity_mm"] = _finite(
            sensitivity_mm.get(table["name"], sensitivity_mm.get(str(index)))
        )
    reasons = Counter[str]()
    sql = "SELECT state, table_index, reason, count(*) FROM samples WHERE state IN (?, ?) GROUP BY 1, 2, 3"
    for state, table, reason, count in metadata.query(sql, State.PROVISIONAL, State.REJECTED):
        name = State(state).name.lower()
        summary[name] += count
        summary["tables"][table][name] += count
        if state == State.REJECTED:
            reasons[reason] += count
    counted = {epoch["epoch"]: epoch for epoch in summary["epochs"]}
    for epoch in metadata.epochs():
        entry = counted.setdefault(epoch["epoch"], {"epoch": epoch["epoch"], "samples": 0})
        entry.update(reason=epoch["reason"], began=_iso(epoch["time_ns"]))
    shards = metadata.shards()
    return summary | {
        "uid": metadata.uid,
        "epochs": [counted[epoch] for epoch in sorted(counted)],
        "rejections": dict(reasons.most_common()),
        "shards": len(shards),
        "shard_bytes": sum(shard.size_bytes for shard in shards),
    }


def _summarise_samples(
    setup: Setup, blocks: Iterable[Array], predicted_mm: Array, takes: list[Take]
) -> dict[str, Any]:
    parts: dict[str, list[Array]] = {name: [] for name in (*_FIELDS, "error_mm")}
    for labels in chain([blank_labels(0)], blocks):
        for name in _FIELDS:
            parts[name].append(labels[name].copy())
        parts["error_mm"].append(cnn_errors_mm(labels, predicted_mm))
    columns = {name: np.concatenate(parts.pop(name)) for name in list(parts)}
    tables = [_summarise_table(setup, index, columns, takes) for index in range(len(setup.tables))]
    times_ns, flags = columns["time_ns"], columns["flags"][columns["flags"] > 0]
    timed = len(times_ns) and times_ns.max() > 0
    by_scenario = np.bincount(columns["scenario"], minlength=len(setup.scenarios)).tolist()
    epochs, by_epoch = np.unique(columns["epoch"], return_counts=True)
    return {
        "name": setup.name,
        "kind": setup.kind,
        "source": setup.source,
        "simulated": setup.source == "simulated",
        "is_export": False,
        "samples": len(times_ns),
        "planned": sum(table["planned"] for table in tables),
        "missing": sum(table["missing"] for table in tables),
        "complete": not any(table["missing"] for table in tables),
        "provisional": 0,
        "rejected": 0,
        "antennas": len(setup.antenna_positions_mm),
        "subcarriers": setup.frequencies_hz.shape[-1],
        "carrier_hz": setup.carrier_hz,
        "frequency_range_hz": [float(setup.frequencies_hz.min()), float(setup.frequencies_hz.max())],
        "step_mm": setup.step_mm,
        "interval_s": setup.interval_s,
        "first": _iso(times_ns.min()) if timed else None,
        "last": _iso(times_ns.max()) if timed else None,
        "scene": setup.scene,
        "tables": tables,
        "scenarios": {s.name: count for s, count in zip(setup.scenarios, by_scenario, strict=True)},
        "takes": [take.summary() for take in takes],
        "epochs": [
            {"epoch": e, "samples": n} for e, n in zip(epochs.tolist(), by_epoch.tolist(), strict=True)
        ],
        "oddities": {f.describe(): n for f in Finding if (n := int(np.count_nonzero(flags & int(f))))},
        "rejections": {},
    }


def cnn_errors_mm(labels: Array, predicted_mm: Array) -> Array:
    """For each sample, from `Metadata.predicted_mm`; NaN where there is no estimate."""
    misses_mm = predicted_mm.take(labels["sample_id"], axis=0, mode="clip") - labels["position_mm"][:, :2]
    return np.hypot(*misses_mm.T).astype(np.float32)


def _summarise_table(
    setup: Setup, index: int, columns: dict[str, Array], takes: list[Take]
) -> dict[str, Any]:
    table, own = setup.tables[index], np.flatnonzero(columns["table"] == index)
    errors_mm, stated_mm = (
        v[np.isfinite(v)] for v in (columns[n][own] for n in ("error_mm", "uncertainty_mm"))
    )
    return {
        "name": table.name,
        "user": table.user,
        "samples": len(own),
        "planned": table.planned,
        "missing": max(0, table.planned - len(own) - excused(takes, table.name)),
        "provisional": 0,
        "rejected": 0,
        "predicted": len(errors_mm),
        "cnn_error_mm": float(errors_mm.mean()) if len(errors_mm) else None,
        "recent_cnn_error_mm": float(errors_mm[-RECENT_PREDICTIONS:].mean()) if len(errors_mm) else None,
        "slip_sensitivity_mm": None,
        "absolute_uncertainty_mm": _finite(table.absolute_uncertainty_mm),
        "relative_uncertainty_mm": float(np.median(stated_mm)) if len(stated_mm) else None,
        "worst_relative_uncertainty_mm": float(stated_mm.max()) if len(stated_mm) else None,
    }


def _finite(value: float | None) -> float | None:
    return value if value is not None and np.isfinite(value) else None


def _iso(time_ns: int) -> str:
    return datetime.fromtimestamp(int(time_ns) // 10**9, UTC).astimezone().isoformat(" ")
