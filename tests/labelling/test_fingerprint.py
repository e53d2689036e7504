import numpy as np
import pytest
from real_samples import real_line, real_session
from twin_data import CARRIER_HZ, TwinRadio, frequencies_hz, twin_csi

from csirig.labelling.dsp.features import Band
from csirig.labelling.dsp.fingerprint import (
    CAPTURES,
    CHANGED,
    Fingerprint,
    Slip,
    antenna_corrections,
    average,
    channel_change,
    stencil_mm,
)
from csirig.labelling.dsp.local_fit import fit_positions
from csirig.labelling.dsp.room_drift import RoomDrift

STENCIL_MM = stencil_mm(CARRIER_HZ)
SITES_MM = np.random.default_rng(0).uniform(50, 1200, (16, 2))


def visit(radio, place_mm, time_s, **scene):
    frames = np.stack([radio.csi(np.tile(place_mm, (4, 1)), time_s, **scene) for _ in range(CAPTURES)], 1)
    return np.array([average(of_table) for of_table in frames])


@pytest.fixture(scope="module")
def surveyed():
    """Gives comparisons of the four tables at a site, after a survey, a second pass and a radio restart."""
    radio, drift, prints = TwinRadio(4, synchronised=False), RoomDrift(), []
    for site, place_mm in enumerate(SITES_MM):
        csi = np.stack([visit(radio, place_mm + offset_mm, 600 + 5 * site) for offset_mm in STENCIL_MM], 1)
        prints.append([Fingerprint.fit(of_table, STENCIL_MM, CARRIER_HZ) for of_table in csi])

    def look(site, time_s, shift_mm=(0, 0), drift=drift, **scene):
        csi = visit(radio, SITES_MM[site] + shift_mm, time_s, **scene)
        return [known.compare(now, drift) for known, now in zip(prints[site], csi, strict=True)]

    for found in [found for site in range(16) for found in look(site, 750 + 4 * site)]:
        drift.learn(found.change)
    radio.receiver.boot(1, time_s=1000)
    return look, drift, radio


def decide(look, time_s, shift_mm):
    """Each table's verdict, after as many sites as it takes."""
    visits, verdicts = [], ["unsure"] * 4
    while "unsure" in verdicts:
        visits.append(look((int(time_s) + len(visits)) % 16, time_s, shift_mm))
        for table in (table for table in range(4) if verdicts[table] == "unsure"):
            verdicts[table] = Slip.of([found[table] for found in visits]).verdict()
        assert len(visits) <= 8
    return verdicts


def test_a_night_of_drift_is_no_slip_and_sigma_is_honest(surveyed):
    found = [found for site in range(16) for found in surveyed[0](site, 2000 * (site + 1))]
    errors_mm = np.array([each.displacement_mm for each in found])
    assert errors_mm.std() < 0.09
    assert 0.5 < (errors_mm.T / [each.sigma_mm for each in found]).std() < 1.1
    assert max(each.mismatch for each in found) < CHANGED / 2
    assert "slipped" not in [Slip.of([each]).verdict() for each in found]


def test_without_the_learned_drift_the_error_is_larger_and_sigma_says_so(surveyed):
    found = [found for site in range(6) for found in surveyed[0](site, 3000 * (site + 1), drift=None)]
    assert np.median([each.sigma_mm for each in found]) > 0.18
    assert all(
        np.hypot(*each.displacement_mm) < 5 * each.sigma_mm and each.mismatch < CHANGED for each in found
    )


@pytest.mark.parametrize("eighth", range(8))
def test_half_a_millimetre_is_caught_in_any_direction(surveyed, eighth):
    shift_mm = 0.5 * np.array([np.cos(eighth * np.pi / 4), np.sin(eighth * np.pi / 4)])
    assert decide(surveyed[0], 3001 * (eighth + 1), shift_mm) == ["slipped"] * 4


@pytest.mark.parametrize("shift_mm", [(5, 0), (0, -5), (-20, 10), (57, 0), (0, 115), (-400, 300)])
def test_a_far_slip_never_looks_in_place(surveyed, shift_mm):
    for found in surveyed[0](0, 5000, shift_mm):
        assert found.mismatch > CHANGED or Slip.of([found]).verdict() == "slipped"


def test_a_person_among_the_tables_is_a_changed_room(surveyed):
    assert all(found.mismatch > CHANGED for found in surveyed[0](1, 5000, person_mm=(0, 1500)))


def test_the_learned_drift_can_be_stored(surveyed):
    band, drift = Band.even(100), surveyed[1]
    assert np.array_equal(RoomDrift(drift.changes).patterns(band), drift.patterns(band))


def test_corrections_undo_new_antenna_gains():
    rng = np.random.default_rng(0)
    gains = np.exp(rng.normal(0, 0.2, 64) + 1j * rng.uniform(0, 7, 64))
    found = []
    for place_mm in [(-800, 1500), (600, 2000), (0, 3000)]:
        csi = twin_csi(np.add(place_mm, [*STENCIL_MM, (0, 0)]), start_s=900, synchronised=False)
        found.append(Fingerprint.fit(csi[:-1], STENCIL_MM, CARRIER_HZ).compare(csi[-1] * gains[:, None]))
    left = antenna_corrections(found) * gains
    assert np.abs(left / left.mean() - 1).max() < 0.05
    assert abs(left.mean()) == pytest.approx(1, abs=0.02)


def test_channel_change_is_blind_to_the_radio_but_not_to_a_move():
    here, there = twin_csi([(0, 2000), (10, 2000)])
    (restarted,) = twin_csi([(0, 2000)], boot=1, synchronised=False)
    assert channel_change(here, restarted) < 1e-4
    assert channel_change(here, there) > 3e-3


def test_subcarriers_may_have_a_gap():
    kept = np.r_[0:45, 55:100]
    csi = twin_csi(np.add((0, 2000), [*STENCIL_MM, (1, -1)]), start_s=900, synchronised=False)[..., kept]
    found = Fingerprint.fit(csi[:-1], STENCIL_MM, CARRIER_HZ, Band(frequencies_hz()[kept])).compare(csi[-1])
    assert found.displacement_mm == pytest.approx((1, -1), abs=0.3)
    assert found.mismatch < 1


@pytest.mark.parametrize("noise", [0, 0.02])
@pytest.mark.parametrize("subcarriers", [32, 100])
def test_a_channel_with_no_echoes_says_nothing(subcarriers, noise):
    places_mm = np.add((0, 2000), [*STENCIL_MM, (0, 0)])
    distances_mm = np.hypot(places_mm[:, :1] - 70 * np.arange(8), places_mm[:, 1:])
    csi = np.exp(-2j * np.pi * distances_mm[..., None] * frequencies_hz(subcarriers) / 2.998e11)
    csi += noise * np.random.default_rng(0).normal(size=(*csi.shape, 2)).view(complex)[..., 0]
    found = Fingerprint.fit(csi[:-1], STENCIL_MM, CARRIER_HZ).compare(csi[-1])
    assert (found.sigma_mm, *found.displacement_mm) == (np.inf, 0, 0)
    assert found.mismatch < CHANGED
    assert Slip.of([found]).verdict() == "unsure"


def test_one_tone_places_a_user_only_if_values_are_left_to_judge_the_error_by():
    csi = twin_csi(np.add((0, 2000), [*STENCIL_MM, (1, -1)]), start_s=900, subcarriers=1, snr_db=40)
    many, two = (Fingerprint.fit(c[:-1], STENCIL_MM, CARRIER_HZ).compare(c[-1]) for c in (csi, csi[:, :2]))
    assert np.hypot(*(many.displacement_mm - (1, -1))) < 3 * many.sigma_mm < 1.5
    assert two.sigma_mm == np.inf


def test_the_local_fit_places_samples_among_irregular_neighbours():
    rng, band = np.random.default_rng(0), Band.even(100)
    grid_mm = np.mgrid[0:45:5, 2000:2045:5].reshape(2, -1).T[rng.random(81) > 0.15]
    true_mm = rng.uniform((12, 2012), (28, 2028), (30, 2))
    known, query = (band.features(twin_csi(at, start_s=900, interval_s=0)) for at in (grid_mm, true_mm))
    guess_mm = true_mm + rng.normal(0, 2, true_mm.shape)
    nearest = np.linalg.norm(grid_mm - guess_mm[:, None], axis=2).argsort()[:, :12]
    nearest[::2, -3:] = -1
    fit = fit_positions(query, known, nearest, grid_mm[nearest] - guess_mm[:, None], band, CARRIER_HZ)
    assert np.linalg.norm(guess_mm + fit.displacement_mm - true_mm, axis=1).mean() < 0.15


def test_real_samples_are_placed_between_their_neighbours(reference_data):
    csi = real_line(reference_data, "ULA")
    for n in range(1, 9):
        found = Fingerprint.fit(csi[[n - 1, n + 1, n + 2]], [[0], [10], [15]], CARRIER_HZ).compare(csi[n])
        assert found.displacement_mm == pytest.approx([5], abs=0.7)


@pytest.mark.parametrize("user", range(4))
def test_real_drift_is_no_slip(reference_data, user):
    """The session has no stencil, so it borrows slopes from two places on the real row."""
    csi, line = real_session(reference_data)[user, 24:], real_line(reference_data, "ULA")[:, ::4]
    centre = average(csi[:CAPTURES])
    survey = np.stack([centre, *(centre + line[n + 1] - line[n] for n in (0, 9))])
    known, drift = Fingerprint.fit(survey, [(0, 0), (5, 0), (0, 5)], CARRIER_HZ), RoomDrift()
    for frames in csi[CAPTURES:].reshape(-1, CAPTURES, 16, 100):
        found = known.compare(average(frames), drift)
        assert Slip.of([found]).verdict() != "slipped"
        assert found.mismatch < CHANGED
        drift.learn(found.change)


def test_a_slip_just_under_the_limit_is_not_in_place():
    assert Slip(np.array([0.3, 0]), 0.01).is_within(0.5)
    assert not Slip(np.array([0.46, 0]), 0.01).is_within(0.5)  # backlash would take it past
    assert not Slip(np.zeros(2), 0.2).is_within(0.5)
