"""What a store keeps of the evidence for each label."""

import json

import numpy as np
import pytest
from store_data import make_samples, make_setup

from csirig.labelling import open_dataset
from csirig.labelling.evidence import Claim, Result, claim_fact
from csirig.labelling.records import State
from csirig.labelling.store import layout
from csirig.labelling.store.verify import verify
from csirig.labelling.store.writer import Store

SETUP = make_setup()


def test_confirming_adds_evidence_and_sets_the_uncertainty_down_to_the_shards(tmp_path):
    samples = make_samples(SETUP, range(4))
    samples.labels["evidence"] = Claim.FRESH
    samples.labels["orientation"][0] = (0, 0, 1, 0)
    with Store.open(tmp_path, SETUP) as store:
        ids = store.append(samples)
        store.confirm(ids[:2], evidence=Claim.POSITION | Claim.SAME_ROOM, uncertainty_mm=0.25)
        store.confirm(ids[[5, 2, 4, 3]], evidence=Claim.POSITION, uncertainty_mm=[0.5, np.nan, 0.125, 0.5])
        store.confirm(ids[6:])
        store.confirm([], uncertainty_mm=[])
        store.flush()
        views = [open_dataset(tmp_path)]
        assert verify(tmp_path) == []
    views += [open_dataset(tmp_path), open_dataset(next((tmp_path / "shards").glob("*.h5")))]
    for data in views:
        assert data.evidence.tolist() == [11, 11, 3, 3, 3, 3, 1, 1]
        expected_mm = np.float32([0.25, 0.25, np.nan, 0.5, 0.125, 0.5, 0.05, 0.05])
        np.testing.assert_array_equal(data.uncertainty_mm, expected_mm)
        assert data.orientations[0].tolist() == [0, 0, 1, 0]
        assert np.isnan(data.orientations[1:]).all()
    assert verify(tmp_path) == []


def test_a_confirmed_or_rejected_label_is_final(tmp_path):
    with Store.open(tmp_path, SETUP) as store:
        kept, rejected = store.append(make_samples(SETUP, 0))
        store.confirm([kept], evidence=Claim.FRESH, uncertainty_mm=1)
        store.reject([rejected], "slip")
        store.seal()
        store.confirm([kept, rejected], evidence=Claim.POSITION, uncertainty_mm=0.1)
        assert store.labels()["evidence"].tolist() == [Claim.FRESH, 0]
        assert store.labels(State.CONFIRMED)["uncertainty_mm"].tolist() == [1]
        with pytest.raises(ValueError, match="negative"):
            store.confirm([kept], uncertainty_mm=-1)
    assert verify(tmp_path) == []


def test_a_claim_keeps_the_latest_result_of_each_table(tmp_path):
    with Store.open(tmp_path, SETUP) as store:
        store.record_claim(Claim.GEOMETRY, 0, Result.FAILED, "mirrored")
        store.record_claim(Claim.GEOMETRY, "t2", Result.CANNOT_TELL, "one antenna")
        store.record_claim(Claim.GEOMETRY, "t1", Result.PASSED)
        assert store.fact(claim_fact(Claim.GEOMETRY)) == {
            "t1": {"result": "passed", "detail": ""},
            "t2": {"result": "cannot-tell", "detail": "one antenna"},
        }


def test_a_set_up_opens_with_keys_that_came_before_or_after_this_release():
    stored = json.loads(layout.to_json(SETUP))
    del stored["clock_groups"], stored["has_phase"]
    stored["stages"] = stored["tables"][0]["a_later_key"] = ["z"]
    setup = layout.setup_from_json(json.dumps(stored))
    assert layout.setup_changes(setup, SETUP) == []
    assert layout.setup_differences(setup, make_setup(clock_groups=((0, 1, 2),))) == []
    assert "clock_groups" in layout.setup_differences(setup, make_setup(clock_groups=((0, 1), (2,))))[0]
