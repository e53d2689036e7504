"""The splits and the channel map on what rails, gantries and turntables record."""

import numpy as np
import pytest
from stage_data import grid, span, write_stage_dataset
from still_room import StillRoom
from true_channel import decibels
from true_channel import errors as channel_errors

from csirig.common.errors import InputError
from csirig.labelling import open_dataset
from csirig.labelling.channel_map.channel_map import ChannelMap, at_angle

ARM = {"arm_mm": 100, "directional": True}
VOLUME = grid(span(30, 5), span(20, 5), span(20, 5))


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
