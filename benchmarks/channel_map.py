"""The channel map: a campaign with until_db on the twin (simulated), and a lap of Wi-Fi (measured)

The campaign runs on the simulated clock, with every check, and with the USB latency and clock drift of the
flying benchmark. The recorder's own work, the audit and the map's test take no time on that clock, so
the processor time of the last two is given. The Wi-Fi laps are read from CSIRIG_REFERENCE_DATA, if it is set.

In real time: `csirig run paper-map --rig twin-lab-los --out X`, and then this with `--dataset X`.
"""

import argparse
import os
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from harness import benchmark, figure, run_command

import numpy as np
from campaigns import label_errors_mm
from flying import show_log
from memory_lab import memory_lab
from simulated_runs import quick_lab
from true_channel import decibels, errors, lab_captures, lab_truth

from csirig.acquisition.campaign.live_checks import LiveChecks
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
from csirig.labelling.store.metadata import Metadata
from csirig.models.model import load_model

RADIOS = {"locked": {}, "unsynchronised": {"synchronised": False}, "traced": {"room": "traced"}}


def campaign(name, rig, side_mm, out):
    grid = {"step_mm": 5, "area_mm": ((0, 0), (side_mm, side_mm)), "until_db": -25}
    planned = CampaignFile(name=name, grid=grid, motion={"mode": "fly"}, validation={"model": "none"})
    print(f"\n{name}:")
    with quick_lab(rig) as (wired, lab), timed(Refinement, "grow") as tests_s:
        with timed(LiveChecks, "final_audit") as audits_s:
            run_campaign(planned, wired, out)
        figure("  largest label error", label_errors_mm(out, lab.truth()).max(), "mm")
    figure("  processor time for the audits at the rounds' ends", sum(audits_s), "s")
    figure("    and for the map's tests", sum(tests_s), "s")
    estimate_s = estimate(planned, rig, make_plan(planned, rig)).duration_s
    figure("  rig time that `csirig plan` estimates", estimate_s / 60, "min")


@contextmanager
def timed(owner, name):
    """Gives the processor time of each call of that method."""
    method, spent_s = getattr(owner, name), []

    def call(self):
        began_s, result = time.process_time(), method(self)
        spent_s.append(time.process_time() - began_s)
        return result

    with mock.patch.object(owner, name, call):
        yield spent_s


def score(out, points, model):
    """Of one run on twin-lab-los. A twin with the same settings has the same room and the same drift."""
    events = show_log(out)
    with Metadata(out) as metadata:
        (run,) = metadata.provenance()
    rig = with_twin(load_rig("twin-lab-los"), **run["station"]["twin"])
    low_mm, high_mm = np.array(run["campaign"]["grid"]["area_mm"])
    places_mm = np.random.default_rng(0).uniform(low_mm, high_mm, (points, 2))
    with open_dataset(out) as data, memory_lab(rig) as (_, lab):
        times_s = (np.sort(data.time_ns) - events[0]["time_ns"]) / 1e9
        full_grid = len(rig.tables) * np.prod((high_mm - low_mm) / run["campaign"]["grid"]["step_mm"] + 1)
        print(f"  {events[-1]['message']}")
        figure("  rig time", (events[-1]["time_ns"] - events[0]["time_ns"]) / 60e9, "min")
        figure("  before the first sample", times_s[0], "s")
        figure("  after the last", (events[-1]["time_ns"] - data.time_ns.max()) / 1e9, "s")
        figure("  samples, of the full grid's", 100 * len(data) / full_grid, "%")
        tested_db = [test.error_db for test in judge(out).inputs.map_target.rounds[-1].values()]
        figure("  the map's error: in the campaign's test", mean_db(np.array(tested_db)), "dB")
        points_mm, never_drifting = lab_truth(lab, places_mm, None)
        began_s, found = time.process_time(), ChannelMap(data).at(points_mm)
        map_s, timing_of = (
            time.process_time() - began_s,
            None if rig.twin.synchronised else data.setup.radio(),
        )
        stated, drift = (10 ** (each / 10) for each in (found.error_db, found.slow_drift_db))
        during_s = times_s[:: len(times_s) // 50 + 1]
        during, after = (lab_truth(lab, places_mm, s)[1] for s in (during_s, [times_s[-1] + np.ptp(times_s)]))
        for title, shares in (
            ("stated, at random places", stated),
            ("from the truth of a radio that never drifts", errors(found.csi, never_drifting, timing_of)),
            ("from the truth when as much time has passed again", errors(found.csi, after, timing_of)),
            ("stated, less the slow drift", stated - drift),
            ("from the truth with the run's own antenna gains", errors(found.csi, during, timing_of)),
        ):
            figure(f"    {title}", decibels(shares), "dB")
        figure(f"  processor time for those {len(points_mm):,} places", map_s, "s")
        if model:
            figure(
                "  default model: processor time to train",
                run_command("train", out, "--out", model).cpu_s,
                "s",
            )
            for title, later_s in ("right after the run", 0), ("an hour later", 3600):
                points_mm, csi = lab_captures(lab, places_mm, times_s[-1] + later_s)
                errors_mm = np.linalg.norm(load_model(model).predict(csi) - points_mm[:, :2], axis=1)
                figure(f"    mean error at the random places, {title}", errors_mm.mean(), "mm")
                figure("      95% are within", np.quantile(errors_mm, 0.95), "mm")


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
    parser.add_argument("--keep", type=Path, help="a folder for the campaigns")
    parser.add_argument("--dataset", type=Path, help="only score this one, from `csirig run paper-map`")
    parser.add_argument("--model", action="store_true", help="also train the default model, and score it")
    with benchmark(__doc__, parser) as arguments:
        quick, work = arguments.quick, arguments.work
        points, model = 10 if quick else 150, arguments.model and work / "model"
        if arguments.dataset:
            score(arguments.dataset, points, model)
            raise SystemExit
        for radio in (["locked"] if quick else RADIOS) if arguments.radios is None else arguments.radios:
            keys = {"clock_drift_ppm": 50, "table": {"usb_jitter_s": 0.016}, **RADIOS[radio]}
            rig, out = with_twin(load_rig("twin-lab-los"), **keys), (arguments.keep or work) / radio
            campaign(radio, rig, 135 if quick else arguments.side_mm, out)
            score(out, points, model)
        if not arguments.radios and (reference := os.environ.get("CSIRIG_REFERENCE_DATA")):
            measured_lap(Path(reference, "data/wsr"), 10 if quick else 1, work)
