"""Every rider's CSI at and around a few reference points, and what a later visit shows of each follower.

A follower's channel is compared with the stored one as a whole, and the tables' own users show how much of a
change is the room's drift. One that moves with a table has slopes too, from which its shift is measured.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.fingerprint import Fingerprint, Slip, channel_change
from ..engine.run import Run
from ..slips.baseline import stencil_around
from .listening import change, listen

STORED = "followers"
MOST_ANCHORS = 3
DRIFT_MARGIN = 6  # a follower may stand where the room's drift is so much stronger
NOISE_MARGIN = 3
LEAST_LIMIT = 1e-3  # share of the power
SIGMAS_TO_DOUBT, SIGMAS_TO_BLAME = 2.5, 4.5
HARMLESS = 0.6  # of checks.slip_mm
BORROWED = 2  # on a distance, since the slope is another user's, at another place
LINEAR_WAVELENGTHS = 1 / 4  # beyond this, a change no longer tells how far


@dataclass(frozen=True)
class Seen:
    """Of one follower. Distances are NaN where the CSI does not tell."""

    moved: bool
    off_mm: float  # the farthest that it can have moved
    unseen_mm: float  # the farthest in any direction that might not have counted as `moved`


@dataclass(frozen=True)
class Anchors:
    """The CSI has the antenna gains of the dataset's first baseline."""

    run: Run
    places_mm: Array  # (anchors, points, tables, width): each anchor's stencil
    csi: Array  # (anchors, points, riders, antennas, subcarriers); 0 for a rider that was not heard
    first: bool  # if not, they were taken anew in a changed room, which may have hidden any move

    @classmethod
    def of(cls, run: Run, references_mm: Array, corrections: Array) -> Self:
        """The stored ones. Measures first those of any rider that has none in this state of the room."""
        room: int = run.store.fact("room") or 0
        if not (stored := run.store.arrays(STORED)):
            places_mm = np.array([stencil_around(run, each) for each in references_mm[:MOST_ANCHORS]])
            shape = *places_mm.shape[:2], len(run.rig.riders), *run.hardware.radio.shape[1:]
            stored = {
                "places_mm": places_mm,
                "csi": np.zeros(shape, np.complex64),
                "rooms": np.array([room, room]),
            }
        first_room, last_room = stored["rooms"].tolist()
        anchors = cls(run, stored["places_mm"], stored["csi"] * (room == last_room), room == first_room)
        known = [
            np.abs(anchors.csi[..., each.antennas, :]).max((0, 1, 3, 4))
            for each in run.instrument.stations_in_use
        ]
        if new := [rider for rider in run.recording if not all(each[rider] for each in known)]:
            for index in np.ndindex(anchors.csi.shape[:2]):
                heard = listen(run.instrument, run.fleet.everyone(anchors.places_mm[index]), new)
                anchors.csi[index][new] = heard.csi[new] * corrections[:, None]
            run.store.put_arrays(STORED, stored | {"csi": anchors.csi, "rooms": np.array([first_room, room])})
        return anchors

    def judge(self, riders: list[int], corrections: Array) -> dict[int, Seen]:
        """Goes to the nearest, and on to others while one of these followers is in doubt.

        One point alone blames nobody: it may have been a glitch, or the room's drift there.
        """
        run, fleet, seen = self.run, self.run.fleet, dict[int, Seen]()
        shifts: dict[int, dict[int, Slip]] = {rider: {} for rider in riders}  # by anchor
        ways_mm = np.abs(self.places_mm[:, 0] - fleet.target_mm)[:, fleet.active].max((1, 2))
        for anchor in np.resize(ways_mm.argsort(), MOST_ANCHORS).tolist():
            then, now, changed, limit = self._visit(anchor, riders, corrections)
            doubted: list[int] = []
            for rider in riders:
                if run.instrument.mounts[rider].moves:
                    shifts[rider][anchor] = self._shift(anchor, rider, then, now)
                shift = _pooled(list(shifts[rider].values()))
                sigmas = (
                    shift.size_mm / shift.sigma_mm if shift.size_mm > HARMLESS * run.checks.limit_mm else 0
                )
                differs = bool(changed[rider] > limit[rider])
                off_mm, unseen_mm = map(self._distance_mm, (changed[rider], limit[rider]))
                seen[rider] = Seen(differs or sigmas > SIGMAS_TO_BLAME, off_mm, unseen_mm)
                doubted += [rider] * (differs or sigmas > SIGMAS_TO_DOUBT)
            if not (riders := doubted):
                break
        return seen

    def _visit(self, anchor: int, riders: list[int], corrections: Array) -> tuple[Array, ...]:
        """The stored CSI and the present one, and by rider how much it has changed and how much it may."""
        run = self.run
        heard = listen(run.instrument, run.fleet.everyone(self.places_mm[anchor, 0]), riders)
        # One of several stations may have been away at either time.
        shared = (self.csi[anchor].any(3).all(0) & heard.csi.any(2))[..., None]
        then, now = self.csi[anchor] * shared, heard.csi * corrections[:, None] * shared
        changed = np.where(shared.any((1, 2)), change(run.instrument.bands[0], then[0], now), np.inf)
        drift = (changed - heard.noise)[run.fleet.active].max().clip(min=0)
        return then, now, changed, DRIFT_MARGIN * drift + NOISE_MARGIN * heard.noise + LEAST_LIMIT

    def _shift(self, anchor: int, rider: int, then: Array, now: Array) -> Slip:
        """Along its table's axes, less that of the table's own user."""
        run, table = self.run, self.run.rig.table_of[rider]
        places_mm = self.places_mm[anchor, :, table][:, run.fleet.stages[table].axes]
        own, leader = (
            Fingerprint.fit(
                then[:, each],
                places_mm - places_mm[0],
                run.rig.station.carrier_hz,
                run.instrument.bands[0],
            ).compare(now[each])
            for each in (rider, table)
        )
        return Slip(own.displacement_mm - leader.displacement_mm, math.hypot(own.sigma_mm, leader.sigma_mm))

    @cached_property
    def _slope(self) -> float:
        """The least change, for each square mm, that the echoes give a table's own user along any axis."""
        slopes = list[float]()
        for table in self.run.fleet.active:
            labels_mm = self.run.instrument.mounts[table].label_mm(self.places_mm[:, :, table])
            steps_mm = np.linalg.norm(labels_mm[:, 1:-1] - labels_mm[:, :1], axis=2).mean(0)
            stencils = (self.run.instrument.bands[0].aligned(csi, csi[0]) for csi in self.csi[:, :, table])
            changes = [[channel_change(csi[0], later) for later in csi[1:]] for csi in stencils]
            *moved, at_rest = np.mean(changes, axis=0).tolist()
            each = zip(moved, steps_mm.tolist(), strict=True)
            slopes += [max(share - NOISE_MARGIN * at_rest, 0) / mm**2 for share, mm in each if mm > 1]
        return min(slopes, default=0)

    def _distance_mm(self, changed: float) -> float:
        """The farthest that an antenna can have moved, if its channel has changed so much."""
        distance_mm = BORROWED * math.sqrt(changed / self._slope) if self._slope and self.first else math.inf
        return (
            distance_mm if distance_mm < LINEAR_WAVELENGTHS * self.run.instrument.wavelength_mm else math.nan
        )


def _pooled(shifts: list[Slip]) -> Slip:
    weights = np.array([1 / max(shift.sigma_mm, 1e-3) ** 2 for shift in shifts])
    if not weights.any():
        return Slip(np.zeros(1), math.inf)
    return Slip(
        np.average([each.displacement_mm for each in shifts], 0, weights), float(weights.sum() ** -0.5)
    )
