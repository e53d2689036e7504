"""What the checks add to the paper's campaign, in rig time (simulated)

The whole night runs on the twin's simulated clock, with every homing, baseline, reference visit and trip to
the switches. To spare the computer, only the ends of each batch are captured: the others take the time
that `csirig plan` gives them. So retakes, the audit and the timing of a flight are not in these figures.
"""

import argparse
from unittest import mock

from harness import benchmark, figure

import numpy as np
from inline_process import inline_live_checks
from memory_lab import memory_lab

from csirig.acquisition.campaign.fly.flyer import Flyer
from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.campaign.recorder import Recorder
from csirig.acquisition.campaign.remaining import Remaining
from csirig.acquisition.planning.campaign_file import Validation, load_campaign
from csirig.acquisition.planning.estimate import stop_times_s
from csirig.acquisition.planning.plan import make_plan
from csirig.acquisition.rig_file import load_rig
from csirig.common import clock
from csirig.labelling import open_dataset
from csirig.labelling.store.metadata import Metadata
from csirig.rig.motion import move_time_s


def night(out, mode, side_mm, **twin_keys):
    campaign, rig = load_campaign("paper-grid"), load_rig("twin-lab-los")
    changes = {
        "grid": campaign.grid.model_copy(update={"area_mm": ((0, 0), (side_mm, side_mm))}),
        "motion": campaign.motion.model_copy(update={"mode": mode}),
        "validation": Validation(model="none"),
    }
    campaign = campaign.model_copy(update=changes)
    plan, table, record, next_batch = (
        make_plan(campaign, rig),
        rig.tables[0],
        Recorder.record,
        Remaining.next_batch,
    )
    times_s = stop_times_s(campaign, rig, plan)

    def ends_of_next_batch(remaining, tables):
        if not (points := next_batch(remaining, tables)):
            return []
        way_mm = np.abs(plan.targets_mm[points[-1]] - plan.targets_mm[points[0]]).max()
        clock.sleep(
            max(
                0, times_s[points[1:]].sum() - move_time_s(way_mm, table.speed_mm_s, table.acceleration_mm_s2)
            )
        )
        remaining.missing[points[1:-1]] = False
        return sorted({points[0], points[-1]})

    def record_apart(recorder, points):
        return all(recorder.restart() or record(recorder, [point]) for point in points)

    with (
        memory_lab(rig, **twin_keys) as (wired, lab),
        inline_live_checks(),
        mock.patch.object(Remaining, "next_batch", ends_of_next_batch),
        mock.patch.object(Recorder, "record", record_apart),
        mock.patch.object(Flyer, "lines", lambda *_: []),
        mock.patch("csirig.acquisition.engine.run.require_room"),
    ):
        run_campaign(campaign, wired, out)
        whole_s = lab.clock.elapsed_s
    with Metadata(out) as metadata, open_dataset(out) as data:
        print({phase: round(spent_s) for phase, spent_s in metadata.fact("time_spent_s").items()})
        alarms = [event for event in metadata.events() if event["kind"] in ("slip", "disturbance", "retake")]
        name = f"{mode}, {twin_keys['drift_sources']} drift sources"
        figure(f"{name}: rig time", whole_s / 3600, "h")
        figure("  added by checks, homing and parking", 100 * (whole_s / times_s.sum() - 1), "%")
        figure("  false alarms", len(alarms))
        figure("  median stated uncertainty, at rest", np.median(data.labels["uncertainty_mm"]), "mm")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--modes", nargs="+", default=["step", "fly"])
    parser.add_argument("--sources", nargs="+", type=int, default=[32, 512])
    parser.add_argument("--seed", type=int, default=0)
    with benchmark(__doc__, parser) as arguments:
        for mode in arguments.modes:
            for sources in arguments.sources:
                out, side_mm = arguments.work / f"{mode}-{sources}", 200 if arguments.quick else 1250
                night(out, mode, side_mm, drift_sources=sources, seed=arguments.seed)
