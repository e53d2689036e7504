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
from .loops import Ground, Loop, array_distance_mm, choose_loops, far_loops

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
        wide_mm = array_distance_mm(entry, ground, array) if self.evidence.compares_antennas else None
        self._wavelength_mm, self._floor = wavelength_mm(float(radio.frequencies_hz.mean())), ground.floor
        self.loops = choose_loops(ground, self._wavelength_mm, wide_mm)
        self.verdict = Verdict(Result.CANNOT_TELL, TOO_SMALL)

    def walks(self, *, thorough: bool = False) -> Generator[Walk, Array]:
        """Ends as soon as the verdict is clear. If `thorough`, a pass goes on, over the whole travel."""
        for count, loop in enumerate(self.loops, 1):
            if not self.evidence.could_use(loop):
                return
            self.evidence.add(loop, (yield Walk(loop.places_mm)))
            self.verdict = self.evidence.verdict()
            # Other mistakes keep within the travel, and a larger loop names them better.
            if self.verdict.overshoots or (self.verdict.mistakes and count == len(self.loops)):
                yield from self._confirm(self.loops[:count])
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
        alike = set(first.mistakes) & set(second.mistakes) or (first.overshoots and second.overshoots)
        if second.result is Result.FAILED and alike:
            self.verdict = second
        elif first.result is Result.FAILED:
            text = f"the radio suggested that {first.mistakes[0].describe()}, but a second try left it open"
            self.verdict = Verdict(Result.CANNOT_TELL, text, "watch it with `csirig jog`", first.mistakes)
        elif not second.mistakes:
            self.verdict = replace(first, mistakes=())
        self.evidence.forget_fading()
