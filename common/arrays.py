"""Names for array types. Docstrings give the axes."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
XY = tuple[float, float]
Place = tuple[float, ...]  # of a carriage, one number for each axis
