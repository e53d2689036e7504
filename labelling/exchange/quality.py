"""The checks that a run makes of each sample, for an import that asks for them."""

from collections import Counter
from dataclasses import replace

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ..checks.checker import SampleChecker
from ..findings import Finding
from ..records import Samples, Setup
from .encoding import as_complex


class QualityChecks:
    """Each user's samples are judged in their order, as if the room was still."""

    def __init__(self, setup: Setup, antenna_step_deg: float) -> None:
        if setup.stations:
            raise InputError("--check is for the samples of one station")
        radios = (
            replace(setup.radio(n), antenna_step_deg=antenna_step_deg) for n in range(len(setup.tables))
        )
        self._checkers = [SampleChecker(1, carrier_hz=setup.carrier_hz, radio=radio) for radio in radios]
        self._epochs = [0] * len(setup.tables)
        self._found = Counter[Finding]()

    def judge(self, piece: Samples, usable: Array) -> Array:
        """Each sample's findings, as bits."""
        csi, findings = as_complex(piece), np.zeros(len(usable), np.uint16)
        for row in np.flatnonzero(usable).tolist():
            label = piece.labels[row]
            checker = self._checkers[table := int(label["table"])]
            if self._epochs[table] != label["epoch"]:
                self._epochs[table] = int(label["epoch"])
                checker.restart_radio()
            (finding,) = checker.judge(csi[row, None], label["position_mm"][None])
            if finding and checker.repeats(0):  # a lasting change is flagged where it begins
                checker.accept(0)
            findings[row] = finding = finding or checker.standing(0)
            self._found[finding] += 1
        return findings

    def summary(self) -> str:
        kinds = {finding.describe(): count for finding, count in self._found.most_common() if finding}
        listing = "; ".join(f"{count:,} for {kind}" for kind, count in kinds.items())
        counted = f"The checks flag {sum(kinds.values()):,} of {self._found.total():,} samples"
        return f"{counted}: {listing}." if kinds else f"{counted}."
