"""The KU Leuven samples in the reference data."""

import numpy as np


def real_line(reference_data, array):
    """(samples, 64, 100), 5 mm apart along y."""
    files = sorted((reference_data / f"data/kuleuven-grid/{array}_lab_LoS/samples").iterdir())
    return np.stack([np.load(file) for file in files]).astype(np.complex64)


def real_session(reference_data):
    """(4 users, 240 slots, 16, 100), with nobody moving after the first few."""
    return np.load(reference_data / "data/kuleuven-static/static_ula16.npz")["csi"]
