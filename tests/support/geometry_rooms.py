"""Tables in many rooms, tested for their geometry on channels that are computed directly."""

from dataclasses import replace
from functools import cache

import numpy as np
from still_room import StillRoom

from csirig.acquisition.devices.keep_out import FreeArea
from csirig.acquisition.geometry.ground import Ground
from csirig.acquisition.geometry.trial import Trial
from csirig.acquisition.rig_file import TableEntry
from csirig.acquisition.stage import Stage
from csirig.labelling.geometry import AntennaArray
from csirig.labelling.poses import quaternions
from csirig.labelling.radio_traits import RadioTraits
from csirig.rig.twin.placement import Stand, TablePlacement
from csirig.rig.twin.propagation.channel import Channel, Scene, subcarrier_frequencies_hz
from csirig.rig.twin.propagation.pattern import Pattern
from csirig.rig.twin.propagation.receiver import Receiver

WAVELENGTH_MM = 114.86
ORIGIN_MM = (-1437, 1155, 400)
EXTENT_MM = np.array([(x, y, 400.0) for x in (-1500, 1500) for y in (1000, 4100)])
FAULTS = {
    "none": {},
    "mirrored": {"mirrored": True},
    "exchanged": {"mirrored": True, "rotation_deg": 90},
    "halved": {"scale": (0.5, 0.5)},
    "doubled": {"scale": (2, 2)},
}
SEEN = ("lab-los", "boardroom", "anechoic", "still")  # rooms with a line of sight
HIDDEN = ("lab-nlos", "still-nlos", "metal-nlos")


def square_array(antennas, **keys):
    side = round(antennas**0.5)
    return AntennaArray(**{"rows": side, "columns": side, "centre_mm": (70, 0, 1035)} | keys)


@cache
def _channel(room, antennas_mm, tones):
    return Channel(room, np.array(antennas_mm), subcarrier_frequencies_hz(2.61e9, 40e6, tones), EXTENT_MM)


class TwinRadio:
    """`keys` are a Receiver's."""

    def __init__(self, room, array, *, tones=32, seed=0, **keys):
        self.array, self._time_s = array, 3600.0
        self._channel = _channel(room, tuple(map(tuple, array.positions_mm().tolist())), tones)
        self._receiver = Receiver(self._channel, 1, seed=seed, **keys)
        groups = keys.get("clock_groups") or (tuple(range(len(array.positions_mm()))),)
        self.traits = RadioTraits(self._channel.frequencies_hz, groups, keys.get("has_phase", True))

    def csi(self, users_mm, captures, pattern=None):
        self._time_s += 15
        scene = Scene(users_mm, time_s=self._time_s, pattern=pattern)
        responses = self._channel.response(scene).repeat(captures, 0)
        receiver, times_s = self._receiver, self._time_s + np.linspace(0, 15, len(responses))
        raw = [
            receiver.digitise(receiver.amplify(h[None], t))[0]
            for h, t in zip(responses, times_s, strict=True)
        ]
        return np.array(raw, np.float32).view(np.complex64)[..., 0]


class StillRadio:
    """Without a line of sight, each echo is also weakened by chance, so that one may tower over the rest."""

    def __init__(self, room, antennas, *, seed=0, synchronised=True):
        side, rng = round(antennas**0.5), np.random.default_rng(seed)
        reflection = 0.8 if room == "metal-nlos" else 0.4
        self._room = StillRoom(seed=seed, side=side, tones=32, locked=synchronised, reflection=reflection)
        if room in HIDDEN:
            passed = rng.random(len(self._room._losses))
            self._room._losses = self._room._losses * passed * np.r_[0.2, np.ones(len(passed) - 1)]
        self.array = square_array(antennas, centre_mm=(0, 0, 1000))
        self._top_first = np.arange(antennas).reshape(side, side)[::-1].ravel()
        self.traits = RadioTraits.on_one_clock(antennas, self._room.frequencies_hz)

    def csi(self, users_mm, captures):
        return self._room.csi(users_mm.repeat(captures, 0))[:, self._top_first]


def radio_in(room, antennas, **keys):
    if room.startswith(("still", "metal")):
        return StillRadio(room, antennas, **keys)
    return TwinRadio(room, square_array(antennas), **keys)


def try_table(radio, *, true=(), said=(), area_mm=(400, 400), array=None, thorough=False, spoil=None):
    """`true` holds a Stand's keys, and `said` a rig file's. `spoil` may change each walk's CSI."""
    entry = TableEntry(name="t1", user=0, **{"origin_mm": ORIGIN_MM, "travel_mm": (1250, 1250)} | dict(said))
    stand = TablePlacement([Stand(**{"origin_mm": ORIGIN_MM} | dict(true))])

    def hear(places_mm, captures):
        return radio.csi(stand.users_mm(places_mm), captures)

    return _tried(Stage.alone(entry), hear, radio, area_mm, array, thorough, spoil)


def _tried(stage, hear, radio, area, array=None, thorough=False, spoil=None):
    ground = Ground.around(np.array([stage.home_mm, stage.place(area)]), FreeArea.of(stage), WAVELENGTH_MM)
    trial = Trial(stage, array or radio.array, radio.traits, ground)
    trial.walked_mm, dialogue, csi = [], trial.walks(thorough=thorough), None
    try:
        while True:
            walk = dialogue.send(csi)
            trial.walked_mm.append(walk.places_mm)
            csi = trial.select(hear(walk.places_mm, walk.captures))
            csi = csi.reshape(len(walk.places_mm), walk.captures, *csi.shape[1:])
            csi = spoil(csi) if spoil else csi
    except StopIteration:
        return trial


def try_stage(radio, kind, fault="none", *, said=(), true=(), area=None, patch_deg=None):
    """One of STAGES. `said` and `true` hold a rig file's keys, and `area` the job's far corner.

    With `patch_deg` the antenna is directional, and faces so far from its arm.
    """
    keys = {"name": "t1", "user": 0, "origin_mm": ORIGIN_MM} | STAGES[kind]
    stage, right = (Stage.alone(TableEntry(**keys | dict(each))) for each in (said, true))
    wrong = STAGE_FAULTS[kind][fault](right.entry) if fault != "none" else {}
    gear = wrong.pop("gear", 1)  # of all its axes
    real = replace(stage, entry=right.entry.model_copy(update=wrong))
    area = stage.entry.travel if area is None else area

    def hear(places_mm, captures):
        users_mm, headings_deg = real.to_room(gear * places_mm), real.heading_deg(gear * places_mm)
        if patch_deg is None:
            return radio.csi(users_mm, captures)
        return radio.csi(users_mm, captures, Pattern("patch", quaternions(headings_deg + patch_deg)))

    return _tried(stage, hear, radio, area)


def _other_end(entry):
    return "top" if entry.z_homes_at == "bottom" else "bottom"


def _far_end_mm(entry, axis):
    stage = Stage.alone(entry)
    return tuple(stage.to_room(np.array(stage.travel_mm) * (np.arange(stage.width) == axis)))


STAGES = {
    "rail": {"travel_mm": 600},
    "gantry": {"travel_mm": (400, 400, 300), "z_homes_at": "bottom"},
    "turntable": {"travel_deg": 350, "arm_mm": 100},
}
# How each really is, from its rig file.
STAGE_FAULTS = {
    "rail": {
        "reversed": lambda entry: {"rotation_deg": entry.rotation_deg + 180},
        "other end": lambda entry: {
            "rotation_deg": entry.rotation_deg + 180,
            "origin_mm": _far_end_mm(entry, 0),
        },
        "across": lambda entry: {"rotation_deg": entry.rotation_deg + 90},
        "halved": lambda _: {"gear": 0.5},
        "doubled": lambda _: {"gear": 2},
    },
    "gantry": {
        "reversed": lambda entry: {"z_homes_at": _other_end(entry)},
        "other end": lambda entry: {"z_homes_at": _other_end(entry), "origin_mm": _far_end_mm(entry, 2)},
        "halved": lambda _: {"scale": (1, 1, 0.5)},
        "doubled": lambda _: {"scale": (1, 1, 2)},
    },
    "turntable": {
        "reversed": lambda entry: {"clockwise": not entry.clockwise},
        "half the arm": lambda entry: {"arm_mm": entry.arm_mm / 2},
        "twice the arm": lambda entry: {"arm_mm": entry.arm_mm * 2},
        "arm backwards": lambda entry: {"arm_deg": entry.arm_deg + 180},
        "halved": lambda _: {"gear": 0.5},
        "doubled": lambda _: {"gear": 2},
    },
}


def random_stage(rng, kind, rough=1.0):
    """Keys for `try_stage`, with a rig file as rough as `random_table`'s."""
    table, keys = random_table(rng, rough=rough), {}
    area = rng.choice([100, 250, 600], 1)
    if kind == "gantry":
        keys, area = {"z_homes_at": str(rng.choice(["top", "bottom"]))}, rng.choice([50, 120, 300], 3)
        for each in table.values():
            each["origin_mm"] = tuple(np.add(each["origin_mm"], (0, 0, 300)))
    if kind == "turntable":
        keys = {"arm_mm": float(rng.choice([50, 100, 150, 400])), "clockwise": bool(rng.random() < 0.5)}
        area = rng.choice([90, 180, 350], 1)
    return {"said": table["said"] | keys, "true": table["true"] | keys, "area": area}


def random_table(rng, fault="none", rough=1.0, height_mm=None):
    """Keys for `try_table`. The rig file is off by up to `rough` times 0.5 m, 0.1 m in z and 8 degrees."""
    origin_mm = np.array(
        [rng.uniform(-1400, 900), rng.uniform(1100, 3000), height_mm or rng.uniform(300, 1300)]
    )
    rotation_deg = rng.choice([0, rng.uniform(-180, 180)])
    aside = rng.uniform(0, 500) * np.exp(2j * np.pi * rng.random())
    said = {
        "origin_mm": tuple(origin_mm + rough * np.array([aside.real, aside.imag, rng.uniform(-100, 100)])),
        "rotation_deg": rotation_deg + rough * rng.uniform(-8, 8),
    }
    turned_deg = rotation_deg + FAULTS[fault].get("rotation_deg", 0)
    return {"said": said, "true": FAULTS[fault] | {"origin_mm": tuple(origin_mm), "rotation_deg": turned_deg}}


def random_estimate(rng, radio, height_mm=None):
    """The doctor's figures for a table with a slightly wrong scale, and whether each covers the truth."""
    table, scale = random_table(rng, height_mm=height_mm), tuple(rng.uniform(0.95, 1.05, 2))
    true, said = table["true"] | {"scale": scale}, table["said"]
    truth = {"origin_mm": true["origin_mm"][:2], "rotation_deg": true["rotation_deg"], "scale": scale}
    if rng.random() < 0.5:
        said["origin_mm"], truth["rotation_at_origin_deg"] = true["origin_mm"], true["rotation_deg"]
    estimate = try_table(radio, true=true, said=said, area_mm=(625, 625), thorough=True).estimate()
    figures = {key: getattr(estimate, key, None) for key in truth}
    return {key: (figure, figure.covers(truth[key])) for key, figure in figures.items() if figure}
