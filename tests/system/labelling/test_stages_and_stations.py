"""Heights, angles, users' offsets and several stations, from the store to an export and back."""

import csv
import importlib.util
import shutil
import subprocess
from dataclasses import replace

import h5py
import numpy as np
import pytest
from store_data import SCALE, make_samples, make_setup

from csirig.common.errors import InputError
from csirig.labelling import open_dataset
from csirig.labelling.exchange.export import export_datasets
from csirig.labelling.exchange.importing import import_dataset
from csirig.labelling.exchange.parts import Filters
from csirig.labelling.radio_traits import StationSetup
from csirig.labelling.records import State, TableSetup
from csirig.labelling.store.mirror import mirror
from csirig.labelling.store.verify import verify
from csirig.labelling.store.writer import Store

AXES, POINTS = ("x", "y", "z", "angle"), 30
SETUP = make_setup(
    antennas=5,
    clock_groups=((0, 1, 2), (3, 4)),
    stations=(StationSetup("north", (0, 1, 2)), StationSetup("south", (3, 4))),
)
SETUP = replace(
    SETUP,
    tables=(
        TableSetup("t1", 0, POINTS, axes=AXES),
        TableSetup("left", 1, POINTS, axes=AXES, follows="t1", offset_mm=(0, 60, 0)),
    ),
)
NORTH_AWAY = range(8, 12)


def recorded():
    samples = make_samples(SETUP, np.arange(POINTS))
    labels, point = samples.labels, samples.labels["point"].astype(np.int64)
    labels["commanded_mm"][:, 1] = labels["position_mm"][:, 1] = 0
    labels["commanded_z_mm"] = labels["readback_z_mm"] = 5 * (point // 10)
    labels["position_mm"][:, 2] += labels["readback_z_mm"]
    labels["commanded_deg"] = labels["readback_deg"] = 10 * point
    half = np.radians(labels["readback_deg"]) / 2
    labels["orientation"] = np.column_stack([0 * half, 0 * half, np.sin(half), np.cos(half)])
    away = np.isin(point, NORTH_AWAY)
    labels["missing_stations"], labels["epoch"] = away, point >= NORTH_AWAY.stop
    raw = samples.raw * np.float32(SCALE)
    raw[away, :3] = np.nan
    stamps = {
        "stations_time_ns": labels["time_ns"][:, None] + [1, 3],
        "stations_clock_ns": point[:, None] + [2**60, 7],
        "stations_seq": point[:, None] + [0, 100],
        "stations_epoch": labels["epoch"][:, None] * [1, 0],
    }
    for values in stamps.values():
        values[away, 0] = -1
    places = {"tables_z_mm": labels["readback_z_mm"], "tables_deg": labels["readback_deg"]}
    context = stamps | {name: values[:, None].repeat(2, 1) for name, values in places.items()}
    return replace(samples, raw=raw, scale=1.0, context=context)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stages") / "dataset"
    with Store.open(folder, SETUP) as store:
        store.append(recorded(), State.CONFIRMED)
        store.flush()
        assert_holds_it_all(folder)  # from the journal
    return folder


@pytest.fixture(scope="module")
def export(dataset):
    return export_datasets([dataset], dataset.parent / "export")


def assert_holds_it_all(folder, context=None):
    wanted = recorded()
    with open_dataset(folder, partial=True) as data:
        order = np.lexsort((data.table, data.point))
        found = data.samples(order)
        np.testing.assert_array_equal(found.raw * np.float32(found.scale), wanted.raw)
        assert (data.setup.stations, data.setup.tables) == (SETUP.stations, SETUP.tables)
    for name in set(wanted.labels.dtype.names) - {"sample_id"}:
        np.testing.assert_array_equal(found.labels[name], wanted.labels[name], name)
    for name in context or wanted.context:
        np.testing.assert_array_equal(found.context[name], wanted.context[name], name)


def test_shards_and_a_mirror_hold_it_all(dataset, tmp_path):
    mirror(dataset, tmp_path / "copy")
    for folder in dataset, tmp_path / "copy":
        assert_holds_it_all(folder)
        assert verify(folder) == []
    with h5py.File(next((dataset / "shards").iterdir())) as shard:
        assert list(shard.attrs["station_names"]) == ["north", "south"]
        assert shard["antenna_station"][()].tolist() == [0, 0, 0, 1, 1]


def test_a_reader_gets_no_nan_unless_it_asks(dataset):
    whole, every = open_dataset(dataset), open_dataset(dataset, partial=True)
    assert len(whole) == 2 * (POINTS - len(NORTH_AWAY)) and np.isfinite(whole.csi[:]).all()
    assert len(every.select(station="south")) == 2 * POINTS
    np.testing.assert_array_equal(every.select(station="north").sample_id, whole.sample_id)
    assert (~every.stations["heard"]).sum(0).tolist() == [2 * len(NORTH_AWAY), 0]
    assert not every.stations["epoch"][:, 1].any()
    assert every.subset([]).stations["seq"].shape == (0, 2)


def test_an_area_may_have_heights(dataset):
    plane = open_dataset(dataset).select(area_mm=[[0, 0, 410], [2000, 10, 410]])
    assert set(plane.point) == set(range(20, 30))


def test_xarray_has_them(dataset):
    view = open_dataset(dataset, partial=True).to_xarray()
    assert set(view.z_mm.values) == {400, 405, 410} and view.angle_deg.max() == 290
    assert view.offset_mm.sel(carriage="left", xyz="y") == 60
    assert (
        view.csi.where(view.antenna_station == "south", drop=True).compute(scheduler="sync").notnull().all()
    )
    assert view.stations_heard.sel(station="north").sum() == 2 * (POINTS - len(NORTH_AWAY))


def test_an_export_and_its_import_hold_it_all(export, tmp_path):
    assert_holds_it_all(export.folder)
    assert import_dataset(export.folder, tmp_path / "back").rejected == {}
    assert_holds_it_all(tmp_path / "back")
    card = (export.folder / "README.md").read_text()
    for said in "north: 3 antennas, missing from 8 samples", "(0, 60, 0) mm", "30, from 0° to 290°":
        assert said in card
    assert any("a station is missing from 8 samples" in note for note in export.notes)


def test_the_python_loader_has_them(export):
    spec = importlib.util.spec_from_file_location("load_csi", export.folder / "load_csi.py")
    loader = importlib.util.module_from_spec(spec)
    exec(spec.loader.get_data(spec.origin), vars(loader))
    index, stamps = loader.read_index(), loader.read_stations()
    np.testing.assert_array_equal(index["angle_deg"], 10 * index["point"])
    np.testing.assert_array_equal(np.isnan(loader.read_csi(index)).any((1, 2)), index["missing_stations"])
    assert len(stamps) == 4 * POINTS - 2 * len(NORTH_AWAY) and stamps["clock_ns"].max() == 2**60 + 29


@pytest.mark.skipif(not shutil.which("octave-cli"), reason="Octave is not installed")
def test_the_octave_loader_has_them(export):
    script = (
        "d = load_csi('bench-000.h5'); printf('%d ', max(d.readback_deg), sum(d.missing_stations), "
        "d.antenna_station, d.stations_seq(end, :))"
    )
    command = ["octave-cli", "--norc", "--eval", script]
    done = subprocess.run(command, cwd=export.folder, capture_output=True, text=True)
    assert done.stdout.split() == ["290", "8", "0", "0", "0", "1", "1", "29", "129"], done.stderr


@pytest.mark.parametrize("format", ["kuleuven", "dichasus"])
def test_other_layouts_say_what_they_lack_and_lose_none_of_it(dataset, tmp_path, format):
    export = export_datasets([dataset], tmp_path / "export", format)
    lacks = "has no place for the orientation and each station's times and epochs"
    assert any(lacks in note for note in export.notes) and lacks in (export.folder / "README.md").read_text()
    scene = export.folder / "ultra_dense/bench" if format == "kuleuven" else export.folder
    import_dataset(scene, tmp_path / "back", format)
    assert_holds_it_all(tmp_path / "back", [name for name in recorded().context if "stations" in name])


def test_a_layout_without_heights_refuses_a_volume(dataset, tmp_path):
    with pytest.raises(InputError, match="several heights"):
        export_datasets([dataset], tmp_path / "export", "kuleuven", release="paper")
    assert not (tmp_path / "export").exists()


@pytest.mark.parametrize(("name", "antennas", "lacking"), [("south", [3, 4], 0), ("north", [0, 1, 2], 8)])
def test_one_station_exports_with_all_that_it_heard(dataset, tmp_path, name, antennas, lacking):
    export = export_datasets([dataset], tmp_path / "export", filters=Filters(stations=[name]))
    data, source = open_dataset(export.folder), open_dataset(dataset, partial=True).select(station=name)
    assert len(data) == 2 * POINTS - lacking
    np.testing.assert_array_equal(data.csi[:], source.csi[:][:, antennas])
    np.testing.assert_array_equal(data.stations["seq"][:, 0], source.stations["seq"][:, int(name == "south")])
    with (export.folder / "antennas.csv").open() as file:
        assert {row["station_name"] for row in csv.DictReader(file)} == {name}


def test_a_coarser_step_thins_the_heights_too(dataset, tmp_path):
    export = export_datasets([dataset], tmp_path / "export", filters=Filters(step_mm=10))
    assert set(open_dataset(export.folder).positions_mm[:, 2]) == {400, 410}


def test_the_command_chooses_heights_and_a_station(dataset, csirig, tmp_path):
    csirig("export", dataset, "out", "--z-mm", "404", "406", "--station", "north", cwd=tmp_path)
    assert set(open_dataset(tmp_path / "out").point) == set(range(NORTH_AWAY.stop, 20))


def test_a_shard_has_every_array_of_the_first_release(dataset):
    always = {
        **dict.fromkeys(("uncertainty_mm", "sample_id", "table", "scenario", "user", "point", "epoch"), ()),
        **dict.fromkeys(("time_ns", "station_time_ns", "seq", "flags"), ()),
        **{"csi": (5, 5, 2), "position_mm": (3,), "commanded_mm": (2,), "readback_mm": (2,)},
        "tables_mm": (2, 2),
    }
    with h5py.File(next((dataset / "shards").iterdir())) as shard:
        assert {name: shard[name].shape[1:] for name in always} == always
        assert (shard["antenna_position_mm"].shape, shard["frequency_hz"].shape) == ((5, 3), (5,))
