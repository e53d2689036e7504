"""The points of the charts, gathered a block at a time: a run ends with its report, and must stay small."""

import numpy as np

from ...common.arrays import Array
from ...labelling.curation.summary import cnn_errors_mm
from ...labelling.records import State
from ...labelling.store.metadata import Metadata

MOST_POINTS = 20_000  # for a chart; beyond so many samples, each point is the mean of several
ERROR_POINT = np.dtype([("time_ns", "i8"), ("table", "i2"), ("samples", "i8"), ("error_mm", "f8")])


class ChartPoints:
    """Of the confirmed samples."""

    def __init__(self, metadata: Metadata) -> None:
        predicted_mm, stride = metadata.predicted_mm(), metadata.stored_count() // MOST_POINTS + 1
        times_ns, errors = [np.empty(0, np.int64)], [np.empty(0, ERROR_POINT)]
        for labels in filter(len, metadata.label_blocks(State.CONFIRMED)):
            own_ns = labels["time_ns"]
            times_ns.append(np.append(own_ns[::stride], (own_ns.min(), own_ns.max())))
            errors.append(_error_points(labels, cnn_errors_mm(labels, predicted_mm), stride))
        self.times_ns = np.concatenate(times_ns)  # some of them, with the first and the last
        self.errors = np.concatenate(errors)

    def mean_error_mm(self, table: int | None = None) -> float | None:
        own = self.errors if table is None else self.errors[self.errors["table"] == table]
        return float(np.average(own["error_mm"], weights=own["samples"])) if len(own) else None


def _error_points(labels: Array, errors_mm: Array, stride: int) -> Array:
    """Each is of up to `stride` successive samples of one table."""
    rows = np.flatnonzero(np.isfinite(errors_mm))
    rows = rows[np.argsort(labels["table"][rows], kind="stable")]
    tables = labels["table"][rows]
    starts = np.flatnonzero((np.arange(len(rows)) - np.searchsorted(tables, tables)) % stride == 0)
    points = np.empty(len(starts), ERROR_POINT)
    points["time_ns"], points["table"] = labels["time_ns"][rows[starts]], tables[starts]
    points["samples"] = np.diff(starts, append=len(rows))
    points["error_mm"] = np.add.reduceat(errors_mm[rows], starts, dtype=float) / points["samples"]
    return points
