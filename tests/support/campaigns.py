"""Campaigns on a twin that the test can break, and how far their labels are from its truth."""

import itertools
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np
import tomlkit

from csirig.acquisition.engine.instrument import Instrument
from csirig.acquisition.planning.campaign_file import CampaignFile
from csirig.labelling import open_dataset
from csirig.labelling.store.metadata import Metadata
from csirig.labelling.store.verify import verify
from csirig.rig.twin.faults import Fault


def small_campaign(area_mm=(100, 60), *, grid=(), motion=(), model="none", **checks):
    return CampaignFile(
        name="test",
        grid={"area_mm": [[0, 0], area_mm], **dict(grid)},
        motion={"settle_s": 0, **dict(motion)},
        validation={"model": model},
        checks=checks,
    )


def write_settings(path, settings):
    path.write_text(tomlkit.dumps(settings.model_dump(mode="json", exclude_unset=True, exclude_none=True)))
    return path


def true_records(labels, truth):
    order = np.argsort(truth["station_time_ns"], kind="stable")
    found = truth[order[np.searchsorted(truth["station_time_ns"], labels["station_time_ns"], sorter=order)]]
    assert (found["station_time_ns"] == labels["station_time_ns"]).all()
    return found


def label_errors_mm(folder, truth):
    with open_dataset(folder) as data:
        labels = data.labels
    true_mm = true_records(labels, truth)["position_mm"][np.arange(len(labels)), labels["user"]]
    return np.linalg.norm(labels["position_mm"] - true_mm, axis=1)


def assert_whole(folder, truth, within_mm=0.5):
    """Every planned point once, and each where its label says."""
    with open_dataset(folder) as data:
        planned = sum(table.planned for table in data.setup.tables)
        assert len(data) == len(set(zip(data.table.tolist(), data.point.tolist(), strict=True))) == planned
    assert label_errors_mm(folder, truth).max() < within_mm
    assert not verify(folder)


def event_kinds(folder):
    with Metadata(folder) as metadata:
        return [event["kind"] for event in metadata.events()]


def rejected_reasons(folder):
    with Metadata(folder) as metadata:
        return list(metadata.rejected()[1])


def write_hooks(folder, source):
    (folder / "hooks.py").write_text(textwrap.dedent(source))
    return folder / "hooks.py"


@contextmanager
def after_samples(actions):
    """Calls `actions[n]` when a campaign in this process has measured the n-th point that it records."""
    original, stops = Instrument.measure, itertools.count(1)

    def measure(instrument, *arguments, **keys):
        measurement = original(instrument, *arguments, **keys)
        actions.get(next(stops), lambda: None)()
        return measurement

    with mock.patch.object(Instrument, "measure", measure):
        yield


def injecting(twin, faults):
    """`faults` maps a count of stops to the keys of a Fault."""
    return after_samples({stop: partial(twin.inject, Fault(**keys)) for stop, keys in faults.items()})


def start_run(campaign_path, rig_path, out):
    command = [sys.executable, "-m", "csirig.cli", "run", campaign_path, "--rig", rig_path, "--out", out]
    return subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def wait_until(condition, limit_s=120):
    deadline_s = time.monotonic() + limit_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "it never happened"
        time.sleep(0.02)
    return result


def kill_repeatedly(campaign_path, rig_path, out, twin, kills, longest_captures, seed):
    """Kills the command at seeded moments, from start-up on. Gives how often it was still running."""
    rng, hits = np.random.default_rng(seed), 0
    for _ in range(kills):
        goal = len(twin.truth()) + rng.integers(-longest_captures // 8, longest_captures)
        with start_run(campaign_path, rig_path, out) as process:
            wait_until(lambda goal=goal: len(twin.truth()) >= goal or process.poll() is not None, 600)
            time.sleep(rng.uniform(0, 0.1 if len(twin.truth()) - goal < 20 else 1.5))
            process.kill()
            assert process.wait() in (0, -signal.SIGKILL), process.stdout.read()
            hits += process.returncode != 0
    return hits


def mixed_faults(count, seed, tables=4):
    """Every fault that a run should get over alone, equally often, in a seeded order."""
    rng = np.random.default_rng(seed)

    def shift(least_mm, most_mm):
        size_mm, angle = np.exp(rng.uniform(np.log(least_mm), np.log(most_mm))), rng.uniform(0, 2 * np.pi)
        return {"x_mm": float(size_mm * np.cos(angle)), "y_mm": float(size_mm * np.sin(angle))}

    def captures(most):
        return {"duration_captures": int(rng.integers(1, most + 1))}

    kinds = [
        lambda: {"kind": "slip", **shift(0.5, 3)},
        lambda: {"kind": "slip", **shift(1, 30)},
        lambda: {"kind": "creep", "moves": int(rng.integers(50, 400)), **shift(1.2, 4)},
        lambda: {"kind": "cancelling_slips", "moves": int(rng.integers(2, 120)), **shift(1.1, 2)},
        lambda: {"kind": "cancelling_slips", "moves": int(rng.integers(2, 120)), **shift(1.1, 8)},
        lambda: {
            "kind": str(rng.choice(["reboot", "silent_reboot", "alarm", "vanish"])),
            "during_move": True,
        },
        lambda: {
            "kind": str(rng.choice(["garbled_reply", "wrong_number", "spliced_reply", "junk", "lost_reply"]))
        },
        lambda: {"kind": str(rng.choice(["false_idle", "dropped_digit", "lost_command", "frozen_position"]))},
        lambda: {
            "kind": str(rng.choice(["drop_reply", "late_reply", "repeat_reply", "error_reply", "restart"]))
        },
        lambda: {
            "kind": str(rng.choice(["stale_frames", "frozen_frame"])),
            "fresh_stamps": bool(rng.integers(2)),
            **captures(8),
        },
        lambda: {"kind": str(rng.choice(["nan", "empty", "silent_user", "lost_lock"])), **captures(8)},
        lambda: {
            "kind": str(rng.choice(["clipping", "low_snr", "dead_antenna", "jumping_antenna"])),
            **captures(3),
        },
        lambda: {"kind": str(rng.choice(["person", "room_door"])), **captures(120)},
    ]
    return [
        kinds[kind % len(kinds)]() | {"table": int(rng.integers(tables))} for kind in rng.permutation(count)
    ]


def mixed_faults_by_point(twin, count, stops, seed):
    """Actions that spread mixed faults over so many stops. Each waits some captures, to hit checks too."""
    rng = np.random.default_rng(seed)

    def inject(keys):
        twin.inject(Fault(**keys, at_capture=len(twin.truth()) + int(rng.integers(1, 200))))

    moments = (1 + rng.choice(stops, count, replace=False)).tolist()
    return {
        stop: partial(inject, keys) for stop, keys in zip(moments, mixed_faults(count, seed), strict=True)
    }
