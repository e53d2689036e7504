"""Small rooms, a model and helpers for the positioning tests."""

import json
from dataclasses import replace

import numpy as np
import pytest
from twin_data import write_twin_dataset
from typer.testing import CliRunner

from csirig.cli.main import app
from csirig.labelling import open_dataset
from csirig.labelling.records import Samples, Setup, State, TableSetup, blank_labels
from csirig.labelling.store.writer import Store
from csirig.models.core.options import Options
from csirig.models.model import load_model
from csirig.models.training.train import train_to_file


@pytest.fixture(scope="session")
def small_room(tmp_path_factory):
    """Makes 625 samples of one table, 10 mm apart."""

    def make(name, **options):
        options = {"step_mm": 10, "area_mm": ((0, 0), (240, 240)), "tables": 1, **options}
        return open_dataset(write_twin_dataset(tmp_path_factory.mktemp("room") / name, **options))

    return make


@pytest.fixture(scope="session")
def lab(small_room):
    return small_room("lab", synchronised=False)


@pytest.fixture(scope="session")
def boardroom(small_room):
    return small_room("boardroom", room="boardroom", boot=1)


@pytest.fixture(scope="session")
def model(lab, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "lab.model"
    train_to_file([lab], path, Options(brief=True))
    return load_model(path)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """In this process, which has TensorFlow already."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    return invoke


def copy_of(data, folder, carry=lambda points_mm: points_mm):
    """The same CSI with other ids, and the whole rig carried elsewhere."""
    samples = data.samples(slice(None, None, -1))
    samples.labels["position_mm"] = carry(samples.labels["position_mm"])
    setup = replace(data.setup, name="copy", antenna_positions_mm=carry(data.antenna_positions_mm))
    with Store.open(folder, setup) as store:
        store.append(samples, State.CONFIRMED)
    return folder


def dataset_of(folder, csi, xy_mm, frequencies_hz, *, clock_groups=(), has_phase=True, time_ns=0):
    """As an import of plain arrays gives it."""
    labels = blank_labels(len(csi))
    labels["point"], labels["time_ns"], labels["position_mm"] = np.arange(len(csi)), time_ns, 0
    labels["position_mm"][:, :2] = xy_mm[:, :2]
    band = float(np.mean(frequencies_hz)), np.array([frequencies_hz])
    rig = np.zeros((csi.shape[1], 3)), (TableSetup("t1", 0, len(csi)),)
    setup = Setup(
        folder.name, "grid", "simulated", *band, *rig, clock_groups=clock_groups, has_phase=has_phase
    )
    with Store.open(folder, setup) as store:
        store.append(Samples(labels, csi.astype(np.complex64)[..., None].view(np.float32)), State.CONFIRMED)
    return open_dataset(folder)
