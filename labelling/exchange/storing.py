"""An import's samples on their way into shards. They are final, so they need no journal."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...common.arrays import Array
from ..findings import NEVER_THE_CHANNEL, Finding
from ..radio_traits import missing_antennas
from ..records import LABELS, OPAQUE_LABELS, Samples, Setup
from ..store.journal import SEGMENT_BYTES, as_float32
from ..store.writer import Store
from .encoding import as_int16, lossless_scale
from .quality import QualityChecks
from .set_aside import SetAside
from .source import ImportSource

SHARD_SAMPLES = 65_536  # more than a campaign's, as each shard of small samples costs more than they do


class _Shards:
    """Gathers the samples of one state."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._pieces, self._reasons, self._count = list[Samples](), list[str](), 0

    def add(self, piece: Samples, reasons: list[str]) -> None:
        if self._pieces and _encoding(piece) != _encoding(self._pieces[0]):
            self.write()
        sample_bytes, start = piece.raw[0].nbytes + LABELS.itemsize, 0
        capacity = max(1, min(SHARD_SAMPLES, SEGMENT_BYTES // sample_bytes))
        while start < len(piece.labels):
            rows = slice(start, start + capacity - self._count)
            self._pieces.append(_cut(piece, rows))
            self._reasons += reasons[rows]
            self._count, start = self._count + len(self._pieces[-1].labels), rows.stop
            if self._count == capacity:
                self.write()

    def write(self) -> None:
        if self._pieces:
            self._store.add_shard(self._pieces, self._reasons)
        self._pieces, self._reasons, self._count = [], [], 0


def store_all(store: Store, source: ImportSource, set_aside: SetAside, checks: QualityChecks | None) -> Array:
    """Gives the new ids, and adds to `set_aside` what the CSI shows."""
    ids, kept, rejected = store.take_ids(len(source.labels)), _Shards(store), _Shards(store)
    scale: float | None = 1.0  # it only gets finer, because each change starts a shard
    for first, piece in _labelled_pieces(source, ids):
        for finding, mask in _faults(piece, store.setup).items():
            set_aside.add(finding.describe(), mask, first)
        if checks:
            findings = checks.judge(piece, set_aside.codes[first : first + len(piece.labels)] == 0)
            for finding in NEVER_THE_CHANNEL:
                set_aside.add(finding.describe(), findings & finding.value, first)
            piece.labels["flags"] |= findings & (~NEVER_THE_CHANNEL).value
        if (aside := set_aside.codes[first : first + len(piece.labels)] != 0).any():
            bad, piece = _cut(piece, aside), _cut(piece, ~aside)
            reasons = [set_aside.reason(first + row) for row in np.flatnonzero(aside).tolist()]
            rejected.add(replace(bad, raw=as_float32(bad.raw, bad.scale), scale=1.0), reasons)
        if len(piece.labels):
            if piece.raw.dtype.kind == "f" and scale is not None:
                # Most floats are no whole multiples, which one sample shows.
                piece = as_int16(piece, scale := lossless_scale([piece.raw[:1], piece.raw], scale))
            kept.add(piece, [])
    kept.write()
    rejected.write()
    return ids


def _labelled_pieces(source: ImportSource, ids: Array) -> Iterator[tuple[int, Samples]]:
    """Each with the number of its first row."""
    first = 0
    for piece in source.pieces:
        rows = slice(first, first + len(piece.labels))
        labels = source.labels.view(OPAQUE_LABELS)[rows].copy().view(LABELS)
        labels["sample_id"] = ids[rows]
        context = {name: values[rows] for name, values in source.station_columns.items()} or piece.context
        yield first, replace(piece, labels=labels, context=context)
        first = rows.stop


def _faults(piece: Samples, setup: Setup) -> dict[Finding, Array]:
    """Masks. One quick sum leaves few samples that need a closer look."""
    parts = piece.raw.reshape(len(piece.raw), -1)
    with np.errstate(over="ignore", invalid="ignore"):
        energy = np.vecdot(parts, parts) if parts.dtype.kind == "f" else parts.any(axis=1)
    doubtful = ~(np.isfinite(energy) & (energy > 0))
    raw, (non_finite, empty) = piece.raw[doubtful], np.zeros((2, len(parts)), bool)
    sound = np.isfinite(raw).all(axis=(2, 3)) | missing_antennas(piece.labels[doubtful], setup.stations)
    non_finite[doubtful], empty[doubtful] = ~sound.all(axis=1), ~raw.any(axis=(1, 2, 3))
    return {Finding.NON_FINITE: non_finite, Finding.EMPTY: empty}


def _encoding(piece: Samples) -> tuple[str, float]:
    return piece.raw.dtype.name, piece.scale


def _cut(piece: Samples, rows: slice | Array) -> Samples:
    return Samples(
        piece.labels[rows],
        piece.raw[rows],
        piece.scale,
        None if piece.tables_mm is None else piece.tables_mm[rows],
        None if piece.gain_db is None else piece.gain_db[rows],
        {name: np.asarray(values)[rows] for name, values in piece.side_channels.items()},
        {name: values[rows] for name, values in piece.context.items()},
    )
