import os

import numpy as np
import pytest

from csirig.labelling.records import State
from csirig.labelling.store.writer import Store
from csirig.models.evaluation.figures import plot_true_against_predicted
from csirig.models.map_cnn import trainer
from csirig.models.training import live_validation as live
from csirig.models.training.live_validation import LiveValidation


@pytest.fixture(autouse=True)
def trainings(monkeypatch):
    """The ids that each training was given."""
    given, train = [], live.train

    def watched(datasets, *arguments, **options):
        given.append(datasets[0].sample_id)
        return train(datasets, *arguments, **options)

    monkeypatch.setattr(live, "train", watched)
    monkeypatch.setattr(trainer, "LEAST_STEPS", 400)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    return given


def replay(data, folder, ends, trainings, model="auto", restart=False):
    """Records `data` again up to each end in turn, and gives each step's errors."""
    steps, scored = [], set()
    with Store.open(folder, data.setup) as store:
        validator = LiveValidation(folder, model)
        for start, end in zip([0, *ends], ends, strict=False):
            if end > start:
                store.append(data.samples(slice(start, end)), State.CONFIRMED)
            store.flush()
            validator = LiveValidation(folder, model) if restart else validator
            ids, xy_mm, *_ = validator.step(end == ends[-1]) or (np.empty(0, int), np.empty((0, 2)))
            assert not set(ids) & scored.union(*trainings)
            scored |= set(ids)
            store.add_predictions(ids, xy_mm)
            steps.append(np.linalg.norm(xy_mm - store.labels(sample_ids=ids)["position_mm"][:, :2], axis=1))
    return steps


def test_it_learns_the_coarse_pass_once_and_goes_on_after_restarts(lab, tmp_path, trainings):
    steps = replay(lab, tmp_path / "run", [0, 100, 169, 200, 400, 625], trainings, restart=True)
    assert [len(errors) for errors in steps] == [0, 0, 0, 31, 200, 225]
    assert [len(ids) for ids in trainings] == [169]
    assert steps[-1].mean() < 4


def test_it_waits_for_a_table_whose_coarse_pass_is_confirmed_late(small_room, tmp_path, trainings):
    data = small_room("two", tables=2, array=(4, 4))
    data = data.subset(data.point < 200)
    late = (data.table == 1) & (data.point >= 130)
    with Store.open(tmp_path / "run", data.setup) as store:
        validator, steps = LiveValidation(tmp_path / "run", "auto"), []
        for part in ~late, late:
            store.append(data.subset(part).samples(slice(None)), State.CONFIRMED)
            store.flush()
            steps.append(validator.step(False))
    assert steps[0] is None and len(steps[1][0]) == 2 * (200 - 169)
    assert [len(ids) for ids in trainings] == [2 * 169]


def test_a_lost_table_is_not_waited_for_until_the_end():
    index = np.zeros(300, live.INDEX)
    index["table"][:50], index["coarse"][:150] = 1, True
    assert live._awaits_coarse_samples(index[:200]) and not live._awaits_coarse_samples(index)


def test_it_learns_again_as_the_dataset_grows(lab, tmp_path, trainings, monkeypatch):
    monkeypatch.setattr(live, "GROWTH", 2)
    monkeypatch.setattr(live, "LEAST_GROWTH", 0)
    steps = replay(lab, tmp_path / "run", [200, 390, 450, 625], trainings)
    assert [len(ids) for ids in trainings] == [169, 390]
    assert sum(map(len, steps)) == 625 - 169


def test_a_serpentine_is_scored_only_on_ground_that_the_model_knows(small_room, tmp_path, trainings):
    rows = small_room("rows", order="serpentine", array=(4, 4))
    errors = np.concatenate(replay(rows, tmp_path / "run", [100, 625], trainings))
    assert len(errors) > 400 and errors.mean() < 8


def test_too_few_samples_are_no_error(lab, tmp_path, trainings):
    assert not len(replay(lab, tmp_path / "run", [30], trainings)[0])


def test_a_given_model_scores_every_sample(lab, model, tmp_path, trainings):
    steps = replay(lab, tmp_path / "run", [4, 60], trainings, str(model.path))
    assert [len(errors) for errors in steps] == [4, 56] and not trainings
    true_mm = lab.positions_mm[:60, :2]
    plot_true_against_predicted(true_mm, model.predict(lab.csi[:60]), lab.setup, tmp_path / "picture.png")
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")


def test_the_error_is_set_beside_the_simple_methods(lab, model, tmp_path):
    with Store.open(tmp_path / "run", lab.setup) as store:
        samples = lab.samples(np.isin(lab.sample_id, model.split_of(lab)["test"]))
        store.append(samples, State.CONFIRMED)
        store.flush()
        compared = LiveValidation(tmp_path / "run", str(model.path)).step(True)[2]
    assert compared["model_mm"] < 3 < compared["amplitude_neighbour_mm"] < compared["centre_mm"]
    assert compared["centre_mm"] == pytest.approx(0.3826 * 250, rel=0.15)  # from the middle of a square
    assert not compared["near_chance"] and "guessing the centre gives" in compared["line"]


def test_a_radio_that_cannot_place_says_so(small_room, tmp_path):
    poor = small_room("poor", array=(1, 1), subcarriers=1, step_mm=20, area_mm=((0, 0), (400, 400)), snr_db=0)
    with Store.open(tmp_path / "run", poor.setup) as store:
        store.append(poor.samples(slice(None)), State.CONFIRMED)
        store.flush()
        compared = LiveValidation(tmp_path / "run", "auto").step(True)[2]
    assert compared["near_chance"] and compared["line"].endswith("near chance")
    assert compared["model_mm"] < 1.1 * compared["centre_mm"]
