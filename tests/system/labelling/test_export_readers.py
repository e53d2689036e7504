"""Other people's programs on one export. Those that are not installed are skipped."""

import json
import runpy
import shutil
import subprocess

import numpy as np
import pytest
from twin_data import write_twin_dataset

from csirig.labelling import open_dataset
from csirig.labelling.exchange.export import export_datasets
from csirig.labelling.exchange.publishing.publication import load_publication


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("readers")
    write_twin_dataset(folder / "lab", step_mm=250, area_mm=((0, 0), (1250, 1250)), tables=1, array=(2, 3))
    authors = [{"name": "Åby, Zoë", "orcid": "0000-0002-1825-0097", "affiliation": "A: B"}, "The #1 group"]
    publication = load_publication(
        title='A "title": <b>', authors=authors, license="cc-by-4.0", version="1.0"
    )
    return export_datasets([folder / "lab"], folder / "out", publication=publication, calibrated=True).folder


@pytest.fixture(scope="module")
def csi(export):
    return open_dataset(export.parent / "lab").csi[:]


def run(folder, program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    done = subprocess.run([program, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_sha256sum_covers_every_file(export):
    assert run(export, "sha256sum", "-c", "SHA256SUMS").count(": OK") == len(list(export.iterdir())) - 1


def test_the_python_loader(export, csi):
    loader = runpy.run_path(str(export / "load_csi.py"))
    index = loader["read_index"]()
    assert np.array_equal(loader["read_csi"](index[[7, 3]]), csi[[7, 3]])
    assert np.array_equal(index["y_mm"], open_dataset(export).positions_mm[:, 1])
    gain_db, phase_deg = np.loadtxt(export / "calibration.csv", delimiter=",", skiprows=1, usecols=(3, 4)).T
    offsets = 10 ** (gain_db / 20) * np.exp(1j * np.radians(phase_deg))
    assert np.allclose(loader["read_csi"](index, calibrated=True), csi / offsets[:, None], atol=1e-4)


def test_h5dump(export, csi, tmp_path):
    run(export, "h5dump", "-d", "csi", "-b", "LE", "-o", str(tmp_path / "csi"), "lab-000.h5")
    assert np.array_equal(np.fromfile(tmp_path / "csi", "<i2") / 256, csi.view(np.float32).ravel())


def test_xarray(export, csi):
    pytest.importorskip("h5netcdf")
    with pytest.importorskip("xarray").open_dataset(export / "lab-000.h5", engine="h5netcdf") as shard:
        assert shard["csi"].dims == ("sample", "antenna", "subcarrier", "part")
        assert np.array_equal((shard["csi"] * shard["csi_scale"]).sel(part=1), csi.imag)


def test_octave(export, csi):
    script = (
        "d = load_csi('lab-000.h5'); c = load_csi('lab-000.h5', 8, true);"
        "v = [d.csi(8, :, 5), c.csi(1, :, 5)];"
        "printf('%.9g ', size(d.csi), d.position_mm(8, :), real(v), imag(v))"
    )
    numbers = np.array(run(export, "octave-cli", "--norc", "--eval", script).split(), float)
    loader = runpy.run_path(str(export / "load_csi.py"))
    calibrated = loader["read_csi"](loader["read_index"]()[7], calibrated=True)
    values = np.concatenate([csi[7, :, 4], calibrated[0, :, 4]])
    assert np.allclose(
        numbers, [*csi.shape, *open_dataset(export).positions_mm[7], *values.real, *values.imag]
    )


def test_cffconvert(export):
    assert "are valid" in run(export, "cffconvert", "--validate")


def test_mlcroissant(export):
    run(export, "mlcroissant", "validate", "--jsonld", "croissant.json")
    records = run(export, "mlcroissant", "load", "--jsonld", "croissant.json", "--record_set", "samples")
    assert "b'lab-000.h5'" in records


def test_zenodos_metadata_and_the_cards_picture(export):
    deposit = json.loads((export / "zenodo.json").read_text(encoding="utf-8"))["metadata"]
    assert (deposit["upload_type"], deposit["license"]) == ("dataset", "cc-by-4.0")
    assert deposit["description"].startswith("<p>Simulated data") and len(deposit["creators"]) == 2
    assert "](lab.png)" in (export / "README.md").read_text(encoding="utf-8")
    assert (export / "lab.png").read_bytes().startswith(b"\x89PNG")
