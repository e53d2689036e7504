"""The explorer in Chromium, on a simulated dataset of the paper's size.

Times are the page's own, from a click to the frame that shows its answer. The dataset is in the file cache.
"""

import argparse
import time
from pathlib import Path

from harness import benchmark, figure

import numpy as np
import psutil
from browser import chromium
from explorer import DESK, Visitor, csirig_explore
from twin_data import write_twin_dataset

from csirig.labelling import open_dataset

CLICKS = 12
# Notes when the latest press came, and how long after it each thing was drawn.
STOPWATCH = """
window.took = {};
let pressed = 0;
addEventListener("pointerup", (event) => ([pressed, window.took] = [event.timeStamp, {}]), true);
new MutationObserver((changes) => {
  for (const { target } of changes) {
    const name = target.id === "map" ? target.dataset.state : target.id === "sample-name" ? "sample"
      : target.id === "angles" && target.ariaBusy === "false" ? "angles" : null;
    if (name) requestAnimationFrame(() => (window.took[name] ??= (performance.now() - pressed) / 1000));
  }
}).observe(document, { subtree: true, childList: true, attributeFilter: ["data-state", "aria-busy"] });
"""


def took_s(visitor: Visitor, *names: str) -> float:
    """Of the first of these that has been drawn."""
    for _ in range(10_000):
        if found := [s for name, s in visitor.page.evaluate("window.took").items() if name in names]:
            return min(found)
        time.sleep(0.02)
    raise SystemExit(f"never drawn: {names}; {visitor.troubles}")


def cpu_s(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


parser = argparse.ArgumentParser()
parser.add_argument("--dataset", type=Path, help="a grid to use, in place of simulating one; it is only read")
with benchmark(__doc__, parser) as arguments:
    folder = arguments.dataset or write_twin_dataset(
        arguments.work / "lab", step_mm=125 if arguments.quick else 5, area_mm=((0, 0), (1250, 1250))
    )
    with open_dataset(folder) as data:
        figure("samples", len(data))
        places_mm = np.random.default_rng(0).choice(data.positions_mm, CLICKS)
        for _ in data.batches():
            pass
    with chromium() as browser, browser.new_context(**DESK) as context:
        context.add_init_script(STOPWATCH)
        blank = context.new_page()  # a person's browser is open already
        began_s = time.time()
        with csirig_explore(folder) as (address, started):
            server = psutil.Process(started.pid)
            figure("from the command to its address", time.time() - began_s, "s")
            figure("  the server's processor time", cpu_s(server), "s")
            visitor = Visitor(context, address, blank)
            opened_s = took_s(visitor, "covered", "whole")
            figure("from the address to a map of all the ground", opened_s, "s")
            origin_s = visitor.page.evaluate("performance.timeOrigin") / 1000
            figure("from the command to that map", origin_s + opened_s - began_s, "s")
            figure(
                "from the address to the first sample's angles, with calibration",
                took_s(visitor, "angles"),
                "s",
            )
            figure("from the address to every sample's power", took_s(visitor, "whole"), "s")

            clicks, before_s = [], cpu_s(server)
            for place_mm in places_mm:
                visitor.page.mouse.click(*visitor.on_screen(place_mm))
                clicks.append((took_s(visitor, "sample"), took_s(visitor, "angles")))
            for name, times_s in zip(
                ("CSI and delay profile", "angles too"), np.transpose(clicks), strict=True
            ):
                figure(f"a click: {name}, median", np.median(times_s), "s")
                figure(f"a click: {name}, slowest of {CLICKS}", times_s.max(), "s")
            figure("  the server's processor time, a click", (cpu_s(server) - before_s) / CLICKS, "s")

            before_s = cpu_s(server)
            visitor.page.click("#focus-here")
            figure("a precoding map: all the ground, coarsely", took_s(visitor, "covered", "whole"), "s")
            figure("a precoding map: every sample", took_s(visitor, "whole"), "s")
            figure("  the server's processor time", cpu_s(server) - before_s, "s")

            visitor.page.click("[data-layer=spread]")
            took_s(visitor, "covered", "whole")
            busy_s = []
            for place_mm in places_mm:
                visitor.page.mouse.click(*visitor.on_screen(place_mm))
                busy_s.append(took_s(visitor, "angles"))
            figure("a click while the slowest layer arrives: with angles, median", np.median(busy_s), "s")
            figure("the server's memory", server.memory_info().rss / 1e6, "MB")
            if visitor.troubles:
                raise SystemExit(str(visitor.troubles))
