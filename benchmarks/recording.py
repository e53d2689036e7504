"""Recording the paper's grid on the twin with instant moves (simulated)

The whole command is timed: survey, checks, audit, live validation, shards and the report.
"""

from harness import benchmark, figure, run_command

import numpy as np
from campaigns import label_errors_mm, small_campaign, write_settings
from twin_data import twin_rig

from csirig.acquisition.planning.estimate import stop_times_s
from csirig.acquisition.planning.plan import make_plan
from csirig.labelling.records import State
from csirig.labelling.store.metadata import Metadata
from csirig.rig.twin.truth import read_truth

SETTLE_S, EXCHANGE_S, CAPTURE_S = 0.1, 0.02, 0.004  # as on the real-time twin


def added_by_checks(campaign, truth, audit_s):
    """The twin logs the motion that instant moves skip, so this gives the run's length on a real clock."""
    moves_s = np.diff(truth["lab_time_s"] - (truth["monotonic_ns"] - truth["monotonic_ns"][0]) / 1e9)
    whole_s = moves_s.sum() + np.where(moves_s > 0.02, SETTLE_S + EXCHANGE_S, CAPTURE_S).sum() + audit_s
    plan = make_plan(campaign, twin_rig())
    return whole_s / stop_times_s(campaign, twin_rig(), plan, SETTLE_S + EXCHANGE_S).sum() - 1


with benchmark(__doc__) as arguments:
    work, side_mm = arguments.work, 150 if arguments.quick else 1250
    rig = write_settings(work / "rig.toml", twin_rig(truth_log=work / "truth"))
    campaign = small_campaign((side_mm, side_mm), model="auto")
    cost = run_command(
        "run", write_settings(work / "campaign.toml", campaign), "--rig", rig, "--out", work / "out"
    )
    errors_mm, truth = label_errors_mm(work / "out", read_truth(work / "truth")), read_truth(work / "truth")
    figure("samples", len(errors_mm))
    figure("the whole command", cost.wall_s, "s")
    with Metadata(work / "out") as metadata:
        phases_s = metadata.fact("time_spent_s")
        for phase, spent_s in phases_s.items():
            figure(f"  {phase}", spent_s, "s")
        figure(
            "samples retaken with no fault",
            100 * metadata.counts()[State.REJECTED].sum() / len(errors_mm),
            "%",
        )
    for quarter, memory_mb in enumerate(np.array_split(cost.memory_mb, 4), 1):
        figure(f"the recorder's memory, median of quarter {quarter}", np.median(memory_mb), "MB")
    figure("the recorder's memory, peak", cost.peak_mb, "MB")
    figure("largest label error", errors_mm.max(), "mm")
    added = added_by_checks(campaign, truth, phases_s["auditing"])
    figure("survey, references, retakes and the last audit add, in real time (computed)", 100 * added, "%")
