"""A carriage's knowledge of its place, against the twin's."""

import itertools

import numpy as np
import pytest
from memory_lab import memory_lab, small_rig

from csirig.acquisition.devices.open_rig import open_tables
from csirig.common import clock
from csirig.rig.twin.faults import Fault


@pytest.mark.parametrize("fault", [{"kind": "dropped_digit"}, {"kind": "dropped_digit", "axis": 1}])
def test_backlash_is_taken_up_or_counted_after_a_move_that_went_astray(fault):
    rig, retries = small_rig(1, 1, table={"backlash_mm": 0.6}), []
    with memory_lab(rig, table={"backlash_mm": 0.6}) as (wired, lab), open_tables(wired) as fleet:
        fleet.on_retry = lambda *_: retries.append(1)
        fleet.home()
        for start_mm, end_mm in itertools.permutations([(0, 0), (25, 0), (30, 20), (0, 25)], 2):
            fleet.move({0: (40, 40)})
            fleet.move({0: start_mm})
            lab.inject(Fault(**fault, table="t1"))
            fleet.move({0: end_mm})
            clock.sleep(1)  # until the antenna no longer sways
            assert np.abs(fleet.carriages_mm() - lab.carriages_mm()).max() < 0.05, (start_mm, end_mm)
            assert not fleet.carriages[0].play_mm[np.greater(end_mm, 0)].any()
    assert len(retries) >= 6
