"""The antennas' offsets in each epoch of a dataset, which angles need."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from ...common.arrays import Array
from ...common.errors import InputError
from ..dsp.antenna_offsets import AntennaOffsets, estimate_offsets, over_direct_path, without_direct_path
from ..dsp.features import TINY, squared
from ..radio_traits import RadioTraits
from .delay_domain import domain_of, why_no_delays
from .levels import band_of
from .source import Block, Data, Source, is_usable, some_rows, source_of

CALIBRATION_SAMPLES, EDGE_SAMPLES = 2000, 500
LEAST_EDGE_GAIN = 0.3  # an antenna with less is dead, and is left as it is


@dataclass(frozen=True)
class Calibration:
    epochs: dict[int, AntennaOffsets]  # divide an epoch's stored CSI by its offsets
    refusals: dict[int, str]  # why the other epochs have none
    # By epoch, what is left of each antenna's offset on the rising edge of the first arrival. A cable that is
    # a nanosecond longer lowers that by over a decibel, and echoes bias the offsets, but hardly the edge.
    edge_gains: dict[int, Array]


def why_no_array(source: Source) -> str | None:
    if not source.radio.has_phase:
        return "this radio gives amplitudes alone"
    if source.radio.antennas == 1:
        return "this radio has one antenna"
    if max(map(len, source.radio.clock_groups)) < 2:
        return "no two of this radio's antennas share a clock"
    return None


def calibrate(data: Data) -> Calibration:
    """Epochs whose phases a run tied together are estimated as one. Raises InputError if none can be."""
    source, found, refusals = source_of(data), dict[int, AntennaOffsets](), dict[int, str]()
    source.require_one_band()
    edge_gains = dict[int, Array]()
    present: list[int] = np.unique(source.labels["epoch"]).tolist()
    for epochs in dict.fromkeys(tuple(source.epochs_like(epoch)) for epoch in present):
        usable = np.isin(source.labels["epoch"], epochs) & source.labels["still"]
        try:
            fit = offsets_from(source, some_rows(usable, CALIBRATION_SAMPLES))
        except InputError as error:
            refusals |= {epoch: str(error) for epoch in epochs if epoch in present}
            continue
        found |= {epoch: replace(fit, offsets=fit.offsets / source.turns.get(epoch, 1)) for epoch in epochs}
        edge_gains |= dict.fromkeys(epochs, _edge_gains(source, some_rows(usable, EDGE_SAMPLES), fit.offsets))
    if not found:
        raise InputError(f"cannot calibrate: {refusals[present[0]]}")
    return Calibration(found, refusals, edge_gains)


def first_arrivals(csi: Array, radio: RadioTraits) -> Array:
    """(samples, antennas) of finite CSI on one clock, each sample on a scale of its own."""
    if why_no_delays(radio):  # the tones are added in phase
        turns: Array = np.einsum("nak,na->nk", csi.conj(), csi[..., csi.shape[2] // 2], dtype=complex)
        found: Array = (csi * turns[:, None]).sum(2)
    else:
        found = domain_of(radio).first_arrivals(csi, band_of(radio).project(csi)[1].mean(1))
    return (found / (np.abs(found).max(1, keepdims=True) + TINY)).astype(np.complex64)


def _groups(source: Source) -> list[list[int]]:
    return [list(group) for group in source.radio.clock_groups if len(group) > 1]


def _by_group(
    source: Source, rows: Array, work: Callable[[Array, Array, Array, Array], Array]
) -> list[Array]:
    """The usable samples' positions, and for each clock group `work(csi, positions, antennas, tones)`."""
    groups, antennas_mm = _groups(source), np.asarray(source.antennas_mm)

    def of_block(block: Block) -> list[Array]:
        good = is_usable(block.csi) & np.isfinite(block.labels["seen_mm"]).all(1)
        csi, users_mm = block.csi[good], block.labels["seen_mm"][good]
        return [
            users_mm,
            *(work(csi.take(g, 1), users_mm, antennas_mm[g], block.radio.frequencies_hz) for g in groups),
        ]

    return list(map(np.concatenate, zip(*source.results(of_block, source.in_blocks(rows)), strict=True)))


def _edge_gains(source: Source, rows: Array, offsets: Array) -> Array:
    def edges(csi: Array, users_mm: Array, antennas_mm: Array, tones_hz: Array) -> Array:
        radio = RadioTraits.on_one_clock(len(antennas_mm), tones_hz)
        return first_arrivals(over_direct_path(csi, users_mm, antennas_mm, tones_hz), radio)

    epochs: list[int] = np.unique(source.labels["epoch"][rows]).tolist()
    level = source.times({epoch: source.turns.get(epoch, 1) / offsets for epoch in epochs})
    gains = np.ones(len(offsets), complex)
    for group, found in zip(_groups(source), _by_group(level, rows, edges)[1:], strict=True):
        common = found.mean(1)
        gains[group] = common.conj() @ found / (squared(common).sum() + TINY)
    return np.where(np.abs(gains) >= LEAST_EDGE_GAIN, gains, 1)


def offsets_from(source: Source, rows: Array) -> AntennaOffsets:
    """Each clock group has its own reference antenna. The figures of merit are the worst group's."""
    antennas_mm = source.antennas_mm
    if not len(rows):
        raise InputError("somebody walks in every sample")
    if reason := why_no_array(source):
        raise InputError(reason)
    if antennas_mm is None:
        raise InputError("the antennas' positions are unknown")
    groups = _groups(source)
    positions_mm, *by_group = _by_group(source, rows, without_direct_path)
    fits = [estimate_offsets(own, positions_mm, source.carrier_hz) for own in by_group]
    offsets = np.ones(len(antennas_mm), complex)
    for group, fit in zip(groups, fits, strict=True):
        offsets[group] = fit.offsets
    return AntennaOffsets(offsets, min(f.direct_share for f in fits), max(f.disagreement_deg for f in fits))


def calibrated(source: Source, calibration: Calibration | ArrayLike, *, for_edge: bool = False) -> Source:
    """Plain offsets stand for every epoch."""
    present: list[int] = np.unique(source.labels["epoch"]).tolist()
    if isinstance(calibration, Calibration):
        if lacking := [epoch for epoch in present if epoch not in calibration.epochs]:
            reason = calibration.refusals.get(lacking[0], "it was not among the samples given to calibrate()")
            raise InputError(f"epoch {lacking[0]} has no calibration: {reason}. Select the other epochs")
        offsets = {epoch: calibration.epochs[epoch].offsets for epoch in present}
        if for_edge:
            offsets = {epoch: own * calibration.edge_gains[epoch] for epoch, own in offsets.items()}
    else:
        offsets = dict.fromkeys(present, np.asarray(calibration, complex))
    antennas = source.radio.antennas
    if not all(own.shape == (antennas,) and np.isfinite(own).all() and own.all() for own in offsets.values()):
        raise InputError(f"a calibration needs a finite offset, not 0, for each of the {antennas} antennas")
    return source.times({epoch: 1 / own for epoch, own in offsets.items()})
