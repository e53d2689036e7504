"""Confirms the followers' samples, once their table is in place and their own antennas have stayed put.

A table's checks see only its own user. A follower may be knocked, work loose, or change slots with another.
"""

import math
from collections import Counter

import numpy as np

from ...labelling.evidence import Claim, Result
from ..engine.events import Event
from ..engine.run import Run
from ..slips.position_check import PositionCheck
from ..slips.provisional import Provisional
from .anchors import Anchors, Seen
from .exchanges import refuse_if_exchanged
from .mounting import prove_followers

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
        self._proved: set[int] = set()  # stations
        self._anchors: Anchors | None = None
        self._strikes: Counter[int] = Counter()
        self._off_before_mm: dict[int, float] = {}  # at the last confirmation
        self._unseen_mm: dict[int, float] = {}  # the most in this run
        self._epoch: int | None = None  # in which the users were last found in their slots
        if run.rig.users:
            run.on_disturbance = lambda: refuse_if_exchanged(run)

    @property
    def _riders(self) -> list[int]:
        return [rider for rider in self._run.recording if rider >= len(self._run.rig.leaders)]

    def prove(self) -> None:
        """Once the tables have been proved."""
        run = self._run
        for station in run.instrument.stations if self._riders and run.follows_tables else ():
            if station.in_use and station.index not in self._proved:
                with run.instrument.listening_to(station):
                    prove_followers(run, station)
                    self._proved.add(station.index)
        if self._riders and run.follows_tables and self._epoch != run.epoch:
            with run.watch.phase("checking users"):
                refuse_if_exchanged(run)
            self._epoch = run.epoch

    def begin(self) -> None:
        """After the position check has begun, so that the tables are in place."""
        run, positions = self._run, self._positions
        if self._riders and run.follows_tables:
            with run.watch.phase("taking the baseline"):
                self._anchors = Anchors.of(run, positions.references_mm, positions.corrections)

    def confirm(self) -> bool:
        """Of the samples that their table's check has cleared. False if some were rejected."""
        if not (riders := [rider for rider in self._riders if self._samples.cleared(rider)]):
            return True
        with self._run.watch.phase("references"):
            seen = self._judge(riders)
            for rider in riders:
                if seen[rider].moved:
                    self._reject(rider)
                else:
                    self._release(rider, seen[rider].off_mm, seen[rider].unseen_mm)
            if doubted := [rider for rider in riders if seen[rider].moved]:
                self._wait_for(doubted)
        return not doubted

    def _judge(self, riders: list[int]) -> dict[int, Seen]:
        assert self._anchors
        return self._anchors.judge(riders, self._positions.corrections)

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
        for _ in run.instrument.attempts(run.checks.disturbance_s / 10):
            seen = self._judge(doubted)
            if not (doubted := [rider for rider in doubted if seen[rider].moved]):
                break
        for rider in sorted({*doubted, *struck_out}):
            run.log.claim(Claim.POSITION, rider, Result.FAILED, CHANGED)
            run.give_up(rider, GIVEN_UP)
