"""Geometry by radio, on tables that stand anywhere in many rooms (simulated)"""

import argparse
import time
from collections import Counter, defaultdict

from harness import benchmark, figure

import numpy as np
from geometry_rooms import (
    FAULTS,
    HIDDEN,
    SEEN,
    STAGE_FAULTS,
    radio_in,
    random_estimate,
    random_stage,
    random_table,
    try_stage,
    try_table,
)

from csirig.labelling.evidence import Result

AREAS_MM = ((40, 40), (70, 45), (250, 20), (100, 100), (400, 400))


def trials(rng, rooms, count, faults=("none",), rough=1.0):
    for number in range(count):
        room, fault = rooms[number % len(rooms)], faults[number // len(rooms) % len(faults)]
        antennas, locked = int(rng.choice([1, 4, 16, 64])), bool(rng.random() < 0.6)
        radio = radio_in(room, antennas, seed=int(rng.integers(2**31)), synchronised=locked)
        table, area_mm = random_table(rng, fault, rough), AREAS_MM[rng.integers(len(AREAS_MM))]
        kind = f"{antennas:2} antennas, {'phase-locked' if locked else 'random phase'}"
        yield f"{room} {area_mm}", kind, fault, table, try_table(radio, area_mm=area_mm, **table)


def right_rigs(rng, rooms, count, name):
    results, stops = Counter(), []
    for place, kind, _, table, trial in trials(rng, rooms, count):
        results[trial.verdict.result] += 1
        stops.append(sum(map(len, trial.walked_mm)))
        if trial.verdict.result is Result.FAILED:
            print(f"REFUSED: {place}, {kind}, {table}: {trial.verdict.text}", flush=True)
    figure(f"right rigs, {name}", count)
    figure("  refused", results[Result.FAILED])
    figure("  passed", 100 * results[Result.PASSED] / count, "%")
    figure("  stops, mean", np.mean(stops))
    return results[Result.FAILED]


def wrong_rigs(rng, count):
    refused, passed = defaultdict(list), 0
    for place, kind, fault, _, trial in trials(rng, SEEN, count, tuple(FAULTS)[1:], rough=0.2):
        refused[kind].append(trial.verdict.result is Result.FAILED)
        if trial.verdict.result is Result.PASSED:
            passed += 1
            print(f"PASSED: {place}, {kind}, {fault}", flush=True)
    hidden = trials(rng, HIDDEN, count // 2, tuple(FAULTS)[1:], rough=0.2)
    passed += sum(trial.verdict.result is Result.PASSED for *_, trial in hidden)
    for kind, each in sorted(refused.items()):
        figure(f"wrong tables refused, with line of sight, {kind} ({len(each)})", 100 * np.mean(each), "%")
    figure(f"wrong tables passed, of {count + count // 2}, a third of them with no line of sight", passed)
    return passed


def stages(rng, count):
    """Gives how many right ones were refused, and wrong ones passed."""

    def result(kind, rooms, fault, rough):
        antennas, locked = int(rng.choice([1, 4, 16])), bool(rng.random() < 0.75)
        radio = radio_in(str(rng.choice(rooms)), antennas, seed=int(rng.integers(2**31)), synchronised=locked)
        return try_stage(radio, kind, fault, **random_stage(rng, kind, rough)).verdict.result

    errors = 0
    for kind, faults in STAGE_FAULTS.items():
        right = Counter(result(kind, SEEN + HIDDEN, "none", 1) for _ in range(count))
        wrong = Counter(result(kind, SEEN, str(rng.choice(list(faults))), 0.2) for _ in range(count // 2))
        figure(f"{kind}: right ones refused, of {right.total()}", right[Result.FAILED])
        figure(f"{kind}: wrong ones passed, of {wrong.total()}", wrong[Result.PASSED])
        figure(f"{kind}: wrong ones refused", 100 * wrong[Result.FAILED] / wrong.total(), "%")
        errors += right[Result.FAILED] + wrong[Result.PASSED]
    return errors


def error_bars(rng, count):
    covered, errors = defaultdict(list), defaultdict(list)
    for number in range(count):
        antennas, locked = int(rng.choice([4, 16, 64])), bool(rng.random() < 0.7)
        radio = radio_in(SEEN[number % len(SEEN)], antennas, seed=number, synchronised=locked)
        for key, (found, covers) in random_estimate(rng, radio).items():
            covered[key].append(covers)
            errors[key, f"{antennas:2} antennas"].append(found.errors.max())
    for key, each in covered.items():
        figure(f"the doctor's {key} covers the truth ({len(each)})", 100 * np.mean(each), "%")
    for (key, kind), each in sorted(errors.items()):
        figure(f"  median error bar of {key}, {kind} ({len(each)})", np.median(each))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--rigs", type=int, default=600, help="of each kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--traced", action="store_true", help="only right rigs in the room that Sionna traces"
    )
    parser.add_argument("--stages", action="store_true", help="only rails, gantries and turntables")
    with benchmark(__doc__, parser) as arguments:
        rng, count = np.random.default_rng(arguments.seed), 12 if arguments.quick else arguments.rigs
        if arguments.traced:
            raise SystemExit(right_rigs(rng, ["traced"], count, "in the traced room"))
        if arguments.stages:
            raise SystemExit(bool(stages(rng, count)))
        began_s = time.process_time()
        faults = right_rigs(rng, HIDDEN, count, "with no line of sight")
        faults += right_rigs(rng, SEEN, count, "with a rough origin")
        figure(
            "processor time for a table, with its channels", (time.process_time() - began_s) / count / 2, "s"
        )
        faults += wrong_rigs(rng, count)
        error_bars(rng, count // 4)
        raise SystemExit(bool(faults))
