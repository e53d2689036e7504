"""The audit, the splits and the channel map on what rails, gantries and turntables record."""

import numpy as np
import pytest
from stage_data import grid, record_stage, room_mm, span, write_stage_dataset
from still_room import StillRoom
from true_channel import decibels
from true_channel import errors as channel_errors

from csirig.common.errors import InputError
from csirig.labelling import open_dataset
from csirig.labelling.audit.live import LiveAudit
from csirig.labelling.audit.report import describe_audit, summarise_audit
from csirig.labelling.audit.whole_dataset import audit_if_possible
from csirig.labelling.channel_map.channel_map import ChannelMap, at_angle

RADIO = {"subcarriers": 24, "synchronised": False}
ARM = {"arm_mm": 100, "directional": True}
VOLUME = grid(span(30, 5), span(20, 5), span(20, 5))
PLANES = grid(span(40, 5), span(25, 5), [0, 20, 40])
CIRCLE = grid(deg=span(360, 3))
SHAPES = {  # the stops, how they are recorded, and a slip in x, y, z and angle
    "volume": (VOLUME, {}, (0, 0, 2, 0)),
    "imported volume": (VOLUME, {"planned": False}, (0, 0, 2, 0)),
    "higher steps": (grid(span(20, 2.5), span(10, 2.5), span(30, 10)), {}, (0, 0, 2, 0)),
    "wall": (grid(span(60, 5), z=span(40, 5)), {}, (0, 0, 2, 0)),
    "planes": (PLANES, {}, (1.5, 0, 0, 0)),
    "rail with repeats": (grid(span(200, 5), repeats=3), {}, (1, 0, 0, 0)),
    "circle": (CIRCLE, {**ARM, "clockwise": True}, (0, 0, 0, 1)),
    "cylinder": (grid(z=span(15, 5), deg=span(90, 3), angles_first=True), ARM, (0, 0, 0, 1.5)),
    "angles at each place": (
        grid(span(40, 5), span(25, 5), deg=(0, 90), angles_first=True),
        ARM,
        (0, 0, 0, 2),
    ),
}


def slipped(stops, slip):
    wrong, errors = np.arange(12) + int(0.14 * len(stops)) * 3, np.zeros_like(stops)
    errors[wrong] = slip
    return wrong, errors


def audited(folder, *arguments, **options):
    with open_dataset(write_stage_dataset(folder, *arguments, **RADIO | options)) as data:
        return data, audit_if_possible(data)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_slip_is_found_on_each_shape_and_right_labels_are_not_blamed(tmp_path, shape):
    stops, options, slip = SHAPES[shape]
    assert audited(tmp_path / "right", stops, **options)[1].tables["t1"]["result"] == "passed"
    wrong, errors = slipped(stops, slip)
    result = audited(tmp_path / "wrong", stops, errors, **options)[1]
    assert result.suspect[wrong].all() and result.suspect.sum() <= len(wrong) + 4


def test_a_whole_plane_at_the_wrong_height_is_found(tmp_path):
    wrong = VOLUME[:, 2] == 10
    result = audited(tmp_path / "data", VOLUME, np.outer(wrong, (0, 0, 2, 0)))[1]
    assert result.suspect[wrong].all() and result.suspect.sum() <= wrong.sum() + 6
    assert 0.5 < np.median(result.offset_z_mm[wrong]) < 2.5


def test_a_wrong_angle_is_given_in_degrees_and_in_the_room(tmp_path):
    errors = np.outer(np.arange(len(CIRCLE)) == 40, (0, 0, 0, 1))
    result = audited(tmp_path / "data", CIRCLE, errors, arm_mm=100, clockwise=True)[1]
    assert list(result.suspects) == [40] and result.offset_deg[40] == pytest.approx(1, abs=0.15)
    true_mm = room_mm(CIRCLE + errors, 100, clockwise=True) - room_mm(CIRCLE, 100, clockwise=True)
    assert result.offset_mm[40] == pytest.approx(true_mm[40, :2], abs=0.3)


def test_the_audit_says_what_it_cannot_see(tmp_path):
    data, result = audited(tmp_path / "planes", PLANES)
    assert result.tables["t1"]["blind_to"] == ["z"] and np.isnan(result.offset_z_mm).all()
    assert "cannot tell whether the heights are right" in describe_audit(summarise_audit(data, result), False)
    assert not audited(tmp_path / "volume", VOLUME)[1].tables["t1"]["blind_to"]
    on_the_axis = audited(tmp_path / "axis", CIRCLE)[1]  # an antenna with no pattern
    assert on_the_axis.tables["t1"]["result"] == "cannot-tell" and not on_the_axis.suspects


def test_the_live_audit_takes_up_heights_once_they_lie_close_enough(tmp_path):
    stops = grid(span(30, 5), span(20, 5), [0, 20, 40, 10, 30])
    wrong, errors = slipped(stops[:35], (0, 0, 3, 0))
    errors, live, found = np.pad(errors, [(105, 35), (0, 0)]), None, set()
    for store in record_stage(tmp_path / "data", stops, errors, **RADIO):
        store.flush()
        live = live or LiveAudit(tmp_path / "data")
        found |= set(live.step(False))
    found |= set(live.step(True))
    assert set(105 + wrong) <= found and len(found) <= len(wrong) + 4


def parts_of(tmp_path, stops, **options):
    folder = write_stage_dataset(tmp_path / "data", stops, room=StillRoom(side=1, tones=4), **options)
    with open_dataset(folder) as data:
        return {name: (split.train, split.validation, split.test) for name, split in data.splits.items()}


@pytest.mark.parametrize(
    ("stops", "options", "columns"),
    [
        (grid(span(20, 5), span(20, 5), span(20, 5), repeats=2), {}, [0, 1, 2]),
        (grid(z=span(300, 5), repeats=3), {"planned": False}, [2]),
        (grid(deg=span(360, 5), repeats=2), {}, [3]),
        (grid(deg=span(720, 5)), {"arm_mm": 100}, [3]),
        (grid(deg=span(720, 5)), {"arm_mm": 100, "planned": False}, [3]),
        (grid(span(40, 5), span(40, 5), deg=(0, 90)), {}, [0, 1]),
    ],
    ids=["volume", "imported pole", "on the spot", "two turns", "two imported turns", "angles at each place"],
)
def test_a_split_holds_out_whole_places(tmp_path, stops, options, columns):
    places = np.unique(stops[:, columns] % 360, axis=0, return_inverse=True)[1]
    splits = parts_of(tmp_path, stops, **options)
    for parts in splits.values():
        train, validation, test = (set(places[part]) for part in parts)
        assert test and not (train & test or train & validation or validation & test)
    assert len(set(places[splits["random"][2]])) == pytest.approx(0.1 * places.max(), rel=0.3)


def test_a_volume_s_held_out_places_are_points_and_not_columns(tmp_path):
    train, _, test = parts_of(tmp_path, VOLUME)["random"]
    assert set(map(tuple, VOLUME[test, :2])) <= set(map(tuple, VOLUME[train, :2]))


def mapped_db(tmp_path, stops, between, angle_deg=None, **options):
    """The map's error at the stops `between`, and its expected errors."""
    options["room"] = StillRoom(side=2, tones=8)
    with (
        open_dataset(write_stage_dataset(tmp_path / "data", stops, **options)) as data,
        open_dataset(write_stage_dataset(tmp_path / "truth", between, **options)) as truth,
    ):
        found = ChannelMap(data if angle_deg is None else at_angle(data, angle_deg)).at(truth.positions_mm)
        return decibels(channel_errors(found.csi, truth.csi[:])), found.error_db


@pytest.mark.parametrize(
    ("stops", "between", "options"),
    [
        (grid(span(300, 25), repeats=3), grid(span(250, 25) + 12), {}),
        (grid(span(90, 30), span(90, 30), span(90, 30)), grid((15, 45), (45, 75), (15, 45)), {}),
        (grid(deg=span(350, 10)), grid(deg=span(330, 30) + 5), ARM),
    ],
    ids=["rail with repeats", "volume", "circle"],
)
def test_the_map_gives_the_channel_between_the_stops(tmp_path, stops, between, options):
    assert mapped_db(tmp_path, stops, between, **options)[0] < -25


def test_the_map_gives_nothing_between_distant_planes(tmp_path):
    planes = grid(span(100, 25), span(100, 25), [0, 150])
    assert np.isnan(mapped_db(tmp_path, planes, grid([50], [50], [75]))[1]).all()


def test_the_map_never_mixes_the_angles_at_one_place(tmp_path):
    stops, between = grid(span(100, 25), span(100, 25), deg=(0, 180)), grid([37], [62], deg=[180])
    assert mapped_db(tmp_path / "one", stops, between, 180, directional=True)[0] < -25
    with pytest.raises(InputError, match="2 angles from 0 to 180 degrees; choose one with --angle-deg"):
        mapped_db(tmp_path / "both", stops, between, directional=True)
