"""The channel map on each kind of radio and of ground, and on measured Wi-Fi."""

import json
from dataclasses import replace

import numpy as np
import pytest
from true_channel import Room, decibels, errors, places_mm, rows_mm

from csirig.labelling import open_dataset
from csirig.labelling.channel_map import ChannelMap
from csirig.labelling.channel_map.channel_map import mean_db
from csirig.labelling.exchange.export import export_datasets
from csirig.labelling.places import tree_of
from csirig.labelling.records import State
from csirig.labelling.store.writer import Store

LOOSE = {"synchronised": False}
PLANE, LINE = (rows_mm(), (240, 240, 0)), (rows_mm(400, step_mm=8)[:1], (400, 0, 0))
FINE = rows_mm(120, 20, 10), (120, 120, 0)
VOLUME = rows_mm(160, 40, 32, heights_mm=(0, 40, 80, 120)), (160, 160, 120)


@pytest.mark.parametrize(
    ("options", "ground", "within_db"),
    [
        (LOOSE, PLANE, -25),
        (LOOSE | {"array": (4, 4)}, LINE, -28),
        (LOOSE | {"array": (4, 4)}, VOLUME, -25),
        ({}, VOLUME, -25),
        ({"clock_groups": [[0, 2], [1, 3]]}, PLANE, -25),
        (LOOSE | {"array": (1, 1)}, FINE, -22),
        (LOOSE | {"array": (4, 4), "subcarriers": 1}, PLANE, -22),
        (LOOSE | {"room": "anechoic"}, PLANE, -28),
        ({"has_phase": False}, FINE, -25),
        ({"snr_db": 5}, (rows_mm(120, 6, 6), (120, 120, 0)), -20),
        ({}, (rows_mm(300, 60), (300, 300, 0)), -8),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_the_error_is_small_and_no_larger_than_stated(tmp_path, options, ground, within_db):
    room, points_mm = Room(**options), places_mm(ground[1], 100)
    with open_dataset(room.write(tmp_path, ground[0])) as data:
        found, radio = ChannelMap(data).at(points_mm), data.setup.radio()
    told = ~np.isnan(found.error_db)
    own_clocks = radio if {"synchronised", "clock_groups"} & options.keys() else None
    true_db = decibels(errors(found.csi, room.truth(points_mm), own_clocks)[told])
    assert told.mean() > 0.95 and true_db < within_db
    cautious_db = 10 if options.get("room") == "anechoic" else 5  # it expects waves from all sides
    assert -2.5 < mean_db(found.error_db[told]) - true_db < cautious_db


def with_moving_gains(folder, room, rows, spread_deg):
    """Each antenna's phase changes steadily. Gives the gains when as much time has passed again."""
    samples = room.samples(rows)
    times_ns = samples.labels["time_ns"]
    changes = 1j * np.radians(np.random.default_rng(3).normal(0, spread_deg, (samples.raw.shape[1], 1)))
    csi = samples.raw.astype(np.float32).view(np.complex64)[..., 0]
    csi *= np.exp(changes * ((times_ns - times_ns.mean()) / np.ptp(times_ns))[:, None, None])
    with Store.open(folder, room.setup(len(csi))) as store:
        store.append(replace(samples, raw=csi[..., None].view(np.float32)), State.CONFIRMED)
    return np.exp(1.5 * changes)


@pytest.mark.parametrize("options", [{}, LOOSE], ids=["locked", "loose"])
def test_the_stated_error_holds_after_the_run_although_the_antennas_drift(csirig, tmp_path, options):
    room, points_mm = Room(array=(4, 4), **options), places_mm((560, 560, 0))
    later = with_moving_gains(tmp_path / "data", room, rows_mm(560, step_mm=20), 6)
    with open_dataset(tmp_path / "data") as data:
        found, radio = ChannelMap(data).at(points_mm), data.setup.radio() if options else None
    truth = room.truth(points_mm)
    during_db, later_db = (decibels(errors(found.csi, truth * gains, radio)) for gains in (1, later))
    assert later_db > during_db + 6
    assert mean_db(found.error_db) == pytest.approx(later_db, abs=2)
    assert found.slow_drift_db == pytest.approx(decibels(errors(truth * later, truth)), abs=2)
    np.save(tmp_path / "points.npy", points_mm)
    said = csirig("interpolate", "data", "points.npy", "--out", "csi.npy", cwd=tmp_path).stdout
    assert f"Of that, {found.slow_drift_db[0]:.1f} dB is slow drift" in said


def test_no_slow_drift_is_made_up_from_rows_that_were_taken_in_order(tmp_path):
    """There a change in time looks like one from place to place."""
    rows = rows_mm(560, step_mm=20)
    with open_dataset(Room().write(tmp_path, rows[rows[:, 0, 1].argsort()])) as data:
        found = ChannelMap(data).at(places_mm((560, 560, 0)))
    assert np.isneginf(found.slow_drift_db).all() and mean_db(found.error_db) < -25


def test_a_restart_in_a_pause_is_not_taken_for_slow_drift(tmp_path):
    room, rows, points_mm = Room(array=(4, 4)), rows_mm(1200, step_mm=20)[:, :30], places_mm((560, 150, 0))
    rows = rows[rows[:, 0, 1].argsort()]
    first, truth = room.samples(rows[:16]), room.truth(points_mm)
    room.radio.receiver.lock(1)
    second = room.samples(rows[16:])
    second.labels["time_ns"] += 3600 * 10**9
    with Store.open(tmp_path, room.setup(rows[..., 0].size)) as store:
        for samples in first, second:
            store.append(samples, State.CONFIRMED)
    with open_dataset(tmp_path) as data:
        found = ChannelMap(data).at(points_mm)
    assert np.isneginf(found.slow_drift_db).all()
    assert decibels(errors(found.csi, truth)) < mean_db(found.error_db) + 2


def test_epochs_with_other_phases_are_joined_by_their_corrections(tmp_path):
    room, rows, points_mm = Room(array=(3, 3)), rows_mm(), places_mm((240, 240, 0))
    first, truth, before = room.samples(rows[:4]), room.truth(points_mm), room.radio.receiver._phases
    room.radio.receiver.lock(1)
    second = room.samples(rows[4:], epoch=1)
    with Store.open(tmp_path / "data", room.setup(rows[..., 0].size)) as store:
        for samples in first, second:
            store.start_epoch("started")
            store.append(samples, State.CONFIRMED)
        store.flush()
        with open_dataset(tmp_path / "data") as data:
            assert not (ChannelMap(data).at(points_mm).error_db < -12).any()  # it does not pretend
        # The user's own phase is new too, and no antenna's correction holds that.
        store.set_corrections(1, np.exp(1j * (before - room.radio.receiver._phases + 2)))
    export_datasets([tmp_path / "data"], tmp_path / "export", "hdf5")
    for folder in "data", "export":
        with open_dataset(tmp_path / folder) as data:
            assert decibels(errors(ChannelMap(data).at(points_mm).csi, truth)) < -25


def test_a_held_out_lap_of_measured_wifi_is_closer_than_the_nearest_sample(csirig, reference_data, tmp_path):
    source = reference_data / "data/wsr"
    lap = dict(np.load(source / "los-a-test.npz"))
    points_mm, measured = (lap[name][lap["arc"] % 4 == 1] for name in ("position_mm", "csi"))
    np.save(tmp_path / "points.npy", points_mm)
    csirig("import", source / "los-a-train.npz", "wsr", cwd=tmp_path)
    said = json.loads(
        csirig("interpolate", "wsr", "points.npy", "--out", "csi.npy", "--json", cwd=tmp_path).stdout
    )
    with open_dataset(tmp_path / "wsr") as data:
        nearest, radio = data.csi[tree_of(data.positions_mm).query(points_mm)[1]], data.setup.radio()
    assert said["own_timing"] and not said["unknown"]
    map_db, nearest_db = (
        decibels(errors(csi, measured, radio)) for csi in (np.load(tmp_path / "csi.npy"), nearest)
    )
    assert map_db < nearest_db - 1
    assert said["error_db"] == pytest.approx(map_db, abs=3)
