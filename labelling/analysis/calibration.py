"""The antennas' offsets in each epoch of a dataset, which angles need."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from ...common.arrays import Array
from ...common.errors import InputError
from ..dsp.antenna_offsets import AntennaOffsets, estimate_offsets, without_direct_path
from .source import Block, Data, Source, is_usable, some_rows, source_of

CALIBRATION_SAMPLES = 2000


@dataclass(frozen=True)
class Calibration:
    epochs: dict[int, AntennaOffsets]  # divide an epoch's stored CSI by its offsets
    refusals: dict[int, str]  # why the other epochs have none


def why_no_array(source: Source) -> str | None:
    if not source.radio.has_phase:
        return "this radio gives amplitudes alone"
    if max(map(len, source.radio.clock_groups)) < 2:
        return "no two of this radio's antennas share a clock"
    return None


def calibrate(data: Data) -> Calibration:
    """Epochs whose phases a run tied together are estimated as one. Raises InputError if none can be."""
    source, found, refusals = source_of(data), dict[int, AntennaOffsets](), dict[int, str]()
    present: list[int] = np.unique(source.labels["epoch"]).tolist()
    for epochs in dict.fromkeys(tuple(source.epochs_like(epoch)) for epoch in present):
        usable = np.isin(source.labels["epoch"], epochs) & source.labels["still"]
        try:
            fit = offsets_from(source, some_rows(usable, CALIBRATION_SAMPLES))
        except InputError as error:
            refusals |= {epoch: str(error) for epoch in epochs if epoch in present}
            continue
        found |= {epoch: replace(fit, offsets=fit.offsets / source.turns.get(epoch, 1)) for epoch in epochs}
    if not found:
        raise InputError(f"cannot calibrate: {refusals[present[0]]}")
    return Calibration(found, refusals)


def offsets_from(source: Source, rows: Array) -> AntennaOffsets:
    """Each clock group has its own reference antenna. The figures of merit are the worst group's."""
    antennas_mm = source.antennas_mm
    if not len(rows):
        raise InputError("somebody walks in every sample")
    if reason := why_no_array(source):
        raise InputError(reason)
    if antennas_mm is None:
        raise InputError("the antennas' positions are unknown")
    groups = [list(group) for group in source.radio.clock_groups if len(group) > 1]

    def residues(block: Block) -> list[Array]:
        good = is_usable(block.csi) & np.isfinite(block.labels["seen_mm"]).all(1)
        csi, users_mm, tones_hz = (
            block.csi[good],
            block.labels["seen_mm"][good],
            block.radio.frequencies_hz,
        )
        return [
            users_mm,
            *(without_direct_path(csi[:, g], users_mm, antennas_mm[g], tones_hz) for g in groups),
        ]

    blocks = source.results(residues, source.in_blocks(rows))
    positions_mm, *by_group = map(np.concatenate, zip(*blocks, strict=True))
    fits = [estimate_offsets(own, positions_mm, source.carrier_hz) for own in by_group]
    offsets = np.ones(len(antennas_mm), complex)
    for group, fit in zip(groups, fits, strict=True):
        offsets[group] = fit.offsets
    return AntennaOffsets(offsets, min(f.direct_share for f in fits), max(f.disagreement_deg for f in fits))


def calibrated(source: Source, calibration: Calibration | ArrayLike) -> Source:
    """Plain offsets stand for every epoch."""
    present: list[int] = np.unique(source.labels["epoch"]).tolist()
    if isinstance(calibration, Calibration):
        if lacking := [epoch for epoch in present if epoch not in calibration.epochs]:
            reason = calibration.refusals.get(lacking[0], "it was not among the samples given to calibrate()")
            raise InputError(f"epoch {lacking[0]} has no calibration: {reason}. Select the other epochs")
        offsets = {epoch: calibration.epochs[epoch].offsets for epoch in present}
    else:
        offsets = dict.fromkeys(present, np.asarray(calibration, complex))
    antennas = source.radio.antennas
    if not all(own.shape == (antennas,) and np.isfinite(own).all() and own.all() for own in offsets.values()):
        raise InputError(f"a calibration needs a finite offset, not 0, for each of the {antennas} antennas")
    return source.times({epoch: 1 / own for epoch, own in offsets.items()})
