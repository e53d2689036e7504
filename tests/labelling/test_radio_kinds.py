"""Features and differences ignore what each kind of radio adds, and keep what a move does."""

import numpy as np
import pytest

from csirig.labelling.dsp.features import Band
from csirig.labelling.dsp.local_fit import fit_positions, wavelength_mm
from csirig.labelling.radio_traits import RadioTraits

CARRIER_HZ = 2.61e9
EVEN = np.linspace(-10e6, 10e6, 52)
WIFI = np.r_[-28:-1:2, -1, 1:28:2, 28] * 312.5e3
RAGGED = np.sort(np.random.default_rng(0).uniform(-10e6, 10e6, 40))
ONE = (tuple(range(16)),)
INTERLEAVED = (tuple(range(0, 16, 2)), tuple(range(1, 10, 2)), (11, 13, 15))
EACH = tuple((antenna,) for antenna in range(16))
RADIOS = {
    "one clock": (EVEN, ONE, True),
    "three clocks": (EVEN, INTERLEAVED, True),
    "a clock each, Wi-Fi tones": (WIFI, EACH, True),
    "ragged tones": (RAGGED, INTERLEAVED, True),
    "amplitudes": (WIFI, ONE, False),
    "one tone": (np.zeros(1), ONE, True),
    "one tone, three clocks": (np.zeros(1), INTERLEAVED, True),
    "one tone, a clock each": (np.zeros(1), EACH, True),
}
every_radio = pytest.mark.parametrize("kind", RADIOS)


def radio_of(kind):
    tones_hz, groups, has_phase = RADIOS[kind]
    return RadioTraits(CARRIER_HZ + tones_hz, groups, has_phase)


def measure(radio, places_mm, noise=0.003):
    """Thirty echoes, with a new phase and timing for each group in each sample."""
    room, rng = np.random.default_rng(1), np.random.default_rng(2)
    tones_hz = radio.frequencies_hz - CARRIER_HZ
    angles, delays_s = room.uniform(0, 2 * np.pi, 30), room.exponential(25e-9, 30)
    gains = np.exp(2j * np.pi * room.random((30, 16))) / np.sqrt(30)
    along_mm = np.asarray(places_mm) @ [np.cos(angles), np.sin(angles)]
    turns = np.exp(2j * np.pi * along_mm / wavelength_mm(CARRIER_HZ))
    csi = np.einsum("se,ea,ef->saf", turns, gains, np.exp(-2j * np.pi * np.outer(delays_s, tones_hz)))
    for group in radio.clock_groups:
        phase, late_s = rng.random((len(csi), 1, 1)), rng.normal(0, 50e-9, (len(csi), 1, 1))
        csi[:, group] *= np.exp(2j * np.pi * (phase - late_s * tones_hz))
    csi += noise * (rng.normal(size=(*csi.shape, 2)) @ [1, 1j]) / np.sqrt(2)
    return (csi if radio.has_phase else np.abs(csi)).astype(np.complex64)


@every_radio
@pytest.mark.parametrize("steady_gains", [False, True])
def test_a_sample_is_placed_among_its_neighbours(kind, steady_gains):
    radio = radio_of(kind)
    around_mm = np.array([(x, y) for x in (-3, 0, 3) for y in (-3, 0, 3) if x or y], float)
    band = Band.of_radio(radio, steady_gains=steady_gains)
    found = band.features(measure(radio, [(1, -0.5), *around_mm]))
    fit = fit_positions(found[:1], found[1:], np.arange(8)[None], around_mm[None], band, CARRIER_HZ)
    assert fit.displacement_mm[0] == pytest.approx((1, -0.5), abs=0.15)
    assert fit.sigma_mm[0] < 0.2


@every_radio
def test_aligned_captures_of_one_place_differ_by_their_noise(kind):
    radio = radio_of(kind)
    csi = measure(radio, np.zeros((6, 2)))
    aligned = Band.of_radio(radio).aligned(csi, csi[0])
    assert np.mean(np.abs(aligned - aligned[0]) ** 2) < 3 * 0.003**2


@pytest.mark.parametrize("kind", list(RADIOS)[:4])
def test_the_noise_is_measured_whatever_the_clocks_and_gaps(kind):
    radio = radio_of(kind)
    noise = Band.of_radio(radio).features(measure(radio, np.zeros((20, 2)), noise=0.01)).noise
    assert noise.mean() == pytest.approx(1e-4, rel=0.25)
