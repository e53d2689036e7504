"""What the twin's tracker sends, and when. Its arithmetic and its packing are its own, as the tables' are."""

import math
import struct
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy.spatial import transform

from ....common import clock
from ....common.arrays import Array
from ..fault_schedule import Spell
from .spec import Body, OfBodies, TrackerTruth

Rotation: Any = transform.Rotation
Sight = Callable[[Body, Array], tuple[Array, Array]]  # a body's antenna (times, 3) and heading (times,)
# Where the tracker's x, y and z lead when its upward axis has been stood upright.
UPRIGHT = {"x": [(0, 0, 1), (0, 1, 0), (-1, 0, 0)], "y": [(1, 0, 0), (0, 0, 1), (0, -1, 0)], "z": np.eye(3)}
TYPES = ("vrpn_Base text_message", "vrpn_Tracker Pos_Quat", "vrpn_Tracker Velocity")
DROPOUTS = ("tracker_lost", "tracker_frozen", "tracker_zeros")
DISTORTION_RAD_MM = np.array([(1.1, 0.7, -0.5), (-0.6, 1.2, 0.8), (0.9, -0.8, 0.4)]) / 1000


def room_axes(truth: TrackerTruth) -> Array:
    """Rows: where one mm along each of the tracker's axes leads in the room."""
    return _turned_axes(truth.up or "z", *(truth.tilt_deg or (0, 0)), truth.rotation_deg or 0)


@cache
def _turned_axes(up: str, *angles_deg: float) -> Array:
    axes = np.array(UPRIGHT[up], float)
    for (one, other), angle_deg in zip(((1, 2), (2, 0), (0, 1)), angles_deg, strict=True):
        turned = (axes[:, one] + 1j * axes[:, other]) * np.exp(1j * math.radians(angle_deg))
        axes[:, one], axes[:, other] = turned.real, turned.imag
    return axes


def seen_mm(truth: TrackerTruth, room_mm: Array) -> Array:
    """Where the tracker takes points of the room to be, noise apart."""
    distorted_mm = room_mm + truth.distortion_mm * np.sin(room_mm @ DISTORTION_RAD_MM)
    return (distorted_mm - np.array(truth.origin_mm or (0, 0, 0))) @ room_axes(truth).T


def _message(stamp_s: float, sender: int, kind: int, content: bytes) -> bytes:
    seconds, microseconds = divmod(round(stamp_s * 1e6), 10**6)
    header = struct.pack("!IIIiiI", 24 + len(content), seconds % 2**32, microseconds, sender, kind, 0)
    return header + content + bytes(-len(content) % 8)


class Cameras:
    """Times are seconds on the monotonic clock. Any thread may call `suffer`; one calls the rest."""

    def __init__(self, truth: TrackerTruth, bodies: Sequence[Body], sight: Sight, seed: int) -> None:
        self._truth, self._bodies, self._sight = truth, bodies, sight
        self._rng = np.random.default_rng([seed, 7])
        # A heading's quaternion is a blend of these: a half turn, and none. SciPy is slow for single frames.
        level = Rotation.from_quat([(0, 0, 1, 0), (0, 0, 0, 1)])
        self._level_turns: Array = (Rotation.from_matrix(room_axes(truth)) * level).as_quat()
        self._began_s, self._frames = clock.monotonic(), 0
        self._time_of_day_s = clock.utc_s() + truth.clock_offset_s
        self._faults: list[tuple[str, Any, float, float]] = []
        self._last: dict[str, Array] = {}
        self._leaving = deque[tuple[float, bytes]]()

    def greeting(self) -> bytes:
        """Of an older minor version, as vendors' servers are; then the names that the numbers stand for."""
        senders = ("VRPN Control", *(body.name for body in self._bodies))
        return b"vrpn: ver. 07.33  0".ljust(24, b"\0") + b"".join(
            _message(self._time_of_day_s, number, kind, struct.pack("!I", len(text) + 1) + text + b"\0")
            for kind, names in ((-1, senders), (-2, TYPES))
            for number, text in enumerate(name.encode() for name in names)
        )

    def suffer(self, spell: Spell) -> None:
        now_s = clock.monotonic()
        self._faults.append((spell.kind, spell.parameters, now_s, now_s + spell.until_s - spell.began_s))

    def is_down(self, time_s: float) -> bool:
        return "tracker_disconnect" in self._in_force(time_s)

    @property
    def next_frame_s(self) -> float:
        return self._began_s + self._frames / self._truth.rate_hz

    @property
    def next_event_s(self) -> float:
        return min(self.next_frame_s, self._leaving[0][0] if self._leaving else math.inf)

    def due(self, now_s: float) -> list[tuple[float, bytes]]:
        """What leaves the server by then, each with its moment."""
        if (frames := math.floor((now_s - self._began_s) * self._truth.rate_hz + 1e-6) + 1) > self._frames:
            times_s = self._began_s + np.arange(self._frames, frames) / self._truth.rate_hz
            self._frames, poses = frames, np.stack([self._poses(each, times_s) for each in self._bodies], 1)
            for time_s, of_frame in zip(times_s.tolist(), poses, strict=True):
                self._send(time_s, of_frame)
        leaving: list[tuple[float, bytes]] = []
        while self._leaving and self._leaving[0][0] <= now_s:
            leaving.append(self._leaving.popleft())
        return leaving

    def _in_force(self, time_s: float, body: str | None = None) -> dict[str, tuple[Any, float]]:
        """By kind: the fault's parameters, and its end."""
        return {
            kind: (given, until_s)
            for kind, given, began_s, until_s in self._faults
            if began_s <= time_s < until_s and getattr(given, "body", None) in (None, body)
        }

    def _poses(self, body: Body, times_s: Array) -> Array:
        """(times, 7): the markers' origin in metres, and a quaternion."""
        truth, (antenna_mm, heading) = self._truth, self._sight(body, times_s)
        arm = complex(*body.lever_mm[:2]) * np.exp(1j * heading)
        arm_mm = np.column_stack([arm.real, arm.imag, np.full(len(arm), body.lever_mm[2])])
        markers_mm = seen_mm(truth, antenna_mm - arm_mm)
        markers_mm += self._rng.normal(0, truth.noise_mm, markers_mm.shape)
        turn = np.column_stack([np.sin(heading / 2), np.cos(heading / 2)]) @ self._level_turns
        turn += self._rng.normal(0, math.radians(truth.noise_deg) / 2, turn.shape)
        return np.hstack([markers_mm / 1000, turn / np.linalg.norm(turn, axis=1, keepdims=True)])

    def _send(self, time_s: float, poses: Array) -> None:
        truth, rng, faults = self._truth, self._rng, self._in_force(time_s)
        sent_s = time_s + truth.latency_s + rng.normal(0, truth.jitter_s)
        sent_s += faults["tracker_latency"][0].delay_s if "tracker_latency" in faults else 0
        stamp_s = self._time_of_day_s + (sent_s - self._began_s) * (1 + truth.clock_drift_ppm / 1e6)
        stamp_s += faults["tracker_clock_step"][0].step_s if "tracker_clock_step" in faults else 0
        data = b""
        for sender, (body, pose) in enumerate(zip(self._bodies, poses, strict=True), 1):
            if rng.random() < truth.dropouts_per_minute / 60 / truth.rate_hz:
                until_s = time_s + rng.uniform(0.05, 2)
                self._faults.append((DROPOUTS[rng.integers(3)], OfBodies(body=body.name), time_s, until_s))
            if (told := self._told(body.name, pose, self._in_force(time_s, body.name))) is not None:
                data += _message(stamp_s, sender, 1, struct.pack("!2i7d", 0, 0, *told))
                data += _message(stamp_s, sender, 2, struct.pack("!2i8d", 0, 0, 0, 0, 0, 0, 0, 0, 1, 1))
        held_s = faults["tracker_backlog"][1] if "tracker_backlog" in faults else 0
        if "tracker_disconnect" not in faults:
            self._leaving.append((max(sent_s, held_s, self._leaving[-1][0] if self._leaving else 0), data))

    def _told(self, body: str, pose: Array, faults: dict[str, tuple[Any, float]]) -> Array | None:
        if "tracker_lost" in faults:
            return None
        if "tracker_zeros" in faults:
            return np.array([0, 0, 0, 0, 0, 0, 1])
        if "tracker_frozen" in faults:
            return self._last.get(body)
        if "tracker_misplaced" in faults:
            pose[:3] += np.divide(faults["tracker_misplaced"][0].by_mm, 1000)
        if "tracker_flipped" in faults:  # markers that look alike from two sides
            pose[3:] = pose[[6, 5, 4, 3]] * (1, 1, -1, -1)  # half a turn about its own x
        pose[3:] *= 1 if self._rng.random() < 0.5 else -1  # q and -q are one turn
        self._last[body] = pose
        return pose
