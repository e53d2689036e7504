"""The traced room gives, away from where it was traced, what Sionna RT gives there."""

import numpy as np
import pytest
from fault_matrix import Cell, run_cell

from csirig.rig.twin.placement import Stand, TablePlacement
from csirig.rig.twin.propagation import traced
from csirig.rig.twin.propagation.channel import Channel, Scene, subcarrier_frequencies_hz


def test_its_images_give_the_ray_tracers_own_response(monkeypatch):
    rt = pytest.importorskip("sionna.rt")
    scenes, load = [], traced.load_boxes
    monkeypatch.setattr(traced, "load_boxes", lambda boxes: scenes.append(load(boxes)) or scenes[-1])
    antennas_mm = np.array([(0, 0, 1000.0), (70, 0, 1000)])
    corners_mm = TablePlacement([Stand((100, 1200, 400), (400, 400))]).corners_mm()
    frequencies_hz = subcarrier_frequencies_hz(2.61e9, 40e6, 32)
    channel = Channel("traced", antennas_mm, frequencies_hz, corners_mm, drift_sources=0)
    user_mm = corners_mm.mean(0) + np.array([45, -30, 0])
    ours = channel.response(Scene(user_mm[None]))[0]

    scenes[0].get("table-0").position = (user_mm / 1000).tolist()
    paths = rt.PathSolver()(scenes[0], max_depth=3, samples_per_src=traced.RAYS, refraction=False)
    theirs = paths.cfr(frequencies_hz - 2.61e9, normalize_delays=False, out_type="numpy").reshape(2, 32)
    theirs *= 4 * np.pi * 2.61e9 / 299_792_458e3
    assert np.linalg.norm(ours - theirs) < 0.15 * np.linalg.norm(theirs)
    assert np.ptp(np.abs(theirs[0])) > 0.2 * np.abs(theirs[0]).mean()  # there are echoes


def test_one_locked_antenna_refuses_a_halved_table_among_its_strong_echoes(tmp_path):
    pytest.importorskip("sionna.rt")
    seen = run_cell(Cell(1, 50, "locked", "traced", "step", "halved"), tmp_path / "data")
    assert seen.ending == "refused" and "half as far" in seen.message
