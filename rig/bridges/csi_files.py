# pyright: reportUnknownVariableType=false, reportUnknownArgumentType=false
"""One capture as a testbed saves it: .npy, .mat, or raw numbers."""

import io
import math
from typing import Any, Literal

import h5py
import numpy as np
import scipy.io
from pydantic import Field, field_validator

from ...common.arrays import Array
from ...common.errors import DeviceError
from ...common.settings import Settings
from ..station.protocol import as_pairs

AXES = ("users", "antennas", "subcarriers")


class UnreadableError(DeviceError):
    """The file is not a whole capture: not yet, or not ever."""


class FileLayout(Settings):
    users: int = Field(ge=1)
    antennas: int = Field(ge=1)
    subcarriers: int = Field(ge=1, le=1_000_000)
    axes: tuple[str, ...] = AXES  # as the file has them; in a raw file the last varies fastest
    variable: str | None = None
    raw_type: Literal["float32", "float64", "int16"] = "float32"
    big_endian: bool = False
    has_phase: bool = True  # without it, a file may hold one real number for each value

    @field_validator("axes", mode="before")
    @classmethod
    def _each_axis_once(cls, given: Any) -> Any:
        axes = given.lower().replace(",", " ").split() if isinstance(given, str) else given
        if sorted(axes) != sorted(AXES):
            raise ValueError(f"put {','.join(AXES)} in the file's order, not {given!r}")
        return axes

    @property
    def file_shape(self) -> tuple[int, ...]:
        return tuple(getattr(self, axis) for axis in self.axes)


def read_capture(content: bytes, suffix: str, layout: FileLayout) -> Array:
    """int16 or float32 (users, antennas, subcarriers, 2)."""
    try:
        match suffix.lower():
            case ".npy":
                values = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
            case ".mat":
                values = _choose(_mat_variables(content), layout.variable, "c" if layout.has_phase else "cfi")
            case _:
                values = _raw_values(content, layout)
    except UnreadableError:
        raise
    except Exception as error:  # each library fails on a cut-off file in a dozen ways
        raise UnreadableError(f"cut off, or not a {suffix} file ({error})") from error
    return _arranged(values, layout)


def _raw_values(content: bytes, layout: FileLayout) -> Array:
    dtype = np.dtype(layout.raw_type).newbyteorder(">" if layout.big_endian else "<")
    if not layout.has_phase:  # a half-written file of pairs could not be told from amplitudes
        return _counted(content, dtype, layout.file_shape)
    return _counted(content, dtype, (*layout.file_shape, 2))


def _counted(content: bytes, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    if len(content) != (expected := math.prod(shape) * dtype.itemsize):
        raise UnreadableError(
            f"{len(content):,} bytes, but {dtype.name} shaped {shape} takes {expected:,}; "
            "check --raw-type and the counts, and write no header"
        )
    return np.frombuffer(content, dtype).reshape(shape)


def _mat_variables(content: bytes) -> dict[str, Array]:
    if content.startswith(b"# Created by Octave"):
        raise UnreadableError("in Octave's text format; save it with -v6 or -v7")
    if not content.startswith(b"MATLAB 7.3"):
        saved = scipy.io.loadmat(io.BytesIO(content))
        return {name: value for name, value in saved.items() if isinstance(value, np.ndarray)}
    with h5py.File(io.BytesIO(content)) as file:
        arrays: dict[str, Any] = {
            name: np.asarray(item).T for name, item in file.items() if isinstance(item, h5py.Dataset)
        }
    return {
        name: array["real"] + 1j * array["imag"] if array.dtype.names == ("real", "imag") else array
        for name, array in arrays.items()
    }


def _choose(variables: dict[str, Array], wanted: str | None, kinds: str) -> Array:
    names = [
        name
        for name, value in variables.items()
        if name == wanted or (not wanted and value.dtype.kind in kinds)
    ]
    if len(names) != 1:
        problem = (
            f"no variable {wanted!r}"
            if wanted
            else f"{len(names)} {'complex' if kinds == 'c' else 'numeric'} variables"
        )
        raise UnreadableError(f"{problem}; choose with --variable from: {', '.join(variables) or 'none'}")
    return variables[names[0]]


def _arranged(values: Array, layout: FileLayout) -> Array:
    if not layout.has_phase and values.dtype.kind in "fiu" and values.size == math.prod(layout.file_shape):
        values = values.astype(np.complex64)
    is_complex = values.dtype.kind == "c"
    expected = layout.file_shape if is_complex else (*layout.file_shape, 2)
    # MATLAB drops axes of length 1.
    if values.dtype.kind not in "cfi" or values.squeeze().shape != tuple(n for n in expected if n > 1):
        raise UnreadableError(
            f"holds {values.dtype} {values.shape}, not complex {layout.file_shape} "
            f"({', '.join(layout.axes)}); check --axes and the counts"
        )
    pairs = as_pairs(values) if is_complex else values
    pairs = pairs.reshape(*layout.file_shape, 2).transpose(*map(layout.axes.index, AXES), 3)
    return pairs.astype(np.int16 if pairs.dtype.str[1:] == "i2" else np.float32, order="C")
