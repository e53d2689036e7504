"""Shifted runs on radios whose antennas' shapes show little, against a field that drifts."""

from functools import cache

import numpy as np
import pytest
from twin_data import TwinRadio

from csirig.labelling.audit.drifting_field import DriftingField
from csirig.labelling.audit.neighbours import Track
from csirig.labelling.audit.shifted_runs import ShiftedRun, ShiftedRuns
from csirig.labelling.dsp.features import Band
from csirig.labelling.dsp.fingerprint import average
from csirig.labelling.records import blank_labels

ROWS = [(y_mm, np.arange(16)[:: -1 if row % 2 else 1]) for row, y_mm in enumerate((0, 10, 20, 25, 15, 5))]
PLACES_MM = np.array([(5.0 * x, y_mm) for y_mm, columns in ROWS for x in columns])
STOPS = np.arange(len(PLACES_MM))
TIMES_S = 3600 + 0.35 * STOPS + 3 * (STOPS // 16)
SHIFT_MM = (1.2, -1)
CAPTURES = 4
RADIOS = {
    "one antenna": {"array": (1, 1), "drift_sources": 512},
    "no echoes": {"array": (1, 1), "room": "anechoic"},
    "random phase": {"array": (2, 2), "synchronised": False},
}


@cache
def means(name):
    """(2, stops, antennas, subcarriers): in place, and shifted."""
    radio = TwinRadio(1, **RADIOS[name])
    mean = average if "synchronised" in RADIOS[name] else lambda csi: csi.mean(0)

    def at(place_mm, time_s):
        return mean(np.array([radio.csi([place_mm], time_s)[0] for _ in range(CAPTURES)]))

    return np.array([[*map(at, PLACES_MM + shift_mm, TIMES_S)] for shift_mm in ((0, 0), SHIFT_MM)])


def blamed(csi, epochs=0, retaken=STOPS < 0):
    labels, band = blank_labels(len(STOPS)), Band.even(csi.shape[-1])
    labels["position_mm"], labels["epoch"] = np.pad(PLACES_MM, [(0, 0), (0, 1)]), epochs
    labels["time_ns"] = TIMES_S * 1e9
    everyone, captures = np.ones(len(STOPS), bool), np.full(len(STOPS), CAPTURES)
    field = DriftingField(Track(labels, 114.9), everyone, labels["epoch"], band.features(csi), captures, band)
    return {row for run in field.shifted_runs(retaken) for row in range(run.first, run.stop)}


@pytest.mark.parametrize("name", RADIOS)
def test_right_labels_are_not_blamed(name):
    assert not blamed(means(name)[0])


@pytest.mark.parametrize("name", RADIOS)
@pytest.mark.parametrize("wrong", [range(70, 73), range(27, 38)], ids=["short", "turn"])
def test_a_shifted_run_is_blamed_whole_and_little_else(name, wrong):
    found = blamed(means(name)[np.isin(STOPS, wrong).astype(int), STOPS])
    assert set(wrong) <= found and len(found) <= len(wrong) + 16 + 2  # a row at a turn, and a margin


@pytest.mark.parametrize("name", RADIOS)
@pytest.mark.parametrize("wrong", [range(58, 80), range(48, 58)], ids=str)
def test_a_run_that_shows_one_step_only_is_blamed_whole_and_no_further_than_the_next_rows(name, wrong):
    found = blamed(means(name)[np.isin(STOPS, wrong).astype(int), STOPS])
    assert set(wrong) <= found <= set(range(32 - 2, 96))


@pytest.mark.parametrize("name", RADIOS)
def test_so_is_a_run_on_the_other_side_of_that_step_that_began_a_row_earlier(name):
    found = blamed(means(name)[np.isin(STOPS, range(32, 58)).astype(int), STOPS])
    assert set(range(32, 58)) <= found <= set(range(16 - 2, 96))


def test_a_faint_run_with_unclear_ends_does_not_teach_the_drift_that_would_hide_it(monkeypatch):
    taught, scan = [], DriftingField._scan
    monkeypatch.setattr(DriftingField, "_scan", lambda field, mask: taught.append(mask) or scan(field, mask))
    faint = ShiftedRun(0, len(STOPS), SHIFT_MM, evidence=25, likeliest=range(40, 46))
    monkeypatch.setattr(ShiftedRuns, "clearest", lambda *_: faint)
    blamed(means("one antenna")[0])
    assert STOPS[~taught[-1]].tolist() == list(range(38, 48))


def test_a_run_that_shows_whole_only_once_a_part_teaches_nothing_is_left_out_in_turn(monkeypatch):
    taught, scan = [], DriftingField._scan
    monkeypatch.setattr(DriftingField, "_scan", lambda field, mask: taught.append(mask) or scan(field, mask))
    runs = [
        ShiftedRun(0, len(STOPS), SHIFT_MM, 25, likeliest) for likeliest in (range(30, 40), range(40, 46))
    ]
    monkeypatch.setattr(ShiftedRuns, "clearest", lambda *_: runs[len(taught) > 1])
    blamed(means("one antenna")[0])
    assert STOPS[~taught[-1]].tolist() == list(range(38, 48))


@pytest.mark.parametrize(("name", "sigmas"), [("one antenna", 4), ("random phase", 4), ("no echoes", 5.2)])
def test_a_small_area_among_echoes_is_retaken_on_less_evidence(name, sigmas, monkeypatch):
    asked = []
    monkeypatch.setattr(ShiftedRuns, "clearest", lambda *arguments: asked.append(arguments[-1]))
    blamed(means(name)[0])
    assert asked[-1] == sigmas


NO_ROWS, FOUR_ROWS = np.full(60, -1), np.arange(60) // 15


def runs_by_steps(steps_mm, sigmas_mm, row_of=NO_ROWS):
    """From fits that each compare a sample with the one before, along x."""
    rows, found_mm = np.arange(1, 60), np.zeros((60, 2))
    found_mm[list(steps_mm), 0] = list(steps_mm.values())
    covariance = np.array([sigmas_mm.get(row, 0.2) ** 2 * np.eye(2) for row in rows])
    scan = ShiftedRuns(60, rows, rows[:, None] - 1, np.ones((59, 1)), found_mm[1:], covariance)
    run = scan.clearest(0, row_of, harmless_mm=0.25, sigmas=5)
    return range(run.first, run.stop)


def test_a_gross_run_is_not_taken_for_its_first_sample_alone():
    assert runs_by_steps({20: 2.5, 26: -2.5}, {21: 0.6, 26: 0.3}) == range(18, 28)


ROW_ENDS = {15: 5, 30: 5}  # a pause hides a step there


@pytest.mark.parametrize("step", [16, 18, 27, 29])
def test_one_step_in_a_row_doubts_both_its_sides(step):
    assert set(runs_by_steps({step: 4}, ROW_ENDS, FOUR_ROWS)) >= set(range(15, 30))


def test_a_clear_run_takes_in_a_start_that_fits_nearly_as_well():
    assert set(runs_by_steps({17: 2, 21: 2.4, 25: -4.4}, ROW_ENDS, FOUR_ROWS)) >= set(range(17, 25))


def test_the_other_side_of_a_step_is_doubted_only_in_rows_that_were_not_retaken(monkeypatch):
    assert runs_by_steps({29: 4}, ROW_ENDS, NO_ROWS) == range(29, 30)
    given = []
    monkeypatch.setattr(ShiftedRuns, "clearest", lambda scan, window, row_of, *_: given.append(row_of))
    blamed(means("one antenna")[0], retaken=STOPS >= 80)
    assert given[-1].tolist() == np.repeat([0, 1, 2, 3, 4, -1], 16).tolist()


def test_a_sample_that_is_off_alone_is_blamed_alone():
    assert runs_by_steps({20: 2.5, 21: -2.5}, {}) == range(20, 21)


@pytest.mark.parametrize(("found_mm", "is_shift"), [(0.1, False), (0.3, True)])
def test_a_slight_bias_of_fits_that_hardly_see_a_row_is_no_shift(found_mm, is_shift):
    rows = np.arange(200)
    nearest = np.column_stack([np.maximum(rows - 1, 0), rows % 100])  # the last sample, and another row's
    weights = np.tile([0.95, 0.05], (200, 1))
    nearest[100], found = (100, 0), np.outer(rows >= 100, (0, found_mm))
    covariance = np.tile(0.1**2 * np.eye(2), (200, 1, 1))
    scan = ShiftedRuns(200, rows[100:], nearest[100:], weights[100:], found[100:], covariance[100:])
    assert bool(scan.clearest(0, 0 * rows - 1, harmless_mm=0.25, sigmas=5)) == is_shift


def test_new_phases_in_a_new_epoch_are_no_shift():
    later = STOPS >= 40
    csi = means("no echoes")[0] * np.exp(0.1j * later).astype(np.complex64)[:, None, None]
    assert blamed(csi)
    assert not blamed(csi, epochs=later)
