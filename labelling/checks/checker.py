"""Checks on each sample that need no model. docs/checks.md gives the methods."""

import math
from typing import NamedTuple

import numpy as np

from ...common.arrays import Array
from ..dsp.features import TINY, AntennaSets, Band, squared
from ..dsp.local_fit import wavelength_mm
from ..findings import GOOD, NEVER_THE_CHANNEL, Finding
from ..radio_traits import RadioTraits
from .continuity import Continuity, judge_tracks
from .radio import Capture, SignalChecks, reduce_frame

__all__ = ["NEVER_THE_CHANNEL", "Finding", "SampleChecker"]

RETAKE_CHANGE = 1e-3  # share of the power by which two captures of one channel may differ, noise apart
WELL_HELD, CLEAR_SNR = 0.97, 30  # share of the signal that the shapes hold; the SNR that is needed to tell


class _Verdict(NamedTuple):
    capture: Capture
    finding: Finding


def _overlap(first: Capture, second: Capture, groups: AntennaSets | None) -> float:
    """Whatever each clock group's phase."""
    products = np.vecdot(first.shapes.T, second.shapes.T)
    return float(np.abs(groups.sum(products) if groups else products.sum()).sum())


def _same_channel(first: Capture, second: Capture, groups: AntennaSets | None) -> bool:
    total = first.energy + second.energy
    change = total - 2 * _overlap(first, second, groups)
    size = first.shapes.size
    noise = (first.noise + second.noise) * size * (1.5 + 8 / math.sqrt(size))
    return bool(change <= (noise or 10 * RETAKE_CHANGE * total) + RETAKE_CHANGE * total / 2 + TINY)


class _UserChecks:
    def __init__(
        self, track: Continuity, follows_table: bool, still_room: bool, groups: AntennaSets | None
    ) -> None:
        self.groups = groups
        self.signal = SignalChecks(follows_table, still_room)
        self.track = track
        self.verdicts: list[_Verdict] = []  # the last two
        self._echoes_fill_band = False  # so that no delay is free to measure the noise at
        self._learned = False
        self.first_here: tuple[list[float], Array] | None = None  # a place, and its CSI less its delay
        self._applicable = ~GOOD if still_room else ~Finding.BREAK

    def with_steady_delay(self, capture: Capture, csi: Array, place_mm: list[float], band: Band) -> Capture:
        """A Wi-Fi sender with several antennas delays each differently, so the band shows no one mean delay.

        The least change then moves the delay that is taken out. So such captures at one place share theirs.
        """
        signal = (capture.power - capture.noise) * capture.values
        if not (CLEAR_SNR < capture.snr < math.inf and capture.energy < WELL_HELD * signal):
            return capture
        if not self.first_here or self.first_here[0] != place_mm:
            self.first_here = place_mm, band.untilted(csi[None])
            return capture
        aligned = band.aligned(csi[None], self.first_here[1])
        shapes = band.project_like(aligned, np.ones_like(aligned))[0][0]
        energies = squared(shapes).sum(0)
        return capture._replace(shapes=shapes, antenna_energy=energies, energy=float(energies.sum()))

    def screen(self, capture: Capture) -> _Verdict:
        """What the radio's checks say."""
        self._echoes_fill_band |= self._was_no_noise(capture)
        if self._echoes_fill_band:
            capture = capture._replace(noise=0.0)
        return _Verdict(capture, self.signal.unusable(capture) or self.signal.oddities(capture))

    def conclude(self, screened: _Verdict, on_track: Finding) -> Finding:
        finding = screened.finding or (
            on_track and on_track & self._applicable
        )  # a radio's fault explains a break
        self.verdicts = [*self.verdicts[-1:], _Verdict(screened.capture, finding)]
        if not finding:
            self.learn()
        return finding

    def _was_no_noise(self, capture: Capture) -> bool:
        """With few subcarriers in a wide band a channel looks like noise, but noise does not come twice."""
        if self._learned or not self.verdicts or self.verdicts[-1].finding != Finding.SILENT:
            return False
        before = self.verdicts[-1].capture
        alike = _overlap(before, capture, self.groups) ** 2 > 0.95 * before.energy * capture.energy
        return bool(alike) and before.digest != capture.digest

    def learn(self) -> None:
        self._learned = True
        last = self.verdicts[-1]
        self.signal.learn(last.capture, last.finding)
        self.track.learn(broken=bool(last.finding))


class SampleChecker:
    """Judges each stop's captures against limits learned from the good ones before them.

    With `still_room=False` people may move, and only the radio is checked. With `follows_tables=False` the
    CSI is a replay, and nothing is concluded from the order of captures or the tables' positions.
    Without `radio`, the antennas share one clock and the subcarriers are evenly spaced.
    """

    def __init__(
        self,
        tables: int,
        *,
        carrier_hz: float = 2.61e9,
        radio: RadioTraits | None = None,
        follows_tables: bool = True,
        still_room: bool = True,
    ) -> None:
        self._follows_tables, self._still_room = follows_tables, still_room
        self._band = radio and Band.of_radio(radio)
        groups = self._band.groups if self._band else None
        step_deg = radio.antenna_step_deg if radio else 0
        tracks = (Continuity(wavelength_mm(carrier_hz), still_room, groups, step_deg) for _ in range(tables))
        self._users = [_UserChecks(track, follows_tables, still_room, groups) for track in tracks]

    def judge(self, csi: Array, positions_mm: Array, overload: bool = False) -> list[Finding]:
        """Of (tables, antennas, subcarriers) taken at (tables, 2 or more). A table at NaN is skipped."""
        band = self._band or Band.even(csi.shape[-1])
        csi, users, places_mm = np.ascontiguousarray(csi, np.complex64), self._users, positions_mm.tolist()
        captures = reduce_frame(csi, band, overload)
        if self._follows_tables and self._still_room:
            each = zip(users, captures, csi, places_mm, strict=True)
            captures = [user.with_steady_delay(capture, own, at, band) for user, capture, own, at in each]
        screened = {
            table: user.screen(capture)
            for table, (user, capture, at) in enumerate(zip(users, captures, places_mm, strict=True))
            if not math.isnan(sum(at))
        }
        steps = {
            table: (users[table].track, found.capture, places_mm[table])
            for table, found in screened.items()
            if self._follows_tables and not (found.finding and found.finding & NEVER_THE_CHANNEL)
        }
        on_track = dict(zip(steps, judge_tracks(list(steps.values())), strict=True))
        return [
            user.conclude(screened[table], on_track.get(table, GOOD)) if table in screened else GOOD
            for table, user in enumerate(users)
        ]

    def repeats(self, table: int) -> bool:
        """Whether its last two captures show the same oddity and the same channel."""
        if len(self._users[table].verdicts) < 2:
            return False
        first, second = self._users[table].verdicts
        if not second.finding or first.finding != second.finding:
            return False
        if not self._still_room:  # the channel never repeats while someone walks
            return True
        groups = self._users[table].groups
        return bool(second.finding & NEVER_THE_CHANNEL) or _same_channel(
            first.capture, second.capture, groups
        )

    def accept(self, table: int) -> None:
        """Take its last capture as the channel, and learn from it."""
        user = self._users[table]
        if user.verdicts and user.verdicts[-1].finding and not user.verdicts[-1].finding & NEVER_THE_CHANNEL:
            user.learn()
            user.verdicts = []

    def standing(self, table: int) -> Finding:
        """Accepted oddities that its last good capture still shows. They call for a flag, not a retake."""
        return self._users[table].signal.standing

    def antennas_at_fault(self, table: int, finding: Finding) -> dict[str, list[int]]:
        """By kind, for those kinds in its latest finding that concern single antennas."""
        user = self._users[table]
        found = {Finding.DEAD_ANTENNA: user.signal.died, Finding.JUMPING_ANTENNA: user.track.jumped}
        return {kind.describe(): antennas for kind, antennas in found.items() if kind in finding}

    def restart_track(self) -> None:
        """Forget the neighbours, but not the limits: after homing or a detour."""
        for user in self._users:
            user.track.restart()
            user.verdicts, user.first_here = [], None

    def restart_radio(self) -> None:
        """Forget the levels too: in a new epoch the gains may differ."""
        self.restart_track()
        for user in self._users:
            user.signal.restart()
