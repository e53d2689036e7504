import json

import numpy as np
import pytest
from exchange_data import no_pictures, read_csv  # noqa: F401
from twin_data import CARRIER_HZ, antenna_positions_mm, frequencies_hz, twin_csi, write_twin_dataset

from csirig.common.errors import InputError
from csirig.labelling.dsp.antenna_offsets import estimate_offsets, without_direct_path
from csirig.labelling.exchange.export import export_datasets

POSITIONS_MM = np.random.default_rng(0).uniform((-1400, 1200, 400), (1300, 4000, 400), (100, 3))


def estimate(csi, array, positions_mm=POSITIONS_MM):
    residues = without_direct_path(csi, positions_mm, antenna_positions_mm(array), frequencies_hz())
    return estimate_offsets(residues, positions_mm, CARRIER_HZ)


@pytest.mark.parametrize("array", ["ura", "distributed"])
def test_known_offsets_come_back_despite_an_echo_and_an_unsynchronised_user(array):
    rng, antennas_mm = np.random.default_rng(1), antenna_positions_mm(array)
    offsets = np.exp(rng.normal(0, 0.3, 64) + 2j * np.pi * rng.random(64))

    def wave(sources_mm):
        distance_mm = np.linalg.norm(sources_mm[:, None] - antennas_mm, axis=-1)[..., None]
        return np.exp(-2j * np.pi * distance_mm * frequencies_hz() / 299_792_458e3) / distance_mm

    channel = wave(POSITIONS_MM) + 0.5 * wave(POSITIONS_MM * (-1, 1, 1) + (7000, 0, 0))
    phases, delays = rng.uniform(-1, 1, (2, 100, 1, 1))
    csi = channel * offsets[:, None] * np.exp(2j * np.pi * (phases + 2 * delays * np.linspace(0, 1, 100)))
    csi[:, 5] = 0
    found = estimate(csi, array).offsets
    error = np.delete(found / offsets, 5)
    assert np.abs(error / error.mean() - 1).max() < 0.1 and found[5] == 1
    assert abs(np.angle(found[0])) < 1e-9 and abs(np.log(np.abs(found)).mean()) < 1e-9


def test_samples_that_cannot_support_an_estimate_are_refused():
    with pytest.raises(InputError, match="no line of sight"):
        estimate(twin_csi(POSITIONS_MM, room="lab-nlos"), "ura")
    close_mm = POSITIONS_MM[0] + (POSITIONS_MM - POSITIONS_MM[0]) / 50
    with pytest.raises(InputError, match="spread over 345 mm"):
        estimate(twin_csi(close_mm), "ura", close_mm)


def test_dichasus_offsets_undo_the_phases(tmp_path):
    write_twin_dataset(tmp_path / "lab", step_mm=300, area_mm=((0, 0), (1200, 1200)), tables=1, array=(2, 2))
    export_datasets([tmp_path / "lab"], tmp_path / "out", "dichasus", calibrated=True)
    turns = json.loads((tmp_path / "out/reftx-offsets-lab-000.json").read_text())["cpo"]
    phases_deg = [float(row["phase_deg"]) for row in read_csv(tmp_path / "out/calibration.csv")]
    assert np.allclose(np.degrees(turns), np.negative(phases_deg), atol=0.01) and np.ptp(turns) > 0.5
