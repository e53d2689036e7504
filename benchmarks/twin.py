"""The twin: what it costs, how like the real recordings it is, and calibration against it (simulated)."""

import os
import time
import timeit
from pathlib import Path

import harness
from harness import figure

import numpy as np
import psutil
from channel_statistics import (
    grid_statistics,
    real_grid,
    real_static,
    static_statistics,
    twin_grid,
    twin_static,
)
from misplaced_lab import misplaced_rig, survey_text
from twin_data import TwinRadio, twin_rig

from csirig.acquisition.bringup.fit_placement import calibrate
from csirig.acquisition.devices.open_rig import open_hardware
from csirig.acquisition.twin_rig import running_twin


def frame_ms(room, person_mm=None):
    radio, centres = TwinRadio(room=room), np.full((4, 2), 625)
    return 1e3 * np.median(timeit.repeat(lambda: radio.raw(centres, 0, person_mm), number=1, repeat=200))


def process_cost(stops):
    began_s = time.perf_counter()
    with running_twin(twin_rig()) as (wired, twin):
        figure("start of the twin's process", time.perf_counter() - began_s, "s")
        with open_hardware(wired) as hardware:
            hardware.tables.home()
            process = psutil.Process(twin.process.pid)
            before_s = sum(process.cpu_times()[:2])
            for stop in range(stops):
                hardware.tables.move(dict.fromkeys(range(4), (stop % 250 * 5, 5)))
                hardware.station.capture(time.monotonic_ns())
                hardware.tables.check_still()
            figure("its CPU for a stop", (sum(process.cpu_times()[:2]) - before_s) / stops * 1e3, "ms")


def calibration_errors(work, surveys):
    """The worst corner of four tables, for each of many surveys."""
    rig, corners = misplaced_rig(), 1250 * np.array(list(np.ndindex(2, 2)))
    with running_twin(rig) as (_, twin):
        true_mm = twin.floor.corners_mm().reshape(4, 4, 3).swapaxes(0, 1)
    worst_mm = []
    for seed in range(surveys):
        (work / "survey.csv").write_text(survey_text(twin.floor, 0.2, seed))
        fitted_mm = [fit.placement.to_room(corners) for fit in calibrate(rig, work / "survey.csv", 0.2)]
        worst_mm.append(np.linalg.norm(fitted_mm - true_mm, axis=-1).max())
    figure(f"calibration, 0.2 mm noise: worst label, median of {surveys} surveys", np.median(worst_mm), "mm")
    figure("surveys with every label within 0.5 mm", 100 * np.mean(np.less(worst_mm, 0.5)), "%")


def side_by_side(title, real, twin):
    print(f"\n{title:<40}{'real':>12}{'twin':>12}")
    for name in real:
        print(f"{name:<40}{real[name]:12.4f}{twin[name]:12.4f}")


with harness.benchmark(__doc__) as arguments:
    figure("a frame of 4 x 64 x 100, lab-los", frame_ms("lab-los"), "ms")
    figure("a frame, lab-nlos", frame_ms("lab-nlos"), "ms")
    figure("a frame, lab-los with a person", frame_ms("lab-los", (0, 700)), "ms")
    process_cost(100 if arguments.quick else 2000)
    calibration_errors(arguments.work, 10 if arguments.quick else 500)
    if reference := os.environ.get("CSIRIG_REFERENCE_DATA"):
        for array in ("ura", "ula", "distributed"):
            side_by_side(
                array, grid_statistics(real_grid(Path(reference), array)), grid_statistics(twin_grid(array))
            )
        side_by_side(
            "still room", static_statistics(real_static(Path(reference))), static_statistics(twin_static())
        )
