"""A station that serves recorded CSI, value for value, in the order of its recording."""

import time
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ...labelling.exchange.formats import kuleuven_folder
from ...labelling.reading.dataset import open_dataset
from ...labelling.store.layout import DATABASE, MANIFEST
from ...rig.radio import StationError, StationFacts
from ...rig.station.protocol import Measurement, as_pairs
from ...rig.twin.propagation.channel import subcarrier_frequencies_hz

KU_LEUVEN_CARRIER_HZ, KU_LEUVEN_BANDWIDTH_HZ = 2.61e9, 40e6
MAX_NPZ_BYTES = 4_000_000_000


@dataclass(frozen=True)
class Recording:
    by_user: Sequence[Array]  # the indices of each user's samples, in order
    read: Callable[[Array], tuple[Array, float]]  # indices to (samples, antennas, subcarriers, 2) and a scale
    frequencies_hz: Array | None = None  # (users, subcarriers), if the recording states them


class Replay:
    """Each capture gives every user's next sample. After the last, captures fail, unless `loop` is set.

    A capture whose context has `"probe": true` is shown the next frame without using it up.
    """

    def __init__(
        self,
        source: Path,
        *,
        users: int | None = None,
        carrier_hz: float | None = None,
        bandwidth_hz: float | None = None,
        loop: bool = False,
    ) -> None:
        recording = _open_recording(source)
        by_user, owners = _share_out(source, recording.by_user, users)
        count = min(map(len, by_user))
        self.frames = np.column_stack([indices[:count] for indices in by_user])
        self.left_out = sum(map(len, recording.by_user)) - self.frames.size
        self._source, self._read, self._loop, self._served = source, recording.read, loop, 0
        self._shape = recording.read(self.frames[0])[0].shape
        if recording.frequencies_hz is None:
            band_hz = _band_hz(carrier_hz, bandwidth_hz)
            self._frequencies_hz = subcarrier_frequencies_hz(*band_hz, self._shape[2])[None]
        elif carrier_hz is None and bandwidth_hz is None:
            self._frequencies_hz = recording.frequencies_hz[owners]
        else:
            raise InputError(
                f"{source}: states its own frequencies; leave out --carrier-hz and --bandwidth-hz"
            )

    def describe(self) -> StationFacts:
        settings = {"recording": self._source.resolve().name, "frames": len(self.frames), "loop": self._loop}
        users, antennas = self._shape[:2]
        return StationFacts(users, antennas, self._frequencies_hz, "replayed", settings=settings)

    def clock(self) -> int:
        return time.perf_counter_ns()

    def capture(self, context: dict[str, Any]) -> Measurement:
        began_ns, probe = self.clock(), context.get("probe") is True
        if self._served >= len(self.frames) and not (self._loop or probe):
            raise StationError(
                f"the recording has ended after {len(self.frames):,} frames; record fewer points, "
                "or start `csirig station replay` again, with --loop to go round"
            )
        raw, scale = self._read(self.frames[self._served % len(self.frames)])
        if raw.shape != self._shape:
            raise InputError(f"{self._source}: frame {self._served} is shaped unlike the first")
        self._served += not probe
        return Measurement(raw, began_ns, scale)


def _band_hz(carrier_hz: float | None, bandwidth_hz: float | None) -> tuple[float, float]:
    carrier_hz = KU_LEUVEN_CARRIER_HZ if carrier_hz is None else carrier_hz
    bandwidth_hz = KU_LEUVEN_BANDWIDTH_HZ if bandwidth_hz is None else bandwidth_hz
    if not 1e3 <= bandwidth_hz <= carrier_hz <= 1e12 or carrier_hz < 1e6:
        raise InputError("give --carrier-hz and --bandwidth-hz in Hz, like 2.61e9 and 40e6")
    return carrier_hz, bandwidth_hz


def _share_out(
    source: Path, by_user: Sequence[Array], users: int | None
) -> tuple[Sequence[Array], list[int]]:
    """The first `users` users, or equal runs of a single user's samples; and whose each of them is."""
    users = users or len(by_user)
    if users <= len(by_user):
        return by_user[:users], list(range(users))
    if len(by_user) == 1 and users <= len(by_user[0]):
        each = len(by_user[0]) // users
        return np.split(by_user[0][: each * users], users), [0] * users
    held = f"{len(by_user)} users" if len(by_user) > 1 else f"{len(by_user[0])} samples"
    raise InputError(f"{source}: holds {held}, too few for --users {users}")


def _open_recording(source: Path) -> Recording:
    if not source.exists():
        raise InputError(f"{source}: no such file or folder; give a KU Leuven folder, an .npz or a dataset")
    if source.suffix.lower() == ".npz":
        return _from_npz(source)
    if source.is_file() or (source / DATABASE).exists() or (source / MANIFEST).exists():
        return _from_dataset(source)
    return _from_sample_files(source)


def _from_npz(path: Path) -> Recording:
    wanted = "a complex array `csi`, shaped (users, time, antennas, subcarriers) or without the first axis"
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.getinfo("csi.npy").file_size > MAX_NPZ_BYTES:
                raise InputError(f"{path}: its csi is past the limit of {MAX_NPZ_BYTES / 1e9:g} GB")
            with archive.open("csi.npy") as member:
                csi = np.lib.format.read_array(member, allow_pickle=False)
    except (KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: needs {wanted}: {error}") from error
    if csi.dtype.kind != "c" or csi.ndim not in (3, 4) or not csi.size:
        raise InputError(f"{path}: needs {wanted}, not {csi.dtype} {csi.shape}")
    samples: Array = csi.reshape(-1, *csi.shape[-2:])
    by_user = np.split(np.arange(len(samples)), len(samples) // csi.shape[-3])

    def read(indices: Array) -> tuple[Array, float]:
        return as_pairs(samples[indices]), 1.0

    return Recording(by_user, read)


def _from_dataset(path: Path) -> Recording:
    dataset = open_dataset(path)
    if not len(dataset):
        raise InputError(f"{path}: holds no confirmed samples")
    order = np.lexsort((dataset.point, dataset.scenario))  # a retake goes back to its place
    by_number = np.argsort([table.user for table in dataset.setup.tables])
    tables = by_number[np.isin(by_number, dataset.table)]
    by_user = [order[dataset.table[order] == table] for table in tables]
    return Recording(by_user, dataset.raw, dataset.frequencies_hz[tables])


def _from_sample_files(folder: Path) -> Recording:
    files = kuleuven_folder.find_samples(folder)
    try:
        user = kuleuven_folder.open_scene(folder).user
    except InputError:  # without labels, nothing tells the users apart
        user = np.zeros(len(files), int)

    def read(indices: Array) -> tuple[Array, float]:
        chosen: list[int] = indices.tolist()
        samples = [files.read(index) for index in chosen]
        if len({sample.shape for sample in samples}) > 1:
            raise InputError(
                f"{folder}: the files {', '.join(files.names[i] for i in chosen)} differ in shape"
            )
        return as_pairs(np.stack(samples)), 1.0

    return Recording([np.flatnonzero(user == one) for one in np.unique(user)], read)
