"""The radio channel of a room, as a pure function of where everything is.

It sums the direct path, wall images, furniture and things that move, each with its exact length to each
antenna. Indoor delays are short, so the sum is taken at a dozen frequencies and interpolated to the rest.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....common.arrays import XY, Array
from .diffraction import Obstacle, Person
from .drift import Drift
from .pattern import Pattern, patch_gain
from .room import LIGHT_MM_S, Room, RoomName
from .traced import TracedPaths, trace

MAX_NODES = 300  # fitting more would take longer than to sum at every frequency
NEAR_MM = 250.0  # no scatterer is a point: its field stops growing at about this distance
GANTRY_STRENGTH_MM = 18.0  # about the cross-section of a resonant dipole
PERSON_STRENGTH_MM = 110.0
PERSON_HEIGHTS_MM = (450.0, 1000.0, 1450.0)
DOOR_STRENGTH_MM = 220.0
# No real room is quite still: weak scatterers wander, by as much as in the KU Leuven static recording.
# The more of them share that power, the harder the drift is to tell from a move.
DRIFT_SOURCES = 32
RESTLESS_MINUTES, RESTLESS_HOURS = 0.2, 0.09


@dataclass(frozen=True)
class Scene:
    """Where everything is at one moment, in room coordinates."""

    users_mm: Array  # (users, 3)
    gantries_mm: Array | None = None  # (tables, points, 3): what scatters all users but that table's own
    time_s: float = 0.0
    person_mm: XY | None = None
    door_opened: float = 0.0  # 0 to 1
    tables: Array | None = None  # (users,): which each rides on, or -1; by default user n is on table n
    pattern: Pattern | None = None  # of the users' antennas, unless they send alike every way
    array: tuple[Array, float] | None = (
        None  # if it moves: its (antennas, 3), and the degrees that it has turned
    )


def subcarrier_frequencies_hz(carrier_hz: float, bandwidth_hz: float, count: int) -> Array:
    return carrier_hz + (np.arange(count) - (count - 1) / 2) * bandwidth_hz / count


def _phasors(phase: Array) -> Array:
    """exp(j phase); NumPy's float32 sine is many times faster than its complex exponential."""
    result = np.empty(phase.shape, np.complex64)
    result.real, result.imag = np.cos(phase), np.sin(phase)
    return result


def _lengths(rays: Array) -> Array:
    return np.sqrt(np.einsum("i...,i...->...", rays, rays) + 1e-6)


class Channel:
    """`extent_mm` (points, 3), the tables' corners, is what the room must hold besides the antennas.

    `seed` sets only its drift. `heard` picks one station's antennas out of all those in the room.
    """

    def __init__(
        self,
        room: RoomName,
        antennas_mm: Array,
        frequencies_hz: Array,
        extent_mm: Array,
        seed: int = 0,
        drift_sources: int = DRIFT_SOURCES,
        heard: slice = slice(None),
    ) -> None:
        self.room = Room(room, antennas_mm, extent_mm)
        antennas_mm = antennas_mm[heard]
        self.antennas_mm, self.frequencies_hz = antennas_mm, frequencies_hz
        self._antennas = antennas_mm.T.astype(np.float32)
        self._facing = self.room.facing[:, heard].astype(np.float32)
        self._wavelength_mm = LIGHT_MM_S / float(frequencies_hz.mean())
        self._signs, self._shifts, self._reflection = (a.astype(np.float32) for a in self.room.images())
        self._choose_nodes(2.5 * float(np.linalg.norm(self.room.high_mm - self.room.low_mm)) + 6000)
        self._traced = None
        if room == "traced":
            corners_mm = extent_mm.reshape(4, -1, 3)
            self._traced = trace(self.room, antennas_mm, corners_mm, float(frequencies_hz.mean()))

        fixed = self.room.furniture(self.room.design.scatterers, stream=0)
        self._absorbing = not self.room.design.strength_mm
        drift_sources = 0 if self._absorbing else drift_sources
        restless = self.room.furniture(drift_sources, stream=1)
        self._entries = np.hstack([fixed.entry_mm, restless.entry_mm]).astype(np.float32)
        self._exits = np.hstack([fixed.exit_mm, restless.exit_mm]).astype(np.float32)
        detours = np.hstack([fixed.detour_mm, restless.detour_mm]).astype(np.float32)
        strengths = np.hstack([fixed.strength_mm, restless.strength_mm]).astype(np.complex64)
        self._onward = strengths * _phasors(self._nodes[:, None] * detours)
        self._from_furniture = self._furniture_to_antennas()
        self._wandering = slice(self.room.design.scatterers, None)
        if drift_sources:
            wandering = self._from_furniture[:, self._wandering]
            levels = np.linalg.norm(wandering, axis=(0, 2))
            level = np.median(levels) * math.sqrt(DRIFT_SOURCES / drift_sources)
            wandering *= (level / levels)[:, None]  # no single one leads the drift
            self._onward[:, self._wandering] *= level / levels
        rng = np.random.default_rng([seed, 1])
        self._restless = Drift(rng, 2 * drift_sources, RESTLESS_MINUTES, RESTLESS_HOURS)

    def response(self, scene: Scene) -> Array:
        """complex64 (users, antennas, subcarriers). A free path of d mm has the amplitude 1 / d."""
        channel = self._with_array_at(*scene.array) if scene.array else self
        at_nodes = channel._at_nodes(scene)
        if self._interpolation is None:
            return np.ascontiguousarray(np.moveaxis(at_nodes, 0, -1))
        flat = np.matmul(at_nodes.reshape(len(self._nodes), -1).T, self._interpolation)
        return flat.reshape(*at_nodes.shape[1:], -1)

    def _at_nodes(self, scene: Scene) -> Array:
        users = scene.users_mm.T.astype(np.float32)
        people = [Person(scene.person_mm)] if scene.person_mm else []
        if self._traced:
            at_nodes = self._along_traced(self._traced, users, people, scene.pattern)
        else:
            at_nodes = self._specular(users, [*self.room.blockers, *people], scene.pattern)
        at_nodes += self._furniture(users, people, scene) + self._movers(users, scene)
        return at_nodes

    def _with_array_at(self, antennas_mm: Array, turned_deg: float) -> "Channel":
        moved = copy.copy(self)
        facing = (self._facing[0] + 1j * self._facing[1]) * np.exp(1j * np.radians(turned_deg))
        moved._antennas = antennas_mm.T.astype(np.float32)
        moved._facing = np.array([facing.real, facing.imag], np.float32)
        moved._from_furniture = moved._furniture_to_antennas()
        return moved

    def _furniture_to_antennas(self) -> Array:
        arriving = self._to_antennas(self._exits, self.room.blockers)
        for plate in self.room.blockers:  # what it keeps from its far side, it reflects
            mirrored = plate.mirror(self._exits)
            arriving -= self._to_antennas(mirrored, []) - self._to_antennas(mirrored, [plate])
        return arriving * self._onward[:, :, None]

    def _choose_nodes(self, longest_mm: float) -> None:
        """Frequencies, as rad/mm, and the matrix that interpolates any path up to `longest_mm` from them."""
        wanted = -2 * np.pi * self.frequencies_hz / LIGHT_MM_S
        count = int(np.ptp(wanted) * longest_mm / (2 * np.pi) * 1.15) + 6
        if count >= min(len(wanted), MAX_NODES):
            self._nodes, self._interpolation = wanted.astype(np.float32), None
            return
        even = np.linspace(-1, 1, count)
        spread = 0.5 * even + 0.5 * np.sin(even * np.pi / 2)  # denser at the band's edges
        self._nodes = ((wanted.max() + wanted.min() + spread * np.ptp(wanted)) / 2).astype(np.float32)
        paths = 1j * np.linspace(0, longest_mm, 8 * count)[:, None]
        at_nodes: Array = np.exp(paths * self._nodes)
        fitted = np.matmul(np.linalg.pinv(at_nodes, 1e-5), np.exp(paths * wanted))
        self._interpolation = fitted.astype(np.complex64)

    def _passed(self, start: Array, end: Array, obstacles: Sequence[Obstacle]) -> Array | float:
        return math.prod(obstacle.passed(start, end, self._wavelength_mm) for obstacle in obstacles)

    def _arrivals(self, sources: Array, obstacles: Sequence[Obstacle]) -> tuple[Array, Array]:
        """Lengths and amplitudes (..., antennas) from `sources` (3, ...), through the elements' pattern."""
        antennas = self._antennas.reshape(3, *[1] * (sources.ndim - 1), -1)
        rays = sources[..., None] - antennas
        lengths = _lengths(rays)
        ahead = (rays[0] * self._facing[0] + rays[1] * self._facing[1]) / lengths
        amplitudes = patch_gain(ahead) / np.sqrt(lengths**2 + NEAR_MM**2)
        return lengths, amplitudes * self._passed(sources[..., None], antennas, obstacles)

    def _to_antennas(self, sources: Array, obstacles: Sequence[Obstacle]) -> Array:
        """(nodes, sources, antennas)."""
        lengths, amplitudes = self._arrivals(sources, obstacles)
        return _phasors(self._nodes[:, None, None] * lengths) * amplitudes

    def _from_users(
        self, users: Array, targets: Array, obstacles: Sequence[Obstacle], pattern: Pattern | None
    ) -> Array:
        """(nodes, users, targets)."""
        start, end = users[:, :, None], targets[:, None]
        lengths = _lengths(end - start)
        amplitudes = self._passed(start, end, obstacles) / np.sqrt(lengths**2 + NEAR_MM**2)
        if pattern:
            amplitudes *= pattern.gains(end - start)
        return _phasors(self._nodes[:, None, None] * lengths) * amplitudes

    def _specular(self, users: Array, obstacles: Sequence[Obstacle], pattern: Pattern | None) -> Array:
        signs, shifts = self._signs[:, :, None], self._shifts[:, :, None]
        images = signs * users[:, None] + shifts
        lengths, amplitudes = self._arrivals(images, obstacles)
        if pattern:  # a ray leaves the user as the mirror image of how it leaves the user's image
            leaving = signs[..., None] * (self._antennas[:, None, None] - images[..., None])
            amplitudes *= pattern.gains(leaving.swapaxes(1, 2)).swapaxes(0, 1)
        amplitudes *= self._reflection[:, None, None]
        phases = self._nodes[:, None, None, None] * lengths
        if obstacles:
            # A path by way of a wall can also be cut before it gets there.
            by_wall = (self._signs[:2] < 0).any(0) | (self._shifts[:2] != 0).any(0)
            mirrored = (signs * (self._antennas[:, None] - shifts))[:, by_wall, None]
            amplitudes[by_wall] *= self._passed(users[:, None, :, None], mirrored, obstacles)
            phases += np.angle(amplitudes)
            amplitudes = np.abs(amplitudes)
        real, imaginary = (np.einsum("npua,pua->nua", part(phases), amplitudes) for part in (np.cos, np.sin))
        return real + 1j * imaginary

    def _along_traced(
        self, paths: TracedPaths, users: Array, people: Sequence[Person], pattern: Pattern | None
    ) -> Array:
        tables, ends = paths.tables_of(users.T), users[:, :, None, None]
        images = paths.images_mm[:, tables]
        lengths = _lengths(images - ends)
        amplitudes = paths.strengths[tables] / lengths * self._passed(ends, images, people)
        if pattern:
            amplitudes *= pattern.gains(images - ends)
        return np.einsum("nupa,upa->nua", _phasors(self._nodes[:, None, None, None] * lengths), amplitudes)

    def _furniture(self, users: Array, people: Sequence[Person], scene: Scene) -> Array:
        incoming = self._from_users(users, self._entries, [*self.room.blockers, *people], scene.pattern)
        incoming[..., self._wandering] *= self._restless.at(scene.time_s).view(complex).astype("c8")
        if not people:
            return incoming @ self._from_furniture
        passed = self._passed(self._exits[:, :, None], self._antennas[:, None], people)
        return incoming @ (self._from_furniture * passed)

    def _movers(self, users: Array, scene: Scene) -> Array:
        """The door, the person and the other users' gantries."""
        count = users.shape[1]
        points = [self.room.door_mm(scene.door_opened)]
        door_mm = DOOR_STRENGTH_MM * (scene.door_opened if self._absorbing else 1)  # its inside absorbs too
        strengths = [np.full((count, points[0].shape[1]), door_mm)]
        if scene.person_mm:
            points.append(np.array([(*scene.person_mm, height) for height in PERSON_HEIGHTS_MM]).T)
            strengths.append(np.full((count, len(PERSON_HEIGHTS_MM)), PERSON_STRENGTH_MM))
        if scene.gantries_mm is not None:
            points.append(scene.gantries_mm.reshape(-1, 3).T)
            tables: Array = np.arange(len(scene.users_mm)) if scene.tables is None else scene.tables
            foreign = tables[:, None] != np.arange(len(scene.gantries_mm))
            strengths.append(np.repeat(foreign, scene.gantries_mm.shape[1], 1) * GANTRY_STRENGTH_MM)
        movers = np.hstack(points, dtype=np.float32)
        incoming = self._from_users(users, movers, self.room.blockers, scene.pattern) * np.hstack(
            strengths, dtype=np.float32
        )
        return incoming @ self._to_antennas(movers, self.room.blockers)
