"""The user check: moving each axis of a table alone must change the channel of that table's user.

It finds exchanged ports and users, a transmitter that is not on its table, and a motor without power.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ...common.arrays import Array, Place
from ...labelling.checks.channel_distance import ChannelDistance, Signature
from ...labelling.checks.direct_path import direct_path_csi
from ...labelling.checks.freshness import CLEARLY
from ...labelling.evidence import Result
from ..rig_file import RigFile
from ..stage import Z
from ..stations.part import PartDistance, StationPart
from .instrument import Instrument

LENGTHS = (0.25, 0.6, 1)  # of a move, in wavelengths
LAST_LENGTH = 1.7  # before a failure counts: a weak echo can undo the change of a shorter move
REST_CAPTURES = 12
MARGIN = 4  # by which the user that moved must stand out
BY_CHANCE = 2 * CLEARLY  # noise may give so much, which proves nothing where far more is predicted
MUST_SHOW = 10 * CLEARLY  # a change that the rig file's geometry predicts, with room for it to be rough
ECHOES_SHOW = 20 * CLEARLY  # a change along one axis, beyond that prediction, which the other must share


@dataclass(frozen=True)
class Rider:
    """What the user check found of one table."""

    result: Result
    text: str  # follows the table's name
    fix: str = ""
    identified: bool = False  # its own user was seen to move with it
    restless: bool = False  # the channels changed by themselves, so another try may do better
    key: str = ""  # of the table in the rig file, if that is what is wrong

    def raise_if_failed(self, rig: RigFile, table: int, prefix: str = "") -> None:
        if self.result == Result.FAILED:
            key = f"tables[{table}].{self.key}".rstrip(".")
            raise rig.error(key, f"{prefix}table {rig.tables[table].name} {self.text}; {self.fix}")


class UserCheck:
    def __init__(self, instrument: Instrument, station: StationPart | None = None) -> None:
        """As that station hears the users; by default, as all do together."""
        self._instrument = instrument
        self._distance = PartDistance(station) if station else ChannelDistance(instrument.bands[0])
        self._distance.learn(self._observe({}, REST_CAPTURES))

    def rider(self, table: int, patience_s: float = 0) -> Rider:
        """Leaves the table where it stood. Only a failure that repeats counts."""
        found: list[Rider] = []
        for _ in self._instrument.attempts(patience_s):
            rider = self._try_each_length(table)
            if not rider.restless and (rider.result != Result.FAILED or rider in found):
                return rider
            found.append(rider)
        return found[-1]

    def _observe(self, targets_mm: dict[int, Place], captures: int = 1) -> list[Signature]:
        taken = self._instrument.unchecked_burst(targets_mm, captures)
        self._instrument.fresh.remember(taken[-1][1])
        return [self._distance.signature(frame.csi()) for frame, _ in taken]

    def _try_each_length(self, table: int) -> Rider:
        """A small array may need a longer move, and one length may happen to give the same channel again."""
        seen_so_far, riders = np.zeros(len(self._instrument.rig.tables[table].axes)), list[Rider]()
        for wavelengths in LENGTHS:
            riders.append(self._try(table, wavelengths * self._instrument.wavelength_mm, seen_so_far))
            if riders[-1].result == Result.PASSED:
                break
        if riders[-1].result == Result.FAILED:
            return self._try(table, LAST_LENGTH * self._instrument.wavelength_mm, seen_so_far)
        return riders[-1]

    def _try(self, table: int, distance_mm: float, seen_so_far: Array) -> Rider:
        """`seen_so_far` is the most that each axis has changed its own user's channel, and is updated."""
        instrument, entry = self._instrument, self._instrument.rig.tables[table]
        places_mm, seen = [instrument.fleet.target_mm[table]], self._observe({})
        rig, stage = instrument.rig, instrument.fleet.stages[table]
        for direction in np.eye(stage.width)[stage.axes].tolist():
            places_mm.append(instrument.beside(table, [tuple(direction)], distance_mm))
            seen += self._observe({table: places_mm[-1]})
        # What differs after the way back is noise or a passer-by. A station's idle users are all noise.
        by_itself = self._distance.between(seen[0], self._observe({table: places_mm[0]})[0])
        changes = np.array([self._distance.between(*pair) for pair in pairwise(seen)])
        changes *= changes > np.maximum(CLEARLY, MARGIN * by_itself)  # (axes, users)
        own, others = changes[:, entry.user], changes.sum(0)
        mates = [rig.riders[rider].user for rider in rig.moving_with(table)]
        others[slice(None) if rig.station_moves else mates] = 0
        if others.max() > max(MARGIN * own.sum(), MUST_SHOW):
            other = int(others.argmax())
            fix = f"set user = {other} if the table at its origin_mm moved, or else correct its port"
            return Rider(Result.FAILED, f"carries user {other}, not {entry.user}", fix, key="user")
        if own.sum() < others.max() and others.max() > MUST_SHOW:
            return Rider(
                Result.FAILED, "changed no single user's channel", "keep the room still", restless=True
            )
        users_mm = instrument.mounts[table].seen_mm(np.array(places_mm))
        expected = self._expected(table, users_mm, seen[0])
        own = own * (own > np.minimum(BY_CHANCE, expected * CLEARLY / MUST_SHOW))
        own = np.maximum(own, seen_so_far, out=seen_so_far)
        if own.all():
            moves = {1: "moves it", 2: "both of its axes move it"}.get(len(own), "each of its axes moves it")
            return Rider(Result.PASSED, f"carries user {entry.user}, and {moves}", identified=True)
        restless = bool(by_itself[entry.user] > CLEARLY)
        echoes = (own > np.maximum(ECHOES_SHOW, 10 * expected)).any()
        lengths_mm = np.linalg.norm(np.diff(users_mm, axis=0), axis=1)
        # Echoes from walls alone show no change of height.
        as_far = lengths_mm > max(lengths_mm.max() / 2 - 1e-9, 0)
        in_echoes = echoes & as_far & np.not_equal(stage.axes, Z)
        dead = (own == 0) & ((expected > MUST_SHOW) | in_echoes)
        if own.any() and dead.any():
            axis = entry.axes[int(dead.argmax())]
            text = f"does not move its user along its {axis} axis"
            return Rider(
                Result.FAILED, text, f"check the {axis} motor's power, cable and belt", restless=restless
            )
        if dead.any() or restless:
            fix = (
                "check that its user transmits and rides on it, that its motors have power, "
                "that the station measures anew for each capture, and that the room is still"
            )
            return Rider(Result.FAILED, "changed no single user's channel", fix, restless=restless)
        unseen = " or ".join(axis for axis, change in zip(entry.axes, own, strict=True) if not change)
        text = f"moves along {unseen} without this radio being able to see it"
        return Rider(
            Result.CANNOT_TELL, text, "more antennas, or a phase-locked user, would", bool(own.any())
        )

    def _expected(self, table: int, users_mm: Array, heard: Signature) -> Array:
        """(axes,): the change in the direct path alone, at the noise that was heard. Echoes add to it."""
        instrument, entry = self._instrument, self._instrument.rig.tables[table]
        antennas_mm, tones_hz = instrument.rig.array.positions_mm(), instrument.radios[table].frequencies_hz
        modelled = [
            replace(self._distance.signature(csi[None]), noise=heard.noise)
            for csi in direct_path_csi(users_mm, antennas_mm, tones_hz)
        ]
        return np.array([self._distance.between(*pair)[entry.user] for pair in pairwise(modelled)])
