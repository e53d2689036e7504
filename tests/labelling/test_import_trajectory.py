import json

import numpy as np
import pytest
from driven_radio import FREQUENCY_HZ, START_S, heading, plain_file, radio_csi, to_and_fro_mm
from exchange_data import no_pictures  # noqa: F401

from csirig.common.errors import InputError
from csirig.labelling import open_dataset
from csirig.labelling.curation.judgement import judge
from csirig.labelling.evidence import Claim, Result
from csirig.labelling.exchange.export import export_datasets
from csirig.labelling.exchange.importing import import_dataset
from csirig.labelling.exchange.source import Supplied
from csirig.labelling.radio_traits import RadioTraits
from csirig.labelling.tracker.clock_offset import estimate_offset
from csirig.labelling.tracker.options import TrackerOptions
from csirig.labelling.tracker.track import Track

SAMPLES_S = np.arange(1, 23, 0.021)
ROWS_S = np.arange(0, 24, 0.01)


def write(folder, path_mm=to_and_fro_mm, rows_s=ROWS_S, tracker_late_s=0.0, seed=0, **arrays):
    csi = radio_csi(path_mm(SAMPLES_S), seed=seed)
    time_ns = START_S * 10**9 + np.rint(SAMPLES_S * 1e9).astype(np.int64)
    np.savez(folder / "csi.npz", **{"csi": csi, "frequency_hz": FREQUENCY_HZ, "time_ns": time_ns} | arrays)
    seen_mm = path_mm(rows_s) + np.random.default_rng(seed).normal(0, 0.1, (len(rows_s), 3))
    (folder / "track.csv").write_text(
        "\n".join(plain_file(rows_s + tracker_late_s, seen_mm, heading(rows_s)))
    )
    return csi


def run(folder, **options):
    supplied = Supplied(trajectory=folder / "track.csv", tracker=TrackerOptions(**options))
    return import_dataset(folder / "csi.npz", folder / "in", supplied=supplied), open_dataset(folder / "in")


def errors_mm(data, path_mm=to_and_fro_mm):
    return np.linalg.norm(data.positions_mm - path_mm(SAMPLES_S[data.point]), axis=1)


def one_way_mm(time_s):
    return np.column_stack([100 + 150 * time_s, 0 * time_s + 700, 0 * time_s + 300])


def test_labels_come_by_time_and_samples_in_a_gap_are_rejected(tmp_path):
    csi = write(tmp_path, rows_s=ROWS_S[(ROWS_S < 5.005) | (ROWS_S > 5.995)], position_mm=np.zeros((3, 3)))
    done, data = run(tmp_path)
    tracked = (SAMPLES_S <= 5) | (SAMPLES_S >= 6)
    assert done.rejected == {"tracking gap: the tracker gave no row near it": (~tracked).sum()}
    assert np.array_equal(data.csi[:], csi[tracked]) and errors_mm(data).max() < 0.5
    assert np.allclose(
        np.abs(np.vecdot(data.orientations, heading(SAMPLES_S[tracked]).as_quat())), 1, atol=1e-5
    )
    assert set(data.evidence.tolist()) == {Claim.POSITION}
    results = {claim: check.result for claim, check in judge(data.path).claims.items()}
    assert results == dict.fromkeys(Claim, Result.CANNOT_TELL) | {Claim.POSITION: Result.PASSED}


@pytest.mark.parametrize(("late_s", "seed"), [(0, 0), (0.013, 1), (-0.08, 2), (0.9, 3)])
def test_a_path_driven_twice_shows_the_clocks_offset_and_the_labels_use_it(tmp_path, late_s, seed):
    write(tmp_path, tracker_late_s=late_s, seed=seed)
    done, data = run(tmp_path)
    found = done.trajectory
    assert abs(found["estimated_offset_s"] + late_s) <= found["estimate_error_s"] < 0.004
    assert found["offset_s"] == (found["estimated_offset_s"] if late_s else 0)
    assert np.mean(errors_mm(data) <= data.uncertainty_mm) >= 0.95 and data.uncertainty_mm.max() < 2


def test_an_offset_that_the_csi_contradicts_makes_the_dataset_and_its_copies_suspect(tmp_path):
    write(tmp_path, tracker_late_s=0.2)
    done, data = run(tmp_path, offset_s=0.0)
    assert done.trajectory["offset_s"] == 0 and np.mean(errors_mm(data) <= data.uncertainty_mm) >= 0.95
    judgement = judge(data.path)
    assert judgement.verdict == "suspect" and "-0.200 s" in judgement.claims[Claim.FRESH].detail
    assert "is suspect" in export_datasets([data.path], tmp_path / "out").notes[0]
    import_dataset(tmp_path / "out", tmp_path / "again")
    assert judge(tmp_path / "again").verdict == "suspect"


@pytest.mark.parametrize(
    "path_mm",
    [one_way_mm, lambda t: np.column_stack([900 + 300 * np.cos(t), 300 * np.sin(t), 0 * t + 300])],
    ids=["driven once", "laps at one speed"],
)
def test_no_offset_is_made_up_where_the_path_cannot_show_one(tmp_path, path_mm):
    write(tmp_path, path_mm)
    done, data = run(tmp_path)
    assert done.trajectory["estimated_offset_s"] is None and errors_mm(data, path_mm).max() < 0.5
    assert any("within 0.02 s" in note for note in done.assumed) and np.median(data.uncertainty_mm) > 2.9


def test_passes_that_repeat_exactly_do_not_hide_those_in_the_other_direction():
    """Each sample has an exact copy one period later, which says nothing about the clocks."""
    time_s, rows_s = np.arange(1, 33, 0.02), np.arange(0, 34, 0.01)
    track = Track(rows_s, rows_s - 0.1, to_and_fro_mm(rows_s), np.zeros(len(rows_s), np.uint8))
    csi, radio = radio_csi(to_and_fro_mm(time_s)), RadioTraits(FREQUENCY_HZ, ((0,), (1,), (2,)))
    assert estimate_offset(track, time_s, csi.__getitem__, radio, 54).offset_s == pytest.approx(
        0.1, abs=0.002
    )


def test_a_stated_clock_error_sets_the_uncertainty(tmp_path):
    write(tmp_path, one_way_mm)
    assert np.median(run(tmp_path, clock_error_s=0.1)[1].uncertainty_mm) == pytest.approx(15, rel=0.02)


def test_times_that_both_count_from_zero_match(tmp_path):
    write(tmp_path, tracker_late_s=-START_S, time_ns=np.rint(SAMPLES_S * 1e9))
    assert errors_mm(run(tmp_path)[1]).max() < 0.5


def test_a_file_from_another_hour_is_refused_with_both_times(tmp_path):
    write(tmp_path, tracker_late_s=3600)
    with pytest.raises(
        InputError, match=r"run from 2023-11-14 23:13:20.*began at 2023-11-14 22:13:21.*--zone"
    ):
        run(tmp_path)
    assert not (tmp_path / "in").exists()


def test_the_command_says_what_it_found(csirig, tmp_path):
    write(tmp_path, tracker_late_s=0.05)
    options = ("--trajectory", "track.csv", "--origin-mm", 0, 0, -300)
    said = csirig("import", "csi.npz", "in", *options, cwd=tmp_path).stdout
    assert "offset at -0.050 s" in said and "each of the 3 antennas has its own clock" in said
    assert np.abs(open_dataset(tmp_path / "in").positions_mm[:, 2]).max() < 0.5
    found = json.loads(csirig("import", "csi.npz", "in2", *options, "--json", cwd=tmp_path).stdout)
    assert found["clock_groups"] == [[0], [1], [2]] and found["trajectory"]["format"] == "CSV"
