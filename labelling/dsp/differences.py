"""How samples differ from their neighbours, without what a radio's gains, phases and timing would explain."""

from dataclasses import dataclass, fields

import numpy as np

from ...common.arrays import Array
from .features import SHAPES, TINY, AntennaSets, Band, Features, squared

BATCH = 16  # samples whose neighbours fit in the processor's cache
UNLEARNED_DRIFT = 2e-5  # share of the power that no learned pattern is trusted to hold


@dataclass(frozen=True)
class Differences:
    """Energies are shares of the sample's power."""

    gram: Array  # (samples, neighbours, neighbours): inner products of the differences
    own_noise: Array  # (samples,)
    noise: Array  # (samples, neighbours)
    antennas: Array  # (samples,): how many carry the weight
    values: Array  # (samples,): real values over which the noise is spread


def _sharing_gains(band: Band, antennas: int) -> AntennaSets:
    return band.groups or AntennaSets((tuple(range(antennas)),))


def _by_set(features: Features, sets: AntennaSets) -> Features:
    """With length 1 for each set in place of each antenna, and each antenna holding its set's energy."""
    energy = sets.total(features.energy)
    return Features(
        features.unit * np.sqrt(features.energy / (energy + TINY))[..., None, :], energy, features.noise
    )


def _over_scale(stations: AntennaSets, neighbours: Features, share: Array) -> Array:
    """(samples, antennas): 1 over each station's noise, or over its level where the band shows no noise."""
    levels = (share @ (neighbours.noise if neighbours.noise.any() else neighbours.energy))[:, 0]
    levels = stations.total(levels) / stations.sizes[stations.of_antenna].astype(np.float32)
    return np.divide(1, levels, out=np.zeros_like(levels), where=levels > 1e4 * TINY)


def blind_rows(query: Features, neighbours: Features, usable: Array, band: Band) -> tuple[Array, Array]:
    """Each neighbour less the sample, then the effect of a delay; and each antenna's weight.

    Each antenna is first turned and scaled to match the sample; with `band.steady_gains`, each clock group
    is. The rows are shaped (samples, neighbours + 1, shapes, antennas).
    """
    count, many = usable.shape
    sets = _sharing_gains(band, query.unit.shape[-1]) if band.steady_gains else None
    if sets:
        query, neighbours = _by_set(query, sets), _by_set(neighbours, sets)

    def inner(products: Array) -> Array:
        return sets.total(products.sum(-2)) if sets else products.sum(-2)

    own = query.unit
    overlap = inner(neighbours.unit * own.conj()[:, None])
    size = np.abs(overlap)
    share = (usable / np.maximum(usable.sum(1, keepdims=True), 1)).astype(np.float32)[:, None]
    # An antenna counts as little as it does where it is weakest.
    energy = np.minimum(query.energy, 1 / ((share @ (1 / (neighbours.energy + TINY)))[:, 0] + TINY))
    if band.stations:
        energy = energy * _over_scale(band.stations, neighbours, share)
    members = sets.sizes[sets.of_antenna].astype(np.float32) if sets else np.float32(1)
    weight = energy / ((energy / members).sum(1, keepdims=True) + TINY)
    root = np.sqrt(weight)[:, None]
    rows = np.empty((count, many + 1, *own.shape[1:]), np.complex64)
    np.multiply(neighbours.unit, (overlap.conj() * (root / (size + TINY)))[:, :, None], out=rows[:, :many])
    rows[:, :many] -= own[:, None] * (size * root).astype(np.complex64)[:, :, None]
    delayed = band.delay_operator @ own
    rows[:, many] = (delayed - own * inner(own.conj() * delayed)[:, None]) * root
    if band.groups and band.has_phase:  # each group has a delay of its own
        delay = rows[:, many:]
        along = band.groups.total((rows[:, :many] * delay.conj()).real.sum(2))
        rows[:, :many] -= delay * (along / (band.groups.total(squared(delay).sum(2)) + 1e-12))[:, :, None]
    return rows, weight / members


def _drift_part(rows: Array, own: Array, patterns: Array, noise_per_value: Array) -> Array:
    """The part of the rows' inner products that drift accounts for better than noise does."""
    flat = patterns.reshape(len(patterns), -1).conj()
    as_gains = (own.transpose(2, 0, 1) @ patterns.conj().transpose(2, 1, 0).copy()).transpose(1, 2, 0).copy()
    overlaps = flat @ flat.conj().T - as_gains @ as_gains.conj().swapaxes(1, 2)
    overlaps += noise_per_value[:, None, None] * np.eye(len(flat))
    shares = flat @ rows.reshape(*rows.shape[:2], -1).swapaxes(1, 2)
    return (shares.conj().swapaxes(1, 2) @ np.linalg.solve(overlaps, shares)).real


def _of_batch(
    query: Features, neighbours: Features, usable: Array, band: Band, patterns: Array | None
) -> Differences:
    rows, weight = blind_rows(query, neighbours, usable, band)
    count = weight.shape[1]
    antennas = 1 / ((weight**2).sum(1) + TINY)
    own_energy, energy, gains = query.energy, neighbours.energy, count
    if band.steady_gains:  # the patterns are what is left of drift once each antenna's gain is free
        sets, patterns = _sharing_gains(band, count), None
        members = sets.sizes[sets.of_antenna]
        own_energy, energy, gains = sets.total(own_energy) / members, sets.total(energy) / members, sets.count
        antennas = antennas * band.shapes / SHAPES
    # Complex values of an antenna that no gain or delay can take up.
    free = band.shapes - gains / count
    if band.groups and band.has_phase and band.shapes > 1:
        free -= band.groups.count / count / 2
    own_noise = (weight / (own_energy + TINY) * query.noise).sum(1) * free
    noise = (weight[:, None] / (energy + TINY) * neighbours.noise).sum(2) * free * usable
    flat = rows.reshape(*rows.shape[:2], -1).view(np.float32)
    gram = (flat @ flat.swapaxes(1, 2)).astype(float)
    size, kept = max(free * count, 1), 1.0
    if patterns is not None:
        per_value = (2 * own_noise + UNLEARNED_DRIFT) / size
        gram -= _drift_part(rows, query.unit, patterns, per_value)
        energies = (np.abs(patterns) ** 2).sum((1, 2)) * free / band.shapes
        kept = np.maximum(1 - (energies / (energies + per_value[:, None])).sum(1) / size, 0.1)
    timing = gram[:, :-1, -1] / np.sqrt(np.maximum(gram[:, -1, -1, None], 0) + 1e-12)
    gram = gram[:, :-1, :-1] - timing[:, :, None] * timing[:, None]
    values = np.full(len(gram), (1 + band.has_phase) * size) * kept
    return Differences(gram, own_noise * kept, (noise.T * kept).T, antennas, values)


def differences(
    query: Features, known: Features, nearest: Array, band: Band, patterns: Array | None = None
) -> Differences:
    """From `known[nearest]`, where `nearest` (samples, neighbours) has -1 for none.

    `patterns` are those of a RoomDrift, which then count for little.
    """
    batches = [slice(start, start + BATCH) for start in range(0, len(query), BATCH)]
    parts = [
        _of_batch(query[part], known[nearest[part]], nearest[part] >= 0, band, patterns) for part in batches
    ]
    return Differences(
        *(np.concatenate([getattr(p, field.name) for p in parts]) for field in fields(Differences))
    )
