"""The test of one table, as a dialogue: it asks for walks round loops, and is given their CSI."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import partial

from ...common.arrays import Array
from ...labelling.dsp.local_fit import wavelength_mm
from ...labelling.evidence import Result
from ...labelling.geometry import AntennaArray
from ...labelling.radio_traits import RadioTraits
from ..stage import Stage, Z
from .estimate import Estimate, estimate_placement
from .evidence import SHOWS, TOO_SMALL, Evidence, Verdict
from .ground import Ground, choose_loops, far_loops, widest_side_mm
from .loops import STEPS, Arc, Loop
from .parts import PLANE, Part, parts_of, why_untestable

SECOND_CAPTURES = 4  # at each place, when a loop is walked again
# Shares of the power by which a wave must stand out more, to refuse a table:
ONE_AXIS_DOUBT = 0.05  # along a line, one antenna takes more echoes for one wave
UNHEARD_DOUBT = 0.15  # its first part heard no direct path, so the strongest wave is probably an echo


@dataclass(frozen=True)
class Walk:
    """Asks for (places, captures, antennas, subcarriers), less what `Trial.select` leaves out."""

    places_mm: Array
    captures: int = 1


class Trial:
    """Of a whole table, which passes only if each of its parts does."""

    def __init__(self, stage: Stage, array: AntennaArray, radio: RadioTraits, ground: Ground) -> None:
        self._array, self._radio, self._ground = array, radio, ground
        first, *self._later = (
            part for part in parts_of(stage) if ground.changes_height or Z not in part.axes
        )
        doubt = ONE_AXIS_DOUBT * (first.axes != PLANE and radio.antennas == 1)
        self._parts = [_PartTrial(first, array, radio, ground, doubt)]
        self.select = self._parts[0].evidence.select

    def walks(self, *, thorough: bool = False) -> Generator[Walk, Array]:
        """Ends at a mistake, which would mislead the test of the next part."""
        first = self._parts[0]
        yield from first.walks(thorough=thorough and first.part.axes == PLANE)
        doubt = 0 if first.verdict.agrees else UNHEARD_DOUBT
        for part in self._later:
            if self._parts[-1].verdict.mistakes:
                return
            self._parts.append(_PartTrial(part, self._array, self._radio, self._ground, doubt))
            yield from self._parts[-1].walks(thorough=False)

    @property
    def verdict(self) -> Verdict:
        for trial in self._parts:
            if trial.verdict.mistakes:
                return trial.verdict
        for trial in self._parts:
            if (verdict := trial.verdict).result is not Result.PASSED:
                named = f"for {trial.part.name}, " * bool(trial.part.name)
                return replace(verdict, text=named + verdict.text)
        shown = ", and that ".join(trial.part.mistakes[0].RULED_OUT for trial in self._parts)
        return Verdict(Result.PASSED, f"{SHOWS} {shown}", agrees=True)

    def estimate(self) -> Estimate | None:
        """Of x and y. None unless a user rides on them, whose direct path agrees with the rig file."""
        first = self._parts[0]
        able = first.verdict.agrees and first.part.axes == PLANE and not first.part.stage.entry.user_at_mm
        return estimate_placement(first.evidence.fit) if able else None


class _PartTrial:
    def __init__(
        self, part: Part, array: AntennaArray, radio: RadioTraits, ground: Ground, doubt: float
    ) -> None:
        self.part, self._new_evidence = part, partial(Evidence, part, array, radio, doubt)
        self.evidence = self._new_evidence()
        self._wavelength_mm, self._floor = wavelength_mm(float(radio.frequencies_hz.mean())), ground.floor
        wide_mm = (
            widest_side_mm(part, ground, array, self._wavelength_mm)
            if self.evidence.compares_antennas
            else None
        )
        untestable = why_untestable(part)
        self.loops = [] if untestable else choose_loops(part, ground, self._wavelength_mm, wide_mm)
        self.verdict = Verdict(Result.CANNOT_TELL, untestable or TOO_SMALL)
        self._doubt: Verdict | None = None  # that a second try has not laid to rest

    def walks(self, *, thorough: bool) -> Generator[Walk, Array]:
        """Ends as soon as the verdict is clear. If `thorough`, a pass goes on, over the whole travel."""
        walked: list[Loop] = []
        for count, loop in enumerate(map(self.evidence.suited, self.loops), 1):
            walked.append(loop)
            # The fading is judged against the noise, of which one antenna's single captures show too little.
            self.evidence.add(loop, (yield Walk(loop.places_mm, 2 if loop.steps > STEPS else 1)))
            self.verdict = self.evidence.verdict()
            last = count == len(self.loops)
            if last and (sector := self._sector_to_try(loop)):
                self.loops.append(sector)
                self.evidence, walked = self._new_evidence(), []  # the pattern has bent all that was heard
                continue
            if self._doubt and self.verdict.result is Result.CANNOT_TELL and not self.verdict.mistakes:
                self.verdict = self._doubt
                continue
            # Other mistakes keep within the travel, and a larger loop names them better.
            if self.verdict.overshoots or (self.verdict.mistakes and last):
                yield from self._confirm(walked)
                if self.verdict.result is Result.FAILED:
                    return
            if self.verdict.result is Result.PASSED and not thorough:
                return
        if thorough and self.verdict.result is Result.PASSED:
            for loop in far_loops(self.part, self._floor, self._wavelength_mm):
                self.evidence.add(loop, (yield Walk(loop.places_mm)))

    def _sector_to_try(self, loop: Loop) -> Arc | None:
        """A directional antenna's direct path stands out in only a part of the turn."""
        undecided = self.verdict.result is Result.CANNOT_TELL and self.evidence.hears_only_echoes
        if undecided and isinstance(loop, Arc):
            return loop.loudest_sector(self.evidence.powers[-1].mean((1, 2)))
        return None

    def _confirm(self, loops: list[Loop]) -> Generator[Walk, Array]:
        """Backwards, so that a late station, a drifting phase or a passer-by cannot give the same again."""
        first, again = self.verdict, self._new_evidence()
        for loop in loops:
            csi = yield Walk(loop.places_mm[::-1], SECOND_CAPTURES)
            again.add(loop, csi[::-1], self.evidence)
        second = again.verdict()
        alike = _alike(first, second)
        if second.result is Result.FAILED and alike:
            self.verdict = second
        elif alike or first.result is Result.FAILED:
            self.verdict = self._doubt = Verdict.suspicion((second if alike else first).mistakes)
        else:
            self.verdict = replace(first, mistakes=())
        self.evidence.forget_fading()


def _alike(first: Verdict, second: Verdict) -> bool:
    """The fading shows only that an axis is doubled, so it agrees with any mistake that has one."""
    if (
        first.overshoots
        and second.overshoots
        and not (first.mistakes[-1].turned and second.mistakes[-1].turned)
    ):
        return True
    return bool(second.mistakes) and second.mistakes[0] in first.mistakes
