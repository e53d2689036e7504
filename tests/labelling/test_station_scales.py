"""A comparison of joined CSI does not depend on any station's scale."""

import numpy as np
import pytest

from csirig.labelling.dsp.features import Band
from csirig.labelling.dsp.fingerprint import Fingerprint, stencil_mm
from csirig.labelling.radio_traits import RadioTraits

CARRIER_HZ, HALVES = 2.45e9, (tuple(range(8)), tuple(range(8, 16)))
TONES_HZ = CARRIER_HZ + np.linspace(-20e6, 20e6, 52)
BAND = Band.of_radio(RadioTraits(TONES_HZ, HALVES, stations=HALVES))


def csi_at(places_mm, seed):
    """Echoes from all sides, with noise."""
    room, noise = np.random.default_rng(0), np.random.default_rng(seed)
    ways = np.exp(1j * room.uniform(0, 2 * np.pi, 30))[:, None].view(float)
    delays_s = room.uniform(0, 60e-9, 30) + np.reshape(places_mm, (-1, 2)) @ ways.T / 3e11
    gains = room.normal(size=(16, 60)).view(complex)
    csi = gains @ np.exp(-2j * np.pi * delays_s[..., None] * TONES_HZ)
    return (csi + 0.05 * noise.normal(size=(*csi.shape, 2)).view(complex)[..., 0]).astype(np.complex64)


def compared(csi, scale=1.0):
    scales, offsets_mm = np.repeat([1, scale], 8)[:, None], stencil_mm(CARRIER_HZ)
    return Fingerprint.fit(csi_at(offsets_mm, 1) * scales, offsets_mm, CARRIER_HZ, BAND).compare(csi * scales)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e3])
def test_a_change_that_one_station_sees_shows(scale):
    still = csi_at([0, 0], 2)[0]
    changed = np.concatenate([still[:8], csi_at([300, 0], 3)[0, 8:]])
    assert compared(still, scale).mismatch < 2
    assert compared(changed, scale).mismatch == pytest.approx(compared(changed).mismatch, rel=0.01)
    assert compared(changed, scale).mismatch > 20


def test_a_shift_is_measured_without_the_station_that_is_away():
    shifted = csi_at([1, 0], 2)[0] * np.repeat([0, 1], 8)[:, None]
    found = compared(shifted, 1e-3)
    assert np.linalg.norm(found.displacement_mm - [1, 0]) < 3 * found.sigma_mm < 1
