"""The processor time of each analysis for one sample: on a dataset, on its xarray view, and in plain NumPy.

The plain versions read the same samples, and do less: they match no clocks, take out no noise, and search one
grid of directions for a plane wave.
"""

import time

from harness import benchmark

import dask
import numpy as np
from known_channels import CARRIER_HZ, WAVELENGTH_MM, dataset, gaussian, panel_mm, wave

from csirig.labelling import analysis

WIFI_HZ = CARRIER_HZ + 312.5e3 * np.setdiff1d(np.arange(-122, 123), [-1, 0, 1])
RADIOS = {  # antennas, tones, samples
    "64 x 100": (panel_mm(8, 8, 70), CARRIER_HZ + 400e3 * np.arange(100), 1200),
    "4 x 242, uneven": (panel_mm(1, 4), WIFI_HZ, 4000),
    "32 x 1024": (panel_mm(4, 8), CARRIER_HZ + 48828 * np.arange(1024), 240),
    "2 x 16": (panel_mm(1, 2), CARRIER_HZ + 1e6 * np.arange(16), 40_000),
}
FEWER_FOR_SPECTRUM = 20


def analyses(calibration):
    return {
        "signal_levels": analysis.signal_levels,
        "delay_profile": analysis.delay_profile,
        "delay_spread": analysis.delay_spread,
        "calibrate": analysis.calibrate,
        "arrival_angles": lambda data: analysis.arrival_angles(data, calibration),
        "angle_delay_spectrum": lambda data: analysis.angle_delay_spectrum(data, calibration),
        "precoding_map": lambda data: analysis.precoding_map(data, 0),
        "correlation_map": lambda data: analysis.correlation_map(data, 0),
        "correlation_by_distance": analysis.correlation_by_distance,
    }


def plain_analyses(first, antennas_mm, spectrum):
    """Of (samples, antennas, subcarriers), on the grid that this spectrum has."""
    tones, window = first.shape[1], np.hanning(first.shape[1]).astype(np.float32)
    azimuth = np.radians(spectrum.azimuth_deg)[:, None]
    elevation = np.radians(np.arange(-90, 91, 2.5) if np.ptp(antennas_mm[:, 2]) else np.zeros(1))
    ways = np.stack(np.broadcast_arrays(np.cos(azimuth) * np.cos(elevation), 0, np.sin(elevation)), -1)
    steering = np.exp(-2j * np.pi * ways.reshape(-1, 3) @ antennas_mm.T / WAVELENGTH_MM).astype(np.complex64)

    def responses(csi):
        return np.fft.ifft(csi * window, 4 * tones)

    def profiles(csi):
        return (np.abs(responses(csi)) ** 2).mean(1)

    def spread(csi):
        shares, delays = (power := profiles(csi)) / power.sum(1, keepdims=True), np.arange(4 * tones)
        return np.sqrt(shares @ delays**2 - (shares @ delays) ** 2)

    def spectra(csi):
        beams = (steering @ own[:, : len(spectrum.delay_ns)] for own in responses(csi))
        return sum((np.abs(own) ** 2).reshape(len(azimuth), len(elevation), -1).max(1) for own in beams)

    def correlation(csi):
        return np.abs(np.einsum("nak,ak->n", csi, first.conj())) / np.linalg.norm(csi, axis=(1, 2))

    return {
        "signal_levels": lambda csi: (np.abs(csi) ** 2).mean((1, 2)),
        "delay_profile": profiles,
        "delay_spread": spread,
        "arrival_angles": lambda csi: np.abs(responses(csi)[..., 0] @ steering.T).argmax(1),
        "angle_delay_spectrum": spectra,
        "precoding_map": lambda csi: (np.abs((csi * first.conj()).sum(1)) ** 2).mean(1),
        "correlation_map": correlation,
    }


def microseconds(samples, work, *given):
    began_s = time.process_time()
    dask.compute(work(*given), traverse=False)
    return f"{1e6 * (time.process_time() - began_s) / samples:12.1f}"


def in_batches(work, data):
    return [work(csi) for csi, _ in data.batches(max(1, 2**19 // data.csi[0].size))]


with benchmark(__doc__) as arguments, dask.config.set(scheduler="synchronous"):
    rng = np.random.default_rng(0)
    for number, (radio, (antennas_mm, tones_hz, count)) in enumerate(RADIOS.items()):
        count //= 5 if arguments.quick else 1
        users_mm = rng.uniform((-600, 1500, 400), (600, 2700, 400), (count, 3))
        csi = wave(users_mm, antennas_mm, tones_hz)
        csi += 0.02 * gaussian(rng, *csi.shape)
        whole = dataset(arguments.work / str(number), csi, users_mm, antennas_mm, tones_hz)
        calibration = analysis.calibrate(whole)
        spectrum = analysis.angle_delay_spectrum(whole.subset([0]).to_xarray(), calibration)
        plain = plain_analyses(whole.csi[0], antennas_mm, spectrum)
        print(f"{f'{radio}, {count:,} samples; in microseconds':<48}{'dataset':>12}{'view':>12}{'NumPy':>12}")
        for name, work in analyses(calibration).items():
            data = whole.subset(slice(count // FEWER_FOR_SPECTRUM)) if "spectrum" in name else whole
            costs = [microseconds(len(data), work, form) for form in (data, data.to_xarray())]
            costs += [microseconds(len(data), in_batches, plain[name], data)] if name in plain else []
            print(f"  {name:<46}{''.join(costs)}", flush=True)
