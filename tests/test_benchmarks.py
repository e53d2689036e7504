import runpy
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


def test_a_failing_command_fails_its_benchmark(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", sys.path.copy())
    run_command = runpy.run_path(BENCHMARKS / "harness.py")["run_command"]
    assert run_command("--help").wall_s > 0
    with pytest.raises(SystemExit, match="exited with"):
        run_command("info", tmp_path / "absent")


def test_a_failing_benchmark_fails_them_all(monkeypatch):
    monkeypatch.setattr("sys.argv", ["all.py", "--only", "tables", "--no-such-option"])
    with pytest.raises(SystemExit, match="failed: tables"):
        runpy.run_path(BENCHMARKS / "all.py")
