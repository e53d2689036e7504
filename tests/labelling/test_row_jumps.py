"""Jumps of the CSI along a row, on radios whose audit sees little."""

import numpy as np
import pytest
from twin_data import TwinRadio

from csirig.labelling.dsp.features import Band
from csirig.labelling.dsp.row_jumps import RowJumps, straight_rows

WAVELENGTH_MM = 114.9
ROW_MM = np.c_[np.arange(30) * 5.0, np.full(30, 20)]


def doubts(places_mm, **keys):
    """Over 1 for each sample of ROW_MM that calls for a look, if it was taken at these places."""
    radio = TwinRadio(1, **keys)
    csi = np.array([radio.csi([mm], 3600 + 0.3 * index)[0] for index, mm in enumerate(places_mm)])
    jumps = RowJumps(Band(radio.frequencies_hz), radio.antennas_mm, WAVELENGTH_MM, 0.2)
    misses = jumps.misses(csi, ROW_MM)
    assert np.isnan(misses[[0, -1]]).all()
    return (misses / jumps.units(misses[1:-1]) / jumps.limits(2e-3)).max(1)[1:-1]


@pytest.mark.parametrize(
    "keys",
    [
        {"array": (1, 1), "room": "anechoic"},
        {"array": (2, 2), "synchronised": False},
        {"array": (2, 2), "synchronised": False, "room": "lab-nlos", "snr_db": 40},
    ],
    ids=str,
)
def test_one_sample_that_is_pulled_aside_stands_out_and_no_other(keys):
    pulled_mm = ROW_MM + (np.arange(30) == 12)[:, None] * [3, 0]
    assert doubts(ROW_MM, **keys).max() < 1
    found = doubts(pulled_mm, **keys)
    assert found.max() > 1 and abs(found.argmax() + 1 - 12) <= 1


def test_rows_end_at_turns_repeats_and_long_steps():
    there, back = ROW_MM[:6], np.add(ROW_MM[5::-1], [0, 5])
    places_mm = np.vstack([there, back, back[-1:], ROW_MM[10:30:3]])
    assert [row.tolist() for row in straight_rows(places_mm, WAVELENGTH_MM)] == [[*range(6)], [*range(6, 12)]]
    assert straight_rows(np.empty((0, 2)), WAVELENGTH_MM) == []
