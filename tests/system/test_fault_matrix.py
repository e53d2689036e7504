"""A slice of the matrix: each trouble, stepped and flown, on a rig drawn by lot.

`benchmarks/matrix.py` runs the whole.
"""

import random

import pytest
from fault_matrix import TROUBLES, Cell, all_cells, run_cell, shortfalls

from csirig.labelling.audit.blame import SHIFTED


def drawn(mode, trouble):
    cells = [cell for cell in all_cells() if (cell.mode, cell.trouble) == (mode, trouble)]
    if mode == "fly":  # few smaller arrays can be flown
        cells = [cell for cell in cells if cell.antennas == 64]
    return random.Random(f"{mode} {trouble}").choice(cells)


@pytest.mark.parametrize(
    "cell", [drawn(mode, each) for mode in ("step", "fly") for each in TROUBLES], ids=str
)
def test_no_label_is_wrong_and_a_lasting_fault_is_named(cell, tmp_path):
    seen = run_cell(cell, tmp_path / "data")
    assert not shortfalls(cell, seen), seen


@pytest.mark.parametrize(
    "cell",
    [
        Cell(4, 50, "random", "anechoic", "fly", "reboot"),  # a gantry's echo hides a short move along y
        Cell(1, 5, "locked", "still", "step", "exchanged"),  # two mistakes fit alike
        Cell(64, 5, "random", "still", "step", "creep"),  # it stops within the limit, and is no drift
    ],
    ids=str,
)
def test_cells_that_are_close_calls_hold(cell, tmp_path):
    seen = run_cell(cell, tmp_path / "data")
    assert not shortfalls(cell, seen), seen


def test_a_creep_is_not_confirmed_by_the_one_point_whose_drift_hides_it(tmp_path):
    cell = Cell(64, 5, "random", "drift32", "step", "creep")
    seen = run_cell(cell, tmp_path / "data", seed=1)
    assert not shortfalls(cell, seen), seen


@pytest.mark.parametrize(("antennas", "trouble", "seed"), [(1, "none", 14), (4, "new-phases", 0)])
def test_drift_is_no_shift_where_a_move_barely_changes_the_csi(antennas, trouble, seed, tmp_path):
    seen = run_cell(Cell(antennas, 5, "random", "anechoic", "step", trouble), tmp_path / "data", seed)
    assert seen.ending == "complete" and SHIFTED not in seen.rejected, seen
