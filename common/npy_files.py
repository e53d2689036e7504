"""Reading an array that a user saved with NumPy."""

from pathlib import Path

import numpy as np

from .arrays import Array
from .errors import InputError


def read_npy(path: Path) -> Array:
    """Mapped, not loaded. Coordinates that were kept in rows, as MATLAB's users do, come in columns."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        values: Array = np.lib.format.open_memmap(path, "r")
    except (ValueError, OSError, EOFError) as error:
        raise InputError(f"{path}: damaged, or not an array of numbers; write it with numpy.save") from error
    return values.T if values.ndim == 2 and values.shape[0] in (2, 3) and values.shape[1] > 3 else values
