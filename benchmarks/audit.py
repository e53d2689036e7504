"""Sample checks, references and the audit (simulated, unless marked as measured)"""

import argparse
import copy
import os
import shutil
import time
from collections import defaultdict
from pathlib import Path

from harness import benchmark, figure, run_command

import numpy as np
from still_room import StillRoom, rows_mm, write_still_dataset
from twin_data import CARRIER_HZ, TwinRadio, write_twin_dataset

from csirig.labelling import open_dataset
from csirig.labelling.audit.whole_dataset import audit
from csirig.labelling.checks.checker import SampleChecker
from csirig.labelling.dsp.fingerprint import CAPTURES, Fingerprint, Slip, average, stencil_mm
from csirig.labelling.dsp.room_drift import RoomDrift
from csirig.labelling.exchange.importing import import_dataset
from csirig.labelling.exchange.source import Supplied

RADIOS = {"LoS": {}, "nLoS, unsynchronised": {"room": "lab-nlos", "synchronised": False}}
SURPRISES = {
    "1 mm along the row": ((1, 0), None),
    "1 mm across the row": ((0, 1), None),
    "2 mm along the row": ((2, 0), None),
    "2 mm across the row": ((0, 2), None),
    "a person at the edge of the room": ((0, 0), (2500, 4500)),
    "a person between the tables": ((0, 0), (0, 2600)),
}


def everyone(place_mm):
    return np.tile(np.array(place_mm, float), (4, 1))


def sample_checks(name, rows):
    radio, checker = TwinRadio(4, **RADIOS[name]), SampleChecker(4)
    places = [(x, 1250 * row // rows) for row in range(rows) for x in range(0, 1255, 5)[:: (-1) ** row]]
    spent_s, alarms, caught = 0.0, 0, defaultdict(list)
    for stop, at_mm in enumerate(map(everyone, places)):
        time_s = 600 + 0.3 * stop
        if stop > 251 and stop % 251 % 40 == 20:
            for surprise, (shift_mm, person_mm) in SURPRISES.items():
                csi = radio.csi(at_mm + np.multiply(shift_mm, (-1) ** stop), time_s, person_mm)
                caught[surprise] += map(bool, copy.deepcopy(checker).judge(csi, at_mm))
        csi, began_s = radio.csi(at_mm, time_s), time.process_time()
        findings = checker.judge(csi, at_mm)
        spent_s += time.process_time() - began_s
        for table in np.flatnonzero(findings):
            alarms += 1
            checker.accept(table)
    figure(f"{name}: checking a stop", 1e3 * spent_s / len(places), "ms")
    figure(f"{name}: false alarms in {4 * len(places):,} samples", alarms)
    for surprise, found in caught.items():
        figure(f"{name}: one table sees {surprise} at once", 100 * np.mean(found), "%")


def references(name, visits):
    radio, drift, rng = TwinRadio(4, **RADIOS[name]), RoomDrift(), np.random.default_rng(0)
    sites_mm, offsets_mm = rng.uniform(10, 1240, (24, 2)), stencil_mm(CARRIER_HZ)

    def visit(place_mm, time_s):
        frames = np.stack([radio.csi(everyone(place_mm), time_s) for _ in range(CAPTURES)], 1)
        return np.array([average(of_table) for of_table in frames])

    def look(site, time_s, shift_mm=0, drift=drift):
        csi = visit(sites_mm[site % 24] + shift_mm, time_s)
        return [known.compare(now, drift) for known, now in zip(prints[site % 24], csi, strict=True)]

    def decide(site, time_s, shift_mm):
        """Each table's verdict, the visits that it took, and the first visit's comparison."""
        looks = []
        for table in range(4):
            for count in range(1, 9):
                looks += (
                    [look(site + len(looks), time_s + len(looks), shift_mm)] if count > len(looks) else []
                )
                if (verdict := Slip.of([each[table] for each in looks[:count]]).verdict()) != "unsure":
                    break
            yield verdict, count, looks[0][table]

    surveys = [
        np.stack([visit(at + by, 600 + 5 * n) for by in offsets_mm], 1) for n, at in enumerate(sites_mm)
    ]
    prints = [[Fingerprint.fit(csi, offsets_mm, CARRIER_HZ) for csi in survey] for survey in surveys]
    for found in [found for site in range(24) for found in look(site, 800 + 4 * site)]:
        drift.learn(found.change)
    still, slipped, plain = [], [], []
    for site, time_s in enumerate(np.linspace(1000, 30_000, visits)):
        angle = rng.uniform(0, 2 * np.pi)
        slipped += decide(site, time_s, 0.5 * np.array([np.cos(angle), np.sin(angle)]))
        plain += look(site, time_s, drift=None)
        still += decide(site, time_s, 0)
        for *_, found in still[-4:]:
            drift.learn(found.change)
    errors_mm = np.array([found.displacement_mm for *_, found in still])
    figure(
        f"{name}: one visit's error per axis, drift not discounted",
        np.std([f.displacement_mm for f in plain]),
        "mm",
    )
    figure(f"{name}: one visit's error per axis", errors_mm.std(), "mm")
    figure(f"{name}: that error over its stated sigma", (errors_mm.T / [f.sigma_mm for *_, f in still]).std())
    figure(f"{name}: references visited for a table in place", np.mean([count for _, count, _ in still]))
    figure(f"{name}: of {len(still)} tables in place, not cleared", sum(v != "in place" for v, *_ in still))
    figure(f"{name}: of {len(slipped)} slips of 0.5 mm, not caught", sum(v != "slipped" for v, *_ in slipped))


def cancelling_slips(folder, name, side_mm):
    """Each table has a run of 1 to 250 stops in every 600, shifted in a random direction."""
    rng, stops = np.random.default_rng(1), (side_mm // 5 + 1) ** 2
    shifts_mm = np.zeros((stops, 4, 2))
    for table, start in np.ndindex(4, stops // 600):
        first, length = 600 * start + rng.integers(350), int(251 ** rng.random())
        angle, size_mm = rng.uniform(0, 2 * np.pi), rng.choice([0.8, 0.8, 1.1, 1.1, 3, 60])
        shifts_mm[first : first + length, table] = size_mm * np.array([np.cos(angle), np.sin(angle)])
    area_mm = ((0, 0), (side_mm, side_mm))
    write_twin_dataset(folder, area_mm=area_mm, error_mm=shifts_mm.__getitem__, **RADIOS[name])
    with open_dataset(folder) as dataset:
        suspect = audit(dataset).suspect
        off_mm = np.linalg.norm(shifts_mm[dataset.point, dataset.table], axis=1).round(1)
    for size_mm in np.unique(off_mm[off_mm > 0]):
        shifted = off_mm == size_mm
        figure(f"{name}: of {shifted.sum():,} samples {size_mm:g} mm off, missed", (shifted & ~suspect).sum())
    figure(f"{name}: of {(off_mm == 0).sum():,} others, blamed", (suspect & (off_mm == 0)).sum())


def still_room(folder, width_mm, height_mm):
    """A room that shares no code with the twin, and never drifts."""
    write_still_dataset(folder, StillRoom(), rows_mm(width_mm, height_mm), tables=range(4))
    with open_dataset(folder) as dataset:
        name = f"still room, {width_mm} x {height_mm} mm: of {len(dataset):,} right labels, blamed"
        figure(name, len(audit(dataset).suspects))


def measured_suspects(folder, arrays, track_rows=None):
    """One for each sample of `arrays`. With `track_rows`, the labels come from those."""
    folder.mkdir()
    np.savez(folder / "csi.npz", **arrays)
    supplied = Supplied(trajectory=None if track_rows is None else folder / "track.csv")
    if supplied.trajectory:
        np.savetxt(supplied.trajectory, track_rows, "%.6f", ",", header="time,x_m,y_m,z_m")
    import_dataset(folder / "csi.npz", folder / "data", supplied=supplied)
    suspect = np.zeros(len(arrays["csi"]), bool)
    with open_dataset(folder / "data") as dataset:
        suspect[dataset.point] = audit(dataset).suspect
    shutil.rmtree(folder)
    return suspect


def measured(folder, source, part, name, trials):
    """Wi-Fi CSI on ten arcs. In each trial, 30 consecutive labels of each arc are shifted by 10 mm."""
    arrays, rng = dict(np.load(source / f"los-a-{part}.npz")), np.random.default_rng(2)
    track_rows = np.loadtxt(source / "los-a-trajectory.csv", delimiter=",", skiprows=1)
    time_s, arcs = arrays["time_ns"] / 1e9, [arrays["arc"] == arc for arc in np.unique(arrays["arc"])]
    figure(
        f"measured, {name}: of {len(time_s):,} right labels, blamed", measured_suspects(folder, arrays).sum()
    )
    counts = defaultdict(list)
    for _ in range(trials):
        labels_mm, rows, wrong = arrays["position_mm"].copy(), track_rows.copy(), np.zeros(len(time_s), bool)
        for arc in arcs:
            run, angle = rng.choice(np.flatnonzero(arc)[:-30]) + np.arange(30), rng.uniform(0, 2 * np.pi)
            shift_mm, wrong[run] = 10 * np.array([np.cos(angle), np.sin(angle)]), True
            labels_mm[run, :2] += shift_mm
            during = (rows[:, 0] > time_s[run[0]] - 0.01) & (rows[:, 0] < time_s[run[-1]] + 0.01)
            rows[during, 1:3] += shift_mm / 1000
        for where, suspect in (
            ("labels", measured_suspects(folder, arrays | {"position_mm": labels_mm})),
            ("tracker's rows", measured_suspects(folder, arrays, rows)),
        ):
            counts[where] += [(suspect[arc & wrong].sum(), suspect[arc & ~wrong].sum()) for arc in arcs]
    for where, pairs in counts.items():
        found, blamed = np.transpose(pairs)
        figure(
            f"measured, {name}: of {len(found)} shifts in the {where}, 24 of 30 found", (found >= 24).sum()
        )
        figure("  the most right labels blamed beside one", blamed.max())


def whole_audit(folder):
    """The command fails if it finds a suspect."""
    cost = run_command("audit", folder)
    with open_dataset(folder) as dataset:
        figure(f"csirig audit of {len(dataset):,} clean samples, with no suspect", cost.wall_s, "s")
    figure("its peak memory", cost.peak_mb, "MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--only", choices=["checks", "references", "slips", "still", "measured", "whole"])
    parser.add_argument("--dataset", help="a clean campaign to audit, in place of a new one")
    with benchmark(__doc__, parser) as arguments:
        quick, wanted = arguments.quick, lambda part: arguments.only in (None, part)
        for name in RADIOS:
            if wanted("checks"):
                sample_checks(name, 2 if quick else 16)
            if wanted("references"):
                references(name, 3 if quick else 75)
            if wanted("slips"):
                cancelling_slips(arguments.work / name, name, 125 if quick else 500)
        if wanted("still"):
            for width_mm, height_mm in [(100, 20)] if quick else [(1250, 20), (250, 250)]:
                still_room(arguments.work / f"still-{width_mm}", width_mm, height_mm)
        if wanted("measured") and (reference := os.environ.get("CSIRIG_REFERENCE_DATA")):
            for part, name in [("train", "four laps"), ("test", "one lap")][quick:]:
                measured(arguments.work / part, Path(reference, "data/wsr"), part, name, 1 if quick else 5)
        elif wanted("measured"):
            print("measured: skipped; set CSIRIG_REFERENCE_DATA")
        if wanted("whole"):
            area_mm = ((0, 0), (100, 100) if quick else (1250, 1250))
            whole_audit(arguments.dataset or write_twin_dataset(arguments.work / "clean", area_mm=area_mm))
