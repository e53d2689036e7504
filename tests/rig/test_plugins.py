"""Drivers that plug in, and the conformance tests for their authors."""

import math
import os
import subprocess
import sys
import time
import tomllib
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest
from table_helpers import bench

from csirig.acquisition.rig_file import load_rig
from csirig.common.errors import InputError
from csirig.labelling import open_dataset
from csirig.rig.conformance import station_problems, table_problems
from csirig.rig.drivers import open_table
from csirig.rig.table import TableLink

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"


@pytest.fixture
def example(tmp_path, monkeypatch):
    """The example's rig, with its package installed as far as entry points go."""
    groups = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]
    groups["csirig.tables"]["broken"] = "no_such_module:Stage"
    (info := tmp_path / "csirig_example-0.1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: csirig-example\nVersion: 0.1.0\n")
    lines = (
        line for group, names in groups.items() for line in [f"[{group}]", *map(" = ".join, names.items())]
    )
    (info / "entry_points.txt").write_text("\n".join(lines))
    for folder in (tmp_path, EXAMPLE):
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    return load_rig(EXAMPLE / "rig.toml")


def test_the_example_passes_its_own_tests(example):
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", EXAMPLE / "test_conformance.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "9 passed" in done.stdout, done.stdout


def test_a_campaign_runs_on_the_example(example, csirig, tmp_path):
    csirig("run", EXAMPLE / "campaign.toml", "--rig", EXAMPLE / "rig.toml", "--out", tmp_path / "out")
    with open_dataset(tmp_path / "out") as data:
        assert {(x, y) for x, y, _ in data.positions_mm} == {
            (x, 1000 + y) for x in range(0, 25, 5) for y in range(0, 25, 5)
        }


@pytest.mark.parametrize(
    ("driver", "words"), [("stag", "grbl, broken, example-stage"), ("broken", "reinstall")]
)
def test_a_driver_that_cannot_be_had_is_explained(example, driver, words):
    with pytest.raises(InputError, match=words):
        open_table(TableLink(name="t1", driver=driver))


@pytest.mark.parametrize("homing", ["switches", "manual"])
def test_the_grbl_driver_conforms(homing):
    with bench(homed=False, homing=homing) as rig:
        assert table_problems(TableLink(name="t1", port=rig.twin.ports[0], homing=homing), rig.truth_mm) == []


@pytest.mark.parametrize(
    ("method", "flawed", "words"),
    [
        ("read_position", lambda self: (0, 0), "gives (0, 0), not (10.0, 0)"),
        ("start_move", lambda self, *_: None, "before homing"),
        ("stop", lambda self: 1 / 0, "ZeroDivisionError, which is no csirig error"),
        ("stop", lambda self: None, "lost the position"),
    ],
)
def test_a_flawed_stage_is_told_its_flaw(example, monkeypatch, method, flawed, words):
    monkeypatch.setattr(import_module("csirig_example.stage").ExampleStage, method, flawed)
    assert words in "\n".join(table_problems(example.tables[0]))


@pytest.mark.parametrize(
    ("method", "flaw", "words"),
    [
        ("connect", lambda facts: replace(facts, turning=None), "as `turning`"),
        ("connect", lambda facts: replace(facts, z_homes_at=None), "must give z_homes_at"),
        ("connect", lambda facts: replace(facts, z_limits=(0, 1)), "a positive speed"),
        ("read_position", lambda at: at[:2], "gives (0.0, 0.0), not (0, 0, 0, 0)"),
        ("read_position", lambda at: (*at[:2], at[3], at[2]), "read_position() gives"),
        ("read_position", lambda at: (*at[:3], math.radians(at[3])), "read_position() gives"),
    ],
)
def test_a_flaw_in_z_or_the_angle_is_told(example, monkeypatch, method, flaw, words):
    stage = import_module("csirig_example.stage").ExampleStage
    sound = getattr(stage, method)
    monkeypatch.setattr(stage, method, lambda self: flaw(sound(self)))
    link = example.tables[0].model_copy(update={"travel_mm": (100, 100, 50), "travel_deg": 360})
    assert words in "\n".join(table_problems(link))


@pytest.mark.parametrize(
    ("flaw", "words"),
    [
        (lambda frame: {"monotonic_ns": frame.monotonic_ns - 10**12}, "before not_before_ns"),
        (lambda frame: {"monotonic_ns": time.monotonic_ns() + 10**12}, "in the future"),
        (lambda frame: {"seq": 0}, "seq must rise"),
        (lambda frame: {"raw": frame.raw.astype(float)}, "float64"),
        (lambda frame: {"raw": frame.raw * 0}, "empty"),
    ],
)
def test_a_flawed_radio_is_told_its_flaw(example, monkeypatch, flaw, words):
    radio = import_module("csirig_example.radio").ExampleRadio
    capture = radio.capture
    monkeypatch.setattr(radio, "capture", lambda *given: replace(frame := capture(*given), **flaw(frame)))
    assert words in "\n".join(station_problems(example.station))
