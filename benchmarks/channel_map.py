"""The channel map: a campaign with until_db on the twin (simulated), and a lap of Wi-Fi (measured)

The campaign runs on the simulated clock, with every check, and with the USB latency and clock drift of the
flying benchmark. The recorder's own work, the audit and the map's test take no time on that clock, so the
test's processor time is given too. The Wi-Fi laps are read from CSIRIG_REFERENCE_DATA, if that is set.
"""

import argparse
import os
import time
from pathlib import Path
from unittest import mock

from harness import benchmark, figure, run_command

import numpy as np
from campaigns import label_errors_mm
from flying import show_log
from simulated_runs import quick_lab
from true_channel import decibels, errors, lab_truth

from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.campaign.refinement import Refinement
from csirig.acquisition.planning.campaign_file import CampaignFile
from csirig.acquisition.planning.estimate import estimate
from csirig.acquisition.planning.plan import make_plan
from csirig.acquisition.rig_file import load_rig
from csirig.acquisition.twin_rig import with_twin
from csirig.labelling import open_dataset
from csirig.labelling.channel_map.channel_map import ChannelMap, mean_db
from csirig.labelling.curation.judgement import judge
from csirig.labelling.places import tree_of

RADIOS = {"locked": {}, "unsynchronised": {"synchronised": False}, "traced": {"room": "traced"}}


def campaign(name, rig, side_mm, points, out):
    grid = {"step_mm": 5, "area_mm": ((0, 0), (side_mm, side_mm)), "until_db": -25}
    planned = CampaignFile(name=name, grid=grid, motion={"mode": "fly"}, validation={"model": "none"})
    grow, tests_s = Refinement.grow, []

    def timed(refinement):
        began_s, more = time.process_time(), grow(refinement)
        tests_s.append(time.process_time() - began_s)
        return more

    with quick_lab(rig) as (wired, lab), mock.patch.object(Refinement, "grow", timed):
        print(run_campaign(planned, wired, out).message)
        whole_s, truth = lab.clock.elapsed_s, lab.truth()
        places_mm = np.random.default_rng(0).uniform(0, side_mm, (points, 2))
        points_mm, with_gains = lab_truth(lab, places_mm)
        never_drifting = lab_truth(lab, places_mm, gains_drift=False)[1]
    events = show_log(out)
    with open_dataset(out) as data:
        began_s, found = time.process_time(), ChannelMap(data).at(points_mm)
        map_s, timing_of = (
            time.process_time() - began_s,
            None if rig.twin.synchronised else data.setup.radio(),
        )
        start_s, samples = (data.time_ns.min() - events[0]["time_ns"]) / 1e9, len(data)
    figure(f"{name}: rig time", whole_s / 60, "min")
    figure(
        "  as `csirig plan` estimates it",
        estimate(planned, rig, make_plan(planned, rig)).duration_s / 60,
        "min",
    )
    figure("  before the first sample", start_s, "s")
    figure("  processor time for the map's tests", sum(tests_s), "s")
    figure("  samples, of the full grid's", 100 * samples / len(rig.tables) / (side_mm / 5 + 1) ** 2, "%")
    figure("  largest label error", label_errors_mm(out, truth).max(), "mm")
    tested_db = [test.error_db for test in judge(out).inputs.map_target.rounds[-1].values()]
    figure("  the map's error: in the campaign's test", mean_db(np.array(tested_db)), "dB")
    figure("    as it expects at random places", mean_db(found.error_db), "dB")
    figure(
        "    from the truth, with the run's antenna gains",
        decibels(errors(found.csi, with_gains, timing_of)),
        "dB",
    )
    figure(
        "    from that of a radio that never drifts",
        decibels(errors(found.csi, never_drifting, timing_of)),
        "dB",
    )
    figure(f"  processor time for those {len(points_mm):,} places", map_s, "s")


def measured_lap(source, every, work):
    lap = np.load(source / "los-a-test.npz")
    points_mm, measured = (lap[name][lap["arc"] % every == 0] for name in ("position_mm", "csi"))
    np.save(work / "points.npy", points_mm)
    run_command("import", source / "los-a-train.npz", work / "wsr")
    files = "--out", work / "csi.npy", "--error-out", work / "error.npy"
    cost = run_command("interpolate", work / "wsr", work / "points.npy", *files)
    with open_dataset(work / "wsr") as data:
        nearest, radio = data.csi[tree_of(data.positions_mm).query(points_mm)[1]], data.setup.radio()
    told = ~np.isnan(expected_db := np.load(work / "error.npy"))
    figure(f"measured Wi-Fi: of {len(told):,} held-out samples, NaN at", (~told).sum())
    for title, csi in ("the map", np.load(work / "csi.npy")), ("the nearest sample", nearest):
        shares = errors(csi[told], measured[told], radio)
        figure(f"  {title}: mean error", decibels(shares), "dB")
        figure("    median", decibels(np.median(shares)), "dB")
    figure("  the map's expected error", mean_db(expected_db[told]), "dB")
    figure("  processor time", cost.cpu_s, "s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--radios", nargs="*", choices=RADIOS, help="all; `traced` needs the sionna extra")
    parser.add_argument("--side-mm", type=int, default=1250)
    parser.add_argument("--keep", type=Path, help="a folder for the campaigns, to train a model on")
    with benchmark(__doc__, parser) as arguments:
        quick, every_radio = arguments.quick, ["locked"] if arguments.quick else RADIOS
        for radio in every_radio if arguments.radios is None else arguments.radios:
            keys = {"clock_drift_ppm": 50, "table": {"usb_jitter_s": 0.016}, **RADIOS[radio]}
            rig = with_twin(load_rig("twin-lab-los"), **keys)
            out = (arguments.keep or arguments.work) / radio
            campaign(radio, rig, 135 if quick else arguments.side_mm, 10 if quick else 150, out)
        if not arguments.radios and (reference := os.environ.get("CSIRIG_REFERENCE_DATA")):
            measured_lap(Path(reference, "data/wsr"), 10 if quick else 1, arguments.work)
