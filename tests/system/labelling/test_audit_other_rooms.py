"""The audit in rooms, and with radios, that it was not tuned on."""

from dataclasses import replace

import numpy as np
import pytest
from still_room import StillRoom, rows_mm, write_still_dataset
from twin_data import write_twin_dataset

from csirig.labelling import open_dataset
from csirig.labelling.audit.live import LiveAudit
from csirig.labelling.audit.outcome import largest_step_mm, why_not_auditable
from csirig.labelling.audit.whole_dataset import audit, audit_if_possible
from csirig.labelling.radio_traits import RadioTraits
from csirig.labelling.records import Samples, State
from csirig.labelling.store.writer import Store

STRIP_MM = rows_mm(400, 20, order=[0, 4, 2, 1, 3])
PATCH_MM = rows_mm(200, 40)


def audited(folder, room, places_mm, **options):
    with open_dataset(write_still_dataset(folder, room, places_mm, **options)) as dataset:
        return audit_if_possible(dataset)


def shifted(places_mm, rows, shift_mm):
    true_mm = places_mm.copy()
    true_mm[rows] += shift_mm
    return true_mm


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reflection": 0.6, "scatter_mm": 250, "bandwidth_hz": 40e6},
        {"seed": 11, "reflection": 0.3, "scatter_mm": 80, "snr_db": 38, "locked": False},
    ],
    ids=["plain", "a fade along the rows", "a scatterer beside the table"],
)
def test_a_strip_in_a_still_room_has_no_suspects(tmp_path, options):
    result = audited(tmp_path / "data", StillRoom(tones=32, **options), STRIP_MM, tables=(0, 3))
    assert not result.suspects
    assert [table["result"] for table in result.tables.values()] == ["passed"] * 2


def test_noise_alone_makes_no_suspects_where_echoes_are_weak(tmp_path):
    room = StillRoom(tones=32, side=4, reflection=0.25, scatter_mm=30, snr_db=30)
    result = audited(tmp_path / "data", room, rows_mm(1250, 20), tables=(0, 2))
    assert not result.suspects
    assert result.audited.mean() > 0.95


@pytest.mark.parametrize(
    ("options", "shift_mm"),
    [
        ({}, 0.8),
        ({"locked": False, "clock_groups": (tuple(range(32)), tuple(range(32, 64)))}, 0.8),
        ({"has_phase": False}, 1),
        ({"tones": 1}, 3),
        ({"side": 2, "locked": False}, 3),
        ({"side": 2, "locked": False, "clock_groups": ((0,), (1,), (2,), (3,))}, 3),
        ({"side": 1, "locked": False, "tones": 100, "bandwidth_hz": 40e6}, 6),
    ],
    ids=["64", "two clocks", "amplitudes", "one tone", "4", "four clocks", "1"],
)
def test_each_radio_finds_a_shifted_row_and_little_else(tmp_path, options, shift_mm):
    room, wrong = StillRoom(**{"tones": 32} | options), np.arange(4 * 41, 5 * 41)
    assert not audited(tmp_path / "right", room, PATCH_MM).suspects
    result = audited(tmp_path / "wrong", room, PATCH_MM, true_mm=shifted(PATCH_MM, wrong, (0, shift_mm)))
    assert result.suspect[wrong].all()
    assert result.suspect.sum() <= len(wrong) + 12
    assert result.tables["t1"]["result"] == "failed"
    assert result.tables["t1"]["suspect_ids"] == sorted(result.suspects)


@pytest.mark.parametrize("side", [8, 2])
def test_a_single_label_is_found_from_about_the_stated_shift(tmp_path, side):
    room, places_mm = StillRoom(tones=32, side=side), rows_mm(300, 50)
    wrong = np.array([61 * row + column for row in (2, 5, 8) for column in (10, 24, 38, 52)])
    sees_mm = audited(tmp_path / "right", room, places_mm).sees_mm[wrong, None]
    assert np.median(sees_mm) < {8: 1, 2: 5}[side]
    true_mm = shifted(places_mm, wrong, 1.5 * sees_mm * [0.6, 0.8])
    assert audited(tmp_path / "wrong", room, places_mm, true_mm=true_mm).suspect[wrong].mean() >= 0.75


@pytest.mark.parametrize("array", [(8, 8), (2, 2), (1, 1)], ids=str)
@pytest.mark.parametrize("drift_sources", [0, 512])
def test_no_amount_of_drift_makes_suspects(tmp_path, array, drift_sources):
    options = {"array": array, "drift_sources": drift_sources, "room": "lab-nlos", "synchronised": False}
    with open_dataset(
        write_twin_dataset(tmp_path / "data", tables=1, area_mm=((0, 0), (150, 40)), **options)
    ) as data:
        assert not audit(data).suspects


@pytest.mark.parametrize(
    "options", [{}, {"side": 2}, {"side": 1}, {"tones": 12}, {"tones": 1, "side": 2}], ids=str
)
def test_a_room_with_no_echoes_cannot_be_audited(tmp_path, options):
    room = StillRoom(**{"tones": 32, "reflection": 0, "scatterers": 0, "locked": False} | options)
    (outcome,) = audited(tmp_path / "data", room, PATCH_MM).tables.values()
    assert (outcome["result"], outcome["suspects"]) == ("cannot-tell", 0)
    assert "no echoes" in outcome["detail"]


@pytest.mark.parametrize("side", [8, 1])
def test_labels_in_the_wrong_order_never_pass(tmp_path, side):
    true_mm = np.random.default_rng(0).permutation(PATCH_MM)
    result = audited(tmp_path / "data", StillRoom(tones=32, side=side), PATCH_MM, true_mm=true_mm)
    assert result.tables["t1"]["result"] != "passed"


@pytest.mark.parametrize("repeats", [2, 12])
def test_repeated_samples_are_audited_like_single_ones(tmp_path, repeats):
    room, places_mm = StillRoom(tones=32, side=4), rows_mm(100, 30).repeat(repeats, axis=0)
    right = audited(tmp_path / "right", room, places_mm)
    assert not right.suspects
    assert right.audited.mean() > 0.95
    wrong = np.arange(68 * repeats, 78 * repeats)
    suspect = audited(tmp_path / "wrong", room, places_mm, true_mm=shifted(places_mm, wrong, (2, 0))).suspect
    assert suspect[wrong].all()
    assert suspect.sum() <= 14 * repeats


def test_layers_at_other_heights_are_not_taken_for_one(tmp_path):
    room, places_mm = StillRoom(tones=32), rows_mm(100, 25)
    folder = write_still_dataset(tmp_path / "data", room, places_mm)
    with Store.open_existing(folder) as store:
        labels = store.labels(State.CONFIRMED)
        labels["point"] += len(labels)
        labels["position_mm"][:, 2] += 5
        csi = room.csi(labels["position_mm"])
        store.append(Samples(labels, csi[..., None].view(np.float32)), State.CONFIRMED)
    with open_dataset(folder) as dataset:
        result = audit(dataset)
    assert not result.suspects
    assert np.median(np.linalg.norm(result.offset_mm, axis=1)) < 0.2
    assert np.median(np.abs(result.offset_z_mm)) < 0.2


@pytest.mark.parametrize("carrier_hz", [2.61e9, 28e9])
def test_what_a_plan_is_told_beforehand_comes_true(tmp_path, carrier_hz):
    room = StillRoom(tones=32, carrier_hz=carrier_hz)
    for share, expected in ((0.99, "passed"), (1.3, "cannot-tell")):
        step_mm = share * largest_step_mm(carrier_hz)
        result = audited(tmp_path / expected, room, rows_mm(15 * step_mm, 9 * step_mm, step_mm))
        assert result.tables["t1"]["result"] == expected
        assert (why_not_auditable(step_mm, carrier_hz) is None) == (expected == "passed")
    assert "too sparse" in result.tables["t1"]["detail"]


def test_a_plan_is_told_the_step_that_would_do():
    assert "at 28 GHz samples must be at most 1.1 mm apart" in why_not_auditable(5, 28e9)
    radio = RadioTraits.on_one_clock(1, np.array([2.4e9]))
    assert "too few values" in why_not_auditable(5, 2.4e9, radio)
    assert why_not_auditable(5, 2.4e9, replace(radio, frequencies_hz=2.4e9 + 1e5 * np.arange(30))) is None


def test_the_live_audit_ends_with_the_outcome_of_the_whole(tmp_path):
    true_mm = shifted(PATCH_MM, np.arange(170, 190), (1.5, 0))
    folder = write_still_dataset(tmp_path / "data", StillRoom(tones=32), PATCH_MM, true_mm=true_mm)
    live = LiveAudit(folder)
    suspects = live.step(final=True)
    with open_dataset(folder) as dataset:
        assert live.fact() == audit(dataset).tables
    assert live.fact()["t1"]["suspects"] == len(suspects) >= 20
    with Store.open_existing(folder) as store:
        store.reject(list(suspects), "audit")
    assert live.step(final=True) == {}
    assert live.fact()["t1"]["result"] == "passed"
    assert live.fact()["t1"]["samples"] == len(PATCH_MM) - len(suspects)
