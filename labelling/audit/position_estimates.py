"""Places samples among their neighbours twice: by other passes, and by their own pass."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...common.arrays import Array
from ..dsp.differences import Differences, blind_rows, differences
from ..dsp.features import Band, Features
from ..dsp.local_fit import DRIFT, Fit, solve, wavelength_mm
from ..dsp.room_drift import RoomDrift
from .neighbours import ACROSS, ALONG, SAME_PLACE
from .outcome import LARGEST_STEP

READ_VALUES = 2**19  # of CSI at a time
STEPS = 2
DRIFT_IN_A_PASS = 1.5e-4
MOST_BLUR = 0.06  # wavelengths; interpolation that is any coarser says nothing
MOST_CHANCE = 0.4  # a view whose slopes are more like noise than this says nothing
STEEPER = 5  # times as fast as along a line, the channel may change across it
# For CSI to lie plainly on a line and its label off it: the most misfit, and the least size of that step.
PLAIN_MISFIT, PLAIN_CHANGE, PLAIN_SIGMAS = 2.2, 6, 20
NO_CSI = 1e9  # the mismatch of a sample that is empty or not finite

OTHER_PASSES, OWN_PASS = 0, 1
LOPSIDED_MM = 0.25  # a view with more bias has its neighbours to one side


def view_type(axes: int) -> np.dtype[np.void]:
    return np.dtype(
        [
            ("displacement_mm", "f4", axes),
            ("sigma_mm", "f4"),  # inf if this view says nothing
            ("spread", "f2", (axes, axes)),
            ("bias_mm", "f4"),
            ("blur_mm", "f2"),
            ("mismatch", "f4"),
            ("misfit", "f4"),
            ("dense", "?"),  # whether the samples around lie close enough for any view to count
            ("discounted", "?"),  # whether the patterns of the room's drift were
            ("level", "?"),  # whether the neighbours say nothing about its height
            ("weights", "f2", ACROSS[axes] + ALONG),
        ]
    )


def _distances(first: Array, second: Array) -> Array:
    """(samples, places, axes) twice, to (samples, places, places)."""
    pairs = zip(np.moveaxis(first, -1, 0), np.moveaxis(second, -1, 0), strict=True)
    return np.sqrt(sum((one[:, :, None] - other[:, None]) ** 2 for one, other in pairs))


def _balanced(offsets_mm: Array, usable: Array) -> tuple[Array, Array]:
    """Only the neighbours that face one another across the sample, if the nearest do; and whether they do."""
    distances = np.where(usable, np.linalg.norm(offsets_mm, axis=-1), np.inf)
    facing = _distances(offsets_mm, -offsets_mm) < 0.2 * distances[:, :, None]
    paired = (facing & usable[:, None]).any(2) & usable
    enough = (paired & (distances < 1.5 * distances.min(1, keepdims=True))).any(1, keepdims=True)
    return np.where(enough, paired, usable), enough[:, 0]


def _is_dense(offsets_mm: Array, usable: Array, wavelength_mm: float) -> Array:
    """Whether most of a sample and its neighbours have two others close by, as on a fine grid or path.

    Among sparse and scattered samples a few are close by chance, and even the error to expect is a guess.
    """
    places = np.pad(np.where(usable[..., None], offsets_mm, np.nan), [(0, 0), (1, 0), (0, 0)]).astype("f4")
    apart = _distances(places, places) / wavelength_mm
    close = (apart > SAME_PLACE) & (apart < 1.05 * LARGEST_STEP)
    return (2 * (close.sum(2) >= 2).sum(1) > usable.sum(1)) & (usable.sum(1) > 2)


def _steepness(found: Differences, offsets_mm: Array, usable: Array) -> Array:
    """The change of CSI per square mm among the `usable` neighbours, whatever the sample's own CSI."""
    share = usable / np.maximum(usable.sum(1, keepdims=True), 1)
    spread = (share * ((offsets_mm - share[:, None] @ offsets_mm) ** 2).sum(-1)).sum(1)
    change = (share * found.gram.diagonal(axis1=1, axis2=2)).sum(1)
    change -= (share * (1 - share) * found.noise).sum(1)
    change -= (share[:, None] @ found.gram @ share[..., None])[:, 0, 0]
    return np.where(spread > 0, change.clip(min=0) / (spread + 1e-9), 0)


def _along_the_line(fit: Fit, found: Differences, offsets_mm: Array, usable: Array, typos: bool) -> Fit:
    """Where the neighbours lie on a line, the fit puts the sample on it, wherever it was taken.

    The same holds for a plane in a volume. So that step is no evidence of a shift. What it does to the CSI is
    unknown, and may pass for a shift along the line or for a mismatch. With `typos`, the step stands where
    the CSI plainly lies on the line.
    """
    centre_mm = (offsets_mm * usable[..., None]).sum(1) / np.maximum(usable.sum(1, keepdims=True), 1)
    aside_mm = (fit.held @ centre_mm[..., None])[..., 0]
    apart_mm = np.linalg.norm(aside_mm, axis=1)
    residual = np.einsum("nm,nmk,nk->n", fit.weights, found.gram, fit.weights).clip(min=0)
    # What a step of that length along the line would change, over what the neighbours leave unexplained.
    change = _steepness(found, offsets_mm, usable) * apart_mm**2 / (residual + 1e-9)
    plain = (fit.misfit < PLAIN_MISFIT) & (change > PLAIN_CHANGE) & (apart_mm > PLAIN_SIGMAS * fit.sigma_mm)
    unknown = ~(plain & typos)
    excused = STEEPER**2 * change * unknown
    return replace(
        fit,
        displacement_mm=fit.displacement_mm - aside_mm * unknown[:, None],
        bias_mm=np.hypot(fit.bias_mm, apart_mm * unknown),
        mismatch=fit.mismatch / (1 + excused * fit.mismatch),
        misfit=fit.misfit / (1 + excused * fit.misfit),
    )


class Placer:
    """`read(indices)` gives complex64 (samples, antennas, subcarriers). `planned` labels hold no typos."""

    def __init__(
        self, read: Callable[[Array], Array], band: Band, carrier_hz: float, values: int, planned: bool
    ) -> None:
        self._read, self._band, self._carrier_hz, self._planned = read, band, carrier_hz, planned
        self._batch = max(1, READ_VALUES // values)

    def features(self, samples: Array) -> Features:
        parts = np.split(samples, range(self._batch, len(samples), self._batch))
        return Features.join([self._band.features(self._read(part)) for part in parts])

    def changes(self, samples: Array, others: Array) -> Array:
        """The share of the power by which each sample differs from each of its `others` (samples, any)."""
        found = differences(*self._features(samples, others), self._band)
        return found.gram.diagonal(axis1=1, axis2=2).clip(min=0)

    def _features(self, samples: Array, nearest: Array) -> tuple[Features, Features, Array]:
        """Of the samples and of all involved, and `nearest` as indices into the latter."""
        involved = np.union1d(samples, nearest[nearest >= 0])
        known = self.features(involved)
        local = np.where(nearest >= 0, np.searchsorted(involved, nearest), -1)
        return known[np.searchsorted(involved, samples)], known, local

    def place(
        self, samples: Array, nearest: Array, offsets_mm: Array, drift: RoomDrift | None = None
    ) -> Array:
        """`view_type` (samples, 2)."""
        patterns = drift.patterns(self._band) if drift else None
        query, known, local = self._features(samples, nearest)
        found = differences(query, known, local, self._band, patterns)
        axes = offsets_mm.shape[-1]
        usable, own = nearest >= 0, np.arange(ACROSS[axes] + ALONG) >= ACROSS[axes]
        views, length_mm = np.zeros((len(samples), 2), view_type(axes)), wavelength_mm(self._carrier_hz)
        steepness = _steepness(found, offsets_mm, usable & ~own)
        dense = _is_dense(offsets_mm, usable, length_mm)
        for kind, (predictors, balanced), drift_share in (
            (
                OTHER_PASSES,
                _balanced(offsets_mm, usable & ~own),
                drift.left if drift and patterns is not None else DRIFT,
            ),
            (OWN_PASS, _balanced(offsets_mm, usable & own), DRIFT_IN_A_PASS),
        ):
            fit = solve(
                found,
                offsets_mm,
                usable,
                self._carrier_hz,
                drift=drift_share,
                predictors=predictors,
                steps=STEPS,
                change_per_mm2=steepness,
            )
            # Against other passes, the room's drift hides whether a step aside was made.
            fit = _along_the_line(
                fit, found, offsets_mm, usable, typos=kind == OWN_PASS and not self._planned
            )
            view = views[:, kind]
            valid = (predictors.sum(1) >= 2) & (fit.blur_mm < MOST_BLUR * length_mm) & dense
            view["sigma_mm"] = np.where(valid & (fit.chance < MOST_CHANCE), fit.sigma_mm, np.inf)
            view["mismatch"], view["misfit"] = fit.mismatch * valid, fit.misfit * valid
            view["displacement_mm"], view["blur_mm"] = fit.displacement_mm, fit.blur_mm.clip(max=1e4)
            # Echoes that favour one direction turn more of an unbalanced fit's blur into bias.
            view["bias_mm"] = np.maximum(fit.bias_mm, 0.5 * fit.blur_mm * ~balanced)
            view["spread"], view["weights"] = fit.spread, fit.weights * valid[:, None]
            view["level"] = axes == 2 or fit.held[:, 2, 2] > 0.5
        views["dense"], views["discounted"] = dense[:, None], patterns is not None
        for name in ("mismatch", "misfit"):
            views[name][~query.energy.any(1)] = NO_CSI
        return views

    def drift_among(self, samples: Array, nearest: Array, weights: Array) -> RoomDrift:
        """Learned from how samples of one epoch differ from what their neighbours predict."""
        query, known, local = self._features(samples, nearest)
        rows, _ = blind_rows(query, known[local], local >= 0, self._band)
        changes = np.einsum("nm,nmka->nka", weights.astype(np.float32), rows[:, :-1])
        return RoomDrift(np.stack([query.unit, changes], 1))
