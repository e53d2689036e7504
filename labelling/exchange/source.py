"""What every import has in common: the flags, and how they complete what the files say."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ..dsp.antenna_offsets import LIGHT_MM_S
from ..evidence import Claim, Result
from ..geometry import MAX_ANTENNAS
from ..radio_traits import ClockGroups
from ..records import NOMINAL_ANTENNAS, Samples, Setup, TableSetup
from ..tracker.options import TrackerOptions
from .formats.kuleuven_folder import Kind, read_positions

BLOCK_BYTES = 8_000_000
FARTHEST_MM = 1e12


@dataclass(frozen=True)
class Supplied:
    """What the files lack. A value given here wins over the files' own."""

    carrier_hz: float | None = None
    bandwidth_hz: float | None = None
    labels: Path | None = None
    antennas: Path | None = None
    height_mm: float | None = None  # of users whose labels have two columns
    kind: Kind | None = None
    name: str | None = None
    credit: str | None = None  # whom the data card names as the source
    clock_groups: str | None = None  # as `parse_clock_groups` takes them; None finds them from the data
    has_phase: bool | None = None
    arrays: tuple[str, ...] = ()  # such as "csi=H": the file's own names
    axes: str | None = None  # the order of the CSI's axes
    times: Path | None = None  # a file of the samples' Unix times
    trajectory: Path | None = None  # a tracker's file, in place of labels
    tracker: TrackerOptions = field(
        default_factory=TrackerOptions
    )  # its zone and unit also serve other files
    transmitters: tuple[str, ...] = ()  # ESPARGOS and Wi-Fi logs: the addresses to keep
    position_mm: tuple[float, float, float] | None = None  # of a whole Wi-Fi log
    log_start: str | None = None  # the time of a Wi-Fi log's first packet
    packets: str | None = None  # a part of the name of the kind of Wi-Fi packet to keep
    chip: str | None = None  # Nexmon's
    check: bool = False  # whether to check each sample as a run would

    def __post_init__(self) -> None:
        if self.carrier_hz is not None and not 1e6 <= self.carrier_hz <= 1e13:
            raise InputError(f"--carrier-hz is in Hz, such as 2.61e9, and cannot be {self.carrier_hz:g}")
        if self.bandwidth_hz is not None and not 1e4 <= self.bandwidth_hz <= 1e12:
            raise InputError(f"--bandwidth-hz is in Hz, such as 20e6, and cannot be {self.bandwidth_hz:g}")
        if self.labels and self.trajectory:
            raise InputError("--labels and --trajectory both give the positions; leave one out")
        if self.position_mm and (self.labels or self.trajectory):
            raise InputError("--position-mm already gives the position; leave out --labels and --trajectory")
        if self.position_mm and not (np.abs(self.position_mm) < FARTHEST_MM).all():
            raise InputError(f"--position-mm cannot be {self.position_mm}")
        if not self.trajectory and self.tracker != TrackerOptions(self.tracker.zone, unit=self.tracker.unit):
            raise InputError("the options for a tracker's file need --trajectory FILE")
        if self.height_mm is not None and not abs(self.height_mm) < FARTHEST_MM:
            raise InputError(f"--height-mm cannot be {self.height_mm}")


@dataclass(frozen=True)
class ImportSource:
    setup: Setup
    labels: Array  # in the source's order
    pieces: Iterable[Samples]  # the same samples, read as they are needed
    # Complex (rows, antennas, subcarriers) of rising rows. None if csirig wrote the source, and so `setup`
    # already says what the radio is.
    read_rows: Callable[[Array], Array] | None = None
    set_aside: Mapping[str, Array] = field(default_factory=dict[str, Array])  # masks, by reason
    readable_rows: int | None = None  # `read_rows` reaches only the first so many
    known_groups: ClockGroups | None = None  # what the format or its description says, if the data cannot
    antenna_step_deg: float = 0  # see RadioTraits
    found: tuple[str, ...] = ()  # what reading it showed, in sentences
    claims: Mapping[Claim, tuple[Result, str]] = field(default_factory=dict[Claim, tuple[Result, str]])
    station_columns: Mapping[str, Array] = field(default_factory=dict[str, Array])  # if `pieces` lack them
    # The faults that the rig which recorded it could not have shown.
    unchecked: Mapping[Claim, tuple[str, ...]] = field(default_factory=dict[Claim, tuple[str, ...]])


def bandwidth_of(frequencies_hz: Array) -> float:
    """The subcarriers' count times their mean spacing."""
    return float(np.ptp(frequencies_hz)) * len(frequencies_hz) / max(1, len(frequencies_hz) - 1)


def even_band(carrier_hz: float, bandwidth_hz: float, count: int, centre: float | None = None) -> Array:
    """`centre` is the subcarrier that lies on the carrier; by default the band is symmetric."""
    if bandwidth_hz >= 2 * carrier_hz:
        raise InputError(f"a band of {bandwidth_hz:g} Hz does not fit round a carrier of {carrier_hz:g} Hz")
    offsets = np.arange(count) - ((count - 1) / 2 if centre is None else centre)
    return carrier_hz + offsets * (bandwidth_hz / count)


def assume(setup: Setup, *assumptions: str) -> Setup:
    """Notes what was taken on trust, for the command's output and every later data card."""
    assumed = [*setup.scene.get("assumed", ()), *assumptions]
    return replace(setup, scene=setup.scene | {"assumed": assumed}) if assumptions else setup


def nominal_antennas(count: int, carrier_hz: float) -> Array:
    """A line along x, half a wavelength apart, for a source that does not say where its antennas are."""
    return np.outer(np.arange(count) - (count - 1) / 2, [LIGHT_MM_S / carrier_hz / 2, 0, 0])


def read_antennas(path: Path, count: int) -> Array:
    positions_mm = read_positions(path)
    if positions_mm.shape != (count, 3) or not np.isfinite(positions_mm).all():
        raise InputError(
            f"{path}: shaped {positions_mm.shape}; the samples need x, y and z of {count} antennas"
        )
    return positions_mm


def with_flags(setup: Setup, supplied: Supplied) -> Setup:
    antennas, subcarriers = len(setup.antenna_positions_mm), setup.frequencies_hz.shape[1]
    if antennas > MAX_ANTENNAS:
        raise InputError(f"the samples have {antennas} antennas, and the limit is {MAX_ANTENNAS}")
    own = (setup.carrier_hz, bandwidth_of(setup.frequencies_hz[0]))
    given = (supplied.carrier_hz or own[0], supplied.bandwidth_hz or own[1])
    if subcarriers == 1:
        given = (given[0], 0.0)
    if not np.allclose(given, own, rtol=1e-6):
        if np.isclose(given[1], own[1], rtol=1e-6):  # uneven subcarriers stay as they are spaced
            frequencies_hz = setup.frequencies_hz + (given[0] - own[0])
        else:
            frequencies_hz = np.tile(even_band(*given, subcarriers), (len(setup.frequencies_hz), 1))
        setup = replace(setup, carrier_hz=given[0], frequencies_hz=frequencies_hz)
        setup = assume(setup, f"Flags replaced the source's {own[1] / 1e6:g} MHz at {own[0] / 1e9:g} GHz.")
    if supplied.antennas:
        assumed = [text for text in setup.scene.get("assumed", ()) if text != NOMINAL_ANTENNAS]
        positions_mm = read_antennas(supplied.antennas, antennas)
        setup = replace(setup, antenna_positions_mm=positions_mm, scene=setup.scene | {"assumed": assumed})
    if supplied.credit:
        setup = replace(setup, scene=setup.scene | {"credit": " ".join(supplied.credit.split())})
    return replace(setup, name=supplied.name or setup.name)


def table_around(name: str, user: int, positions_mm: Array) -> TableSetup:
    """A table whose outline is the box round these labels."""
    xy_mm = positions_mm[np.isfinite(positions_mm).all(axis=1), :2]
    if not len(xy_mm):
        return TableSetup(name, user, 0)
    (left, near), (right, far) = xy_mm.min(axis=0).tolist(), xy_mm.max(axis=0).tolist()
    return TableSetup(name, user, 0, ((left, near), (right, near), (right, far), (left, far)))


def in_blocks(labels: Array, each_csi: Iterator[Array], shape: tuple[int, ...]) -> Iterator[Samples]:
    """Gathers complex (antennas, subcarriers) samples, one for each label."""
    size = max(1, BLOCK_BYTES // (8 * int(np.prod(shape))))
    for start in range(0, len(labels), size):
        block = labels[start : start + size]
        csi = np.fromiter(each_csi, np.dtype((np.complex64, shape)), len(block))
        yield Samples(block, csi[..., None].view(np.float32))
