"""The audit of a campaign while it is recorded."""

import pickle
import tempfile
from collections.abc import Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from ...common.ahead import computed_ahead
from ..dsp.local_fit import wavelength_mm
from ..reading.disk_snapshot import DiskSnapshot
from ..store.metadata import Metadata
from .mean_captures import SEES_LITTLE_FACT, with_means
from .one_area import AreaAudit
from .outcome import Tally, table_outcomes
from .patches import Patch, Strips, patches
from .whole_dataset import THREADS, area_audit, judged_suspects, labels_of, still_tallies, with_companions

BATCH_SHARE = 0.05  # it waits until the dataset has grown by this much


class _Known(NamedTuple):
    """Of one patch, between steps."""

    file: IO[bytes]  # its pickled AreaAudit; nameless, so that it goes with this process
    seen: tuple[str, bool]  # which samples, and whether by the final rules
    suspects: dict[int, str]
    tally: Tally


class LiveAudit:
    def __init__(self, folder: str | PathLike[str]) -> None:
        self._metadata = Metadata(Path(folder))
        self._strips = _planned_strips(self._metadata)
        self._known: dict[tuple[int, int], _Known] = {}
        self._also: list[int] = []
        self._told: set[int] = set()
        self._next_count = 0
        self._fact: dict[str, dict[str, Any]] = {}

    def step(self, final: bool, also: Sequence[int] = ()) -> dict[int, str]:
        """The new suspects with their reasons; when `final`, all that are still in the dataset.

        Samples are audited in batches, once other rows lie on both sides of them, and again when nearer ones
        arrive. Those in `also` are placed anew in the next batch. `final` waits for nothing.
        """
        self._also += also
        if (count := self._metadata.stored_count()) < self._next_count and not final:
            return {}
        folder, suspects, tallies = self._metadata.folder, dict[int, str](), list[Tally]()
        with DiskSnapshot.open(folder, scratch=folder) as data:
            pieces = patches(folder, data.setup, data.scan, lambda table, _: self._strips[table])
            # Until the end, the other cores are the recorder's.
            for known in computed_ahead(partial(self._update, data, final), pieces, THREADS if final else 1):
                suspects |= known.suspects
                tallies.append(known.tally)
            suspects = with_companions(data.scan, suspects)
            if final:
                tallies += still_tallies(data.setup, data.scan)
                self._fact = table_outcomes(data.setup, tallies, labels_of(data.scan, suspects))
        self._next_count = (1 + BATCH_SHARE) * count
        self._also, told, self._told = [], self._told, set(suspects)
        return {sample: reason for sample, reason in suspects.items() if final or sample not in told}

    def fact(self) -> dict[str, dict[str, Any]]:
        """Each table's outcome at the last final step, to store as the dataset's AUDIT_FACT."""
        return self._fact

    def _update(self, data: DiskSnapshot, final: bool, patch: Patch) -> _Known:
        with data.subset(patch.rows) as samples:
            known = self._known.get(patch.key)
            if (
                known
                and known.seen == (samples.identity, final)
                and not np.isin(self._also, samples.sample_id).any()
            ):
                return known
            if known:
                with known.file:
                    known.file.seek(0)
                    area: AreaAudit = pickle.load(known.file)
            else:
                area = area_audit(data.setup, patch)
            area.update(samples, final, np.array(self._also), planned=True)
            # A large array measures the room's drift so well that it would pass for a faint shift.
            small = patch.table in (self._metadata.fact(SEES_LITTLE_FACT) or ())
            if final and (small or area.sees_little_of_a_volume):
                area.blame_faint_runs(samples, partial(with_means, self._metadata, patch.table))
        file = tempfile.TemporaryFile(dir=data.path)  # noqa: SIM115
        pickle.dump(area, file, pickle.HIGHEST_PROTOCOL)
        suspects = judged_suspects(area, samples.sample_id[patch.judged])
        tally = area.tally(patch.table, samples.sample_id[patch.own])
        self._known[patch.key] = _Known(file, (samples.identity, final), suspects, tally)
        return self._known[patch.key]


def _planned_strips(metadata: Metadata) -> list[Strips]:
    """By table. They come from the plan, so that they stay as the dataset grows."""
    tables, length_mm = range(len(metadata.setup.tables)), wavelength_mm(metadata.setup.carrier_hz)
    if not (plan := metadata.arrays("plan")):
        return [Strips() for _ in tables]
    targets_mm, wanted = plan["targets_mm"][..., :2], plan["wanted"]
    return [Strips.over(targets_mm[wanted[:, table], table], length_mm) for table in tables]
