from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from memory_lab import memory_lab, small_rig
from scipy.spatial import KDTree

from csirig.acquisition.devices.keep_out import FreeArea
from csirig.acquisition.planning.campaign_file import CampaignFile, load_campaign
from csirig.acquisition.planning.estimate import estimate, other_mode_s, stop_times_s
from csirig.acquisition.planning.picture import draw_plan
from csirig.acquisition.planning.plan import choose_references, make_plan
from csirig.acquisition.planning.station_speed import station_speed
from csirig.acquisition.rig_file import RigFile, load_rig
from csirig.common.errors import InputError
from csirig.labelling.fonts import families_for

corner = st.tuples(st.integers(1, 90), st.integers(1, 90))
zone = st.builds(lambda low, size: (low, (low[0] + size[0] // 3, low[1] + size[1] // 3)), corner, corner)


def rig_of(*travels_mm):
    tables = [
        {"name": f"t{n}", "user": n, "origin_mm": (0, 0, 0), "travel_mm": travel_mm}
        for n, travel_mm in enumerate(travels_mm)
    ]
    return RigFile(name="rig", station={"carrier_hz": 2.61e9}, tables=tables, twin={})


def plan_of(rig, **grid):
    return make_plan(CampaignFile(name="c", grid=grid), rig)


@given(
    st.lists(st.tuples(st.integers(10, 300), st.integers(10, 300)), min_size=1, max_size=3),
    st.sampled_from([2.5, 5, 7, 40]),
    st.sampled_from(["coarse-to-fine", "serpentine"]),
)
def test_every_point_of_every_table_comes_once(travels_mm, step_mm, order):
    plan = plan_of(rig_of(*travels_mm), step_mm=step_mm, order=order)
    for table, travel_mm in enumerate(travels_mm):
        x, y = (np.arange(0, side + 1e-9, step_mm) for side in travel_mm)
        visited = plan.targets_mm[plan.wanted[:, table], table].tolist()
        assert sorted(visited) == [[a, b] for a in x for b in y]
        assert (plan.targets_mm[:, table] <= travel_mm).all()
    assert plan.leg_ends[-1] == len(plan)
    assert 0 < np.diff(plan.leg_ends, prepend=0).min() <= np.diff(plan.leg_ends, prepend=0).max() <= 400


def test_coarse_to_fine_covers_evenly_for_under_a_tenth_more_time():
    rig, campaign = load_rig("paper-ura"), CampaignFile(name="c", motion={"settle_s": 0})
    plan, serpentine = make_plan(load_campaign("paper-grid"), rig), plan_of(rig, order="serpentine")
    assert plan.wanted.sum() == 252_004
    assert stop_times_s(campaign, rig, plan).sum() < 1.1 * stop_times_s(campaign, rig, serpentine).sum()
    points_mm = plan.targets_mm[:, 0]
    for share, gap_mm in ((0.02, 29), (0.27, 10), (0.52, 5)):
        assert KDTree(points_mm[: int(share * len(plan))]).query(points_mm)[0].max() <= gap_mm


def first_pass_mm(antennas, travel_mm, step_mm):
    plan = plan_of(small_rig(1, antennas, travel_mm=travel_mm), step_mm=step_mm)
    assert len(np.unique(plan.targets_mm, axis=0)) == len(plan) > plan.coarse_stops
    return plan.targets_mm[: plan.coarse_stops, 0]


@pytest.mark.parametrize("travel_mm", [(70, 45), (1250, 10), (1250, 1250), (40, 40, 40)], ids=str)
def test_a_small_array_begins_with_the_whole_rows_of_the_lattice(travel_mm):
    rows_mm, lattice_mm = first_pass_mm(4, travel_mm, 5), first_pass_mm(16, travel_mm, 5)
    assert np.array_equal(*(np.unique(each[:, 1:], axis=0) for each in (rows_mm, lattice_mm)))
    assert np.abs(np.diff(rows_mm[:, 0])).max() == 5 < np.abs(np.diff(lattice_mm[:, 0])).max()


@pytest.mark.parametrize(("travel_mm", "step_mm"), [((400, 400), 50), ((400,), 5), ((400, 10), 10)], ids=str)
def test_the_lattice_stays_where_there_would_be_no_audit_or_no_second_pass(travel_mm, step_mm):
    assert np.array_equal(first_pass_mm(4, travel_mm, step_mm), first_pass_mm(16, travel_mm, step_mm))


@given(st.lists(zone, min_size=1, max_size=4), corner, corner)
def test_no_route_enters_a_zone(zones, start, end):
    floor = FreeArea((125, 125), zones)
    assume(floor.allows(np.array([start, end])).all())
    try:
        way = np.array([start, *floor.route(start, end)], float)
    except InputError:
        assume(False)
    assert tuple(way[-1]) == end
    assert floor.allows(np.linspace(way[:-1], way[1:], 400).round(9)).all()


@given(zone, corner, corner)
def test_a_route_keeps_its_distance_from_a_zone_unless_an_end_is_near_it(zone, start, end):
    wider = FreeArea((125, 125), [tuple(map(tuple, np.add(zone, [[-0.99], [0.99]])))])
    assume(wider.allows(np.array([start, end])).all())
    way = np.array([start, *FreeArea((125, 125), [zone]).route(start, end)], float)
    assert not wider.blocks(way[:-1], way[1:]).any()


def test_a_route_bends_away_from_a_corner_but_follows_an_edge():
    area = FreeArea((125, 125), [((50, 0), (60, 49.9))])
    assert area.route((0, 0), (100, 100)) == [(49, 50.9), (100, 100)]
    assert area.route((52, 50), (57, 50)) == [(57, 50)]


def test_a_zone_removes_points_from_its_own_table_only():
    zones = [{"area_mm": [[20, 20], [40, 40]], "tables": ["t1"]}]
    plan = plan_of(rig_of((100, 100), (100, 100)), step_mm=10, keep_out=zones)
    assert plan.wanted.sum(0).tolist() == [121, 112]
    assert plan.floors[1].allows(plan.targets_mm[:, 1]).all()


def test_listed_points_keep_their_order(tmp_path):
    (tmp_path / "p.csv").write_text("Table;X;Y\nT1;5;6\n;1,5;2\nt1;7;8\n")
    plan = plan_of(rig_of((100, 100), (100, 100)), points=tmp_path / "p.csv")
    assert plan.targets_mm[plan.wanted[:, 0], 0].tolist() == [[1.5, 2]]
    assert plan.targets_mm[:, 1].tolist() == [[5, 6], [1.5, 2], [7, 8]]


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"area_mm": [[0, 0], [1300, 10]]}, "grid.area_mm.*past table t0's travel"),
        ({"step_mm": 0.1}, "past the limit"),
        ({"table_areas_mm": {"t9": [[0, 0], [1, 1]]}}, "no table 't9'"),
        ({"keep_out": [{"area_mm": [[0, 0], [9, 9]]}]}, "where homing ends"),
        ({"step_mm": 100, "keep_out": [{"area_mm": [[0, 410], [1250, 420]]}]}, "no way"),
    ],
)
def test_an_impossible_plan_is_refused(grid, message):
    with pytest.raises(InputError, match=message):
        plan_of(rig_of((1250, 1250)), **grid)


@pytest.mark.parametrize(
    ("text", "refused"),
    [
        ("x_mm,y_mm,z_mm\n5,6,0\n7,8,150\n", "line 3: z_mm is 150"),
        ("X;Y;Height [cm]\n5;6;30\n", "z_mm is 300"),
        ("x,y,yaw\n5,6,90\n", "angle_deg is 90"),
        ("x,y,z\n5,6,0\n7,8,\n", None),
    ],
)
def test_a_list_that_asks_for_another_axis_is_refused(tmp_path, text, refused):
    (tmp_path / "p.csv").write_text(text)
    with pytest.raises(InputError, match=refused) if refused else nullcontext():
        assert len(plan_of(rig_of((100, 100)), points=tmp_path / "p.csv")) == 2


def test_a_plan_too_large_for_memory_is_refused_before_it_is_made():
    with pytest.raises(InputError, match="each of 32 tables, past the limit"):
        plan_of(rig_of(*[(1999, 1999)] * 32), step_mm=1)


@pytest.mark.parametrize("capture_s", [0.05, 2])
def test_the_duration_follows_a_slow_station(capture_s):
    campaign = CampaignFile(name="c", grid={"area_mm": [[0, 0], [150, 150]]})
    with memory_lab(small_rig(1, 16, capture_s=capture_s)) as (rig, _):
        speed = station_speed(rig)
    assert speed.exchange_s == pytest.approx(capture_s + 0.015, abs=0.005)
    pace = speed.exchange_s, speed.capture_s
    stepping_s = estimate(campaign, rig, make_plan(campaign, rig), 100, *pace).duration_s
    assert 961 * capture_s < stepping_s < other_mode_s(campaign, rig, *pace)


@pytest.mark.parametrize(("antennas", "step_mm", "captures"), [(16, 5, 1), (4, 5, 8), (1, 5, 8), (4, 50, 1)])
def test_the_duration_counts_a_small_array_s_further_captures(antennas, step_mm, captures):
    campaign = CampaignFile(name="c", grid={"step_mm": step_mm, "area_mm": [[0, 0], [150, 150]]})
    plan = make_plan(campaign, rig := small_rig(1, antennas))
    assert stop_times_s(campaign, rig, plan, 2) - stop_times_s(campaign, rig, plan, 1) == pytest.approx(
        captures
    )


def test_a_station_that_is_off_is_said_to_be_assumed():
    with memory_lab(small_rig(1, 1)) as (rig, _):
        assert "ASSUMED" not in str(station_speed(rig))
        absent = rig.model_copy(update={"station": rig.station.model_copy(update={"driver": "absent"})})
        assert "ASSUMED" in str(station_speed(absent))
        assert station_speed(absent, 2).capture_s == 2


@pytest.mark.filterwarnings("error")  # matplotlib warns of each letter that it draws as a box
def test_the_picture_takes_names_in_any_script(tmp_path):
    rig = rig_of((100, 100), (100, 100), (100, 100))
    names = ("stół $1", "стол", "桌子\U0010fffd")
    tables = [table.model_copy(update={"name": name}) for table, name in zip(rig.tables, names, strict=True)]
    rig, campaign = rig.model_copy(update={"tables": tables}), CampaignFile(name="测量")
    draw_plan(campaign, rig, make_plan(campaign, rig), tmp_path / "plan.png")
    assert families_for("stół") == ["DejaVu Sans"] and families_for(names[2]) is None


@given(st.integers(100, 1250), st.integers(100, 1250), st.sampled_from([12, 20, 40]), st.booleans())
def test_long_flown_rows_are_checked_at_the_home_side_alone(width_mm, depth_mm, step_mm, mapped):
    grid = {"step_mm": step_mm} | ({"until_db": -25} if mapped else {})
    plan = make_plan(CampaignFile(name="c", grid=grid, motion={"mode": "fly"}), rig_of((width_mm, depth_mm)))
    assert plan.paired == (min(width_mm, depth_mm) // step_mm * step_mm >= 500)
    assert plan.leg_ends[-1] == len(plan) and np.diff(plan.leg_ends, prepend=0).min() > 0
    if plan.paired:
        assert (plan.targets_mm[choose_references(plan), 0, 0] < width_mm / 2).all()
        assert len(choose_references(plan)) >= 4
        assert np.sum(plan.targets_mm[plan.leg_ends[:-1] - 1, 0, 0] > 0) <= mapped
