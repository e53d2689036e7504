"""The radio as a dial gauge: where each antenna is, to hundredths of a mm, near one point of its table."""

from collections.abc import Iterable

import numpy as np

from ....common import clock
from ....common.arrays import XY, Array
from ....common.errors import DeviceError
from ....labelling.dsp.features import Features
from ....labelling.dsp.local_fit import fit_positions, wavelength_mm
from ...engine.instrument import Instrument

STENCIL = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
STENCIL_WAVELENGTHS = 1 / 40
SURVEY_CAPTURES = 3
BURST_CAPTURES = 16
BURST_S = 0.25  # a slow station gives fewer
BLIND_MM = 0.5  # a single capture that is less sure than this measures nothing of use


def stencil_step_mm(carrier_hz: float) -> float:
    return float(np.clip(STENCIL_WAVELENGTHS * wavelength_mm(carrier_hz), 0.2, 10))


class Gauge:
    """`sites_mm` is (tables, 2). Call `survey` before `read`."""

    def __init__(self, instrument: Instrument, sites_mm: Array) -> None:
        self.instrument, self.fleet, self.sites_mm = instrument, instrument.fleet, sites_mm
        self.rest_s = 0.5  # after a move, before a reading
        self.capture_s = 0.0  # how long the station took over the last frame
        self._rig, self._bands = instrument.rig, instrument.bands
        self._known: list[Features] = []
        self._offsets_mm = np.empty(0)

    def go(self, offset_mm: Array | XY = (0, 0), *, one_sided: bool = False) -> None:
        self.fleet.move(self.fleet.everyone(self.sites_mm + offset_mm), one_sided=one_sided)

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
        for offset_mm in STENCIL * stencil_step_mm(self._rig.station.carrier_hz):
            captures += list(
                self.instrument.burst(self.fleet.everyone(self.sites_mm + offset_mm), SURVEY_CAPTURES)
            )
            offsets_mm += [self.fleet.readback_mm - self.sites_mm] * SURVEY_CAPTURES
        self._known, self._offsets_mm = self._features(captures), np.stack(offsets_mm, axis=1)
        self.go(one_sided=True)
        for table, sigma_mm in enumerate(np.median(self._fit(self._burst())[1], axis=0)):
            if not sigma_mm < BLIND_MM:
                raise DeviceError(
                    f"the CSI of table {self._rig.tables[table].name} does not show where it is, "
                    "so the pilot cannot measure it. It needs a still room with echoes, and a better SNR"
                )

    def read(self, captures: Iterable[Array]) -> Array:
        """(captures, tables, 2): how far each antenna is from its site."""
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
        places: list[Array] = []
        sigmas: list[Array] = []
        for table, query in enumerate(self._features(captures)):
            known, band = self._known[table], self._bands[table]
            everything = np.tile(np.arange(len(known)), (len(query), 1))
            offsets_mm = np.tile(self._offsets_mm[table], (len(query), 1, 1))
            fit = fit_positions(query, known, everything, offsets_mm, band, self._rig.station.carrier_hz)
            places.append(fit.displacement_mm)
            sigmas.append(fit.sigma_mm)
        return np.stack(places, axis=1), np.stack(sigmas, axis=1)
