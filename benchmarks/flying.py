"""Flying on the real-time twin, with 16 ms of USB latency and a clock that drifts 50 ppm (simulated)

Two runs. The first is the paper's campaign, stopped after some rows: it gives the start-up and the time
of a row with its reference. The second takes a strip of full rows to its end, with the CNN training and the
audit running: it gives the share of stops to retake. It needs timely scheduling, so keep the machine idle.
"""

import argparse
import math

from harness import benchmark, figure

import numpy as np
from campaigns import assert_whole, label_errors_mm

from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.engine.control import request
from csirig.acquisition.planning.campaign_file import load_campaign
from csirig.acquisition.planning.estimate import estimate
from csirig.acquisition.planning.fly_lines import tour
from csirig.acquisition.planning.plan import LEG_STOPS, make_plan
from csirig.acquisition.rig_file import load_rig
from csirig.acquisition.twin_rig import running_twin, with_twin
from csirig.labelling import open_dataset
from csirig.labelling.store.metadata import Metadata
from csirig.rig.motion import move_time_s

POLLING_PEER_H = 5.10  # Techtile's xyplotter on the real firmware, motion only


def flown(area_mm=None):
    campaign = load_campaign("paper-grid")
    grid = campaign.grid.model_copy(update={"area_mm": ((0, 0), area_mm)} if area_mm else {})
    return campaign.model_copy(
        update={"grid": grid, "motion": campaign.motion.model_copy(update={"mode": "fly"})}
    )


def record(campaign, rig, out, samples=math.inf):
    def stop_in_time(status):
        if status.state == "running" and status.tables[0].recorded >= samples:
            request(out, "stop")

    with running_twin(rig) as (wired, twin):
        run_campaign(campaign, wired, out, on_status=stop_in_time)
        truth = twin.truth()
    with open_dataset(out) as data, Metadata(out) as metadata:
        print({phase: round(s, 1) for phase, s in metadata.fact("time_spent_s").items()})
        for event in metadata.events():
            print(f"  {event['message']}")
        return data.labels, truth, metadata.events(), metadata.fact("time_spent_s")


def in_flight(labels):
    return labels["uncertainty_mm"] > labels["uncertainty_mm"].min()


def accuracy(labels, errors_mm):
    errors_mm, labels = errors_mm[in_flight(labels)], labels[in_flight(labels)]
    stated_mm, rms_mm = labels["uncertainty_mm"], np.sqrt(np.mean(errors_mm**2))
    figure("labels taken in flight", len(labels))
    figure("  RMS error", rms_mm, "mm")
    figure("  99% are within", np.quantile(errors_mm, 0.99), "mm")
    figure("  largest error", errors_mm.max(), "mm")
    figure("  within their stated uncertainty", 100 * np.mean(errors_mm <= stated_mm), "%")
    figure("  mean stated uncertainty over the RMS error", stated_mm.mean() / rms_mm, "x")
    off_mm = np.abs(labels["readback_mm"] - labels["commanded_mm"]).max(1)
    figure("  99% are this near their grid point", np.quantile(off_mm, 0.99), "mm")


def first_rows(campaign, rig, out, rows):
    """Seconds to the first sample and for each row, and the share of those rows' stops still missing."""
    columns = int(make_plan(campaign, rig).leg_ends[0])
    labels, truth, events, _ = record(campaign, rig, out, (rows + 0.5) * columns)
    accuracy(labels, label_errors_mm(out, truth))
    row = labels["point"] // columns
    began_s = np.sort([labels["time_ns"][row == number].min() for number in np.unique(row)]) / 1e9
    whole_rows = len(began_s) - 1
    missing = 1 - np.sum(row < whole_rows) / (whole_rows * columns * len(rig.tables))
    figure("full rows timed", whole_rows)
    return began_s[0] - events[0]["time_ns"] / 1e9, (began_s[-1] - began_s[0]) / whole_rows, missing


def strip(campaign, rig, out):
    """The share of stops that were retaken standing still, and the seconds of the last audit."""
    labels, truth, events, spent_s = record(campaign, rig, out)
    assert_whole(out, truth)
    accuracy(labels, label_errors_mm(out, truth))
    x_mm, stops = labels["commanded_mm"][:, 0], len(np.unique(labels["point"]))
    retaken = labels["point"][~in_flight(labels) & (x_mm > x_mm.min()) & (x_mm < x_mm.max())]
    figure(
        "a strip of full rows, from start to end", (events[-1]["time_ns"] - events[0]["time_ns"]) / 1e9, "s"
    )
    figure("  its stops", stops)
    return len(np.unique(retaken)) / stops, spent_s["auditing"]


def retakes_s(campaign, rig, share):
    """That share of the stops, scattered over the table and stepped through in batches as a run does."""
    plan, table = make_plan(campaign, rig), rig.tables[0]
    stops = np.sort(np.random.default_rng(0).choice(len(plan), round(share * len(plan)), replace=False))
    total_s = 0
    for batch in np.array_split(stops, math.ceil(len(stops) / (LEG_STOPS / 2))) if len(stops) else []:
        way_mm = plan.targets_mm[[0, *tour(plan, batch.tolist(), plan.targets_mm[0]), 0], 0]
        moves_s = move_time_s(
            np.abs(np.diff(way_mm, axis=0)).max(1), table.speed_mm_s, table.acceleration_mm_s2
        )
        total_s += (moves_s + campaign.motion.settle_s + 0.06).sum()
    return total_s


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--rig", default="twin-lab-los")
    with benchmark(__doc__, parser) as arguments:
        rig = with_twin(load_rig(arguments.rig), clock_drift_ppm=50, table={"usb_jitter_s": 0.016})
        whole, rows = (flown((200, 200)), 2) if arguments.quick else (flown(), 20)
        start_s, row_s, missing = first_rows(whole, rig, arguments.work / "rows", rows)
        figure("  each, with its reference and the change of rows", row_s, "s")
        figure("  of their stops, left to retake", 100 * missing, "%")
        figure("start-up: homing, proof, warm-up, survey, calibration", start_s, "s")
        narrow = flown((200, 15) if arguments.quick else (1250, 100))
        retaken, audit_s = strip(narrow, rig, arguments.work / "strip")
        figure("  retaken standing still", 100 * retaken, "%")
        figure("  its last audit", audit_s, "s")

        plan, table = make_plan(whole, rig), rig.tables[0]
        retaking_s = retakes_s(whole, rig, (missing + retaken) / 2)
        parking_s = move_time_s(plan.targets_mm.max(), table.speed_mm_s, table.acceleration_mm_s2)
        total_s = start_s + len(plan.leg_ends) * row_s + retaking_s + audit_s + parking_s
        figure("retakes over the whole grid, at the mean of both shares (computed)", retaking_s, "s")
        figure("projected for the whole grid", total_s / 3600, "h")
        figure("  as `csirig plan` estimates it", estimate(whole, rig, plan).duration_s / 3600, "h")
        figure(
            "  times as fast as Techtile's driver, which was timed apart",
            POLLING_PEER_H * 3600 / total_s,
            "x",
        )
