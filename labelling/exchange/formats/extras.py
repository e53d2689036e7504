"""What the other formats have no place for, kept beside them so that an import loses none of it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile
from zlib import error as ZlibError

import numpy as np

from ....common.arrays import Array
from ....common.errors import InputError
from ...columns import STATION_COLUMNS
from ...records import LABELS, Setup, as_labels
from ...store import layout
from ..tables import STATION_STAMPS

NAME = "csirig.npz"
SAME_PLACE_MM = 0.1  # scenes that share one label may differ by this much


@dataclass(frozen=True)
class Extras:
    setup: Setup
    keys: Array  # what the format knows each sample by
    labels: Array

    def write(self, folder: Path) -> None:
        order = np.argsort(self.keys)
        write_sidecar(folder, self.setup, len(order), [self.keys[order]], [self.labels[order]])

    @classmethod
    def read(cls, folder: Path) -> "Extras | None":
        if not (path := folder / NAME).is_file():
            return None
        try:
            with np.load(path, allow_pickle=False) as arrays:
                setup = layout.setup_from_json(arrays["setup"].tobytes().decode())
                return cls(setup, arrays["keys"], as_labels(arrays["labels"]))
        except (BadZipFile, ZlibError, EOFError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path}: damaged ({error}); fetch it again, or remove it") from error

    def labels_of(self, keys: Array, positions_mm: Array, folder: Path) -> Array:
        """The full labels of the samples that the format gives these keys and (samples, 2 or 3) positions."""
        rows = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        labels = self.labels[rows]
        error_mm = np.abs(labels["position_mm"][:, : positions_mm.shape[1]] - positions_mm).max(axis=1)
        wrong = (self.keys[rows] != keys) | ~(error_mm <= SAME_PLACE_MM)
        if wrong.any():
            raise InputError(
                f"{folder / NAME}: the labels do not match it at sample {keys[wrong][0]}; "
                "if they were changed on purpose, remove this file"
            )
        if len(np.unique(keys)) < len(keys):
            raise InputError(f"{folder}: holds a sample twice; remove the copied file")
        return labels


def write_sidecar(
    folder: Path, setup: Setup, count: int, keys: Iterable[Array], labels: Iterable[Array]
) -> None:
    """From `count` ascending keys and their labels, which both come in blocks."""
    with ZipFile(folder / NAME, "w", ZIP_DEFLATED) as archive:
        with archive.open("setup.npy", "w") as file:
            np.save(file, np.frombuffer(layout.to_json(setup).encode(), np.uint8))
        for name, dtype, blocks in (("keys", np.dtype("<i8"), keys), ("labels", LABELS, labels)):
            header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": (count,)}
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array_header_1_0(file, header)
                file.writelines(np.asarray(block, dtype).tobytes() for block in blocks)


def read_station_columns(folder: Path, labels: Array, stations: int) -> dict[str, Array]:
    """Each of STATION_COLUMNS for these labels, from the export in which `folder` lies."""
    homes = [home for home in (folder, *folder.parents[:2]) if (home / STATION_STAMPS).is_file()]
    if not stations or not homes:
        return {}
    try:
        rows = np.loadtxt(homes[0] / STATION_STAMPS, np.int64, delimiter=",", skiprows=1, ndmin=2)
        rows = rows[np.isin(rows[:, 0], labels["sample_id"])]
        order = np.argsort(labels["sample_id"])
        values = np.full((len(labels), stations, len(STATION_COLUMNS)), -1)
        values[order[labels["sample_id"].searchsorted(rows[:, 0], sorter=order)], rows[:, 1]] = rows[:, 2:]
    except (ValueError, IndexError) as error:
        raise InputError(f"{homes[0] / STATION_STAMPS}: damaged ({error}); fetch it again") from error
    return {column.name: values[..., index] for index, column in enumerate(STATION_COLUMNS)}
