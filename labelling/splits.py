"""Training, validation and test sets of 85, 5 and 10 per cent, drawn so that a test sample is really new.

Two samples from one place, or from one moment of a walk, are nearly copies. With one on each side of a
split, any method looks perfect. So a split draws whole groups of samples:

- The random split draws places. Where the radio or a person moves all the time, it draws takes or stretches
  of time. All angles at one position are one place, unless the user mainly turns on the spot.
- The blocked split draws square tiles of the floor, or cubes of a volume.

Samples at the edge of a held-out tile or stretch form a guard band, and belong to no set. Nor do those of a
user that stands still beside the tables.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..common.arrays import Array
from ..common.errors import InputError
from .places import (
    SAME_MM,
    distinct,
    is_path,
    on_circle_mm,
    place_numbers,
    spacing_mm,
    squares,
    stacked_mm,
    tree_of,
)
from .records import Setup
from .store import layout

if TYPE_CHECKING:
    from .reading.dataset import Dataset

TRAIN, VALIDATION, TEST, GUARD = range(4)
PART_NAMES = ("train", "validation", "test", "guard")
VALIDATION_SHARE, TEST_SHARE = 0.05, 0.10
TILES_MM = (100, 50, 20, 10, 5, 2, 1)  # without a tile size, the first of these that can be split
STRETCHES = 60  # into which a recording is cut
SHORTEST_STRETCH = 10  # samples
GUARD_SHARE = 0.1  # of a tile's side, or of a stretch
DRAWS = 20  # a tile at the floor's edge may be all guard band; the tiles are then drawn again


@dataclass(frozen=True)
class Split:
    """Ascending sample ids. Samples in the guard band are in none of the three."""

    train: Array
    validation: Array
    test: Array

    @classmethod
    def of(cls, sample_id: Array, parts: Array) -> "Split":
        return cls(*(np.sort(sample_id[parts == part]) for part in (TRAIN, VALIDATION, TEST)))


@dataclass(frozen=True)
class Draw:
    """A split, with one entry for each sample in the order given."""

    parts: Array  # uint8: TRAIN, VALIDATION, TEST or GUARD
    groups: Array  # samples with one number stay together, also in any validation within the training set
    held_out: str  # what the groups are, in words: "places", "takes", "stretches of time", "100 mm tiles"
    tile_mm: float | None = None
    guard_mm: float | None = None  # no held-out sample is this near to a training sample


def random_parts(count: int, seed: int) -> Array:
    """TRAIN, VALIDATION or TEST for each of `count` things. From three things on, no part is empty."""
    least = 1 if count >= 3 else 0
    test, validation = (max(least, round(count * share)) for share in (TEST_SHARE, VALIDATION_SHARE))
    parts = np.array([TRAIN, VALIDATION, TEST], np.uint8).repeat(
        [count - validation - test, validation, test]
    )
    return np.random.default_rng(seed).permutation(parts)


@dataclass(frozen=True)
class _Recording:
    rows: slice
    held_out: str
    time_ns: Array  # empty if it is split by place
    take: Array
    moves: bool = False  # along a path


@dataclass(frozen=True)
class _Read:
    """What a split needs of one dataset's labels, in few bytes a sample."""

    used: Array  # for each of its samples; the other arrays hold only these
    xy_mm: Array
    z_mm: Array
    angle_deg: Array  # of a turntable; else 0
    time_ns: Array  # empty for a table's plan, as is `take`
    take: Array

    @classmethod
    def of(cls, setup: Setup, blocks: Iterable[Array]) -> "_Read":
        used, xy_mm, z_mm, angles_deg, times_ns, takes = (list[Array]() for _ in range(6))
        counts = np.array([table.moves or setup.kind == "nomadic" for table in setup.tables])
        for labels in blocks:
            used.append(np.ones(len(labels), bool) if counts.all() else counts[labels["table"]])
            labels = labels if used[-1].all() else labels[used[-1]]
            xy_mm.append(labels["position_mm"][:, :2].copy())
            z_mm.append(labels["position_mm"][:, 2].astype(np.float32))
            angles_deg.append(np.nan_to_num(labels["commanded_deg"]).astype(np.float32))
            unplanned = np.isnan(labels["commanded_mm"]).all() and np.isnan(labels["commanded_deg"]).all()
            if setup.kind == "nomadic" or unplanned:
                times_ns.append(labels["time_ns"].copy())
                takes.append(labels["scenario"].copy())
        joined = (np.concatenate(each or [np.empty(0)]) for each in (z_mm, angles_deg, times_ns, takes))
        return cls(
            _without_copies(np.concatenate([np.empty(0, bool), *used])),
            np.concatenate([np.empty((0, 2)), *xy_mm]),
            *map(_without_copies, joined),
        )

    @cached_property
    def is_stacked(self) -> bool:
        return _varies(self.z_mm) and stacked_mm(np.column_stack([self.xy_mm, self.z_mm])) < np.inf

    @cached_property
    def turns_on_the_spot(self) -> bool:
        """Whether it has more angles than places on the floor."""
        if not _varies(self.angle_deg):
            return False
        return place_numbers(self.xy_mm).max() + 1 < len(np.unique(self.angle_deg % 360))


def _varies(values: Array) -> bool:
    return bool((values != values[:1]).any())


def _without_copies(values: Array) -> Array:
    return values if _varies(values) else np.broadcast_to(values[:1].copy(), values.shape)


def _coordinates_mm(read: list[_Read]) -> Array:
    """x and y; z too if any of them fills a volume; and the angle if any turns on the spot."""
    columns = [np.concatenate([each.xy_mm for each in read]) if len(read) > 1 else read[0].xy_mm]
    if any(each.is_stacked for each in read):
        columns.append(np.concatenate([each.z_mm for each in read]))
    if any(each.turns_on_the_spot for each in read):
        columns.append(on_circle_mm(np.concatenate([each.angle_deg for each in read]).astype(float) % 360))
    return np.column_stack(columns) if len(columns) > 1 else columns[0]


class Splitter:
    """Splits the samples of one or more datasets together, so that a place held out of one is out of all.

    Each source is a dataset's set-up and its labels, in one block or several.
    """

    def __init__(self, sources: Iterable[tuple[Setup, Iterable[Array]]]) -> None:
        self._recordings: list[_Recording] = []
        read, start = list[_Read](), 0
        for setup, blocks in sources:
            read.append(own := _Read.of(setup, blocks))
            rows = slice(start, start := start + len(own.xy_mm))
            if setup.kind == "nomadic" and len(own.time_ns):
                held_out = "takes" if len(np.unique(own.take)) >= 3 else "stretches of time"
                self._recordings.append(_Recording(rows, held_out, own.time_ns, own.take))
            elif len(own.time_ns) == len(own.xy_mm) > 0 and is_path(_coordinates_mm([own]), own.time_ns):
                self._recordings.append(_Recording(rows, "stretches of time", own.time_ns, own.take, True))
            else:
                self._recordings.append(_Recording(rows, "places", np.empty(0), np.empty(0)))
        self._used = _without_copies(np.concatenate([np.empty(0, bool), *(each.used for each in read)]))
        self._positions_mm = _coordinates_mm(read) if read else np.empty((0, 2))

    @classmethod
    def of(cls, datasets: Sequence["Dataset"]) -> "Splitter":
        return cls((data.setup, [data.labels]) for data in datasets)

    @cached_property
    def _places(self) -> Array:
        return place_numbers(self._positions_mm)

    def random(self, seed: int = 0) -> Draw:
        """With fewer than three groups, every sample is for training."""
        parts, groups = (
            np.zeros(len(self._positions_mm), np.uint8),
            np.zeros(len(self._positions_mm), np.int32),
        )
        by_place = np.zeros(len(parts), bool)
        for recording in self._recordings:
            by_place[recording.rows] = recording.held_out == "places"
        if by_place.any():
            groups[by_place] = distinct(self._places[by_place])[1]
            parts[by_place] = random_parts(int(groups.max()) + 1, seed)[groups[by_place]]
        for recording in self._recordings:
            if recording.held_out != "places":
                parts[recording.rows], own = _by_time(recording, seed)
                groups[recording.rows] = groups.max(initial=-1) + 1 + own
            if recording.moves:
                _guard_repeats(parts[recording.rows], self._positions_mm[recording.rows])
        held_out = " and ".join(sorted({recording.held_out for recording in self._recordings}))
        return self._of_all(Draw(parts, groups, held_out or "places"))

    def blocked(self, tile_mm: float | None = None, seed: int = 0) -> Draw:
        """Raises InputError if the samples cover too few tiles."""
        if tile_mm is None:
            draws = (self._tiled(size_mm, seed) for size_mm in TILES_MM)
            if draw := next(filter(None, draws), None):
                return draw
            raise InputError("the samples lie at too few places for a blocked split")
        if not 0 < tile_mm < np.inf:
            raise InputError(f"the tile size must be above 0 mm, not {tile_mm}")
        if draw := self._tiled(tile_mm, seed):
            return draw
        raise InputError(
            f"the samples cover too few tiles of {tile_mm:g} mm for a blocked split, which needs 3; "
            "choose smaller tiles"
        )

    def _tiled(self, tile_mm: float, seed: int) -> Draw | None:
        places_mm = self._positions_mm[distinct(self._places)[0]]
        # Read-back jitter must not scatter a grid line that lies on a tile's edge over both tiles.
        margin_mm = min(0.25, tile_mm / 100)
        tiles, tile = squares(places_mm, tile_mm, margin_mm)
        if len(tiles) < 3:
            return None
        guard_mm = min(max(GUARD_SHARE * tile_mm, 1.5 * spacing_mm(places_mm)), tile_mm / 4)
        for attempt in range(DRAWS):
            parts = random_parts(len(tiles), seed + attempt * 2**32)[tile]
            for held_out in (TEST, VALIDATION):
                rows = np.flatnonzero(parts == held_out)
                apart_mm = tree_of(places_mm[parts < held_out]).query(
                    places_mm[rows], distance_upper_bound=guard_mm + margin_mm
                )[0]
                parts[rows[np.isfinite(apart_mm)]] = GUARD
            if TEST in parts and VALIDATION in parts:
                name = f"{tile_mm:g} mm tiles"
                return self._of_all(Draw(parts[self._places], tile[self._places], name, tile_mm, guard_mm))
        return None

    def _of_all(self, draw: Draw) -> Draw:
        """With the samples of users that stand still."""
        if self._used.all():
            return draw
        parts, groups = np.full(len(self._used), GUARD, np.uint8), np.full(len(self._used), -1, np.int32)
        parts[self._used], groups[self._used] = draw.parts, draw.groups
        return replace(draw, parts=parts, groups=groups)


def _guard_repeats(parts: Array, positions_mm: Array) -> None:
    """A stretch may end between two samples of one position. The one that was held out then is not."""
    first, spot = squares(np.nan_to_num(positions_mm), SAME_MM, SAME_MM / 2)
    lowest = np.full(len(first), GUARD, np.uint8)
    np.minimum.at(lowest, spot, parts)
    parts[parts > lowest[spot]] = GUARD


def _by_time(recording: _Recording, seed: int) -> tuple[Array, Array]:
    """Each sample's part and group. Users that were captured together stay together."""
    if recording.held_out == "takes":
        takes, take = np.unique(recording.take, return_inverse=True)
        return random_parts(len(takes), seed)[take], take
    clock = recording.time_ns if np.ptp(recording.time_ns) else np.arange(len(recording.time_ns))
    moments, moment = np.unique(clock, return_inverse=True)
    count = int(np.clip(len(moments) // SHORTEST_STRETCH, 3, STRETCHES))
    stretch = np.arange(len(moments)) * count // len(moments)
    drawn = random_parts(count, seed)[stretch] if len(moments) >= 3 else np.zeros(len(moments), np.uint8)
    guard = round(GUARD_SHARE * len(moments) / count)
    around = np.pad(drawn, guard, mode="edge")
    parts = np.where(np.minimum(around[: len(drawn)], around[2 * guard :]) < drawn, GUARD, drawn)
    return parts[moment], stretch[moment]


def random_split(dataset: "Dataset", seed: int = 0) -> Split:
    return Split.of(dataset.sample_id, Splitter.of([dataset]).random(seed).parts)


def blocked_split(dataset: "Dataset", tile_mm: float = 100, seed: int = 0) -> Split:
    return Split.of(dataset.sample_id, Splitter.of([dataset]).blocked(tile_mm, seed).parts)


def splits_of(dataset: "Dataset") -> dict[str, Split]:
    """ "random" and "blocked": those that an export was published with, or else those of the seed 0.

    One that the samples are too few for is left out.
    """
    found = dict(_published(dataset))
    if not found:
        splitter = Splitter.of([dataset])
        found["random"] = splitter.random().parts
        with suppress(InputError):
            found["blocked"] = splitter.blocked().parts
    return {name: Split.of(dataset.sample_id, parts) for name, parts in found.items() if TEST in parts}


def _published(dataset: "Dataset") -> Iterator[tuple[str, Array]]:
    if (dataset.path / layout.DATABASE).exists():
        return
    from .store.export_folder import shard_names
    from .store.shards import open_shard

    folder = dataset.path if dataset.path.is_dir() else dataset.path.parent
    columns: dict[str, list[Any]] = {"sample_id": [], "split_random": [], "split_blocked": []}
    for name in shard_names(dataset.path):
        with open_shard(folder / name) as shard:
            if any(column not in shard for column in columns):  # a campaign's own shard
                return
            for column, values in columns.items():
                values.append(shard[column][()])
    ids = np.concatenate(columns.pop("sample_id"))
    order = np.argsort(ids)
    rows = order[np.searchsorted(ids, dataset.sample_id, sorter=order)]
    for column, values in columns.items():
        yield column.removeprefix("split_"), np.concatenate(values)[rows]
