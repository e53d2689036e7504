"""Each sample's position as its neighbours' CSI gives it, against its label. See docs/checks.md."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...common.ahead import computed_ahead
from ...common.arrays import Array
from ...common.errors import InputError
from ..dsp.features import Band
from ..dsp.local_fit import wavelength_mm
from ..reading.dataset import Dataset
from ..records import Setup
from .blame import FOREIGN
from .neighbours import REACH, islands
from .one_area import AreaAudit
from .patches import Patch, Scan, Strips, patches
from .position_estimates import LOPSIDED_MM, OTHER_PASSES, OWN_PASS

DISTURBED = "other tables show that the room was disturbed when it was taken"
VOUCHES_MM = 2.5  # a view that is less sure than this vouches for nothing
THREADS = 2  # each holds one patch's audit in memory


@dataclass(frozen=True)
class AuditResult:
    """One row per sample of the dataset, in its order."""

    sample_id: Array
    offset_mm: Array  # (samples, 2): the estimate less the label, in the room; NaN if it could not be placed
    sigma_mm: Array
    mismatch: Array  # what position does not explain; about 1 in a still room
    across_passes: Array  # whether samples taken at other times vouch for it, and not only its own row
    suspects: dict[int, str]  # the reason, by sample_id

    @property
    def error_mm(self) -> Array:
        return np.linalg.norm(self.offset_mm, axis=1)

    @property
    def audited(self) -> Array:
        return np.isfinite(self.sigma_mm) | self.suspect

    @property
    def suspect(self) -> Array:
        return np.isin(self.sample_id, list(self.suspects))


def area_audit(setup: Setup, table: int) -> AreaAudit:
    return AreaAudit(Band(setup.frequencies_hz[table]), setup.carrier_hz, len(setup.antenna_positions_mm))


def judged_suspects(area: AreaAudit, judged_ids: Array) -> dict[int, str]:
    return {
        sample: area.reasons[sample]
        for sample in np.intersect1d(list(area.reasons), judged_ids).astype(int).tolist()
    }


def with_companions(scan: Scan, suspects: dict[int, str]) -> dict[int, str]:
    """What disturbs two tables or more at one capture is in the room, so the other tables saw it too."""
    if not (ids := [sample for sample, reason in suspects.items() if reason == FOREIGN]):
        return suspects
    foreign = scan(lambda labels: labels[np.isin(labels["sample_id"], ids)])
    _, capture, tables = np.unique(foreign[["time_ns", "point"]], return_index=True, return_counts=True)
    disturbed = foreign[capture[tables >= 2]]

    def together(labels: Array) -> Array:
        alike = np.isin(labels["time_ns"], disturbed["time_ns"]) & np.isin(
            labels["point"], disturbed["point"]
        )
        return labels["sample_id"][alike]

    return dict.fromkeys(scan(together).tolist(), DISTURBED) | suspects


def audit(dataset: Dataset, on_progress: Callable[[int], None] | None = None) -> AuditResult:
    """Raises InputError if no sample can be placed. `on_progress` is told how many samples are done."""
    if dataset.setup.kind == "nomadic":
        raise InputError(
            f"{dataset.path}: a session cannot be audited: its users stand still, so have no neighbours"
        )
    count, length_mm = len(dataset), wavelength_mm(dataset.setup.carrier_hz)
    result = AuditResult(
        dataset.sample_id,
        np.full((count, 2), np.nan),
        np.full(count, np.inf),
        np.full(count, np.nan),
        np.zeros(count, bool),
        {},
    )

    def scan(work: Callable[[Array], Array]) -> Array:
        return work(dataset.labels)

    def audit_patch(patch: Patch) -> dict[int, str]:
        recorded = np.argsort(dataset.sample_id[patch.rows])
        # An import may hold several users as one table, in turns, which would hide their rows.
        island = islands(dataset.positions_mm[patch.rows[recorded]], length_mm)
        order = recorded[np.argsort(island, kind="stable")]
        rows, own = patch.rows[order], patch.own[order]
        area = area_audit(dataset.setup, patch.table)
        area.update(dataset.subset(rows), final=True, also=np.zeros(0))
        _record(result, rows[own], area.state["views"][own])
        if on_progress:
            on_progress(int(own.sum()))
        return judged_suspects(area, dataset.sample_id[patch.rows[patch.judged]])

    pieces = patches(dataset.path, scan, lambda _, places_mm: Strips.over(places_mm, length_mm))
    for reasons in computed_ahead(audit_patch, pieces, THREADS):
        result.suspects.update(reasons)
    result.suspects.update(with_companions(scan, result.suspects))
    if not result.audited.any():
        raise InputError(f"{dataset.path}: cannot be audited: {_why_not(dataset)}")
    return result


def _record(result: AuditResult, indices: Array, views: Array) -> None:
    """Other passes see more, so their view is the one to give unless it is lopsided."""
    doubt_mm = np.hypot(views["sigma_mm"], views["bias_mm"])
    across = doubt_mm[:, OTHER_PASSES] < VOUCHES_MM
    fair = across & (views["bias_mm"][:, OTHER_PASSES] < LOPSIDED_MM)
    chosen = np.where(
        fair,
        OTHER_PASSES,
        np.where(doubt_mm[:, OWN_PASS] < doubt_mm[:, OTHER_PASSES], OWN_PASS, OTHER_PASSES),
    )
    view, sigma_mm = views[np.arange(len(views)), chosen], doubt_mm[np.arange(len(views)), chosen]
    placed = np.isfinite(sigma_mm)
    result.offset_mm[indices[placed]] = view["displacement_mm"][placed]
    result.mismatch[indices[placed]] = view["mismatch"][placed]
    result.sigma_mm[indices], result.across_passes[indices] = sigma_mm, across


def _why_not(dataset: Dataset) -> str:
    if len(dataset) < 3:
        return f"it has only {len(dataset)} accepted samples"
    reach_mm = REACH * wavelength_mm(dataset.setup.carrier_hz)
    return (
        f"a sample needs neighbours within about {reach_mm / 2:.0f} mm, and echoes that shape its CSI across "
        "the band. These samples are too sparse, or their CSI is flat or does not follow the labels"
    )
