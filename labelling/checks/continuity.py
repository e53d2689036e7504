"""Does a sample follow from those before it on its row?

Along a straight line the channel is a few slowly turning waves, so each sample is nearly a linear
combination of the last few, whatever their common phase and spacing. A step across the row, or a person,
adds something that no such combination holds. A step along the row stays within them, but changes the CSI
more or less than the commanded distance should.
"""

# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false
import math
import operator
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from ..dsp.features import TINY, AntennaSets, squared
from ..findings import GOOD, Finding
from .adaptive_limits import SIGMAS, Learned
from .channel_distance import JITTER
from .radio import Capture

HISTORY = 10
TRACKED_SHAPES = 3  # with many antennas, the others add more noise than signal
REACH = 1 / 8  # wavelengths; no prediction across a longer step
SAME_PLACE = 1 / 1000  # wavelengths
OFF_THE_LINE = 1 / 200  # wavelengths
FAR = 1  # wavelengths, beyond which samples may be harder to predict
RETAKES = 3  # at one place, after which the user counts as parked
LEAST_CHANGE = (
    0.02  # share of the power by which any sample may differ from the last, before limits are known
)
LEAST_CHANGE_AT_REST = 0.01  # the same at one place, once they are
SCATTER = 10  # times its usual change at rest by which a radio's captures at one place may differ
LEAST_RESIDUAL = 2e-5  # share of the power; keeps limits sane where there is next to no noise
LEAST_STRIDE = 2e-4  # share of the power by which a step must change the CSI to be measured
MOST_STRIDE = 0.5  # that is learned; a step that noise hides has a logarithm without bounds
LEAST_SINE = 1e-12  # squared; taking off the noise can leave less than nothing
JUMP = 0.2  # relative change of an antenna's complex gain


class _Kind(NamedTuple):
    """Predictions that are equally hard, and so share their limits."""

    history: int
    step: int  # its length, on a log scale
    even_steps: int  # how many before it were as long: none, one or two, or more
    heading: int  # a channel can change far faster along one axis

    @classmethod
    def of(cls, steps: list[float], last_step: list[float]) -> "_Kind":
        """From the lengths of the steps, newest first."""
        if steps[0] < SAME_PLACE:
            return cls(len(steps), -99, 0, 0)
        even = next((n for n, step in enumerate(steps[1:4]) if abs(step / steps[0] - 1) > 0.35), 3)
        return cls(len(steps), round(1.5 * math.log2(steps[0] / REACH)), (even + 1) // 2, _heading(last_step))


def _heading(step: list[float]) -> int:
    """In x and y, eighths of a turn, either way. A step that is mostly along another axis has that axis's."""
    for axis in range(2, len(step)):
        if abs(step[axis]) >= max(map(abs, step)):
            return 2 + axis
    return round(4 * math.atan2(step[1], step[0]) / math.pi) % 4


class _Stop(NamedTuple):
    position: list[float]  # in wavelengths
    shapes: Array  # complex128 (tracked shapes, antennas)
    energy: float


class _Judged(NamedTuple):
    """What is learned if the capture passes."""

    stop: _Stop
    before: list[_Stop]
    kind: _Kind | None = None
    log_residual: float = 0.0
    stride: float | None = None  # log of the step as the CSI gives it, over the commanded one
    change_at_rest: float | None = None  # share of the power


class _Fit(NamedTuple):
    """The last of some stops, predicted from the others."""

    energies: list[float]  # of each stop
    overlaps: list[float]  # squared, of each with the last but one
    residual: float
    predicted: Array  # (shapes, antennas)
    misses: Array  # (antennas,)
    sorted_misses: Array


def _fit_all(runs: list[list[_Stop]]) -> list[_Fit]:
    """Of equally long runs. NumPy's cost lies in its calls, so all users share them."""
    shape, earlier = runs[0][0].shapes.shape, len(runs[0]) - 1
    rows = np.concatenate([stop.shapes for run in runs for stop in run]).reshape(len(runs), earlier + 1, -1)
    gram = rows.conj() @ rows.swapaxes(1, 2)
    energies: Array = np.real(gram.diagonal(0, 1, 2)) + TINY
    ridge = np.eye(earlier) * (1e-10 * energies[:, -2, None, None])
    weights = np.linalg.solve(gram[:, :-1, :-1] + ridge, gram[:, :-1, -1:]).swapaxes(1, 2)
    predicted = (weights @ rows[:, :-1]).reshape(-1, *shape)
    misses = squared(rows[:, -1].reshape(predicted.shape) - predicted).sum(1)
    numbers = energies.tolist(), squared(gram[:, -2]).tolist(), misses.sum(1).tolist()
    return list(map(_Fit, *numbers, predicted, misses, np.sort(misses)))


def _beyond_noise(change: float, log_excess: float, noise: float, shapes: Array) -> bool:
    """Whether a step that seems too long or short is so by more than noise and the antennas' jitter explain.

    `change` and `noise` are shares of the power, in the difference of two samples.
    """
    expected = max(change, LEAST_SINE) * math.exp(-2 * log_excess)
    of_noise = 2 * noise * (noise + 2 * expected) / shapes.size
    of_jitter = 4 * JITTER * (JITTER + 2 * expected) / shapes.shape[1]
    return abs(change - expected) > SIGMAS * math.sqrt(of_noise + of_jitter)


def judge_tracks(steps: Sequence[tuple["Continuity", Capture, Sequence[float]]]) -> list[Finding]:
    """Each track's verdict on its capture at that position."""
    runs = [track.run_up_to(capture, position_mm) for track, capture, position_mm in steps]
    findings = [GOOD] * len(steps)
    for length in set(map(len, runs)) - {0}:
        alike = [index for index, run in enumerate(runs) if len(run) == length]
        for index, fit in zip(alike, _fit_all([runs[index] for index in alike]), strict=True):
            track, capture, _ = steps[index]
            findings[index] = track.judge(runs[index], fit, capture.noise)
    return findings


class Continuity:
    """The latest good samples of one user."""

    def __init__(
        self, wavelength_mm: float, still_room: bool, groups: AntennaSets | None, antenna_step_deg: float
    ) -> None:
        self._own_turn = math.radians(antenna_step_deg) / 2  # of each antenna, either way
        self._still_room, self._groups = still_room, groups
        self._wavelength_mm = wavelength_mm
        self._residuals = defaultdict[_Kind, Learned](lambda: Learned(math.log(1.35), 0.35))
        self._strides = defaultdict[_Kind, Learned](lambda: Learned(0.08, 0.1))
        self._log_baseline: float | None = None
        self._followed: _Stop | None = None  # where the baseline holds
        self._moved_far = False
        self._usual_energy = 0.0
        self.jumped: list[int] = []  # the antenna of the latest JUMPING_ANTENNA finding
        self._change_at_rest = Learned(math.inf, 0, HISTORY * 3)
        self.restart()

    def restart(self) -> None:
        self._stops: list[_Stop] = []
        self._stays = 0
        self._judged: _Judged | None = None

    def _neighbours(self, position: list[float]) -> list[_Stop]:
        """The stops that lead straight up to this position, oldest first."""
        stops = self._stops
        if stops and math.dist(position, stops[-1].position) < SAME_PLACE:
            here = [stop for stop in stops if math.dist(position, stop.position) < SAME_PLACE]
            if len(here) > 1 or len(stops) == 1 or self._stays >= RETAKES:
                return here
            stops = stops[:-1]
        step = math.dist(position, stops[-1].position) if stops else math.inf
        if not SAME_PLACE <= step <= REACH:
            return []
        last, kept, reached = stops[-1].position, 0, 0.0
        for stop in reversed(stops):
            away = math.dist(stop.position, position)
            back = (away**2 + step**2 - math.dist(stop.position, last) ** 2) / (2 * step)  # the cosine rule
            if back < reached + SAME_PLACE or away**2 - back**2 > OFF_THE_LINE**2:
                break
            kept, reached = kept + 1, back
        return stops[-kept:]

    def run_up_to(self, capture: Capture, position_mm: Sequence[float]) -> list[_Stop]:
        """The stops from which to predict this capture, and then its own. Empty if there are none."""
        tracked = capture.shapes[:TRACKED_SHAPES] if capture.shapes.shape[1] >= 8 else capture.shapes
        shapes = tracked.astype(complex)
        if self._groups and self._stops:  # a combination takes up one phase, but not one for each clock
            shapes *= np.exp(
                -1j * np.angle(self._groups.total(np.vecdot(self._stops[-1].shapes.T, shapes.T)))
            )
        position = [mm / self._wavelength_mm for mm in position_mm]
        stop = _Stop(position, shapes, float(np.vdot(shapes, shapes).real))
        before = self._neighbours(stop.position)
        self._judged = _Judged(stop, before)
        if not before or shapes.size < 2:
            return []
        return [*before[-min(HISTORY, max(1, shapes.size // 4)) :], stop]

    def judge(self, run: list[_Stop], fit: _Fit, noise: float) -> Finding:
        """`noise` is the energy per value."""
        assert self._judged
        stop, energies = run[-1], fit.energies
        log_residual = math.log(self._unexplained(run, fit) + LEAST_RESIDUAL * energies[-1])
        steps = [math.dist(later.position, earlier.position) for earlier, later in pairwise(run)][::-1]
        step, all_noise = steps[0], noise * stop.shapes.size
        kind = _Kind.of(steps, list(map(operator.sub, stop.position, run[-2].position)))
        # The squared sine of each sample's angle to the last good one.
        apart = [
            1 - overlap / (energy * energies[-2])
            for overlap, energy in zip(fit.overlaps, energies, strict=True)
        ]
        less_noise = [
            sine - all_noise * (1 / energy + 1 / energies[-2])
            for sine, energy in zip(apart, energies, strict=True)
        ]
        stride = self._stride(steps, less_noise)
        at_rest = less_noise[-1] if step < SAME_PLACE else None
        scatter = 0 if at_rest is None else SCATTER * self._change_at_rest.mean * energies[-1]
        self._judged = _Judged(stop, self._judged.before, kind, log_residual, stride, at_rest)

        if self._jumps(stop.shapes, fit, noise):
            self.jumped = [int(fit.misses.argmax())]
            return Finding.JUMPING_ANTENNA
        # No wave turns faster than once a wavelength. At a few antennas, strong waves may cancel for a while.
        waves_energy = (2 + 4 / stop.shapes.shape[1]) * max(self._usual_energy, energies[-1])
        possible = ((2 * math.pi * step) ** 2 + LEAST_CHANGE / 2) * waves_energy
        if at_rest is not None and self._stays >= HISTORY:  # its scatter at this very place is known by now
            possible = LEAST_CHANGE_AT_REST * energies[-1]
        broken = (
            (noise > 0 and apart[-1] * energies[-1] > max(possible, scatter) + 10 * all_noise)
            or self._residuals[kind].exceeded_by(log_residual - (self._log_baseline or 0))
            or (
                stride is not None
                and abs(excess := stride - self._strides[kind].mean) > self._strides[kind].margin
                and _beyond_noise(less_noise[-1], excess, apart[-1] - less_noise[-1], stop.shapes)
            )
        )
        return Finding.BREAK if broken else GOOD

    def _unexplained(self, run: list[_Stop], fit: _Fit) -> float:
        """The residual; or less, if a turn of whole antennas since the last stop may be the radio's own."""
        if not self._own_turn:
            return fit.residual
        *before, stop = run
        overlaps = np.vecdot(before[-1].shapes.T, stop.shapes.T)
        turns = np.angle(overlaps * overlaps.sum().conj())
        turns = (turns - (turns.max() + turns.min()) / 2).clip(-self._own_turn, self._own_turn)
        (turned,) = _fit_all([[*before, stop._replace(shapes=stop.shapes * np.exp(-1j * turns))]])
        return min(fit.residual, turned.residual)

    @staticmethod
    def _stride(steps: list[float], apart: list[float]) -> float | None:
        """Compares the change over this step with the change over as long a step backwards."""
        back = list(accumulate(steps[1:]))
        if steps[0] < SAME_PLACE or not back or steps[0] > 1.2 * back[-1]:
            return None
        if apart[-3] < LEAST_STRIDE:
            return None
        chord, _, *chords = (math.sqrt(max(sine, LEAST_SINE)) for sine in reversed(apart))
        rates = [earlier / length for earlier, length in zip(chords, back, strict=True)]
        return math.log(chord / (np.interp(steps[0], back, rates) * steps[0]))

    def _jumps(self, shapes: Array, fit: _Fit, noise: float) -> bool:
        """A few antennas are far from the prediction, each by a gain, while the others follow it."""
        antennas, misses = shapes.shape[1], fit.misses
        # A person's shadow falls on a few neighbouring antennas, so then it must be a single one.
        others = antennas * 3 // 4 if self._still_room else antennas - 1
        if antennas < 4 or fit.sorted_misses[-1] < 30 * max(fit.sorted_misses[others - 1], noise):
            return False
        worst = misses.argmax()
        now, expected = shapes[:, worst], fit.predicted[:, worst]
        energy = np.vdot(expected, expected).real + TINY
        gain = np.vdot(expected, now) / energy
        return bool(abs(gain - 1) > JUMP and abs(gain - 1) ** 2 * energy > 0.95 * misses[worst])

    def learn(self, broken: bool) -> None:
        """Take the capture last judged as good. After a break, earlier stops say nothing about later ones."""
        judged = self._judged
        if judged is None:
            return
        self._judged = None
        stayed = self._stops and math.dist(judged.stop.position, self._stops[-1].position) < SAME_PLACE
        self._stays = self._stays + 1 if stayed else 0
        self._stops = [judged.stop] if broken else [*judged.before[-HISTORY:], judged.stop]
        self._usual_energy += 0.05 * (judged.stop.energy - self._usual_energy)
        if judged.kind is None:
            self._start_row(judged.stop)
            return
        if judged.change_at_rest is not None and not broken:
            self._change_at_rest.learn(judged.change_at_rest)
        if self._log_baseline is None:
            self._log_baseline = judged.log_residual
        residuals = self._residuals[judged.kind]
        if self._moved_far and residuals.count and judged.kind.history >= HISTORY // 2 and not broken:
            self._log_baseline += 0.3 * max(judged.log_residual - self._log_baseline - residuals.mean, 0)
        residuals.learn(judged.log_residual - self._log_baseline)
        if judged.stride is not None:
            self._strides[judged.kind].learn(min(max(judged.stride, -MOST_STRIDE), MOST_STRIDE))
        if judged.kind.history == HISTORY and not broken:
            self._log_baseline += 0.1 * (judged.log_residual - self._log_baseline - residuals.mean)
            self._followed, self._moved_far = judged.stop, False

    def _start_row(self, first: _Stop) -> None:
        """Far from the last row the baseline may be too low, and the breaks that it causes teach it nothing.

        So it rises with the signal, as the antennas' jitter does, and then follows the first samples quickly.
        """
        last = self._followed
        if last and self._log_baseline is not None and math.dist(first.position, last.position) > FAR:
            self._moved_far = True
            if first.energy > last.energy > 0:
                self._log_baseline += math.log(first.energy / last.energy)
                self._followed = first
