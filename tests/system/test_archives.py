"""What earlier releases stored opens, whole, and goes on: as csirig is, and once its labels have grown.

Every step runs in a process of its own, in which `sitecustomize` can add the column before csirig loads.
"""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import pytest
from browser import csirig_serve
from night_helpers import until

from csirig.common.files import sha256_of

ARCHIVES = sorted((Path(__file__).parents[1] / "archives").glob("*.zip"))
FILL = 20.5
GROW = f"""
from csirig.labelling.columns import COLUMNS, Column
COLUMNS.insert(3, Column("tilt_deg", "<f4", "added by a test", "deg", "xy", {FILL}))
"""
READ = """
import hashlib, sys
import numpy as np
from csirig.labelling import open_dataset
with open_dataset(sys.argv[1]) as data:
    np.savez(sys.argv[2], labels=data.labels, csi_sha256=hashlib.sha256(data.csi[:].tobytes()).hexdigest())
"""


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.stem)
def lab(request, tmp_path, monkeypatch):
    """The archive, unpacked, with csirig's labels grown by one column."""
    shutil.unpack_archive(request.param, tmp_path)
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(GROW)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    monkeypatch.setenv("CSIRIG_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def read(name):
    subprocess.run([sys.executable, "-c", READ, name, "read.npz"], check=True)
    with np.load("read.npz") as now:
        return dict(now)


def assert_holds(labels, stored):
    """Every stored label, and the fill value in each column that it lacked."""
    assert "tilt_deg" not in stored.dtype.names
    kept = labels[np.isin(labels["sample_id"], stored["sample_id"])]
    fills = {"tilt_deg": FILL, "evidence": 0, "missing_stations": 0}
    assert len(kept) == len(stored)
    for name in labels.dtype.names:
        expected = stored[name] if name in stored.dtype.names else fills.get(name, np.nan)
        np.testing.assert_array_equal(kept[name], expected, name)


def files_of(folder):
    return {
        path: sha256_of(path) for path in Path(folder).rglob("*") if path.suffix in (".h5", ".bin", ".sqlite")
    }


@pytest.mark.parametrize("name", ["dataset", "export", "killed"])
def test_it_reads_as_it_did_and_reading_changes_nothing(lab, csirig, name):
    before, now = files_of(name), read(name)
    with np.load(f"{name}.npz") as then:
        assert now["csi_sha256"] == then["csi_sha256"] and len(now["labels"]) == len(then["labels"])
        assert_holds(now["labels"], then["labels"])
    csirig("verify", name, "--complete", status=int(name == "killed"))
    assert csirig("verify", name).stdout.count("sound" if name != "export" else "every file matches")
    assert files_of(name) == before


def test_a_killed_run_resumes_and_rewrites_no_shard(lab, csirig):
    shards = files_of("killed/shards")
    assert json.loads(csirig("info", "killed", "--json").stdout)["provisional"] > 0
    csirig("run", "campaign.toml", "--rig", "rig.toml", "--out", "killed")
    csirig("verify", "killed", "--complete")
    labels = read("killed")["labels"]
    with np.load("killed.npz") as then:
        assert_holds(labels, then["labels"])
    assert len(set(zip(labels["table"], labels["point"], strict=True))) == len(labels) == 264
    assert shards.items() <= files_of("killed/shards").items()
    with h5py.File(max(Path("killed/shards").iterdir())) as newest:
        assert (newest["tilt_deg"][()] == FILL).all() and newest["side_channel"][0] == 21.5


def test_a_dataset_is_corrected_mirrored_and_exported_and_an_export_imported(lab, csirig):
    csirig("reject", "dataset", "--id", 0, "--reason", "door")
    csirig("mirror", "dataset", "mirror")
    csirig("export", "mirror", "again")
    csirig("import", "export", "imported")
    with np.load("dataset.npz") as then:
        assert_holds(read("again")["labels"], then["labels"][1:])
        imported = read("imported")
        assert imported["csi_sha256"] == then["csi_sha256"]
        assert np.array_equal(imported["labels"]["position_mm"], then["labels"]["position_mm"])


def test_a_model_predicts_as_it_did(lab, csirig):
    csirig("predict", "model.keras", "dataset", "--out", "now.npy")
    np.testing.assert_allclose(np.load("now.npy"), np.load("predicted.npy"), atol=0.01)


def test_a_queued_job_is_worked(lab, csirig):
    with closing(sqlite3.connect("home/queue/queue.sqlite")) as queue, queue:
        # It names its folders absolutely.
        queue.execute("UPDATE jobs SET job = replace(job, '/tmp/lab', ?)", [lab.as_posix()])

    def job():
        (only,) = json.loads(csirig("queue", "list", "--json").stdout)
        return only

    assert (job()["note"], job()["priority"], job()["state"]) == ("kept", 3, "waiting")
    with csirig_serve():
        until(lambda: (lab / "queued" / "report.html").exists())
        until(lambda: job()["state"] != "running")
    assert job()["state"] == "done"
    csirig("verify", "queued", "--complete")


def test_a_dataset_with_a_column_from_the_future_is_read_but_not_changed(lab, csirig, monkeypatch):
    csirig("reject", "dataset", "--id", 0, "--reason", "door")
    monkeypatch.delenv("PYTHONPATH")
    assert len(read("dataset")["labels"]) == 263
    refusal = csirig("reject", "dataset", "--id", 1, "--reason", "door", status=1)
    assert "newer csirig" in refusal.stderr and "tilt_x_deg" in refusal.stderr
