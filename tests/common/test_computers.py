"""What differs between computers: coarse clocks, renames that fail, and sleep."""

import itertools
import os
import random
import re
import sys
import time
from pathlib import Path

import pytest

from csirig.common import awake, clock, files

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
    root = Path(__file__).parents[2]
    for file in (*(root / "rig").rglob("*.py"), *(root / "acquisition").rglob("*.py")):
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


def test_the_desktop_is_asked_to_stay_awake(monkeypatch, tmp_path):
    import wakepy

    monkeypatch.setenv("WAKEPY_FAKE_SUCCESS", "1")
    monkeypatch.setattr(awake, "_SYSTEMD_RUNS", tmp_path / "absent")
    with awake.staying_awake():
        assert wakepy.current_mode().active
    assert wakepy.modecount() == 0


@pytest.mark.skipif(sys.platform == "win32", reason="systemd is Linux's")
def test_with_no_desktop_systemd_is_asked_for_as_long_as_the_block_lasts(monkeypatch, tmp_path, caplog):
    log, command = tmp_path / "log", tmp_path / "systemd-inhibit"
    command.write_text(f'#!/bin/sh\necho "$1" > {log}; shift 3; "$@"; echo released >> {log}\n')
    command.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("WAKEPY_FORCE_FAILURE", "1")
    monkeypatch.setattr(awake, "_SYSTEMD_RUNS", tmp_path)
    with awake.staying_awake():
        assert not log.exists() or "released" not in log.read_text()
    assert log.read_text().split() == ["--what=idle:sleep", "released"] and not caplog.records
