"""Other people's datasets, and csirig's own exports, made into datasets that every command takes."""

from dataclasses import dataclass, replace
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ..findings import Finding
from ..reading.dataset import open_dataset
from ..records import Samples, State
from ..store import layout
from ..store.writer import Store
from ..takes import exported_takes, save_record, save_walker
from .encoding import as_int16, lossless_scale
from .folders import new_folder, refuse_existing
from .formats.kuleuven_import import kuleuven_source
from .formats.stuttgart_import import stuttgart_source
from .parts import require_sound
from .source import FARTHEST_MM, ImportSource, Supplied, with_flags

ImportFormat = Literal["hdf5", "kuleuven", "dichasus", "espargos"]
REASONS = (
    "",
    "listed as bad by the source",
    "no position",
    Finding.NON_FINITE.describe(),
    Finding.EMPTY.describe(),
)
GOOD, LISTED_BAD, NO_POSITION, NON_FINITE, EMPTY = range(len(REASONS))


@dataclass(frozen=True)
class Imported:
    folder: Path
    samples: int
    rejected: dict[str, int]  # kept with their reasons, and hidden from readers
    assumed: list[str]


def import_dataset(
    source: str | PathLike[str],
    folder: str | PathLike[str],
    format: ImportFormat = "hdf5",
    supplied: Supplied | None = None,
) -> Imported:
    """Makes the new dataset `folder`, whole or not at all. The samples keep their source's order."""
    source, folder, supplied = Path(source).expanduser(), Path(folder).expanduser(), supplied or Supplied()
    refuse_existing(folder)
    opened = _open(source, format, supplied)
    setup, labels = with_flags(opened.setup, supplied), opened.labels
    verdicts = np.where((np.abs(labels["position_mm"]) < FARTHEST_MM).all(axis=1), GOOD, NO_POSITION)
    if opened.listed_bad is not None:
        verdicts[opened.listed_bad] = LISTED_BAD
    planned = np.bincount(labels["table"][verdicts == GOOD], minlength=len(setup.tables)).tolist()
    setup = replace(
        setup, tables=tuple(replace(t, planned=n) for t, n in zip(setup.tables, planned, strict=True))
    )
    least_bytes = 4 * len(labels) * len(setup.antenna_positions_mm) * setup.frequencies_hz.shape[1]
    with new_folder(folder, least_bytes) as draft, Store.open(draft, setup) as store:
        store.add_provenance({"command": "import", "format": format, "source": str(source.absolute())})
        for _ in range(labels["epoch"].max() + 1):
            store.start_epoch("imported")
        ids = _append_all(store, opened, verdicts)
        if verdicts.all():
            raise InputError(
                f"{source}: no sample is usable; the first is set aside as: {REASONS[verdicts[0]]}"
            )
        if labels["sample_id"].any():  # the source's splits refer to these
            store.put_arrays("source_ids", {"sample_id": ids, "source_id": labels["sample_id"]})
        for take in exported_takes(source, setup, labels):
            save_record(store, take.scenario, take.record)
            if take.walker is not None:
                save_walker(store, take.record, take.walker)
        accepted, *rejected = np.bincount(verdicts, minlength=len(REASONS)).tolist()
        store.log("import", f"Imported {accepted:,} samples from the {format} format")
    reasons = {reason: count for reason, count in zip(REASONS[1:], rejected, strict=True) if count}
    return Imported(folder, accepted, reasons, list(setup.scene.get("assumed", ())))


def _open(source: Path, format: ImportFormat, supplied: Supplied) -> ImportSource:
    if format not in get_args(ImportFormat):
        raise InputError(
            f"there is no format {format!r}; the formats are {', '.join(get_args(ImportFormat))}"
        )
    if format == "kuleuven":
        return kuleuven_source(source, supplied)
    if supplied.labels or supplied.kind:
        raise InputError(f"--labels and --kind are for the kuleuven format; {format} files hold their own")
    if format != "hdf5":
        return stuttgart_source(source, format, supplied)
    if source.is_dir() and not any(source.glob(f"*{layout.MANIFEST}")):
        raise InputError(f"{source}: not an hdf5 export, as it has no {layout.MANIFEST}; name its --format")
    data = open_dataset(source)
    require_sound(source)
    return ImportSource(data.setup, data.labels, data.pieces())


def _append_all(store: Store, source: ImportSource, verdicts: Array) -> Array:
    """Gives the new ids, and adds to `verdicts` what the CSI shows."""
    ids, done = list[Array](), 0
    scale: float | None = 1.0  # it only gets finer, because each change starts a shard
    for piece in source.pieces:
        own = verdicts[done : done + len(piece.labels)]
        done += len(own)
        peaks = np.abs(piece.raw).max(axis=(1, 2, 3))
        own[(own == GOOD) & ~np.isfinite(peaks)] = NON_FINITE
        own[(own == GOOD) & ~piece.raw.any(axis=(1, 2, 3))] = EMPTY
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(own)) + 1).tolist(), len(own)]):
            run, reason = _cut(piece, slice(start, stop)), REASONS[int(own[start])]
            if run.raw.dtype.kind == "f" and scale is not None:
                fitting = lossless_scale([run.raw], scale)
                run, scale = as_int16(run, fitting), scale if reason else fitting
            ids.append(store.append(run, State.REJECTED if reason else State.CONFIRMED, reason))
    return np.concatenate(ids)


def _cut(piece: Samples, rows: slice) -> Samples:
    return Samples(
        piece.labels[rows],
        piece.raw[rows],
        piece.scale,
        None if piece.tables_mm is None else piece.tables_mm[rows],
        None if piece.gain_db is None else piece.gain_db[rows],
        {name: np.asarray(values)[rows] for name, values in piece.side_channels.items()},
    )
