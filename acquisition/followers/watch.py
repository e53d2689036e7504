"""Confirms the followers' samples, once their table is in place and their own antennas have stayed put.

A table's checks see only its own user. A follower may be knocked, work loose, or change slots with another.
So its channel at the reference points is kept, and compared before each confirmation. The tables' own users
show how much of a change is the room's drift.
"""

import math
from collections import Counter

import numpy as np

from ...common.arrays import Array
from ...labelling.dsp.fingerprint import channel_change
from ...labelling.evidence import Claim, Result
from ..engine.events import Event
from ..engine.run import Run
from ..slips.position_check import PositionCheck
from ..slips.provisional import Provisional
from .listening import Heard, change, listen
from .mounting import prove_followers

ANCHORS = "followers"  # the stored arrays
MOST_ANCHORS = 5
DRIFT_MARGIN = 6  # a follower may stand where the room's drift is so much stronger
NOISE_MARGIN = 3
LEAST_LIMIT = 1e-3  # share of the power
STEP_WAVELENGTHS = 1 / 16
BORROWED = 2  # on a distance, since the slope is another user's, at another place
LINEAR_WAVELENGTHS = 1 / 4  # beyond this, a change no longer tells how far
MOST_STRIKES = 4  # rejections with no confirmation between them
CHANGED = "its channel at the reference points changed"
GIVEN_UP = (
    f"{CHANGED}, and those of the tables' own users did not. Its antenna has moved, or its slot holds "
    "another user. Put it back as it was, and run again"
)


class Followers:
    """Does nothing on a rig without `[[users]]`."""

    def __init__(self, run: Run, samples: Provisional, positions: PositionCheck) -> None:
        self._run, self._samples, self._positions = run, samples, positions
        self._proved = False
        self._anchors = run.store.arrays(ANCHORS)
        self._strikes: Counter[int] = Counter()
        self._off_before_mm: dict[int, float] = {}  # at the last confirmation
        self._unseen_mm: dict[int, float] = {}  # the most in this run

    @property
    def _riders(self) -> list[int]:
        return [rider for rider in self._run.recording if rider >= len(self._run.rig.leaders)]

    def prove(self) -> None:
        """Once the tables have been proved."""
        if self._riders and self._run.follows_tables and not self._proved:
            prove_followers(self._run)
            self._proved = True

    def begin(self) -> None:
        """After the position check has begun, so that the tables are in place."""
        run = self._run
        if not (self._riders and run.follows_tables):
            return
        with run.watch.phase("references"):
            places_mm = self._positions.references_mm[:MOST_ANCHORS]
            self._anchors = self._anchors or {
                "places_mm": places_mm,
                "csi": np.zeros(
                    (len(places_mm), len(run.rig.riders), *run.hardware.radio.shape[1:3]), np.complex64
                ),
                "slope": np.array(self._slope(places_mm[0])),
            }
            csi = self._anchors["csi"] = self._anchors["csi"].copy()
            if new := [rider for rider in run.recording if not csi[:, rider].any()]:
                for anchor, place_mm in zip(csi, self._anchors["places_mm"], strict=True):
                    anchor[new] = self._listen(place_mm).csi[new]
                run.store.put_arrays(ANCHORS, self._anchors)

    def confirm(self) -> bool:
        """Of the samples that their table's check has cleared. False if some were rejected."""
        run = self._run
        if not (riders := [rider for rider in self._riders if self._samples.cleared(rider)]):
            return True
        with run.watch.phase("references"):
            changed, limit = self._compare()
            if doubted := [rider for rider in riders if not changed[rider] <= limit[rider]]:
                changed, limit = self._compare()  # it may have been a glitch
                doubted = [rider for rider in doubted if not changed[rider] <= limit[rider]]
            for rider in riders:
                if rider in doubted:
                    self._reject(rider)
                else:
                    self._release(rider, self._distance_mm(changed[rider]), self._distance_mm(limit[rider]))
            self._wait_for(doubted)
        return not doubted

    def _listen(self, places_mm: Array) -> Heard:
        """With the antenna gains of the dataset's first baseline."""
        heard = listen(self._run.instrument, self._run.fleet.everyone(places_mm), self._riders)
        return Heard(heard.csi * self._positions.corrections[:, None], heard.noise)

    def _slope(self, places_mm: Array) -> float:
        """The least change, for each square mm, that the echoes give a table's own user along any axis."""
        run, instrument = self._run, self._run.instrument
        here, again = self._listen(places_mm), self._listen(places_mm)
        slopes = list[float]()
        for table in run.fleet.active:
            mount, at_rest = instrument.mounts[table], channel_change(here.csi[table], again.csi[table])
            for direction in np.eye(mount.stage.width)[mount.stage.axes].tolist():
                run.fleet.move(run.fleet.everyone(places_mm), one_sided=True)
                aside_mm = places_mm.copy()
                aside_mm[table] = instrument.beside(
                    table, [direction], STEP_WAVELENGTHS * instrument.wavelength_mm
                )
                moved_mm = math.dist(mount.label_mm(aside_mm[table]), mount.label_mm(places_mm[table]))
                if moved_mm > 1:
                    moved = channel_change(here.csi[table], self._listen(aside_mm).csi[table])
                    slopes.append(max(moved - NOISE_MARGIN * at_rest, 0) / moved_mm**2)
        return min(slopes, default=0)

    def _distance_mm(self, changed: float) -> float:
        """The farthest that an antenna may have moved if its channel changed so much; NaN if any distance."""
        assert self._anchors
        slope = float(self._anchors["slope"])
        distance_mm = BORROWED * math.sqrt(changed / slope) if slope else math.inf
        return (
            distance_mm if distance_mm < LINEAR_WAVELENGTHS * self._run.instrument.wavelength_mm else math.nan
        )

    def _compare(self) -> tuple[Array, Array]:
        """By rider, at the nearest anchor: how much its channel has changed, and how much it may."""
        assert self._anchors
        fleet, places_mm = self._run.fleet, self._anchors["places_mm"]
        nearest = np.abs(places_mm - fleet.target_mm)[:, fleet.active].max((1, 2)).argmin()
        heard = self._listen(places_mm[nearest])
        changed = change(self._run.instrument.bands[0], self._anchors["csi"][nearest], heard.csi)
        drift = (changed - heard.noise)[fleet.active].max().clip(min=0)
        return changed, DRIFT_MARGIN * drift + NOISE_MARGIN * heard.noise + LEAST_LIMIT

    def _release(self, rider: int, off_mm: float, unseen_mm: float) -> None:
        run, self._strikes[rider] = self._run, 0
        unseen_mm = self._unseen_mm[rider] = float(np.maximum(unseen_mm, self._unseen_mm.get(rider, 0)))
        shift = "any shift" if math.isnan(unseen_mm) else f"a shift of under about {unseen_mm:.2g} mm"
        if run.instrument.mounts[rider].moves:
            evidence = self._samples.release(rider)
            if Claim.POSITION in evidence:
                detail = f"it shares the checks of table {run.name_of(run.rig.table_of[rider])}"
                unchecked = [f"{shift} of the antenna of {run.name_of(rider)} alone"]
                return run.store.record_claim(
                    Claim.POSITION, rider, Result.PASSED, detail, unchecked=unchecked
                )
            detail = "the position of its table is unchecked"
        else:
            # In between, it may have been as far off as at either check.
            most_mm = float(np.maximum(off_mm, self._off_before_mm.get(rider, 0)))
            self._off_before_mm[rider] = off_mm
            self._samples.release(rider, (most_mm, most_mm < run.checks.limit_mm))
            if unseen_mm < run.checks.limit_mm:
                return run.log.claim(Claim.POSITION, rider, Result.PASSED, "its channel stayed as it was")
            detail = (
                f"it stands still, with no counter to check, and {shift} would not have had its samples "
                "rejected. Each label's uncertainty says how far it can have moved"
            )
        return run.log.claim(Claim.POSITION, rider, Result.CANNOT_TELL, detail)

    def _reject(self, rider: int) -> None:
        run = self._run
        run.watch.status.retaken += len(rejected := self._samples.reject(rider, 0, CHANGED))
        run.log(Event.RETAKE, f"{run.name_of(rider)}: retaking {len(rejected)} samples, as {CHANGED}", rider)
        self._strikes[rider] += 1

    def _wait_for(self, doubted: list[int]) -> None:
        """Someone may be standing by it. Gives up those that stay changed."""
        run = self._run
        struck_out = [rider for rider in doubted if self._strikes[rider] >= MOST_STRIKES]
        for _ in run.instrument.attempts(run.checks.disturbance_s / 10) if doubted else ():
            changed, limit = self._compare()
            if not (doubted := [rider for rider in doubted if not changed[rider] <= limit[rider]]):
                break
        for rider in sorted({*doubted, *struck_out}):
            run.log.claim(Claim.POSITION, rider, Result.FAILED, CHANGED)
            run.give_up(rider, GIVEN_UP)
