import math

import numpy as np
import pytest
from campaigns import small_campaign, write_settings
from memory_lab import memory_lab, small_rig
from twin_data import twin_rig

from csirig.acquisition.bringup.pilot import procedure as pilot
from csirig.acquisition.bringup.pilot.ringing_fit import fit_ringing
from csirig.acquisition.planning.campaign_file import CampaignFile, load_campaign
from csirig.acquisition.rig_file import load_rig
from csirig.common.errors import InputError
from csirig.rig.twin.truth import read_truth

TURNS = {"travel_deg": 350, "arm_mm": 100}


def readings(sway, watched_s, count=10_000):
    """As noisy as the gauge is on the twin."""
    rng = np.random.default_rng(0)
    times_s = rng.uniform(0, watched_s, count)
    return times_s, sway(times_s) + rng.normal(0, 0.05, count), 0.02, watched_s


def ringing(amplitude_mm, frequency_hz, decay):
    return lambda time_s: (
        amplitude_mm * np.exp(-decay * time_s) * np.cos(2 * np.pi * frequency_hz * time_s + 1)
    )


@pytest.mark.parametrize(
    ("amplitude_mm", "frequency_hz", "decay", "watched_s"),
    [(0.07, 11, 14, 0.5), (0.3, 30, 20, 0.5), (0.9, 6, 3.8, 2), (0.1, 11, 14, 2), (2, 2, 2, 5)],
)
def test_settling_is_when_the_envelope_meets_the_tolerance(amplitude_mm, frequency_hz, decay, watched_s):
    found = fit_ringing(*readings(ringing(amplitude_mm, frequency_hz, decay), watched_s))
    assert found.settle_s == pytest.approx(math.log(amplitude_mm / 0.02) / decay, rel=0.15)
    assert found.frequency_hz == pytest.approx(frequency_hz, rel=0.05)


def test_noise_is_no_sway_and_sway_that_lasts_is_no_settling():
    assert fit_ringing(*readings(np.zeros_like, 0.5)).settle_s == 0
    assert fit_ringing(*readings(ringing(0.5, 5, 1), 1)).settle_s == math.inf


def test_few_readings_say_how_long_a_sway_could_hide_in_them():
    missed = fit_ringing(*readings(ringing(0.07, 11, 14), 0.5, count=40))
    assert missed.frequency_hz is None and missed.hidden_s > math.log(0.07 / 0.02) / 14
    assert fit_ringing(*readings(np.zeros_like, 0.5)).hidden_s < 0.01


def test_a_carriage_that_creeps_to_rest():
    found = fit_ringing(*readings(lambda time_s: 0.4 * np.exp(-20 * time_s), 0.5))
    assert found.settle_s == pytest.approx(0.15, rel=0.2)


def test_the_pilot_finds_backlash_and_writes_the_settings(tmp_path):
    keep_out = [{"area_mm": [[30, 20], [70, 50]]}]
    campaign = load_campaign(
        write_settings(tmp_path / "campaign.toml", small_campaign(grid={"keep_out": keep_out}))
    )
    # What the rig file believes must not hide the truth.
    simulated = twin_rig(
        2, truth={"t2": {"backlash_mm": 0.4}}, table_keys={"backlash_mm": 0.2}, truth_log=tmp_path / "truth"
    )
    rig = load_rig(write_settings(tmp_path / "rig.toml", simulated))
    result = pilot.run_pilot(campaign, rig, seconds=2, tolerance_mm=0.05)
    tight, loose = result.tables
    assert (tight.backlash_mm < 0.1, tight.one_sided, loose.one_sided) == (True, False, True)
    assert loose.backlash_mm == pytest.approx(0.4, rel=0.2)
    assert 0 < tight.repeatability_mm < 0.15
    assert result.duration_s > 0.2 * result.stops
    assert "approach from one side" in pilot.describe(result)
    visited_mm = read_truth(tmp_path / "truth")["carriage_mm"]
    assert not ((visited_mm > (30, 20)) & (visited_mm < (70, 50))).all(-1).any()

    pilot.save(result, campaign, rig)
    assert load_rig(rig.path).tables[1].backlash_mm == loose.backlash_mm
    assert load_campaign(campaign.path).motion.settle_s == result.settle_s


@pytest.mark.parametrize(
    ("travel_mm", "keys", "truth", "backlash_mm"),
    [
        ((400,), {}, {"backlash_mm": 0.3}, {"x": 0.3}),
        ((300, 300, 300), {}, {"backlash_mm": (0, 0, 0.4)}, {"x": 0, "y": 0, "z": 0.4}),
        ((), TURNS, {"backlash_deg": 0.2}, {"angle": 0.35}),
        (
            (400, 400),
            TURNS,
            {"backlash_mm": (0, 0.2), "backlash_deg": 0.2},
            {"x": 0, "y": 0.2, "angle": 0.35},
        ),
        ((400,), {"travel_deg": 350}, {"backlash_mm": 0.3}, {"x": 0.3, "angle": None}),
    ],
)
def test_the_pilot_finds_the_backlash_of_each_axis(travel_mm, keys, truth, backlash_mm):
    with memory_lab(small_rig(1, 64, travel_mm=travel_mm, table=keys), table=truth) as (rig, lab):
        result = pilot.run_pilot(
            CampaignFile(name="test", grid={"step_mm": 20}), rig, seconds=20, tolerance_mm=0.05
        )
        assert not lab.misuses()
    print(pilot.describe(result))
    assert result.tables[0].backlash_by_axis_mm == pytest.approx(backlash_mm, abs=0.08)
    assert ("not measured" in pilot.describe(result)) == (None in backlash_mm.values())


@pytest.mark.parametrize(("name", "readable"), [("twin-sdr", False), ("twin-two-receivers", True)])
def test_what_a_small_radio_cannot_tell_stays_as_it_was(name, readable):
    campaign = CampaignFile(name="test", grid={"area_mm": [[0, 0], [40, 40]]}, motion={"settle_s": 0.15})
    with memory_lab(load_rig(name)) as (rig, _):
        rig = rig.model_copy(update={"tables": (rig.tables[0].model_copy(update={"backlash_mm": 0.07}),)})
        result = pilot.run_pilot(campaign, rig, seconds=0)
    assert (result.tables[0].readable, result.tables[0].backlash_mm, result.settle_s) == (
        readable,
        0.07,
        0.15,
    )
    assert "cannot tell" in pilot.describe(result) and result.duration_s > 0.15 * result.stops


def test_swapped_users_give_no_figures():
    rig = twin_rig(2, truth={"t1": {"user": 1}, "t2": {"user": 0}})
    with pytest.raises(InputError, match=r"tables\[0\].user: .* user 1, not 0"):
        pilot.run_pilot(small_campaign(), rig, seconds=0)
