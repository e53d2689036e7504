import numpy as np
import pytest
from known_channels import dataset, gaussian, panel_mm, unsynchronised, wave

from csirig.labelling import analysis

LINES = np.arange(64).reshape(8, 8)
TURNS = np.exp(2j * np.pi * np.arange(8) / 8)[:, None] * (panel_mm(1, 8)[:, 0] - 2500j)
RING_MM = np.column_stack([TURNS.real.ravel(), TURNS.imag.ravel(), np.full(64, 1000)])
PLACES_MM = np.random.default_rng(0).uniform((-1200, -1200, 300), (1200, 1200, 700), (40, 3))


def with_a_floor():
    csi = wave(PLACES_MM, RING_MM) - 0.5 * wave(PLACES_MM * (1, 1, -1), RING_MM)
    return unsynchronised(csi, np.random.default_rng(1))


def angles(folder, csi, labels_mm=PLACES_MM, alone=False, **setup):
    with dataset(folder, csi, labels_mm, RING_MM, **setup) as data:
        return analysis.arrival_angles(data, np.ones(64), antennas=LINES[2], alone=alone)


def misses_deg(found):
    return np.abs(found.azimuth_deg - found.label_azimuth_deg)


def test_the_other_lines_undo_the_pull_of_the_floors_echo(tmp_path):
    alone, helped = (misses_deg(angles(tmp_path / f"{n}", with_a_floor(), alone=n)) for n in (True, False))
    assert helped.max() < 0.5 and helped.mean() < alone.mean() / 2


def test_five_lines_are_enough(tmp_path):
    csi = with_a_floor()
    csi[:, LINES[[1, 5, 7]]] = 0
    assert misses_deg(angles(tmp_path / "data", csi)).max() < 0.5


def test_the_labels_have_no_part_in_it(tmp_path):
    right = angles(tmp_path / "right", with_a_floor())
    wrong = angles(tmp_path / "wrong", with_a_floor(), PLACES_MM[::-1])
    assert wrong.azimuth_deg == pytest.approx(right.azimuth_deg)


@pytest.mark.parametrize("instead", [0, np.nan, 0.3 * wave((2000, -900, 1500), RING_MM[LINES[5]])])
def test_a_line_that_is_dead_or_hears_only_an_echo_misleads_no_other(tmp_path, instead):
    csi = with_a_floor()
    csi[:, LINES[5]] = instead
    assert misses_deg(angles(tmp_path / "data", csi)).max() < 1


def test_a_line_whose_first_wave_is_an_echo_gives_that(tmp_path):
    csi, wall_mm = with_a_floor(), (1000, 2000, 1000)
    csi[:, LINES[2]] = 0.2 * wave(wall_mm, RING_MM[LINES[2]])
    assert angles(tmp_path / "data", csi).azimuth_deg == pytest.approx(126.87, abs=0.2)


@pytest.mark.parametrize("clocks", [2, 8])
def test_lines_on_other_clocks_do_not_help(tmp_path, clocks):
    groups = tuple(map(tuple, LINES.reshape(clocks, -1).tolist()))
    csi = unsynchronised(with_a_floor(), np.random.default_rng(2), groups=groups)
    alone, helped = (angles(tmp_path / f"{n}", csi, alone=n, clock_groups=groups) for n in (True, False))
    assert np.array_equal(alone.azimuth_deg, helped.azimuth_deg)


def test_phases_that_no_source_explains_leave_a_line_its_own_direction(tmp_path):
    csi = with_a_floor()
    csi[:, 24:] = gaussian(np.random.default_rng(3), *csi[:, 24:].shape)
    alone, helped = (angles(tmp_path / f"{n}", csi, alone=n) for n in (True, False))
    assert np.array_equal(alone.azimuth_deg, helped.azimuth_deg)
