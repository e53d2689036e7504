"""What every benchmark shares: its arguments, a work folder, timing, memory and the table it prints."""

import argparse
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

CSIRIG = Path(sysconfig.get_path("scripts"), "csirig")

# The tests' helpers build twin datasets and rigs.
sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))


@contextmanager
def benchmark(
    description: str, parser: argparse.ArgumentParser | None = None
) -> Iterator[argparse.Namespace]:
    """Gives the arguments, with `work` an empty folder that is removed afterwards."""
    parser = parser or argparse.ArgumentParser()
    parser.description = description
    parser.add_argument("--quick", action="store_true", help="small inputs: shows only that it runs")
    parser.add_argument("--work", type=Path, help="where to put large temporary files")
    arguments = parser.parse_args()
    print(f"\n## {description.splitlines()[0]}\n", flush=True)
    with tempfile.TemporaryDirectory(dir=arguments.work, prefix="csirig-") as folder:
        arguments.work = Path(folder)
        os.environ["CSIRIG_HOME"] = str(arguments.work / "home")
        os.environ["CSIRIG_SHARED"] = str(arguments.work / "shared")
        yield arguments


def figure(name: str, value: float, unit: str = "") -> None:
    print(f"{name:<72}{value:>12,.{0 if abs(value) >= 1000 else 3}f} {unit}", flush=True)


@dataclass
class Cost:
    wall_s: float
    cpu_s: float  # with the processes that it waited for
    memory_mb: list[float]  # resident, of the command's own process, over time
    family_mb: float  # the most that it and all its processes held at once

    @property
    def peak_mb(self) -> float:
        return max(self.memory_mb, default=0)


def run_command(*arguments: object) -> Cost:
    """Runs the installed `csirig`, as a user does. If it fails, so does the benchmark."""
    command = [str(CSIRIG), *map(str, arguments)]
    started, cpu_before_s, memory_mb, family_mb = time.perf_counter(), _children_cpu_s(), [], 0
    with psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                memory_mb.append(process.memory_info().rss / 1e6)
                if len(memory_mb) % 5 == 0:
                    family = [process, *process.children(recursive=True)]
                    family_mb = max(family_mb, sum(member.memory_info().rss for member in family) / 1e6)
            time.sleep(min(0.2, 0.002 + (time.perf_counter() - started) / 100))
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} exited with {process.returncode}")
    wall_s = time.perf_counter() - started
    return Cost(wall_s, _children_cpu_s() - cpu_before_s, [mb for mb in memory_mb if mb], family_mb)


def _children_cpu_s() -> float:
    return os.times().children_user + os.times().children_system
