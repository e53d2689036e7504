"""What the checks add to the paper's stepped campaign, in rig time (simulated)

Two parts are added. A strip of the area is recorded in full, which gives what checks and retakes add to each
stop. Then the whole night runs on the twin's simulated clock, with every homing, baseline, reference visit
and trip to the switches. To spare the computer, it captures only the ends of each leg: the other points take
the time that `csirig plan` gives them. Retakes that the audit of a whole area calls for are in neither part.
"""

import argparse
from unittest import mock

from harness import benchmark, figure

import numpy as np
from simulated_runs import quick_lab

from csirig.acquisition.campaign.audit_worker import AuditWorker
from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.campaign.recorder import Recorder
from csirig.acquisition.campaign.remaining import Remaining
from csirig.acquisition.planning.campaign_file import Validation, load_campaign
from csirig.acquisition.planning.estimate import stop_times_s
from csirig.acquisition.planning.plan import make_plan
from csirig.acquisition.planning.station_speed import USUAL_EXCHANGE_S
from csirig.acquisition.rig_file import load_rig
from csirig.common import clock
from csirig.labelling import open_dataset
from csirig.labelling.store.metadata import Metadata
from csirig.rig.motion import move_time_s


def paper_campaign(area_mm):
    campaign = load_campaign("paper-grid")
    grid = campaign.grid.model_copy(update={"area_mm": ((0, 0), area_mm)})
    return campaign.model_copy(update={"grid": grid, "validation": Validation(model="none")})


def added_at_stops(out, rig, area_mm, **twin_keys):
    """As a share of the time that moves, settling and one capture take."""
    campaign = paper_campaign(area_mm)
    campaign = campaign.model_copy(update={"grid": campaign.grid.model_copy(update={"order": "serpentine"})})
    plan, record, taken_s = make_plan(campaign, rig), Recorder.record, []
    times_s = stop_times_s(campaign, rig, plan)

    def timed(recorder, points):
        recorder._run.fleet.move(recorder._run.fleet.everyone(plan.targets_mm[max(points[0] - 1, 0)]))
        began_s, recorded = clock.monotonic(), record(recorder, points)
        taken_s.append(clock.monotonic() - began_s)
        return recorded

    with quick_lab(rig, **twin_keys) as (wired, _), mock.patch.object(Recorder, "record", timed):
        assert run_campaign(campaign, wired, out).state == "complete"
    return sum(taken_s) / times_s.sum() - 1


def added_between_legs(out, rig, area_mm, **twin_keys):
    campaign = paper_campaign(area_mm)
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
        """Only the way there counts. The strip has shown what a stop takes beyond its plan."""
        for point in points:
            recorder._run.fleet.move(recorder._run.fleet.everyone(plan.targets_mm[point]))
            began_s = clock.monotonic()
            recorder.restart()
            recorded = record(recorder, [point])
            at_stops_s.append(clock.monotonic() - began_s)
            if not recorded:
                return False
        clock.sleep(campaign.motion.settle_s + USUAL_EXCHANGE_S)  # of the first, which no sleep has covered
        return True

    at_stops_s = []
    with (
        quick_lab(rig, **twin_keys) as (wired, lab),
        mock.patch.object(Remaining, "next_batch", ends_of_next_batch),
        mock.patch.object(Recorder, "record", record_apart),
        mock.patch.object(AuditWorker, "step", return_value=({}, {})),  # the ends of legs cannot be audited
        mock.patch("csirig.acquisition.engine.run.require_room"),
    ):
        run_campaign(campaign, wired, out)
        whole_s = lab.clock.elapsed_s - sum(at_stops_s)
    with Metadata(out) as metadata, open_dataset(out) as data:
        print({phase: round(spent_s) for phase, spent_s in metadata.fact("time_spent_s").items()})
        alarms = [event for event in metadata.events() if event["kind"] in ("slip", "disturbance", "retake")]
        figure("  rig time", whole_s / 3600, "h")
        figure("  false alarms", len(alarms))
        figure("  median stated uncertainty", np.median(data.labels["uncertainty_mm"]), "mm")
    return whole_s / times_s.sum() - 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--sources", nargs="+", type=int, default=[32, 512])
    parser.add_argument("--seed", type=int, default=0)
    with benchmark(__doc__, parser) as arguments:
        rig, side_mm = load_rig("twin-lab-los"), 200 if arguments.quick else 1250
        for sources in arguments.sources:
            print(f"{sources} drift sources")
            out, keys = arguments.work / str(sources), {"drift_sources": sources, "seed": arguments.seed}
            at_stops = added_at_stops(out / "strip", rig, (side_mm, 10), **keys)
            figure("  added at the stops", 100 * at_stops, "%")
            between = added_between_legs(out / "night", rig, (side_mm, side_mm), **keys)
            figure("  added before, between and after the legs", 100 * between, "%")
            figure("  added in all", 100 * (at_stops + between), "%")
