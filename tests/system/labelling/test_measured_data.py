"""The worked example of docs/measured-data.md: measured Wi-Fi CSI, from arrays to a published export."""

import json
import subprocess
import sys

import numpy as np

CREDIT = "WSR toolbox dataset, Harvard REACT lab (Jadhav et al., arXiv 2109.12205), BSD 2-Clause licence"
WITHOUT_CSIRIG = """
import sys
sys.modules["csirig"] = None
import numpy as np
from load_csi import read_csi, read_index
index = read_index()
np.savez(sys.argv[1], csi=read_csi(index), x_mm=index["x_mm"], y_mm=index["y_mm"])
"""


def test_the_whole_job_runs_with_no_tuning_flags(csirig, reference_data, tmp_path):
    def run(*arguments):
        return csirig(*arguments, cwd=tmp_path).stdout

    source, known_mm = reference_data / "data/wsr", {}
    for name, folder in (("train", "wsr"), ("test", "wsr-test")):
        arrays = dict(np.load(source / f"los-a-{name}.npz"))
        known_mm[name] = arrays.pop("position_mm")
        np.savez(tmp_path / f"{name}.npz", **arrays)
        said = run(
            "import",
            f"{name}.npz",
            folder,
            "--trajectory",
            source / "los-a-trajectory.csv",
            "--credit",
            CREDIT,
        )
        assert f"Imported {len(known_mm[name]):,} samples" in said and "has its own clock" in said

    assert "No suspects" in run("audit", "wsr")
    run("train", "wsr", "--out", "wsr.model")
    scores = json.loads(run("evaluate", "wsr.model", "wsr-test", "--json"))
    assert scores["samples"] == len(known_mm["test"]) and not scores["near_chance"]
    assert scores["network"]["mean_mm"] <= min(15, scores["amplitude_neighbour"]["mean_mm"] / 5)
    assert scores["trusted_share"] >= 0.8 and scores["tolerance_mm"] <= 30
    assert scores["trusted_within_tolerance"] >= 0.97

    run("report", "wsr")
    assert "9,071" in (tmp_path / "wsr/report.html").read_text(encoding="utf-8")
    run("export", "wsr", "release")
    assert CREDIT in (tmp_path / "release/README.md").read_text(encoding="utf-8")
    subprocess.run(
        [sys.executable, "-c", WITHOUT_CSIRIG, tmp_path / "read.npz"], cwd=tmp_path / "release", check=True
    )
    with np.load(tmp_path / "read.npz") as read, np.load(source / "los-a-train.npz") as given:
        assert np.array_equal(read["csi"], given["csi"])
        errors_mm = np.hypot(read["x_mm"] - known_mm["train"][:, 0], read["y_mm"] - known_mm["train"][:, 1])
    assert np.percentile(errors_mm, 99.9) < 0.1
