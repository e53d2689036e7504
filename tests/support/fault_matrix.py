"""Every kind of rig, crossed with every kind of fault, under default settings.

A cell is one small campaign. `run_cell` records it in the memory lab, and compares it with the twin's truth.
"""

import itertools
import json
import sysconfig
import time
import zlib
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from tempfile import TemporaryFile
from unittest import mock

import numpy as np
from campaigns import true_records, write_settings
from inline_process import inline_live_checks
from memory_lab import memory_lab, small_rig

from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.engine.control import read_status
from csirig.acquisition.engine.events import Event
from csirig.acquisition.engine.timed_captures import TimedCaptures
from csirig.acquisition.planning.campaign_file import CampaignFile
from csirig.acquisition.planning.plan import make_plan
from csirig.acquisition.rig_file import RigFile
from csirig.acquisition.twin_rig import running_twin, with_twin
from csirig.common.errors import CsirigError
from csirig.labelling import open_dataset
from csirig.labelling.curation.judgement import judge
from csirig.labelling.evidence import Claim, Result
from csirig.labelling.store.metadata import Metadata
from csirig.labelling.store.writer import Store
from csirig.rig.twin.faults import Fault

CSIRIG = Path(sysconfig.get_path("scripts"), "csirig")
LIMIT_MM = 0.5
MOST_RETAKEN = 0.005  # with no fault
ALARMS = (Event.SLIP, Event.DISTURBANCE, Event.ROOM_CHANGED)
FOR_GOOD = {"duration_s": float("inf")}
ROOMS = {
    "still": {"drift_sources": 0},
    "drift32": {"drift_sources": 32},
    "drift512": {"drift_sources": 512},
    "anechoic": {"room": "anechoic"},
    "traced": {"room": "traced"},
}
AREAS_MM = {("step", 5): (70, 45), ("step", 50): (400, 400), ("fly", 5): (250, 20), ("fly", 50): (400, 400)}
STRIPS_MM = {5: (1250, 10), 50: (1250, 50)}  # by step


@dataclass(frozen=True)
class Trouble:
    fault: dict | None = None  # injected in mid-run
    truth: dict = field(default_factory=dict)  # how the table differs from its rig file, from the start
    # A lasting one may end in a refusal or an incomplete run, whose message has one of these words.
    named_by: tuple[str, ...] = ()


BEHIND = ("behind", "late", "stale", "fresh")
TROUBLES = {
    "none": Trouble(),
    "slip": Trouble({"kind": "slip", "x_mm": 0.42, "y_mm": -0.42}),
    "far-slip": Trouble({"kind": "slip", "x_mm": 3, "y_mm": 20}),
    "creep": Trouble({"kind": "creep", "x_mm": 1.2, "y_mm": 0.8, "moves": 150}),
    "cancelling-slips": Trouble({"kind": "cancelling_slips", "x_mm": 2, "y_mm": 1, "moves": 12}),
    "reboot": Trouble({"kind": "reboot", "during_move": True}),
    "limit-alarm": Trouble({"kind": "alarm", "during_move": True}),
    "unplugged": Trouble({"kind": "vanish", "during_move": True}),
    "dropped-digit": Trouble({"kind": "dropped_digit"}),
    "late-frames": Trouble(
        {"kind": "stale_frames", "behind": 1, "fresh_stamps": True, "duration_captures": 40}
    ),
    "frozen-estimate": Trouble({"kind": "frozen_estimate", "duration_captures": 5}),
    "leaked-pilot": Trouble({"kind": "leaked_pilot", "duration_captures": 12}),
    "silent-user": Trouble({"kind": "silent_user", "duration_captures": 6}),
    "radio-restart": Trouble({"kind": "restart", "duration_s": 2}),
    "new-phases": Trouble({"kind": "new_phases"}),
    "person": Trouble({"kind": "person", "duration_s": 8}),
    "late-for-good": Trouble(
        {"kind": "stale_frames", "behind": 1, "fresh_stamps": True, **FOR_GOOD}, {}, BEHIND
    ),
    "leak-for-good": Trouble({"kind": "leaked_pilot", **FOR_GOOD}, {}, ("leak", "user")),
    "swapped-users": Trouble({"kind": "swapped_users"}, {}, ("user",)),
    "door": Trouble({"kind": "room_door"}, {}, ("room",)),
    "dead-motor": Trouble({"kind": "dead_motor"}, {}, ("motor", "axis", "homing")),
    "dead-table": Trouble({"kind": "dead"}, {}, ("t1",)),
    "snag": Trouble({"kind": "snag", "every": 15}, {}, ("snag", "out of place")),
    "pulled-aside": Trouble({"kind": "pulled_aside"}, {}, ("audit", "neighbour", "cable")),
    "backlash": Trouble(None, {"backlash_mm": 0.6}, ("backlash",)),
    "mirrored": Trouble(None, {"mirrored": True}, ("mirror",)),
    "exchanged": Trouble(None, {"mirrored": True, "rotation_deg": 90}, ("exchang",)),
    "halved": Trouble(None, {"scale": (0.5, 0.5)}, ("half", "halved")),
    "doubled": Trouble(None, {"scale": (2, 2)}, ("twice", "double")),
}
GEOMETRY = ("mirrored", "exchanged", "halved", "doubled")


@dataclass(frozen=True)
class Kind:
    """A stage other than an XY table. Its own troubles are on the axis that it adds."""

    table: dict
    grids: dict  # by step
    middle: dict  # a point of both grids
    own_troubles: dict

    @property
    def troubles(self):
        return {name: each for name, each in TROUBLES.items() if name not in GEOMETRY} | self.own_troubles


def _along(key, axis):
    """Troubles whose sizes are in mm or degrees, as `key` says."""
    faults = {
        "slip": {"kind": "slip", key: 1},
        "slip-back": {"kind": "slip", key: -1},
        "far-slip": {"kind": "slip", key: 15},
        "creep": {"kind": "creep", key: 1.4, "moves": 150},
        "cancelling-slips": {"kind": "cancelling_slips", key: 2, "moves": 12},
        "snag": {"kind": "snag", key: 2, "every": 15},
        "pulled-aside": {"kind": "pulled_aside", key: 3},
        "dead-motor": {"kind": "dead_motor", "axis": axis},
        "dropped-digit": {"kind": "dropped_digit", "axis": axis},
    }
    return {name: replace(TROUBLES.get(name, Trouble()), fault=fault) for name, fault in faults.items()}


KINDS = {
    "rail": Kind(
        {"travel_mm": (1000,)},
        {5: {"area_mm": [[0], [600]]}, 50: {"step_mm": 50, "repeats": 3}},
        {"at_x_mm": 300},
        _along("x_mm", 0)
        | {
            "mirrored": Trouble(None, {"rotation_deg": 180}, ("the other way",)),
            "halved": TROUBLES["halved"],
            "doubled": TROUBLES["doubled"],
        },
    ),
    "gantry": Kind(
        {"travel_mm": (400, 400, 300), "z_homes_at": "bottom"},
        {
            5: {"area_mm": [[30, 45, 40], [70, 55, 60]]},
            50: {"step_mm": 50, "area_mm": [[0, 0, 0], [200, 150, 200]]},
        },
        {"at_x_mm": 50, "at_y_mm": 50, "at_z_mm": 50},
        _along("z_mm", 2)
        | {
            "slip-x": Trouble({"kind": "slip", "x_mm": 1}),
            "slip-y": Trouble({"kind": "slip", "x_mm": 0, "y_mm": 1}),
            "backlash": Trouble(None, {"backlash_mm": [0, 0, 0.6]}, ("backlash",)),
            "mirrored": Trouble(None, {"z_homes_at": "top"}, ("z_homes_at",)),
            "halved": Trouble(None, {"scale": (1, 1, 0.5)}, ("half",)),
            "doubled": Trouble(None, {"scale": (1, 1, 2)}, ("twice",)),
        },
    ),
    "turntable": Kind(
        {"travel_mm": (), "travel_deg": 350, "arm_mm": 100},
        {5: {"step_deg": 3}, 50: {"step_deg": 30, "repeats": 5}},
        {"at_angle_deg": 180},
        _along("angle_deg", 0)
        | {
            "backlash": Trouble(None, {"backlash_deg": 0.4}, ("backlash",)),
            "mirrored": Trouble(None, {"clockwise": True}, ("clockwise",)),
            "halved": Trouble(None, {"arm_mm": 50}, ("arm_mm",)),
            "doubled": Trouble(None, {"arm_mm": 200}, ("arm_mm",)),
        },
    ),
}


@dataclass(frozen=True)
class Cell:
    antennas: int
    step_mm: int
    phase: str  # "locked" or "random"
    room: str
    mode: str
    trouble: str
    strip: bool = False  # a few rows as long as the paper's, in place of a small area
    kind: str = ""  # one of KINDS, in place of an XY table

    def __str__(self):
        rig = (
            f"{self.kind}-" * bool(self.kind)
            + f"{self.antennas}ant-{self.step_mm}mm-{self.phase}-{self.room}"
        )
        return f"{rig}-{self.mode}-{self.trouble}{'-strip' * self.strip}"

    @property
    def troubles(self):
        return KINDS[self.kind].troubles if self.kind else TROUBLES

    @property
    def area_mm(self):
        return STRIPS_MM[self.step_mm] if self.strip else AREAS_MM[self.mode, self.step_mm]


def all_cells(rooms=("still", "drift32", "drift512", "anechoic")):
    axes = (1, 4, 64), (5, 50), ("locked", "random"), rooms, ("step", "fly"), TROUBLES
    return list(itertools.starmap(Cell, itertools.product(*axes)))


def strip_cells():
    return [replace(cell, strip=True) for cell in all_cells() if cell.trouble == "none"]


def stage_cells():
    """Rails, gantries and turntables, stepped."""
    rigs = list(itertools.product((1, 4, 64), (5, 50), ("locked", "random"), list(ROOMS)[:4]))
    return [
        Cell(*rig, "step", trouble, kind=name)
        for name, kind in KINDS.items()
        for rig, trouble in itertools.product(rigs, kind.troubles)
    ]


@dataclass
class Observed:
    ending: str  # the outcome's state, or "refused"
    message: str
    rig_s: float
    samples: int = 0
    retaken: int = 0
    flown: float = 0.0  # the share of samples taken on the move
    worst_mm: float = 0.0
    worst_stated_mm: float = 0.0
    covered: float = 1.0  # the share of errors within their stated uncertainty
    unchecked: tuple[str, ...] = ()  # what the dataset says that it cannot tell of the table with the trouble
    mixed_epoch: bool = False
    rejected: dict = field(default_factory=dict)  # how many samples, by reason
    epochs: tuple[str, ...] = ()  # why each after the first was opened
    alarms: tuple[str, ...] = ()  # the kinds of event that speak of a slip or a change


@contextmanager
def after_stored(count, action):
    """Calls `action` once, when so many samples have gone into a store."""
    append, left = Store.append, count

    def counting(store, samples, *arguments, **keys):
        nonlocal left
        before, left = left, left - len(samples.labels)
        if left <= 0 < before:
            action()
        return append(store, samples, *arguments, **keys)

    with mock.patch.object(Store, "append", counting):
        yield


@contextmanager
def before_timed_capture(action):
    """Gives a function of n: `action` is then called before the n-th next capture in flight."""
    capture, left = TimedCaptures.capture, [0]

    def counting(*arguments):
        left[0] -= 1
        if not left[0]:
            action()
        return capture(*arguments)

    with mock.patch.object(TimedCaptures, "capture", counting):
        yield lambda count: left.__setitem__(0, count)


@dataclass(frozen=True)
class Trial:
    """What a cell records, and when its fault comes."""

    rig: RigFile
    campaign: CampaignFile
    first_fault: Fault | None  # there from the start
    fault: Fault | None
    after_samples: int
    # A row is stored only once it is flown, so its fault waits for the middle of the next.
    captures_later: int


def draw_trial(cell, seed, area_mm=None):
    trouble, area_mm = cell.troubles[cell.trouble], area_mm or cell.area_mm
    seed = zlib.crc32(f"{cell} {seed}".encode())
    if kind := KINDS.get(cell.kind):
        table, grid, middle = kind.table, kind.grids[cell.step_mm], kind.middle
    else:
        table = {"travel_mm": (max(area_mm[0], 400), 400)}
        grid = {"step_mm": cell.step_mm, "area_mm": [[0, 0], area_mm]}
        x_mm, y_mm = (side // 2 // cell.step_mm * cell.step_mm for side in area_mm)
        middle = {"at_x_mm": x_mm, "at_y_mm": y_mm}
    rig = small_rig(2, cell.antennas, table=table, seed=seed, **ROOMS[cell.room])
    campaign = CampaignFile(
        name="matrix",
        grid=grid,
        motion={"mode": cell.mode},
        validation={"model": "none"},
        checks={"pause_s": 60},  # nobody comes to accept a changed room
    )
    moment = int(make_plan(campaign, rig).wanted.sum() * np.random.default_rng(seed).uniform(0.2, 0.7))
    keys = trouble.fault
    pulled = keys and keys["kind"] == "pulled_aside"
    return Trial(
        with_twin(rig, synchronised=cell.phase == "locked", tables={"t1": trouble.truth}),
        campaign,
        first_fault=Fault(**keys, **middle) if pulled else None,
        fault=Fault(**keys) if keys and not pulled else None,
        after_samples=moment,
        captures_later=1 + moment % (area_mm[0] // cell.step_mm - 1) if cell.mode == "fly" else 0,
    )


def run_cell(cell, out, seed=0, area_mm=None):
    trial, injected = draw_trial(cell, seed, area_mm), []
    with memory_lab(trial.rig) as (rig, lab):

        def inject():
            injected.append(len(lab.truth()))
            lab.inject(trial.fault)

        def strike():
            return in_flight(trial.captures_later) if trial.captures_later else inject()

        if trial.first_fault:
            lab.inject(trial.first_fault)
        try:
            with (
                before_timed_capture(inject) as in_flight,
                after_stored(trial.after_samples, strike if trial.fault else lambda: None),
                inline_live_checks(),
            ):
                outcome = run_campaign(trial.campaign, rig, out)
            seen = Observed(outcome.state, outcome.message, lab.clock.elapsed_s)
        except CsirigError as error:
            seen = Observed("refused", str(error), lab.clock.elapsed_s)
        return _concluded(seen, cell, trial, out, lab, injected)


def run_cell_by_command(cell, out, seed=0):
    """The same in real time: the installed command records, and the twin has a process of its own."""
    trial, injected = draw_trial(cell, seed), []
    out.parent.mkdir(parents=True, exist_ok=True)
    with running_twin(with_twin(trial.rig, realtime=True)) as (rig, twin), TemporaryFile("w+") as errors:
        campaign_path = write_settings(out.parent / "campaign.toml", trial.campaign)
        rig_path = write_settings(out.parent / "rig.toml", rig)
        command = [CSIRIG, "run", campaign_path, "--rig", rig_path, "--out", out, "--json"]
        if trial.first_fault:
            twin.inject(trial.first_fault)
        began_s = time.monotonic()
        with Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=errors, text=True) as run:
            while trial.fault and not injected and run.poll() is None:
                status = read_status(out)
                if status and sum(table.recorded for table in status.tables) >= trial.after_samples:
                    # Some captures ahead, so that the twin has the fault before that one is taken.
                    injected.append(len(twin.truth()) + 4 + trial.captures_later)
                    twin.inject(trial.fault.model_copy(update={"at_capture": injected[0]}))
                time.sleep(0.2)
            printed = run.communicate()[0]
        if printed:
            outcome = json.loads(printed)
            assert (run.returncode == 0) == (outcome["state"] == "complete"), printed
            seen = Observed(outcome["state"], outcome["message"], time.monotonic() - began_s)
        else:
            errors.seek(0)
            said = errors.read()
            assert "error: " in said and "Traceback" not in said, said
            seen = Observed("refused", said.partition("error: ")[2].strip(), time.monotonic() - began_s)
        return _concluded(seen, cell, trial, out, twin, injected)


def _concluded(seen, cell, trial, out, twin, injected):
    truth = twin.truth()
    assert not twin.misuses()
    struck = injected and injected[0] <= len(truth)
    assert struck or not trial.fault or seen.ending != "complete", "the fault was never injected"
    if (out / "metadata.sqlite").exists():
        _compare(seen, cell, out, truth, injected)
    return seen


def _compare(seen, cell, out, truth, injected):
    with open_dataset(out) as data:
        labels = data.labels
    judgement = judge(out)
    seen.samples, seen.retaken = len(labels), judgement.counts.retaken
    with Metadata(out) as metadata:
        seen.rejected = dict(Counter(metadata.rejected()[1]).most_common(5))
        seen.epochs = tuple(epoch["reason"] for epoch in metadata.epochs()[1:])
        seen.alarms = tuple(kind for kind in metadata.event_counts() if kind in ALARMS)
    if not len(labels):
        return
    seen.flown = float(np.mean(labels["speed_mm_s"] > 0))
    true = true_records(labels, truth)
    true_mm = true["position_mm"][np.arange(len(labels)), labels["user"]]
    errors_mm = np.linalg.norm(labels["position_mm"] - true_mm, axis=1)
    seen.worst_mm, seen.worst_stated_mm = float(errors_mm.max()), float(labels["uncertainty_mm"].max())
    seen.covered = float(np.mean(errors_mm <= labels["uncertainty_mm"]))
    results = {claim.name.lower(): judgement.claims[claim].result for claim in Claim}
    results["audit"] = judgement.audit.result
    seen.unchecked = tuple(name for name, result in results.items() if result == Result.CANNOT_TELL)
    seen.unchecked += ("passing errors",) * bool(judgement.claims[Claim.POSITION].unchecked)
    if injected and cell.trouble in ("door", "radio-restart", "new-phases"):
        after = true["capture"] >= injected[0]
        seen.mixed_epoch = bool(set(labels["epoch"][after]) & set(labels["epoch"][~after]))


def beyond_evidence(cell):
    """What the dataset must call unchecked, where nothing that this rig measures could show the trouble."""
    # An error that comes and goes between two position checks shows only against neighbouring samples.
    # With a random phase and no echoes, one sample lies under 1 sigma off for one or four antennas.
    # Among echoes, drift can change one antenna's shape as a slip along their fronts does, and no later look
    # tells what the drift was. A pulled point still shows, since it is pulled again.
    if cell.room == "anechoic":
        weak = cell.antennas < 64
    else:
        weak = cell.antennas == 1 and cell.trouble == "cancelling-slips" and cell.room != "still"
    blind = cell.step_mm == 50 or (weak and cell.phase == "random")
    if cell.trouble in ("pulled-aside", "cancelling-slips") and blind:
        return "passing errors"
    shows = cell.phase == "locked" or _bearings_show(cell) or _fading_shows(cell)
    shows = _stage_shows(cell) if cell.kind else shows
    return "geometry" if cell.trouble in GEOMETRY and not shows else None


def _stage_shows(cell):
    """Along one axis each antenna hears one rate, which a rough origin changes much as a wrong scale does.

    So a scale shows for sure only to a large array, and a direction to a small one. Both need the phase.
    """
    if cell.phase == "random" or cell.antennas == 1:
        return False
    if cell.kind == "gantry" and cell.trouble == "halved":  # an echo from the floor bends the rate as much
        return cell.antennas == 64 and cell.step_mm == 50 and cell.room == "anechoic"
    if cell.kind == "gantry" and cell.step_mm == 5:  # it is only half a wavelength high
        return cell.antennas == 64
    if cell.kind == "rail" and cell.room != "anechoic":  # a small array's wave does not stand out enough
        return cell.antennas == 64
    return cell.antennas == 64 or cell.trouble == "mirrored"


def _fading_shows(cell):
    """Echoes fade too fast on a doubled axis."""
    return cell.trouble == "doubled" and cell.room != "anechoic"


def _bearings_show(cell):
    """With a random phase, only the user's direction from the array tells which way it moves."""
    if cell.antennas == 1:
        return False
    # Across 70 mm, echoes bend a bearing more than most moves change it. Even without them, a halved or
    # doubled table gives the bearings of a right one whose origin is half a metre off.
    if cell.antennas == 4:
        return cell.step_mm == 50 and cell.room == "anechoic" and cell.trouble in ("mirrored", "exchanged")
    # On a small area among echoes, a halved table does so even before a large array.
    return not (cell.trouble == "halved" and cell.step_mm == 5 and cell.room != "anechoic")


def cannot_fly(cell, seen):
    """Whether the run said that this rig cannot be flown, before it recorded."""
    refused = seen.ending == "refused" and not seen.samples
    return cell.mode == "fly" and refused and "motion.mode" in seen.message


def shortfalls(cell, seen):
    """Each promise that the cell broke."""
    trouble, found = cell.troubles[cell.trouble], []
    if cannot_fly(cell, seen):
        return []
    if beyond_evidence(cell) not in seen.unchecked:
        if seen.worst_mm > LIMIT_MM:
            found.append(f"a label is {seen.worst_mm:.2f} mm off")
        if seen.covered < 0.95:
            found.append(f"only {seen.covered:.0%} of errors are within their uncertainty")
    if not seen.worst_stated_mm <= LIMIT_MM:
        found.append(f"an uncertainty of {seen.worst_stated_mm:.2f} mm is stated")
    # One antenna with a new phase in every capture has no phase to lose.
    has_phases = cell.antennas > 1 or cell.phase == "locked" or cell.trouble != "new-phases"
    if seen.mixed_epoch and has_phases and "same_room" not in seen.unchecked:
        found.append("one epoch holds samples from before and after the change")
    if (cell.mode, cell.trouble) == ("fly", "none") and seen.flown < 0.6:
        found.append(f"only {seen.flown:.0%} of the samples were taken in flight")
    if cell.trouble == "none" and seen.retaken and seen.retaken >= MOST_RETAKEN * seen.samples:
        found.append(f"{seen.retaken} of {seen.samples} samples were retaken, with no fault")
    if seen.ending != "complete" and not any(word in seen.message.lower() for word in trouble.named_by):
        found.append(f"it ended {seen.ending}: {seen.message}")
    return found
