"""Positioning on simulated and measured data: accuracy, training time, speed, and people who walk by."""

import argparse
import os
import shutil
import time
from importlib.util import find_spec
from pathlib import Path

from harness import benchmark, figure, run_command

import numpy as np
from sionna_room import trace
from stage_data import write_stage_dataset
from twin_data import CARRIER_HZ, TwinRadio, twin_rig, write_twin_dataset

from csirig.acquisition.planning.campaign_file import CampaignFile
from csirig.acquisition.planning.estimate import stop_times_s
from csirig.acquisition.planning.plan import make_plan
from csirig.labelling import open_dataset
from csirig.labelling.records import Samples, Setup, State, TableSetup, blank_labels
from csirig.labelling.store.writer import Store
from csirig.models.evaluation.score import METHODS, evaluate
from csirig.models.model import load_model
from csirig.models.training import live_validation as live
from csirig.rig.twin.propagation.walker import walker_mm

WALKS_MM = {
    "back": [(-1500, 4400), (1500, 4400)],
    "left": [(-1800, 1100), (-1800, 4000)],
    "right": [(1700, 1100), (1700, 4000)],
    "front": [(-1500, 800), (1500, 800)],
    "middle, across": [(-1500, 2590), (1500, 2590)],
    "middle, along": [(-40, 1100), (-40, 4000)],
}
ROOMS = {"los": "lab-los", "nlos": "lab-nlos"}


class Bench:
    """Makes each dataset and model once."""

    def __init__(self, arguments):
        self.quick = arguments.quick
        self.folder = arguments.keep or arguments.work
        self.folder.mkdir(parents=True, exist_ok=True)
        self.side_mm = 100 if self.quick else 1250

    def twin(self, name, step_mm=5, **radio):
        if not (folder := self.folder / name).exists():
            write_twin_dataset(folder, step_mm=step_mm, area_mm=((0, 0), (self.side_mm,) * 2), **radio)
        return folder

    def room(self, name):
        return self.twin(f"full-{name}", room=ROOMS[name])

    def model(self, name, data, *options):
        path, took = self.folder / f"{name}.model", self.folder / f"{name}.seconds"
        if not path.exists():
            cost = run_command("train", data, "--out", path, *options, *(["--epochs", 8] * self.quick))
            figure(f"{name}: training", cost.wall_s, "s")
            figure(f"{name}: training, processor time", cost.cpu_s, "s")
            figure(f"{name}: training, peak memory", cost.peak_mb, "MB")
            took.write_text(str(cost.wall_s))
        return load_model(path)

    def score(self, name, data, *options):
        show(name, evaluate(self.model(name, data, *options), open_dataset(data)).summary())


def show(name, result):
    for method, title in METHODS.items():
        if method in result:
            figure(f"{name}: {title.lower()}, mean error", result[method]["mean_mm"], "mm")
    figure(f"{name}: model, median", result["network"]["median_mm"], "mm")
    figure(f"{name}: model, 95th percentile", result["network"]["p95_mm"], "mm")
    figure(f"{name}: trusted to {result['tolerance_mm']:.1f} mm", 100 * result["trusted_share"], "%")
    figure(f"{name}: of those, within it", 100 * (result["trusted_within_tolerance"] or 0), "%")


def measured(bench):
    """Wi-Fi CSI with motion-capture labels: trained on four laps of each arc, and tested on the fifth."""
    if not (reference := os.environ.get("CSIRIG_REFERENCE_DATA")):
        print("measured: skipped; set CSIRIG_REFERENCE_DATA")
        return
    train, test = bench.folder / "wsr-train", bench.folder / "wsr-test"
    for part, folder in (("train", train), ("test", test)):
        if not folder.exists():
            run_command("import", Path(reference, "data", "wsr", f"los-a-{part}.npz"), folder)
    show("wsr", evaluate(bench.model("wsr", train), open_dataset(test), [open_dataset(train)]).summary())


def restart(bench):
    """Half an hour after the campaign, with and without a restart. Five captures carry the model over."""
    data = open_dataset(bench.room("los"))
    model, folder, out = bench.model("los", data.path), bench.folder / "few", bench.folder / "carried.model"
    points_mm = np.random.default_rng(0).uniform(0, bench.side_mm, (255, 1, 2)).repeat(4, axis=1)
    radios = TwinRadio(), TwinRadio(boot=5)
    before, after = (np.concatenate([radio.csi(at_mm, 21_000) for at_mm in points_mm]) for radio in radios)
    true_mm = np.concatenate([radios[0].floor.users_mm(at_mm) for at_mm in points_mm])
    np.savez(
        few := bench.folder / "few.npz",
        csi=after[:20],
        position_mm=true_mm[:20],
        frequency_hz=data.frequencies_hz[0],
    )
    shutil.rmtree(folder, ignore_errors=True)
    run_command("import", few, folder)
    figure(
        "restart: carrying over", run_command("train", folder, "--from", model.path, "--out", out).wall_s, "s"
    )
    for name, own, csi in (
        ("before", model, before),
        ("after", model, after),
        ("carried over", load_model(out), after),
    ):
        errors = np.linalg.norm(own.predict(csi[20:]) - true_mm[20:, :2], axis=1)
        figure(f"restart: mean error, {name}", errors.mean(), "mm")


def paper(bench):
    """Its training loop alone gets as long as the whole command took for the default model."""
    data = open_dataset(bench.room("los"))
    bench.model("los", data.path)
    model = bench.model(
        "paper",
        data.path,
        "--model",
        "paper",
        "--minutes",
        float((bench.folder / "los.seconds").read_text()) / 60,
    )
    test = data.select(sample_id=model.split_of(data)["test"][::10])
    figure("paper: samples trained on", model.card.steps * 32)
    figure("paper: mean error", errors_mm(model.estimate_dataset(test).xy_mm, test).mean(), "mm")


def errors_mm(found_mm, data):
    return np.linalg.norm(found_mm - data.positions_mm[:, :2], axis=1)


def others(bench):
    """Other seeds, rooms and arrays, from unsynchronised radios, on a 12.5 mm grid."""
    for seed, room, array in ((7, "boardroom", "ura"), (8, "lab-los", "ula"), (9, "lab-nlos", "distributed")):
        name = f"{room}-{array}"
        data = bench.twin(name, 12.5, room=room, array=array, seed=seed, boot=seed, synchronised=False)
        bench.score(name, data)


def sionna(bench):
    """A ray-traced room, heard at 25 dB SNR by an uncalibrated, unsynchronised radio."""
    if not find_spec("sionna"):
        print("sionna: skipped, as the `sionna` extra is not installed")
        return
    traced, folder = bench.folder / "sionna.npz", bench.folder / "sionna"
    if not traced.exists():
        trace(traced, 10, 250 if bench.quick else 1000)
    if not folder.exists():
        store_traced(np.load(traced), folder)
    bench.score("sionna", folder)
    bench.score("sionna-blocked", folder, "--split", "blocked")


def store_traced(traced, folder):
    csi, rng = traced["csi"], np.random.default_rng(0)
    labels = blank_labels(len(csi))
    labels["point"], labels["position_mm"] = np.arange(len(csi)), traced["positions_mm"]
    tables, band = (TableSetup("t1", 0, len(csi)),), np.linspace(-0.5, 0.5, csi.shape[2])
    setup = Setup(
        "sionna",
        "grid",
        "simulated",
        CARRIER_HZ,
        traced["frequencies_hz"][None],
        traced["antennas_mm"],
        tables,
    )
    gains = np.exp(2j * np.pi * rng.random((csi.shape[1], 1))) / np.sqrt(np.mean(np.abs(csi[::50]) ** 2))
    with Store.open(folder, setup) as store:
        for start in range(0, len(csi), 256):
            heard = csi[start : start + 256] * gains
            turns, taps = rng.uniform(-1, 1, (2, len(heard), 1, 1))
            pairs = (heard * np.exp(2j * np.pi * (turns + taps * band)))[..., None].view(float)
            pairs += rng.normal(0, 10 ** (-25 / 20) / np.sqrt(2), pairs.shape)
            store.append(Samples(labels[start : start + 256], pairs.astype(np.float32)), State.CONFIRMED)


def walks(bench, room):
    """The paper's second experiment, half an hour after the campaign: users at the tables' centres."""
    data, radio = bench.room(room), TwinRadio(room=ROOMS[room])
    centres_mm, slots_s = np.full((4, 2), bench.side_mm / 2), np.arange(24 if bench.quick else 240) * 0.5
    takes = [
        np.concatenate(
            [
                radio.csi(centres_mm, 21_000 + 150 * take + at_s, path and walker_mm(path, 1.037 * at_s))
                for at_s in slots_s
            ]
        )
        for take, path in enumerate([None, *WALKS_MM.values()])
    ]
    means_mm = {}
    for name, options in ((room, []), (f"{room}-robust", ["--robust"])):
        model = bench.model(name, data, *options)
        still, *moving = [model.estimate(take) for take in takes]
        reference_mm = still.xy_mm.reshape(-1, 4, 2).mean(axis=0)
        deviations_mm = np.array(
            [np.linalg.norm(e.xy_mm.reshape(-1, 4, 2) - reference_mm, axis=2).ravel() for e in moving]
        )
        trusted, wrong = np.array([e.trusted for e in moving]), deviations_mm > model.tolerance_mm
        means_mm[name] = deviations_mm.mean()
        figure(f"{name}: validation error, nobody moving", model.card.validation_error_mm, "mm")
        figure(f"{name}: mean deviation over the six walks", means_mm[name], "mm")
        figure(f"{name}: mean deviation of trusted estimates", deviations_mm[trusted].mean(), "mm")
        figure(f"{name}: trusted, nobody moving", 100 * still.trusted.mean(), "%")
        figure(f"{name}: trusted, during walks", 100 * trusted.mean(), "%")
        figure(f"{name}: estimates past the tolerance, of {wrong.size}", wrong.sum())
        figure(f"{name}: of those, trusted", (wrong & trusted).sum())
    figure(f"{room}: robust over plain", means_mm[f"{room}-robust"] / means_mm[room])


def speed(bench):
    data = open_dataset(bench.room("los"))
    model = bench.model("los", data.path)
    cost = run_command("predict", model.path, data.path, "--out", bench.folder / "predicted.npy")
    figure("predict, the whole command", len(data) / cost.wall_s, "samples/s")
    figure("predict, per second of processor time", len(data) / cost.cpu_s, "samples/s")
    capture = data.csi[:4]
    model.predict(capture)
    began_s = time.process_time()
    for _ in range(200):
        model.predict(capture)
    figure("one capture predicted alone, processor time", 5 * (time.process_time() - began_s), "ms")


def validation(bench):
    """Shows LiveValidation a campaign batch by batch. Its cost includes every training."""
    data, folder = open_dataset(bench.room("los")), bench.folder / "live"
    shutil.rmtree(folder, ignore_errors=True)
    found, spent_s = [], 0
    with Store.open(folder, data.setup) as store:
        validator = live.LiveValidation(folder, "auto")
        for end in range(1000, len(data) + 1000, 1000):
            store.append(data.samples(slice(end - 1000, end)), State.CONFIRMED)
            store.seal()  # or its threads would count
            began_s = time.process_time()
            found.append(validator.step(end >= len(data)))
            spent_s += time.process_time() - began_s
    shutil.rmtree(folder)
    figure("live validation, processor time a point", 4000 * spent_s / len(data), "ms")
    ids, xy_mm = map(np.concatenate, zip(*(step[:2] for step in found if step), strict=True))
    errors = errors_mm(xy_mm, data.subset(np.searchsorted(data.sample_id, ids)))
    figure("live validation, samples scored", len(ids))
    figure("live validation, mean error of the first 1,000", errors[:1000].mean(), "mm")
    figure("live validation, mean error of the last 1,000", errors[-1000:].mean(), "mm")


def cube(bench, step_mm=10):
    """A gantry's plan in its own order and time. Then, an hour later, places that lie off its grid."""
    side_mm = 60 if bench.quick else 300
    rig = twin_rig(1, travel_mm=(side_mm,) * 3, table_keys={"z_homes_at": "bottom"})
    campaign = CampaignFile(name="cube", grid={"step_mm": step_mm, "area_mm": [[0] * 3, [side_mm] * 3]})
    plan = make_plan(campaign, rig)
    times_s = stop_times_s(campaign, rig, plan).cumsum()
    figure(f"cube: moves and captures for {len(plan):,} points", times_s[-1] / 3600, "h")
    later_s, between = times_s[-1] + 3600 + 2 * np.arange(500), np.random.default_rng(0).random((500, 3))
    for name, places_mm, at_s in (
        ("cube", plan.targets_mm[:, 0], times_s),
        ("off", side_mm * between, later_s),
    ):
        if not (bench.folder / name).exists():
            write_stage_dataset(bench.folder / name, np.pad(places_mm, [(0, 0), (0, 1)]), times_s=at_s)
    bench.score("cube", bench.folder / "cube")
    model = bench.model("cube", bench.folder / "cube")
    show("cube, off its grid", evaluate(model, open_dataset(bench.folder / "off")).summary())


PARTS = {
    "los": lambda bench: bench.score("los", bench.room("los")),
    "nlos": lambda bench: bench.score("nlos", bench.room("nlos")),
    "blocked": lambda bench: bench.score(
        "los-blocked", bench.room("los"), "--tile-mm", 30 if bench.quick else 100
    ),
    "cube": cube,
    "measured": measured,
    "restart": restart,
    "paper": paper,
    "speed": speed,
    "walks-los": lambda bench: walks(bench, "los"),
    "walks-nlos": lambda bench: walks(bench, "nlos"),
    "others": others,
    "sionna": sionna,
    "validation": validation,  # last, as it keeps TensorFlow to one thread in later commands
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--keep", type=Path, help="keep datasets and models here, and use those that are")
    with benchmark(__doc__, parser) as arguments:
        for part in arguments.parts or PARTS:
            PARTS[part](Bench(arguments))
