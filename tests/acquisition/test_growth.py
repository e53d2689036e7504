"""The plan of a campaign with `until_db`, and how its test is judged."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from memory_lab import small_rig
from pydantic import ValidationError
from store_data import make_samples, make_setup

from csirig.acquisition.planning.campaign_file import CampaignFile
from csirig.acquisition.planning.estimate import estimate
from csirig.acquisition.planning.growth import NO_TEST, ROUNDS, is_asked
from csirig.acquisition.planning.plan import choose_references, make_plan
from csirig.acquisition.rig_file import load_rig
from csirig.common.errors import InputError
from csirig.labelling.curation.judgement import judge
from csirig.labelling.curation.map_target import MAP_FACT, MapTarget, TableTest
from csirig.labelling.records import State
from csirig.labelling.store.writer import Store

WAVELENGTH_MM = 114.9


def campaign(mode="fly", **grid):
    return CampaignFile(name="map", grid={"until_db": -25, **grid}, motion={"mode": mode})


def test_the_papers_tables_begin_with_under_a_sixth_of_the_grid_and_a_quarter_of_an_hour():
    rig, given_campaign = load_rig("twin-lab-los"), campaign()
    plan = make_plan(given_campaign, rig)
    assert len(plan) < 251**2 / 6 and estimate(given_campaign, rig, plan).duration_s < 900
    assert choose_references(plan.growth.whole) == choose_references(plan)
    assert plan.digest() == make_plan(campaign(until_db=-30), rig).digest()


@given(st.integers(20, 400), st.integers(0, 400), st.integers(0, 400), st.sampled_from([5, 12, 20]))
def test_every_table_gets_close_rows_to_its_edge_and_fresh_tests(width_mm, height_mm, other_mm, step_mm):
    areas_mm = {"t1": ((0, 0), (width_mm, height_mm)), "t2": ((0, 0), (100, other_mm))}
    plan = make_plan(campaign(table_areas_mm=areas_mm, step_mm=step_mm), small_rig())
    whole, role = plan.growth.whole, plan.growth.role
    asked = is_asked(role, np.zeros(role["band"].max() + 1), 1)
    assert asked[: len(plan)].all() and not asked[len(plan) :].any()
    assert plan.leg_ends[-1] == len(plan) and whole.leg_ends[-1] == len(whole)
    for table, (_, far_mm) in enumerate(areas_mm.values()):
        places_mm, wanted, in_row = (
            whole.targets_mm[:, table],
            whole.wanted[:, table],
            role["test"] == NO_TEST,
        )
        assert (places_mm >= 0).all() and (places_mm <= far_mm).all()
        rows_mm = np.unique(places_mm[wanted & asked & in_row, 1])
        assert rows_mm[0] == 0 and rows_mm[-1] > far_mm[1] - step_mm
        assert (np.diff(rows_mm) <= 0.4 * WAVELENGTH_MM).all()
        assert len(np.unique(places_mm[wanted & in_row], axis=0)) == (wanted & in_row).sum()
        assert np.bincount(role["test"][wanted & ~in_row], minlength=ROUNDS).min() >= 23


def test_halving_a_band_asks_for_rows_in_it_alone():
    growth = make_plan(campaign(area_mm=((0, 0), (100, 120))), small_rig(1)).growth
    before, after = (is_asked(growth.role, np.array(halvings), 1) for halvings in ([0, 0, 0], [0, 2, 0]))
    assert np.unique(growth.whole.targets_mm[after & ~before, 0, 1]).tolist() == [50, 60, 70]


def test_no_point_lies_in_a_keep_out_zone():
    zone = {"area_mm": ((80, 80), (160, 160))}
    growth = make_plan(campaign(area_mm=((0, 0), (240, 240)), keep_out=[zone]), small_rig(1)).growth
    assert len(growth.role) == len(growth.whole)
    assert not (np.abs(growth.whole.targets_mm - 120) < 40).all(2).any()


def test_what_cannot_be_mapped_is_refused():
    for grid in {"until_db": 25}, {"until_db": float("nan")}, {"order": "serpentine"}, {"points": "a.csv"}:
        with pytest.raises(ValidationError, match="until_db"):
            campaign(**grid)
    with pytest.raises(InputError, match="must be 45 or less"):
        make_plan(campaign(step_mm=50), small_rig())
    with pytest.raises(InputError, match="cover a diagonal"):
        make_plan(campaign(keep_out=[{"area_mm": ((20, 20), (390, 390))}]), small_rig())
    with pytest.raises(InputError, match="rows along x"):
        make_plan(campaign(area_mm=((0, 0), (0, 300))), small_rig())


def test_a_dataset_is_complete_only_with_a_passed_test_of_its_present_samples(tmp_path):
    setup = make_setup(tables=1, points=4)
    with Store.open(tmp_path, setup) as store:
        last_id = int(store.append(make_samples(setup, range(4)), State.CONFIRMED).max())
        good = TableTest(24, -28, -27, -33, [-28], last_id)

        def judged(test=None, planned=4, **more):
            target = MapTarget(-25, [planned], [0], [{"t1": test} if test else {}], **more)
            store.set_fact(MAP_FACT, target.as_fact())
            store.flush()
            return judge(tmp_path)

        assert judged(good).complete and "off by -28.0 dB" in judged(good).line
        assert "slow drift" not in judged(replace(good, with_slow_drift_db=-28)).line
        assert "by -24.5 dB with the radio's slow" in judged(replace(good, with_slow_drift_db=-24.5)).line
        assert "24 samples that it had not seen" in dict(judged(good).rows())["Channel map"]
        assert "not yet tested" in judged().line and not judged().complete
        assert not judged(replace(good, last_sample_id=last_id - 1)).complete
        assert not judged(replace(good, at_most_db=-24.9)).complete
        assert judged(good, planned=6).counts.missing == 2
        missed = judged(replace(good, at_most_db=-20), out_of_reach="The room drifts.")
        assert missed.verdict == "incomplete" and "out of reach (The room drifts)" in missed.line
        assert "raise grid.until_db" in missed.next_steps[0]
