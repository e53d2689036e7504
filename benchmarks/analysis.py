"""The analyses on the twin: angles against its truth, and MRT against theory."""

import argparse
from functools import partial

from harness import benchmark, figure

import numpy as np
from known_channels import dataset
from twin_data import ORIGINS_MM, antenna_positions_mm, frequencies_hz, twin_csi

from csirig.labelling import analysis

RIGS = [("ura", "lab-los"), ("ura", "boardroom"), ("ula", "lab-los")]
RIGS += [("distributed", "lab-los"), ("distributed", "boardroom")]
CALIBRATION_PLACES = 300
PANELS = np.arange(64).reshape(8, 8)  # of the distributed array


def random_places_mm(rng, stops):
    """(stops, tables, 3)."""
    return ORIGINS_MM + rng.uniform(0, (1250, 1250, 0), (stops, 4, 3))


def show_misses(name, found):
    for angle in ("azimuth", "elevation"):
        if np.isfinite(misses_deg := np.abs(found[f"{angle}_deg"] - found[f"label_{angle}_deg"])).any():
            what = f"{name}: {len(found)} {angle}s at unseen places"
            for words, percentile in (("median", 50), ("95%", 95), ("worst", 100)):
                figure(f"{what}, {words}", np.percentile(misses_deg, percentile), "deg")
            figure(f"{what}, over 1 degree", 100 * np.mean(~(misses_deg <= 1)), "%")


parser = argparse.ArgumentParser()
parser.add_argument(
    "--seed", type=int, default=100, help="of the places, the noise, the drift and the phases"
)
with benchmark(__doc__, parser) as arguments:
    rng = np.random.default_rng(arguments.seed)
    for array, room in RIGS[: 1 if arguments.quick else None]:
        name, antennas_mm = f"{array}, {room}", antenna_positions_mm(array)
        seeds = {"seed": arguments.seed, "boot": arguments.seed}
        options = {"array": array, "room": room, "synchronised": False, **seeds}
        unseen = 100 if arguments.quick else 4000 if array == "ura" else 1000
        places_mm = random_places_mm(rng, (CALIBRATION_PLACES + unseen) // 4)
        csi, folder = twin_csi(places_mm, **options).reshape(-1, 64, 100), arguments.work / f"{array}-{room}"
        data = dataset(folder, csi, places_mm.reshape(-1, 3), antennas_mm, frequencies_hz())
        for_calibration = rng.permutation(len(data)) < CALIBRATION_PLACES
        calibration = analysis.calibrate(data.subset(for_calibration))
        angles = partial(analysis.arrival_angles, data.subset(~for_calibration), calibration)
        if array == "distributed":
            show_misses(name, np.concatenate([angles(antennas=panel) for panel in PANELS]))
            alone = [angles(antennas=panel, alone=True) for panel in PANELS]
            show_misses(f"{name}, each line alone", np.concatenate(alone))
        else:
            show_misses(name, angles())

        twice_mm = data.positions_mm[:20].repeat(2, axis=0)
        csi = twin_csi(twice_mm, interval_s=60, **options)
        pairs = dataset(folder.with_suffix(".pairs"), csi, twice_mm, antennas_mm, frequencies_hz())
        gains_db = [analysis.precoding_map(pairs, row).gain_db[row + 1] for row in range(0, len(pairs), 2)]
        figure(
            f"{name}: MRT a minute later, worst below 10 log10(64)", 10 * np.log10(64) - min(gains_db), "dB"
        )
