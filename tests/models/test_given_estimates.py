import numpy as np
import pytest

from csirig.common.errors import InputError
from csirig.models.evaluation.score import Scores


@pytest.fixture
def no_pictures(monkeypatch):
    monkeypatch.setattr(Scores, "draw", lambda self, folder: [])


def saved(values, name="positions.npy"):
    np.save(name, values)
    return name


@pytest.mark.parametrize("shaped", [lambda mm: mm, lambda mm: mm[:, :2], lambda mm: mm.T.astype(">f4")])
def test_anyones_estimates_are_scored_beside_the_centre(run, lab, shaped, no_pictures):
    result = run("evaluate", saved(shaped(np.add(lab.positions_mm, [3, 4, 9]))), lab.path, "--json")
    assert (result["samples"], result["near_chance"]) == (625, False)
    assert result["estimates"]["mean_mm"] == pytest.approx(5, abs=1e-3)
    assert result["centre"]["mean_mm"] == pytest.approx(0.3826 * 250, rel=0.01)  # from the middle of a square


def test_a_split_gives_the_test_samples_and_the_amplitude_neighbour(run, lab, no_pictures):
    test = np.isin(lab.sample_id, lab.splits["random"].test)
    found_mm = lab.positions_mm + np.where(test, 2, 0)[:, None] * [1, 0, 0]
    for given_mm in (found_mm, found_mm[test]):
        result = run("evaluate", saved(given_mm), lab.path, "--split", "random", "--json")
        assert (result["samples"], result["estimates"]["mean_mm"]) == (62, pytest.approx(2))
        assert result["amplitude_neighbour"]["median_mm"] >= 10


def test_missing_estimates_are_counted_and_guesses_are_called_chance(run, lab):
    found_mm = np.random.default_rng(0).permutation(lab.positions_mm)
    found_mm[:25] = np.nan
    text = run("evaluate", saved(found_mm), lab.path)
    assert "25 samples have no finite estimate" in text and "near chance" in text


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda mm: mm[1:], "holds 624 positions, and .* has 625"),
        (lambda mm: mm[:, 0], r"shaped \(625,\)"),
        (lambda mm: mm + 0j, "give real numbers"),
        (lambda mm: mm / 1000, "seem to be in metres"),
        (lambda mm: mm * np.nan, "no finite position"),
        (lambda mm: mm.astype(object), "not an array of numbers"),
    ],
)
def test_estimates_that_cannot_be_scored_are_refused(run, lab, change, words):
    with pytest.raises(InputError, match=words):
        run("evaluate", saved(change(lab.positions_mm)), lab.path)
