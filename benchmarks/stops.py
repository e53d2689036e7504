"""The cost of a stop, against peers in the same run (the rig is simulated)"""

import os
import shutil
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace

from harness import benchmark, figure, run_command

import numpy as np
import psutil
import serial
from campaigns import small_campaign, write_hooks, write_settings
from twin_data import twin_rig

from csirig.acquisition.twin_rig import running_twin
from csirig.labelling import open_dataset
from csirig.rig.motion import move_time_s

PAPER_STOPS = 63_001
# Reads the clocks inside the command, so that its start and its last audit are left out.
CLOCK_HOOK = """
    import itertools, time, psutil
    calls = itertools.count()
    def side_channels():
        if next(calls) % 100 == 0:
            children_s = [0, 0]
            for child in psutil.Process().children():
                is_audit = "csirig.rig.twin.process:RunningLab" not in child.cmdline()
                children_s[is_audit] += sum(child.cpu_times()[:2])
            with open({log!r}, "a") as file:
                print(time.time(), time.process_time(), *children_s, file=file)
"""
QUICK_HOMING = {"settings": {24: 3000, 25: 5000, 26: 0}}


def clocks():
    return np.array([time.perf_counter(), time.process_time()])


def stop_times_s(work, rig, campaign):
    """Records it, and gives the UTC of each stop."""
    files = write_settings(work / "campaign.toml", campaign), write_settings(work / "rig.toml", rig)
    run_command("run", files[0], "--rig", files[1], "--out", work / "out")
    with open_dataset(work / "out") as data:
        times_ns = np.unique(data.labels["time_ns"])
    shutil.rmtree(work / "out")
    return times_ns / 1e9


def csirig_mean_stop_s(work, rows):
    """The wall time, and the CPU time of the recorder, of the twin and of the live audit."""
    (log := work / "clocks.txt").write_text("")
    rig = twin_rig().model_copy(update={"hooks": write_hooks(work, CLOCK_HOOK.format(log=str(log)))})
    stops_s = stop_times_s(work, rig, small_campaign((1250, 5 * (rows - 1)), grid={"order": "serpentine"}))
    readings = np.loadtxt(log)
    first, last = readings[(readings[:, 0] > stops_s[0]) & (readings[:, 0] < stops_s[-1])][[0, -1]]
    return (last - first) / np.count_nonzero((stops_s > first[0]) & (stops_s < last[0]))


def bluesky_stop_s(stops):
    from bluesky import RunEngine
    from bluesky.plans import list_scan
    from ophyd.sim import SynAxis, SynSignal

    frame = np.zeros((4, 64, 100), np.complex64)
    axes = [SynAxis(name=f"axis{number}") for number in range(8)]
    engine, detector = RunEngine({}), SynSignal(lambda: frame, name="csi")
    # As on the grid, x changes at every stop and y once a row.
    paths = [np.arange(stops) * 5.0, np.arange(stops) // 251 * 5.0] * 4
    began = clocks()
    engine(
        list_scan(
            [detector], *[part for axis, path in zip(axes, paths, strict=True) for part in (axis, list(path))]
        )
    )
    return (clocks() - began) / stops


def qcodes_stop_s(work, stops):
    from qcodes.dataset import Measurement, initialise_or_create_database_at, load_or_create_experiment

    initialise_or_create_database_at(work / "qcodes.db")
    measurement = Measurement(load_or_create_experiment("stops", "csi"))
    names, csi = [f"user{number}" for number in range(4)], np.ones((64, 100), np.complex64)
    measurement.register_custom_parameter("x")
    for name in names:
        measurement.register_custom_parameter(name, paramtype="array", setpoints=["x"])
    began = clocks()
    with measurement.run() as saver:
        for stop in range(stops):
            saver.add_result(("x", 5.0 * stop), *((name, csi) for name in names))
    return (clocks() - began) / stops


def polling_stop_s(stops):
    """The usual driver: send the move, then ask every 100 ms whether the table is idle."""
    with (
        running_twin(twin_rig(1, realtime=True, table=QUICK_HOMING)) as (rig, _),
        serial.serial_for_url(rig.tables[0].port, timeout=20) as port,
    ):
        time.sleep(3)  # the board boots
        for command in (b"$H\n", b"G91\n"):
            port.write(command)
            assert port.read_until(b"ok\r\n").endswith(b"ok\r\n")
        began_s = time.perf_counter()
        for _ in range(stops):
            port.write(b"G0 X5\n")
            port.readline()
            while port.write(b"?") and (report := port.readline()).startswith(b"<Run"):
                time.sleep(0.1)
            assert report.startswith(b"<Idle"), report
        return (time.perf_counter() - began_s) / stops


@contextmanager
def on_one_core():
    """For every thread, and for the processes that they start."""
    cores = os.sched_getaffinity(0)

    def confine(allowed):
        for thread in psutil.Process().threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, allowed)

    confine({min(cores)})
    try:
        yield
    finally:
        confine(cores)


def take_turns(work, rows, rounds):
    """In ms. A machine's speed wanders, so each ratio is of one round."""
    found = [
        (
            *csirig_mean_stop_s(work, rows),
            *bluesky_stop_s(50 * rows),
            *qcodes_stop_s(work, 10 * rows),
        )
        for _ in range(rounds)
    ]
    names = ("wall", "cpu", "twin", "audit", "bluesky_wall", "bluesky_cpu", "qcodes_wall", "qcodes_cpu")
    return SimpleNamespace(**dict(zip(names, 1e3 * np.transpose(found), strict=True)))


def compare(name, ours_ms, bluesky_ms, qcodes_ms):
    figure(f"{name}: csirig", np.median(ours_ms), "ms")
    for peer, theirs_ms in (("Bluesky, no I/O", bluesky_ms), ("QCoDeS, storing only", qcodes_ms)):
        ratios = ours_ms / theirs_ms
        figure(f"  {peer}", np.median(theirs_ms), "ms")
        figure(f"    csirig over it ({ratios.min():.2f} to {ratios.max():.2f})", np.median(ratios))


def software_cost(work, rows, rounds):
    """The twin stands for the hardware. On one core nothing overlaps it, so its time can be taken off."""
    with on_one_core():
        ms = take_turns(work, rows, rounds)
    own_ms, peers_ms = ms.wall - ms.twin, (ms.bluesky_wall, ms.qcodes_wall)
    compare("one core, wall time less the twin's and the audit's", own_ms - ms.audit, *peers_ms)
    compare("one core, wall time less the twin's", own_ms, *peers_ms)
    figure("  the twin's own", np.median(ms.twin), "ms")
    ms = take_turns(work, rows, rounds)
    compare("all cores, processor time", ms.cpu, ms.bluesky_cpu, ms.qcodes_cpu)
    compare("all cores, wall time with the twin's", ms.wall, ms.bluesky_wall, ms.qcodes_wall)


def real_time(work, stops):
    campaign = small_campaign((5 * (stops - 1), 0), grid={"order": "serpentine"}, motion={"settle_s": 0.1})
    for tables in (1, 4):
        rig = twin_rig(tables, realtime=True, table=QUICK_HOMING)
        limit_s = move_time_s(5, 5000 / 60, 500) + 0.1 + rig.twin.capture_s + rig.twin.readout_s
        stop_s = np.median(np.diff(stop_times_s(work, rig, campaign)))
        figure(f"real time, {tables} tables: a stop with 0.1 s of settling", stop_s, "s")
        figure("  over move + settle + capture", stop_s / limit_s)
        figure("  the paper's grid, less the settling", (stop_s - 0.1) * PAPER_STOPS / 3600, "h")
    figure(
        "a driver that polls every 100 ms, motion only", polling_stop_s(stops // 2) * PAPER_STOPS / 3600, "h"
    )


if __name__ == "__main__":
    with benchmark(__doc__) as arguments:
        software_cost(arguments.work, *((2, 1) if arguments.quick else (20, 5)))
        real_time(arguments.work, 12 if arguments.quick else 60)
