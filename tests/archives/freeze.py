"""Freezes what a release stores, for every later release to open: `python freeze.py NAME.zip`.

Run it once for each new stored format, with the Python in which that release is installed. It uses only the
manual's commands. An archive is never written again.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from csirig.labelling import open_dataset

LAB = Path(tempfile.gettempdir(), "lab")  # the queue stores absolute paths
FILES = {
    "rig.toml": """
name = "archive"
hooks = "hooks.py"
station = { carrier_hz = 2.61e9 }
array = { rows = 4, columns = 4, centre_mm = [70, 0, 1035] }
twin = { subcarriers = 16, realtime = false, powered_s = 3600 }
tables = [
  { name = "t1", user = 0, origin_mm = [-437, 1155, 400], travel_mm = [200, 200] },
  { name = "t2", user = 1, origin_mm = [107, 1155, 400], travel_mm = [200, 200] },
]
""",
    "campaign.toml": """
name = "archive"
grid = { step_mm = 5, area_mm = [[0, 0], [55, 50]] }
motion = { settle_s = 0 }
validation = { model = "none" }
checks = { warm_up_s = 0 }
scene = { notes = "café" }
""",
    "hooks.py": """
import os
import signal
import time

moves = 0


def after_move(targets):
    global moves
    moves += 1
    if str(moves) == os.environ.get("KILL_AT_MOVE"):
        time.sleep(1)  # so that the samples so far are on the disk
        os.kill(os.getpid(), signal.SIGKILL)


def side_channels():
    return {"temperature_c": 21.5}
""",
}


def csirig(command, *, check=True, **environment):
    environment = os.environ | {"CSIRIG_HOME": str(LAB / "home")} | environment
    subprocess.run(
        [sys.executable, "-m", "csirig.cli", *command.split()], cwd=LAB, env=environment, check=check
    )


def record():
    run = "run campaign.toml --rig rig.toml --out"
    csirig(f"{run} dataset")
    csirig("reject dataset --id 5-8 --reason door")
    csirig(f"{run} dataset")
    csirig("export dataset export --title Archive --author csirig --license CC0-1.0")
    csirig("train dataset --out model.keras --epochs 2")
    csirig("predict model.keras dataset --out predicted.npy")
    csirig("queue add campaign.toml --rig rig.toml --out queued --note kept --priority 3")
    shutil.copytree(LAB / "dataset", LAB / "killed")  # so that it has shards as well as a journal
    csirig("reject killed --table-area 0,10,55,50 --reason cable")
    csirig(f"{run} killed", check=False, KILL_AT_MOVE="100")


def note_contents():
    """As this release reads them."""
    for name in ("dataset", "export", "killed"):
        with open_dataset(LAB / name) as data:
            digest = hashlib.sha256(data.csi[:].tobytes()).hexdigest()
            np.savez_compressed(LAB / f"{name}.npz", labels=data.labels, csi_sha256=digest)


def main(archive):
    LAB.mkdir()
    try:
        for name, text in FILES.items():
            (LAB / name).write_text(text.lstrip(), encoding="utf-8")
        record()
        note_contents()
        for pattern in ("**/__pycache__", "*/live"):
            for path in list(LAB.glob(pattern)):
                shutil.rmtree(path)
        for pattern in ("*/report.html", "*/*-shm"):
            for path in LAB.glob(pattern):
                path.unlink()
        shutil.make_archive(str(archive.with_suffix("")), "zip", LAB)
    finally:
        shutil.rmtree(LAB)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
