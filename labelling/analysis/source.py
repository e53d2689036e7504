"""What every analysis reads: blocks of CSI with their labels and their radio, from a Dataset or a view.

An analysis is a function of one block. A Dataset streams its blocks through it, and a view hands it to Dask.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ..corrections import epoch_corrections
from ..dsp.antenna_offsets import LIGHT_MM_S
from ..radio_traits import ClockGroups, RadioTraits
from ..reading.dataset import Dataset
from ..records import Setup

if TYPE_CHECKING:
    from ..takes import Take

Result = TypeVar("Result")
Data = Any  # a Dataset, its xarray view, or a Source
Place = int | np.integer[Any] | Sequence[float] | Array  # a sample's index, or a position in the room in mm
Columns = dict[str, Array]  # one value for each sample

BLOCK_BYTES = 4 * 2**20
ROW = np.dtype(
    [
        ("table", "i2"),
        ("epoch", "i4"),
        ("scenario", "i2"),
        ("still", "?"),  # nobody walks in its scenario
        ("time_s", "f8"),  # from the start of its take; NaN outside a walk-through
        ("position_mm", "f8", 3),
        ("seen_mm", "f8", 3),  # the user, relative to the source's antennas; it differs if the station moves
        ("walker_mm", "f8", 2),
    ]
)


class Block(NamedTuple):
    csi: Array  # complex64 (samples, antennas, subcarriers), without the gain that the station reported
    labels: Array  # ROW
    radio: RadioTraits


@dataclass(frozen=True)
class Reader:
    """Turns stored CSI into blocks. It is small, and goes to Dask's workers."""

    radios: tuple[RadioTraits, ...]  # by table
    factors: dict[int, Array]  # by epoch, what each antenna's CSI is multiplied by

    @cached_property
    def _tones_are_shared(self) -> bool:
        return all(np.array_equal(own.frequencies_hz, self.radios[0].frequencies_hz) for own in self.radios)

    def blocks(self, csi: Array, gain_db: Array | None, labels: Array) -> Iterator[tuple[Array, Block]]:
        """Each with its rows. Tables that have different tones are not mixed."""
        if gain_db is not None:
            csi = csi * (10 ** (np.nan_to_num(gain_db, nan=0) / -20)).astype(np.float32)[..., None]
        if self.factors:
            epochs, index = np.unique(labels["epoch"], return_inverse=True)
            ones = np.ones(csi.shape[1])
            factors = np.array([self.factors.get(epoch, ones) for epoch in epochs.tolist()], np.complex64)
            csi = csi * factors[index, :, None]
        if self._tones_are_shared:
            yield np.arange(len(csi)), Block(csi, labels, self.radios[0])
            return
        for table in np.unique(labels["table"]).tolist():
            rows = np.flatnonzero(labels["table"] == table)
            yield rows, Block(csi[rows], labels[rows], self.radios[table])

    def results(
        self, csi: Array, gain_db: Array | None, labels: Array, work: Callable[[Block], Result]
    ) -> list[Result]:
        return [work(block) for _, block in self.blocks(csi, gain_db, labels)]

    def columns(
        self,
        csi: Array,
        gain_db: Array | None,
        labels: Array,
        work: Callable[[Block], Columns],
        kind: np.dtype[Any],
    ) -> Array:
        found = np.empty(len(labels), kind)
        with np.errstate(divide="ignore", invalid="ignore"):  # an empty or broken sample gives NaN
            for start in range(0, len(labels), step := samples_per_block(csi.shape)):
                part = slice(start, start + step)
                gains = None if gain_db is None else gain_db[part]
                for rows, block in self.blocks(csi[part], gains, labels[part]):
                    for name, values in work(block).items():
                        found[name][start + rows] = values
        return found


def samples_per_block(shape: tuple[int, ...]) -> int:
    return max(1, BLOCK_BYTES // (8 * shape[1] * shape[2]))


@dataclass(frozen=True)
class Source:
    """Streams. `source_of` makes one."""

    labels: Array  # ROW
    radios: tuple[RadioTraits, ...]  # by table
    antennas_mm: Array | None  # None if their positions are unknown
    turns: dict[int, Array]  # by epoch, phasors that give the antennas the first epoch's phases
    read: Callable[[Array], tuple[Any, Any]]  # the stored CSI of some rows, and the station's gains or None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def radio(self) -> RadioTraits:
        """Of the first sample. Other tables can differ from it only in their tones."""
        return self.radios[int(self.labels["table"][0])]

    @property
    def carrier_hz(self) -> float:
        return float(self.radio.frequencies_hz.mean())

    @property
    def wavelength_mm(self) -> float:
        return LIGHT_MM_S / self.carrier_hz

    def subset(self, rows: Array) -> "Source":
        def read(among: Array) -> tuple[Any, Any]:
            return self.read(rows[among])

        return replace(self, labels=self.labels[rows], read=read)

    def with_antennas(self, antennas: Sequence[int]) -> "Source":
        """These alone, in their order in the radio."""
        kept = np.isin(np.arange(self.radio.antennas), antennas)

        def read(rows: Array) -> tuple[Any, Any]:
            csi, gain_db = self.read(rows)
            return csi.compress(kept, 1), None if gain_db is None else gain_db[:, kept]

        radios = tuple(radio.only(kept) for radio in self.radios)
        turns = {epoch: own[kept] for epoch, own in self.turns.items()}
        return Source(
            self.labels, radios, None if self.antennas_mm is None else self.antennas_mm[kept], turns, read
        )

    def times(self, factors: dict[int, Array]) -> Self:
        """With these factors for each epoch's antennas, in place of the turns."""
        return replace(self, turns=factors)

    def epochs_like(self, epoch: int) -> list[int]:
        """Those whose antennas' phases are known against this one's."""
        return list(self.turns) if epoch in self.turns else [epoch]

    def alike_tones(self, radio: RadioTraits) -> list[int]:
        """The tables whose tones lie beside these, as when users take turns along the band."""
        tones_hz = radio.frequencies_hz
        gap_hz = np.ptp(tones_hz) / max(len(tones_hz) - 1, 1)
        near = [np.abs(own.frequencies_hz - tones_hz).max() <= gap_hz for own in self.radios]
        return np.flatnonzero(near).tolist()

    def require_one_band(self) -> None:
        if not np.isin(self.labels["table"], self.alike_tones(self.radio)).all():
            raise InputError("these tables are on different bands; select one table at a time")

    def row_at(self, place: Place) -> int:
        if isinstance(place, int | np.integer):
            if not -len(self) <= place < len(self):
                raise InputError(f"there is no sample at index {place}; there are {len(self):,}")
            return int(place) % len(self)
        wanted_mm = np.asarray(place)
        if (
            wanted_mm.shape not in ((2,), (3,))
            or wanted_mm.dtype.kind not in "iuf"
            or not np.isfinite(wanted_mm).all()
        ):
            raise InputError(f"a place is a sample's index, or (x, y) or (x, y, z) in mm, not {place!r}")
        distances_mm = np.linalg.norm(self.labels["position_mm"][:, : len(wanted_mm)] - wanted_mm, axis=1)
        row = int(np.nan_to_num(distances_mm, nan=np.inf).argmin())
        if not distances_mm[row] <= self.wavelength_mm / 4:
            raise InputError(
                f"nothing was measured at {wanted_mm.tolist()} mm; the nearest sample is "
                f"{distances_mm[row]:.0f} mm away, at {self.labels['position_mm'][row].round(1).tolist()}"
            )
        return row

    def sample(self, place: Place) -> Block:
        """Refuses one that is empty or not finite, as others are to be compared with it."""
        row = self.row_at(place)
        (block,) = self.results(_itself, [np.array([row])])
        if not is_usable(block.csi)[0]:
            raise InputError(f"the sample at index {row} is empty or not finite; choose another")
        return block

    def in_blocks(self, rows: Array | None = None) -> list[Array]:
        rows = np.arange(len(self)) if rows is None else rows
        step = samples_per_block((0, self.radio.antennas, len(self.radio.frequencies_hz)))
        return np.split(rows, range(step, len(rows), step))

    def results(self, work: Callable[[Block], Result], groups: Iterable[Array]) -> Iterator[Result]:
        """What `work` gives for each group of rows. A group is split if its tables differ in their tones."""
        reader = Reader(self.radios, self.turns)
        for rows in groups:
            yield from reader.results(*self.read(rows), self.labels[rows], work)

    def mean(self, work: Callable[[Block], Array]) -> tuple[Array, int]:
        """Over the usable samples, and their number. `work` gives the sum over a block."""

        def counted(block: Block) -> tuple[Any, int]:
            good = is_usable(block.csi)
            found = work(Block(block.csi[good], block.labels[good], block.radio)) if good.any() else 0
            return found, int(good.sum())

        total, count = np.zeros(()), 0
        for part, samples in self.results(counted, self.in_blocks()):
            total, count = total + part, count + samples
        if not count:
            raise InputError("all of these samples are empty or not finite")
        return total / count, count

    def columns(self, work: Callable[[Block], Columns], *names: str) -> Any:
        """A record array, with these columns and one row for each sample."""
        reader, kind = Reader(self.radios, self.turns), column_type(names)
        parts = [reader.columns(*self.read(rows), self.labels[rows], work, kind) for rows in self.in_blocks()]
        return np.concatenate(parts).view(np.recarray)


def per_radio(make: Callable[[RadioTraits], Result]) -> Callable[[RadioTraits], Result]:
    """Remembers what was made for the latest radios."""

    @lru_cache(16)
    def made(tones: bytes, groups: ClockGroups, has_phase: bool) -> Result:
        return make(RadioTraits(np.frombuffer(tones), groups, has_phase))

    return lambda radio: made(
        radio.frequencies_hz.astype(float).tobytes(), radio.clock_groups, radio.has_phase
    )


def is_usable(csi: Array) -> Array:
    return np.asarray(np.isfinite(csi).all((1, 2)) & csi.any((1, 2)))


def _itself(block: Block) -> Block:
    return block


def column_type(names: Sequence[str]) -> np.dtype[Any]:
    return np.dtype([(name, "f8") for name in names])


def phasors(corrections: dict[int, Array]) -> dict[int, Array]:
    """Levels stay as they were measured."""
    return {epoch: np.exp(1j * np.angle(gains)) for epoch, gains in corrections.items()}


def some_of(count: int, most: int) -> Array:
    """A fixed random choice of indices, ascending. Evenly spaced ones could all fall on one table."""
    return np.sort(np.random.default_rng(0).choice(count, min(most, count), replace=False))


def some_rows(mask: Array, most: int) -> Array:
    return np.flatnonzero(mask)[some_of(int(mask.sum()), most)]


def source_of(data: Data) -> Source:
    if isinstance(data, Source):
        source = data
    elif isinstance(data, Dataset):
        source = _of_dataset(data)
    elif hasattr(data, "data_vars"):
        from .dask_source import source_of_view

        source = source_of_view(data)
    else:
        raise InputError(f"give what open_dataset() or its to_xarray() returns, not {type(data).__name__}")
    if not len(source):
        raise InputError("there are no samples to analyse")
    return source


def is_still(setup: Setup, scenarios: Array) -> Array:
    return np.array([not scenario.path_mm for scenario in setup.scenarios])[scenarios]


def row_labels(setup: Setup, labels: Array, takes: "list[Take]") -> Array:
    """ROW, from LABELS."""
    rows = np.empty(len(labels), ROW)
    for name in ("table", "epoch", "scenario", "position_mm"):
        rows[name] = labels[name]
    rows["seen_mm"] = setup.users_seen_mm(labels)
    rows["still"] = is_still(setup, labels["scenario"])
    rows["time_s"] = labels["point"] * (setup.interval_s or np.nan)
    rows["walker_mm"] = np.nan
    if takes:
        from ..takes import walker_at

        rows["walker_mm"] = walker_at(takes, labels)[:, :2]
    return rows


def takes_of(data: Dataset) -> "list[Take]":
    if data.setup.kind != "nomadic":
        return []
    from ..takes import read_takes  # late, as loading pydantic would slow the explorer's start

    return read_takes(data)


def _of_dataset(data: Dataset) -> Source:
    setup = data.setup

    def read(rows: Array) -> tuple[Array, Array | None]:
        return data.csi[rows], data.gain_db(rows) if data.has_gains else None

    return Source(
        row_labels(setup, data.labels, takes_of(data)),
        tuple(map(setup.radio, range(len(setup.tables)))),
        setup.antenna_positions_mm if setup.antennas_known else None,
        phasors(epoch_corrections(data)),
        read,
    )
