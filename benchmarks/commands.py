"""Every command and function that handles a dataset, at three sizes (simulated)

The twin records 4 x 4 antennas and 32 subcarriers, so that ten times the paper's sample count fits a disk.
The sizes take turns at each command, because a machine's speed wanders.
"""

import argparse
import statistics

from harness import benchmark, figure, run_command

from campaigns import small_campaign, write_settings
from twin_data import twin_rig, write_twin_dataset

SIZES = {"small": (100, 5), "paper": (1250, 5), "tenfold": (1250, 1250 / 793)}  # side and step in mm


def start_up(work):
    for arguments in (
        ["--help"],
        ["plan", "paper-grid", "--rig", "paper-ura", "--picture", work / "plan.png"],
        ["queue", "add", "paper-grid", "--rig", "twin-demo", "--out", work / "queued"],
        ["queue", "list"],
        ["doctor", "--rig", "twin-demo"],
    ):
        runs = 1 if "add" in arguments else 5
        wall_s = statistics.median(run_command(*arguments).wall_s for _ in range(runs))
        figure(f"csirig {' '.join(arguments[:2])}", wall_s, "s")


def life_of_a_dataset(work, side_mm, step_mm, without_run):
    """The commands' arguments, by name."""
    work.mkdir()
    array = {"rows": 4, "columns": 4, "centre_mm": (70, 0, 1035)}
    rig = write_settings(work / "rig.toml", twin_rig(array=array, subcarriers=32))
    campaign = small_campaign((side_mm,) * 2, grid={"step_mm": step_mm}, model="auto")
    campaign = write_settings(work / "grid.toml", campaign)
    data, model, export = work / "data", work / "data.model", work / "export"
    run = ["run", campaign, "--rig", rig, "--out", data]
    commands = {
        "plan": ["plan", campaign, "--rig", rig, "--picture", work / "plan.png"],
        "run": run,
        "info": ["info", data],
        "verify": ["verify", data, "--complete"],
        "audit": ["audit", data, "--out", work / "audit.npy"],
        "report": ["report", data],
        "train": ["train", data, "--out", model],
        "evaluate": ["evaluate", model, data, "--out", work / "scores"],
        "predict": ["predict", model, data, "--out", work / "predicted.npy"],
        "export": ["export", data, export],
        "import": ["import", export, work / "imported"],
        "mirror": ["mirror", data, work / "mirror"],
        "reject": ["reject", data, "--table-area", "0,0,20,20", "--reason", "benchmark"],
        "run, to retake those": run,
    }
    if without_run:
        area_mm = ((0, 0), (side_mm, side_mm))
        write_twin_dataset(data, step_mm=step_mm, area_mm=area_mm, array=(4, 4), subcarriers=32)
        commands = {name: arguments for name, arguments in commands.items() if arguments is not run}
    return commands


def time_command(name, lives):
    costs = {}
    for size, commands in lives.items():
        cost = costs[size] = run_command(*commands[name])
        memory = f"{cost.peak_mb:.0f} MB, {max(cost.family_mb, cost.peak_mb):.0f} in all"
        figure(f"{name}: {size} (CPU {cost.cpu_s:.1f} s; {memory})", cost.wall_s, "s")
    if {"paper", "tenfold"} <= costs.keys():
        paper, tenfold = costs["paper"], costs["tenfold"]
        figure(f"  growth (CPU {tenfold.cpu_s / paper.cpu_s:.1f} x)", tenfold.wall_s / paper.wall_s, "x")


def time_functions(sizes, work):
    from functions import function_times_s

    times_s = {size: function_times_s(work / size / "data", work / size / "data.model") for size in sizes}
    for name in times_s[sizes[0]]:
        for size in sizes:
            figure(f"{name}: {size}", 1e3 * times_s[size][name], "ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--sizes", nargs="*", choices=list(SIZES), default=list(SIZES))
    parser.add_argument(
        "--without-run", action="store_true", help="write the datasets directly: an hour less"
    )
    with benchmark(__doc__, parser) as arguments:
        start_up(arguments.work)
        sizes = ["small"] if arguments.quick else arguments.sizes
        lives = {
            size: life_of_a_dataset(arguments.work / size, *SIZES[size], arguments.without_run)
            for size in sizes
        }
        for name in lives[sizes[0]]:
            time_command(name, lives)
        time_functions(sizes, arguments.work)
