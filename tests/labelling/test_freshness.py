"""Whether two captures show the same channel, and whether a slot holds another user's, on measured CSI."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from real_samples import real_line, real_session

from csirig.labelling.checks.channel_distance import ChannelDistance
from csirig.labelling.checks.freshness import CLEARLY, PlaceMemory, repeated_users
from csirig.labelling.checks.leaks import LeakCheck
from csirig.labelling.dsp.features import Band

BAND = Band.even(100)


@pytest.fixture(scope="module")
def at_rest(reference_data):
    """(captures, 4 users, 16, 100), half a second apart."""
    return real_session(reference_data).swapaxes(0, 1)[20:]


def noise(shape, rms, rng):
    return (rms / 2**0.5 * (rng.normal(size=(*shape, 2)) @ [1, 1j])).astype(np.complex64)


def scrambled(csi, rng):
    """With a new gain, phase and timing for each user."""
    gain, turn, taps = rng.uniform(-1, 1, (3, len(csi), 1, 1))
    return csi * np.exp(0.3 * gain + 2j * np.pi * (turn + taps * np.linspace(-0.5, 0.5, 100))).astype("c8")


@pytest.mark.parametrize("scrambles", [False, True])
def test_measured_captures_are_alike_at_rest_and_unlike_5_mm_apart(at_rest, reference_data, scrambles):
    rng, distance = np.random.default_rng(0), ChannelDistance(BAND)

    def signatures(captures):
        return [distance.signature(scrambled(csi, rng) if scrambles else csi) for csi in captures]

    still = signatures(at_rest)
    distance.learn(still[:16])
    apart = np.array(list(map(distance.between, still[16:], still[17:])))
    assert np.mean(apart <= 1) > 0.98 and apart.max() < CLEARLY
    row = signatures(real_line(reference_data, "ULA")[:, None, :16].repeat(4, 1))
    assert np.min(list(map(distance.between, row, row[1:]))) > CLEARLY


def test_a_measured_frame_from_an_earlier_place_is_traced_to_it(at_rest, reference_data):
    distance = ChannelDistance(BAND)
    distance.learn([distance.signature(csi[:1]) for csi in at_rest[:16]])
    memory, row = PlaceMemory(distance), real_line(reference_data, "ULA")[:, None, :16]
    for step in range(5):
        memory.remember(np.array([[0, 5.0 * step]]), distance.signature(row[step]))
    found = [memory.matches(np.array([[0, 25.0]]), distance.signature(row[n]), 0.5, 7)[0] for n in (5, 4, 1)]
    assert np.array(found).tolist() == [[0, 0], [5, 0], [0, 20]]


def test_a_frozen_estimate_repeats_a_phase_that_the_radio_would_scramble(at_rest):
    rng = np.random.default_rng(0)
    captures = [scrambled(csi[:, :1], rng) for csi in at_rest[:50]]
    rms = 0.05 * np.abs(captures[0]).mean()
    assert np.mean([repeated_users(BAND, *pair) for pair in pairwise(captures)]) < 0.02
    copies = [captures[0] + noise(captures[0].shape, rms, rng) for _ in range(50)]
    assert np.all([repeated_users(BAND, *pair) for pair in pairwise(copies)])


@pytest.mark.parametrize(("antennas", "own_level"), [(1, 1), (4, 1), (16, 1), (16, 0.1)])
def test_a_leak_is_found_among_measured_users_and_nothing_else_is(at_rest, antennas, own_level):
    rng, check = np.random.default_rng(0), LeakCheck(BAND, np.arange(4))
    captures = at_rest[:40, :, :antennas] / np.abs(at_rest[0, :, :antennas]).mean((1, 2), keepdims=True)
    captures[:, 2] *= own_level
    assert not any(check.leaked(csi) for csi in captures)
    leaky = captures[-1].copy()
    leaky[2] = 0.1 * leaky[0] + noise(leaky[2].shape, 0.03, rng)
    assert check.leaked(leaky) == [2]


@given(
    st.integers(1, 17),
    st.integers(1, 30),
    st.lists(st.sampled_from([0, 1, 0.01, 1e-30, 1e30, np.inf, np.nan]), min_size=2, max_size=5),
)
def test_any_values_get_an_answer(antennas, subcarriers, levels):
    band, rng = Band.even(subcarriers), np.random.default_rng(0)
    distance, leaks = ChannelDistance(band), LeakCheck(band, np.arange(2))
    usual = [1 + noise((2, antennas, subcarriers), 0.1, rng) for _ in range(5)]
    distance.learn([distance.signature(csi) for csi in usual])
    for level, csi in zip(levels, usual, strict=False):
        with np.errstate(invalid="ignore"):
            odd = csi * np.array([level, 1], np.float32)[:, None, None]
        assert distance.between(distance.signature(csi), distance.signature(odd))[1] <= 1
        assert repeated_users(band, csi, odd).shape == (2,)
        assert 1 not in leaks.leaked(odd) or level > 1
