"""The analyses on the twin: angles against its truth, MRT against theory, and what each function costs."""

import time

from harness import benchmark, figure

import numpy as np
from known_channels import dataset
from twin_data import antenna_positions_mm, frequencies_hz, twin_csi, write_twin_dataset

from csirig.labelling import analysis, open_dataset

AREA_MM = ((0, 0), (1250, 1250))
RIGS = [("ura", "lab-los"), ("ula", "lab-los"), ("distributed", "lab-los"), ("ura", "boardroom")]

with benchmark(__doc__) as arguments:
    for array, room in RIGS[: 1 if arguments.quick else None]:
        name, options = f"{array}, {room}", {"array": array, "room": room, "synchronised": False}
        folder = write_twin_dataset(
            arguments.work / f"{array}-{room}", step_mm=125, area_mm=AREA_MM, **options
        )
        data = open_dataset(folder)
        unseen = np.arange(len(data)) % 3 == 0
        calibration = analysis.calibrate(data.subset(~unseen))
        found = analysis.arrival_angles(data.subset(unseen), calibration)
        for angle in ("azimuth_deg", "elevation_deg"):
            if np.isfinite(misses_deg := np.abs(found[angle] - found[f"label_{angle}"])).any():
                for words, percentile in (("median", 50), ("95%", 95), ("worst", 100)):
                    figure(
                        f"{name}: {angle[:-4]} of {len(found)} unseen places, {words}",
                        np.percentile(misses_deg, percentile),
                        "deg",
                    )

        twice_mm = data.positions_mm[::25].repeat(2, axis=0)
        csi = twin_csi(twice_mm, interval_s=60, **options)
        pairs = dataset(
            folder.with_suffix(".pairs"), csi, twice_mm, antenna_positions_mm(array), frequencies_hz()
        )
        gains_db = [analysis.precoding_map(pairs, row).gain_db[row + 1] for row in range(0, len(pairs), 2)]
        figure(
            f"{name}: MRT a minute later, worst below 10 log10(64)", 10 * np.log10(64) - min(gains_db), "dB"
        )

        if (array, room) == RIGS[0]:
            costs = {
                "signal_levels": analysis.signal_levels,
                "signal_levels, snr=False": lambda data: analysis.signal_levels(data, snr=False),
                "delay_profile": analysis.delay_profile,
                "delay_spread": analysis.delay_spread,
                "calibrate": analysis.calibrate,
                "arrival_angles": lambda data, fit=calibration: analysis.arrival_angles(data, fit),
                "angle_delay_spectrum": lambda data, fit=calibration: analysis.angle_delay_spectrum(
                    data, fit
                ),
                "precoding_map": lambda data: analysis.precoding_map(data, 0),
                "correlation_map": lambda data: analysis.correlation_map(data, 0),
            }
            for function, work in costs.items():
                some = data.subset(slice(60)) if "angle" in function else data
                began_s = time.process_time()
                work(some)
                figure(
                    f"{function}: processor time a sample",
                    1e3 * (time.process_time() - began_s) / len(some),
                    "ms",
                )
