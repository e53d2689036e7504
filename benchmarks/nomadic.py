"""Walk-through sessions (simulated)

Timing on the real-time twin, against the twin's own log of when each capture began, and how far a plain and
a robust model deviate on the session that its walker walked.
"""

import argparse
import time
from pathlib import Path

from harness import benchmark, figure, run_command

import numpy as np
from campaigns import true_records, write_settings
from twin_data import write_twin_dataset

from csirig.acquisition.nomadic.session_file import load_session
from csirig.acquisition.rig_file import load_rig
from csirig.acquisition.twin_rig import rig_text, with_twin
from csirig.labelling import open_dataset
from csirig.labelling.store.metadata import Metadata
from csirig.labelling.takes import read_takes
from csirig.models.core.options import Options
from csirig.models.experiments.walk_report import report_walks
from csirig.models.training.train import train_to_file
from csirig.rig.twin.truth import read_truth


def train_models(work, quick):
    area_mm = ((575, 575), (675, 675)) if quick else ((0, 0), (1250, 1250))
    with open_dataset(write_twin_dataset(work / "grid", area_mm=area_mm)) as data:
        for name in ("plain", "robust"):
            train_to_file([data], work / f"{name}.model", Options(robust=name == "robust", brief=quick))
    return work / "plain.model", work / "robust.model"


def record(work, name, model, scenarios, **changes):
    session, out = load_session("paper-walks").model_copy(update={"countdown_s": 0, **changes}), work / name
    session = session.model_copy(update={"scenarios": session.scenarios[:scenarios]})
    rig, truth = work / f"{name}-rig.toml", work / f"{name}.truth"
    rig.write_text(rig_text(with_twin(load_rig("twin-lab-los"), truth_log=truth)))
    file = write_settings(work / f"{name}.toml", session)
    cost = run_command("nomadic", file, "--rig", rig, "--out", out, "--model", model)
    with open_dataset(out) as data:
        labels, takes = data.labels, read_takes(data)
    began_ns = true_records(labels, read_truth(truth))["monotonic_ns"]
    # The recorder's UTC and the twin's monotonic clock differ by a constant, which both processes can read.
    starts_ns = np.array([take.record.start_ns for take in takes]) - clock_difference_ns()
    due_ns = starts_ns[labels["scenario"]] + np.rint(labels["point"] * session.interval_s * 1e9).astype(int)
    late_ms = np.abs(began_ns - due_ns) / 1e6
    stamp_ms = np.abs(labels["time_ns"] - clock_difference_ns() - began_ns) / 1e6
    figure(f"{name}: samples, of {session.slots * len(takes) * len(data.setup.tables):,}", len(labels))
    figure(f"{name}: timing error, median", np.median(late_ms), "ms")
    figure(f"{name}: timing error, 99th percentile", np.quantile(late_ms, 0.99), "ms")
    figure(f"{name}: timing error, worst", late_ms.max(), "ms")
    figure(f"{name}: error of the stored time, 99th percentile", np.quantile(stamp_ms, 0.99), "ms")
    figure(f"{name}: samples estimated live", len(Metadata(out).predictions()))
    figure(f"{name}: recorder's peak memory", cost.peak_mb, "MB")
    return out


def clock_difference_ns():
    return int(np.median([time.time_ns() - time.monotonic_ns() for _ in range(99)]))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--models", nargs=2, type=Path, metavar=("PLAIN", "ROBUST"), help="of twin-lab-los")
    parser.add_argument("--duration-s", type=float, default=120, help="of each walk at 0.5 s")
    with benchmark(__doc__, parser) as arguments:
        work, quick = arguments.work, arguments.quick
        models = arguments.models or train_models(work, quick)
        scenarios = 3 if quick else None
        rate = 5 if quick else 100  # only an idle computer serves the twin 100 times a second
        record(
            work, f"{rate}-a-second", models[1], scenarios, interval_s=1 / rate, duration_s=1 if quick else 10
        )
        walks = record(
            work, "paper-walks", models[1], scenarios, duration_s=3 if quick else arguments.duration_s
        )
        plain, robust = report_walks([walks], models, work)
        for name, result in {"plain": plain, "robust": robust}.items():
            deviations_mm = {
                "mean deviation during walks": result["walks"]["mean_mm"],
                "where the walk crosses a direct path": result["crossing_mm"],
                "where it does not": result["clear_mm"],
                "of the estimates that it trusts": result["walks"]["trusted_mean_mm"],
            }
            for what, deviation_mm in deviations_mm.items():
                if deviation_mm is not None:  # a quick run's few walks may have none of a kind
                    figure(f"{name} model: {what}", deviation_mm, "mm")
            figure(f"{name} model: share of estimates trusted", result["walks"]["trusted_share"])
        figure("robust over plain", robust["walks"]["mean_mm"] / plain["walks"]["mean_mm"], "x")


if __name__ == "__main__":
    main()
