"""Labels on every stage, for further users and for a station that moves."""

from types import SimpleNamespace

import numpy as np
import pytest
from further_users import MATE, STAGES, STILL, moving_station, rig_with
from memory_lab import small_rig
from scipy.spatial.transform import Rotation
from sessions import small_session

from csirig.acquisition.campaign.remaining import Remaining, Unconfirmed
from csirig.acquisition.engine.labeller import Labeller, Measurement
from csirig.acquisition.engine.provenance import describe_dataset
from csirig.acquisition.nomadic.hold_position import parking_plan
from csirig.acquisition.planning.plan import Plan
from csirig.acquisition.rig_file import RigFile, load_rig
from csirig.acquisition.stage import stages
from csirig.acquisition.twin_rig import lab_layout, rig_text
from csirig.common.errors import InputError
from csirig.labelling.curation.judgement import judge
from csirig.labelling.curation.rejection import Choice, reject_samples
from csirig.labelling.curation.summary import summarise
from csirig.labelling.curation.summary_text import describe
from csirig.labelling.evidence import Claim, Result
from csirig.labelling.poses import quaternions
from csirig.labelling.records import State
from csirig.labelling.store.layout import setup_differences
from csirig.labelling.store.writer import Store
from csirig.rig.radio import Frame, StationFacts

POINTS = 6


def changed(rig, path, **keys):
    """With these keys set in the part that `path` leads to."""
    given = part = rig.model_dump(mode="json", exclude_unset=True)
    for key in path:
        part = part[key]
    part.update(keys)
    return RigFile.model_validate(given)


def setup_of(rig):
    antennas = len(rig.array.positions_mm())
    tones_hz = 2.61e9 + np.tile(np.arange(4) * 1e6, (3, 1))
    radio = StationFacts(3, antennas, tones_hz, "simulated")
    hardware = SimpleNamespace(rig=rig, radio=radio)
    return describe_dataset(rig, hardware, [POINTS] * len(rig.tables), {}, name="test", kind="grid", scene={})


def samples_at(rig, own, point=0, riders=None):
    """Of a rig with one table, at its own numbers."""
    place_mm, antennas = stages(rig)[0].place([own]), len(rig.array.positions_mm())
    frame = Frame(np.ones((3, antennas, 4, 2), np.int16), 1, 0, 0, 0, 0)
    measurement = Measurement(
        point, frame, frame.csi()[:1], 1, place_mm, place_mm, place_mm, np.array([0.1]), fresh=True
    )
    return Labeller(rig).samples(measurement, riders or range(len(rig.riders)), 0, 0, [0])


@pytest.mark.parametrize("stage", STAGES)
def test_labels_are_where_the_twin_puts_each_user(stage, tmp_path):
    rig = rig_with(stage, [MATE | {"offset_mm": (60, -25, 40)}, STILL])
    floor = lab_layout(rig, tmp_path).floor()
    for own in np.random.default_rng(0).uniform(0, rig.tables[0].travel, (5, len(rig.tables[0].axes))):
        labels = samples_at(rig, own).labels
        true_mm = floor.users_mm(np.pad(own, (0, max(2 - len(own), 0)))[None])
        np.testing.assert_allclose(labels["position_mm"], true_mm, atol=1e-6)
        read_back_mm = Labeller(rig).read_back_mm(labels[:2])
        np.testing.assert_allclose(read_back_mm, stages(rig)[0].place([own, own]), atol=1e-9)


def test_only_the_axes_that_a_table_has_are_stored_and_a_still_user_has_none():
    for stage, own, stored in (
        ("rail", [7], [7, 0, np.nan, np.nan]),
        ("gantry", [7, 8, 9], [7, 8, 9, np.nan]),
        ("turntable on a rail", [7, 90], [7, 0, np.nan, 90]),
    ):
        labels = samples_at(rig_with(stage), own).labels
        for kind in "commanded", "readback":
            found = np.column_stack([labels[f"{kind}_{name}"] for name in ("mm", "z_mm", "deg")])
            np.testing.assert_allclose(found, [stored, stored, [np.nan] * 4])


def test_an_orientation_is_known_only_where_the_rig_file_or_a_turntable_gives_it():
    def facing(rig, own):
        found = samples_at(rig, own).labels["orientation"]
        return [
            None if np.isnan(q).all() else Rotation.from_quat(q).apply([1, 0, 0]).round(3).tolist()
            for q in found
        ]

    assert facing(rig_with("rail"), [7]) == [None] * 3
    users = MATE | {"facing_deg": 60, "tilt_deg": 30}, STILL | {"facing_deg": 180}
    assert facing(rig_with("table", users), [7, 8]) == [[0.259, 0.966, 0], [0, 0.866, 0.5], [-1, 0, 0]]
    assert facing(rig_with("turntable"), [90]) == [[0, -1, 0], [0, -1, 0], None]


def test_quaternions_agree_with_scipy():
    angles_deg = np.random.default_rng(0).uniform(-180, 180, (20, 3))
    expected = Rotation.from_euler("ZYX", angles_deg * (1, -1, 1), degrees=True)
    assert (Rotation.from_quat(quaternions(*angles_deg.T)) * expected.inv()).magnitude().max() < 1e-12


def test_a_degree_counts_at_the_furthest_antenna():
    rig = rig_with("turntable", [MATE | {"offset_mm": (300, 400, 900)}])
    assert stages(rig)[0].mm_per_deg == pytest.approx(np.radians(500))


def test_a_moving_station_is_labelled_and_the_setup_gives_both_ends():
    rig = moving_station("turntable")
    setup, labels = setup_of(rig), samples_at(rig, [90]).labels
    assert (setup.moving_end, setup_of(rig_with()).moving_end) == ("station", "user")
    np.testing.assert_allclose(labels["position_mm"], [[70, -100, 900]] * 2, atol=1e-9)
    x_mm, y_mm, z_mm = (rig.array.positions_mm() - (70, 0, 0)).T
    for label, seen_mm, user_mm in zip(
        labels, setup.users_seen_mm(labels), [(-1000, 2000, 500), STILL["position_mm"]], strict=True
    ):
        found_mm, antennas_mm = setup.link_mm(label)
        np.testing.assert_allclose(found_mm, user_mm)
        np.testing.assert_allclose(antennas_mm, np.column_stack([70 + y_mm, -x_mm, z_mm]), atol=1e-3)
        lengths_mm = np.linalg.norm(setup.antenna_positions_mm - seen_mm, axis=1)
        np.testing.assert_allclose(lengths_mm, np.linalg.norm(antennas_mm - user_mm, axis=1), atol=1e-3)


def test_the_identity_of_an_xy_table_has_no_new_key():
    keys = {"user", "origin_mm", "rotation_deg", "mirrored", "scale", "skew_deg", "homing"}
    identity = setup_of(small_rig(1, 4)).identity
    assert identity.keys() == {"twin", "tables"} and identity["tables"]["t1"].keys() == keys


@pytest.mark.parametrize(
    ("rig", "path", "keys"),
    [
        (rig_with("gantry"), ("tables", 0), {"z_homes_at": "bottom"}),
        *((rig_with("turntable"), ("tables", 0), {key: 5}) for key in ("arm_mm", "arm_deg", "facing_deg")),
        (rig_with("turntable"), ("tables", 0), {"clockwise": False}),
        *((rig_with(), ("tables", 0), {key: 5}) for key in ("tilt_deg", "roll_deg")),
        (rig_with(), ("users", 0), {"offset_mm": [60, 0, 1]}),
        (rig_with(), ("users", 0), {"facing_deg": 0}),
        (rig_with(), ("users", 1), {"position_mm": [0, 0, 1]}),
        (moving_station(), ("tables", 0), {"user_at_mm": [0, 0, 1]}),
    ],
)
def test_resuming_names_each_changed_key_that_a_label_depends_on(rig, path, keys):
    differences = setup_differences(setup_of(rig), setup_of(changed(rig, path, **keys)))
    assert f".{next(iter(keys))} was" in " ".join(differences[:6])


@pytest.mark.parametrize(
    ("rig", "path", "keys", "said"),
    [
        (rig_with(), ("users", 0), {"on": "t9"}, "no table 't9'"),
        (rig_with(), ("users", 0), {"user": 0}, "user 0 is used twice"),
        (rig_with(), ("users", 0), {"name": "t1"}, "name 't1' is used twice"),
        (rig_with(), ("users", 0), {"offset_mm": None}, "with offset_mm"),
        (rig_with(), ("users", 1), {"on": "t1"}, "position_mm alone"),
        (rig_with(), ("users", 1), {"tilt_deg": 10}, "need facing_deg"),
        (small_rig(1), ("tables", 0), {"carries": "station"}, "user_at_mm"),
        (moving_station(), ("users", 0), MATE | {"position_mm": None}, "carries the station"),
        (moving_station(), ("tables", 0), {"facing_deg": 0}, "array.rotation_deg"),
        (small_rig(2), ("tables", 0), {"carries": "station", "user_at_mm": [0, 0, 0]}, "the only one"),
    ],
)
def test_users_that_cannot_be_labelled_are_refused(rig, path, keys, said):
    with pytest.raises(ValueError, match=said):
        changed(rig, path, **keys)


def test_a_rig_with_users_is_read_as_it_was_written(tmp_path):
    for rig in rig_with("turntable"), moving_station("gantry"):
        (tmp_path / "rig.toml").write_text(rig_text(rig))
        assert load_rig(tmp_path / "rig.toml").riders == rig.riders


@pytest.mark.parametrize(
    ("stage", "keys", "own"),
    [
        ("rail", {"positions_mm": {"t1": 30}}, [30]),
        ("gantry", {}, [150, 150, 150]),
        ("turntable", {"angles_deg": {"t1": 350}}, [350]),
        ("turntable on a rail", {"positions_mm": {"t1": [30]}}, [30, 175]),
    ],
)
def test_a_session_parks_each_kind_of_stage(stage, keys, own):
    rig = rig_with(stage)
    place_mm = parking_plan(small_session(**keys), rig).targets_mm[0, 0]
    assert stages(rig)[0].own(place_mm).tolist() == pytest.approx(own)


@pytest.mark.parametrize(
    ("stage", "keys", "said"),
    [
        ("rail", {"positions_mm": {"t1": [30, 0]}}, "has 2 numbers; for this table, give x"),
        ("gantry", {"positions_mm": {"t1": [30, 0, 301]}}, "past the travel"),
        ("turntable", {"positions_mm": {"t1": 30}}, "under angles_deg"),
        ("turntable", {"angles_deg": {"t1": 351}}, "past the travel of 350 degrees"),
        ("table", {"angles_deg": {"t1": 0}}, "no turntable"),
    ],
)
def test_a_session_refuses_a_place_that_its_stage_lacks(stage, keys, said):
    with pytest.raises(InputError, match=said):
        parking_plan(small_session(**keys), rig_with(stage))


class Night:
    """A store and what remains, on a turntable with a mate and a still user."""

    def __init__(self, store):
        self.rig, self.store = rig_with("turntable"), store
        self.resume()

    def resume(self):
        plan = Plan(np.zeros((POINTS, 1, 4)), np.ones((POINTS, 1), bool), np.array([POINTS]), 0, ())
        self.remaining = Remaining(plan, self.store, Labeller(self.rig))

    def take(self, point, riders=(0, 1, 2)):
        sample_ids = self.store.append(samples_at(self.rig, [10 * point], point, riders)).tolist()
        for rider, sample_id in zip(riders, sample_ids, strict=True):
            self.remaining.add(rider, Unconfirmed(sample_id, point, np.zeros(4)), State.PROVISIONAL)

    def confirm(self):
        self.remaining.confirm(0, self.remaining.newest_id(), Claim.POSITION, 0.2)
        self.remaining.release(1)
        self.remaining.release(2, (3, False))

    def points(self, state):
        return [self.store.labels(state, rider)["point"].tolist() for rider in range(3)]


@pytest.fixture
def night(tmp_path):
    with Store.open(tmp_path, setup_of(rig_with("turntable"))) as store:
        yield Night(store)


def test_followers_stay_hidden_until_their_table_and_their_own_antennas_have_passed(night):
    night.take(0)
    night.remaining.confirm(0, night.remaining.newest_id(), Claim.POSITION, 0.2)
    night.take(1)
    assert night.points(State.CONFIRMED) == [[0], [], []]
    night.remaining.release(1)
    night.remaining.release(2, (3, False))
    labels = night.store.labels(State.CONFIRMED)
    assert labels["point"].tolist() == [0, 0, 0]
    np.testing.assert_allclose(labels["uncertainty_mm"], [np.hypot(0.1, 0.2)] * 2 + [3], rtol=1e-6)
    assert (labels["evidence"] & Claim.POSITION > 0).tolist() == [True, True, False]


def test_a_follower_retaken_alone_does_not_outlive_a_homing(night):
    night.take(0), night.take(1, [0]), night.take(1, [1, 2])
    night.resume()
    night.remaining.keep_first(0, 2, "homed")
    assert night.points(State.PROVISIONAL) == [[0, 1], [0], [0]]
    assert night.remaining.missing[1].tolist() == [False, True, True]


def test_the_audits_doubt_of_a_table_takes_its_followers_along_but_not_the_reverse(night):
    for point in range(3):
        night.take(point)
    night.confirm()
    night.resume()
    night.remaining.reopen(0, [1], retake=False)
    night.remaining.reopen(1, [1])  # the audit doubts the mate there too
    night.remaining.reopen(2, [2])
    assert night.points(State.REJECTED) == [[], [1], [1]]
    assert night.remaining.missing[:3].tolist() == [[False] * 3, [False] * 3, [False, False, True]]
    assert night.remaining.recorded == [2, 2, 1]


def test_info_and_reject_know_who_follows_which_table(night, tmp_path):
    for point in range(POINTS):
        night.take(point)
    night.confirm()
    night.store.record_claim(Claim.SAME_ROOM, 0, Result.CANNOT_TELL, "too few antennas")
    night.store.close()
    assert judge(tmp_path).claims[Claim.SAME_ROOM].detail == "Too few antennas."
    said = " ".join(describe(summarise(tmp_path)).split())
    assert "Table t1 moves in angle. User mate rides on t1. User door stands at (900, 2500, 1000) mm." in said
    for choice, tables in (
        (Choice(tables=["t1"]), {"t1": 6, "mate": 6}),
        (Choice(tables=["mate"], angles="30, 10"), {"mate": 3}),
        (Choice(area="-9000,-9000,900,9000,9000,1100"), {"door": 6}),
    ):
        assert reject_samples(tmp_path, choice, "test", dry_run=True)["tables"] == tables
