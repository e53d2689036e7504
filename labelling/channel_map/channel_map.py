"""The CSI at any place among a dataset's samples."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from ...common.arrays import Array
from ...common.errors import InputError
from ..corrections import epoch_corrections
from ..places import place_numbers, tree_of, turned
from ..reading.dataset import Dataset
from .ground import Ground

WORST_DB = -6  # a place whose expected error is larger gets no CSI
UNTIMED_S = 0.1  # between samples that have no times of their own
SAME_DEG = 0.01
FARTHEST_MM = 1e6  # from any sample; a point beyond is not looked at


@dataclass(frozen=True)
class Interpolated:
    """Computed, not measured."""

    csi: Array  # complex64 (points, antennas, subcarriers); NaN where the data cannot tell
    error_db: Array  # float32 (points,): the expected error's power over the channel's; NaN likewise
    slow_drift_db: Array  # the part of that error which is the antennas' slow drift; -inf if none shows


def mean_db(errors_db: Array) -> float:
    """Of the powers."""
    return float(10 * np.log10(np.mean(10 ** (errors_db / 10))))


def at_angle(data: Dataset, angle_deg: float) -> Dataset:
    """The samples that a turntable took at this angle."""
    angles_deg = data.labels["commanded_deg"]
    if not (chosen := np.abs(angles_deg - angle_deg) < SAME_DEG).any():
        raise InputError(f"{data.path}: has no sample at {angle_deg:g} degrees; it has {_angles(angles_deg)}")
    return data.subset(chosen)


def _angles(angles_deg: Array) -> str:
    if not len(known := np.unique(angles_deg[np.isfinite(angles_deg)])):
        return "no turntable"
    return f"{len(known)} angles from {known[0]:g} to {known[-1]:g} degrees"


def _require_one_angle_at_a_place(data: Dataset) -> None:
    """An antenna that has turned has another channel. On an arm's circle, each place has its own angle."""
    for table in np.unique(data.table).tolist() if turned(data.labels) else ():
        labels = data.labels[data.table == table]
        if turned(labels) and (
            np.ptp(labels["commanded_mm"], axis=0).max() > 0
            or not place_numbers(labels["position_mm"][:, :2]).any()
        ):
            raise InputError(
                f"{data.path}: a map is of one angle at each place, and {data.setup.tables[table].name} has "
                f"{_angles(labels['commanded_deg'])}; choose one with --angle-deg"
            )


class ChannelMap:
    """Reads only the samples near the points that it is asked for."""

    def __init__(self, data: Dataset) -> None:
        moves = np.array([table.moves for table in data.setup.tables])
        if moves[data.table].any():  # a user that stands still would answer for the ground around it
            data = data.subset(moves[data.table])
        data = data.subset(np.isfinite(data.positions_mm).all(1))
        if not len(data):
            raise InputError(f"{data.path}: has no sample with a position, so there is nothing to map")
        if len(present := np.unique(data.scenario)) > 1:
            names = ", ".join(data.scenario_names[int(scenario)] for scenario in present)
            raise InputError(f"{data.path}: a map is of one scenario; choose one of {names}")
        _require_one_angle_at_a_place(data)
        self._data, self._tree = data, tree_of(data.positions_mm)
        corrections = epoch_corrections(data)
        first = corrections.get(int(data.epoch.min()), 1)  # that epoch stays as it was measured
        self._corrections = {
            epoch: (gains / first).astype(np.complex64)
            for epoch, gains in corrections.items()
            if (gains != first).any()
        }
        self.grounds: dict[int, Ground] = {}  # by table, those that have been needed

    def at(self, points_mm: ArrayLike) -> Interpolated:
        """At (points, 3) positions in the room. On level ground (points, 2) will do."""
        points_mm = self.in_the_room(points_mm)
        csi = np.empty((len(points_mm), *self._data.csi.shape[1:]), np.complex64)
        error_db, drift_db = np.full((2, len(points_mm)), np.nan, np.float32)
        for indices, found in self.pieces(points_mm):
            csi[indices], error_db[indices], drift_db[indices] = (
                found.csi,
                found.error_db,
                found.slow_drift_db,
            )
        csi[np.isnan(error_db)] = complex(np.nan, np.nan)
        return Interpolated(csi, error_db, drift_db)

    def pieces(self, points_mm: ArrayLike) -> Iterator[tuple[Array, Interpolated]]:
        """As `at`, a few points at a time and in any order, each time with their indices.

        The points of which the data cannot tell are left out.
        """
        points_mm = self.in_the_room(points_mm)
        finite = np.flatnonzero(np.isfinite(points_mm).all(1))
        distances_mm, nearest = self._tree.query(points_mm[finite], distance_upper_bound=FARTHEST_MM)
        near = np.isfinite(distances_mm)
        tables = self._data.table[nearest[near]]
        for table in np.unique(tables).tolist():
            own, ground = finite[near][tables == table], self.ground(table)
            for indices, csi, error in ground.pieces(points_mm[own]):
                drift_db = 10 * np.log10(ground.slow_drift) if ground.slow_drift else -np.inf
                error_db = (10 * np.log10(error + ground.slow_drift)).astype(np.float32)
                if not (told := error_db <= WORST_DB).all():
                    indices, csi, error_db = indices[told], csi[told], error_db[told]
                if len(indices):
                    yield own[indices], Interpolated(csi, error_db, np.full_like(error_db, drift_db))

    def in_the_room(self, points_mm: ArrayLike) -> Array:
        """float64 (points, 3), or an error that says what is wrong with them."""
        points = np.asarray(points_mm)
        if points.dtype.kind not in "fiu" or points.ndim != 2 or points.shape[1] not in (2, 3):
            raise InputError(
                f"the points are {points.dtype} shaped {points.shape}; "
                "give real numbers shaped (points, 3), in mm"
            )
        if points.shape[1] == 3:
            return points.astype(float)
        heights_mm = self._data.positions_mm[:, 2]
        if np.ptp(heights_mm) > 1:
            raise InputError(
                f"the points have no z, and the samples lie from z = {heights_mm.min():g} to "
                f"{heights_mm.max():g} mm; give (points, 3)"
            )
        return np.insert(points.astype(float), 2, np.median(heights_mm), axis=1)

    def ground(self, table: int) -> Ground:
        if table not in self.grounds:
            data = self._data.select(table=table)
            times_s = (data.time_ns - data.time_ns.min()) / 1e9
            if not times_s.any():
                times_s = UNTIMED_S * np.arange(len(data))
            read = partial(self.corrected_csi, data)
            with threadpool_limits(1, "blas"):  # its own threads only slow down matrices this small
                ground = Ground(data.positions_mm, times_s, data.epoch, read, data.setup.radio(table))
            self.grounds[table] = ground
        return self.grounds[table]

    def corrected_csi(self, data: Dataset, indices: Array) -> Array:
        """Of any samples of the same dataset, with the antenna gains that the map has."""
        csi, epochs = data.csi[indices], data.epoch[indices]
        for epoch in self._corrections.keys() & set(epochs.tolist()):
            csi[epochs == epoch] *= self._corrections[epoch][:, None]
        return csi
