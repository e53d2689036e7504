"""The parser and the twin's boards against exchanges recorded from the real firmware."""

import json
import random
import re

import pytest

from csirig.rig.grbl.replies import Noise, ReplyParser, Status, parse_line
from csirig.rig.twin.boards.board import Board
from csirig.rig.twin.boards.spec import TwinTableSpec
from csirig.rig.twin.boards.table import BYTE_S

HOMING = {22: 1}
SETTINGS = {
    "boot_homing_lock": HOMING,
    "homing_xy": HOMING,
    "homing_xy_positive_end": HOMING | {23: 0},
    "homing_reset": HOMING,
    "homing_single_axis_unsupported": HOMING,
    "homing_fail_no_z_switch": HOMING,
    "homing_fail_stuck_switch": HOMING,
    "soft_limit": HOMING | {20: 1},
    "hard_limit_glitch": {21: 1},
    "hard_limit_early_reset_ignored": {21: 1},
    "idle_delay_25": {1: 25},
    "idle_delay_250": {1: 250},
    "rx_overflow": {10: 3},
}
CUT_SHORT = {
    "feed_hold_resume",
    "hold_then_reset",
    "hard_limit_glitch",
    "hard_limit_early_reset_ignored",
    "homing_reset",
    "homing_single_axis_unsupported",
    "reset_during_motion",
    "reset_during_sync",
}
NOT_MODELLED = {"lost_steps_probe"}  # the tables have no probe
# The twin's failed homings are injected, so only their order of replies is the firmware's.
ORDER_ONLY = {"homing_fail_no_z_switch": 9, "homing_fail_stuck_switch": 8}


@pytest.fixture(scope="module")
def transcripts(reference_data):
    files = sorted((reference_data / "grbl" / "transcripts").glob("*.jsonl"))
    assert len(files) >= 48
    return {file.stem: [json.loads(line) for line in file.read_text().splitlines()] for file in files}


def test_every_recorded_reply_is_understood_however_it_is_cut(transcripts):
    for name, rows in transcripts.items():
        data = "".join(row["data"] for row in rows if row["dir"] == "rx").encode("latin-1")
        whole, parser = ReplyParser().feed(data), ReplyParser()
        assert len(whole) == len(data.split()) - data.count(b" "), name
        assert not [reply for reply in whole if isinstance(reply, Noise)], name
        assert [reply for byte in data for reply in parser.feed(bytes([byte]))] == whole


def prepared_board(name):
    spec = TwinTableSpec(
        settings={22: 0, 130: 1250, 131: 1250} | SETTINGS.get(name, {}),
        switches="positive" if name.endswith("positive_end") else "negative",
        start_mm={"homing_reset": (95, 95), "lost_steps_limit_pin": (0, 0)}.get(name, (5, 5)),
        backlash_mm=0,
    )
    board = Board(spec, random.Random(0))
    board.firmware.damaged = name == "boot_blank_eeprom"
    board.advance(0)
    if name in ("soft_limit", "homing_single_axis_unsupported"):
        board.receive(b"$X\n")
    if name.endswith("positive_end"):
        board.receive(b"???")  # it was recorded after another
    if not name.startswith("boot"):
        board.said.clear()
    if name in ORDER_ONLY:
        board.homing_failures.append(ORDER_ONLY[name])
    if name.startswith("hard_limit"):
        board.at(0.202, lambda: board.alarm(1))
    if name.startswith("chip_reset"):
        board.at(0.202, lambda: board.reboot(0))
    if name == "lost_steps_limit_pin":
        board.at(0.55, lambda: board.carriage.slip(0.55, -1, 0))
    return board


def replay(name, rows):
    board = prepared_board(name)
    replies = 0
    for row in rows:
        replies += row["dir"] == "rx"
        if row["dir"] == "tx":
            board.advance(row["t_ms"] / 1000 + len(row["data"]) * BYTE_S)
            while len(board.said) < replies and board.next_event_s < 60:  # the host had waited for them
                board.advance(board.next_event_s)
            board.receive(row["data"].encode("latin-1"))
    board.advance(board.now_s + 60)
    return board.said


def differences(name, rows):
    recorded = [(row["t_ms"] / 1000, row["data"].rstrip("\r\n")) for row in rows if row["dir"] == "rx"]
    said = replay(name, rows)
    if len(said) != len(recorded):
        yield f"{[line for _, line in said]} in place of {[line for _, line in recorded]}"
        return
    for (real_s, real), (twin_s, twin) in zip(recorded, said, strict=True):
        report, ours = parse_line(real), parse_line(twin)
        if name in ORDER_ONLY:
            real, twin = real.partition("|")[0], twin.partition("|")[0]
        elif abs(real_s - twin_s) > 0.06:  # the board alone takes no time to print
            yield f"{twin} at {twin_s:.3f} s in place of {real_s:.3f} s"
        if (
            isinstance(report, Status)
            and name not in ORDER_ONLY
            and (report.state == "Run" or name in CUT_SHORT)
        ):
            # Grbl's reported speed runs ahead by its segment buffer.
            real, twin = (re.sub(r"Pos:[^|]*\|FS:\d+", "", line) for line in (real, twin))
            if abs(report.position[0] - ours.position[0]) > 0.4:
                yield f"{ours} in place of {report}"
        if real != twin:
            yield f"{twin} in place of {real}"


def test_the_twin_answers_as_the_firmware_does(transcripts):
    found = {
        name: list(differences(name, rows)) for name, rows in transcripts.items() if name not in NOT_MODELLED
    }
    assert {name: wrong for name, wrong in found.items() if wrong} == {}
