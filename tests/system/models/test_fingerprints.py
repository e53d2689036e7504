"""The default model on radios and floors that are not the twin's dense grid."""

import numpy as np
import pytest
from model_fixtures import dataset_of

from csirig.common.errors import InputError
from csirig.models.core.options import Options
from csirig.models.evaluation.score import evaluate
from csirig.models.model import load_model
from csirig.models.training.train import train_to_file

BAND_HZ = 5.5e9 + 312.5e3 * np.r_[-28:0:2, -1, 1:28:2, 28]  # uneven, as Wi-Fi's
EACH = ((0,), (1,), (2,))


def links(xy_mm, seed, room=0, band_hz=BAND_HZ, antennas=3):
    """Plane waves from all sides. Each link has its own gain step, phase and delay in every sample."""
    rng, noise = np.random.default_rng(room), np.random.default_rng([seed, 1])
    bearings, delays_s = (
        np.exp(2j * np.pi * rng.random((antennas, 30))),
        rng.exponential(60e-9, (antennas, 30)),
    )
    phases = 2 * np.pi * ((xy_mm @ [1, -1j])[:, None, None] * bearings).real / 54 + rng.uniform(0, 7, 30)
    offsets_hz = band_hz - band_hz.mean()
    csi = np.einsum(
        "sap,apk->sak", np.exp(1j * phases), np.exp(-2j * np.pi * delays_s[..., None] * offsets_hz)
    )
    csi += noise.normal(0, 0.2, (*csi.shape, 2)) @ [1, 1j]
    gain, turn, delay = noise.uniform(-1, 1, (3, len(csi), antennas, 1))
    return csi * np.exp(0.4 * gain + 2j * np.pi * (turn + 50e-9 * delay * offsets_hz))


def laps_mm(count, seed=0):
    turn = (np.arange(count) + np.random.default_rng(seed).random()) / 57.3
    return 230 * np.column_stack([np.cos(turn), np.sin(turn)])


def driven(folder, count, seed, change=lambda csi: csi, **radio):
    xy_mm = laps_mm(count, seed)
    radio = {"clock_groups": EACH, "time_ns": np.arange(count) * 10**7, **radio}
    return dataset_of(folder, change(links(xy_mm, seed)), xy_mm, BAND_HZ, **radio)


def trained(data, parent=None, **options):
    train_to_file([data], path := data.path.with_suffix(".model"), Options(**options), parent)
    return load_model(path)


def errors_mm(model, csi, xy_mm):
    return np.linalg.norm(model.predict(csi) - xy_mm, axis=1)


@pytest.fixture(scope="module")
def path_model(tmp_path_factory):
    return trained(driven(tmp_path_factory.mktemp("path") / "laps", 1300, 0))


def test_links_with_their_own_clocks_are_placed_far_better_than_by_amplitudes(path_model, tmp_path):
    gains = 10 ** np.random.default_rng(0).uniform(-0.4, 0.4, (300, 3, 1))  # a gain control of 16 dB
    result = evaluate(path_model, driven(tmp_path / "later", 300, 1, lambda csi: csi * gains)).summary()
    assert (path_model.card.method, path_model.card.held_out) == ("fingerprints", "stretches of time")
    assert result["network"]["mean_mm"] < 3 < result["amplitude_neighbour"]["mean_mm"] / 3
    assert result["trusted_share"] > 0.9 and result["trusted_within_tolerance"] == 1


def test_one_spoilt_or_lost_link_does_not_move_the_estimate(path_model):
    xy_mm = laps_mm(200, 2)
    csi = links(xy_mm, 2)
    csi[:100, 0], csi[100:, 1] = links(xy_mm[:100], 2, room=1)[:, 0], 0
    assert np.mean(errors_mm(path_model, csi, xy_mm) < 10) > 0.97


def test_another_room_unmeasured_ground_and_broken_samples_are_not_trusted(path_model):
    xy_mm = laps_mm(200, 3)
    assert path_model.estimate(links(xy_mm, 3, room=1)).trusted.mean() < 0.02
    assert path_model.estimate(links(1.5 * xy_mm, 3)).trusted.mean() < 0.02
    csi = links(xy_mm[:3], 3)
    csi[0], csi[1, 1, 1] = 0, np.inf
    estimates = path_model.estimate(csi)
    assert np.isnan(estimates.xy_mm[:, 0]).tolist() == [True, True, False]
    assert estimates.confidence[:2].tolist() == [0, 0]


def test_amplitudes_alone_are_enough_but_not_for_a_model_of_phases(path_model, tmp_path):
    data = driven(tmp_path / "amplitudes", 1100, 0, np.abs, has_phase=False)
    validation = trained(data).card.validation
    assert validation.model_mm < validation.amplitude_neighbour_mm / 2
    with pytest.raises(InputError, match="not for amplitudes alone"):
        evaluate(path_model, data)


def test_one_tone_on_many_clocks_is_never_worse_than_the_amplitude_neighbour(tmp_path):
    xy_mm, tone_hz = laps_mm(1100), BAND_HZ[:1]
    csi, each = links(xy_mm, 0, band_hz=tone_hz, antennas=16), tuple((index,) for index in range(16))
    data = dataset_of(tmp_path / "tone", csi, xy_mm, tone_hz, clock_groups=each, time_ns=np.arange(1100))
    validation = trained(data).card.validation
    assert validation.model_mm <= validation.amplitude_neighbour_mm < validation.centre_mm / 4


def test_a_model_near_chance_says_so_and_trusts_nothing(run, tmp_path):
    """Places far apart say nothing of each other. It still knows each of them again."""
    xy_mm = np.column_stack(np.divmod(np.arange(34).repeat(20), 6)) * 500.0
    data = dataset_of(tmp_path / "places", links(xy_mm, 0), xy_mm, BAND_HZ, clock_groups=EACH)
    text, model = run("train", data.path, "--out", "m"), load_model("m")
    assert "near chance" in text and "trusts none" in text
    assert model.card.validation.model_mm < 1.05 * model.card.validation.centre_mm
    assert model.tolerance_mm <= model.card.validation.centre_mm / 4
    assert not model.estimate_dataset(data).trusted.any()
    assert "near chance" in run("evaluate", "m", data.path)
    assert np.median(errors_mm(model, links(xy_mm, 1), xy_mm)) < 1


def test_new_gains_are_learned_from_twenty_samples(path_model, tmp_path):
    xy_mm, gains = laps_mm(360, 4), np.array([[5], [0.1j], [1]])
    csi = links(xy_mm, 4) * gains
    few = dataset_of(tmp_path / "few", csi[::18], xy_mm[::18], BAND_HZ, clock_groups=EACH)
    carried = trained(few, path_model.path)
    assert errors_mm(carried, csi, xy_mm).mean() < 2 * errors_mm(path_model, csi / gains, xy_mm).mean()
    assert carried.estimate(csi).trusted.mean() > 0.9


def test_a_small_new_dataset_adds_to_the_ground_that_is_known(path_model, tmp_path):
    xy_mm = np.vstack([laps_mm(200, 5), np.tile(laps_mm(60, 5) + 2000, (2, 1))])
    data = dataset_of(tmp_path / "more", links(xy_mm, 5), xy_mm, BAND_HZ, clock_groups=EACH)
    everywhere_mm = np.vstack([laps_mm(360, 6), xy_mm[200:]])
    assert (
        np.mean(errors_mm(trained(data, path_model.path), links(everywhere_mm, 6), everywhere_mm) < 10) > 0.97
    )


@pytest.mark.parametrize(
    ("xy_mm", "scale", "words"),
    [(np.zeros((60, 2)), 1, "fewer than 3 places"), (laps_mm(60), 0, "most samples are empty")],
)
def test_samples_that_teach_nothing_are_refused(tmp_path, xy_mm, scale, words):
    with pytest.raises(InputError, match=words):
        trained(dataset_of(tmp_path / "data", scale * links(xy_mm, 0), xy_mm, BAND_HZ))
