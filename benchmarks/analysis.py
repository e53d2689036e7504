"""The analyses on the twin: angles against its truth, and MRT against theory."""

import argparse

from harness import benchmark, figure

import numpy as np
from known_channels import LIGHT_MM_S, dataset
from twin_data import ORIGINS_MM, SNR_DB, TwinRadio, antenna_positions_mm, frequencies_hz, twin_csi

from csirig.labelling import analysis

RIGS = [("ura", "lab-los"), ("ura", "boardroom"), ("ula", "lab-los"), ("distributed", "lab-los")]
CALIBRATION_PLACES = 300
PANELS = np.arange(64).reshape(8, 8)  # of the distributed array


def random_places_mm(rng, stops):
    """(stops, tables, 3)."""
    return ORIGINS_MM + rng.uniform(0, (1250, 1250, 0), (stops, 4, 3))


def least_deviation_deg(radio, user_mm, antennas, paths):
    """The Cramér-Rao bound on the direct path's angle at a line, if each path's angle, delay and amplitude
    must be estimated. Their distances and the antennas' offsets are taken as known."""
    signs, shifts_mm, amplitudes = (each[..., :paths] for each in radio.channel.room.images())
    antennas_mm, rad_per_mm = radio.antennas_mm[antennas], 2 * np.pi * radio.frequencies_hz / LIGHT_MM_S
    offsets_mm = antennas_mm - antennas_mm.mean(0)
    rays_mm = (signs * user_mm[:, None] + shifts_mm).T - antennas_mm.mean(0)
    lengths_mm = np.linalg.norm(rays_mm[:, None] - offsets_mm, axis=-1)[..., None]
    waves = np.exp(-1j * lengths_mm * rad_per_mm) * amplitudes[:, None, None] * lengths_mm[0] / lengths_mm
    axis = offsets_mm[0] / np.linalg.norm(offsets_mm[0])
    turning = (offsets_mm @ axis)[:, None] * rad_per_mm
    slopes = np.concatenate(
        [1j * waves * turning, waves, 1j * waves, 1j * waves * (rad_per_mm - rad_per_mm.mean())]
    )
    slopes = slopes.reshape(4 * paths, -1).view(float) * np.sqrt(2 * 10 ** (SNR_DB["distributed"] / 10))
    own = slopes[0] - np.linalg.lstsq(slopes[1:].T, slopes[0], rcond=1e-12)[0] @ slopes[1:]
    sine = np.linalg.norm(np.cross(rays_mm[0], axis)) / np.linalg.norm(rays_mm[0])
    return np.degrees(1 / (np.linalg.norm(own) * sine))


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
        found = np.concatenate(
            [
                analysis.arrival_angles(data.subset(~for_calibration), calibration, antennas=panel)
                for panel in (PANELS if array == "distributed" else [None])
            ]
        )
        for angle in ("azimuth", "elevation"):
            if np.isfinite(misses_deg := np.abs(found[f"{angle}_deg"] - found[f"label_{angle}_deg"])).any():
                what = f"{name}: {len(found)} {angle}s at unseen places"
                for words, percentile in (("median", 50), ("95%", 95), ("worst", 100)):
                    figure(f"{what}, {words}", np.percentile(misses_deg, percentile), "deg")
                figure(f"{what}, over 1 degree", 100 * np.mean(~(misses_deg <= 1)), "%")
        if array == "distributed":
            radio = TwinRadio(**options)
            for paths in (7, 25):  # with one reflection at most, and with two
                bounds_deg = [
                    least_deviation_deg(radio, user_mm, panel, paths)
                    for user_mm in data.positions_mm[:8]
                    for panel in PANELS
                ]
                figure(f"{name}: Cramer-Rao bound among {paths} paths, median", np.median(bounds_deg), "deg")

        twice_mm = data.positions_mm[:20].repeat(2, axis=0)
        csi = twin_csi(twice_mm, interval_s=60, **options)
        pairs = dataset(folder.with_suffix(".pairs"), csi, twice_mm, antennas_mm, frequencies_hz())
        gains_db = [analysis.precoding_map(pairs, row).gain_db[row + 1] for row in range(0, len(pairs), 2)]
        figure(
            f"{name}: MRT a minute later, worst below 10 log10(64)", 10 * np.log10(64) - min(gains_db), "dB"
        )
