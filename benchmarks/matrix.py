"""Every kind of rig with every kind of fault (simulated)"""

import argparse
import json
import os
import random
import re
import shutil
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from harness import benchmark, figure

from fault_matrix import (
    LIMIT_MM,
    Observed,
    all_cells,
    beyond_evidence,
    run_cell,
    run_cell_by_command,
    shortfalls,
    stage_cells,
    strip_cells,
)

TRACED_CELLS = 24


def observe(run, work, seed, cell):
    folder = work / str(cell)
    os.environ.update(CSIRIG_HOME=str(folder / "home"), CSIRIG_SHARED=str(folder / "shared"))
    try:
        return run(cell, folder / "data", seed)
    except Exception:
        return Observed("in a crash", traceback.format_exc(limit=-3), 0)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def choose(arguments):
    """In a drawn order, so that a run which is cut short is still a fair sample."""
    rng, cells = random.Random(arguments.seed), all_cells() + strip_cells()
    if arguments.stages:
        cells = stage_cells()
    if arguments.traced:
        cells = rng.sample(all_cells(["traced"]), TRACED_CELLS)
    rng.shuffle(cells)
    cells = [cell for cell in cells if re.search(arguments.cells, str(cell))]
    part, parts = arguments.part
    return cells[: arguments.sample or (12 if arguments.quick else None)][part - 1 :: parts]


def earlier_results(path, seed):
    """The latest for each cell's name."""
    records = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return {record["cell"]: Observed(**record["seen"]) for record in records if record["seed"] == seed}


def run_cells(cells, arguments):
    path = arguments.results or arguments.work / "results.jsonl"
    earlier = earlier_results(path, arguments.seed)
    results = {cell: earlier[str(cell)] for cell in cells if str(cell) in earlier}
    left = [cell for cell in cells if cell not in results or shortfalls(cell, results[cell])]
    with ProcessPoolExecutor(arguments.processes, get_context("spawn")) as pool, path.open("a") as file:
        run = run_cell_by_command if arguments.real_time else run_cell
        observed = pool.map(partial(observe, run, arguments.work, arguments.seed), left)
        for cell, seen in zip(left, observed, strict=True):
            results[cell] = seen
            record = {"cell": str(cell), "seed": arguments.seed, "seen": asdict(seen)}
            print(json.dumps(record), file=file, flush=True)
            if (found := shortfalls(cell, seen)) or arguments.verbose:
                print(f"{'FAILED' if found else 'ok'} {cell}: {'; '.join(found)} | {seen}", flush=True)
    return results


def main(arguments):
    cells = choose(arguments)
    results = run_cells(cells, arguments)
    failed = [cell for cell, seen in results.items() if shortfalls(cell, seen)]
    excepted = [cell for cell, seen in results.items() if beyond_evidence(cell) in seen.unchecked]
    faultless = [seen for cell, seen in results.items() if cell.trouble == "none" and seen.samples]
    others = [seen for cell, seen in results.items() if cell not in excepted]
    print(f"endings: {dict(Counter(seen.ending for seen in results.values()))}")
    print(f"beyond evidence, and called unchecked: {dict(Counter(cell.trouble for cell in excepted))}")
    print(f"failed: {dict(Counter(cell.trouble for cell in failed))}")
    figure("cells", len(cells))
    figure("cells that broke a promise", len(failed))
    figure(f"cells with a label over {LIMIT_MM} mm off", sum(seen.worst_mm > LIMIT_MM for seen in others))
    figure("largest label error", max((seen.worst_mm for seen in others), default=0), "mm")
    if faultless:
        figure(
            "most retaken with no fault", max(100 * seen.retaken / seen.samples for seen in faultless), "%"
        )
    if failed:
        raise SystemExit(1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--cells", default="", help="only those whose names match this regular expression")
    parser.add_argument("--sample", type=int, help="only so many, drawn by the seed")
    parser.add_argument("--stages", action="store_true", help="rails, gantries and turntables, not XY tables")
    parser.add_argument("--traced", action="store_true", help="a few cells in the room that Sionna RT traces")
    parser.add_argument(
        "--results", type=Path, help="a file to add to; cells that passed there are not rerun"
    )
    parser.add_argument(
        "--real-time", action="store_true", help="through the installed command: minutes for each cell"
    )
    parser.add_argument("--part", type=int, nargs=2, default=(1, 1), help="2 5 is the second of five parts")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--verbose", action="store_true")
    with benchmark(__doc__, parser) as arguments:
        main(arguments)
