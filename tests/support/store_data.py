"""Small datasets whose CSI follows from each sample's labels, so that any mix-up shows."""

import numpy as np

from csirig.labelling.records import Samples, Scenario, Setup, State, TableSetup, blank_labels
from csirig.labelling.store.writer import Store

SCALE = 1 / 256
START_NS = 1_780_000_000 * 10**9  # 2026-05-28 20:26:40 UTC


def make_setup(tables=2, antennas=3, subcarriers=5, points=20, **changes):
    fields = {
        "name": "bench",
        "kind": "grid",
        "source": "simulated",
        "carrier_hz": 2.61e9,
        "frequencies_hz": np.tile(2.6e9 + 1e5 * np.arange(subcarriers), (tables, 1)),
        "antenna_positions_mm": np.outer(np.arange(antennas), [70.0, 0, 0]),
        "tables": tuple(TableSetup(f"t{n + 1}", n, points) for n in range(tables)),
        "scenarios": (Scenario("still"), Scenario("front", ((0, 0), (1, 1)))),
        "step_mm": 5,
    }
    return Setup(**fields | changes)


def raw_of(setup, labels):
    shape = (len(setup.antenna_positions_mm), setup.frequencies_hz.shape[1], 2)
    key = (labels["point"] * 31 + labels["table"] * 7 + labels["seq"] * 1009).astype(np.int16)
    return key[:, None, None, None] + np.arange(np.prod(shape)).astype(np.int16).reshape(shape)


def csi_of(setup, labels, scale=SCALE):
    return (raw_of(setup, labels) * np.float32(scale)).view(np.complex64)[..., 0]


def make_samples(setup, points, take=0, scenario=0, scale=SCALE, **extra):
    """One sample for each table at each point, a second apart. `take` tells retakes apart."""
    points, tables = np.atleast_1d(points), len(setup.tables)
    labels = blank_labels(len(points) * tables)
    labels["point"] = np.repeat(points, tables)
    labels["table"] = labels["user"] = np.tile(np.arange(tables), len(points))
    labels["seq"], labels["scenario"] = take, scenario
    labels["time_ns"] = START_NS + labels["point"].astype(np.int64) * 10**9
    labels["commanded_mm"] = 5 * np.column_stack([labels["point"] % 10, labels["point"] // 10])
    labels["position_mm"][:, :2] = labels["commanded_mm"] + np.outer(labels["table"], [1000, 0])
    labels["position_mm"][:, 2], labels["uncertainty_mm"] = 400, 0.05
    return Samples(labels, raw_of(setup, labels), scale, **extra)


def write_dataset(folder, setup=None, points=20, shards=2):
    setup = setup or make_setup(points=points)
    with Store.open(folder, setup) as store:
        for part in np.array_split(np.arange(points), shards):
            store.append(make_samples(setup, part), State.CONFIRMED)
            store.seal()
    return folder
