"""Antenna positions to and from the `antennas` list in the spec.json of DICHASUS and ESPARGOS.

An entry is a flat grid in metres. Seen from the front, row 0 is at the top and column 0 at the left.
"""

from typing import Any

import numpy as np

from ....common.arrays import Array

UP = np.array([0.0, 0.0, 1.0])
SAME_MM = 0.2  # typed positions are rounded; antennas.csv has them exactly
ESPARGOS_BOARD = np.arange(8).reshape(2, 4)


def _unit(vector: Array) -> Array:
    return vector / np.linalg.norm(vector)


def positions_from_spec(entries: list[dict[str, Any]], antennas: int) -> Array | None:
    """(antennas, 3) in mm; None unless the entries place every antenna."""
    positions_m = np.full((antennas, 3), np.nan)
    try:
        for board, entry in enumerate(entries):
            numbers = np.array(
                entry.get("assignments", ESPARGOS_BOARD + board * ESPARGOS_BOARD.size), ndmin=2
            )
            if "rightvector" in entry:
                right, up = np.array(entry["rightvector"], float), np.array(entry["upvector"], float)
            else:
                right = np.cross(UP, entry["direction"])
                up = np.cross(entry["direction"], right)
            row, column = np.indices(numbers.shape)[..., None]
            across = (column - column.mean()) * entry.get("spacingX", np.nan) * _unit(right)
            down = (row - row.mean()) * entry.get("spacingY", np.nan) * _unit(up)
            positions_m[numbers] = entry["location"] + across - down
    except (KeyError, IndexError, TypeError, ValueError):
        return None
    return positions_m * 1000 if np.isfinite(positions_m).all() else None


def spec_from_positions(positions_mm: Array, users_mm: Array) -> list[dict[str, Any]]:
    """Cuts the antennas into flat grids, each facing the point `users_mm`."""
    entries: list[dict[str, Any]] = []
    first = 0
    while first < len(positions_mm):
        rows, columns = _leading_grid(positions_mm[first:])
        numbers = first + np.arange(rows * columns).reshape(rows, columns)
        grid_mm, first = positions_mm[numbers], first + numbers.size
        right = grid_mm[0, 1] - grid_mm[0, 0] if columns > 1 else np.array([1.0, 0, 0])
        up = grid_mm[0, 0] - grid_mm[1, 0] if rows > 1 else np.roll(UP, int(abs(_unit(right)[2]) > 0.99))
        centre_mm = grid_mm.mean(axis=(0, 1))
        if np.cross(right, up) @ (users_mm - centre_mm) < 0:
            right, numbers = -right, numbers[:, ::-1]
        entries.append(
            {
                "name": f"Array {len(entries) + 1}",
                "type": "array",
                "spacingX": np.linalg.norm(right) / 1000 * (columns > 1),
                "spacingY": np.linalg.norm(up) / 1000 * (rows > 1),
                "assignments": numbers.tolist(),
                "location": (centre_mm / 1000).tolist(),
                "upvector": _unit(up).tolist(),
                "rightvector": _unit(right).tolist(),
                "direction": _unit(np.cross(right, up)).tolist(),
            }
        )
    return entries


def _evenly_spaced(items: Array) -> int:
    """How many of the first items, (points, 3) each, are copies of item 0 moved on by one step."""
    if len(items) < 2 or np.abs(step := items[1, 0] - items[0, 0]).max() < SAME_MM:
        return 1
    expected = items[0] + np.arange(len(items))[:, None, None] * step
    fits = np.abs(items - expected).max(axis=(1, 2)) < SAME_MM
    return int(np.argmin(np.append(fits, False)))


def _leading_grid(positions_mm: Array) -> tuple[int, int]:
    columns = _evenly_spaced(positions_mm[:, None])
    lines = positions_mm[: len(positions_mm) // columns * columns].reshape(-1, columns, 3)
    rows = _evenly_spaced(lines) if columns > 1 else 1
    square = rows > 1 and abs(_unit(lines[0, 1] - lines[0, 0]) @ _unit(lines[1, 0] - lines[0, 0])) < 0.01
    return rows if square else 1, columns
