"""The audit of labels that no table made: a tracker's, and typed ones."""

import numpy as np
import pytest
from still_room import TABLES_MM, StillRoom, rows_mm, write_still_dataset

from csirig.labelling import open_dataset
from csirig.labelling.audit import patches
from csirig.labelling.audit.whole_dataset import audit, audit_if_possible
from csirig.labelling.exchange.importing import import_dataset
from csirig.labelling.store.metadata import Metadata
from csirig.labelling.store.writer import Store

GRID_MM = TABLES_MM[0] + np.pad(rows_mm(100, 60), [(0, 0), (0, 1)])


def imported(folder, **arrays):
    np.savez(folder.with_suffix(".npz"), **arrays)
    import_dataset(folder.with_suffix(".npz"), folder)
    return folder


def recorded(folder, true_mm, labels_mm, interval_ns=0, **options):
    room, time_ns = StillRoom(**{"side": 3, "tones": 32} | options), interval_ns * np.arange(len(true_mm))
    arrays = {"position_mm": labels_mm, "frequency_hz": room.frequencies_hz, "time_ns": time_ns}
    return imported(folder, csi=room.csi(true_mm), **arrays)


def audited(folder):
    with open_dataset(folder) as dataset:
        return audit(dataset)


@pytest.mark.parametrize("shuffled", [False, True], ids=["in rows", "in any order"])
@pytest.mark.parametrize("wrong", [0, 41, 130, len(GRID_MM) - 1])
def test_a_far_typo_is_named_with_its_likely_place(tmp_path, wrong, shuffled):
    true_mm = np.random.default_rng(0).permutation(GRID_MM) if shuffled else GRID_MM
    labels_mm = true_mm.copy()
    labels_mm[wrong, 1] += 3000
    result = audited(recorded(tmp_path / "data", true_mm, labels_mm))
    assert np.flatnonzero(result.suspect).tolist() == [wrong]
    assert result.offset_mm[wrong] == pytest.approx((0, -3000), abs=8)


def test_a_far_typo_is_found_in_a_dataset_that_is_audited_in_strips(tmp_path, monkeypatch):
    monkeypatch.setattr(patches, "STRIP_SAMPLES", len(GRID_MM) // 2 + 1)
    monkeypatch.setattr(patches, "MARGIN_STEPS", 0.5)
    labels_mm = GRID_MM.copy()
    labels_mm[30, 1] += 3000
    assert np.flatnonzero(audited(recorded(tmp_path / "data", GRID_MM, labels_mm)).suspect).tolist() == [30]


@pytest.mark.parametrize("side", [3, 1])
def test_right_labels_away_from_the_rest_are_unaudited_and_not_suspect(tmp_path, side):
    true_mm, apart = GRID_MM.copy(), np.arange(7, len(GRID_MM), 23)
    true_mm[apart, 1] += 120 * np.arange(1, len(apart) + 1)
    result = audited(recorded(tmp_path / "data", true_mm, true_mm, side=side))
    assert not result.suspects
    assert not result.audited[apart].any()


def test_a_dataset_that_is_being_written_is_audited_and_left_alone(tmp_path, csirig):
    folder = recorded(tmp_path / "data", GRID_MM, GRID_MM)
    with Store.open_existing(folder):
        assert "No suspects" in csirig("audit", folder).stdout
    assert Metadata(folder).fact("audit") is None


@pytest.mark.parametrize("steps", [(1, 1), (2, 2), (1, 4), (4, 1)], ids=str)
def test_labels_that_leave_a_lone_path_over_a_few_steps_and_return_are_found(tmp_path, steps):
    true_mm = TABLES_MM[0] + np.outer(np.arange(120), [8, 0, 0])
    off = np.interp(np.arange(120), [40 - steps[0], 40, 69, 69 + steps[1]], [0, 1, 1, 0])
    labels_mm = true_mm + np.outer(off, [0, 25, 0])
    suspect = audited(recorded(tmp_path / "data", true_mm, labels_mm, 30_000_000)).suspect
    assert suspect[40:70].all() and not suspect[:34].any() and not suspect[76:].any()


@pytest.mark.parametrize("interval_ns", [30_000_000, 300_000_000])
def test_a_path_that_really_steps_aside_and_back_has_no_suspects(tmp_path, interval_ns):
    true_mm = TABLES_MM[0] + np.outer(np.arange(120), [8, 0, 0])
    true_mm[40:70, 1] += 15
    assert not audited(recorded(tmp_path / "data", true_mm, true_mm, interval_ns)).suspects


def test_a_shifted_row_is_found_and_nothing_else(tmp_path):
    labels_mm, wrong = GRID_MM.copy(), np.arange(6 * 21, 7 * 21)
    labels_mm[wrong, 1] += 2
    suspect = audited(recorded(tmp_path / "data", GRID_MM, labels_mm, side=4)).suspect
    assert suspect[wrong].all() and suspect.sum() <= len(wrong) + 6


def test_a_retake_right_after_another_of_the_same_point_is_audited(tmp_path):
    places_mm = np.vstack([np.delete(rows_mm(60, 60), 84, axis=0), [(30, 30)] * 2])
    true_mm = places_mm.copy()
    true_mm[-2:, 0] += 3
    folder = write_still_dataset(tmp_path / "data", StillRoom(tones=32), places_mm, true_mm=true_mm)
    assert np.flatnonzero(audited(folder).suspect).tolist() == [168, 169]


@pytest.mark.parametrize("radio", [{"side": 6, "tones": 1}, {"side": 4}, {"side": 1}], ids=str)
def test_sparse_scattered_samples_cannot_be_audited_though_some_are_close(tmp_path, radio):
    true_mm = TABLES_MM[0] + np.pad(np.random.default_rng(0).uniform(0, 500, (400, 2)), [(0, 0), (0, 1)])
    with open_dataset(recorded(tmp_path / "data", true_mm, true_mm, **radio)) as dataset:
        (outcome,) = audit_if_possible(dataset).tables.values()
    assert (outcome["result"], outcome["suspects"]) == ("cannot-tell", 0)
    assert "too sparse" in outcome["detail"]
