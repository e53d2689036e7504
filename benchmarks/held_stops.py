"""Whether a person's stop holds (simulated).

Stops a queued job at random moments while every core is busy, and now and then kills the server too. A second
job waits for the same rig. Fails if either starts, or a table moves, before the job is released.
"""

import argparse
import os
import subprocess
import sys
from contextlib import ExitStack

import harness
from harness import figure

from random_stops import stop_at_random


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--spinners", type=int, default=os.cpu_count(), help="processes that keep cores busy")
    with harness.benchmark(__doc__, parser) as arguments, ExitStack() as stack:
        for _ in range(arguments.spinners):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(spinner.kill)
        tried, faults = stop_at_random(arguments.work, 5 if arguments.quick else 100, seed=0)
        for what, count in sorted(tried.items()):
            figure(what, count)
        figure("followed by a start or by motion", len(faults))
        if faults:
            raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()
