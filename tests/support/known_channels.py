"""Datasets whose channel is a few paths, so that theory gives every answer. The twin has no part in them."""

import numpy as np

from csirig.labelling import open_dataset
from csirig.labelling.records import Samples, Setup, State, TableSetup, blank_labels
from csirig.labelling.store.writer import Store

LIGHT_MM_S = 299_792_458e3
CARRIER_HZ = 2.61e9
WAVELENGTH_MM = LIGHT_MM_S / CARRIER_HZ
TONES_HZ = CARRIER_HZ + (np.arange(64) - 31.5) * 625e3


def panel_mm(rows=4, columns=6, spacing_mm=WAVELENGTH_MM / 2):
    """Upright at y = 0, centred 1 m above the origin."""
    row, column = np.divmod(np.arange(rows * columns), columns)
    return np.column_stack([column - (columns - 1) / 2, 0 * row, row - (rows - 1) / 2]) * spacing_mm + (
        0,
        0,
        1000,
    )


def wave(sources_mm, antennas_mm, tones_hz=TONES_HZ, detour_mm=0):
    """(sources, antennas, tones): spherical, with the amplitude 1 at 1 m."""
    distance_mm = np.linalg.norm(np.reshape(sources_mm, (-1, 1, 3)) - antennas_mm, axis=-1)[..., None]
    return np.exp(-2j * np.pi * (distance_mm + detour_mm) * tones_hz / LIGHT_MM_S) * 1000 / distance_mm


def gaussian(rng, *shape):
    """Complex, with a mean power of 1."""
    return rng.normal(0, 0.5**0.5, (*shape, 2)).view(complex)[..., 0]


def unsynchronised(csi, rng, tones_hz=TONES_HZ, groups=None):
    """With a new phase, and a timing within 150 ns, for each sample and clock group."""
    csi = csi.copy()
    for group in groups or [range(csi.shape[1])]:
        turns, delay_s = rng.random((len(csi), 1, 1)), rng.uniform(-150e-9, 150e-9, (len(csi), 1, 1))
        csi[:, list(group)] *= np.exp(2j * np.pi * (turns + delay_s * (tones_hz - tones_hz.mean())))
    return csi


def dataset(
    folder,
    csi,
    positions_mm=None,
    antennas_mm=None,
    tones_hz=TONES_HZ,
    *,
    labels=(),
    gain_db=None,
    corrections=(),
    **setup_keys,
):
    """`tones_hz` has one row for each table. `labels` are further columns, and `corrections` are by epoch."""
    rows, tones_hz = blank_labels(len(csi)), np.atleast_2d(tones_hz)
    rows["point"] = np.arange(len(csi))
    rows["position_mm"] = np.outer(rows["point"], (5, 0, 0)) if positions_mm is None else positions_mm
    for name, values in dict(labels).items():
        rows[name] = values
    antennas_mm = panel_mm(1, csi.shape[1]) if antennas_mm is None else antennas_mm
    tables = tuple(TableSetup(f"t{n + 1}", n, int(np.sum(rows["table"] == n))) for n in range(len(tones_hz)))
    keys = {
        "name": "theory",
        "kind": "grid",
        "source": "simulated",
        "carrier_hz": tones_hz.mean(),
        "tables": tables,
    } | setup_keys
    setup = Setup(frequencies_hz=tones_hz, antenna_positions_mm=antennas_mm, **keys)
    with Store.open(folder, setup) as store:
        for _ in range(rows["epoch"].max() + 1):
            store.start_epoch("started")
        for epoch, gains in dict(corrections).items():
            store.set_corrections(epoch, gains)
        raw = np.ascontiguousarray(csi, np.complex64)[..., None].view(np.float32)
        store.append(Samples(rows, raw, gain_db=gain_db), State.CONFIRMED)
    return open_dataset(folder)


def volume(folder):
    """Two users on a gantry that homes at 900 mm, at 6 x 5 x 3 points. Each is 3 dB stronger 10 mm lower."""
    own_mm = np.tile(10.0 * np.indices((6, 5, 3)).reshape(3, -1).T, (2, 1))
    table = np.repeat([0, 1], 90)
    positions_mm = own_mm * (1, 1, -1) + (0, 1000, 900) + np.outer(table, (20, 0, 0))
    csi = np.ones((180, 2, len(TONES_HZ))) * 10 ** (0.015 * own_mm[:, 2, None, None])
    tables = tuple(
        TableSetup(name, n, 90, axes=("x", "y", "z"), follows="t1" if n else None)
        for n, name in enumerate(("t1", "mate"))
    )
    labels = {"table": table, "commanded_z_mm": own_mm[:, 2]}
    return dataset(
        folder, csi, positions_mm, tones_hz=[TONES_HZ] * 2, labels=labels, tables=tables, step_mm=10
    )
