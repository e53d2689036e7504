"""The labels of measured Wi-Fi CSI, and the commands on the reference files."""

import json

import numpy as np
import pytest

from csirig.labelling import open_dataset
from csirig.labelling.audit.blame import JUMPED
from csirig.labelling.audit.whole_dataset import audit
from csirig.labelling.curation.judgement import judge
from csirig.labelling.exchange.importing import import_dataset
from csirig.labelling.exchange.source import Supplied


def imported(folder, supplied=None, **arrays):
    np.savez(folder.with_suffix(".npz"), **arrays)
    import_dataset(folder.with_suffix(".npz"), folder, supplied=supplied)
    return folder


def audited(folder):
    with open_dataset(folder) as dataset:
        return audit(dataset)


@pytest.fixture
def laps(reference_data):
    with np.load(reference_data / "data/wsr/los-a-train.npz") as file:
        return dict(file)


def test_measured_laps_have_next_to_no_suspects(tmp_path, laps):
    result = audited(imported(tmp_path / "laps", **laps))
    assert len(result.suspects) <= 10
    assert result.audited.mean() > 0.95
    assert np.nanmedian(result.error_mm) < 1.5


def test_lost_packets_are_no_jumps(tmp_path, laps):
    kept = (laps["arc"] < np.unique(laps["arc"])[3]) & (np.arange(len(laps["arc"])) % 37 > 1)
    arrays = {name: laps[name][kept] for name in ("csi", "position_mm", "time_ns")}
    assert not audited(imported(tmp_path / "arcs", frequency_hz=laps["frequency_hz"], **arrays)).suspects


def test_the_command_names_a_typo_and_the_dataset_remembers(tmp_path, reference_data, csirig):
    folder = tmp_path / "data"
    csirig("import", reference_data / "cases/audit-far-typo.npz", folder)
    text = csirig("audit", folder, status=1).stdout
    assert "sample 77:" in text and "belongs near (6030, 25)" in text
    assert (judge(folder).verdict, judge(folder).suspects) == ("suspect", 1)
    csirig("audit", folder, "--reject", status=1)
    assert judge(folder).suspects == 0
    assert json.loads(csirig("audit", folder, "--json").stdout)["result"] == "passed"
    assert judge(folder).audit.result == "passed"


def test_the_command_says_that_repeats_at_distant_places_cannot_be_audited(tmp_path, reference_data, csirig):
    folder = tmp_path / "data"
    csirig("import", reference_data / "cases/audit-repeats.npz", folder)
    said = csirig("audit", folder, "--reject", status=1)
    assert "cannot be audited: the places are too sparse" in said.stderr
    assert "suspect" not in (said.stdout + said.stderr).lower()
    assert (judge(folder).audit.result, judge(folder).counts.recorded) == ("cannot-tell", 108)


def shifted_arc(laps, arc):
    """The arc's arrays, 30 consecutive samples of it, and a shift of 10 mm."""
    rng, own = np.random.default_rng(100 + arc), laps["arc"] == np.unique(laps["arc"])[arc]
    arrays = {name: laps[name][own] for name in ("csi", "position_mm", "time_ns")}
    wrong, angle = rng.integers(own.sum() - 30) + np.arange(30), rng.uniform(0, 2 * np.pi)
    return (
        arrays | {"frequency_hz": laps["frequency_hz"]},
        wrong,
        10 * np.array([np.cos(angle), np.sin(angle)]),
    )


@pytest.mark.parametrize("arc", range(10))
def test_a_shifted_stretch_of_measured_labels_is_found(tmp_path, laps, arc):
    arrays, wrong, shift_mm = shifted_arc(laps, arc)
    arrays["position_mm"][wrong, :2] += shift_mm
    suspect = audited(imported(tmp_path / "arc", **arrays)).suspect
    assert suspect[wrong].sum() >= 24
    assert suspect.sum() - suspect[wrong].sum() <= 10


def test_a_shift_in_the_trackers_rows_is_found_unless_its_pauses_blur_both_ends(
    tmp_path, reference_data, laps
):
    log = np.loadtxt(reference_data / "data/wsr/los-a-trajectory.csv", delimiter=",", skiprows=1)
    supplied, missed = Supplied(trajectory=tmp_path / "track.csv"), []
    for arc in range(10):
        arrays, wrong, shift_mm = shifted_arc(laps, arc)
        time_s = arrays["time_ns"] / 1e9
        rows = log[(log[:, 0] > time_s[0] - 1) & (log[:, 0] < time_s[-1] + 1)]
        during = (rows[:, 0] > time_s[wrong[0]] - 0.01) & (rows[:, 0] < time_s[wrong[-1]] + 0.01)
        rows[during, 1:3] += shift_mm / 1000
        np.savetxt(supplied.trajectory, rows, "%.6f", ",", header="time,x_m,y_m,z_m")
        suspect = audited(imported(tmp_path / f"arc-{arc}", supplied, **arrays)).suspect
        assert len(suspect) == len(time_s) and suspect.sum() - suspect[wrong].sum() <= 10
        missed += [arc] * int(suspect[wrong].sum() < 24)
    assert missed in ([], [1])  # there each end is spread over four labels or more


def test_lost_packets_are_no_jumps_on_a_single_lap_either(tmp_path, reference_data):
    with np.load(reference_data / "data/wsr/los-a-test.npz") as lap:
        lost = np.random.default_rng(0).random(len(lap["arc"])) < 0.04
        arrays = {name: lap[name][~(lost | np.roll(lost, 1))] for name in ("csi", "position_mm", "time_ns")}
        suspects = audited(imported(tmp_path / "lap", frequency_hz=lap["frequency_hz"], **arrays)).suspects
    assert JUMPED not in suspects.values() and len(suspects) <= 4


@pytest.mark.parametrize("late_s", [0, 0.3])
def test_measured_data_gets_its_motion_capture_labels(reference_data, tmp_path, late_s):
    arrays = dict(np.load(reference_data / "data/wsr/los-a-train.npz"))
    known_mm, arrays["time_ns"] = arrays.pop("position_mm"), arrays["time_ns"] + round(late_s * 1e9)
    np.savez(tmp_path / "csi.npz", **arrays)
    supplied = Supplied(trajectory=reference_data / "data/wsr/los-a-trajectory.csv")
    done = import_dataset(tmp_path / "csi.npz", tmp_path / "in", supplied=supplied)
    assert done.samples > 0.99 * len(known_mm) and done.clock_groups == ((0,), (1,), (2,))
    assert done.trajectory["offset_s"] == pytest.approx(late_s, abs=0.03 if late_s else 0)
    data = open_dataset(tmp_path / "in")
    assert (
        np.mean(np.linalg.norm(data.positions_mm - known_mm[data.point], axis=1) < data.uncertainty_mm) > 0.99
    )
