"""Each table's geometry, by radio."""

from collections.abc import Iterator

import numpy as np

from ....labelling.evidence import Result
from ...engine.instrument import Instrument
from ...geometry.check import try_tables, with_survey
from ...geometry.ground import Ground
from .findings import VERDICTS, Diagnosis


def examine_geometry(instrument: Instrument, tables: list[int]) -> Iterator[Diagnosis]:
    """Keeps to half of each travel until the radio has shown that no axis is doubled."""
    floors = instrument.fleet.floors
    grounds = {
        t: Ground(floors[t], np.array(floors[t].home_mm), np.array(floors[t].travel_mm) / 2) for t in tables
    }
    for table, trial in try_tables(instrument, grounds, thorough=True).items():
        entry = instrument.rig.tables[table]
        verdict = with_survey(trial.verdict, entry)
        lead = "its geometry is unchecked: " * (verdict.result is Result.CANNOT_TELL)
        yield Diagnosis(VERDICTS[verdict.result], entry.name, lead + verdict.text, verdict.fix)
        if (estimate := trial.estimate()) and str(estimate):
            text = f"the radio puts it at: {estimate}"
            if keys := estimate.contradicts(entry):
                fix = f"measure {' and '.join(keys)} again, or survey the table; and check [array]"
                yield Diagnosis("warn", entry.name, text, fix)
            else:
                yield Diagnosis("ok", entry.name, text)
