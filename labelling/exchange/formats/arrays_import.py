"""Plain arrays, as researchers keep their own measurements, as a source of samples."""

import math
import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import UTC
from pathlib import Path

import dateutil.parser
import numpy as np

from ....common.arrays import Array
from ....common.errors import InputError
from ...geometry import MAX_ANTENNAS
from ...records import NOMINAL_ANTENNAS, Samples, Setup, blank_labels
from ..source import BLOCK_BYTES, ImportSource, Supplied, assume, even_band, nominal_antennas
from .array_files import ArraysByName, StoredArray, open_arrays, reading
from .position_files import read_labels, read_times

# Each array that is used, and its other names with the factor that each needs.
NAMES: dict[str, dict[str, float]] = {
    "csi": {},
    "csi_real": {"csi_re": 1},
    "csi_imag": {"csi_im": 1},
    "frequency_hz": {"frequencies_hz": 1},
    "position_mm": {"positions_mm": 1, "position_m": 1000, "positions_m": 1000},
    "antenna_position_mm": {
        "antenna_positions_mm": 1,
        "antenna_position_m": 1000,
        "antenna_positions_m": 1000,
    },
    "uncertainty_mm": {},
    "time_ns": {"time_us": 10**3, "time_ms": 10**6, "time_s": 10**9},
}
AXES = {
    "sample": r"samples?|time|t|packets?|frames?|snapshots?",
    "antenna": r"antennas?|ant|rx|tx|links?|channels?",
    "subcarrier": r"subcarriers?|tones?|f|freq|frequency|frequencies|frequency_hz",
    "part": r"parts?|complex|ri|reim|re_im|iq",  # real and imaginary
}
NS_PER_UNIT = {
    "nanoseconds": 1,
    "microseconds": 10**3,
    "milliseconds": 10**6,
    "seconds": 10**9,
    "minutes": 60 * 10**9,
    "hours": 3600 * 10**9,
    "days": 86400 * 10**9,
}
MAX_SAMPLES = 50_000_000
MAX_SAMPLE_BYTES = 64_000_000
LOWEST_CARRIER_HZ = 1e6


class _Variables:
    """A file's arrays under the names that csirig knows, in any letter case."""

    def __init__(self, path: Path, arrays: ArraysByName, renamed: tuple[str, ...]) -> None:
        self.path, self._arrays, self._renamed = path, arrays, set[str]()
        self._names = {
            name.rpartition("/")[2].lower(): name for name in sorted(arrays, key=len, reverse=True)
        }
        known = [*NAMES, *(other for others in NAMES.values() for other in others)]
        for text in renamed:
            ours, _, theirs = (part.strip() for part in text.partition("="))
            if ours.lower() not in known or not theirs:
                raise InputError(f"--array {text!r}: write it like csi=H; the names are {', '.join(known)}")
            if (theirs := theirs if theirs in arrays else self._names.get(theirs.lower())) is None:
                raise self.error(f"--array {text!r} names none of its arrays, {self.listing}")
            for main, others in NAMES.items():  # it replaces the file's own under any name
                for name in (main, *others) if ours.lower() in (main, *others) else ():
                    self._names.pop(name, None)
            self._names[ours.lower()] = theirs
            self._renamed.add(ours.lower())

    @property
    def listing(self) -> str:
        return ", ".join(list(self._arrays)[:20]) or "none"

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}: {problem}")

    def stored(self, name: str) -> StoredArray | None:
        with reading(self.path):
            return self._arrays[self._names[name]]() if name in self._names else None

    def values(self, name: str, sizes: tuple[int, ...] | None = None) -> Array | None:
        """The whole of a small array, in the unit of `name`.

        With `sizes`, an array of another size is taken for something else, and ignored, unless it is
        `time_ns` or the user named it.
        """
        for spelling, factor in ({name: 1} | NAMES[name]).items():
            if (stored := self.stored(spelling)) is not None:
                meant = spelling == "time_ns" or spelling in self._renamed
                if sizes and math.prod(stored.shape) not in sizes and not meant:
                    continue
                values = self.whole(spelling, stored)
                return _scaled_ns(values, int(factor)) if name == "time_ns" else values * float(factor)
        return None

    def whole(self, name: str, stored: StoredArray) -> Array:
        if math.prod(stored.shape) > 3 * MAX_SAMPLES:
            raise self.error(f"{name} is shaped {stored.shape}; the limit is {MAX_SAMPLES:,} samples")
        with reading(self.path):
            values = np.asarray(stored.whole())
        if values.dtype.kind not in ("iufM" if name.startswith("time") else "iuf"):
            raise self.error(f"{name} holds {values.dtype}, not real numbers")
        return values


def _scaled_ns(values: Array, ns_per_unit: int) -> Array:
    """int64, without rounding whole numbers through a float. A time that is missing or absurd becomes 0."""
    if values.dtype.kind == "M":
        return np.where(np.isnat(values), 0, values.astype("datetime64[ns]").astype(np.int64))
    values = np.where(np.abs(values.astype(float)) < 9e18 / ns_per_unit, values, 0)
    whole = values.astype(np.int64)
    rest = np.rint((values - whole).astype(float) * ns_per_unit) if values.dtype.kind == "f" else 0 * whole
    return whole * ns_per_unit + rest.astype(np.int64)


@dataclass(frozen=True)
class _Csi:
    """The CSI as (samples, antennas, subcarriers), whatever the order of its axes in the file."""

    path: Path
    parts: tuple[StoredArray, ...]  # one array, or the real and the imaginary
    axes: tuple[str, ...]
    subcarrier_order: Array | None = None

    def size(self, axis: str) -> int:
        return math.prod(n for n, name in zip(self.parts[0].shape, self.axes, strict=True) if name == axis)

    def read(self, start: int, stop: int) -> Array:
        index = tuple(slice(start, stop) if axis == "sample" else slice(None) for axis in self.axes)
        with reading(self.path):
            blocks = [np.asarray(part.read(index)) for part in self.parts]
        if any(block.dtype.kind not in "iufc" for block in blocks):
            raise InputError(f"{self.path}: csi holds {blocks[0].dtype}; save it as one array of numbers")
        order = sorted(range(len(self.axes)), key=lambda at: list(AXES).index(self.axes[at]))
        blocks = [block.transpose(order) for block in blocks]
        if "part" in self.axes:
            blocks = [blocks[0][..., 0], blocks[0][..., 1]]
        if len(blocks) == 1 and blocks[0].dtype.kind != "c" and (blocks[0] < 0).any():
            raise InputError(
                f"{self.path}: csi is real and has negative values, so it holds no amplitudes. If these "
                "are dB, save 10 ** (csi / 20); if they are real and imaginary parts, save them as complex"
            )
        csi = np.empty(blocks[0].shape, np.complex64)
        with np.errstate(over="ignore"):  # such a sample is set aside as not finite
            csi[...] = blocks[0]
            if len(blocks) == 2:
                csi.imag = blocks[1]
        csi = csi.reshape(-1, self.size("antenna"), self.size("subcarrier"))
        return csi if self.subcarrier_order is None else csi.take(self.subcarrier_order, axis=2)

    def read_rows(self, rows: Array) -> Array:
        runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
        return np.concatenate([self.read(int(run[0]), int(run[-1]) + 1) for run in runs])

    def pieces(self, labels: Array) -> Iterator[Samples]:
        size = max(1, BLOCK_BYTES // (8 * self.size("antenna") * self.size("subcarrier")))
        for start in range(0, len(labels), size):
            yield Samples(labels[start : start + size], self.read(start, start + size)[..., None].view("f4"))


def arrays_source(path: Path, supplied: Supplied, resources: ExitStack) -> ImportSource:
    """The file stays open until `resources` is closed."""
    variables = _Variables(path, resources.enter_context(open_arrays(path)), supplied.arrays)
    given_hz = variables.values("frequency_hz")
    csi = _open_csi(variables, supplied.axes, None if given_hz is None else given_hz.size)
    labels, notes = _labels(variables, csi, supplied)
    frequencies_hz, carrier_hz = _band(variables, given_hz, csi.size("subcarrier"), supplied)
    if given_hz is None and len(frequencies_hz) > 1:
        notes.append("The band was given at import, and its subcarriers are taken as evenly spaced.")
    if (np.diff(frequencies_hz) < 0).any():
        csi = replace(csi, subcarrier_order=np.argsort(frequencies_hz))
        notes.append("The subcarriers are put in the order of rising frequency.")
    if csi.axes.count("antenna") > 1:
        notes.append(f"csi is shaped {csi.parts[0].shape}, and taken as {csi.size('antenna')} antennas.")
    antennas_mm = _antennas(variables, csi.size("antenna"))
    setup = Setup(
        name=path.stem,
        kind="grid",
        source="measured",
        carrier_hz=carrier_hz,
        frequencies_hz=np.sort(frequencies_hz)[None],
        antenna_positions_mm=nominal_antennas(csi.size("antenna"), carrier_hz)
        if antennas_mm is None
        else antennas_mm,
        tables=(),  # one for each user, once the labels are final
        scene={"imported_from": "arrays"},
    )
    setup = assume(setup, *notes, *([NOMINAL_ANTENNAS] if antennas_mm is None else []))
    return ImportSource(setup, labels, csi.pieces(labels), csi.read_rows)


def _open_csi(variables: _Variables, typed_axes: str | None, frequencies: int | None) -> _Csi:
    whole = variables.stored("csi")
    halves = [
        variables.stored(f"csi_{name}") or variables.stored(f"csi_{name[:2]}") for name in ("real", "imag")
    ]
    parts = (whole,) if whole else tuple(filter(None, halves))
    if not whole and (len(parts) != 2 or parts[0].shape != parts[1].shape):
        raise variables.error(
            f"has no array named csi, nor csi_real and csi_imag of one shape. It has {variables.listing}; "
            "name one with --array csi=NAME"
        )
    shape = parts[0].shape
    if not shape or not math.prod(shape):
        raise variables.error(f"csi is shaped {shape}, and holds no samples")
    if typed_axes:
        axes = _named_axes(re.split(r"[,;\s]+", typed_axes.strip()), shape)
        if not axes:
            raise InputError(
                f"--axes {typed_axes!r}: csi is shaped {shape}; name each of its axes, as in "
                "subcarrier,antenna,sample. An axis of real and imaginary parts is `part`"
            )
    else:
        axes = _named_axes(parts[0].axis_names, shape) or _usual_axes(variables.path, parts, frequencies)
    csi = _Csi(variables.path, parts, axes)
    if csi.size("sample") > MAX_SAMPLES or csi.size("antenna") > MAX_ANTENNAS:
        limits = f"{MAX_SAMPLES:,} samples of {MAX_ANTENNAS:,} antennas"
        raise variables.error(f"csi is shaped {shape}, and the limit is {limits}. {_AXES_ADVICE}")
    if 8 * csi.size("antenna") * csi.size("subcarrier") > MAX_SAMPLE_BYTES:
        limit = f"{MAX_SAMPLE_BYTES // 10**6} MB"
        raise variables.error(f"csi is shaped {shape}, and a sample's limit is {limit}. {_AXES_ADVICE}")
    return csi


_AXES_ADVICE = "If csi is not (samples, antennas, subcarriers), give its order with --axes"


def _named_axes(names: tuple[str, ...] | list[str], shape: tuple[int, ...]) -> tuple[str, ...] | None:
    axes = tuple(
        next((axis for axis, words in AXES.items() if re.fullmatch(words, name.lower())), "")
        for name in names
    )
    if len(axes) != len(shape) or "" in axes or axes.count("sample") != 1 or axes.count("subcarrier") > 1:
        return None
    return axes if [n for n, axis in zip(shape, axes, strict=True) if axis == "part"] in ([], [2]) else None


def _usual_axes(path: Path, parts: tuple[StoredArray, ...], frequencies: int | None) -> tuple[str, ...]:
    shape = parts[0].shape
    if len(shape) < 3:  # MATLAB drops a last axis of one tone
        return ("sample", "antenna" if frequencies == 1 else "subcarrier")[: len(shape)]
    paired = len(parts) == 1 and len(shape) > 3 and shape[-1] == 2
    if paired:
        with reading(path):
            paired = parts[0].read((slice(0, 1), *[slice(None)] * (len(shape) - 1))).dtype.kind != "c"
    return ("sample", *["antenna"] * (len(shape) - 2 - paired), "subcarrier", *["part"] * paired)


def _rows_of(values: Array, count: int, widths: tuple[int, ...]) -> Array | None:
    """(count, one of `widths`), also from the transposed array where that leaves no doubt."""
    fitting = (v for v in (np.atleast_2d(values), np.atleast_2d(values).T) if v.ndim == 2)
    return next((v for v in fitting if len(v) == count and v.shape[1] in widths), None)


def _labels(variables: _Variables, csi: _Csi, supplied: Supplied) -> tuple[Array, list[str]]:
    count, notes = csi.size("sample"), list[str]()

    def one_each(name: str, values: Array, widths: tuple[int, ...]) -> Array:
        if (rows := _rows_of(values, count, widths)) is None:
            raise InputError(
                f"{name} is shaped {values.shape}, which does not fit the {count:,} samples of csi, shaped "
                f"{csi.parts[0].shape}. {_AXES_ADVICE}"
            )
        return rows

    labels = blank_labels(count)
    labels["point"] = labels["seq"] = np.arange(count)
    zone, unit = supplied.tracker.zone, supplied.tracker.unit
    positions_mm, listed_ns = read_labels(supplied.labels, unit, zone) if supplied.labels else (None, None)
    if unit and not (supplied.labels or supplied.trajectory):
        raise InputError(
            "--unit is for --labels and --trajectory; for an array, write --array position_m=NAME"
        )
    time_ns = read_times(supplied.times, zone) if supplied.times else _times_ns(variables, count)
    if time_ns is not None:
        labels["time_ns"] = one_each(f"{supplied.times or variables.path}: its time", time_ns, (1,))[:, 0]
    if listed_ns is not None and len(listed_ns) == count:
        if time_ns is None:
            labels["time_ns"] = listed_ns
        elif (swapped := _in_another_order(listed_ns, labels["time_ns"])).any():
            raise InputError(
                f"{supplied.labels}: by their times, its rows are not in the samples' order, from sample "
                f"{int(swapped.argmax())} on. Sort them, or match them by time with --trajectory. If the "
                "order is right, delete the column of times"
            )
    if supplied.trajectory:
        if time_ns is None:
            raise variables.error(
                f"has no array named time_ns, and --trajectory needs each sample's time; it has "
                f"{variables.listing}. Name one with --array time_ns=NAME or time_s=NAME, or give "
                "--times FILE"
            )
        return labels, notes
    if positions_mm is None and (positions_mm := variables.values("position_mm")) is None:
        raise variables.error(
            f"has no array named position_mm; it has {variables.listing}. Give the positions with --labels "
            "FILE, --trajectory FILE or --array position_mm=NAME"
        )
    name = str(supplied.labels or f"{variables.path}: position_mm")
    positions_mm = one_each(name, positions_mm, (2, 3))
    labels["position_mm"][:, 2] = supplied.height_mm or 0
    labels["position_mm"][:, : positions_mm.shape[1]] = positions_mm
    if positions_mm.shape[1] == 2 and supplied.height_mm is None:
        notes.append("The labels had no z; it is set to 0.")
    if (stated_mm := variables.values("uncertainty_mm", (1, count))) is not None:
        stated_mm = np.resize(stated_mm, count) if stated_mm.size == 1 else stated_mm
        stated_mm = one_each(f"{variables.path}: uncertainty_mm", stated_mm, (1,))[:, 0]
        labels["uncertainty_mm"] = np.where(stated_mm >= 0, stated_mm, np.nan)
    return labels, notes


def _in_another_order(one_ns: Array, other_ns: Array) -> Array:
    """For each row but the last, whether one clock goes on and the other back. 0 is a missing time."""
    known = (one_ns != 0) & (other_ns != 0)
    return known[:-1] & known[1:] & (np.sign(np.diff(one_ns)) * np.sign(np.diff(other_ns)) < 0)


def _times_ns(variables: _Variables, count: int) -> Array | None:
    """Also from NetCDF's usual `time`, whose units are such as "seconds since 2026-01-01"."""
    if (time_ns := variables.values("time_ns", (count,))) is not None:
        return time_ns
    try:
        stored = variables.stored("time")
    except InputError:  # it is one of the arrays that are ignored
        return None
    unit, _, since = str(stored.attributes.get("units", "") if stored else "").partition(" since ")
    if not stored or stored.shape != (count,) or unit.lower() not in NS_PER_UNIT:
        return None
    try:
        origin = dateutil.parser.parse(since)
    except (ValueError, OverflowError) as error:
        raise variables.error(f"its time counts from {since!r}, which is no date") from error
    origin_ns = round(origin.replace(tzinfo=origin.tzinfo or UTC).timestamp() * 10**6) * 1000
    return _scaled_ns(variables.whole("time", stored), NS_PER_UNIT[unit.lower()]) + origin_ns


def _band(
    variables: _Variables, given_hz: Array | None, count: int, supplied: Supplied
) -> tuple[Array, float]:
    """The subcarriers in the file's order, and the carrier."""
    carrier_hz = supplied.carrier_hz
    if given_hz is None:
        if not carrier_hz or not (supplied.bandwidth_hz or count == 1):
            raise variables.error("has no array named frequency_hz; add --carrier-hz and --bandwidth-hz")
        return even_band(carrier_hz, supplied.bandwidth_hz or 0, count), carrier_hz
    given_hz = given_hz.ravel()
    if len(given_hz) != count:
        raise variables.error(
            f"frequency_hz has {len(given_hz)} values, and csi {count} subcarriers. {_AXES_ADVICE}"
        )
    if not np.isfinite(given_hz).all() or len(np.unique(given_hz)) < count:
        raise variables.error(
            "frequency_hz must give each subcarrier a frequency of its own; save it as float64"
        )
    if given_hz.min() < LOWEST_CARRIER_HZ:
        if not carrier_hz or np.ptp(given_hz) < 1e4 or carrier_hz + given_hz.min() < LOWEST_CARRIER_HZ:
            raise variables.error(
                f"frequency_hz runs from {given_hz.min():g} to {given_hz.max():g}. It must be in Hz, such as "
                "5.54e9; if these are offsets in Hz from the carrier, add --carrier-hz"
            )
        return carrier_hz + given_hz, carrier_hz
    inside = carrier_hz is not None and given_hz.min() <= carrier_hz <= given_hz.max()
    return given_hz, carrier_hz if carrier_hz and inside else float(given_hz.min() + given_hz.max()) / 2


def _antennas(variables: _Variables, count: int) -> Array | None:
    if (given_mm := variables.values("antenna_position_mm")) is None or np.isnan(given_mm).all():
        return None
    if (positions_mm := _rows_of(given_mm, count, (3,))) is None or not np.isfinite(positions_mm).all():
        raise variables.error(
            f"antenna_position_mm is shaped {given_mm.shape}; csi needs x, y and z of all {count} antennas"
        )
    return positions_mm
