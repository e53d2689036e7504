"""What `csirig info` says: a dataset's judgement, and what it holds."""

from collections import deque
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from ...common.arrays import Array
from ..records import State
from ..store.metadata import Metadata
from .judgement import Judgement, judge
from .totals import Counts

RECENT_PREDICTIONS = 1000  # of a table


def summarise(folder: Path | str) -> dict[str, Any]:
    """Plain values, ready for JSON. An export has no history, so its lists of that are empty."""
    judgement = judge(folder)
    setup, totals = judgement.setup, judgement.totals
    span_ns = totals.span_ns if totals.span_ns and totals.span_ns[1] > 0 else None
    summary: dict[str, Any] = {
        "name": setup.name,
        "uid": judgement.inputs.uid,
        "kind": setup.kind,
        "source": setup.source,
        "simulated": setup.source == "simulated",
        "is_export": judgement.inputs.origin == "export",
        "complete": judgement.complete,
        **_counts(judgement.counts),
        "judgement": judgement.as_json(),
        "antennas": len(setup.antenna_positions_mm),
        "subcarriers": setup.frequencies_hz.shape[-1],
        "clock_groups": setup.radio().clock_groups,
        "has_phase": setup.has_phase,
        "carrier_hz": setup.carrier_hz,
        "frequency_range_hz": [float(setup.frequencies_hz.min()), float(setup.frequencies_hz.max())],
        "moving_end": setup.moving_end,
        "step_mm": setup.step_mm,
        "interval_s": setup.interval_s,
        "first": span_ns and _iso(span_ns[0]),
        "last": span_ns and _iso(span_ns[1]),
        "scene": setup.scene,
        "tables": [_table(judgement, index) for index in range(len(setup.tables))],
        "scenarios": {each.name: totals.scenarios[index] for index, each in enumerate(setup.scenarios)},
        "takes": [take.summary() for take in judgement.takes],
        "epochs": [{"epoch": epoch, "samples": count} for epoch, count in sorted(totals.epochs.items())],
        "oddities": judgement.flags,
        "rejections": judgement.rejections,
    }
    if not summary["is_export"]:
        _add_history(summary, Metadata(folder))
    return summary


def _counts(counts: Counts) -> dict[str, int]:
    named: dict[str, int] = dict(vars(counts))
    return {"samples": named.pop("recorded"), "provisional": named.pop("unconfirmed"), **named}


def _table(judgement: Judgement, index: int) -> dict[str, Any]:
    setup, table = judgement.setup.tables[index], judgement.tables[index]
    absolute_mm = setup.absolute_uncertainty_mm
    return {
        "name": table.name,
        "user": setup.user,
        "axes": list(setup.axes),
        "follows": setup.follows,
        "still_mm": setup.still_mm and list(setup.still_mm),
        **_counts(table.counts),
        "predicted": 0,
        "cnn_error_mm": None,
        "recent_cnn_error_mm": None,
        "slip_sensitivity_mm": table.slip_sensitivity_mm,
        "absolute_uncertainty_mm": absolute_mm if absolute_mm is not None and absolute_mm < np.inf else None,
        "relative_uncertainty_mm": table.uncertainty.median_mm,
        "worst_relative_uncertainty_mm": table.uncertainty.worst_mm,
    }


def _add_history(summary: dict[str, Any], metadata: Metadata) -> None:
    epochs = {entry["epoch"]: entry for entry in summary["epochs"]}
    for epoch in metadata.epochs():
        entry = epochs.setdefault(epoch["epoch"], {"epoch": epoch["epoch"], "samples": 0})
        entry.update(reason=epoch["reason"], began=_iso(epoch["time_ns"]))
    shards = metadata.shards()
    summary["epochs"] = [epochs[epoch] for epoch in sorted(epochs)]
    summary.update(shards=len(shards), shard_bytes=sum(shard.size_bytes for shard in shards))
    summary["validation"] = metadata.fact("validation")
    _add_cnn_errors(summary["tables"], metadata)


def _add_cnn_errors(tables: list[dict[str, Any]], metadata: Metadata) -> None:
    predicted_mm = metadata.predicted_mm()
    if np.isnan(predicted_mm).all():
        return
    sums_mm, recent_mm = np.zeros(len(tables)), [deque[float](maxlen=RECENT_PREDICTIONS) for _ in tables]
    for labels in metadata.label_blocks(State.CONFIRMED):
        errors_mm = cnn_errors_mm(labels, predicted_mm)
        for index, table in enumerate(tables):
            own_mm = errors_mm[np.isfinite(errors_mm) & (labels["table"] == index)]
            table["predicted"] += len(own_mm)
            sums_mm[index] += own_mm.sum(dtype=float)
            recent_mm[index].extend(own_mm[-RECENT_PREDICTIONS:].tolist())
    for table, sum_mm, recent in zip(tables, sums_mm.tolist(), recent_mm, strict=True):
        if recent:
            table.update(
                cnn_error_mm=sum_mm / table["predicted"], recent_cnn_error_mm=sum(recent) / len(recent)
            )


def cnn_errors_mm(labels: Array, predicted_mm: Array) -> Array:
    """For each sample, from `Metadata.predicted_mm`; NaN where there is no estimate."""
    misses_mm = predicted_mm.take(labels["sample_id"], axis=0, mode="clip") - labels["position_mm"][:, :2]
    return np.hypot(*misses_mm.T).astype(np.float32)


def _iso(time_ns: int) -> str:
    return datetime.fromtimestamp(int(time_ns) // 10**9, UTC).astimezone().isoformat(" ")
