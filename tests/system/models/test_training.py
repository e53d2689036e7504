import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
from model_fixtures import dataset_of
from threadpoolctl import threadpool_info, threadpool_limits
from twin_data import ORIGINS_MM, twin_csi

from csirig.common.errors import InputError
from csirig.models.core.options import Options
from csirig.models.evaluation.score import evaluate
from csirig.models.map_cnn import trainer
from csirig.models.model import Model, load_model
from csirig.models.training.train import train, train_to_file

PLACES_MM = ORIGINS_MM[0, :2] + np.random.default_rng(0).uniform(0, 240, (100, 2))


def errors_mm(model, csi, true_mm=PLACES_MM):
    return np.linalg.norm(model.predict(csi) - true_mm[:, :2], axis=1)


def trained(datasets, options, **more):
    return Model(train(datasets, options, **more), "trained")


def test_it_places_samples_off_the_grid_after_hours_of_drift(model):
    estimates = model.estimate(twin_csi(PLACES_MM, start_s=20_000))
    assert np.linalg.norm(estimates.xy_mm - PLACES_MM, axis=1).mean() < 3
    assert estimates.trusted.all()


def test_gain_phase_and_timing_change_nothing(model, lab):
    csi = lab.csi[:20]
    unsynchronised = csi * 40 * np.exp(1j * np.outer(np.arange(20), 1 + 0.02 * np.arange(100)))[:, None]
    assert np.abs(model.predict(unsynchronised) - model.predict(csi)).max() < 0.01


def test_it_does_not_trust_a_restarted_radio_or_a_broken_sample(model, lab):
    assert model.estimate(twin_csi(PLACES_MM, boot=5)).trusted.mean() < 0.05
    csi = lab.csi[:3]
    csi[0], csi[1, 5, 5] = 0, np.nan
    estimates = model.estimate(csi)
    assert np.isnan(estimates.xy_mm).all(axis=1).tolist() == [True, True, False]
    assert estimates.trusted.tolist() == [False, False, True]


def test_a_robust_model_places_users_behind_blocked_antennas(model, lab):
    csi = twin_csi(PLACES_MM, person_mm=(-500, 500))
    csi[:, :24] *= 0.1
    robust = trained([lab], Options(robust=True, brief=True))
    assert errors_mm(robust, csi).mean() < 0.7 * errors_mm(model, csi).mean()


def test_held_out_tiles_are_filled_in(lab):
    errors = evaluate(trained([lab], Options(tile_mm=80, brief=True)), lab).errors_mm
    assert errors["network"].mean() < errors["nearest_neighbour"].mean() / 2


def test_a_sample_in_a_hole_is_fitted_to_the_interpolated_channel(small_room):
    room, middle_mm = small_room("holed", area_mm=((0, 0), (300, 300))), ORIGINS_MM[0, :2] + 150
    apart_mm = np.abs(room.positions_mm[:, :2] - middle_mm).max(axis=1)
    model, inside = trained([room.subset(apart_mm > 55)], Options(epochs=20)), room.subset(apart_mm < 45)
    fitted_mm = errors_mm(model, inside.csi[:], inside.positions_mm).mean()
    model.network.holes = None
    assert fitted_mm < min(2.2, errors_mm(model, inside.csi[:], inside.positions_mm).mean() / 1.5)


def test_on_rows_far_apart_every_sample_is_fitted_to_the_interpolated_channel(small_room):
    room = small_room("rows", step_mm=5, area_mm=((0, 0), (270, 270)))
    on_a_row = np.round(room.positions_mm[:, 1] - ORIGINS_MM[0, 1]) % 45 == 0
    model = trained([room.subset(on_a_row)], Options(epochs=20))
    csi = twin_csi(PLACES_MM)
    fitted_mm = model.predict(csi)
    model.network.holes = None
    assert (model.predict(csi) != fitted_mm).any(axis=1).all()
    assert np.linalg.norm(fitted_mm - PLACES_MM, axis=1).mean() < min(2, errors_mm(model, csi).mean() / 1.5)


def test_interpolation_gets_no_blas_threads_that_would_spin(lab, monkeypatch):
    threads, interpolate = set(), trainer.interpolate

    def watched(*arguments, **options):
        threads.update(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
        return interpolate(*arguments, **options)

    monkeypatch.setattr(trainer, "interpolate", watched)
    with threadpool_limits(2, "blas"):
        trained([lab], Options(epochs=1, brief=True))
    assert threads == {1}


def test_two_rooms_and_a_subset_of_the_array_train_together(lab, boardroom):
    both = trained([lab, boardroom], Options(antennas="0-63:2", subcarriers="0-99:3", brief=True))
    assert errors_mm(both, twin_csi(PLACES_MM)).mean() < 5
    assert errors_mm(both, twin_csi(PLACES_MM, room="boardroom", boot=1)).mean() < 5


def test_samples_too_sparse_to_interpolate_still_beat_their_spacing(small_room):
    sparse = small_room("sparse", step_mm=100, area_mm=((0, 0), (1000, 1000)))
    places_mm = ORIGINS_MM[0, :2] + np.random.default_rng(0).uniform(0, 1000, (100, 2))
    assert np.median(errors_mm(trained([sparse], Options(epochs=200)), twin_csi(places_mm), places_mm)) < 50


def test_transfer_keeps_the_ground_that_only_the_first_model_knew(model, lab):
    corner = lab.select(area_mm=[ORIGINS_MM[0, :2], ORIGINS_MM[0, :2] + 80])
    tuned = trained([corner], Options(epochs=2, seed=1), parent=model.saved)
    assert np.median(errors_mm(tuned, twin_csi(PLACES_MM))) < 6
    assert np.isin(model.saved.arrays["seen"], tuned.saved.arrays["seen"]).all()


def test_transfer_to_another_room_is_better_than_a_new_start(model, boardroom):
    errors = [
        train([boardroom], Options(epochs=1), parent=p).card.validation_error_mm for p in (model.saved, None)
    ]
    assert errors[0] < 0.75 * errors[1]


def test_an_interrupted_training_ends_as_a_whole_one_does(lab, tmp_path):
    def interrupt(task, done, total, note=""):
        if task == "Training" and done > 0.4:
            raise KeyboardInterrupt

    out, options, notes = tmp_path / "lab.model", Options(epochs=2), []
    with pytest.raises(KeyboardInterrupt):
        train_to_file([lab], out, options, progress=interrupt)
    with pytest.raises(InputError, match="unfinished training that differs in its seed"):
        train_to_file([lab], out, Options(epochs=2, seed=1))
    resumed = train_to_file([lab], out, options, progress=lambda *shown: notes.extend(shown[3:]))
    assert notes[0].startswith("resumed at step")
    assert list(tmp_path.iterdir()) == [out]
    for name, values in train([lab], options).arrays.items():
        assert np.allclose(resumed.arrays[name], values, atol=1e-4), name


def test_patience_ends_a_training_with_its_best_weights():
    from csirig.models.core.backend import keras
    from csirig.models.core.protocols import Schedule
    from csirig.models.core.sample_pool import quietly
    from csirig.models.training.loop import TrainingLoop

    class Overshooting:
        """Its one weight rises by 1 an epoch, and is best at 3."""

        size, schedule = 1, Schedule(batch=1, epochs=150, rate=1.0, anneals=False, patience=20)

        def __init__(self):
            self.model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, None, False, "zeros")])

        def batch(self, indices, rng):
            return (np.ones((1, 1), np.float32),)

        def losses(self, ones):
            return -self.model(ones)

        def validation_error_mm(self):
            return abs(self.model.get_weights()[0].item() - 3)

    trainer = Overshooting()
    assert TrainingLoop(trainer, 0, None, None).run(quietly).step == 23
    assert trainer.validation_error_mm() < 0.01


@pytest.mark.parametrize(
    ("choose", "options", "words"),
    [
        (lambda lab: [lab.subset(slice(49))], Options(), "49 samples, and training needs at least 50"),
        (lambda lab: [lab, lab], Options(), "given twice"),
        (lambda lab: [lab], Options(kind="paper", robust=True), "--robust is for the default"),
    ],
)
def test_what_cannot_be_trained_is_refused(lab, choose, options, words):
    with pytest.raises(InputError, match=words):
        train(choose(lab), options)


def test_training_replaces_no_file_that_is_not_a_model(lab, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("a night's notes")
    with pytest.raises(InputError, match="give --out a new name"):
        train_to_file([lab], notes, Options())


def test_two_workers_train_as_one_does_and_say_nothing_else(lab, model, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]}
    with ExitStack() as stack:
        workers = []
        for index in range(2):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            command = [
                sys.executable,
                "-m",
                "csirig.cli",
                "train",
                lab.path,
                "--epochs",
                "3",
                "--out",
                f"{index}",
            ]
            options = {"cwd": tmp_path, "env": os.environ | {"TF_CONFIG": config}, "text": True}
            workers.append(stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, **options)))
            stack.callback(workers[-1].kill)
        for worker in workers:
            noise = [
                line
                for line in worker.communicate()[1].splitlines()
                if not line.startswith(("Training", "Read"))
            ]
            assert (worker.returncode, noise) == (0, [])
    alone = trained([lab], Options(epochs=3)).predict(lab.csi[:50])
    for index in range(2):
        assert np.abs(load_model(tmp_path / str(index)).predict(lab.csi[:50]) - alone).max() < 0.1


def test_the_map_uses_every_clock_group(small_room, tmp_path):
    radio = {"clock_groups": (tuple(range(32)), tuple(range(32, 64)))}
    room = small_room("two", **radio)
    data = dataset_of(tmp_path / "two", room.csi[:], room.positions_mm, room.frequencies_hz[0], **radio)
    model = trained([data], Options(brief=True))
    estimates = model.estimate(twin_csi(PLACES_MM, start_s=20_000, **radio))
    assert model.card.method == "map" and estimates.trusted.all()
    assert np.linalg.norm(estimates.xy_mm - PLACES_MM, axis=1).mean() < 3


def test_a_corner_measured_after_a_restart_carries_the_whole_model_over(model, small_room):
    corner = small_room("corner", area_mm=((0, 0), (80, 80)), boot=5)
    tuned = trained([corner], Options(epochs=2), parent=model.saved)
    assert np.median(errors_mm(tuned, twin_csi(PLACES_MM, boot=5))) < 6


def test_a_noisy_radio_with_one_tone_is_placed_between_its_few_samples(small_room):
    radio = {"array": "distributed", "subcarriers": 1, "snr_db": 8, "synchronised": False}
    model = trained([small_room("noisy", step_mm=20, **radio)], Options(epochs=20))
    assert model.card.method == "map"
    nearest_mm = 0.3826 * 20  # the mean distance to the nearest grid point
    assert errors_mm(model, twin_csi(PLACES_MM, start_s=100, **radio)).mean() < nearest_mm
