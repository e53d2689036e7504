"""The test of one table, as a dialogue: it asks for walks round loops, and is given their CSI."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import partial

from ...common.arrays import Array
from ...labelling.dsp.local_fit import wavelength_mm
from ...labelling.evidence import Result
from ...labelling.geometry import AntennaArray
from ...labelling.radio_traits import RadioTraits
from ..rig_file import TableEntry
from .estimate import Estimate, estimate_placement
from .evidence import TOO_SMALL, Evidence, Verdict
from .loops import STEPS, Ground, Loop, choose_loops, far_loops, widest_side_mm

SECOND_CAPTURES = 4  # at each place, when a loop is walked again


@dataclass(frozen=True)
class Walk:
    """Asks for (places, captures, antennas, subcarriers), less what `Trial.select` leaves out."""

    places_mm: Array
    captures: int = 1


class Trial:
    def __init__(self, entry: TableEntry, array: AntennaArray, radio: RadioTraits, ground: Ground) -> None:
        self._new_evidence = partial(Evidence, entry, array, radio)
        self.evidence = self._new_evidence()
        self.select = self.evidence.select
        self._wavelength_mm, self._floor = wavelength_mm(float(radio.frequencies_hz.mean())), ground.floor
        wide_mm = (
            widest_side_mm(entry, ground, array, self._wavelength_mm)
            if self.evidence.compares_antennas
            else None
        )
        self.loops = choose_loops(ground, self._wavelength_mm, wide_mm)
        self.verdict = Verdict(Result.CANNOT_TELL, TOO_SMALL)
        self._doubt: Verdict | None = None  # that a second try has not laid to rest

    def walks(self, *, thorough: bool = False) -> Generator[Walk, Array]:
        """Ends as soon as the verdict is clear. If `thorough`, a pass goes on, over the whole travel."""
        walked: list[Loop] = []
        for loop in map(self.evidence.suited, self.loops):
            walked.append(loop)
            # The fading is judged against the noise, of which one antenna's single captures show too little.
            self.evidence.add(loop, (yield Walk(loop.places_mm, 2 if loop.steps > STEPS else 1)))
            self.verdict = self.evidence.verdict()
            if self._doubt and self.verdict.result is Result.CANNOT_TELL and not self.verdict.mistakes:
                self.verdict = self._doubt
                continue
            # Other mistakes keep within the travel, and a larger loop names them better.
            if self.verdict.overshoots or (self.verdict.mistakes and len(walked) == len(self.loops)):
                yield from self._confirm(walked)
                if self.verdict.result is Result.FAILED:
                    return
            if self.verdict.result is Result.PASSED and not thorough:
                return
        if self.verdict.result is Result.PASSED:
            for loop in far_loops(self._floor, self._wavelength_mm):
                self.evidence.add(loop, (yield Walk(loop.places_mm)))

    def estimate(self) -> Estimate | None:
        """None unless the direct path is heard, and agrees with the rig file."""
        return estimate_placement(self.evidence.fit) if self.verdict.agrees else None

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
