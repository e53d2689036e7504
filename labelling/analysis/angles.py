"""Where the waves come from: the angle-delay spectrum, and the direction of the first arrival.

Indoors a wave is still curved when it reaches an array. So the beams focus at the distance of each sample's
label. The label's direction is never used, except to choose the front of a flat panel.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...common.arrays import Array
from ...common.errors import InputError
from ..dsp.features import squared
from ..radio_traits import RadioTraits
from .calibration import Calibration, calibrated
from .delay_domain import domain_of, why_no_delays
from .delays import NOISE_MARGIN_DB
from .levels import band_of
from .panels import Panel, unit_vectors
from .source import Block, Columns, Data, Source, source_of

TAPS_BEFORE = 3
CANDIDATES = 8  # a grating lobe can beat the true direction on the coarse grid
REFINEMENTS = 4
# A band of tens of megahertz blurs a room's first echoes into the direct path, and they pull its angle by
# degrees. They are weakest on its rising edge. So the angle is taken there, as low down as noise allows.
EDGE_DB = -17
EDGE_SNR_DB = 35  # of the whole panel
EDGE_TAPS = 8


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

    def _responses(self, block: Block) -> Array:
        """(samples, antennas, delays, looks). Where tones cannot show delays, each is a look at one delay."""
        csi = block.csi[:, self.panel.antennas]
        if not self._domain:
            return csi[:, :, None]
        return self._domain.responses(csi, self._domain.strongest_arrival_ns(csi))[..., None]

    def _first_arrivals(self, block: Block) -> Array:
        """(samples, antennas, 1, looks)."""
        responses, domain = self._responses(block), self._domain
        if not domain:
            return responses
        early = responses[:, :, (self.delay_ns <= 0) & (self.delay_ns >= -EDGE_TAPS * domain.tap_ns)]
        power = squared(early[..., 0]).mean(1)  # its last is the peak
        noise = (
            band_of(self._radio).project(block.csi[:, self.panel.antennas])[1].mean(1) * domain.noise_share
        )
        clear = noise * max(10 ** (EDGE_SNR_DB / 10) / self._radio.antennas, 10 ** (NOISE_MARGIN_DB / 10))
        least = np.minimum(np.maximum(power[:, -1] * 10 ** (EDGE_DB / 10), clear), power[:, -1])
        return early[np.arange(len(early)), :, (power >= least[:, None]).argmax(1), None]

    def _grid_power(self, response: Array, distance_mm: float) -> Array:
        """(azimuths, elevations, delays) of one sample."""
        weights = self.panel.grid_weights(distance_mm)
        beams = weights.reshape(-1, len(response)) @ response.reshape(len(response), -1)
        return squared(beams).reshape(*weights.shape[:2], *response.shape[1:]).mean(-1)

    def spectrum(self, block: Block, delays: Array, distance_mm: float | None = None) -> Array:
        """(azimuths, delays), summed over the block."""
        total = np.zeros((len(self.panel.azimuth_deg), delays.sum()))
        labelled_mm = self.panel.distances_mm(block.labels["seen_mm"])
        for response, own_mm in zip(self._responses(block)[:, :, delays], labelled_mm, strict=True):
            for start in range(0, total.shape[1], 128):
                part = slice(start, start + 128)
                total[:, part] += self._grid_power(response[:, part], distance_mm or own_mm).max(1)
        return total

    def arrivals(self, block: Block) -> Columns:
        panel, positions_mm = self.panel, block.labels["seen_mm"]
        responses = self._first_arrivals(block)
        found = np.array(list(map(self._strongest, responses, panel.distances_mm(positions_mm))))
        angles_deg = (*panel.angles_deg(found), *panel.angles_deg(panel.directions_to(positions_mm)))
        return dict(zip(ARRIVAL_COLUMNS, angles_deg, strict=True))

    def _strongest(self, response: Array, distance_mm: float) -> Array:
        """A unit vector."""
        panel, power = self.panel, self._grid_power(response, distance_mm)[..., 0]
        if not power.max() > 0:
            return np.full(3, np.nan)
        rows, columns = np.unravel_index(_highest_peaks(power), power.shape)
        best_deg = np.column_stack([panel.azimuth_deg[rows], panel.elevation_deg[columns]])
        steps_deg = panel.step_deg, np.ptp(panel.elevation_deg[:2])
        around_deg = np.unique((np.indices((5, 5)).reshape(2, -1).T - 2) / 2 * steps_deg, axis=0)
        for _ in range(REFINEMENTS):
            tried_deg = best_deg[:, None] + around_deg
            weights = panel.weights(unit_vectors(tried_deg[..., 0], tried_deg[..., 1]), distance_mm)
            power = squared(weights @ response[:, 0]).sum(-1)
            best_deg, around_deg = tried_deg[np.arange(len(power)), power.argmax(1)], around_deg / 3
        return unit_vectors(*best_deg[power.max(1).argmax()])


ARRIVAL_COLUMNS = ("azimuth_deg", "elevation_deg", "label_azimuth_deg", "label_elevation_deg")


def _highest_peaks(power: Array) -> Array:
    """Flat indices of the local maxima that are nearly as high as the highest."""
    around = np.lib.stride_tricks.sliding_window_view(np.pad(power, 1), (3, 3))
    high = np.nonzero(power >= 0.7 * power.max())
    peaks = np.ravel_multi_index(high, power.shape)[power[high] >= around[high].max((1, 2))]
    return peaks[np.argsort(-power.ravel()[peaks])[:CANDIDATES]]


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
    data: Data, calibration: Calibration | ArrayLike, *, antennas: Sequence[int] | None = None
) -> Any:
    """The direction of each sample's first arrival, beside that of its label: ARRIVAL_COLUMNS."""
    source = source_of(data)
    beams = Beams(source, antennas)
    return calibrated(source, calibration).columns(beams.arrivals, *ARRIVAL_COLUMNS)
