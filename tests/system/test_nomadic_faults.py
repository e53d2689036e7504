"""Every kind of fault, in the middle of a walk-through."""

import numpy as np
import pytest
from campaigns import event_kinds, label_errors_mm, rejected_reasons, true_records
from fault_matrix import GEOMETRY, TROUBLES
from memory_lab import memory_lab, small_rig
from sessions import FRONT, before_slots, small_session
from simulated_runs import assert_supported

from csirig.acquisition.nomadic.session import run_session
from csirig.common.errors import CsirigError
from csirig.labelling import open_dataset
from csirig.labelling.curation.judgement import judge
from csirig.labelling.evidence import Claim, Result
from csirig.rig.twin.faults import Fault

SLOTS, INTERVAL_S, PLACE_MM = 20, 0.5, (60, 40)
# No slot can be taken again alone, so these cost some slots, and no take.
GAPS = {"frozen-estimate", "leaked-pilot", "silent-user"}


def walk(name, out):
    """How it ended, its last message, the twin's truth, and the first capture that had the fault."""
    trouble, injected = TROUBLES[name], []
    session = small_session(
        SLOTS, INTERVAL_S, [FRONT, {"name": "reference"}], positions_mm={"t1": PLACE_MM, "t2": PLACE_MM}
    )
    with memory_lab(small_rig(2, 16), tables={"t1": trouble.truth}) as (rig, lab):

        def inject():
            injected.append(len(lab.truth()))
            lab.inject(Fault(**trouble.fault))

        if name == "pulled-aside":  # it is there from the start
            lab.inject(Fault(**trouble.fault, at_x_mm=PLACE_MM[0], at_y_mm=PLACE_MM[1], radius_mm=20))
        with before_slots({2.4: inject} if trouble.fault and name != "pulled-aside" else {}):
            try:
                outcome = run_session(session, rig, out)
                return outcome.state, outcome.message, lab.truth(), injected
            except CsirigError as error:
                return "refused", str(error), lab.truth(), injected


@pytest.mark.parametrize("name", TROUBLES)
def test_no_fault_leaves_a_walk_through_with_a_wrong_label(name, tmp_path):
    ending, message, truth, injected = walk(name, tmp_path)
    assert ending == "complete" or any(word in message.lower() for word in TROUBLES[name].named_by), message
    with open_dataset(tmp_path) as data:
        labels = data.labels
    claims = judge(tmp_path).claims
    if name == "pulled-aside":  # one place has no neighbours to show it
        assert any("cable" in fault for fault in claims[Claim.POSITION].unchecked)
        assert label_errors_mm(tmp_path, truth).max() == pytest.approx(3, abs=0.2)
        return
    assert injected or not TROUBLES[name].fault
    assert_supported(tmp_path, truth)
    if name in GEOMETRY or not len(labels):
        assert not len(labels)
        return

    true = true_records(labels, truth)
    assert np.ptp(labels["time_ns"] - true["monotonic_ns"]) / 1e9 < INTERVAL_S / 4
    assert (labels["evidence"] & Claim.FRESH).all()
    if ending == "complete":
        assert len(labels) >= 4 * SLOTS - 6 * (name in GAPS)
    if name == "none":
        assert not rejected_reasons(tmp_path) and "retake" not in event_kinds(tmp_path)
    if name in ("door", "radio-restart", "new-phases"):
        same_room = labels["evidence"] & Claim.SAME_ROOM > 0
        after = true["capture"] >= injected[0]
        if set(labels["epoch"][after]) & set(labels["epoch"][~after]):
            assert name == "door"  # which cannot be told from where the walker has stopped
            assert claims[Claim.SAME_ROOM].result == Result.CANNOT_TELL and not same_room[after].any()
