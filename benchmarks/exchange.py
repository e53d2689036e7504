"""Export and import: time, memory and size on simulated samples, beside plain h5py."""

import argparse
import shutil
import time
from pathlib import Path

from harness import benchmark, figure, run_command

import h5py
import numpy as np
from driven_radio import FREQUENCY_HZ, START_S, heading, motive_file, radio_csi, to_and_fro_mm
from twin_data import write_twin_dataset

from csirig.labelling import open_dataset

BASELINE_SAMPLES = 10_000


def size_bytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def plain_h5py_s(data, path):
    """What a script of one's own would take for the CSI alone, scaled up from some of the samples."""
    raw, _ = data.raw(slice(BASELINE_SAMPLES))
    started = time.perf_counter()
    with h5py.File(path, "w") as file:
        file.create_dataset("csi", data=raw, chunks=(1, *raw.shape[1:]), shuffle=True, compression="gzip")
    return (time.perf_counter() - started) * len(data) / len(raw)


def require_equal(data, folder):
    back = open_dataset(folder)
    places = [np.lexsort(each.positions_mm.T) for each in (data, back)]
    some = slice(None, None, max(1, len(data) // 500))
    for name in ("positions_mm", "csi"):
        assert np.array_equal(getattr(data, name)[places[0][some]], getattr(back, name)[places[1][some]]), (
            name
        )


def measure(data, format, work):
    out, back = work / format, work / "back"
    cost = run_command("export", data.path, out, "--format", format)
    figure(f"{format}: export", cost.wall_s, "s")
    figure(f"{format}: export, peak memory", cost.peak_mb, "MB")
    figure(
        f"{format}: complex64 against the whole folder", 8 * np.prod(data.csi.shape) / size_bytes(out), "x"
    )
    if format == "hdf5":
        baseline_s = plain_h5py_s(data, work / "plain.h5")
        figure("plain h5py with gzip: CSI only, no checksums (scaled up)", baseline_s, "s")
        figure("hdf5: plain h5py's time against the export's", baseline_s / cost.wall_s, "x")
        started = time.perf_counter()
        open_dataset(out).close()
        figure("hdf5: opening the export", time.perf_counter() - started, "s")
    else:  # both copies of the whole would take 20 GB
        shutil.rmtree(out)
        run_command("export", data.path, out, "--format", format, "--table", 0)
        data = data.select(table=0)
    cost = run_command("import", out, back, "--format", format)
    figure(f"{format}: import of {len(data):,} samples", cost.wall_s, "s")
    figure(f"{format}: import, peak memory", cost.peak_mb, "MB")
    require_equal(data, back)
    for folder in (out, back):
        shutil.rmtree(folder)


def measure_driven(samples, work):
    """A path driven to and fro: 100 samples and 200 rows of the tracker a second."""
    time_s, rows_s = 1 + np.arange(samples) / 100, np.arange(2 * samples + 400) / 200
    arrays = {
        "frequency_hz": FREQUENCY_HZ,
        "time_ns": START_S * 10**9 + np.rint(time_s * 1e9).astype(np.int64),
    }
    parts = np.array_split(to_and_fro_mm(time_s), samples // 20_000 + 1)
    np.savez(work / "driven.npz", csi=np.concatenate([radio_csi(part) for part in parts]), **arrays)
    (work / "driven.csv").write_text("\n".join(motive_file(rows_s, to_and_fro_mm(rows_s), heading(rows_s))))
    tracker = ("--trajectory", work / "driven.csv", "--zone", "UTC")
    cost = run_command("import", work / "driven.npz", work / "driven", *tracker)
    figure(f"arrays: import of {samples:,} samples with {len(rows_s):,} rows of a tracker", cost.wall_s, "s")
    figure("arrays: import, peak memory", cost.peak_mb, "MB")
    errors_mm = np.linalg.norm(open_dataset(work / "driven").positions_mm - to_and_fro_mm(time_s), axis=1)
    figure("arrays: worst label, from a tracker without noise", errors_mm.max(), "mm")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--dataset", type=Path, help="use this one, in place of simulating 252,004 samples")
    parser.add_argument("--formats", nargs="*", default=["hdf5", "kuleuven", "dichasus"])
    with benchmark(__doc__, parser) as arguments:
        area_mm = ((0, 0), (50, 50) if arguments.quick else (1250, 1250))
        data = open_dataset(arguments.dataset or write_twin_dataset(arguments.work / "lab", area_mm=area_mm))
        figure("samples", len(data))
        for format in arguments.formats:
            measure(data, format, arguments.work)
        measure_driven(2000 if arguments.quick else 360_000, arguments.work)


if __name__ == "__main__":
    main()
