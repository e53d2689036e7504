"""What differs between computers: coarse clocks, renames that fail, sleep, and TensorFlow's builds."""

import itertools
import os
import random
import re
import sys
import time
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from csirig.common import awake, clock, files

ROOT = Path(__file__).parents[2]
TICK_NS = 15_625_000


class Counters:
    """Windows' two, with their own origins and crystals. Reading one takes 20 microseconds."""

    def __init__(self, drift):
        self.true_ns, self.drift = 7_654_321_000, drift

    def coarse_ns(self):
        self.true_ns += 20_000
        return self.true_ns // TICK_NS * TICK_NS

    def fine_ns(self):
        self.true_ns += 20_000
        return round(self.true_ns * (1 + self.drift)) + 10**15


def test_a_coarse_clock_is_refined_to_a_fraction_of_a_millisecond():
    counters, chance = Counters(0), random.Random(0)
    refined = clock.RefinedCounter(counters.coarse_ns, counters.fine_ns)
    for _ in range(300):
        counters.true_ns += chance.randrange(50_000_000)
        assert abs(refined() - counters.true_ns) < 200_000


@pytest.mark.parametrize("drift", [-1e-4, 1e-4])
def test_a_refined_clock_stays_with_the_one_that_plug_ins_read_for_a_whole_night(drift):
    counters, chance, readings_ns = Counters(drift), random.Random(0), []
    refined = clock.RefinedCounter(counters.coarse_ns, counters.fine_ns)
    for _ in range(5000):
        counters.true_ns += chance.choice([0, chance.randrange(30 * 10**9)])
        before_ns = counters.coarse_ns()
        readings_ns.append(refined())
        assert before_ns <= readings_ns[-1] <= counters.coarse_ns() + 100_000_000
    assert readings_ns == sorted(readings_ns)


def test_this_computers_clock_is_fine_and_is_the_one_that_plug_ins_read():
    before_ns, ours_ns, after_ns = time.monotonic_ns(), clock.monotonic_ns(), time.monotonic_ns()
    assert before_ns <= ours_ns <= after_ns + 100_000_000
    before_ns, ours_ns, after_ns = time.time_ns(), clock.time_ns(), time.time_ns()
    assert before_ns <= ours_ns <= after_ns + 2 * TICK_NS
    for read in (clock.monotonic_ns, clock.time_ns):
        readings_ns = sorted({read() for _ in range(2000)})
        assert min(b - a for a, b in itertools.pairwise(readings_ns)) < TICK_NS / 20


def test_nothing_that_measures_reads_the_coarse_clocks():
    for file in (*(ROOT / "rig").rglob("*.py"), *(ROOT / "acquisition").rglob("*.py")):
        assert not re.findall(r"\btime\.(?:monotonic|time)(?:_ns)?\(", file.read_text(encoding="utf-8")), file


@pytest.mark.parametrize(("refusals", "content"), [(3, b"new"), (1000, b"old")])
def test_a_rename_waits_for_a_reader_but_not_for_ever(tmp_path, monkeypatch, refusals, content):
    path, tries, really = tmp_path / "latch", itertools.count(), Path.replace
    path.write_bytes(b"old")

    def replace(source, target):
        if next(tries) < refusals:
            raise PermissionError("in use")
        return really(source, target)

    monkeypatch.setattr(Path, "replace", replace)
    monkeypatch.setattr(files, "_OPEN_FILES_BLOCK_RENAMES", True)
    monkeypatch.setattr(files, "_RENAME_WAITS_S", [0] * 5)
    try:
        files.write_whole(path, b"new")
    except PermissionError:
        assert content == b"old"
    assert path.read_bytes() == content


def test_a_name_that_the_outputs_encoding_lacks_ends_no_command(csirig, tmp_path):
    as_on_windows = os.environ | {"PYTHONIOENCODING": "cp1252:strict"}
    said = csirig("station", "keys", tmp_path / "北京", env=as_on_windows).stdout
    assert r"\u5317\u4eac" in said and (tmp_path / "北京" / "station").is_dir()


def test_the_desktop_is_asked_to_stay_awake(monkeypatch, tmp_path):
    import wakepy

    monkeypatch.setenv("WAKEPY_FAKE_SUCCESS", "1")
    monkeypatch.setattr(awake, "_SYSTEMD_RUNS", tmp_path / "absent")
    with awake.staying_awake():
        assert wakepy.current_mode().active
    assert wakepy.modecount() == 0


@pytest.fixture
def systemd_inhibit(monkeypatch, tmp_path):
    """A computer with no desktop session. Gives a function that sets what that command does."""
    if sys.platform == "win32":
        pytest.skip("systemd is Linux's")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("WAKEPY_FORCE_FAILURE", "1")
    monkeypatch.setattr(awake, "_SYSTEMD_RUNS", tmp_path)
    monkeypatch.setattr(awake, "_SLEEP_IS_MASKED", tmp_path / "sleep.target")
    (command := tmp_path / "systemd-inhibit").touch(mode=0o700)
    return lambda script: command.write_text(f"#!/bin/sh\n{script}\n")


def test_with_no_desktop_systemd_is_asked_for_as_long_as_the_block_lasts(systemd_inhibit, tmp_path, caplog):
    log = tmp_path / "log"
    systemd_inhibit(f'echo "$1" > {log}; shift 3; "$@"; echo released >> {log}')
    with awake.staying_awake():
        assert log.read_text().split() == ["--what=idle:sleep"]
    assert log.read_text().split() == ["--what=idle:sleep", "released"] and not caplog.records


def test_a_refusal_by_systemd_is_told_until_its_cure_is_applied(systemd_inhibit, tmp_path, caplog):
    systemd_inhibit("exit 1")  # its default for an account that is not logged in at the screen
    with awake.staying_awake():
        assert "systemctl mask sleep.target" in caplog.text
    caplog.clear()
    (tmp_path / "sleep.target").symlink_to(os.devnull)
    with awake.staying_awake():
        assert not caplog.records


@pytest.mark.parametrize(
    ("computer", "has_build"),
    [
        ("linux x86_64 3.11", True),
        ("linux aarch64 3.14", True),
        ("win32 AMD64 3.13", True),
        ("darwin arm64 3.12", True),
        ("darwin x86_64 3.12", False),
        ("win32 ARM64 3.13", False),
        ("linux armv7l 3.11", False),
        ("linux x86_64 3.15", False),
    ],
)
def test_tensorflow_is_required_only_where_it_has_a_build(computer, has_build):
    facts = dict(zip(("sys_platform", "platform_machine", "python_version"), computer.split(), strict=True))
    listed = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    required = {each.name for each in listed if each.marker and each.marker.evaluate(facts)}
    assert required == ({"tensorflow", "keras"} if has_build else set())
