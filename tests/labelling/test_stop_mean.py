"""The mean of a stop's captures shows the place of the first."""

import numpy as np
import pytest
from twin_data import TwinRadio

from csirig.labelling.dsp.features import Band
from csirig.labelling.dsp.stop_mean import StopAverager

RADIOS = {
    "one antenna": {"array": (1, 1)},
    "no echoes": {"array": (1, 1), "room": "anechoic"},
    "random phase": {"array": (2, 2), "synchronised": False},
    "one antenna, random phase": {"array": (1, 1), "synchronised": False},
    "large, no echoes": {"room": "anechoic", "synchronised": False},
}
CAPTURES = 16


def counts(name, stops, slipped=range(0)):
    """Of the captures in each stop's mean. At the last stop, those in `slipped` are 2.2 mm off."""
    radio, averager, found = TwinRadio(1, **RADIOS[name]), StopAverager(), []
    for stop in range(stops):
        off = np.isin(np.arange(CAPTURES), slipped) & (stop == stops - 1)
        places_mm = np.add((5 * stop, 20), np.outer(off, (2, -1)))
        csi = np.array([radio.csi([place_mm], 3600 + stop)[0] for place_mm in places_mm])
        found.append(averager.mean(csi, Band.even(csi.shape[-1]))[0])
    return np.array(found)


@pytest.mark.parametrize("name", RADIOS)
def test_noise_costs_next_to_no_captures(name):
    assert counts(name, 60).mean() > 0.98 * CAPTURES


@pytest.mark.parametrize("name", list(RADIOS)[:4])
@pytest.mark.parametrize("first_slipped", [4, 8, 12])
def test_the_mean_ends_where_the_carriage_slipped(name, first_slipped):
    assert abs(counts(name, 5, range(first_slipped, CAPTURES))[-1] - first_slipped) <= 1


@pytest.mark.parametrize("value", [0, 1, np.nan])
@pytest.mark.parametrize("captures", [1, 8])
def test_captures_without_noise_or_signal_are_all_kept(value, captures):
    count, mean = StopAverager().mean(np.full((captures, 2, 30), value, np.complex64), Band.even(30))
    assert count == captures and np.isfinite(mean.shapes()).all()


def test_a_notch_in_the_band_which_leaves_the_mean_delay_unsure_is_no_step():
    tones, rng, averager = np.linspace(-0.5, 0.5, 100), np.random.default_rng(0), StopAverager()
    notched = np.sin(2 * tones) + 0.05j
    found = []
    for _ in range(300):
        noise = rng.normal(0, 0.05, (32, 1, 100, 2)).view(complex)[..., 0]
        found.append(averager.mean((notched + noise).astype(np.complex64), Band.even(100))[0])
    assert np.count_nonzero(np.less(found, 32)) <= 3
