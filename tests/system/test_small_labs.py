"""Each lab of docs/small-labs.md, word for word. Only its twin is changed: instant, and with a log."""

import os
import subprocess
import sysconfig
from pathlib import Path

import pytest
from campaigns import assert_whole
from manual_labs import LABS

from csirig.acquisition.rig_file import load_rig
from csirig.labelling import open_dataset
from csirig.labelling.curation.judgement import judge
from csirig.labelling.evidence import Claim, Result
from csirig.rig.twin.truth import read_truth

SAMPLES = {
    "twin-rail": 41,
    "twin-sdr": 90,
    "twin-gantry": 75,
    "twin-turntable": 41,
    "twin-two-receivers": 45,
}


@pytest.mark.parametrize("name", SAMPLES)
def test_from_init_to_a_verified_export(name, csirig, tmp_path):
    (init, *rest), rig = {lab.rig: lab.commands for lab in LABS}[name], tmp_path / "rig.toml"
    csirig(*init, cwd=tmp_path)
    rig.write_text(rig.read_text().replace("realtime = true", 'truth_log = "truth"\nrealtime = false'))
    for command in rest:
        assert "Warning" not in csirig(*command, cwd=tmp_path).stderr
    assert rest[-1] == ["verify", "release"]
    judgement = judge(tmp_path / "first")
    assert judgement.complete
    assert {judgement.claims[claim].result for claim in (Claim.FRESH, Claim.POSITION)} == {Result.PASSED}
    assert_whole(tmp_path / "first", read_truth(tmp_path / "truth"), 0.15)
    with open_dataset(tmp_path / "release") as export:
        assert len(export) == SAMPLES[name]


@pytest.mark.skipif(os.name == "nt", reason="needs ptys")
def test_init_asks_a_person_at_a_terminal(tmp_path):
    ours, theirs = os.openpty()
    try:
        os.write(ours, b"robot\nRail\nsdr\n2\n\n5.8\ny\n")
        command = [Path(sysconfig.get_path("scripts"), "csirig"), "init"]
        subprocess.run(command, stdin=theirs, stdout=theirs, cwd=tmp_path, check=True, timeout=120)
    finally:
        os.close(ours)
        os.close(theirs)
    rig = load_rig(tmp_path / "rig.toml")
    assert (rig.tables[0].axes, len(rig.stations), len(rig.riders)) == (("x",), 2, 2)
    assert rig.twin and rig.station.carrier_hz == 5.8e9
