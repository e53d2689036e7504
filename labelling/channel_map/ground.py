"""The map of one table's samples. Each table has a user of its own, so no two are mixed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...common.arrays import Array
from ..dsp.features import TINY, Band, squared
from ..dsp.local_fit import wavelength_mm
from ..radio_traits import RadioTraits
from .clocks import FIRST_NOISES, on_one_clock, products, weighted
from .covariance import Covariance, Spots, of_shapes, of_waves
from .neighbourhoods import Neighbourhoods
from .tones import Tones

MOST_NEIGHBOURS = 512
CELLS = (330, 110, 36)  # that neighbours come from: many to span wide gaps, few to average out noise
EXAMPLES, EXAMPLE_CELLS, EXAMPLE_SAMPLES = 4, 90, 200  # neighbourhoods that the radio is learned from
ROUGHER = 3  # samples that are this many times rougher as they are than on one clock, are not on one
BETTER = 1.4  # times less error, for which smaller neighbourhoods are worth their time
GOOD_ENOUGH = 3e-4
MARGIN = 0.2  # wavelengths by which a place may lie outside the samples
POINTS_AT_ONCE = 1024


@dataclass(frozen=True)
class _Method:
    """What may differ from sample to sample, and the tones and covariance that go with that."""

    own_phase: bool
    own_timing: bool
    tones: Tones
    covariance: Covariance


@dataclass(frozen=True)
class _Trial:
    method: _Method
    misfit: float
    examples: list[tuple[Spots, Array]]  # with their samples' inner products, once aligned


class Ground:
    def __init__(
        self, positions_mm: Array, times_s: Array, read: Callable[[Array], Array], radio: RadioTraits
    ) -> None:
        """`read(indices)` gives those samples' CSI."""
        self._times_s, self._read_raw, self._radio = times_s, read, radio
        self._band = Band.of_radio(radio)
        self._groups = [list(group) for group in radio.clock_groups]
        self._origin_mm = positions_mm[0]
        self._wavelength_mm = wavelength_mm(float(radio.frequencies_hz.max()))
        self._places = self._places_of(positions_mm)
        self._near = Neighbourhoods(self._places)
        centres = self._near.spread_out(EXAMPLES)
        self._method = self._learn(
            [self._near.around(each, EXAMPLE_CELLS, EXAMPLE_SAMPLES) for each in centres]
        )
        self._cells = self._best_cells(centres)

    @property
    def own_phase(self) -> bool:
        return self._method.own_phase

    @property
    def own_timing(self) -> bool:
        return self._method.own_timing

    @property
    def drift(self) -> float:
        return self._method.covariance.drift

    @property
    def noise(self) -> float:
        """What is left of it in `differences`."""
        return self._method.covariance.noise

    def differences(self, found: Array, measured: Array) -> Array:
        """(samples,), as shares of the power: without a phase for each clock, or a timing if that varies."""
        tones = self._method.tones
        if self.own_timing or not self._band.has_phase:
            measured = self._band.aligned(measured, found)
        found, measured = tones.compact(found), tones.compact(measured).copy()
        for group in self._groups:
            turn = np.angle((found[:, group].conj() * measured[:, group]).sum((1, 2), keepdims=True))
            measured[:, group] *= np.exp(-1j * turn)
        return squared(measured - found).sum((1, 2)) / (squared(measured).sum((1, 2)) + TINY) + tones.lost

    def pieces(self, points_mm: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Indices of points, their CSI, and its expected error as a share of the power.

        Points outside the samples are in no piece.
        """
        targets, method = self._places_of(points_mm), self._method
        for centre, own in self._near.blocks(targets, self._cells):
            near = self._near.around(centre, self._cells, MOST_NEIGHBOURS)
            if not len(near) or not len(own := own[~self._outside(centre, targets[own])]):
                continue
            near, csi = self._read(near)
            if not len(near):
                continue
            values, precision, misfit = self._fit(self._spots(near), csi, method)
            if misfit > ROUGHER and self._band.has_phase and not method.own_phase:  # as after a restart
                values, precision, misfit = self._fit(self._spots(near), csi, replace(method, own_phase=True))
            for part in np.array_split(own, -(-len(own) // POINTS_AT_ONCE)):
                weights, error = self._weights(targets[part], near, precision)
                found = method.tones.expand(weighted(weights, values))
                if not self._band.has_phase:
                    found = np.real(found).clip(min=0).astype(np.complex64)
                yield part, found, error * max(misfit, 1) + method.tones.lost

    def _outside(self, centre: Array, targets: Array) -> Array:
        parts = np.array_split(targets, -(-len(targets) // POINTS_AT_ONCE))
        return np.concatenate([self._near.outside(centre, self._cells, part, MARGIN) for part in parts])

    def _places_of(self, positions_mm: Array) -> Array:
        return (positions_mm - self._origin_mm) / self._wavelength_mm

    def _spots(self, near: Array) -> Spots:
        return Spots(self._places[near], self._times_s[near])

    def _read(self, near: Array) -> tuple[Array, Array]:
        """Those that hold a channel, and their CSI."""
        csi = self._read_raw(near)
        largest = np.abs(csi.view(np.float32)).max((1, 2))
        usable = np.isfinite(largest) & (largest > 0)
        return near[usable], csi[usable] if self._band.has_phase else np.abs(csi[usable]).astype(np.complex64)

    def _weights(self, targets: Array, near: Array, precision: Array) -> tuple[Array, Array]:
        alike = self._method.covariance.between(targets, self._places[near])
        weights = alike @ precision
        return weights, (1 - np.vecdot(weights, alike)).clip(min=1e-9)

    def _fit(self, spots: Spots, csi: Array, method: _Method) -> tuple[Array, Array, float]:
        """The samples on one clock, (samples, antennas, tones); their precision; and their misfit, which is
        how many times rougher they are than expected."""
        precisions = method.covariance.precisions(spots, FIRST_NOISES if method.own_phase else ())
        values = method.tones.compact(self._band.untilted(csi) if method.own_timing else csi).copy()
        offsets = method.tones.offsets if method.own_timing else None
        for group in self._groups if method.own_phase else ():
            level = _level(values[:, group])
            values[:, group] = on_one_clock(values[:, group] / level, precisions, offsets) * level
        units = values / _level(values)
        return values, precisions[-1], float(np.vdot(units, weighted(precisions[-1], units)).real) / len(csi)

    def _learn(self, neighbourhoods: list[Array]) -> _Method:
        examples = [(self._spots(near), csi) for near, csi in map(self._read, neighbourhoods) if len(near)]
        frequencies_hz, shapes = self._radio.frequencies_hz, of_shapes()
        if not examples:
            return _Method(False, False, Tones.of(np.empty(0), frequencies_hz), shapes[0])
        csi = np.concatenate([each / _level(each) for _, each in examples])
        locked = _Method(False, False, Tones.of(csi, frequencies_hz), of_waves(frequencies_hz))
        method, choices = locked, list[tuple[_Trial, Covariance]]()
        if self._band.has_phase:
            methods = [locked, replace(locked, own_phase=True)]
            if len(frequencies_hz) > 2:
                untilted = Tones.of(self._band.untilted(csi), frequencies_hz)
                methods.append(_Method(True, True, untilted, locked.covariance))
            trials = [self._trial(each, examples) for each in methods]
            least = min(trial.misfit for trial in trials)
            waves = next(trial for trial in trials if trial.misfit <= ROUGHER * least)
            method = waves.method
            # An antenna on a clock of its own can be made to fit waves that are not there.
            if not method.own_phase or min(map(len, self._groups)) > 1:
                choices = [(waves, locked.covariance)]
        # With few antennas on a clock, or few echoes, the waves' phases may be lost for good.
        if method.own_phase or not self._band.has_phase:
            trial = self._trial(replace(method, covariance=shapes[0]), examples)
            choices += [(trial, covariance) for covariance in shapes]
        fits = [covariance.learned(trial.examples) for trial, covariance in choices]
        return replace(method, covariance=min(fits, key=lambda fit: fit[1])[0])

    def _trial(self, method: _Method, examples: list[tuple[Spots, Array]]) -> _Trial:
        total, aligned = 0.0, list[tuple[Spots, Array]]()
        for spots, csi in examples:
            values, _, misfit = self._fit(spots, csi, method)
            total, units = total + misfit, values / _level(values)
            aligned.append((spots, products(units, units).astype(float)))
        return _Trial(method, total, aligned)

    def _best_cells(self, centres: Array) -> int:
        """By the error that each size of neighbourhood leaves, in the cells round these places."""
        targets = [self._near.between(centre) for centre in centres]

        def error(cells: int) -> float:
            errors: list[Array] = []
            for centre, own in zip(centres, targets, strict=True):
                near = self._near.around(centre, cells, MOST_NEIGHBOURS)
                errors.append(
                    self._weights(own, near, self._method.covariance.precisions(self._spots(near))[0])[1]
                )
            return float(np.concatenate(errors).mean())

        best, least = CELLS[0], error(CELLS[0])
        for cells in CELLS[1:]:
            if least > GOOD_ENOUGH and (own := error(cells)) < least / BETTER:
                best, least = cells, own
        return best


def _level(values: Array) -> np.float32:
    """The root of a sample's mean energy."""
    return np.float32(np.sqrt(squared(values.astype(complex)).sum() / len(values)) + TINY)
