"""Plans and routes on rails, gantries and turntables."""

import itertools
import math

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree

from csirig.acquisition.devices.keep_out import FreeArea
from csirig.acquisition.planning.advice import on_audit, on_flying, on_steps
from csirig.acquisition.planning.campaign_file import CampaignFile
from csirig.acquisition.planning.estimate import estimate, stop_times_s
from csirig.acquisition.planning.fly_lines import find_lines
from csirig.acquisition.planning.picture import draw_plan
from csirig.acquisition.planning.plan import choose_references, make_plan
from csirig.acquisition.planning.station_speed import station_speed
from csirig.acquisition.rig_file import RigFile, load_rig
from csirig.acquisition.stage import stages
from csirig.common.errors import InputError

RAIL, TABLE = {"travel_mm": [300]}, {"travel_mm": [100, 80]}
GANTRY = {"travel_mm": [100, 80, 60], "z_homes_at": "top"}
TURNTABLE = {"travel_deg": 350, "arm_mm": 100}
KINDS = RAIL, TABLE, GANTRY, TURNTABLE, RAIL | TURNTABLE, TABLE | TURNTABLE, GANTRY | TURNTABLE
CUBE = {"travel_mm": [300, 300, 300]}


def rig_of(*tables, **keys):
    tables = [{"name": f"t{n}", "user": n, "origin_mm": (0, 0, 0), **own} for n, own in enumerate(tables)]
    return RigFile(name="rig", station={"carrier_hz": 2.61e9}, tables=tables, twin={}, **keys)


def campaign_of(mode="step", **grid):
    return CampaignFile(name="c", grid=grid, motion={"mode": mode})


def visits(rig, table=0, mode="step", **grid):
    """In the table's own numbers."""
    plan = make_plan(campaign_of(mode, **grid), rig)
    return stages(rig)[table].own(plan.targets_mm[plan.wanted[:, table], table])


@pytest.mark.parametrize("seed", range(30))
def test_every_point_of_any_mix_of_tables_comes_as_often_as_asked(seed):
    rng = np.random.default_rng(seed)
    rig = rig_of(*rng.choice(KINDS, rng.integers(1, 4)))
    linear = max(len(table.travel_mm) for table in rig.tables)
    steps, repeats = [*rng.choice([7.5, 20, 25, 70], 3).tolist(), 50], int(rng.integers(1, 4))
    grid = {"step_mm": steps[:linear] or 5, "order": rng.choice(["serpentine", "coarse-to-fine"]).item()}
    grid |= {"step_deg": 50} if any(table.travel_deg for table in rig.tables) else {}
    plan = make_plan(campaign_of(rng.choice(["step", "fly"]).item(), repeats=repeats, **grid), rig)
    for table, stage in enumerate(stages(rig)):
        spans = zip(stage.entry.travel, stage.axes, strict=True)
        wanted = itertools.product(*(np.arange(0, most + 1e-9, steps[axis]) for most, axis in spans))
        visited = stage.own(plan.targets_mm[plan.wanted[:, table], table]).tolist()
        assert sorted(map(tuple, visited)) == sorted(list(wanted) * repeats)
        assert plan.floors[table].allows(plan.targets_mm[:, table]).all()  # so no lacking axis moves
    assert plan.leg_ends[-1] == len(plan) and 0 < plan.coarse_stops <= len(plan)
    assert 0 < np.diff(plan.leg_ends, prepend=0).min() <= np.diff(plan.leg_ends, prepend=0).max() <= 400
    assert set(choose_references(plan)) <= set(plan.leg_ends - 1)


@pytest.mark.parametrize(
    ("grid", "digest"),
    [
        ({}, "089c58ce61acb87b"),
        ({"order": "serpentine", "step_mm": 7}, "ec938959414d1542"),
        ({"until_db": -20}, "be1e8ca6d65809fe"),
        ({"area_mm": [[30, 0], [30, 200]]}, "a9d6d29e40d6b0a5"),
    ],
)
def test_plans_of_two_axes_keep_the_digests_and_keys_that_datasets_hold(grid, digest):
    campaign = campaign_of(**grid)
    assert (
        make_plan(campaign, rig_of({"travel_mm": [400, 300]}, {"travel_mm": [200, 350]})).digest() == digest
    )
    keys = {"step_mm", "area_mm", "table_areas_mm", "order", "keep_out"}
    assert set(campaign.grid.identity()) == keys | set(grid)
    assert campaign_of(repeats=2).grid.identity()["repeats"] == 2


def test_a_volume_is_covered_evenly_at_any_moment_for_little_more_time():
    rig, campaign = rig_of(CUBE), campaign_of(step_mm=10)
    plan, serpentine = make_plan(campaign, rig), make_plan(campaign_of(step_mm=10, order="serpentine"), rig)
    assert np.abs(np.diff(serpentine.targets_mm, axis=0)).sum((1, 2)).max() == 10
    assert stop_times_s(campaign, rig, plan).sum() < 1.15 * stop_times_s(campaign, rig, serpentine).sum()
    points_mm = plan.targets_mm[:, 0]
    for share, gap_mm in ((0.05, 18), (0.3, 15), (0.55, 10)):
        assert KDTree(points_mm[: int(share * len(plan))]).query(points_mm)[0].max() <= gap_mm


@pytest.mark.parametrize("table", [RAIL, TURNTABLE])
def test_one_axis_has_references_all_along(table):
    plan = make_plan(campaign_of(), rig_of(table))
    assert len(np.unique(plan.targets_mm[choose_references(plan)], axis=0)) >= 3


def test_planes_angles_and_repeats():
    planes = visits(rig_of(GANTRY), step_mm=[50, 40], z_mm=[55, 0, 12.5], area_mm=[[0, 0], [50, 80]])
    assert sorted(map(tuple, planes)) == list(itertools.product([0, 50], [0, 40, 80], [0, 12.5, 55]))
    assert sorted(visits(rig_of(TURNTABLE), range_deg=[10, 100], step_deg=40).flat) == [10, 50, 90]
    assert sorted(visits(rig_of({"travel_deg": 720}), step_deg=90).flat) == [0, 90, 180, 270]
    line = visits(rig_of(RAIL), area_mm=[10, 20], order="serpentine", repeats=2)
    assert list(line.flat) == [10, 10, 15, 15, 20, 20]


@pytest.mark.parametrize("seed", range(5))
def test_the_last_angle_is_never_past_the_travel(seed):
    for arm_mm, travel_deg in np.random.default_rng(seed).uniform(30, 350, (20, 2)).round(1).tolist():
        rig = rig_of({"travel_deg": travel_deg, "arm_mm": arm_mm})
        assert travel_deg - 1e-5 < visits(rig, step_deg=travel_deg / 7).max() <= travel_deg


@pytest.mark.parametrize(("table", "rows"), [(RAIL, 2), (GANTRY, 2 * 17 * 13), (RAIL | TURNTABLE, 2 * 71)])
def test_every_row_can_be_flown_in_each_plane_and_repeat(table, rows):
    plan = make_plan(campaign_of("fly", repeats=2), rig_of(table))
    lines = find_lines(plan, np.arange(len(plan)), [0], 5, 50)
    assert len(lines) == rows and sum(map(len, lines)) == len(plan)
    assert not any(np.ptp(plan.targets_mm[line, 0, 1:], axis=0).any() for line in lines)


def test_until_db_grows_along_a_rail_and_in_one_plane():
    rail = make_plan(campaign_of(until_db=-20), rig_of(RAIL))
    assert 0.3 * 115 < np.diff(np.sort(rail.targets_mm[: rail.coarse_stops, 0, 0])).max() <= 0.4 * 115
    assert set(range(0, 301, 5)) <= set(rail.growth.whole.targets_mm[:, 0, 0])
    plane = make_plan(campaign_of(until_db=-20, z_mm=20), rig_of(GANTRY)).growth.whole.targets_mm
    flat = make_plan(campaign_of(until_db=-20), rig_of(TABLE)).growth.whole.targets_mm
    assert np.array_equal(plane[..., :2], flat) and (plane[..., 2] == 20).all()


@pytest.mark.parametrize(
    ("tables", "grid", "message"),
    [
        ([RAIL], {"area_mm": [[0, 0], [9, 9]]}, r"t0's axes \(x\); write \[\[x_min\], \[x_max\]\]"),
        ([GANTRY], {"area_mm": [[0, 0], [9, 9]]}, "z_max.*or list z_mm"),
        ([GANTRY], {"area_mm": [[0, 0, 0], [9, 9, 9]], "z_mm": [5]}, "z_mm gives the heights"),
        ([TABLE, RAIL], {"area_mm": [[0, 0], [9, 9]]}, "t1's axes.*table_areas_mm"),
        ([GANTRY], {"area_mm": [[0, 0, 0], [9, 9, 61]]}, "past table t0's travel of 100 x 80 x 60"),
        ([GANTRY], {"z_mm": [0, 900]}, "z_mm: is past.*not from the floor"),
        ([GANTRY], {"step_mm": [5, 5]}, "2 numbers for 3"),
        ([TABLE], {"z_mm": [5]}, "no table of this rig has a z axis"),
        ([TABLE], {"step_deg": 5}, "no table of this rig has a turntable"),
        ([TURNTABLE], {"area_mm": [0, 90]}, "range_deg"),
        ([TURNTABLE], {"range_deg": [0, 360]}, "wind its cable"),
        ([TURNTABLE], {"range_deg": [-90, 90]}, "wind its cable"),
        ([TURNTABLE], {"keep_out": [{"area_mm": [5, 9]}]}, "shorten its travel_deg"),
        ([TABLE], {"keep_out": [{"area_mm": [[5, 5, 5], [9, 9, 9]]}]}, "does not fit travel_mm"),
        ([RAIL], {"keep_out": [{"area_mm": [100, 120]}]}, "no way"),
        ([RAIL | TURNTABLE], {"keep_out": [{"area_mm": [90, 300]}]}, "arm's 100 mm"),
        ([CUBE], {"step_mm": 1}, "past the limit"),
        ([CUBE], {"repeats": 20}, "with the repeats, past the limit"),
        ([GANTRY], {"until_db": -20}, "a line or one plane"),
        ([TURNTABLE], {"until_db": -20}, "a line or one plane"),
        ([RAIL, TABLE], {"until_db": -20}, "of one kind"),
    ],
)
def test_a_plan_that_does_not_suit_the_axes_is_refused(tables, grid, message):
    with pytest.raises(InputError, match=message):
        make_plan(campaign_of(**grid), rig_of(*tables))


def test_a_list_gives_each_table_its_own_axes(tmp_path):
    (path := tmp_path / "p.csv").write_text(
        "Points\ntable;X;Y;Height [cm];Angle (deg)\nt0;1;2;3;\nt1;;;;90\nt2;250;0;;350\nt1;;;;45\n"
    )
    rig = rig_of(GANTRY, TURNTABLE, RAIL | TURNTABLE)
    found = [visits(rig, table, points=path, repeats=2).tolist() for table in range(3)]
    assert found == [[[1, 2, 30]] * 2, [[90], [90], [45], [45]], [[250, 350]] * 2]


@pytest.mark.parametrize(
    ("table", "text", "message"),
    [
        (GANTRY, "x,y\n1,2\n", "names the columns x_mm, y_mm, z_mm"),
        (GANTRY, "x,y,z\n1,2,3\n1,2,\n", "line 3: z_mm has no value"),
        (RAIL, "x,y\n1,0\n2,5\n", "line 3: y_mm is 5, but table t0 moves only in x"),
        (TURNTABLE, "angle_deg\n10\n351\n", "line 3: 351 degrees is past"),
        (TURNTABLE, "angle (rad)\n1\n", "names the columns angle_deg"),
    ],
)
def test_a_list_that_does_not_suit_the_axes_is_refused(tmp_path, table, text, message):
    (tmp_path / "p.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        visits(rig_of(table), points=tmp_path / "p.csv")


def random_zones(rng):
    """Walls, floors and blocks in a box of 40 mm, on a lattice of 4 mm, so that each gap is wide enough."""
    lows = rng.integers(0, 10, (rng.integers(1, 7), 3))
    highs = lows + rng.choice([1, 2, 10], lows.shape)
    return [(4.0 * low, 4.0 * high) for low, high in zip(lows, highs, strict=True) if low.any()]


@pytest.mark.parametrize("seed", range(25))
def test_a_gantry_finds_a_way_whenever_there_is_one_and_keeps_its_distance(seed):
    rng = np.random.default_rng(seed)
    area = FreeArea((40, 40, 40), zones := random_zones(rng))
    wider = FreeArea((40, 40, 40), [(low - 0.99, high + 0.99) for low, high in zones])
    centres_mm = np.moveaxis(np.indices((10, 10, 10)), 0, -1) * 4.0 + 2
    rooms = ndimage.label(area.allows(centres_mm))[0]
    for first, last in rng.choice(np.argwhere(rooms), (6, 2)):
        start, end = tuple(centres_mm[*first]), tuple(centres_mm[*last])
        if rooms[*first] != rooms[*last]:
            with pytest.raises(InputError, match="no way"):
                area.route(start, end)
            continue
        way = np.array([start, *area.route(start, end)])
        assert tuple(way[-1]) == end and wider.allows(np.linspace(way[:-1], way[1:], 200).round(9)).all()


def test_a_gantry_goes_over_a_low_wall_and_round_a_pillar():
    wall = FreeArea((300, 300, 300, 350), [((100, 0, 200), (120, 300, 300))])
    way = [(50, 50, 250, 0), *wall.route((50, 50, 250, 0), (170, 50, 250, 90))]
    assert min(place[2] for place in way) == 199 and {place[1] for place in way} == {50}
    pillar = FreeArea((300, 300, 300), [((100, 40), (120, 70))])
    way = [(50, 50, 150), *pillar.route((50, 50, 150), (170, 50, 150))]
    assert {place[2] for place in way} == {150} and sum(map(math.dist, way, way[1:])) < 135


def test_a_gantry_finds_a_window_that_four_zones_leave():
    sides = [((0, 0), (40, 100)), ((60, 0), (100, 100)), ((0, 0), (100, 40)), ((0, 60), (100, 100))]
    area = FreeArea((100, 100, 100), [((45, *low), (55, *high)) for low, high in sides])
    assert area.reaches((100, 0, 100))


@pytest.mark.parametrize("seed", range(25))
def test_homing_is_called_clear_exactly_if_it_is_so_with_z_first(seed):
    rng = np.random.default_rng(seed)
    area = FreeArea((40, 40, 40), random_zones(rng))
    for x, y, z in rng.integers(0, 20, (20, 3)) * 2.0:
        up = [(x, y, height) for height in np.arange(z + 1)]
        across = list(itertools.product(np.arange(0, x + 1, 2), np.arange(0, y + 1, 2), [0]))
        assert area.blocks_homing((x, y, z)) == (not area.allows(np.array(up + across)).all())


def test_a_zone_keeps_out_the_furthest_antenna_on_a_turntable():
    table = {"travel_mm": [600], "travel_deg": 350, "arm_mm": 50, "keep_out": [{"area_mm": [500, 600]}]}
    far = {"name": "far", "user": 1, "on": "t0", "offset_mm": (0, 120, 0)}
    assert visits(rig_of(table), step_deg=90)[:, 0].max() == 445
    assert visits(rig_of(table, users=[far]), step_deg=90)[:, 0].max() == 375


def test_the_estimate_follows_each_axis_s_own_speed():
    turning = rig_of(TURNTABLE | {"speed_deg_s": 2, "acceleration_deg_s2": 1e6})
    lifting = rig_of(GANTRY | {"z_speed_mm_s": 2, "acceleration_mm_s2": 1e6})
    for rig, grid in (turning, {}), (lifting, {"area_mm": [[0, 0, 0], [0, 0, 60]]}):
        campaign = campaign_of(order="serpentine", **grid)
        assert stop_times_s(campaign, rig, make_plan(campaign, rig), 0)[1:] == pytest.approx(2.6, abs=1e-3)


def advice(rig, mode="step", **grid):
    plan = make_plan(campaign := campaign_of(mode, **grid), rig)
    flying = on_flying(campaign, rig, plan, station_speed(rig), estimate(campaign, rig, plan).duration_s)
    return flying, on_steps(campaign, rig, plan), on_audit(campaign, rig, plan)


def test_flying_is_offered_only_to_a_rig_that_can_fly():
    assert "would save" in advice(rig_of(GANTRY))[0].text
    for rig, cause in (load_rig("twin-esp32"), "state its capture_ns"), (rig_of(TURNTABLE), "only turns"):
        flying = advice(rig, step_mm=50)[0]
        assert cause in flying.text and flying.flying_s is None
        with pytest.raises(InputError, match=cause):
            advice(rig, "fly", step_mm=50)


def test_steps_are_held_against_the_wavelength():
    assert "COARSE" not in advice(rig_of(GANTRY), step_mm=20)[1]
    assert "TOO COARSE in z to" in advice(rig_of(GANTRY), step_mm=[20, 20, 60])[1]
    _, steps, audit = advice(rig_of(TURNTABLE), step_deg=45)
    assert "0.68 round the arc" in steps and "78.54 mm is too coarse" in audit


@pytest.mark.filterwarnings("error")
def test_the_picture_takes_every_kind_of_table(tmp_path):
    gantry = GANTRY | {"keep_out": [{"area_mm": [[40, 30], [60, 50]]}]}
    rig, campaign = rig_of(gantry, TURNTABLE, RAIL | TURNTABLE), campaign_of()
    draw_plan(campaign, rig, make_plan(campaign, rig), tmp_path / "plan.png")
    assert (tmp_path / "plan.png").stat().st_size > 10_000
