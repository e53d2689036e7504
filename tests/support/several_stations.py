"""Campaigns with several stations on the twin, and each station's labels against its own truth."""

import numpy as np
from memory_lab import small_rig

from csirig.labelling import open_dataset
from csirig.labelling.store.metadata import Metadata
from csirig.labelling.store.verify import verify

# Another number type, a scale 60 dB apart, and a slower capture.
UNLIKE = {"b": {"dtype": "float32", "gain_db": -60, "capture_s": 0.02}}


def two_stations(tables=1, antennas=4, **keys):
    keys = {"subcarriers": 52, "bandwidth_hz": 20e6, "twin_stations": UNLIKE} | keys
    return small_rig(tables, antennas, stations=2, travel_mm=(150, 150), **keys)


def assert_labels_right(folder, lab, within_mm=0.5):
    """For every station that a sample holds; and NaN stands for exactly those that it does not."""
    with open_dataset(folder, partial=True) as data:
        stations, csi = data.stations, data.csi[:]
    for number, station in enumerate(data.setup.stations):
        heard, truth = stations["heard"][:, number], lab.truth(number)
        own = csi[:, station.antennas]
        assert np.isfinite(own[heard]).all() and np.isnan(own[~heard]).all()
        row_of = {time_ns: row for row, time_ns in enumerate(truth["station_time_ns"].tolist())}
        true = truth[[row_of[time_ns] for time_ns in stations["clock_ns"][heard, number].tolist()]]
        each = np.arange(len(true)), data.user[heard]
        errors_mm = np.linalg.norm(true["position_mm"][each] - data.positions_mm[heard], axis=1)
        assert (errors_mm < within_mm).all(), (
            f"{station.name}: {np.sum(~(errors_mm < within_mm))} wrong labels"
        )
        assert not true["damaged"][each].any()
    assert not verify(folder)


def own_epochs(folder):
    """How many each station has."""
    with open_dataset(folder, partial=True) as data:
        return [len(set(epochs.tolist()) - {-1}) for epochs in data.stations["epoch"].T]


def messages(folder, kind):
    return [event["message"] for event in Metadata(folder).events(kinds=[kind])]
