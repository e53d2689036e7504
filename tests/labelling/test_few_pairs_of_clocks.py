import numpy as np
import pytest

from csirig.labelling.exchange.clock_groups import find_clock_groups
from csirig.labelling.records import blank_labels


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("sizes", [[40], [20, 20], [39, 1], [1] * 40])
def test_twelve_noisy_pairs_of_one_tone_tell_one_clock_from_several(sizes, seed):
    rng, labels = np.random.default_rng(seed), blank_labels(24)
    labels["position_mm"] = np.arange(12).repeat(2)[:, None] * [500, 0, 0]
    csi = (rng.normal(size=(12, 40, 2)) @ [1, 1j]).repeat(2, axis=0)
    csi += rng.normal(0, 0.15, (24, 40, 2)) @ [1, 1j]
    csi *= np.exp(2j * np.pi * rng.random((24, len(sizes)))).repeat(sizes, axis=1)
    found = find_clock_groups(lambda rows: csi[rows, :, None], labels, (40, 1), 326)
    assert (len(found.groups) == 1) == (len(sizes) == 1)
