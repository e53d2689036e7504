"""Flying the paper's grid, with 16 ms of USB latency and a station clock that drifts 50 ppm (simulated)

The night: the whole campaign on the twin's simulated clock, with every check. Its first rows are captured in
full. The tables travel the others too, but to spare the computer only their first points are captured.
Nothing stalls on that clock, and the recorder's own work and the audit take no time on it.

The strip: full rows in real time, through the installed command, with the CNN training and the audit running.
It shows what the computer adds, so keep the machine idle.
"""

import argparse
import statistics
from unittest import mock

from harness import benchmark, figure, run_command

import numpy as np
from campaigns import assert_whole, label_errors_mm, write_settings
from simulated_runs import quick_lab

from csirig.acquisition.campaign.fly.flyer import Flyer
from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.campaign.remaining import Remaining
from csirig.acquisition.planning.campaign_file import CampaignFile
from csirig.acquisition.planning.estimate import estimate
from csirig.acquisition.planning.plan import make_plan
from csirig.acquisition.rig_file import load_rig
from csirig.acquisition.twin_rig import rig_text, with_twin
from csirig.common import clock
from csirig.labelling import open_dataset
from csirig.labelling.store.metadata import Metadata
from csirig.rig.twin.truth import read_truth

STEP_MM = 5


def flown(area_mm, model):
    grid = {"step_mm": STEP_MM, "area_mm": ((0, 0), area_mm)}
    return CampaignFile(name="flown", grid=grid, motion={"mode": "fly"}, validation={"model": model})


def accuracy(out, truth):
    with open_dataset(out) as data:
        in_flight = data.labels["speed_mm_s"] > 0
        labels, errors_mm = data.labels[in_flight], label_errors_mm(out, truth)[in_flight]
    figure("  labels taken in flight", len(labels))
    figure("    RMS error", np.sqrt(np.mean(errors_mm**2)), "mm")
    figure("    largest error", errors_mm.max(), "mm")
    figure("    median stated uncertainty", np.median(labels["uncertainty_mm"]), "mm")
    figure("    largest stated uncertainty", labels["uncertainty_mm"].max(), "mm")
    figure("    within their stated uncertainty", 100 * np.mean(errors_mm <= labels["uncertainty_mm"]), "%")
    off_mm = np.abs(labels["readback_mm"] - labels["commanded_mm"]).max(1)
    figure("    99% are this near their grid point", np.quantile(off_mm, 0.99), "mm")


def show_log(out):
    """Gives the events."""
    with Metadata(out) as metadata:
        print({phase: round(spent_s) for phase, spent_s in metadata.fact("time_spent_s").items()})
        events = metadata.events()
    for event in events:
        if event["kind"] in ("retake", "slip", "disturbance"):
            print(f"  {event['message']}")
    return events


class SpareRows:
    """After so many whole rows, the others are travelled in as much time, with one capture each."""

    def __init__(self, rows):
        self._rows, self._fly, self._next_batch = rows, Flyer._fly, Remaining.next_batch
        self._sweeps_s, self._remaining = [], None

    def next_batch(self, remaining, tables):
        self._remaining = remaining
        return self._next_batch(remaining, tables)

    def fly(self, flyer, line):
        run, line = flyer._run, flyer._from_nearer_end(line)
        start_mm, end_mm = flyer._plan.targets_mm[line[[0, -1]]]
        run.fleet.move(run.fleet.everyone(start_mm))
        began_s = clock.monotonic()
        if len(self._sweeps_s) < self._rows or len(line) < flyer._row_mm / STEP_MM:
            shots = self._fly(flyer, line)
            self._sweeps_s.append(clock.monotonic() - began_s)
            return shots
        first = run.instrument.measure(int(line[0]))
        run.fleet.move(run.fleet.everyone(end_mm))
        clock.sleep(max(began_s + statistics.median(self._sweeps_s[: self._rows]) - clock.monotonic(), 0))
        self._remaining.missing[line[1:]] = False
        return iter([first])


def night(rig, side_mm, rows, out):
    campaign, spare = flown((side_mm, side_mm), "none"), SpareRows(rows)
    with (
        quick_lab(rig) as (wired, lab),
        mock.patch.object(Flyer, "_fly", lambda *arguments: spare.fly(*arguments)),
        mock.patch.object(Remaining, "next_batch", lambda *arguments: spare.next_batch(*arguments)),
        mock.patch("csirig.acquisition.engine.run.require_room"),
    ):
        run_campaign(campaign, wired, out)
        whole_s, truth = lab.clock.elapsed_s, lab.truth()
    events = show_log(out)
    with open_dataset(out) as data:
        start_s = (data.labels["time_ns"].min() - events[0]["time_ns"]) / 1e9
    figure(f"the night, {rig.twin.drift_sources} drift sources: rig time", whole_s / 3600, "h")
    figure("  before the first sample", start_s, "s")
    figure("  each row, with its checks", (whole_s - start_s) / (side_mm / STEP_MM + 1), "s")
    planned_s = estimate(campaign, rig, make_plan(campaign, rig)).duration_s
    figure("  as `csirig plan` estimates it", planned_s / 3600, "h")
    accuracy(out, truth)


def strip(rig, area_mm, work):
    out, rig_file, truth_file = work / "strip", work / "rig.toml", work / "strip.truth"
    rig_file.write_text(rig_text(with_twin(rig, truth_log=truth_file)))
    campaign_file = write_settings(work / "strip.toml", flown(area_mm, "auto"))
    cost = run_command("run", campaign_file, "--rig", rig_file, "--out", out)
    assert_whole(out, truth := read_truth(truth_file))
    show_log(out)
    with open_dataset(out) as data:
        labels = data.labels
    x_mm, y_mm = labels["commanded_mm"].T
    inner = (x_mm > 0) & (x_mm < area_mm[0])
    began_s = np.sort([labels["time_ns"][y_mm == row_mm].min() for row_mm in np.unique(y_mm)]) / 1e9
    figure(f"the strip of {len(began_s)} rows, in real time", cost.wall_s, "s")
    figure("  each row, with its checks", np.diff(began_s).mean(), "s")
    figure("  points retaken at rest", 100 * np.mean(labels["speed_mm_s"][inner] == 0), "%")
    accuracy(out, truth)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--rig", default="twin-lab-los")
    parser.add_argument("--parts", nargs="+", choices=["night", "strip"], default=["night", "strip"])
    parser.add_argument("--sources", nargs="+", type=int, help="of the room's drift (32 and 512)")
    parser.add_argument("--rows", type=int, default=20, help="of the night that are captured in full")
    with benchmark(__doc__, parser) as arguments:
        rig = with_twin(load_rig(arguments.rig), clock_drift_ppm=50, table={"usb_jitter_s": 0.016})
        side_mm, rows, area_mm = (
            (100, 2, (200, 15)) if arguments.quick else (1250, arguments.rows, (1250, 100))
        )
        if "night" in arguments.parts:
            for sources in arguments.sources or ([32] if arguments.quick else [32, 512]):
                night(
                    with_twin(rig, drift_sources=sources), side_mm, rows, arguments.work / f"night-{sources}"
                )
        if "strip" in arguments.parts:
            strip(rig, area_mm, arguments.work)
