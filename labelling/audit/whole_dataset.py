"""Each sample's position as its neighbours' CSI gives it, against its label. See docs/audit.md."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...common.ahead import computed_ahead
from ...common.arrays import Array
from ...common.errors import InputError
from ..dsp.features import Band
from ..dsp.local_fit import wavelength_mm
from ..reading.dataset import Dataset
from ..records import Setup
from .blame import FOREIGN
from .neighbours import islands
from .one_area import AreaAudit, steps_as_commanded
from .outcome import Tally, table_outcomes
from .patches import Patch, Scan, Strips, patches
from .position_estimates import LOPSIDED_MM, OTHER_PASSES, OWN_PASS

DISTURBED = "other tables show that the room was disturbed when it was taken"
SURE_MM = 2.5  # other passes that are less sure than this would not show a shift of the whole row
THREADS = 2  # each holds one patch's audit in memory


@dataclass(frozen=True)
class AuditResult:
    """One row per sample of the dataset, in its order."""

    sample_id: Array
    offset_mm: Array  # (samples, 2): the estimate less the label, in the room; NaN if it could not be placed
    sigma_mm: Array
    sees_mm: Array  # about the smallest shift of this sample alone that would be found; inf if none would
    mismatch: Array  # what position does not explain; about 1 in a still room
    across_passes: Array  # whether samples taken at other times place it, and not only its own row
    suspects: dict[int, str]  # the reason, by sample_id
    tables: dict[str, dict[str, Any]]  # each table's outcome, by its name
    offset_z_mm: Array  # as `offset_mm`; NaN also where the neighbours say nothing about the height
    offset_deg: Array  # likewise, in a turntable's own degrees

    @property
    def error_mm(self) -> Array:
        return np.hypot(np.linalg.norm(self.offset_mm, axis=1), np.nan_to_num(self.offset_z_mm))

    @property
    def audited(self) -> Array:
        return np.isfinite(self.sees_mm) | self.suspect

    @property
    def suspect(self) -> Array:
        return np.isin(self.sample_id, list(self.suspects))


def area_audit(setup: Setup, patch: Patch) -> AreaAudit:
    heard = setup.antennas_heard(patch.missing_stations)
    return AreaAudit(Band.of_radio(setup.radio(patch.table).only(heard)), setup.carrier_hz, heard)


def judged_suspects(area: AreaAudit, judged_ids: Array) -> dict[int, str]:
    return {
        sample: area.reasons[sample]
        for sample in np.intersect1d(list(area.reasons), judged_ids).astype(int).tolist()
    }


def labels_of(scan: Scan, sample_ids: Iterable[int]) -> Array:
    ids = list(sample_ids)
    return scan(lambda labels: labels[np.isin(labels["sample_id"], ids)])


def still_tallies(setup: Setup, scan: Scan) -> list[Tally]:
    """Of the users that stand still, whose samples have no neighbours."""
    tallies = list[Tally]()
    for index, table in enumerate(setup.tables):
        if setup.kind == "nomadic" or not table.moves:
            ids = scan(lambda labels, index=index: labels["sample_id"][labels["table"] == index])
            tallies.append(Tally(index, len(ids), 0, 0, np.inf, int(ids.max(initial=-1))))
    return tallies


def with_companions(scan: Scan, suspects: dict[int, str]) -> dict[int, str]:
    """What disturbs two tables or more at one capture is in the room, so the other tables saw it too."""
    if not (ids := [sample for sample, reason in suspects.items() if reason == FOREIGN]):
        return suspects
    foreign = labels_of(scan, ids)
    _, capture, tables = np.unique(foreign[["time_ns", "point"]], return_index=True, return_counts=True)
    disturbed = foreign[capture[tables >= 2]]

    def together(labels: Array) -> Array:
        alike = np.isin(labels["time_ns"], disturbed["time_ns"]) & np.isin(
            labels["point"], disturbed["point"]
        )
        return labels["sample_id"][alike]

    return dict.fromkeys(scan(together).tolist(), DISTURBED) | suspects


def audit(dataset: Dataset, on_progress: Callable[[int], None] | None = None) -> AuditResult:
    """Raises InputError if no sample can be audited. `on_progress` is told how many more samples are done."""
    result = audit_if_possible(dataset, on_progress)
    require_audited(dataset, result)
    return result


def require_audited(dataset: Dataset, result: AuditResult) -> None:
    if not result.audited.any():
        outcomes = list(result.tables.values())
        reasons = dict.fromkeys(o["detail"] for o in [o for o in outcomes if o["samples"]] or outcomes)
        raise InputError(f"{dataset.path}: cannot be audited: {'; '.join(reasons)}")


def audit_if_possible(dataset: Dataset, on_progress: Callable[[int], None] | None = None) -> AuditResult:
    count, length_mm = len(dataset), wavelength_mm(dataset.setup.carrier_hz)
    result = AuditResult(
        dataset.sample_id,
        np.full((count, 2), np.nan),
        np.full(count, np.inf),
        np.full(count, np.inf, np.float32),
        np.full(count, np.nan),
        np.zeros(count, bool),
        {},
        {},
        np.full(count, np.nan),
        np.full(count, np.nan),
    )

    def scan(work: Callable[[Array], Array]) -> Array:
        return work(dataset.labels)

    def audit_patch(patch: Patch) -> tuple[dict[int, str], Tally]:
        order = _in_passes(dataset, patch.rows, length_mm)
        rows, own = patch.rows[order], patch.own[order]
        area = area_audit(dataset.setup, patch)
        samples = dataset.subset(rows)
        planned = "plan" in dataset.setup.identity and steps_as_commanded(samples.labels)
        area.update(samples, final=True, also=np.zeros(0), planned=planned)
        by_id = np.argsort(samples.sample_id)  # the audit has its own order
        audited = by_id[np.searchsorted(samples.sample_id, area.labels["sample_id"], sorter=by_id)]
        rows, own = rows[audited], own[audited]
        _record(result, rows[own], area, own)
        if on_progress:
            on_progress(int(own.sum()))
        suspects = judged_suspects(area, dataset.sample_id[patch.rows[patch.judged]])
        return suspects, area.tally(patch.table, dataset.sample_id[rows[own]])

    tallies = still_tallies(dataset.setup, scan)
    if dataset.setup.kind != "nomadic":
        pieces = patches(
            dataset.path, dataset.setup, scan, lambda _, places_mm: Strips.over(places_mm, length_mm)
        )
        for reasons, tally in computed_ahead(audit_patch, pieces, THREADS):
            result.suspects.update(reasons)
            tallies.append(tally)
    result.suspects.update(with_companions(scan, result.suspects))
    result.tables.update(table_outcomes(dataset.setup, tallies, labels_of(scan, result.suspects)))
    return result


def _in_passes(dataset: Dataset, rows: Array, length_mm: float) -> Array:
    """The order of recording. An import may hold several users as one table, in turns: those are parted."""
    recorded = np.argsort(dataset.sample_id[rows])
    island = islands(dataset.positions_mm[rows[recorded]], length_mm)
    in_turns = np.count_nonzero(np.diff(island)) > len(rows) / 4
    return recorded[np.argsort(island, kind="stable")] if in_turns else recorded


def _record(result: AuditResult, indices: Array, area: AreaAudit, own: Array) -> None:
    """Other passes see more, so their view is the one to give unless it is lopsided."""
    views, labels = area.state["views"][own], area.labels[own]
    doubt_mm = np.hypot(views["sigma_mm"], views["bias_mm"])
    across = doubt_mm[:, OTHER_PASSES] < SURE_MM
    fair = across & (views["bias_mm"][:, OTHER_PASSES] < LOPSIDED_MM)
    chosen = np.where(
        fair,
        OTHER_PASSES,
        np.where(doubt_mm[:, OWN_PASS] < doubt_mm[:, OTHER_PASSES], OWN_PASS, OTHER_PASSES),
    )
    view, sigma_mm = views[np.arange(len(views)), chosen], doubt_mm[np.arange(len(views)), chosen]
    placed = np.isfinite(sigma_mm)
    offsets_mm = np.where(placed[:, None], view["displacement_mm"].astype(float), np.nan)
    offsets_mm[view["level"], 2:] = np.nan
    for row in np.flatnonzero(np.isin(labels["sample_id"], list(area.shifts_mm))).tolist():
        offsets_mm[row] = area.shifts_mm[int(labels["sample_id"][row])][: area.frame.axes]
    found = area.frame.in_the_room(labels, offsets_mm)
    result.offset_mm[indices], result.sees_mm[indices] = found[:, :2], area.state["sees_mm"][own]
    result.offset_z_mm[indices], result.offset_deg[indices] = found[:, 2:].T
    result.mismatch[indices[placed]] = view["mismatch"][placed]
    result.sigma_mm[indices], result.across_passes[indices] = sigma_mm, across
