"""Small datasets and downloads for the tests of export and import."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from store_data import SCALE, START_NS, make_setup, raw_of

from csirig.labelling.exchange.source import Supplied
from csirig.labelling.records import Samples, Scenario, State, TableSetup, blank_labels
from csirig.labelling.store.writer import Store

BAND = Supplied(carrier_hz=2.61e9, bandwidth_hz=20e6)


def random_csi(count, shape=(3, 5), seed=0):
    parts = np.random.default_rng(seed).integers(-400, 400, (count, *shape, 2)) / 256
    return parts.astype(np.float32).view(np.complex64)[..., 0]


def write_scene(folder, numbers, labels, *, samples="samples", label_file="user_positions.npy", csi=None):
    """A KU Leuven scene. Gives its CSI."""
    csi = random_csi(len(numbers)) if csi is None else csi
    (folder / samples).mkdir(parents=True)
    for number, values in zip(numbers, csi, strict=True):
        np.save(folder / samples / f"channel_measurement_{number:06d}.npy", values)
    if labels is not None:
        np.save(folder / label_file, labels)
    return csi


def line_labels(count):
    return np.array([(-1437, 1155 + 5 * n, 400) for n in range(count)])


def write_grid(folder, *, shape=(4, 3), turn=((1, 0), (0, 1)), reject=(), take=0, **changes):
    """Two tables at 5 mm steps, recorded in a shuffled order."""
    cells = np.indices(shape).reshape(2, -1).T
    setup = make_setup(
        points=len(cells), **{"name": folder.name, "scenarios": (Scenario("still"),)} | changes
    )
    labels = blank_labels(2 * len(cells))
    labels["point"] = np.repeat(np.random.default_rng(1).permutation(len(cells)), 2)
    labels["table"] = labels["user"] = np.tile([0, 1], len(cells))
    labels["commanded_mm"] = 5 * cells[labels["point"]]
    labels["position_mm"][:, :2] = labels["commanded_mm"] @ np.array(turn) + np.outer(
        labels["table"], [1000, 0]
    )
    labels["position_mm"][:, 2], labels["uncertainty_mm"], labels["seq"] = 400, 0.05, take
    labels["time_ns"] = START_NS + np.arange(len(labels)) * 300_000_001
    with Store.open(folder, setup) as store:
        store.append(Samples(labels, raw_of(setup, labels) + np.int16(1), SCALE), State.CONFIRMED)
        for ids, reason in reject:
            store.reject(ids, reason)
    return folder


def write_session(folder, slots=3):
    """Two users; a walk, then nobody, then another walk."""
    scenarios = (
        Scenario("front", ((0, 0), (1, 1))),
        Scenario("reference"),
        Scenario("back", ((0, 9), (1, 9))),
    )
    tables = tuple(TableSetup(f"t{user + 1}", user, 3 * slots) for user in range(2))
    changes = {"name": folder.name, "kind": "nomadic", "scenarios": scenarios, "step_mm": None}
    setup = replace(make_setup(interval_s=0.5, **changes), tables=tables)
    labels = blank_labels(6 * slots)
    labels["scenario"], labels["point"], labels["table"] = np.indices((3, slots, 2)).reshape(3, -1)
    labels["user"], labels["seq"] = labels["table"], 1 + labels["scenario"]
    labels["position_mm"] = np.outer(labels["user"], [1000, 0, 0]) + np.array([10, 5, 400])
    with Store.open(folder, setup) as store:
        store.append(Samples(labels, raw_of(setup, labels), SCALE), State.CONFIRMED)
    return folder


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def by_place(data):
    """Every sample's CSI, under what identifies it in any format."""
    names = np.array(data.scenario_names)[data.scenario]
    keys = zip(names.tolist(), data.point.tolist(), map(tuple, data.positions_mm.tolist()), strict=True)
    return {key: csi.tolist() for key, csi in zip(keys, data.csi[:], strict=True)}


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    """Drawing takes most of a small export's time. test_export_readers.py and the command's tests do draw."""
    monkeypatch.setattr("csirig.labelling.exchange.publishing.card.draw_part", lambda path, *_: path.touch())
    blockage = "csirig.labelling.exchange.publishing.blockage.draw_blockage"
    monkeypatch.setattr(blockage, lambda path, *_: path.touch())
