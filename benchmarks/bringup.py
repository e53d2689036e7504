"""Bring-up on a real-time twin whose rig file is wrong: calibrate, pilot, then a campaign (simulated).

It mostly waits for the tables: about 20 minutes.
"""

import json
import subprocess

import harness
from harness import figure, run_command

import numpy as np
from campaigns import label_errors_mm
from misplaced_lab import misplaced_rig, survey_text, true_settling_s, with_users_put_right

from csirig.acquisition.twin_rig import rig_text, running_twin

BACKLASH_MM = {"t1": 0.03, "t2": 0.3, "t3": 0.12, "t4": 0.03}
RINGING = {"t1": (11, 0.2), "t2": (11, 0.2), "t3": (8, 0.15), "t4": (9, 0.3)}


def csirig_json(*arguments):
    command = [harness.CSIRIG, *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


with harness.benchmark(__doc__) as arguments:
    rig, campaign, survey = (arguments.work / name for name in ("rig.toml", "campaign.toml", "survey.csv"))
    mechanics = {
        name: {"backlash_mm": BACKLASH_MM[name], "ringing_hz": hz, "ringing_damping": damping}
        for name, (hz, damping) in RINGING.items()
    }
    side_mm = 10 if arguments.quick else 150
    campaign.write_text(
        f'name = "first"\n[grid]\narea_mm = [[0, 0], [{side_mm}, {side_mm}]]\n[validation]\nmodel = "none"\n'
    )
    with running_twin(misplaced_rig(mechanics, realtime=not arguments.quick)) as (wired, twin):
        rig.write_text(rig_text(with_users_put_right(wired)))
        survey.write_text(survey_text(twin.floor, noise_mm=0.2))
        csirig_json("calibrate", survey, "--rig", rig, "--accuracy-mm", 0.2)
        pilot = csirig_json(
            "pilot", campaign, "--rig", rig, "--write", "--seconds", 0 if arguments.quick else 360
        )
        for table in pilot["tables"]:
            name = table["name"]
            true_s = true_settling_s(*RINGING[name], pilot["tolerance_mm"])
            figure(f"{name}: settling found, over the true {true_s:.3f} s", table["settle_s"] / true_s)
            figure(
                f"{name}: backlash found, over the true {BACKLASH_MM[name]} mm",
                table["backlash_mm"] / BACKLASH_MM[name],
            )
        took_s = run_command("run", campaign, "--rig", rig, "--out", arguments.work / "data").wall_s
        figure(f"predicted duration, over the {took_s:.0f} s taken", pilot["duration_s"] / took_s)
        errors_mm = label_errors_mm(arguments.work / "data", twin.truth())
        figure(f"largest error of {len(errors_mm):,} labels", np.max(errors_mm), "mm")
