"""The room's map puts each sample of a rail, a gantry or a turntable where its label is."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.path import Path
from memory_lab import small_rig

from csirig.acquisition.engine.provenance import describe_dataset
from csirig.acquisition.monitoring.overview import offsets_at_mm
from csirig.acquisition.monitoring.rendering import panel
from csirig.acquisition.monitoring.room_map import RoomMap
from csirig.acquisition.mount import mounts
from csirig.acquisition.planning.campaign_file import CampaignFile
from csirig.acquisition.planning.plan import make_plan
from csirig.labelling.records import REFERENCES, TableSetup, blank_labels
from csirig.rig.radio import StationFacts

USERS = [
    {"name": "mate", "user": 1, "on": "t1", "offset_mm": (30, -70, 15)},
    {"name": "by-the-door", "user": 2, "position_mm": (900, 900, 900)},
]
TURNTABLE = {"travel_deg": 350, "arm_mm": 100, "clockwise": True}


def drawn(travel_mm, table, grid, flagged):
    """The map of a whole campaign, and each user's flagged label."""
    rig = small_rig(1, 4, travel_mm=travel_mm, table={"rotation_deg": 30, **table}, users=USERS)
    places_mm = make_plan(CampaignFile(name="c", grid=grid), rig).targets_mm[:, 0]
    hardware = SimpleNamespace(rig=rig, radio=StationFacts(3, 4, np.full((3, 1), 2.61e9)))
    setup = describe_dataset(rig, hardware, [len(places_mm)], {}, name="c", kind="grid", scene={})
    labels, stage = blank_labels(3 * len(places_mm)).reshape(3, -1), mounts(rig)[0].stage
    wide_mm = np.pad(places_mm, ((0, 0), (0, 4 - stage.width)))
    for rider, mount in enumerate(mounts(rig)):
        own = labels[rider]
        own["table"], own["position_mm"], own["flags"][flagged] = rider, mount.label_mm(places_mm), 1
        if mount.moves:
            own["commanded_mm"], own["commanded_z_mm"] = wide_mm[:, :2], wide_mm[:, 2]
            own["commanded_deg"] = wide_mm[:, 3] / stage.mm_per_deg
    plan = {
        "targets_mm": places_mm[:, None].repeat(3, 1),
        "wanted": np.ones((len(places_mm), 3), bool),
        "mm_per_deg": np.full(3, stage.mm_per_deg),
    }
    room = RoomMap(setup, lambda: [labels.ravel()], labels[0, :0], np.zeros(0, bool), plan)
    return room, labels[:, flagged]


def flags_it(room, area, label):
    numbers = np.array(re.findall(r"-?[\d.]+", path := area.marks["flagged"]), float)
    corners = (
        numbers.reshape(-1, 2) if "L" in path else numbers[:2] + np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
    )
    matrix = np.array(area.transform[7:-1].split(), float).reshape(3, 2)
    return Path(corners @ matrix[:2] + matrix[2]).contains_point(room.place(label["position_mm"][:2]))


@pytest.mark.parametrize("flagged", [0, 7, -1])
@pytest.mark.parametrize(
    ("travel_mm", "table", "grid", "caption"),
    [
        ((500,), {}, {"area_mm": [[50], [450]]}, "400 mm"),
        ((), TURNTABLE, {"range_deg": [20, 290], "step_deg": 3}, "20 to 290\u00b0"),
    ],
)
def test_lines_and_rings(travel_mm, table, grid, caption, flagged):
    room, labels = drawn(travel_mm, table, grid, flagged)
    own, mate, still = room.tables
    assert own.area.caption == caption and own.area.is_whole
    assert flags_it(room, own.area, labels[0]) and flags_it(room, mate.area, labels[1])
    assert not flags_it(room, own.area, labels[1])
    assert still.area is None and still.spot == pytest.approx(room.place(np.array([900, 900])), abs=0.1)


def test_a_volume_is_drawn_by_its_heights_in_the_room():
    grid = {"area_mm": [[0, 0, 10], [50, 50, 30]], "step_mm": 10}
    room, labels = drawn((300, 300, 300), {"z_homes_at": "top"}, grid, 40)
    assert [area.caption for area in room.tables[0].slices] == ["z 390 mm", "z 380 mm", "z 370 mm"]
    for table, label in zip(room.tables[:2], labels, strict=False):
        (area,) = [each for each in table.slices if each.marks]
        assert area.caption == f"z {label['position_mm'][2]:g} mm" and flags_it(room, area, label)
    assert panel("close_ups", SimpleNamespace(room=room)).count("<figure>") == 6


def test_a_turntable_on_a_rail_is_drawn_by_its_angles():
    grid = {"area_mm": [[0], [100]], "range_deg": [0, 300], "step_deg": 20}
    room, _ = drawn((500,), TURNTABLE, grid, 0)
    captions = [area.caption for area in room.tables[0].slices]
    assert (len(captions), captions[0], captions[-1]) == (8, "0 to 20\u00b0", "280 to 300\u00b0")
    assert all(area.is_whole for area in room.tables[0].slices)


def test_the_chart_of_position_checks_shows_slips_in_height_and_angle():
    tables = [TableSetup("gantry", 0, 1), TableSetup("turntable", 1, 1, offset_mm=(100, 0, 0))]
    visits = np.zeros(2, REFERENCES)
    visits["table"], visits["displacement_mm"] = (0, 1), [(3, 0), (np.nan, np.nan)]
    visits["displacement_z_mm"], visits["displacement_deg"] = (4, np.nan), (np.nan, -1)
    assert offsets_at_mm(visits, SimpleNamespace(tables=tables)) == pytest.approx([5, 1.745], abs=0.001)
