import driven_radio as made
import numpy as np
import pytest
from driven_radio import START_S, heading, to_and_fro_mm
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from csirig.common.errors import InputError
from csirig.labelling.takes import Tracking
from csirig.labelling.tracker.options import TrackerOptions
from csirig.labelling.tracker.reading import read_track

ROWS_S = np.arange(400) / 100
ASKED_S = np.linspace(0.5, 3.5, 23)
EXPORTS = [
    (made.plain_file, {}),
    (made.tum_file, {}),
    (made.commented_tum_file, {}),
    (made.euroc_file, {}),
    (made.ros_file, {}),
    (made.motive_file, {}),
    (made.vicon_file, {"start": "first"}),
    (made.qualisys_file, {"body": "Cart"}),
    (made.older_qualisys_file, {"body": "cart"}),
]


def read(folder, lines, **options):
    (path := folder / "track.txt").write_text("\r\n".join(lines), encoding="utf-8", newline="")
    return read_track(path, TrackerOptions(**options), {"first": START_S * 10**9}).track


def plain(time_s, positions_mm=None):
    positions_mm = to_and_fro_mm(time_s) if positions_mm is None else positions_mm
    return made.plain_file(time_s, positions_mm, heading(0 * time_s))


@pytest.mark.parametrize(("export", "options"), EXPORTS)
def test_every_export_gives_the_antennas_pose_in_the_room(tmp_path, export, options):
    lines = export(ROWS_S, to_and_fro_mm(ROWS_S), heading(ROWS_S))
    track = read(tmp_path, lines, lever_mm=(100, 0, 50), rotation_deg=90, origin_mm=(5, 6, 7), **options)
    turn = Rotation.from_rotvec([0, 0, 90], degrees=True)
    expected_mm = turn.apply(to_and_fro_mm(ASKED_S) + heading(ASKED_S).apply([100, 0, 50])) + np.array(
        [5, 6, 7]
    )
    np.testing.assert_allclose(track.positions_at(ASKED_S), expected_mm, atol=0.02)
    found = Rotation.from_quat(track.orientations_at(ASKED_S))
    assert (found * (turn * heading(ASKED_S)).inv()).magnitude().max() < 1e-4


@pytest.mark.parametrize(("export", "options"), EXPORTS)
@given(st.data())
def test_a_changed_file_is_read_or_refused_and_never_crashes(tmp_path_factory, export, options, draws):
    text = "\n".join(export(ROWS_S[:8], to_and_fro_mm(ROWS_S[:8]), heading(ROWS_S[:8])))
    start = draws.draw(st.integers(0, len(text)))
    stop = start + draws.draw(st.sampled_from([0, 1, 9, 70, 9999]))
    changed = (
        text[:start] + draws.draw(st.sampled_from(["", ",", "\n", "\t", "x", "0", "e99", '"'])) + text[stop:]
    )
    try:
        track = read(tmp_path_factory.getbasetemp(), [changed], **options)
    except InputError as error:
        assert "track.txt" in str(error)
    else:
        assert np.isfinite(track.positions_mm[track.tracking == Tracking.TRACKED, :2]).all()


@pytest.mark.parametrize(
    "name", ["hash-header.txt", "tum.txt", "motive.csv", "vicon.csv", "ragged.csv", "two-tags.csv"]
)
def test_the_reference_files_give_their_walk(reference_data, name):
    options = TrackerOptions(start="front", body="11" if "tags" in name else None)
    track = read_track(reference_data / f"cases/track-{name}", options, {"front": START_S * 10**9}).track
    walked_mm = track.positions_at(np.array([0.04, 9.5]))
    np.testing.assert_allclose(walked_mm, [[-1500, 700, 1700], [1350, 700, 1700]], atol=13)


def test_several_tags_are_never_mixed(tmp_path):
    rows = [f"{START_S + n / 10},{11 + n % 2},{n + 900 * (n % 2)},700" for n in range(60)]
    with pytest.raises(InputError, match="11, 12; choose one with --body"):
        read(tmp_path, ["time,Tag ID,x,y", *rows])
    with pytest.raises(InputError, match="follows no '13'; --body takes one of 11, 12"):
        read(tmp_path, ["time,id,x,y", *rows], body="13")
    with pytest.raises(InputError, match="several tags in turn"):
        read(tmp_path, ["time,who,x,y", *rows])
    assert read(tmp_path, ["time,id,x,y", *rows], body="12").positions_at(np.array([1.0]))[
        0, 0
    ] == pytest.approx(910)
    numbered = [f"{START_S + n / 10},{n},{100 + n},700" for n in range(60)]
    assert len(read(tmp_path, ["time,id,x,y", *numbered]).lines) == 60


@pytest.mark.parametrize("pause_s", [0.06, 0.4])
@pytest.mark.parametrize("stamped", ["when measured", "on arrival", "on arrival, all alike"])
def test_bursts_are_no_gap_and_the_pause_between_laps_is(tmp_path, pause_s, stamped):
    burst, row = np.divmod(np.arange(300), 10)
    true_s = stamps_s = burst * pause_s + row * 0.001
    if stamped != "when measured":
        true_s = (burst + (row - 9) / 10) * pause_s
        stamps_s = burst * pause_s + (row - 9) * 0.0002 * (stamped == "on arrival")
    true_s, stamps_s = true_s + 5 * (burst >= 20), stamps_s + 5 * (burst >= 20)
    track = read(tmp_path, plain(stamps_s, to_and_fro_mm(true_s)))
    asked_s = np.linspace(0, 19 * pause_s, 200)
    errors_mm = np.linalg.norm(track.positions_at(asked_s) - to_and_fro_mm(asked_s), axis=1)
    assert errors_mm.max() < (7 if stamped == "when measured" else 0.2)
    assert np.mean(errors_mm <= track.uncertainty_mm(asked_s, 0)) >= 0.95
    assert not track.covers(np.array([19 * pause_s + 2])).any()


def test_a_quick_trackers_dropouts_are_gaps_however_long_they_are_in_all(tmp_path):
    rng = np.random.default_rng(0)
    starts_s = np.cumsum(0.3 + rng.uniform(0.3, 1.9, 20))
    track = read(tmp_path, plain((starts_s[:, None] + np.arange(30) / 100).ravel()))
    assert track.covers(starts_s + 0.15).all() and not track.covers(starts_s - 0.15).any()


def test_a_reflection_is_not_used_and_a_corner_is(tmp_path):
    positions_mm = np.column_stack([1000 + 1000 * np.abs(ROWS_S - 2), 0 * ROWS_S + 700, 0 * ROWS_S])
    positions_mm[50, 1] += 30
    positions_mm[300:, 1] += 900  # another marker
    track = read(tmp_path, plain(ROWS_S, positions_mm))
    assert np.flatnonzero(track.tracking).tolist() == [50] and not track.covers(np.array([2.995])).any()
    np.testing.assert_allclose(
        track.positions_at(np.array([0.5, 2]))[:, :2], [[2500, 700], [1000, 700]], atol=0.01
    )


def test_a_body_at_rest_is_frozen_unless_the_user_says_otherwise(tmp_path):
    lines = plain(ROWS_S, to_and_fro_mm(ROWS_S.clip(max=1)))
    assert read(tmp_path, lines).at(np.array([2.0]))["tracking"] == Tracking.FROZEN
    assert read(tmp_path, lines, keep_frozen=True).covers(np.array([2.0])).all()


@pytest.mark.parametrize(
    ("rate_hz", "noise_mm", "late_s"), [(240, 0.2, 0), (4, 0, 0), (10, 30, 0), (100, 0.1, 0.02)]
)
def test_the_uncertainty_covers_the_error_and_is_not_far_above_it(tmp_path, rate_hz, noise_mm, late_s):
    rng, rows_s = np.random.default_rng(0), np.arange(0, 16, 1 / rate_hz)
    track = read(tmp_path, plain(rows_s, to_and_fro_mm(rows_s) + rng.normal(0, noise_mm, (len(rows_s), 3))))
    asked_s = rng.uniform(1, 15, 1000)
    errors_mm = np.linalg.norm(track.positions_at(asked_s) - to_and_fro_mm(asked_s + 0.95 * late_s), axis=1)
    stated_mm = track.uncertainty_mm(asked_s, late_s)
    assert np.mean(errors_mm <= stated_mm) >= 0.95 and np.median(stated_mm) < 5 * np.median(errors_mm)


def test_the_room_is_fitted_to_points_known_in_both_frames(tmp_path):
    turn, seen_mm = Rotation.from_rotvec([0.1, -0.2, 2]), np.random.default_rng(0).uniform(0, 3000, (5, 3))
    table, points = np.hstack([seen_mm / 1000, turn.apply(seen_mm) + 40]), tmp_path / "points.csv"
    header = "tracker_x [m],tracker_y [m],tracker_z [m],room_x,room_y,room_z"
    np.savetxt(points, table, delimiter=",", header=header)
    track = read(tmp_path, plain(ROWS_S), room_points=points)
    np.testing.assert_allclose(
        track.positions_at(ASKED_S), turn.apply(to_and_fro_mm(ASKED_S)) + 40, atol=0.02
    )
    table[2, 4] += 500
    np.savetxt(points, table, delimiter=",", header=header)
    with pytest.raises(InputError, match="line 4 misses"):
        read(tmp_path, plain(ROWS_S), room_points=points)


def test_a_marker_takes_only_a_vertical_lever_arm(tmp_path):
    lines = ["time,x,y,z", *(f"{START_S + t},{100 + 9 * t},700,1000" for t in ROWS_S)]
    assert read(tmp_path, lines, lever_mm=(0, 0, -80)).positions_at(ASKED_S)[0, 2] == 920
    with pytest.raises(InputError, match="export a rigid body with quaternions"):
        read(tmp_path, lines, lever_mm=(80, 0, 0))


def test_vicon_angles_that_could_mean_two_rotations_are_not_used(tmp_path):
    tilted = heading(ROWS_S) * Rotation.from_rotvec([0.8, 0, 0])
    track = read(tmp_path, made.vicon_file(ROWS_S, to_and_fro_mm(ROWS_S), tilted), start="first")
    assert np.isnan(track.orientations_at(ASKED_S)).all()


def test_small_numbers_need_their_unit(tmp_path):
    lines = [f"{START_S + t},{1 + t},0.7" for t in ROWS_S]
    with pytest.raises(InputError, match="look like metres"):
        read(tmp_path, ["time,x,y", *lines])
    assert read(tmp_path, ["time,x,y", *lines], unit="m").positions_mm[0, 1] == 700
    assert read(tmp_path, ["time,x_mm,y_mm", *lines]).positions_mm[0, 1] == 0.7
    with pytest.raises(InputError, match="states its own unit"):
        read(tmp_path, ["time,x_cm,y_cm", *lines], unit="m")
