"""The radio as a dial gauge: where each antenna is, to hundredths of a mm, near one point of its table."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from ....common import clock
from ....common.arrays import Array, Place
from ....common.errors import DeviceError
from ....labelling.dsp.features import Features
from ....labelling.dsp.local_fit import fit_positions, wavelength_mm
from ...engine.instrument import Instrument

STENCIL_WAVELENGTHS = 1 / 40
SURVEY_CAPTURES = 3
BURST_CAPTURES = 16
BURST_S = 0.25  # a slow station gives fewer
BLIND_MM = 0.5  # a single capture that is less sure than this measures nothing of use


def stencil_step_mm(carrier_hz: float) -> float:
    return float(np.clip(STENCIL_WAVELENGTHS * wavelength_mm(carrier_hz), 0.2, 10))


class Gauge:
    """`sites_mm` is (tables, width). Call `survey` before `read`.

    It moves and reads each table along the axes that `along` marks, which is shaped alike. A table whose
    CSI does not show where it is turns `blind`, and reads 0.
    """

    def __init__(self, instrument: Instrument, sites_mm: Array, along: Array) -> None:
        self.instrument, self.fleet, self.sites_mm = instrument, instrument.fleet, sites_mm
        self.along, self.blind = along, np.zeros(len(along), bool)
        self.directions = np.eye(self.fleet.width)[along.any(0)]  # of each axis that some table is read along
        self.rest_s = 0.5  # after a move, before a reading
        self.capture_s = 0.0  # how long the station took over the last frame
        self._rig, self._bands = instrument.rig, instrument.bands
        self._known: list[Features] = []
        self._offsets_mm = np.empty(0)

    def go(self, offset_mm: ArrayLike = 0, *, one_sided: bool = False) -> None:
        self.fleet.move(self._targets_mm(offset_mm), one_sided=one_sided)

    def _targets_mm(self, offset_mm: ArrayLike) -> dict[int, Place]:
        return self.fleet.everyone(self.sites_mm + self.along * offset_mm)

    def capture(self, after_s: float) -> tuple[float, Array]:
        """Seconds since the tables stopped, no fewer than `after_s`, and the CSI by table."""
        due_ns = max(self.fleet.stopped_ns + round(after_s * 1e9), clock.monotonic_ns())
        frame, csi = self.instrument.capture(due_ns)
        self.capture_s = (clock.monotonic_ns() - frame.monotonic_ns) / 1e9
        if not np.isfinite(csi).all():
            raise DeviceError("the station gave a frame that is not finite; run `csirig doctor`")
        return (frame.monotonic_ns - self.fleet.stopped_ns) / 1e9, csi

    def survey(self) -> None:
        self.instrument.settle_s = self.rest_s
        captures: list[Array] = []
        offsets_mm: list[Array] = []
        steps_mm = self.directions * stencil_step_mm(self._rig.station.carrier_hz)
        for offset_mm in (0, *(sign * step_mm for step_mm in steps_mm for sign in (1, -1))):
            captures += list(self.instrument.burst(self._targets_mm(offset_mm), SURVEY_CAPTURES))
            offsets_mm += [self.fleet.readback_mm - self.sites_mm] * SURVEY_CAPTURES
        self._known, self._offsets_mm = self._features(captures), np.stack(offsets_mm, axis=1)
        self.go(one_sided=True)
        self.blind |= ~(np.median(self._fit(self._burst())[1], axis=0) < BLIND_MM)

    @property
    def reads(self) -> Array:
        """As `along`, without the blind tables."""
        return self.along & ~self.blind[:, None]

    def read(self, captures: Iterable[Array]) -> Array:
        """(captures, tables, width): how far each antenna is from its site."""
        return self._fit(captures)[0]

    def read_at_rest(self) -> Array:
        """As `read`, of a short burst once the tables are still."""
        return self.read(self._burst())

    def _burst(self) -> list[Array]:
        first_s, first = self.capture(self.rest_s)
        captures, time_s = [first], first_s
        while len(captures) < 2 or (len(captures) < BURST_CAPTURES and time_s - first_s < BURST_S):
            time_s, csi = self.capture(0)
            captures.append(csi)
        self.fleet.check_still()
        return captures

    def _features(self, captures: Iterable[Array]) -> list[Features]:
        each = [
            [band.features(csi[table, None]) for table, band in enumerate(self._bands)] for csi in captures
        ]
        return [Features.join(list(parts)) for parts in zip(*each, strict=True)]

    def _fit(self, captures: Iterable[Array]) -> tuple[Array, Array]:
        queries = self._features(captures)
        places_mm = np.zeros((len(queries[0]), *self.along.shape))
        sigmas_mm = np.zeros(places_mm.shape[:2])
        for table in np.flatnonzero(self.reads.any(1)).tolist():
            query, known, axes = queries[table], self._known[table], self.along[table]
            everything = np.tile(np.arange(len(known)), (len(query), 1))
            offsets_mm = np.tile(self._offsets_mm[table][:, axes], (len(query), 1, 1))
            fit = fit_positions(
                query, known, everything, offsets_mm, self._bands[table], self._rig.station.carrier_hz
            )
            places_mm[:, table, axes], sigmas_mm[:, table] = fit.displacement_mm, fit.sigma_mm
        return places_mm, sigmas_mm
