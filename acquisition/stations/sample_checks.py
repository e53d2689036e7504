"""The checks of each sample, made on each station's part with limits of its own."""

from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from typing import Any

from ...common.arrays import Array
from ...labelling.checks.checker import SampleChecker
from ...labelling.findings import GOOD, NEVER_THE_CHANNEL, Finding
from ...rig.radio import Frame
from .part import StationPart


class StationsChecker:
    """As SampleChecker, whose options it takes. A table's finding is all that the stations find."""

    def __init__(self, parts: Sequence[StationPart], tables: int, **options: Any) -> None:
        self._checkers = {part: SampleChecker(tables, radio=part.radio, **options) for part in parts}
        self.found: dict[StationPart, list[Finding]] = {}  # in the last frame, by the stations that gave it

    def judge(self, csi: Array, positions_mm: Array, frame: Frame, *, heed_overload: bool = True) -> None:
        self.found = {
            part: checker.judge(csi[:, part.antennas], positions_mm, own.overload and heed_overload)
            for part, checker in self._checkers.items()
            if (own := part.own_frame(frame))
        }

    @property
    def findings(self) -> list[Finding]:
        first, *others = self.found.values()
        return (
            [reduce(Finding.__or__, each) for each in zip(first, *others, strict=True)]
            if others
            else list(first)
        )

    def add(self, not_own: Mapping[StationPart, Mapping[int, Finding]], tables: Sequence[int]) -> None:
        """What other checks have found of those tables' slots, in the same frame."""
        for part, found in not_own.items():
            for table in found.keys() & tables:
                self.found[part][table] = self.found[part][table] & NEVER_THE_CHANNEL or found[table]

    def leave_out(self, parts: Collection[StationPart]) -> None:
        self.found = {part: own for part, own in self.found.items() if part not in parts}

    def at_fault(self, tables: Sequence[int]) -> dict[StationPart, Finding]:
        """The stations that gave no channel of these tables' users, if another gave all of them."""
        worst = {
            part: reduce(Finding.__or__, (own[t] for t in tables), GOOD) for part, own in self.found.items()
        }
        faulty = {part: each & NEVER_THE_CHANNEL for part, each in worst.items() if each & NEVER_THE_CHANNEL}
        return faulty if len(faulty) < len(worst) else {}

    def repeats(self, table: int) -> bool:
        return all(self._checkers[part].repeats(table) for part, own in self.found.items() if own[table])

    def accept(self, table: int) -> None:
        for part, own in self.found.items():
            if own[table]:
                self._checkers[part].accept(table)

    def standing(self, table: int) -> Finding:
        return reduce(Finding.__or__, (self._checkers[part].standing(table) for part in self.found))

    def antennas_at_fault(self, table: int, finding: Finding) -> dict[str, list[int]]:
        named: dict[str, list[int]] = {}
        for part, own in self.found.items():
            for kind, antennas in self._checkers[part].antennas_at_fault(table, finding & own[table]).items():
                named.setdefault(kind, []).extend(part.antennas.start + antenna for antenna in antennas)
        return named

    def restart_track(self) -> None:
        for checker in self._checkers.values():
            checker.restart_track()

    def restart_radio(self) -> None:
        for checker in self._checkers.values():
            checker.restart_radio()
