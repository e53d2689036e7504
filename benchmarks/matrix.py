"""Every kind of rig with every kind of fault (simulated)"""

import argparse
import os
import random
import re
import shutil
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

from harness import benchmark, figure

from fault_matrix import LIMIT_MM, Observed, all_cells, beyond_evidence, run_cell, shortfalls

TRACED_CELLS = 24


def observe(work, seed, cell):
    folder = work / str(cell)
    os.environ["CSIRIG_HOME"] = str(folder / "home")
    try:
        return run_cell(cell, folder / "data", seed)
    except Exception:
        return Observed("in a crash", traceback.format_exc(limit=-3), 0)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def choose(arguments):
    rng, cells = random.Random(arguments.seed), all_cells()
    if arguments.traced:
        cells = rng.sample(all_cells(["traced"]), TRACED_CELLS)
    cells = [cell for cell in cells if re.search(arguments.cells, str(cell))]
    count = arguments.sample or (12 if arguments.quick else len(cells))
    chosen = set(rng.sample(cells, min(count, len(cells))))
    return [cell for cell in cells if cell in chosen]


def main(arguments):
    cells, results = choose(arguments), {}
    with ProcessPoolExecutor(arguments.processes, get_context("spawn")) as pool:
        observed = pool.map(partial(observe, arguments.work, arguments.seed), cells)
        for cell, seen in zip(cells, observed, strict=True):
            results[cell] = seen
            if (found := shortfalls(cell, seen)) or arguments.verbose:
                print(f"{'FAILED' if found else 'ok'} {cell}: {'; '.join(found)} | {seen}", flush=True)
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
    parser.add_argument("--traced", action="store_true", help="a few cells in the room that Sionna RT traces")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--verbose", action="store_true")
    with benchmark(__doc__, parser) as arguments:
        main(arguments)
