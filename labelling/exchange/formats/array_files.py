"""Files of named arrays: .npy, .npz, MATLAB's .mat, NetCDF and plain HDF5, told apart by their first bytes.

Arrays are read a few rows at a time wherever the format allows. Nothing is ever unpickled.
"""

import math
import zlib
from collections.abc import Callable, Generator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from ....common.arrays import Array
from ....common.errors import InputError

MAX_WHOLE_BYTES = 4_000_000_000  # of an array that cannot be read in parts
_HDF5 = b"\x89HDF\r\n\x1a\n"
_UNREADABLE = (OSError, ValueError, EOFError, BadZipFile, zlib.error, TokenError, NotImplementedError)


@dataclass(frozen=True)
class StoredArray:
    """An array that stays in its file. Its axes are in the order that its writer saw."""

    shape: tuple[int, ...]
    read: Callable[[tuple[slice, ...]], Array]  # takes one slice for each axis
    axis_names: tuple[str, ...] = ()  # only NetCDF has them
    attributes: dict[str, Any] = field(default_factory=dict[str, Any])

    def whole(self) -> Array:
        return self.read((slice(None),) * len(self.shape))


ArraysByName = dict[str, Callable[[], StoredArray]]  # so that an array which is not used can do no harm


def is_array_file(path: Path) -> bool:
    return path.is_file() and _opener(path) is not None


@contextmanager
def open_arrays(path: Path) -> Generator[ArraysByName]:
    if not (opener := _opener(path)):
        raise InputError(f"{path}: not an .npz, .npy, .mat, NetCDF or HDF5 file")
    with ExitStack() as resources:
        with reading(path):
            arrays = opener(path, resources)
        yield arrays


@contextmanager
def reading(path: Path) -> Generator[None]:
    """Turns the libraries' complaints about a file of a known kind into one message."""
    try:
        yield
    except _UNREADABLE as error:
        raise InputError(f"{path}: cannot be read to its end ({error}); save or copy it again") from error


def _opener(path: Path) -> Callable[[Path, ExitStack], ArraysByName] | None:
    with path.open("rb") as file:
        head = file.read(520)
    if head[512:] == _HDF5:  # MATLAB's -v7.3 puts 512 bytes of its own first
        return _open_matlab_hdf5
    if head.startswith(b"PK\x03\x04") and (path.suffix.lower() == ".npz" or b".npy" in head):
        return _open_npz
    if head.startswith(_HDF5):
        return _open_matlab_hdf5 if path.suffix.lower() == ".mat" else _open_hdf5
    openers = {b"\x93NUMPY": _open_npy, b"MATLAB 5": _open_matlab_5, (b"CDF\1", b"CDF\2"): _open_netcdf_3}
    return next((opener for start, opener in openers.items() if head.startswith(start)), None)


def _in_memory(values: Array) -> StoredArray:
    return StoredArray(values.shape, values.__getitem__)


def _require_fits(name: object, size_bytes: int, advice: str) -> None:
    if size_bytes > MAX_WHOLE_BYTES:
        raise InputError(f"{name}: must be read whole, and is over {MAX_WHOLE_BYTES // 10**9} GB; {advice}")


def _open_npy(path: Path, resources: ExitStack) -> ArraysByName:
    return {"csi": lambda: _numpy_array(resources.enter_context(path.open("rb")), str(path))}


def _open_npz(path: Path, resources: ExitStack) -> ArraysByName:
    archive = resources.enter_context(ZipFile(path))

    def member(name: str) -> Callable[[], StoredArray]:
        return lambda: _numpy_array(resources.enter_context(archive.open(name)), f"{path}, {name}")

    return {name.removesuffix(".npy"): member(name) for name in archive.namelist()}


def _numpy_array(file: IO[bytes], name: str) -> StoredArray:
    header = np.lib.format
    read_header = header.read_array_header_1_0 if header.read_magic(file) == (1, 0) else None
    shape, fortran_order, dtype = (read_header or header.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise InputError(f"{name}: holds Python objects; save it as one array of numbers")
    start, stored = file.tell(), shape[::-1] if fortran_order else shape
    row_bytes = dtype.itemsize * math.prod(stored[1:])
    whole: list[Array] = []

    def rows(first: int, count: int) -> Array:
        file.seek(start + first * row_bytes)
        if len(content := file.read(count * row_bytes)) < count * row_bytes:
            raise EOFError("it is cut short")
        return np.frombuffer(content, dtype).reshape(count, *stored[1:])

    def read(index: tuple[slice, ...]) -> Array:
        if not index:
            return rows(0, 1)[0]
        if not whole and all(part == slice(None) for part in index[1:]):
            first, stop, _ = index[0].indices(stored[0])
            return rows(first, stop - first)
        if not whole:
            _require_fits(name, stored[0] * row_bytes, "save it in C order, with the samples first")
            whole.append(rows(0, stored[0]))
        return whole[0][index]

    return StoredArray(shape, (lambda index: read(index[::-1]).T) if fortran_order else read)


def _open_matlab_5(path: Path, _: ExitStack) -> ArraysByName:
    import scipy.io

    matlab: Any = scipy.io

    def variable(name: str, shape: tuple[int, ...]) -> Callable[[], StoredArray]:
        def load() -> StoredArray:
            _require_fits(f"{path}, {name}", 8 * math.prod(shape), "save it with -v7.3")
            return _in_memory(np.asarray(matlab.loadmat(path, variable_names=[name])[name]))

        return load

    try:
        return {name: variable(name, shape) for name, shape, _ in matlab.whosmat(path)}
    except (matlab.matlab.MatReadError, TypeError, IndexError) as error:
        raise ValueError(error) from error


def _open_matlab_hdf5(path: Path, resources: ExitStack) -> ArraysByName:
    """MATLAB stores its axes last to first."""

    def turned(load: Callable[[], StoredArray]) -> StoredArray:
        stored = load()
        return StoredArray(stored.shape[::-1], lambda index: stored.read(index[::-1]).T)

    return {name: lambda load=load: turned(load) for name, load in _open_hdf5(path, resources).items()}


def _open_hdf5(path: Path, resources: ExitStack) -> ArraysByName:
    import h5py

    file: Any = resources.enter_context(h5py.File(path, "r", rdcc_nbytes=256 * 2**20, rdcc_nslots=100_003))

    def variable(dataset: Any) -> StoredArray:
        if dataset.external or dataset.is_virtual:
            raise InputError(f"{path}: the values of {dataset.name} are in other files; save it as one file")
        axes = tuple(axis[0].name.rpartition("/")[2] if len(axis) else axis.label for axis in dataset.dims)
        wanted = ("units", "scale_factor", "add_offset", "_FillValue")
        attributes = {key: dataset.attrs[key] for key in wanted if key in dataset.attrs}
        return _with_conventions(dataset.shape or (), dataset.__getitem__, axes, attributes)

    arrays: ArraysByName = {}

    def note(name: str, item: Any) -> None:
        # NetCDF keeps an empty dataset for each axis that has no values.
        if "not a netCDF variable" not in str(item.attrs.get("NAME")) and isinstance(item, h5py.Dataset):
            arrays[name] = lambda: variable(item)

    file.visititems(note)
    return arrays


def _open_netcdf_3(path: Path, resources: ExitStack) -> ArraysByName:
    import scipy.io

    netcdf: Any = scipy.io
    try:
        file = resources.enter_context(netcdf.netcdf_file(path, mmap=True))
    except (TypeError, IndexError, KeyError) as error:
        raise ValueError(error) from error

    def variable(name: str) -> StoredArray:
        # Copies, and no reference to the variable, so that the mapped file can be closed.
        def read(index: tuple[slice, ...]) -> Array:
            return np.array(file.variables[name].data[index])

        found = file.variables[name]
        return _with_conventions(found.shape, read, found.dimensions, dict(found._attributes))

    return {name: lambda name=name: variable(name) for name in file.variables}


def _with_conventions(
    shape: tuple[int, ...],
    read: Callable[[tuple[slice, ...]], Array],
    axes: tuple[str, ...],
    attributes: dict[str, Any],
) -> StoredArray:
    """Undoes how HDF5 and NetCDF store complex, packed and missing numbers."""
    attributes = {
        key: value.decode(errors="replace") if isinstance(value, bytes) else value
        for key, value in attributes.items()
    }

    def decoded(index: tuple[slice, ...]) -> Array:
        values = np.asarray(read(index))
        if (parts := [name.lower() for name in values.dtype.names or ()]) and len(parts) == 2:
            real, imaginary = (values[name] for name in values.dtype.names or ())
            values = imaginary + 1j * real if parts[0].startswith("i") else real + 1j * imaginary
        if "_FillValue" in attributes and values.dtype.kind in "iuf":
            missing = values == np.ravel(attributes["_FillValue"])[0]
            values = np.where(missing, np.nan, values) if missing.any() else values
        if "scale_factor" in attributes or "add_offset" in attributes:
            values = values * np.ravel(attributes.get("scale_factor", 1.0))[0]
            values = values + np.ravel(attributes.get("add_offset", 0.0))[0]
        return values

    return StoredArray(shape, decoded, axes if all(axes) else (), attributes)
