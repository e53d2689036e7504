"""The map of one table's samples. Each table has a user of its own, so no two are mixed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...common.ahead import computed_ahead
from ...common.arrays import Array
from ..dsp.features import TINY, AntennaSets, Band, squared
from ..dsp.kriging import linalg
from ..dsp.local_fit import wavelength_mm
from ..radio_traits import RadioTraits
from .clocks import on_one_clock, parts, products, weighted
from .covariance import Covariance, Spots, of_shapes, of_waves, precision_of, whitened
from .kept_samples import KeptSamples, Reader
from .neighbourhoods import Neighbourhoods
from .slow_drift import gain_changes, slow_drift, stretches_of, times_apart
from .tones import Tones

MOST_NEIGHBOURS = 512
CELLS = (330, 110, 36)  # that neighbours come from: many to span wide gaps, few to average out noise
EXAMPLES, EXAMPLE_CELLS, EXAMPLE_SAMPLES = 4, 90, 200  # neighbourhoods that the radio is learned from
ROUGHER = 3  # samples that are this many times rougher as they are than on one clock, are not on one
BETTER = 1.4  # times less error, for which smaller neighbourhoods are worth their time
AS_GOOD = 1.05  # times the error, for which half the samples will do
MANY = 16  # antennas on a clock, whose first search finds it
GOOD_ENOUGH = 3e-4
MARGIN = 0.2  # wavelengths by which a place may lie outside the samples
POINTS_AT_ONCE = 1024
DRIFT_PATCHES = 9
THREADS = 2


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


@dataclass(frozen=True)
class _Fit:
    """Of one neighbourhood."""

    spots: Spots
    factor: Array  # of the samples' covariance
    values: Array  # (samples, antennas, tones), on one clock
    white: Array  # the same, whitened
    misfit: float  # how many times rougher they are than expected


class Ground:
    def __init__(
        self, positions_mm: Array, times_s: Array, epochs: Array, read: Reader, radio: RadioTraits
    ) -> None:
        self._times_s, self._epochs, self._radio = times_s, epochs, radio
        self._band = Band.of_radio(radio)
        self._groups = [list(group) for group in radio.clock_groups]
        self._origin_mm = positions_mm[0]
        self._wavelength_mm = wavelength_mm(float(radio.frequencies_hz.max()))
        self._places = self._places_of(positions_mm)
        self._near = Neighbourhoods(self._places)
        centres = self._near.spread_out(EXAMPLES)
        as_measured = KeptSamples(read, self._band, Tones(np.zeros(len(radio.frequencies_hz))), untilt=False)
        self._method = method = self._learn([as_measured.read(self._patch(each)) for each in centres])
        self._samples = KeptSamples(read, self._band, method.tones, untilt=method.own_timing)
        self._cells, self._neighbours = self._best_size(centres)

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

    @cached_property
    def slow_drift(self) -> float:
        """As a share of the power."""
        stretches, whole_s = stretches_of(self._times_s, self._epochs)
        groups, patches = AntennaSets(self._radio.clock_groups), list[tuple[Array, float]]()
        for patch in self._near.apart(DRIFT_PATCHES, EXAMPLE_CELLS, EXAMPLE_SAMPLES):
            near, values = self._samples.read(patch)
            if len(near) and (times := times_apart(self._spots(near), stretches[near], whole_s)) is not None:
                fit = self._fit(self._spots(near), values, self._method)
                patches.append(gain_changes(fit.values, precision_of(fit.factor), times, groups))
        return slow_drift(patches)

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

        That leaves out `slow_drift`. Points outside the samples are in no piece.
        """
        targets = self._places_of(points_mm)
        for own, fit in computed_ahead(self._fit_block, self._blocks(targets), THREADS):
            for part in np.array_split(own, -(-len(own) // POINTS_AT_ONCE)):
                weights, error = self._weights(targets[part], fit.spots, fit.factor)
                found = self._method.tones.expand(weighted(weights, fit.white))
                if not self._band.has_phase:
                    found = np.real(found).clip(min=0).astype(np.complex64)
                yield part, found, error * max(fit.misfit, 1) + self._method.tones.lost

    def _blocks(self, targets: Array) -> Iterator[tuple[Array, Array, Array]]:
        """The targets of each that lie among the samples, and its neighbours with their values."""
        for centre, own in self._near.blocks(targets, self._cells):
            near = self._near.around(centre, self._cells, self._neighbours)
            if len(near) and len(own := own[~self._outside(centre, targets[own])]):
                near, values = self._samples.read(near)
                if len(near):
                    yield own, near, values

    def _fit_block(self, block: tuple[Array, Array, Array]) -> tuple[Array, _Fit]:
        (own, near, values), method = block, self._method
        fit = self._fit(self._spots(near), values, method)
        if fit.misfit > ROUGHER and self._band.has_phase and not method.own_phase:  # as after a restart
            fit = self._fit(fit.spots, values, replace(method, own_phase=True))
        return own, fit

    def _outside(self, centre: Array, targets: Array) -> Array:
        shares = np.array_split(targets, -(-len(targets) // POINTS_AT_ONCE))
        return np.concatenate([self._near.outside(centre, self._cells, share, MARGIN) for share in shares])

    def _places_of(self, positions_mm: Array) -> Array:
        return (positions_mm - self._origin_mm) / self._wavelength_mm

    def _spots(self, near: Array) -> Spots:
        return Spots(self._places[near], self._times_s[near])

    def _patch(self, centre: Array) -> Array:
        return self._near.around(centre, EXAMPLE_CELLS, EXAMPLE_SAMPLES)

    def _weights(self, targets: Array, spots: Spots, factor: Array) -> tuple[Array, Array]:
        """Those of the whitened samples, (targets, samples), and the error that they leave."""
        alike = self._method.covariance.between(spots.places, targets).astype(np.float32)
        weights = whitened(factor, alike).T
        return weights, (1 - np.vecdot(weights, weights)).clip(min=1e-7)

    def _fit(self, spots: Spots, values: Array, method: _Method) -> _Fit:
        first_noises = method.covariance.first_noises[: 1 if min(map(len, self._groups)) >= MANY else None]
        factors = method.covariance.factors(spots, first_noises if method.own_phase else ())
        if method.own_phase:
            values, precisions = values.copy(), [precision_of(factor) for factor in factors]
            offsets = method.tones.offsets if method.own_timing else None
            for group in self._groups:
                level = _level(own := values.take(group, 1))
                values[:, group] = on_one_clock(own / level, precisions, offsets) * level
        white = whitened(factors[-1], parts(values)).view(np.complex64).reshape(values.shape)
        return _Fit(spots, factors[-1], values, white, float(_level(white) / _level(values)) ** 2)

    def _learn(self, patches: list[tuple[Array, Array]]) -> _Method:
        examples = [(self._spots(near), csi) for near, csi in patches if len(near)]
        frequencies_hz, shapes = self._radio.frequencies_hz, of_shapes()
        if not examples:
            return _Method(False, False, Tones.of(np.empty(0), frequencies_hz), shapes[0])
        csi = np.concatenate([each / _level(each) for _, each in examples])
        locked = _Method(False, False, Tones.of(csi, frequencies_hz), of_waves(frequencies_hz))
        method, fits = locked, list[tuple[Covariance, float]]()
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
                fits = [locked.covariance.learned(waves.examples)]
        # With few antennas on a clock, or few echoes, the waves' phases may be lost for good.
        if method.own_phase or not self._band.has_phase:
            trial = self._trial(replace(method, covariance=shapes[0]), examples)
            for tried, covariance in enumerate(shapes):  # ever wider, until that fits worse
                fits.append(covariance.learned(trial.examples))
                if tried and fits[-1][1] > fits[-2][1]:
                    break
        return replace(method, covariance=min(fits, key=lambda fit: fit[1])[0])

    def _trial(self, method: _Method, examples: list[tuple[Spots, Array]]) -> _Trial:
        total, aligned = 0.0, list[tuple[Spots, Array]]()
        for spots, csi in examples:
            values = method.tones.compact(self._band.untilted(csi) if method.own_timing else csi)
            fit = self._fit(spots, values, method)
            total += fit.misfit
            aligned.append((spots, products(fit.values / _level(fit.values)).astype(float)))
        return _Trial(method, total, aligned)

    def _best_size(self, centres: Array) -> tuple[int, int]:
        """A neighbourhood's cells and samples, by the error that each choice leaves round these places."""
        targets = [self._near.between(centre) for centre in centres]

        def error(cells: int, neighbours: int = MOST_NEIGHBOURS) -> float:
            errors: list[Array] = []
            for centre, own in zip(centres, targets, strict=True):
                spots = self._spots(self._near.around(centre, cells, neighbours))
                errors.append(self._weights(own, spots, self._method.covariance.factors(spots)[0])[1])
            return float(np.concatenate(errors).mean())

        best, least = CELLS[0], error(CELLS[0])
        for cells in CELLS[1:]:
            if least > GOOD_ENOUGH and (own := error(cells)) < least / BETTER:
                best, least = cells, own
        fewer = MOST_NEIGHBOURS // 2
        return best, fewer if error(best, fewer) < AS_GOOD * least else MOST_NEIGHBOURS


def _level(values: Array) -> np.float32:
    """The root of a sample's mean energy."""
    return np.float32(linalg.norm(parts(values).ravel(), check_finite=False) / np.sqrt(len(values)) + TINY)
