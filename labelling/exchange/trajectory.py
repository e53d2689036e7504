"""Labels for imported samples from a tracker's file, by time.

A label is the tracker's position at the sample's time, so it is only as good as the two clocks agree: at
1 m/s, each millisecond is a millimetre. Where a path was driven twice, the CSI checks that agreement.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ..dsp.antenna_offsets import LIGHT_MM_S
from ..evidence import Claim, Result
from ..records import Setup
from ..store.writer import Store
from ..takes import Tracking
from ..tracker.clock_offset import ClockOffset, estimate_offset
from ..tracker.reading import keep_file, read_track
from ..tracker.row_times import UNIX_S
from ..tracker.track import GAPS
from .source import ImportSource, Supplied, assume

# How far two clocks are taken to differ when nothing shows it: computers on one network's time, and a
# start that a program noted in its header or that the user took for the first sample's.
SYNCHRONISED_S, ROUGH_START_S = 0.02, 0.25


class Trajectory:
    def __init__(self, source: ImportSource, supplied: Supplied) -> None:
        assert supplied.trajectory
        self._source, self._supplied, self._options = source, supplied, supplied.tracker
        time_ns = source.labels["time_ns"]
        unix = bool(np.median(time_ns) > UNIX_S[0] * 1e9)
        self._undated = time_ns == 0 if unix else np.zeros(len(time_ns), bool)
        if not np.ptp(time_ns) and len(time_ns) > 1:
            raise InputError("all samples have one time, so --trajectory cannot tell them apart")
        first_ns = int(time_ns[~self._undated].min())
        self._file = read_track(supplied.trajectory, self._options, {"first": first_ns})
        self._time_s = (time_ns - first_ns) / 1e9
        if not self._file.track.covers(self._time_s).any():
            error = self._file.no_overlap("any sample", self._options)
            raise error if unix else InputError(f"{error}. Are the samples' times in ns?")
        self._estimate: ClockOffset | None = None
        self._added_s = 0.0  # to the offset that the user gave
        rough = self._file.start_is_rough or (self._options.start or "").strip().casefold() == "first"
        rough |= bool(supplied.log_start)
        stated_s = self._options.clock_error_s
        self._error_s = (ROUGH_START_S if rough else SYNCHRONISED_S) if stated_s is None else stated_s
        self._typical_mm = 0.0
        fitted = self._file.frame.residual_mm is not None
        self._shown = Claim.POSITION | Claim.GEOMETRY if fitted else Claim.POSITION

    def labelled(self) -> ImportSource:
        """With the clocks' offset as it now stands."""
        track, time_s = self._file.track, self._time_s - self._added_s
        labels, poses = self._source.labels.copy(), track.at(time_s)
        tracked = (poses["tracking"] == Tracking.TRACKED) & ~self._undated
        track.poses_at(time_s, self._error_s).label(labels)
        labels["evidence"] = np.where(tracked, self._shown.value, 0)
        labels["position_mm"][tracked & np.isnan(labels["position_mm"][:, 2]), 2] = (
            self._supplied.height_mm or 0
        )
        gaps: dict[str, Array] = {reason: poses["tracking"] == state for state, reason in GAPS.items()}
        return replace(self._source, labels=labels, set_aside={"no time": self._undated, **gaps})

    def with_clock_checked(self, setup: Setup) -> ImportSource:
        """The final labels. `setup` says what the radio is."""
        if read_rows := self._source.read_rows:
            wavelength_mm = LIGHT_MM_S / setup.carrier_hz
            self._estimate = estimate_offset(
                self._file.track, self._time_s, read_rows, setup.radio(), wavelength_mm
            )
        fresh, clock, is_assumed = self._settle_clock()
        source = self.labelled()
        tracked = source.labels["evidence"] > 0
        self._typical_mm = float(np.median(source.labels["uncertainty_mm"][tracked]))
        found = [
            *self._file.describe(),
            clock,
            f"A label's uncertainty is typically {self._typical_mm:.2g} mm.",
        ]
        if is_assumed:
            setup = assume(
                setup,
                f"The tracker's clock is taken to be within {self._error_s:g} s of the radio's, which "
                "nothing "
                "has shown; --clock-error-s states another bound.",
            )
        if np.isnan(self._file.track.positions_mm[:, 2]).all() and self._supplied.height_mm is None:
            setup = assume(setup, "The tracker gave no z; it is set to 0.")
        claims = {
            Claim.FRESH: (fresh, clock),
            Claim.POSITION: (
                Result.PASSED,
                "A tracker saw the body before and after each sample, with no gap.",
            ),
            Claim.GEOMETRY: self._geometry(),
        }
        setup = replace(setup, scene=setup.scene | {"labelled_by": f"tracker ({self._file.format} file)"})
        return replace(source, setup=setup, found=(*source.found, *found), claims=claims)

    def _settle_clock(self) -> tuple[Result, str, bool]:
        """Whether the CSI is from each label's moment, a sentence on it, and whether the error is assumed."""
        estimate, given_s, stated = (
            self._estimate,
            self._options.offset_s,
            self._options.clock_error_s is not None,
        )
        if estimate is None:
            return (
                Result.CANNOT_TELL,
                "No path is repeated in a way that shows the clocks' offset.",
                not stated,
            )
        shown = (
            f"Repeated passes put the clocks' offset at {(given_s or 0) + estimate.offset_s:+.3f} s, "
            f"+/- {estimate.error_s:.3f} s"
        )
        bound_s = abs(estimate.offset_s) + estimate.error_s
        if not estimate.is_clearly_not_zero:
            # The estimate may be too rough to add anything to what was assumed.
            is_assumed, self._error_s = bound_s > self._error_s and not stated, min(bound_s, self._error_s)
            return Result.CANNOT_TELL, f"{shown}, which agrees with the {given_s or 0:g} s used.", is_assumed
        if given_s is None:
            self._added_s, self._error_s = estimate.offset_s, estimate.error_s
            return Result.CANNOT_TELL, f"{shown}. The labels use it; --offset-s overrides this.", False
        allowed_s, self._error_s = self._error_s, bound_s
        result = (
            Result.FAILED if abs(estimate.offset_s) - estimate.error_s > allowed_s else Result.CANNOT_TELL
        )
        advice = "Import again with that offset, or without --offset-s."
        return result, f"{shown}, and not at the {given_s:g} s that the labels use. {advice}", False

    def _geometry(self) -> tuple[Result, str]:
        frame = self._file.frame
        if frame.residual_mm is None:
            return (
                Result.CANNOT_TELL,
                "The tracker's frame was not fitted to the room; --room-points does that.",
            )
        detail = f"The tracker's frame fits {frame.points} surveyed points to {frame.residual_mm:.2g} mm RMS."
        return Result.PASSED, detail

    def summary(self) -> dict[str, Any]:
        given_s, estimate = self._options.offset_s or 0.0, self._estimate
        return {
            "format": self._file.format,
            "body": self._file.body,
            "rows": len(self._file.track.lines),
            "offset_s": given_s + self._added_s,
            "estimated_offset_s": estimate and given_s + estimate.offset_s,
            "estimate_error_s": estimate and estimate.error_s,
            "clock_error_s": self._error_s,
            "median_uncertainty_mm": self._typical_mm,
        }

    def keep(self, store: Store) -> None:
        keep_file(store, self._file, self._options)
        store.set_fact("trajectory", self.summary())
