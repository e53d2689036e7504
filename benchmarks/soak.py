"""Faults and kills on the twin (simulated)"""

import argparse
import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from harness import benchmark, figure, run_command

import numpy as np
from campaigns import (
    assert_whole,
    event_kinds,
    kill_repeatedly,
    label_errors_mm,
    mixed_faults_by_point,
    small_campaign,
    true_records,
    write_settings,
)
from twin_data import twin_rig

from csirig.acquisition.devices.interlock import Interlock
from csirig.acquisition.engine.control import read_status
from csirig.acquisition.twin_rig import running_twin
from csirig.labelling import open_dataset
from csirig.labelling.records import State
from csirig.labelling.store.metadata import Metadata
from csirig.rig.twin.faults import Fault


def record(out, campaign, rig, actions):
    """Runs the command, and calls `actions[n]` after n recorded points. Gives the safety stops cleared."""
    campaign_path = write_settings(out.with_suffix(".campaign.toml"), campaign)
    rig_path, ended = write_settings(out.with_suffix(".rig.toml"), rig), threading.Event()

    def follow():
        while not ended.wait(0.05):
            points = status.recorded / len(rig.tables) if (status := read_status(out)) else 0
            for point in [point for point in actions if point <= points]:
                actions.pop(point)()

    with ThreadPoolExecutor(1) as pool, ExitStack() as stack:
        follower = pool.submit(follow)
        stack.callback(ended.set)
        for latches in itertools.count():
            try:
                run_command("run", campaign_path, "--rig", rig_path, "--out", out)
                break
            except SystemExit:  # random slips can bunch up like a snag; play the operator
                if latches == 5 or not Interlock(rig).latched():
                    raise
                run_command("clear", "--rig", rig_path)
    follower.result()
    assert not actions, "some faults were never injected"
    return latches


def soak(out, side_mm, count, seed, **twin_keys):
    stops = (side_mm // 5 + 1) ** 2
    with running_twin(twin_rig(seed=seed, **twin_keys)) as (rig, twin):
        rig = rig.model_copy(update={"station": rig.station.model_copy(update={"timeout_s": 0.5})})
        faults = mixed_faults_by_point(twin, count, stops - 200, seed)
        latches = record(out, small_campaign((side_mm, side_mm)), rig, faults)
        truth = twin.truth()
    errors_mm = label_errors_mm(out, truth)
    with Metadata(out) as metadata:
        rejected = metadata.rejected()[0]
    print(f"{twin_keys}: events {dict(Counter(event_kinds(out)))}")
    figure("samples", len(errors_mm))
    figure("faults", count)
    figure("safety stops that had to be cleared", latches)
    with open_dataset(out) as data:
        true = true_records(data.labels, truth)
    figure(
        "samples kept with a person or an open door",
        ((true["door_opened"] > 0) | ~np.isnan(true["person_mm"][:, 0])).sum(),
    )
    figure("largest label error", errors_mm.max(), "mm")
    figure("labels more than 0.5 mm off", (errors_mm > 0.5).sum())
    figure("retaken stops for each fault", len(set(rejected["time_ns"].tolist())) / count)
    figure("captures beyond one a stop, for each fault", (len(truth) - stops) / count)
    assert_whole(out, truth)


def smallest_slips(out, count, seed, **twin_keys):
    """Slips of 0.5 mm, in any direction, each with 600 stops to itself."""
    rng = np.random.default_rng(seed)
    faults = {
        600 * number + int(rng.integers(1, 100)): {
            "kind": "slip",
            "table": number % 4,
            "x_mm": 0.5 * np.cos(angle),
            "y_mm": 0.5 * np.sin(angle),
        }
        for number, angle in enumerate(rng.uniform(0, 2 * np.pi, count))
    }
    with running_twin(twin_rig(seed=seed, **twin_keys)) as (rig, twin):
        actions = {point: partial(twin.inject, Fault(**keys)) for point, keys in faults.items()}
        record(out, small_campaign((1250, 12 * count)), rig, actions)
        truth = twin.truth()
    with Metadata(out) as metadata:
        labels = np.sort(np.concatenate([metadata.labels(s) for s in State]), order="sample_id")
    true_mm = true_records(labels, truth)["position_mm"][np.arange(len(labels)), labels["user"]]
    slipped = np.linalg.norm(labels["position_mm"] - true_mm, axis=1) > 0.4
    edges = [np.diff(slipped[labels["table"] == table], prepend=0, append=0) for table in range(4)]
    spells = np.concatenate([np.flatnonzero(edge < 0) - np.flatnonzero(edge > 0) for edge in edges])
    print(f"{twin_keys}: {count} slips of 0.5 mm; {event_kinds(out).count('slip')} were reported")
    figure("most stops recorded before one was cured", spells.max())
    figure("slipped samples that were kept", (label_errors_mm(out, truth) > 0.4).sum())


def kills(work, count, seed):
    with running_twin(twin_rig(seed=seed)) as (rig, twin):
        campaign = write_settings(work / "campaign.toml", small_campaign((1250, 6 * count)))
        rig_path, out = write_settings(work / "rig.toml", rig), work / "killed"
        hits = kill_repeatedly(campaign, rig_path, out, twin, count, 1000, seed)
        with Metadata(out) as metadata:
            figure("samples confirmed by the runs that were killed", len(metadata.labels(State.CONFIRMED)))
        run_command("run", campaign, "--rig", rig_path, "--out", out)
        errors_mm = label_errors_mm(out, twin.truth())
        figure("kills that hit a running command", hits)
        figure("samples", len(errors_mm))
        figure("largest label error", errors_mm.max(), "mm")
        assert_whole(out, twin.truth())


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--only", choices=["synchronised", "unsynchronised", "slips", "kills"])
    parser.add_argument("--seed", type=int, default=1)
    with benchmark(__doc__, parser) as arguments:
        size = (300, 26) if arguments.quick else (800, 208)
        for name in ("synchronised", "unsynchronised"):
            if arguments.only in (None, name):
                soak(arguments.work / name, *size, arguments.seed, synchronised=name == "synchronised")
        if arguments.only in (None, "slips"):
            for room, synchronised in (("lab-los", True), ("lab-nlos", False)):
                count = 4 if arguments.quick else 20
                smallest_slips(
                    arguments.work / room, count, arguments.seed, room=room, synchronised=synchronised
                )
        if arguments.only in (None, "kills"):
            kills(arguments.work, 5 if arguments.quick else 100, arguments.seed)
