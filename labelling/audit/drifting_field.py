"""Shifted runs that a small array, or one in a room with no echoes, cannot show by its antennas' shapes.

Such a radio needs all that it measures: phases and levels too. Those drift, as does the room, but slowly,
whereas a slip is a step in time. So each sample is predicted from the earlier ones around it by kriging, in a
field that is smooth in space, with a part that is smooth in time as well. What the predictions miss is then
independent from sample to sample, and a shifted run shows in it at both ends and against the rows beside it.
How much of each kind of value is field, drift and noise is learned from the dataset.
"""

# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from ...common.arrays import Array
from ..dsp.features import TINY, Band, Features
from ..dsp.fingerprint import clock_groups
from ..dsp.local_fit import SMOOTHNESS
from .neighbours import Neighbourhoods, Track
from .shifted_runs import BEYOND_ENDS, LONGEST_RUN, ShiftedRun, ShiftedRuns, apart

Model = tuple[float, float]

SHAPES = 0  # the first kind of value
NEIGHBOURS = 40
FEWEST_SAMPLES, LEARNED_FROM, SMALL_AREA = 30, 160, 2000  # samples
RELEARNINGS = 2  # of a small area, each without the run that is doubted most
BATCH = 128  # samples whose neighbours' values are held at a time
QUICK_S, SLOW_S = 20, 1500  # over which the two parts of drift stay alike
# The field has a slow, a usual and a fast part: the power of the usual correlation, and the variance of each.
FIELD_PARTS = ((0.4, 30), (1, 1), (4, 0.01))
# Variances of the lasting field and of its drift, over that of the noise. Each kind gets the likeliest pair.
MODELS = tuple(itertools.product((1, 30, 1e3, 1e4, 1e5), (0.5, 3, 10, 30, 100, 300)))
CAUTIOUS = MODELS.index((1e4, 100))
CAUTION = 2.5  # the kinds see the same field and drift, so each allows for more than its own
BEND_POWER = 3  # of the steepness, with which the field's variance grows near a fade
EVEN_QUICK, EVEN_SLOW = 3, 1500  # the variance of drift that is the same everywhere, such as an oscillator's
UNKNOWN = 1e7  # the variance of the field's mean, which is free, as is its slope
MOST_VARIANCE = 100  # a prediction that is rougher teaches nothing
MOST_NOISE = 0.1  # a phase that scatters more is new in every capture
LEAST_ENERGY = 1e-11  # less is rounding, in a kind that this radio lacks
SLOPE_SIGMAS = 10  # by which a slope must stand out of what noise would give
# Of the CSI, for each mm. Where no kind changes as fast, a shift is no larger than the antennas' own drift,
# which a few minutes teach only roughly. The errors then count up to this many times.
CLEAR_SLOPE, MOST_UNCLEAR = 2.5e-3, 1.5
STRETCH, USUAL_EXCESS = 61, 1.4  # samples, and how far their median score strays by chance
HARMLESS_MM = 0.25  # what homing and backlash may give
SIGMAS_TO_DOUBT, SIGMAS, SIGMAS_AGAIN = 2.8, 5.2, 9  # by which a shift exceeds that
# Among echoes the model is cautious, and right labels seldom score over 3. So fewer sigmas do for a table
# of up to LONGEST_RUN samples, and so many more for each doubling of the runs that are tried.
SIGMAS_AMONG_ECHOES, SIGMAS_PER_DOUBLED_AREA = 4.0, 0.4


@dataclass(frozen=True)
class _Around:
    """Some samples and their neighbours. The first neighbour of each is itself, and -1 is none."""

    rows: Array
    nearest: Array
    offsets_mm: Array
    slope_weights: Array  # (samples, axes, neighbours): they give the change per mm along each
    fade: Array  # (samples,): the amplitude over the usual one, by which noise is smaller
    changes: list[Array]
    steepness: Array  # (samples,): how fast the CSI changes there, apart from its common phase and level


@dataclass(frozen=True)
class _Apparent:
    """One kind of value, reduced to the directions in which a shift changes it."""

    residuals: Array  # (samples, neighbours, directions): less what the labels' offsets explain
    slopes: Array  # (samples, directions), per mm; 0 where a shift changes nothing
    axes: Array  # (samples, axes, directions)


@dataclass(frozen=True)
class _Learned:
    kind: int
    model: Model
    steepness: float
    energy: float  # of the noise in all its values
    sigma: float  # of the noise in one
    slope: float  # per mm, along the direction that it sees best


class _Fits(NamedTuple):
    """As `ShiftedRuns` takes them."""

    rows: Array
    weights: Array  # of the neighbours
    found_mm: Array
    covariance: Array


class _Scan(NamedTuple):
    runs: ShiftedRuns
    nearest: Array  # each sample's neighbours
    echoes: bool  # whether a move clearly changes the antennas' shapes


class DriftingField:
    """Of a track's samples, each of which is a mean of so many `captures`. Epochs are not compared."""

    def __init__(
        self, track: Track, trusted: Array, epochs: Array, features: Features, captures: Array, band: Band
    ) -> None:
        self._track, self._trusted, self._epochs = track, trusted, epochs
        self._features, self._band = features, band
        self._noise = np.median(captures) / captures
        self._scale_mm = SMOOTHNESS * track.wavelength_mm
        # Of each axis, in the cubic that gives the slopes. The linear terms come first.
        higher = [each for each in np.ndindex((4,) * track.axes) if sum(each) in (0, 2, 3)]
        self._powers = np.vstack([np.eye(track.axes, dtype=int), higher])
        energies = features.energy.sum(1)
        self._fade = np.sqrt(energies / (np.median(energies) + TINY)) + 1e-6

    def shifted_runs(self, retaken: Array) -> list[ShiftedRun]:
        """The strongest that cannot be echoes of one another.

        It takes far more to doubt `retaken` samples, as what a retake repeats is mostly the field's own.
        """
        if not (scan := self._scan(self._trusted)):
            return []
        # A step that comes again is the point's own. With repeats, one pulled point would pass for a run.
        row_of = np.where(retaken | (self._track.repeats > 1), -1, self._track.row_numbers())
        if self._trusted.sum() < SMALL_AREA:
            scan = self._without_the_doubted(scan, row_of)
        if retaken.any() and (plain := self._clear_runs(scan, row_of, SIGMAS_AGAIN)):
            return plain
        scan.runs.hold(retaken)
        doublings = math.log2(max(self._trusted.sum() / LONGEST_RUN, 1))
        among_echoes = min(SIGMAS_AMONG_ECHOES + SIGMAS_PER_DOUBLED_AREA * doublings, SIGMAS)
        return self._clear_runs(scan, row_of, among_echoes if scan.echoes else SIGMAS)

    def _without_the_doubted(self, scan: _Scan, row_of: Array) -> _Scan:
        """A shifted run teaches that the room drifts, and so hides itself. At first, only a part may show."""
        run, most = None, max(self._trusted.sum() // 4, 1)  # at each end of the run
        for _ in range(RELEARNINGS):
            if (
                not (doubted := self._clear_runs(scan, row_of, SIGMAS_TO_DOUBT))
                or doubted[0].likeliest == run
            ):
                break
            run, teaching = doubted[0].likeliest, self._trusted.copy()
            rows = np.arange(len(row_of))[max(run.start - BEYOND_ENDS, 0) : run.stop + BEYOND_ENDS]
            rows = rows[self._trusted[rows]]
            teaching[rows[:most]] = teaching[rows[-most:]] = False
            scan = self._scan(teaching) or scan
        return scan

    def _scan(self, teaching: Array) -> _Scan | None:
        """With the model that the samples in this mask teach, if they teach any."""
        nearest, fits, echoes = np.full((len(teaching), NEIGHBOURS), -1, np.int32), list[_Fits](), False
        for epoch in np.unique(self._epochs[self._trusted]).tolist():
            own = self._epochs == epoch
            if learned := self._learned_from(own & teaching):
                fits += self._fits_of_epoch(own & self._trusted, learned, nearest)
                echoes |= any(each.kind == SHAPES and each.slope > CLEAR_SLOPE for each in learned)
        if not fits:
            return None
        rows, weights, found_mm, covariance = map(np.concatenate, zip(*fits, strict=True))
        runs = ShiftedRuns(len(nearest), rows, nearest[rows], weights, found_mm, covariance)
        return _Scan(runs, nearest, echoes)

    def _clear_runs(self, scan: _Scan, row_of: Array, sigmas: float) -> list[ShiftedRun]:
        windows = range(-(-len(row_of) // LONGEST_RUN))
        sigmas *= math.sqrt(self._track.axes / 2)  # more axes, more ways to err by chance
        runs = [scan.runs.clearest(window, row_of, HARMLESS_MM, sigmas) for window in windows]
        return apart(filter(None, runs), scan.nearest, self._trusted)

    def _learned_from(self, teaching: Array) -> list[_Learned]:
        if teaching.sum() < FEWEST_SAMPLES:
            return []
        teachers = np.random.default_rng(0).permutation(np.flatnonzero(teaching))[:LEARNED_FROM]
        return self._learn(self._around(Neighbourhoods(self._track, teaching), teachers))

    def _fits_of_epoch(self, own: Array, learned: list[_Learned], nearest: Array) -> list[_Fits]:
        """Of the samples in this mask, for each kind of value that tells. Fills in their `nearest`."""
        rows, among, parts = np.flatnonzero(own), Neighbourhoods(self._track, own), list[list[_Fits]]()
        for part in np.split(rows, range(BATCH, len(rows), BATCH)):
            around = self._around(among, part)
            nearest[part] = around.nearest
            parts.append(self._fits(around, learned))
        return [
            _tempered(_Fits(*map(np.concatenate, zip(*kind, strict=True))))
            for kind in zip(*parts, strict=True)
        ]

    def _around(self, among: Neighbourhoods, rows: Array) -> _Around:
        others = among.around(self._track.positions_mm[rows], NEIGHBOURS - 1)[1]
        nearest = np.column_stack([rows, np.where(others == rows[:, None], -1, others)])
        offsets_mm = among.offsets_mm(rows, nearest)
        places = offsets_mm / self._scale_mm
        terms = (places[:, :, None] ** self._powers).prod(-1)
        weighted = (terms * ((nearest >= 0) * np.exp(-(places**2).sum(-1)))[..., None]).swapaxes(1, 2)
        # Where the neighbours cannot tell a bend from a slope, it is a slope.
        ridge = np.diag(np.array([1e-6, 1e-4, 1e-3, 4e-3])[self._powers.sum(1)])
        slope_weights = (
            np.linalg.solve(weighted @ terms + ridge, weighted)[:, : self._track.axes] / self._scale_mm
        )
        changes = self._changes(rows, nearest)
        changed = sum((values**2).sum(2) for values in changes[:3]) * (nearest >= 0)
        steepness = changed.sum(1) / ((places**2).sum((1, 2)) + 1e-3)
        return _Around(rows, nearest, offsets_mm, slope_weights, self._fade[rows], changes, steepness)

    def _changes(self, rows: Array, nearest: Array) -> list[Array]:
        """Five (samples, neighbours, values), each of a kind that has its own noise and drift.

        They are the antennas' shapes, phases and levels, each clock's phase, and the common level. Only the
        clocks' phases are angles: an antenna's own would swerve where it fades.
        """
        own, others = self._features[rows, None], self._features[nearest]
        total = own.energy.sum(-1, keepdims=True) + TINY
        size, clocks = np.sqrt(own.energy / total), clock_groups(self._band, own.energy.shape[-1])
        shapes = others.shapes() / np.sqrt(total)[..., None]
        gains = (own.unit.conj() * shapes).sum(2)
        phases_rad = np.angle(clocks.sum(gains * size))
        turns = np.exp(-1j * phases_rad)[..., clocks.of_antenna]
        shapes = (shapes - gains[:, :, None] * own.unit) * turns[:, :, None]
        gains *= turns
        level = (gains.real * size).sum(-1, keepdims=True)
        shapes = np.ascontiguousarray(shapes, np.complex64).reshape(*gains.shape[:2], -1).view(np.float32)
        return [shapes, gains.imag, gains.real - level * size, phases_rad, level - 1]

    def _innovators(
        self, around: _Around, models: Iterable[Model], steepness: float
    ) -> list[tuple[Array, Array]]:
        """By model: weights that give what a prediction from earlier samples misses, and its variance.

        Where the CSI changes faster than the usual `steepness`, it also bends far more.
        """
        places = around.offsets_mm / self._scale_mm
        products = places @ places.swapaxes(1, 2)
        halves = products.diagonal(axis1=1, axis2=2) / 2
        near = np.exp(products - halves[:, None] - halves[:, :, None])
        plane = UNKNOWN * (1 + products / 100)
        times_s = (self._track.time_ns[around.nearest] - self._track.time_ns[around.rows, None]) / 1e9
        lags_s = np.abs(times_s[:, :, None] - times_s[:, None])
        quick, slow = _matern(lags_s / QUICK_S), _matern(lags_s / SLOW_S)
        earlier = (around.nearest >= 0) & (around.nearest <= around.rows[:, None])
        used, identity = earlier[:, :, None] & earlier[:, None], np.eye(NEIGHBOURS)
        always = (plane + EVEN_QUICK * quick + EVEN_SLOW * slow) * used + identity * self._noise[
            around.nearest, None
        ]
        bends = np.maximum(around.steepness / (steepness + TINY), 1)[:, None, None] ** BEND_POWER
        field, drift = (
            bends * sum(share * near**power for power, share in FIELD_PARTS) * used,
            near * (quick + slow / 2) * used,
        )
        columns = (
            np.linalg.solve(always + lasting * field + drifting * drift, identity[0])
            for lasting, drifting in models
        )
        return [(column / column[:, :1], 1 / column[:, 0]) for column in columns]

    def _learn(self, around: _Around) -> list[_Learned]:
        """Of each kind of value that a shift changes."""
        steepness, learned = float(np.median(around.steepness)), list[_Learned]()
        weights, variances = map(np.array, zip(*self._innovators(around, MODELS, steepness), strict=True))
        if (fair := variances[CAUTIOUS] < MOST_VARIANCE).sum() < FEWEST_SAMPLES / 2:
            return []
        for kind, values in enumerate(around.changes):
            missed = ((weights[CAUTIOUS, :, None].astype(np.float32) @ values) ** 2).sum((1, 2))
            energy = float(np.median((missed * around.fade**2 / variances[CAUTIOUS])[fair]))
            apparent = _apparent(around, values, energy)
            rows, directions = np.nonzero((apparent.slopes > 0) & fair[:, None])
            if len(rows) < fair.sum() / 2:
                continue
            misses = np.vecdot(weights[:, rows], apparent.residuals[rows, :, directions])
            sizes = np.abs(misses) / np.sqrt(variances[:, rows])
            sizes = np.minimum(sizes, np.quantile(sizes, 0.96, axis=1, keepdims=True))  # faults teach nothing
            model = int((np.log((sizes**2).mean(1) + TINY) + np.log(variances[:, rows]).mean(1)).argmin())
            if (sigma := float(np.quantile(sizes[model], 0.8)) / 1.28) < MOST_NOISE and energy > LEAST_ENERGY:
                lasting, drifting = MODELS[model]
                slope = float(np.median(apparent.slopes[rows].max(1)))
                learned.append(
                    _Learned(kind, (CAUTION * lasting, CAUTION * drifting), steepness, energy, sigma, slope)
                )
        return learned

    def _fits(self, around: _Around, learned: list[_Learned]) -> list[_Fits]:
        innovators = self._innovators(around, [each.model for each in learned], learned[0].steepness)
        unclear = np.clip(CLEAR_SLOPE / max(each.slope for each in learned), 1, MOST_UNCLEAR)
        fits: list[_Fits] = []
        for each, (weights, variance) in zip(learned, innovators, strict=True):
            apparent = _apparent(around, around.changes[each.kind], each.energy)
            slopes, axes = apparent.slopes, apparent.axes
            along_mm = (weights[:, None] @ apparent.residuals)[:, 0] / np.where(slopes > 0, slopes, np.inf)
            information = slopes**2 / (variance[:, None] * (unclear * each.sigma) ** 2)
            loose = 1e-6 * np.eye(self._track.axes)
            covariance = np.linalg.inv((axes * information[:, None]) @ axes.swapaxes(1, 2) + loose)
            others = -weights.astype(np.float32) * (np.arange(NEIGHBOURS) > 0)
            fits.append(_Fits(around.rows, others, (axes @ along_mm[..., None])[..., 0], covariance))
        return fits


def _tempered(fits: _Fits) -> _Fits:
    """Where a long stretch of fits scatters more than most, the model is at fault, and they count less."""
    scores = np.vecdot(fits.found_mm, np.linalg.solve(fits.covariance, fits.found_mm[..., None])[..., 0])
    excess = median_filter(scores, STRETCH, mode="mirror") / (USUAL_EXCESS * np.median(scores) + TINY)
    return fits._replace(covariance=fits.covariance * np.maximum(excess, 1)[:, None, None])


def _matern(lags: Array) -> Array:
    """The correlation of a process that has a slope and a bend, but is no smoother."""
    lags = math.sqrt(5) * lags
    return (1 + lags + lags**2 / 3) * np.exp(-lags)


def _apparent(around: _Around, values: Array, energy: float) -> _Apparent:
    """From (samples, neighbours, values), whose noise has this `energy` at the usual level."""
    weights, count = around.slope_weights, values.shape[2]
    gradients = weights.astype(np.float32) @ values
    # The gradients hold the neighbours' noise, which would pass for a slope and then for a shift.
    shared = (energy / around.fade**2)[:, None, None] * weights.swapaxes(1, 2)
    squares, axes = np.linalg.eigh(gradients @ gradients.swapaxes(1, 2) - weights @ shared)
    squares, axes = squares[:, -count:].clip(min=0), axes[..., -count:]
    by_noise = (axes * (weights @ shared @ axes)).sum(1)
    scale = around.fade[:, None] / np.sqrt((squares + by_noise).clip(min=0) + TINY)
    seen = squares > by_noise * (2 + 2 * SLOPE_SIGMAS / math.sqrt(count)) + 1e-14
    projected = (values @ gradients.swapaxes(1, 2) - shared) @ axes
    residuals = (projected - around.offsets_mm @ axes * squares[:, None]) * scale[:, None]
    return _Apparent(residuals, squares * scale * seen, axes)
