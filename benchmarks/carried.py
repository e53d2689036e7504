"""A carried user under a live tracker (simulated): five minutes at 1 m/s, in real time, by `csirig nomadic`.

The twin's VRPN server has 20 ms of latency that csirig is not told of, and drops out every 20 s.
"""

import argparse
import itertools

import harness
from harness import figure, run_command

import numpy as np
from campaigns import true_records, write_settings
from tracked_lab import carried_rig, label_errors_mm

from csirig.acquisition.nomadic.session_file import load_session
from csirig.labelling.store.metadata import Metadata
from csirig.rig.twin.truth import read_truth

DROPOUTS = ("tracker_lost", "tracker_frozen", "tracker_zeros", "tracker_disconnect")
DROPOUT_S, STARTS_S = 1.5, np.arange(20, 500, 20)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--interval-s", type=float, default=0.2, help="a busy computer needs more")
    with harness.benchmark(__doc__, parser) as arguments:
        work, session = arguments.work, load_session("carried-walk")
        changes = {"interval_s": arguments.interval_s, "duration_s": 30 if arguments.quick else 300}
        session = session.model_copy(update=changes)
        faults = [
            {"kind": kind, "at_s": at_s, "duration_s": DROPOUT_S}
            for kind, at_s in zip(itertools.cycle(DROPOUTS), STARTS_S.tolist(), strict=False)
        ]
        rig = carried_rig(
            truth={"dropouts_per_minute": 0}, twin={"faults": faults, "truth_log": work / "truth"}
        )
        files = write_settings(work / "session.toml", session), write_settings(work / "rig.toml", rig)
        run_command("nomadic", files[0], "--rig", files[1], "--out", work / "walk")

        truth = read_truth(work / "truth")
        labels, errors_mm = label_errors_mm(work / "walk", truth)
        first_s = np.median(true_records(labels, truth)["lab_time_s"] - labels["point"] * session.interval_s)
        since_s = (first_s + np.arange(session.slots) * session.interval_s)[:, None] - STARTS_S
        tracked = ~((since_s >= 0) & (since_s < DROPOUT_S)).any(axis=1)
        found = Metadata(work / "walk").fact("trajectory")
        figure("slots", session.slots)
        figure("slots that were tracked", int(tracked.sum()))
        figure("of those, labelled", 100 * tracked[labels["point"]].sum() / tracked.sum(), "%")
        figure("median speed", float(np.median(labels["speed_mm_s"])), "mm/s")
        figure("measured latency", -1e3 * found["offset_s"], "ms")
        figure("its stated error", 1e3 * found["clock_error_s"], "ms")
        figure("error, 95th percentile", float(np.quantile(errors_mm, 0.95)), "mm")
        figure("error, worst", float(errors_mm.max()), "mm")
        figure("labels within 3 mm", 100 * np.mean(errors_mm <= 3), "%")
        figure("labels within their uncertainty", 100 * np.mean(errors_mm <= labels["uncertainty_mm"]), "%")
        figure("median uncertainty", float(np.median(labels["uncertainty_mm"])), "mm")


if __name__ == "__main__":
    main()
