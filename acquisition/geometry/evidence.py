"""What the loops have shown of one part of a table, and the verdict on it. Nothing here moves or measures."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.features import TINY, AntennaSets, Band, squared
from ...labelling.dsp.local_fit import wavelength_mm
from ...labelling.evidence import Result
from ...labelling.geometry import AntennaArray
from ...labelling.radio_traits import RadioTraits
from .direct_path_fit import NO_ECHOES, Bearings, TableFit, bearings_of
from .fading import block_powers, excess, noise_of
from .ground import FIRST_SIDE, SECOND_SIDE
from .loops import STEPS, Arc, Loop
from .mistakes import Mistake
from .parts import Part
from .wave import strongest_wave

HALF_BAND_HZ = 25e6  # over a wider band, a wave's slope would differ from tone to tone
MANY_ANTENNAS, MOST_ANTENNAS = 16, 64  # with fewer, echoes drown the bearings; more add little
FEWEST_FOR_A_PATTERN = 4  # antennas; with fewer, the echoes' fading would pass for the user's pattern
LOCKED = 0.9  # the correlation, phase included, of a loop's first and last capture
STANDS_OUT = 0.5  # the share of the power below which the strongest wave is of no use
CLEARLY_OUT = 0.65  # and below which it hardly refuses a table
SECOND_TRY_GAIN = 0.08  # that more captures may add to it
# Of the fading, as multiples of what the wavelength allows:
SUSPICIOUS, TOO_FAST = 2.2, 3.5
SURELY_TOO_FAST = 12  # to overrule a survey, or the direct path
AS_IF_HALVED = 0.4  # of what twice the wavelength allows; a right table's echoes fade faster
# Of chi-squared:
AHEAD = 14  # by which the rig file must beat every mistake
BEHIND = 22  # and by which a mistake must at least beat it; a rough origin of 0.6 m costs less
PER_FAULT = 4  # since one thing is more often wrong than two
MOST_NAMED = 3
SHOWS = "the direct path to the antennas shows that"
TOO_SMALL = "its area is too small for the radio to show a direction"


@dataclass(frozen=True)
class Verdict:
    result: Result
    text: str  # a clause about the table
    fix: str = ""
    # The likeliest first. If it cannot tell, they are only suspected.
    mistakes: tuple[Mistake, ...] = ()
    agrees: bool = False  # the direct path is heard, and is as the rig file says

    @classmethod
    def suspicion(cls, mistakes: tuple[Mistake, ...]) -> "Verdict":
        text = f"the radio suggests, but cannot prove, that {mistakes[0].describe()}"
        return cls(Result.CANNOT_TELL, text, "watch it with `csirig jog`", mistakes)

    @property
    def overshoots(self) -> bool:
        """Whether going farther could drive the table into something."""
        return any(max(mistake.scales) > 1 for mistake in self.mistakes)


def why_no_direct_path(array: AntennaArray) -> str | None:
    """Why the rig file gives no direct path to compare with, if so. A default is no statement."""
    if not array.line_of_sight:
        return "the rig file says that the antennas have no line of sight"
    if array.kind != "custom" and "centre_mm" not in array.model_fields_set:
        return "the rig file does not say where the antennas are"
    return None


def lead_needed(share: float, mistake: Mistake, *, locked: bool, antennas: int) -> float:
    """By how much a mistake must beat the rig file, if its direct path would have this share of the power.

    With no line of sight, one echo may be the strongest wave, and look like a mirrored table's direct path.
    The less a wave stands out, and the more would have to be wrong, the likelier that is. An array has its
    bearings to go by as well, which an echo seldom imitates. benchmarks/geometry.py tests these figures.
    """
    least = BEHIND * (2 if 1 < antennas < MANY_ANTENNAS and share < 1 - NO_ECHOES else 1)
    share -= 0.08 * (mistake.faults - 1) + 0.04 * mistake.in_place
    if antennas == 1:
        share -= 0.045 + 0.08 * mistake.like_an_echo
    if share < (0.67 if antennas == 1 else 0.6):
        return math.inf
    beyond_doubt = 0.75 if not locked else 0.87 if antennas < MANY_ANTENNAS else 0.82
    if locked and antennas >= MANY_ANTENNAS and min(mistake.scales) < 1:
        beyond_doubt = 0.95  # a steep echo from the floor or the ceiling has the bearings of a halved table
    rise = 10 ** ((4.5 if locked else 3) * max(0, beyond_doubt - share))
    return max(least, BEHIND * rise) * 3 ** (mistake.faults - 1)


class Evidence:
    def __init__(self, part: Part, array: AntennaArray, radio: RadioTraits, doubt: float) -> None:
        """`doubt` is taken off the share of any wave that speaks against the rig file."""
        self._doubt = doubt
        self._part, self._entry, self._blind = part, part.stage.entry, why_no_direct_path(array)
        if not radio.has_phase:
            self._blind = "the radio gives no phase, so it cannot show which way the table moves"
        offsets_hz = np.abs(radio.frequencies_hz - np.median(radio.frequencies_hz))
        self._tones = np.flatnonzero(offsets_hz <= max(HALF_BAND_HZ, offsets_hz.min()))
        tones_hz = radio.frequencies_hz[self._tones]
        self._wavenumber = 2 * np.pi / wavelength_mm(float(tones_hz.mean()))
        # Drawn, since every nth antenna of a panel could be one column.
        self._antennas = np.sort(np.random.default_rng(0).permutation(radio.antennas)[:MOST_ANTENNAS])
        members = (np.flatnonzero(np.isin(self._antennas, group)).tolist() for group in radio.clock_groups)
        groups = tuple(tuple(group) for group in members if group)
        self._groups, self._band = AntennaSets(groups), Band(tones_hz, groups, radio.has_phase)
        self.compares_antennas = not self._blind and bool(self._groups.sizes.max() > 1)
        self._heard: list[Bearings] = []
        self.fit = TableFit(part, array.positions_mm()[self._antennas], self._wavenumber, self._heard)
        self.powers: list[Array] = []  # of each loop
        self._locked = False
        self._share: float | None = None  # of the strongest wave, on the latest loop that could show it
        self._excess, self._over_half = np.zeros(2), np.zeros(2)  # the latter, at half the wavenumber

    def select(self, csi: Array) -> Array:
        """What is used of (..., antennas, subcarriers)."""
        return csi.take(self._antennas, -2).take(self._tones, -1)

    def suited(self, loop: Loop) -> Loop:
        """A radio that shows no direction has only the fading to go by, which needs short steps."""
        shows_direction = not self.powers or self._locked or self.compares_antennas
        if shows_direction or not loop.runs or self._within(loop, FIRST_SIDE):
            return loop
        return replace(loop, steps=2 * STEPS)

    def _within(self, loop: Loop, wavelengths: float) -> bool:
        return bool(loop.size_mm * self._wavenumber < 2 * np.pi * wavelengths * 1.05)

    def add(self, loop: Loop, csi: Array, earlier: "Evidence | None" = None) -> None:
        """Selected (places, captures, antennas, subcarriers). `earlier` has been round the same loops."""
        csi = csi / np.float32(np.abs(csi).mean() + TINY)
        powers = block_powers(csi)
        noise, before = noise_of(powers), earlier.powers[len(self.powers)] if earlier else None
        self.powers.append(powers)
        wavenumbers = self._wavenumber * np.linalg.norm(self._part.frame, axis=0)
        self._excess = np.maximum(self._excess, excess(loop, powers, noise, wavenumbers, before))
        if self._blind or loop.steps > STEPS:
            return
        self._over_half = np.maximum(self._over_half, excess(loop, powers, noise, wavenumbers / 2, before))
        ends = csi[[0, -1], 0]
        self._locked = bool(squared(ends[0] - ends[1]).sum() < (1 - LOCKED) * squared(ends).sum())
        if csi.shape[1] > 1:
            csi = np.array([self._band.aligned(each, each[0]).mean(0, keepdims=True) for each in csi])
        if isinstance(loop, Arc) and len(self._antennas) >= FEWEST_FOR_A_PATTERN:
            csi = csi / loop.pattern(powers.mean((1, 2))).astype(np.float32)[:, None, None, None]
        followed = self._locked and self._within(loop, SECOND_SIDE)
        if not (followed and self._listen(loop, csi[:-1, 0], locked=True)) and self.compares_antennas:
            self._listen(loop, csi[:-1, 0], locked=False)

    def _listen(self, loop: Loop, csi: Array, *, locked: bool) -> bool:
        wave = strongest_wave(loop, csi, self._band, self._groups, self._wavenumber, locked=locked)
        if wave is None:
            return False
        telling = locked | (self._groups.sizes[self._groups.of_antenna] > 1)
        self._share = float(np.median(wave.shares[telling]))
        if self._share < STANDS_OUT:
            return False
        if found := bearings_of(wave, self._part, self.fit.antennas_mm, self._groups, self._wavenumber):
            self._heard.append(found)
        return bool(found)

    def forget_fading(self) -> None:
        """Once a second try has found no fault in it."""
        self._excess = np.zeros(2)

    @property
    def hears_a_wave(self) -> bool:
        return bool(self._heard) and (self._share or 0) >= STANDS_OUT

    @property
    def hears_only_echoes(self) -> bool:
        """Whether the radio could have shown a wave on the latest loop, and none stood out clearly."""
        return self._share is not None and self._share < CLEARLY_OUT

    def verdict(self) -> Verdict:
        by_wave = self._by_wave() if self.hears_a_wave else Verdict(Result.CANNOT_TELL, self._why_blind())
        if self._excess.max() < SUSPICIOUS or (by_wave.result is Result.FAILED and by_wave.overshoots):
            return by_wave
        x_scale, y_scale = (2 if each > SUSPICIOUS else 1 for each in self._excess.tolist())
        doubled = replace(self._part.mistakes[0], scales=(x_scale, y_scale))
        vouched_for = by_wave.result is Result.PASSED or self._entry.survey_accuracy_mm is not None
        if self._excess.max() > (SURELY_TOO_FAST if vouched_for else TOO_FAST):
            text = f"{doubled.describe()}, or farther: its channel changes faster than any wave could"
            fix = f"{doubled.cure(self._entry)}. If a ruler says otherwise, check station.carrier_hz"
            return Verdict(Result.FAILED, text, fix, (doubled,))
        if by_wave.result is Result.CANNOT_TELL:
            return replace(by_wave, mistakes=(*by_wave.mistakes, doubled))
        return by_wave

    def _by_wave(self) -> Verdict:
        known = self._part.mistakes
        costs, shifts = self.fit.costs(known)
        most = 10 + 1.5 * self.fit.readings  # that still fits
        # A home in another corner has more freedom to fit, so it does not win a tie.
        ranks = costs + PER_FAULT * np.array([each.faults + each.in_place / 2 for each in known])
        halved = np.array([each.scales for each in known]) < 1
        order: list[int] = [
            n
            for n in np.argsort(ranks).tolist()
            if n and not (halved[n] & (self._over_half > SURELY_TOO_FAST)).any()
        ]
        best, lead = known[order[0]], costs[0] - costs[order[0]]
        if costs[order[0]] < most and lead > AHEAD:
            share = self.fit.direct_share(best, shifts[order[0]]) - self._like_an_echo()
            if halved[order[0]].all() and self._over_half.max() < AS_IF_HALVED:
                share += 0.08  # a steep echo may look halved, but hardly all the others too
            needed = partial(lead_needed, mistake=best, locked=self.fit.locked, antennas=len(self._antennas))
            mistakes = tuple(known[n] for n in order if ranks[n] < ranks[order[0]] + 2 * PER_FAULT)
            if lead > needed(share):
                return self._refusal(mistakes)
            if lead > needed(share + SECOND_TRY_GAIN) / 2:
                return Verdict.suspicion(mistakes)
        if costs[0] > most or lead > AHEAD or self.fit.direct_share(known[0], shifts[0]) < STANDS_OUT:
            text = "the strongest wave does not come straight from the antennas, as the rig file places them"
            return Verdict(
                Result.CANNOT_TELL, text, "check origin_mm, rotation_deg and [array], or survey it"
            )
        if rivals := [n for n in order if costs[n] < costs[0] + AHEAD]:
            text = f"the radio agrees with the rig file, but would also if {known[rivals[0]].describe()}"
            return Verdict(Result.CANNOT_TELL, text, agrees=True)
        text = f"{SHOWS} {known[0].RULED_OUT}"
        return Verdict(Result.PASSED, text, agrees=True)

    def _like_an_echo(self) -> float:
        """What is taken off the strongest wave's share, for each sign that it may be no direct path."""
        wave = self._heard[-1].wave
        late = wave.locked and wave.comes_late(self._band, len(self._tones))
        span_mm = wave.loop.size_mm if wave.loop.is_line else wave.loop.sides_mm.sum()
        cramped = len(self._antennas) == 1 and span_mm * self._wavenumber < 2 * np.pi * 0.9
        return self._doubt + 0.12 * late + 0.22 * bool(cramped)

    def _refusal(self, mistakes: tuple[Mistake, ...]) -> Verdict:
        first, *others = list(dict.fromkeys(each.describe() for each in mistakes))[:MOST_NAMED]
        text = f"{SHOWS} {first}"
        if others:
            text += f" (or else {'; or else '.join(others)}: `csirig jog` shows which)"
        fix = (
            f"{mistakes[0].cure(self._entry)}. If the table is right, correct [array], "
            "or add line_of_sight = false there if something hides the antennas"
        )
        if np.array_equal(mistakes[0].matrix, -np.eye(2)) and not mistakes[0].in_place:
            fix += ". A station that gives the CSI's complex conjugate looks the same"
        return Verdict(Result.FAILED, text, fix, mistakes)

    def _why_blind(self) -> str:
        if self._blind:
            return self._blind
        if not (self._locked or self.compares_antennas):
            return "its user is not phase-locked and no two antennas share a clock, so no direction shows"
        if self._share is None:
            return TOO_SMALL
        return "no direct path stands out from the echoes"
