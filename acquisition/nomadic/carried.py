"""Users that a person or a robot carries, and that a tracker labels.

A slot's pose needs the reports after it, and the latency that is measured before and after the take. So its
sample is stored with the place where the body was last seen, and gets its true label when the take is over.
"""

from dataclasses import dataclass

import numpy as np

from ...common import clock
from ...common.arrays import XY, Array
from ...common.errors import DeviceError
from ...labelling.evidence import Claim, Result
from ...labelling.findings import Finding
from ...labelling.poses import Poses
from ...labelling.records import Scenario, State
from ...labelling.takes import TakeRecord, Tracking
from ...labelling.tracker.clock_offset import ClockFreeFeatures
from ...labelling.tracker.track import GAPS, count_states, show_states
from ...rig.radio import Frame
from ..engine.control import RunStatus
from ..engine.events import Event
from ..engine.labeller import Measurement
from ..engine.run import Run
from .coverage import Coverage
from .operator import Operator
from .wave import WAVE, Bursts, Wave, Waved, middle_ns, uneven_flushes

MOST_CHANGE_S = 0.01  # of the latency during a take, beyond what its measurements are off by
LAST_ROWS_S = 0.3  # beyond the latency, for the tracker's report of the last slot
JUST_SEEN_NS = 200_000_000
QUEUED = "the station gives old frames; have it empty its buffer before each capture"
PASSING_LAG = "a lag of the station or the tracker that comes and goes within a take"
UNSEEN_QUEUE = (
    "The CSI followed the tracker before and after each take, but a few old frames within one might not "
    "have shown. More antennas, a quicker station or a longer interval would show them."
)


@dataclass(frozen=True)
class _Latency:
    """Of one user's track behind its CSI."""

    latency_s: float
    error_s: float
    scatter_s: float = 0
    measured: int = 0  # how often
    problem: str | None = None  # why the take cannot be kept

    def __str__(self) -> str:
        return f"{1e3 * self.latency_s:.1f} +/- {1e3 * self.error_s:.1f} ms"


def _from_waves(waves: list[Waved]) -> _Latency:
    """It may have changed at any moment between them, so the error reaches to both."""
    offsets = [wave.offset for wave in waves if wave.offset]
    mean_s = float(np.mean([offset.offset_s for offset in offsets]))
    error_s = max(abs(offset.offset_s - mean_s) + offset.error_s for offset in offsets)
    problem = QUEUED if any(wave.queued for wave in waves) else None
    first, last = offsets[0], offsets[-1]
    if abs(change_s := first.offset_s - last.offset_s) > first.error_s + last.error_s + MOST_CHANGE_S:
        problem = problem or f"the tracker's latency against the station changed by {1e3 * change_s:+.0f} ms"
    return _Latency(-mean_s, error_s, max(offset.scatter_s for offset in offsets), len(offsets), problem)


class Carried:
    late_share = 0.75  # a late capture is labelled for its own moment, and so is as good as any
    floor_in_use = False

    def __init__(self, run: Run, operator: Operator, area_mm: tuple[XY, XY] | None) -> None:
        assert run.hardware.tracker
        self._run, self._operator, self._users = run, operator, run.rig.carried
        self._tracker, self._entry = run.hardware.tracker, run.hardware.tracker.entry
        self._features = ClockFreeFeatures(run.instrument.radios[0])
        self._opening: list[Waved] = []
        self._latencies: list[_Latency] = []
        self._sees_queues: list[bool] = []
        self._bursts = Bursts(self._features)
        self._frames: dict[int, tuple[int, int]] = {}  # by slot: its moment, and how far off that may be
        self._coverage = Coverage.of(area_mm)
        self._tracker.follow([user.body for user in self._users])
        run.watch.refreshers.append(self._refresh)

    def begin(self) -> bool:
        if not self._run.store.fact("trajectory"):
            self._run.store.set_fact("trajectory", self._summary())
        for user in range(len(self._users)):
            self._run.log.claim(Claim.GEOMETRY, user, *self._geometry())
            detail = "A carried user has no reference point to return to, and whoever carries it moves too."
            self._run.log.claim(Claim.SAME_ROOM, user, Result.CANNOT_TELL, detail)
        return True

    def _geometry(self) -> tuple[Result, str]:
        if (residual_mm := self._entry.residual_mm) is None:
            detail = (
                "The tracker's frame was not fitted to the room; `csirig survey` and `calibrate` do that."
            )
            return Result.CANNOT_TELL, detail
        return Result.PASSED, f"The tracker's frame fits surveyed points to {residual_mm:.2g} mm RMS."

    def take_places(self, scenario: Scenario) -> Array:
        coverage = Coverage.of(self._coverage.area_mm)  # without what a discarded take had added
        coverage.add(self._run.store.labels(State.CONFIRMED)["position_mm"])
        self._coverage = coverage
        self._tracker.poll()
        return self._last_seen_mm()

    def before_take(self) -> None:
        self._tracker.forget(clock.monotonic_ns())
        self._bursts, self._frames, self._opening = Bursts(self._features), {}, self._wave()
        for user, wave in zip(self._users, self._opening, strict=False):
            if wave.queued:
                raise DeviceError(QUEUED)
            if not wave.offset:
                raise DeviceError(
                    f"the tracker's latency could not be measured: the CSI of user {user.user} did not "
                    f"follow the body {user.body!r}. Check that the two belong together, and that the "
                    "tracker sees the body. Wave along one line, each antenna in a rhythm of its own, and "
                    "slowly if the station is slow; or state latency_s and latency_error_s under [tracker]"
                )

    def _wave(self) -> list[Waved]:
        if self._entry.latency_s is not None:
            return []
        self._operator.say(WAVE)
        return Wave(self._run, self._features).measure()

    def keep_up(self) -> None:
        self._tracker.poll()

    def flushes(self, slot: int) -> int:
        return uneven_flushes(slot)

    def note_flush(self, slot: int, frame: Frame, csi: Array) -> None:
        self._bursts.add(slot, middle_ns(self._run, frame.monotonic_ns), csi)

    def measurement(self, slot: int, frame: Frame, csi: Array) -> Measurement:
        instrument, count = self._run.instrument, len(self._users)
        self.note_flush(slot, frame, csi)
        self._frames[slot] = middle_ns(self._run, frame.monotonic_ns), frame.uncertainty_ns
        seen = [self._tracker.seen_ns[user.body] > frame.monotonic_ns - JUST_SEEN_NS for user in self._users]
        self._coverage.add(self._last_seen_mm()[seen])
        unknown, no_table = np.full(count, np.nan), np.full((count, 2), np.nan)
        return Measurement(
            slot,
            frame,
            csi,
            instrument.utc_ns(frame.monotonic_ns),
            *(no_table, no_table, no_table),
            unknown,
            instrument.side_channels(),
            poses=Poses(self._last_seen_mm(), np.full((count, 4), np.nan), unknown, unknown),
        )

    def after_take(self, record: TakeRecord, start_ns: int, sample_ids: list[list[int]]) -> list[list[int]]:
        run, entry = self._run, self._entry
        if entry.latency_s is not None and entry.latency_error_s:
            run.watch.sleep(max(entry.latency_s, 0) + LAST_ROWS_S)
            self._latencies = [_Latency(entry.latency_s, entry.latency_error_s)] * len(self._users)
        else:
            self._latencies = [_from_waves([*both]) for both in zip(self._opening, self._wave(), strict=True)]
            self._operator.ring()
        self._sees_queues = []
        return [self._label(user, ids, record, start_ns) for user, ids in enumerate(sample_ids)]

    def _label(self, user: int, sample_ids: list[int], record: TakeRecord, start_ns: int) -> list[int]:
        run, entry, latency = self._run, self._users[user], self._latencies[user]
        track = self._tracker.track(entry.body, start_ns, entry.lever_mm)
        if not (track and sample_ids):
            run.store.reject(sample_ids, GAPS[Tracking.ABSENT])
            self._sees_queues.append(False)
            return []
        labels, zero_ns = run.store.labels(sample_ids=sample_ids), start_ns - round(1e9 * latency.latency_s)
        moment_ns, doubt_ns = np.transpose([self._frames[slot] for slot in labels["point"].tolist()])
        time_s = (moment_ns - zero_ns) / 1e9
        # How far a station's stamps scatter, if it does not say, is taken from the waves.
        unstated_s = latency.scatter_s if run.hardware.radio.time_uncertainty_ns is None else 0
        error_s = np.hypot(latency.error_s, doubt_ns / 1e9 + unstated_s)
        track.poses_at(time_s, error_s, self._entry.off_mm).label(labels)
        run.store.relabel(labels)

        tracking = track.at(time_s)["tracking"]
        doubted, told_share = self._bursts.judge(user, track, zero_ns, run.instrument.wavelength_mm)
        self._sees_queues.append(told_share > 0.5)
        stale = np.isin(labels["point"], doubted) & (tracking == Tracking.TRACKED) & run.follows_tables
        for state, reason in GAPS.items():
            run.store.reject(labels["sample_id"][tracking == state], reason)
        run.store.reject(labels["sample_id"][stale], Finding.STALE.describe())

        reports = self._tracker.reports(entry.body)
        kept = {"reports": reports, "zero_ns": start_ns, "latency_s": latency.latency_s}
        run.store.put_arrays(f"tracker/{record.start_ns}/{user}", kept)
        said = f"{entry.name}: latency {latency}; samples {show_states(count_states(tracking))}"
        said += f"; the CSI of {stale.sum():,} did not follow the tracker" if stale.any() else ""
        run.log(Event.TRACKED, said, user, latency_s=latency.latency_s, latency_error_s=latency.error_s)
        self._operator.say(said)
        return labels["sample_id"][(tracking == Tracking.TRACKED) & ~stale].tolist()

    def confirm(self, sample_ids: list[list[int]]) -> str | None:
        store = self._run.store
        if problem := next((latency.problem for latency in self._latencies if latency.problem), None):
            return problem
        for user, (ids, latency) in enumerate(zip(sample_ids, self._latencies, strict=True)):
            result, detail = self._freshness(user, latency)
            fresh = result is Result.PASSED
            store.confirm(ids, evidence=Claim.POSITION | (Claim.FRESH if fresh else 0))
            store.record_claim(Claim.FRESH, user, result, detail, unchecked=[PASSING_LAG] * fresh)
            detail = "A tracker saw the body before and after each sample, with no gap."
            store.record_claim(Claim.POSITION, user, Result.PASSED, detail)
        first = self._latencies[0]
        found = {"offset_s": -first.latency_s, "clock_error_s": first.error_s}
        if first.measured:
            found |= {"estimated_offset_s": -first.latency_s, "estimate_error_s": first.error_s}
        store.set_fact("trajectory", self._summary() | found)
        return None

    def _freshness(self, user: int, latency: _Latency) -> tuple[Result, str]:
        if latency.measured < 2:
            how = (
                "measured before a take, but not after it" if latency.measured else "stated, and not measured"
            )
            return Result.CANNOT_TELL, f"The tracker's latency was {how}."
        if not self._sees_queues[user]:
            return Result.CANNOT_TELL, UNSEEN_QUEUE
        return (
            Result.PASSED,
            "The CSI followed the tracker, with one measured latency before and after each take.",
        )

    def _summary(self) -> dict[str, str]:
        """Under the keys of an import by trajectory."""
        return {
            "format": f"{self._entry.driver} (live)",
            "body": ", ".join(user.body for user in self._users),
        }

    def forget_take(self) -> None:
        pass

    def clear_the_floor(self) -> None:
        pass

    def close(self) -> None:
        pass

    def _last_seen_mm(self) -> Array:
        return np.array([self._tracker.last_seen_mm(user.body) for user in self._users])

    def _refresh(self, status: RunStatus) -> None:
        for table, (x_mm, y_mm, _) in zip(status.tables, self._last_seen_mm().tolist(), strict=True):
            table.position_mm = x_mm, y_mm
        self._coverage.publish(self._run.watch.folder)
