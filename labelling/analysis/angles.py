"""Where the waves come from: the angle-delay spectrum, and the direction of the first arrival."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...common.arrays import Array
from ...common.errors import InputError
from ..dsp.antenna_offsets import LIGHT_MM_S
from ..dsp.features import TINY, squared, unit_phasors
from ..radio_traits import RadioTraits
from .calibration import Calibration, calibrated, first_arrivals
from .crossing import FEWEST_PANELS, Crossing
from .delay_domain import domain_of, why_no_delays
from .directions import DirectionFinder
from .panels import Panel, find_panels
from .source import Block, Columns, Data, Source, is_usable, source_of

TAPS_BEFORE = 3
BEAM_VALUES = 2**17  # so many stay in the processor's cache


@dataclass(frozen=True)
class AngleDelaySpectrum:
    azimuth_deg: Array
    delay_ns: Array  # after the strongest arrival
    power: Array  # (azimuths, delays), each at its best elevation; a lone path peaks at its power in the CSI
    samples: int


class Beams:
    """One panel's view of calibrated CSI."""

    def __init__(self, source: Source, antennas: Sequence[int] | None) -> None:
        self.panel = Panel(source, antennas)
        source.require_one_band()
        self._radio = radio = RadioTraits.on_one_clock(len(self.panel.antennas), source.radio.frequencies_hz)
        self._domain = None if why_no_delays(radio) else domain_of(radio)
        self.delay_ns = self._domain.delay_ns if self._domain else np.zeros(1)
        self._earliest_ns = -TAPS_BEFORE * self._domain.tap_ns if self._domain else 0

    def shown(self, max_delay_ns: float) -> Array:
        return (self.delay_ns >= self._earliest_ns) & (self.delay_ns <= max_delay_ns)

    def spectrum(self, block: Block, delays: Array, distance_mm: float | None = None) -> Array:
        """(azimuths, delays), summed over the block. The beams focus at each label's distance."""
        panel, csi = self.panel, block.csi[:, self.panel.antennas]
        # Where tones cannot show delays, each is a look at the delay 0.
        responses = self._domain.responses(csi)[..., delays] if self._domain else csi
        total = np.zeros((len(panel.azimuth_deg), delays.sum()))
        step = max(1, BEAM_VALUES // (len(panel.elevation_deg) * responses.shape[2]))
        for response, own_mm in zip(responses, panel.distances_mm(block.labels["seen_mm"]), strict=True):
            weights, response = panel.grid_weights(distance_mm or own_mm), np.ascontiguousarray(response)
            for start in range(0, len(total), step):
                own = weights[start : start + step]
                beams = (own.reshape(-1, len(response)) @ response).reshape(*own.shape[:2], -1)
                levels = np.abs(beams) if self._domain else np.sqrt(squared(beams).mean(2, keepdims=True))
                total[start : start + step] += _highest(levels) ** 2
        return total

    @cached_property
    def _finder(self) -> DirectionFinder:
        return DirectionFinder(self.panel)

    def directions(self, block: Block) -> Array:
        """Of the first arrivals, or NaN. The CSI must be calibrated for its rising edge."""
        csi = block.csi[:, self.panel.antennas]
        found, usable = np.full((len(csi), 3), np.nan), is_usable(csi)
        if usable.any():
            found[usable] = self._directions(csi if usable.all() else csi[usable])
        return found

    def _directions(self, csi: Array) -> Array:
        directions, curvatures = self._finder.strongest(first_arrivals(csi, self._radio))
        # The wave reaches the antennas one after another. Now that this is known, each gives the same moment.
        tones_hz = self._radio.frequencies_hz
        rad_per_mm = (2 * np.pi / LIGHT_MM_S * (tones_hz - tones_hz.mean())).astype(np.float32)
        together = unit_phasors(self.panel.farther_mm(directions, curvatures)[..., None] * rad_per_mm)
        together *= csi
        return self._finder.beside_an_echo(first_arrivals(together, self._radio), directions, curvatures)


ARRIVAL_COLUMNS = ("azimuth_deg", "elevation_deg", "label_azimuth_deg", "label_elevation_deg")


class Arrivals:
    """The directions at one panel. Unless it is `alone`, the other panels on its clock help, if enough."""

    def __init__(self, source: Source, beams: Beams, *, alone: bool = False) -> None:
        others = [] if alone else _other_beams(source, beams.panel)
        self._beams = [beams, *others] if 1 + len(others) >= FEWEST_PANELS else [beams]
        panels = [each.panel for each in self._beams]
        self._crossing = Crossing(panels, np.asarray(source.antennas_mm), source.radio.frequencies_hz)

    def columns(self, block: Block) -> Columns:
        panel, each = self._beams[0].panel, np.array([beams.directions(block) for beams in self._beams])
        found, heard = each[0], np.isfinite(each[..., 0])
        if (helped := heard[0] & (heard.sum(0) >= FEWEST_PANELS)).any():
            found[helped] = self._crossing.improve(block.csi[helped], each[:, helped])
        labelled = panel.directions_to(block.labels["seen_mm"])
        return dict(
            zip(ARRIVAL_COLUMNS, (*panel.angles_deg(found), *panel.angles_deg(labelled)), strict=True)
        )


def _other_beams(source: Source, panel: Panel) -> list[Beams]:
    clock = next(set(group) for group in source.radio.clock_groups if panel.antennas[0] in group)
    found = list[Beams]()
    with suppress(InputError):  # it has no panels, or one that tells no direction
        others = filter(clock.difference(panel.antennas).issuperset, find_panels(source))
        found = [Beams(source, antennas) for antennas in others]
    return found


def _highest(levels: Array) -> Array:
    """Along axis 1, between its points: the top of a parabola through the highest three."""
    if (count := levels.shape[1]) == 1:
        return levels[:, 0]
    around = np.abs(levels.argmax(1)[:, None] + np.array([[-1], [0], [1]]))
    before, top, after = np.take_along_axis(levels, np.minimum(around, 2 * count - 2 - around), 1).swapaxes(
        0, 1
    )
    return top + (before - after) ** 2 / (8 * ((top - before) + (top - after)) + TINY)


def angle_delay_spectrum(
    data: Data,
    calibration: Calibration | ArrayLike,
    *,
    antennas: Sequence[int] | None = None,
    max_delay_ns: float = 400,
    distance_mm: float | None = None,
) -> AngleDelaySpectrum:
    """The mean over all samples. `distance_mm` replaces the labels' distances; inf gives plane waves."""
    if not max_delay_ns >= 0 or not (distance_mm is None or distance_mm > 0):
        raise InputError("max_delay_ns must not be negative, and distance_mm must be positive")
    source = source_of(data)
    beams = Beams(source, antennas)
    delays = beams.shown(max_delay_ns)
    mean = calibrated(source, calibration).mean(lambda block: beams.spectrum(block, delays, distance_mm))
    return AngleDelaySpectrum(beams.panel.azimuth_deg, beams.delay_ns[delays], *mean)


def arrival_angles(
    data: Data,
    calibration: Calibration | ArrayLike,
    *,
    antennas: Sequence[int] | None = None,
    alone: bool = False,
) -> Any:
    """The direction of each sample's first arrival at a panel, beside that of its label: ARRIVAL_COLUMNS.

    In a distributed array, the other panels help to find it, unless that one is to work `alone`.
    """
    source = source_of(data)
    arrivals = Arrivals(source, Beams(source, antennas), alone=alone)
    return calibrated(source, calibration, for_edge=True).columns(arrivals.columns, *ARRIVAL_COLUMNS)
