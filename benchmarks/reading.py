"""The store and the reader: appending, opening, shuffled batches, info, verify, reject and mirror.

Every dataset here holds random numbers: none of these costs depends on the values.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import harness
from harness import figure, run_command

import numpy as np
import psutil
from store_data import make_samples, make_setup

from csirig.labelling import open_dataset
from csirig.labelling.evidence import Claim
from csirig.labelling.records import State
from csirig.labelling.store.writer import Store

PAPER_POINTS = 63_001
BATCH_POINTS = 250  # between two confirmations
BATCH = 256
OPEN = (
    "import sys, time; start = time.perf_counter(); from csirig.labelling import open_dataset;"
    "loaded = time.perf_counter(); open_dataset(sys.argv[1]).positions_mm; end = time.perf_counter();"
    "print(end - start, end - loaded)"
)


def record(folder, setup, points, name):
    """As a run does: a point at a time, confirmed in batches, and now and then a rejection and retake."""
    random, process = np.random.default_rng(0), psutil.Process()
    capture = make_samples(setup, 0, tables_mm=np.zeros((4, 4, 2)))
    capture = replace(capture, raw=random.integers(-400, 400, capture.raw.shape, np.int16))
    waiting, marks, own_s = [], [], time.thread_time()
    with Store.open(folder, setup) as store:
        for point in range(points):
            if point % (points // 10) == 0:
                marks.append((time.process_time(), process.memory_info().rss / 1e6))
            capture.labels["point"] = point
            waiting.append(store.append(capture))
            if len(waiting) == BATCH_POINTS or point == points - 1:
                store.confirm(waiting, evidence=Claim.POSITION, uncertainty_mm=0.3)
                store.add_predictions(np.ravel(waiting), np.zeros((4 * len(waiting), 2)))
                waiting = []
            if point % 1000 == 999:
                old = store.labels(
                    State.CONFIRMED, sample_ids=random.integers(4 * (point - BATCH_POINTS), size=1)
                )
                store.reject(old["sample_id"], "audit")
                store.append(
                    replace(capture, labels=old, raw=capture.raw[: len(old)], tables_mm=None), State.CONFIRMED
                )
    cpu_s, memory_mb = np.transpose(marks)
    figure(f"{name}: CPU a point, all threads", (time.process_time() - cpu_s[0]) / points * 1e3, "ms")
    figure(f"{name}: CPU a point, recording thread", (time.thread_time() - own_s) / points * 1e3, "ms")
    figure(f"{name}: CPU of the 9th tenth against the 2nd", np.diff(cpu_s)[8] / np.diff(cpu_s)[1], "x")
    figure(f"{name}: memory after a fifth", memory_mb[2], "MB")
    figure(f"{name}: memory after nine tenths", memory_mb[9], "MB")


def commands(folder, name):
    runs = [subprocess.check_output([sys.executable, "-c", OPEN, folder]).split() for _ in range(3)]
    with_imports_s, alone_s = np.median(np.array(runs, float), axis=0)
    figure(f"{name}: open_dataset, with imports", with_imports_s, "s")
    figure(f"{name}: open_dataset alone", alone_s, "s")
    copy = folder.with_name("mirror")
    for label, arguments in {
        "info": ["info", folder],
        "report": ["report", folder],
        "verify": ["verify", folder, "--complete"],
        "first mirror": ["mirror", folder, copy],
        "reject one sample": ["reject", folder, "--id", "5-6", "--reason", "benchmark"],
        "next mirror": ["mirror", folder, copy],
    }.items():
        cost = run_command(*arguments)
        figure(f"{name}: {label} (peak {cost.peak_mb:.0f} MB)", cost.wall_s, "s")
    shutil.rmtree(copy)


def rate(batches):
    started = time.perf_counter()
    return sum(len(batch) for batch in batches) / (time.perf_counter() - started)


def shuffled(folder, work, files):
    """Both from the page cache. The files are fewer than the samples, which can only help them."""
    work.mkdir()
    with open_dataset(folder) as data:
        process, peak_mb = psutil.Process(), 0
        started, before_mb = time.perf_counter(), process.memory_info().rss / 1e6
        for _ in data.batches(BATCH):
            peak_mb = max(peak_mb, process.memory_info().rss / 1e6 - before_mb)
        figure(
            f"In order (memory grew {peak_mb:.0f} MB)",
            len(data) / (time.perf_counter() - started),
            "samples/s",
        )
        some = data.subset(slice(files))
        for kind in ("complex128", "complex64"):  # the paper's dataset has files of both
            for index, csi in enumerate(some.csi):
                np.save(work / f"{index:06d}.npy", csi.astype(kind))
            os.sync()
            order, rates = some.batch_indices(BATCH, shuffle=True), []
            for _ in range(5):
                theirs = rate(np.stack([np.load(work / f"{i:06d}.npy") for i in batch]) for batch in order)
                rates.append((theirs, rate(csi for csi, _ in data.batches(BATCH, shuffle=True))))
            theirs, ours = np.median(rates, axis=0)
            figure(f"Shuffled, median of 5 passes: one {kind} .npy a sample", theirs, "samples/s")
            figure("  csirig", ours, "samples/s")
            figure("  ratio", ours / theirs, "x")
            figure("  ratio in the first pass", rates[0][1] / rates[0][0], "x")
    shutil.rmtree(work)


def bulk(folder: Path, setup, points):
    block, started = make_samples(setup, np.arange(BATCH_POINTS)), time.perf_counter()
    with Store.open(folder, setup) as store:
        for _ in range(points // BATCH_POINTS):
            store.append(block, State.CONFIRMED)
            block.labels["point"] += BATCH_POINTS
    figure(
        "Appending in blocks of 1,000, until sealed",
        4 * points / (time.perf_counter() - started),
        "samples/s",
    )


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--only", choices=["paper", "scaling"])
    with harness.benchmark(__doc__, parser) as arguments:
        points, folder = 1000 if arguments.quick else PAPER_POINTS, arguments.work / "dataset"
        if arguments.only != "scaling":
            setup = make_setup(4, 64, 100, points)
            bulk(folder, setup, points // 1000 * BATCH_POINTS)
            shutil.rmtree(folder)
            record(folder, setup, points, "64 x 100")
            shuffled(folder, arguments.work / "npy", min(4 * points, 20_000))
            commands(folder, "64 x 100")
            shutil.rmtree(folder)
        for size in () if arguments.only == "paper" else (points, 10 * points):
            name = f"{4 * size:,} of 8 x 16"
            record(folder, make_setup(4, 8, 16, size), size, name)
            commands(folder, name)
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
