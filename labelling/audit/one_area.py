"""The audit of one user's samples in one room, which can follow a dataset as it grows."""

from collections.abc import Callable, Iterable

import numpy as np

from ...common.arrays import Array
from ..dsp.features import Band, Features
from ..dsp.local_fit import wavelength_mm
from ..dsp.room_drift import RoomDrift
from ..findings import GOOD, Finding
from ..reading.dataset import Dataset
from ..records import LABELS
from .blame import ELSEWHERE, JUMPED, SHIFTED, Blame
from .drifting_field import DriftingField
from .frame import Frame
from .label_jumps import LabelJumps, Misplaced
from .lone_labels import misplaced_lone
from .neighbours import ACROSS, ALONG, OTHERS, REACH, Neighbourhoods, Track
from .outcome import Tally
from .position_estimates import LOPSIDED_MM, OTHER_PASSES, Placer, view_type

TILE_VALUES = 2**17  # samples times antennas whose features are held at a time
CLOSE = 0.1  # wavelengths; until the end, only new neighbours this near call for another look
FEWEST_DRIFT_SAMPLES, DRIFT_SAMPLES = 48, 256
MOST_DOUBT = 0.06  # wavelengths; a sample that is placed less surely has not been audited
IN_PLACE_MM = 0.55
KEEN_MM = 1.0  # an audit that sees a single label so far off needs no phases and levels
DULL_MM = 3.0  # one that sees no less in a volume needs them, even with an array that would do for a floor

Means = Callable[[Array, Features], tuple[Features, Array]]  # as `with_means`, of one table


def _blank_state(count: int, axes: int) -> Array:
    fields = [
        ("present", "?"),
        ("suspect", "?"),
        ("doubted_now", "?"),  # it seems shifted among its neighbours, but nearer ones may still come
        ("doubted_before", "?"),  # it seemed so among others, which is evidence of its own
        ("stale", "?"),  # new neighbours may have arrived since it was placed
        ("bettered", "?"),  # a few have, and the end will place it anew
        ("careful", "?"),  # placed with the room's drift discounted, which takes five times as long
        ("nearest", "i4", ACROSS[axes] + ALONG),
        ("remoteness_mm", "f4"),  # of the neighbours when it was placed; inf until then
        ("views", view_type(axes), 2),
        ("sees_mm", "f4"),  # after a final update, the smallest shift that would be found; inf if not audited
    ]
    state = np.zeros(count, fields)
    state["nearest"], state["remoteness_mm"], state["views"]["sigma_mm"] = -1, np.inf, np.inf
    state["sees_mm"] = np.inf
    return state


def steps_as_commanded(labels: Array) -> bool:
    """Then every jump in these LABELS was meant. A tracker's labels may differ from the commands."""
    commanded_mm = np.column_stack([labels["commanded_mm"], np.nan_to_num(labels["commanded_z_mm"])])
    straight = np.diff(np.nan_to_num(labels["commanded_deg"])) == 0
    labelled_mm, commanded_mm = (
        np.linalg.norm(np.diff(mm, axis=0)[straight], axis=1) for mm in (labels["position_mm"], commanded_mm)
    )
    return np.allclose(labelled_mm, commanded_mm, rtol=0.01, atol=IN_PLACE_MM)


class AreaAudit:
    """Rows are in the order of recording within a slice, and are never removed. It can be pickled."""

    def __init__(self, band: Band, carrier_hz: float, heard: Array) -> None:
        """`heard` is a mask of the antennas that its samples have."""
        antennas, self._heard = int(heard.sum()), slice(None) if heard.all() else heard
        self.labels: Array = np.zeros(0, LABELS)
        self.frame = Frame()
        self.state = _blank_state(0, self.frame.axes)
        self.reasons: dict[int, str] = {}  # by sample_id
        self.shifts_mm: dict[int, Array] = {}  # to where they belong, of suspects that are far from there
        self._band, self._carrier_hz = band, carrier_hz
        self._wavelength_mm = wavelength_mm(carrier_hz)
        self._track = Track(self.labels, self._wavelength_mm, self.frame)
        self._antennas, self._judged_early = antennas, False
        self._tile = int(np.clip(TILE_VALUES // antennas, 64, 4096))
        # By epoch, with the rows it was learned from, and how many those were chosen among.
        self._drifts: dict[int, tuple[Array, int, RoomDrift]] = {}

    def update(self, samples: Dataset, final: bool, also: Array, planned: bool = False) -> None:
        """Takes in the samples that there are now, and adds to `reasons`. `also` are ids to place anew.

        Labels that are known to be `planned` points hold no typos.
        """
        arrived = self._take_in(samples.labels)
        placer = self._placer_of(samples, planned)
        if not (planned or steps_as_commanded(self.labels)):
            self._blame_misplaced(LabelJumps(self._track, self._trusted(), placer).misplaced(), JUMPED)
        state, around = self.state, self._neighbourhoods()
        if len(arrived):
            state["stale"] |= around.near(arrived, (REACH if final else CLOSE) * self._wavelength_mm)
        forced = np.isin(self.labels["sample_id"], also) | self._relies_on_untrusted()
        waiting = state["stale"] | (final & (state["bettered"] | np.isinf(state["remoteness_mm"])))
        changed = self._place(placer, around, (waiting | forced) & self._trusted(), forced, final)
        state["stale"] = False
        if not (planned or self._band.steady_gains or np.isfinite(self.labels["commanded_mm"]).all()):
            lone = misplaced_lone(self._track, self._trusted(), state["nearest"], placer)
            self._blame_misplaced(lone, ELSEWHERE)
        steady, doubts = self._band.steady_gains, state["doubted_before" if final else "doubted_now"]
        blame = Blame(self.labels, self._track, self._antennas, doubts, gains_count=steady, early=not final)
        changed |= self._place_carefully(placer, self._hard_to_place(changed, blame))
        if final and self._judged_early:  # leniently, and with less known of the drift
            state["careful"] &= changed
            changed = np.isfinite(state["remoteness_mm"]) & self._trusted()
        self._judged_early = not final
        while found := blame.suspects(state["nearest"], state["views"], self._trusted(), changed):
            doubted = np.zeros(len(state), bool)
            doubted[np.concatenate([rows for rows, _ in found])] = True
            # Nobody is blamed before a careful look at them and at their neighbours.
            hasty = (doubted | self._neighbours_of(doubted)) & self._trusted() & ~state["careful"]
            if not hasty.any():
                self._blame(found)
            changed = self._place_carefully(placer, hasty | self._relies_on_untrusted())
        if final:
            sees_mm = blame.sees_mm(state["nearest"], state["views"], self._trusted())
            doubt_mm = np.hypot(state["views"]["sigma_mm"], state["views"]["bias_mm"]).min(1)
            state["sees_mm"] = np.where(doubt_mm < MOST_DOUBT * self._wavelength_mm, sees_mm, np.inf)

    @property
    def sees_little_of_a_volume(self) -> bool:
        """After a final update."""
        return self.frame.axes > 2 and bool(np.median(self.state["sees_mm"]) > DULL_MM)

    def blame_faint_runs(self, samples: Dataset, with_means: Means) -> None:
        """After a final update of planned labels. Where the antennas' shapes see little, all else counts."""
        # A dead or clipped antenna is a step in time too, but no shift.
        sound = np.isin(self.labels["flags"], (GOOD, Finding.BREAK))
        trusted = self._trusted() & sound & self.state["views"]["dense"][:, OTHER_PASSES]
        if not trusted.any() or np.median(self.state["sees_mm"][trusted]) < KEEN_MM:
            return
        features = self._placer_of(samples, planned=True).features(np.arange(len(trusted)))
        means, captures = with_means(self.labels["sample_id"], features)
        field = DriftingField(self._track, trusted, self.labels["epoch"], means, captures, self._band)
        points = self.labels["point"]
        runs = field.shifted_runs(retaken=trusted & np.isin(points, points[self.state["suspect"]]))
        self._blame([(np.arange(run.first, run.stop), SHIFTED) for run in runs])

    def tally(self, table: int, sample_ids: Array) -> Tally:
        """Of these samples, after a final update."""
        chosen = np.isin(self.labels["sample_id"], sample_ids)
        state = self.state[["sees_mm", "suspect"]][chosen]
        seen_mm = state["sees_mm"][seen := np.isfinite(state["sees_mm"])]
        level = self.state["views"]["level"][chosen, OTHER_PASSES]
        return Tally(
            table,
            len(state),
            int(self.state["views"]["dense"][chosen, OTHER_PASSES].sum()),
            len(seen_mm) + int(state["suspect"].sum()),
            float(np.median(seen_mm)) if len(seen_mm) else np.inf,
            int(sample_ids.max(initial=-1)),
            int((seen & level).sum()) * self.frame.rises,
            len(seen_mm) * (self.frame.turns and not self.frame.unrolled),
        )

    def _placer_of(self, samples: Dataset, planned: bool) -> Placer:
        ids, order = self.labels["sample_id"], np.argsort(samples.sample_id)
        # Only the rows that are present are ever read.
        index = order.take(np.searchsorted(samples.sample_id, ids, sorter=order), mode="clip")
        return Placer(
            lambda rows: samples.csi[index[rows]][..., self._heard, :],
            self._band,
            self._carrier_hz,
            self._antennas * samples.csi.shape[2],
            planned,
        )

    def _blame(self, found: list[tuple[Array, str]]) -> None:
        for rows, reason in found:
            rows = rows[self._trusted()[rows]]
            self.state["suspect"][rows] = True
            self.reasons |= dict.fromkeys(self.labels["sample_id"][rows].tolist(), reason)
        # A shifted run shows in the rows beside it too, so it explains the doubts about them.
        beside = np.append(self.state["suspect"], False)[self.state["nearest"][:, OTHERS]].any(1)
        self.state["doubted_now"][beside] = self.state["doubted_before"][beside] = False

    def _blame_misplaced(self, stretches: Iterable[Misplaced], reason: str) -> None:
        for found in stretches:
            self._blame([(found.rows, reason)])
            self.shifts_mm |= dict.fromkeys(self.labels["sample_id"][found.rows].tolist(), found.shift_mm)

    def _neighbours_of(self, chosen: Array) -> Array:
        found = np.zeros(len(chosen) + 1, bool)
        found[self.state["nearest"][chosen]] = True
        return found[:-1]

    def _hard_to_place(self, placed: Array, blame: Blame) -> Array:
        """Samples with no pass of their own, those at an edge, and those that may have been disturbed."""
        views = self.state["views"]
        seen = np.isfinite(views["sigma_mm"]) & placed[:, None]
        fair = seen & (views["bias_mm"] < LOPSIDED_MM)
        edge = seen[:, OTHER_PASSES] & ~fair[:, OTHER_PASSES]
        raised = blame.raised(self.state["nearest"], views, self._trusted())
        return placed & seen[:, OTHER_PASSES] & (~fair.all(1) | self._neighbours_of(edge) | raised)

    def _take_in(self, labels: Array) -> Array:
        """Gives the rows that are new, or all if they call for another frame."""
        new = labels[~np.isin(labels["sample_id"], self.labels["sample_id"])]
        known, frame = len(self.labels), Frame.of(np.concatenate([self.labels, new]), self._wavelength_mm)
        if frame != self.frame:
            suspect, known = self.state["suspect"], 0
            self.state, self._drifts = _blank_state(len(suspect), frame.axes), {}
            self.state["suspect"] = suspect
        new = new[np.argsort(frame.slices(new), kind="stable")]  # so that slices taken in turns have passes
        self.frame, self.labels = frame, np.concatenate([self.labels, new])
        self.state = np.concatenate([self.state, _blank_state(len(new), frame.axes)])
        self.state["present"] = np.isin(self.labels["sample_id"], labels["sample_id"])
        for gone in self.labels["sample_id"][self.state["suspect"] & ~self.state["present"]].tolist():
            self.reasons.pop(gone, None)
        self._track = Track(self.labels, self._wavelength_mm, frame)
        return np.arange(known, len(self.labels))

    def _trusted(self) -> Array:
        placed = np.isfinite(self.labels["position_mm"]).all(1)
        return self.state["present"] & ~self.state["suspect"] & placed

    def _neighbourhoods(self) -> Neighbourhoods:
        return Neighbourhoods(self._track, self._trusted())

    def _relies_on_untrusted(self) -> Array:
        trusted = self._trusted()
        return trusted & ~np.append(trusted, True)[self.state["nearest"]].all(1)

    def _place(
        self, placer: Placer, around: Neighbourhoods, candidates: Array, forced: Array, final: bool
    ) -> Array:
        """Places those that are forced or have better neighbours now, and says which they were."""
        state, placed = self.state, np.zeros(len(self.state), bool)
        for rows in around.tiles(np.flatnonzero(candidates), self._tile):
            nearest = around.of(rows)
            offsets_mm = around.offsets_mm(rows, nearest)
            distances_mm = around.distances_mm(rows, nearest)
            remoteness_mm = distances_mm.mean(1)
            due = remoteness_mm < (0.95 if final else 0.85) * state["remoteness_mm"][rows]
            if not final:
                due &= self._flanked(offsets_mm * self._track.stretch[: self.frame.axes], distances_mm)
                bettered = remoteness_mm < 0.95 * state["remoteness_mm"][rows]
                state["bettered"][rows[bettered]] = True
            state["doubted_before"][rows[due]] |= state["doubted_now"][rows[due]]
            due |= forced[rows]
            if due.any():
                rows, nearest = rows[due], nearest[due]
                state["nearest"][rows], state["remoteness_mm"][rows] = nearest, remoteness_mm[due]
                state["views"][rows] = placer.place(rows, nearest, offsets_mm[due])
                state["careful"][rows], state["bettered"][rows], placed[rows] = False, False, True
        return placed

    @staticmethod
    def _flanked(offsets_mm: Array, distances_mm: Array) -> Array:
        """Whether other passes lie on both sides, about as near as any neighbour."""
        close = (distances_mm < 1.6 * distances_mm.min(1, keepdims=True))[:, OTHERS]
        sides = np.vecdot(offsets_mm[:, OTHERS], offsets_mm[:, :1])
        return np.asarray((close & (sides < -0.5 * distances_mm[:, :1] ** 2)).any(1))

    def _place_carefully(self, placer: Placer, chosen: Array) -> Array:
        state, around, epochs = self.state, self._neighbourhoods(), self.labels["epoch"]
        state["careful"] |= chosen
        for epoch in np.unique(epochs[chosen]).tolist():
            drift = self._drift(placer, epoch)
            for rows in around.tiles(np.flatnonzero(chosen & (epochs == epoch)), self._tile // 8):
                state["nearest"][rows] = nearest = around.of(rows)
                state["remoteness_mm"][rows] = around.distances_mm(rows, nearest).mean(1)
                state["views"][rows] = placer.place(rows, nearest, around.offsets_mm(rows, nearest), drift)
        return chosen

    def _drift(self, placer: Placer, epoch: int) -> RoomDrift:
        """Each epoch has its own, as the antennas' phases may differ.

        A shift that was learned as drift could no longer be seen, so only samples beyond doubt teach it.
        """
        state, view = self.state, self.state["views"][:, OTHER_PASSES]
        fair = np.isfinite(view["sigma_mm"]) & (self.labels["epoch"] == epoch) & ~state["careful"]
        off_mm = np.linalg.norm(view["displacement_mm"], axis=1) * fair
        fair &= (off_mm < IN_PLACE_MM) & ~self._neighbours_of(off_mm > 1.25 * IN_PLACE_MM)
        rows = np.flatnonzero(fair & self._trusted() & ~self._relies_on_untrusted())
        count = min(len(rows), DRIFT_SAMPLES)
        teachers, among, drift = self._drifts.get(epoch, (rows[:0], 0, RoomDrift()))
        if len(rows) > 1.5 * among or state["careful"][teachers].sum() > len(teachers) // 100:
            teachers, drift = np.random.default_rng(0).choice(rows, count, replace=False), RoomDrift()
            if count >= FEWEST_DRIFT_SAMPLES:
                drift = placer.drift_among(teachers, state["nearest"][teachers], view["weights"][teachers])
            self._drifts[epoch] = teachers, len(rows), drift
        return drift
