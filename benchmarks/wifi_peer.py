"""What benchmarks/wifi.py compares with: csiread, and the least that makes a durable dataset of what it read.

As a program: wifi_peer.py LOG FOLDER READER [CHIP WIDTH]
"""

import hashlib
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np


def read(path, reader, *options):
    import csiread

    data = getattr(csiread, reader)(str(path), *options, if_report=False)
    data.read()
    return data


def write_rows(path, count):
    """The least that SQLite can be asked to keep of a sample: its number, time and position."""
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE samples (id INTEGER PRIMARY KEY, time_ns, x_mm, y_mm, z_mm)")
        rows = zip(range(count), range(0, 10**7 * count, 10**7), strict=True)
        database.executemany("INSERT INTO samples VALUES (?, ?, 0.5, 0.5, 0.5)", rows)


def make_dataset(path, folder, *reader):
    """It checks nothing, and keeps every bin with the gain still in it."""
    csi = np.asarray(read(path, *reader).csi, np.complex64)
    folder.mkdir()
    with h5py.File(folder / "csi.h5", "w") as file:
        file["csi"], file["position_mm"] = csi, np.full((len(csi), 3), 0.5)
    with (folder / "csi.h5").open("r+b") as file:
        (folder / "sha256").write_text(hashlib.file_digest(file, "sha256").hexdigest())
        os.fsync(file.fileno())
    write_rows(folder / "metadata.sqlite", len(csi))


if __name__ == "__main__":
    log, out, *words = sys.argv[1:]
    make_dataset(Path(log), Path(out), *(int(word) if word == "80" else word for word in words))
