"""Tries the csirig that this Python has installed, as a user would. It runs on Windows too.

A campaign on the twin is killed; the server resumes and exports it; both are verified; a model is trained;
and a station with keys answers.
"""

import argparse
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator
from contextlib import chdir, contextmanager
from pathlib import Path

import numpy as np

from csirig.acquisition.queue.jobs import JobQueue
from csirig.labelling import open_dataset

CSIRIG = [sys.executable, "-m", "csirig.cli"]
SAMPLES = 15 * 15
RIG = """
name = "bench"
hooks = "hooks.py"
station = { carrier_hz = 2.61e9 }
array = { rows = 4, columns = 4, centre_mm = [70, 0, 1035] }
tables = [{ name = "t1", user = 0, origin_mm = [107, 1155, 400], travel_mm = [200, 200] }]
twin = { realtime = false, subcarriers = 32, powered_s = 3600 }
"""
CAMPAIGN = """
name = "small"
grid = { step_mm = 5, area_mm = [[0, 0], [70, 70]] }
motion = { settle_s = 0 }
checks = { warm_up_s = 0 }
validation = { model = "none" }
"""
# The first run goes slowly, and stands still in mid-campaign to be killed.
HOOKS = """
import time
from pathlib import Path
from csirig.acquisition.engine.control import read_status
def after_move(_):
    if not Path("halted").exists():
        time.sleep(0.01)
        if (status := read_status(Path("data"))) and status.recorded >= 20:
            Path("halted").touch()
            time.sleep(600)
"""
STATION = """
import numpy as np
from csirig.rig import serve_station
def capture():
    return np.random.standard_normal((1, 4, 8)) + 1j
serve_station(capture, 2.4e9 + 1e6 * np.arange(8), endpoint="tcp://127.0.0.1:*", keys="keys/station")
"""


def csirig(line: str, status: int = 0) -> str:
    done = subprocess.run(
        [*CSIRIG, *line.split()], stdin=subprocess.DEVNULL, capture_output=True, timeout=1800
    )
    output = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == status and "Traceback" not in output, f"csirig {line}\n{output}"
    print(f"  ok: csirig {line}", flush=True)
    return done.stdout.decode(errors="replace")


@contextmanager
def until_killed(*command: str) -> Generator[subprocess.Popen[str]]:
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(condition: Callable[[], object], process: subprocess.Popen[str]) -> None:
    deadline_s = time.monotonic() + 600
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline_s, f"waited in vain for {process.args}"
        time.sleep(0.2)


def kill_a_run() -> None:
    with until_killed(*CSIRIG, "run", "campaign.toml", "--rig", "rig.toml", "--out", "data") as process:
        wait_for(Path("halted").exists, process)
    csirig("verify data --complete", status=1)


def resume_in_the_queue() -> None:
    csirig("queue add campaign.toml --rig rig.toml --out data --export export --zone UTC")
    queue = JobQueue()
    with until_killed(*CSIRIG, "serve", "--port", "0", "--log", "serve.log") as server:
        wait_for(lambda: (job := queue.get(1)).state not in ("waiting", "running") or job.failures, server)
    assert queue.get(1).state == "done", Path("serve.log").read_text(errors="replace")
    csirig("verify data --complete")
    csirig("verify export")
    with open_dataset("export") as export:
        assert len(export) == len(np.unique(export.positions_mm.round(1), axis=0)) == SAMPLES


def train() -> None:
    csirig("train data --out model --epochs 2")
    assert Path("model").exists()


def serve_with_keys() -> None:
    csirig("station keys keys")
    with until_killed(sys.executable, "-c", STATION) as station:
        endpoint = re.search(r"tcp://\S+", station.stdout.readline())
        csirig(f"station check {endpoint[0]} --keys keys/controller --clock-s 0")
        csirig(f"station check {endpoint[0]} --timeout-s 1", status=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-training", action="store_true", help="where TensorFlow has no build")
    arguments = parser.parse_args()
    print(f"Python {platform.python_version()} on {platform.system()}, NumPy {np.__version__}", flush=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, chdir(folder):
        os.environ["CSIRIG_HOME"], os.environ["CSIRIG_SHARED"] = f"{folder}/home", f"{folder}/shared"
        for name in ("CSIRIG_ALERTS", "CSIRIG_HEARTBEAT"):
            os.environ.pop(name, None)
        for name, text in {"rig.toml": RIG, "campaign.toml": CAMPAIGN, "hooks.py": HOOKS}.items():
            Path(name).write_text(text)
        kill_a_run()
        resume_in_the_queue()
        serve_with_keys()
        if not arguments.no_training:
            train()


if __name__ == "__main__":
    main()
