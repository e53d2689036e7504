"""The library's documented functions on one dataset. `commands.py` runs this at each size."""

import time

import numpy as np

from csirig.labelling import open_dataset
from csirig.labelling.splits import blocked_split, random_split
from csirig.models.model import load_model
from csirig.models.tf_data import to_tf_dataset

REPEAT_FOR_S = 8  # more than importing TensorFlow takes


def drain(items):
    for _ in items:
        pass


def least_time_s(call):
    times_s = []
    while sum(times_s) < REPEAT_FOR_S and len(times_s) < 5:
        began_s = time.perf_counter()
        call()
        times_s.append(time.perf_counter() - began_s)
    return min(times_s)


def function_times_s(folder, model_path):
    """`audit`, `export_datasets` and `import_dataset` are timed through their commands."""
    with open_dataset(folder) as data:
        model, some = load_model(model_path), np.random.default_rng(0).choice(len(data), 1000)
        csi, corner_mm = data.csi[some], data.positions_mm[0, :2]
        calls = {
            "open_dataset": lambda: open_dataset(folder),
            "select": lambda: data.select(area_mm=[corner_mm - 500, corner_mm + 500], table=0),
            "subset of half, and its identity": lambda: data.subset(slice(0, None, 2)).identity,
            "csi of 1,000": lambda: data.csi[some],
            "raw of 1,000": lambda: data.raw(some),
            "samples of 1,000": lambda: data.samples(some),
            "csi[:, 0, 0]": lambda: data.csi[:, 0, 0],
            "batches, in order": lambda: drain(data.batches()),
            "batches, shuffled": lambda: drain(data.batches(shuffle=True)),
            "to_tf_dataset, shuffled": lambda: drain(to_tf_dataset(data, 256, shuffle=True)),
            "to_xarray, and a mean": lambda: abs(data.to_xarray().csi).mean().compute(),
            "random_split": lambda: random_split(data),
            "blocked_split": lambda: blocked_split(data, 20),
            "load_model": lambda: load_model(model_path),
            "estimate of 1,000": lambda: model.estimate(csi),
        }
        return {name: least_time_s(call) for name, call in calls.items()}
