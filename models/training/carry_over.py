"""Carrying a model over a restart of the radio, from a few samples at known places.

When a radio restarts, each antenna's oscillator locks at a new phase, and its gain may change. The room is
as it was. So one complex gain for each antenna turns new samples back into what the model expects.
"""

from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.features import TINY, Band
from ...labelling.radio_traits import RadioTraits
from ..core.baselines import mean_error_mm
from ..core.sample_pool import Pool, some_of
from ..core.vectors import is_usable, unit
from ..model import Model

LEAST_CARRYING = 5  # samples
MOST_CARRYING = 500
FOLDS = 10
LEAST_GAIN = 0.8  # new gains must lower the error at least this much, or the radio has not restarted


@dataclass(frozen=True)
class CarryOver:
    gains: Array | None  # complex64 (antennas,); None if the model needs none
    rows: Array  # the samples that were used
    found_mm: Array  # their estimates, each with gains that were fitted without it
    holds: bool  # the model places most of them


def fit_gains(heard: Array, expected: Array, radio: RadioTraits) -> Array:
    """The gains (antennas,) that turn `heard` into `expected`, whatever each sample's own phase and delay."""
    lengths = [np.linalg.norm(csi, axis=2) for csi in (expected, heard)]
    both = (lengths[0] > 0) & (lengths[1] > 0)
    ratios = np.log(lengths[0] + TINY) - np.log(lengths[1] + TINY)
    gains = np.exp((ratios * both).sum(axis=0) / np.maximum(both.sum(axis=0), 1)).astype(np.complex64)
    if radio.has_phase:
        band = Band.of_radio(radio)
        overlaps = np.vecdot(band.untilted(unit(heard * gains[:, None])), band.untilted(unit(expected)))
        for group in map(list, radio.clock_groups):
            # Each row is the antennas' turns times that sample's own, so the main direction is the turns.
            turns = np.linalg.svd(overlaps[:, group], full_matrices=False)[2][0]
            gains[group] *= np.exp(1j * np.angle(turns * turns.sum().conj()))
    return gains


def carry_over(model: Model, pool: Pool, rows: Array) -> CarryOver | None:
    """None if too few of the rows lie on ground that the model knows."""
    card, network, rows = model.card, model.network, some_of(rows, MOST_CARRYING)
    heard, expected = card.chosen(pool.csi(rows)), network.expected_csi(pool.poses_mm(card.axes)[rows])
    usable = is_usable(heard) & is_usable(expected)
    if usable.sum() < LEAST_CARRYING or model.tolerance_mm is None:
        return None
    rows, heard, expected, radio = rows[usable], heard[usable], expected[usable], card.radio()
    true_mm, fold = pool.poses_mm(card.axes)[rows], np.arange(len(rows)) % FOLDS
    carried = heard.copy()
    for each in np.unique(fold):
        carried[fold == each] *= fit_gains(heard[fold != each], expected[fold != each], radio)[:, None]
    found_mm, gains = network.locate(network.prepare(carried))[0], np.ones(card.shape[0], np.complex64)
    gains[card.antennas] = fit_gains(heard, expected, radio)
    as_it_is_mm = model.estimate(pool.csi(rows)).poses_mm
    if mean_error_mm(found_mm, true_mm) > LEAST_GAIN * mean_error_mm(as_it_is_mm, true_mm):
        found_mm, gains = as_it_is_mm, model.gains
    right = np.linalg.norm(found_mm - true_mm, axis=1) <= model.tolerance_mm
    return CarryOver(gains, rows, found_mm, bool(right.mean() > 0.5))
