"""Samples at any places in the twin's room, and the truth that a map of them is scored against."""

import copy

import numpy as np
from twin_data import CARRIER_HZ, ORIGINS_MM, START_NS, TwinRadio, as_complex

from csirig.labelling.dsp.features import Band
from csirig.labelling.records import Samples, Setup, State, TableSetup, blank_labels
from csirig.labelling.store.writer import Store
from csirig.rig.twin.propagation.channel import Scene
from csirig.rig.twin.propagation.receiver import SCALE

SPEED_MM_S, ROW_S = 80, 17


def true_csi(channel, receiver, scenes, gains_at_s=None):
    """(scenes, users, antennas, subcarriers), with no noise and nothing that wanders in the room.

    The antennas have their gains at the times `gains_at_s`, on average; or else those of a radio that never
    drifts, which differ from them by what no measurement can show.
    """
    still = copy.copy(channel)
    still._restless = copy.copy(channel._restless)
    still._restless._weights = 0 * still._restless._weights
    logs = 1j * receiver._phases
    if gains_at_s is not None:
        drifts = [receiver._antenna_level.at(s) + 1j * receiver._antenna_phase.at(s) for s in gains_at_s]
        logs = logs + np.mean(drifts, axis=0)
    gains = SCALE * receiver._filters * (receiver._levels * np.exp(logs))[:, None]
    return (np.array([still.response(scene) for scene in scenes]) * gains).astype(np.complex64)


def errors(found, truth, timing_of=None):
    """Each point's, as a share of its power, less one phase; or less each clock of the radio `timing_of`."""
    if timing_of:
        found = Band.of_radio(timing_of).aligned(found, truth)
    else:
        found = found * np.exp(-1j * np.angle((found * truth.conj()).sum((1, 2), keepdims=True)))
    return (abs(found - truth) ** 2).sum((1, 2)) / (abs(truth) ** 2).sum((1, 2))


def decibels(shares):
    return 10 * np.log10(np.mean(shares))


def rows_mm(side_mm=240, gap_mm=40, step_mm=15, heights_mm=(0,)):
    """(rows, points, 3) from the first table's origin: every other row, and then those between."""
    across = np.arange(0, side_mm + 1, gap_mm)
    along = np.arange(0, side_mm + 1, step_mm)
    rows = [[(x, y, z) for x in along] for z in heights_mm for y in (*across[::2], *across[1::2])]
    return np.array(rows, float) + ORIGINS_MM[0]


def places_mm(extent_mm, count=40):
    return np.random.default_rng(0).random((count, 3)) * extent_mm + ORIGINS_MM[0]


class Room:
    """One user before a warm radio. `options` are those of TwinRadio."""

    def __init__(self, array=(2, 2), subcarriers=32, **options):
        self.radio, self._options = TwinRadio(1, array=array, subcarriers=subcarriers, **options), options
        self.radio.receiver.boot(0, time_s=-3600)
        self._times_s = [0]

    def samples(self, rows_mm, epoch=0):
        positions_mm = rows_mm.reshape(-1, 3)
        along_s = np.linalg.norm(rows_mm - rows_mm[:, :1], axis=2) / SPEED_MM_S
        times_s = (self._times_s[-1] + ROW_S * np.arange(1, len(rows_mm) + 1)[:, None] + along_s).ravel()
        self._times_s += times_s.tolist()
        labels = blank_labels(len(positions_mm))
        labels["point"] = np.arange(len(self._times_s) - len(labels), len(self._times_s))
        labels["position_mm"], labels["epoch"] = positions_mm, epoch
        labels["time_ns"] = START_NS + (times_s * 1e9).astype(np.int64)
        scenes = (Scene(at[None], None, s) for at, s in zip(positions_mm, times_s, strict=True))
        return Samples(labels, np.concatenate([self.radio.record(scene) for scene in scenes]), SCALE)

    def setup(self, samples):
        return Setup(
            "rows",
            "grid",
            "simulated",
            CARRIER_HZ,
            self.radio.frequencies_hz[None],
            self.radio.antennas_mm,
            (TableSetup("t1", 0, samples),),
            clock_groups=tuple(map(tuple, self._options.get("clock_groups", ()))),
            has_phase=self._options.get("has_phase", True),
        )

    def write(self, folder, rows_mm):
        samples = self.samples(rows_mm)
        with Store.open(folder, self.setup(len(samples.labels))) as store:
            store.start_epoch("started")
            store.append(samples, State.CONFIRMED)
        return folder

    def truth(self, points_mm):
        scenes = [Scene(point[None]) for point in points_mm]
        csi = true_csi(self.radio.channel, self.radio.receiver, scenes, self._times_s[::20])[:, 0]
        return csi if self._options.get("has_phase", True) else abs(csi).astype(np.complex64)


def _lab_scenes(lab, places_mm, time_s=0):
    """Of a memory lab, with all tables at each of (places, 2); and the users' positions."""
    everyone_mm = [np.tile(place, (len(lab.tables), 1)) for place in places_mm]
    scenes = [Scene(lab.floor.users_mm(each), lab.floor.gantries_mm(each), time_s) for each in everyone_mm]
    return scenes, np.concatenate([scene.users_mm for scene in scenes])


def lab_truth(lab, places_mm, gains_at_s):
    """The users' positions and their `true_csi`."""
    radio, (scenes, points_mm) = lab._lab._radio, _lab_scenes(lab, places_mm)
    csi = true_csi(radio._channel, radio._receiver, scenes, gains_at_s)
    return points_mm, csi.reshape(-1, *csi.shape[2:])


def lab_captures(lab, places_mm, time_s):
    """The users' positions, and the CSI that the station would measure then, with noise and drift."""
    radio, (scenes, points_mm) = lab._lab._radio, _lab_scenes(lab, places_mm, time_s)
    signals = (radio._receiver.amplify(radio._channel.response(scene), time_s) for scene in scenes)
    return points_mm, as_complex(np.concatenate([radio._receiver.digitise(signal) for signal in signals]))
