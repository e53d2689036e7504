"""Runs the benchmarks one after another, and fails if any does. Other options are passed on to each."""

import argparse
import subprocess
import sys
from pathlib import Path

NAMES = (
    "matrix",
    "stops",
    "checks",
    "geometry",
    "flying",
    "channel_map",
    "recording",
    "soak",
    "audit",
    "positioning",
    "nomadic",
    "carried",
    "reading",
    "analysis",
    "analysis_speed",
    "explore",
    "exchange",
    "commands",
    "nights",
    "held_stops",
    "tables",
    "station",
    "wifi",
    "twin",
    "bringup",
    "small_labs",
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
arguments, options = parser.parse_known_args()
failed = [
    name
    for name in arguments.only
    if subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py"), *options]).returncode
]
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
