"""The live page and the report, on a full-size campaign (simulated).

Records the paper's grid on the instant twin, while a page in Chromium is in turn shown and hidden.
"""

import argparse
import math
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import harness
from harness import figure

import numpy as np
import psutil
from browser import CHROMIUM, chromium, csirig_serve
from night_helpers import until, write_campaign

from csirig.acquisition.engine.control import read_status, remember_run
from csirig.acquisition.planning.campaign_file import load_campaign
from csirig.acquisition.planning.plan import make_plan
from csirig.acquisition.rig_file import load_rig
from csirig.labelling.store.writer import Store

SPELL_S = 6
SET_HIDDEN = """hidden => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
}"""


def cpu_s(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes if process.is_running())


def watch_a_recording(browser, work, quick, most_rounds):
    campaign = write_campaign(work / "grid.toml", side_mm=300 if quick else 1250)
    command = [
        sys.executable,
        "-m",
        "csirig.cli",
        "run",
        campaign,
        "--rig",
        "twin-demo",
        "--out",
        work / "data",
    ]
    spells = []  # samples/s, the server's share of a core, the browser's
    with (
        csirig_serve() as (address, server),
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run,
    ):
        until(lambda: (status := read_status(work / "data")) and status.recorded)
        page = browser.new_page()
        page.goto(address)
        browsers = [child for child in psutil.Process().children(recursive=True) if "chrom" in child.name()]

        def reading():
            status = read_status(work / "data")
            used_s = cpu_s([psutil.Process(server.pid)]), cpu_s(browsers)
            return status, np.array([status.updated_ns / 1e9, status.recorded, *used_s])

        while len(spells) < 4 * most_rounds:
            page.evaluate(
                SET_HIDDEN, len(spells) % 4 in (1, 2)
            )  # shown, hidden, hidden, shown: trends cancel
            _, before = reading()
            time.sleep(SPELL_S / 6 if quick else SPELL_S)
            status, after = reading()
            if not status.alive or status.recorded == status.planned:
                break
            spells.append((after - before)[1:] / (after - before)[0])
        page.close()
        if cut_short := len(spells) == 4 * most_rounds:
            run.terminate()
    if run.returncode and not cut_short:
        raise SystemExit("the recording failed")
    rounds = np.array(spells[: len(spells) // 4 * 4]).reshape(-1, 4, 3)
    shown, hidden = rounds[:, [0, 3]].mean(1), rounds[:, [1, 2]].mean(1)
    slower = 100 * (1 - shown[:, 0] / hidden[:, 0])
    figure("recording, page hidden", hidden[:, 0].mean(), "samples/s")
    figure("recording, page shown", shown[:, 0].mean(), "samples/s")
    figure(f"slower by, mean of {len(slower)} rounds", slower.mean(), "%")
    figure("  its standard error", slower.std() / max(len(slower) - 1, 1) ** 0.5, "%")
    figure("the shown page costs the server", 100 * (shown - hidden)[:, 1].mean(), "% of a core")
    figure("and the browser, drawing with no GPU", 100 * (shown - hidden)[:, 2].mean(), "% of a core")
    return work / "data"


def add_estimates(folder):
    """The most that validation can leave for the page to read: one estimate for each sample."""
    with Store.open_existing(folder) as store:
        labels = store.labels()
        noise_mm = np.random.default_rng(0).normal(0, 5, (len(labels), 2))
        for part in np.array_split(np.arange(len(labels)), 250):
            store.add_predictions(labels["sample_id"][part], labels["position_mm"][part, :2] + noise_mm[part])
    return len(labels)


def load_page(browser, address):
    page = browser.new_page()
    began_s = time.perf_counter()
    page.goto(address)
    page.evaluate("new Promise(drawn => requestAnimationFrame(() => setTimeout(drawn)))")
    taken_s = time.perf_counter() - began_s
    assert page.locator(".cells").count() and page.locator("#errors path").count()
    page.close()
    return taken_s


def time_the_page(browser, folder):
    cold_s, warm_s = [], []
    remember_run(folder)  # as the latest, which the page opens on
    for _ in range(3):
        with csirig_serve() as (address, _):
            cold_s.append(load_page(browser, address))
            warm_s.append(load_page(browser, address))
    figure("page loaded and drawn, first visit (median of 3)", statistics.median(cold_s), "s")
    figure("page loaded and drawn, second visit", statistics.median(warm_s), "s")


def linked_copy(source, folder):
    """Shards never change, so they can be shared."""

    def copy(file, to):
        (os.link if file.endswith(".h5") else shutil.copy)(file, to)

    shutil.copytree(source, folder, copy_function=copy)
    plan = make_plan(load_campaign("paper-grid"), load_rig("twin-demo"))
    with Store.open_existing(folder) as store:
        store.put_arrays("plan", {"targets_mm": plan.targets_mm, "wanted": plan.wanted})
    return folder


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument(
        "--dataset", type=Path, help="a finished paper-grid on the same disk: record only 3 minutes"
    )
    with harness.benchmark(__doc__, parser) as arguments:
        if not CHROMIUM:
            raise SystemExit("this benchmark needs Chromium on the PATH")
        with chromium() as browser:
            rounds = 8 if arguments.dataset else math.inf
            folder = watch_a_recording(browser, arguments.work, arguments.quick, rounds)
            if arguments.dataset:
                folder = linked_copy(arguments.dataset, arguments.work / "full")
            figure("samples in the dataset", add_estimates(folder))
            time_the_page(browser, folder)
        cost = harness.run_command("report", folder)
        figure("csirig report", cost.wall_s, "s")
        figure("  its peak memory", cost.peak_mb, "MB")
        figure("  its size", (folder / "report.html").stat().st_size / 1e3, "kB")


if __name__ == "__main__":
    main()
