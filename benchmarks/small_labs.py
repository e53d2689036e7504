"""Each small lab of the manual, from `init` to a verified export, on its twin in real time (simulated)."""

import argparse
import contextlib
import sys

import harness
from harness import figure

from manual_labs import LABS

LIMIT_S = 180

parser = argparse.ArgumentParser()
parser.add_argument("--rigs", nargs="+", choices=[lab.rig for lab in LABS])
with harness.benchmark(__doc__, parser) as arguments:
    slow = []
    for lab in LABS[: 1 if arguments.quick else None]:
        if arguments.rigs and lab.rig not in arguments.rigs:
            continue
        (folder := arguments.work / lab.rig).mkdir()
        with contextlib.chdir(folder):
            costs = [harness.run_command(*lab.commands[0])]
            if arguments.quick:
                rig = folder / "rig.toml"
                rig.write_text(rig.read_text().replace("realtime = true", "realtime = false"))
            costs += [harness.run_command(*command) for command in lab.commands[1:]]
        wall_s = sum(cost.wall_s for cost in costs)
        figure(f"{lab.rig}: from init to a verified export", wall_s, "s")
        figure(f"{lab.rig}: processor time", sum(cost.cpu_s for cost in costs), "s")
        slow += [lab.rig] * (wall_s >= LIMIT_S)
    if slow and not arguments.quick:
        sys.exit(f"over {LIMIT_S} s: {', '.join(slow)}")
