import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
from exchange_data import (
    BAND,
    by_place,
    line_labels,
    no_pictures,  # noqa: F401
    random_csi,
    write_grid,
    write_scene,
    write_session,
)
from hypothesis import given
from hypothesis import strategies as st

from csirig.common.errors import InputError
from csirig.labelling import open_dataset
from csirig.labelling.exchange.export import export_datasets
from csirig.labelling.exchange.formats.kuleuven_folder import open_scene
from csirig.labelling.exchange.importing import import_dataset
from csirig.labelling.exchange.lattice import lattice_of
from csirig.labelling.exchange.source import Supplied
from csirig.labelling.geometry import Placement
from csirig.labelling.records import blank_labels
from csirig.labelling.store.metadata import Metadata


def imported(source, folder, supplied=BAND):
    import_dataset(source, folder, "kuleuven", supplied)
    return open_dataset(folder)


def sample(folder, number):
    return np.load(folder / f"channel_measurement_{number:06d}.npy")


def paper_labels():
    """The first release's, from its published order and origins."""
    line, k = np.divmod(np.arange(63001), 251)
    table = 5 * np.column_stack([np.where(line % 2, 250 - k, k), line])
    return np.concatenate(
        [table + origin for origin in [(-1462, 1100), (162, 1100), (-1462, 2645), (162, 2645)]]
    )


@pytest.mark.parametrize("scene", ["ULA_lab_LoS", "URA_lab_LoS", "DIS_lab_LoS"])
def test_real_samples_go_in_and_out_through_every_format(reference_data, tmp_path, scene):
    source = reference_data / "data/kuleuven-grid" / scene
    csi = np.stack([np.load(path) for path in sorted(source.glob("samples/*.npy"))])
    labels, antennas = line_labels(len(csi)), np.load(source / "antenna_positions.npy")
    np.save(tmp_path / "labels.npy", line_labels(11))
    data = imported(source, tmp_path / "in", replace(BAND, labels=tmp_path / "labels.npy"))
    assert data.raw(0)[0].dtype == np.int16
    for step, format in enumerate(["hdf5", "dichasus", "kuleuven", "kuleuven"]):
        out = tmp_path / f"out{step}"
        export_datasets([data.path], out, format, release="paper" if step == 2 else "dataport")
        import_dataset(out, tmp_path / f"in{step}", format)
        data = open_dataset(tmp_path / f"in{step}")
        assert np.array_equal(data.csi[:], csi) and np.array_equal(data.positions_mm, labels)
        assert np.array_equal(data.antenna_positions_mm, antennas)
    last = out / "ultra_dense" / scene
    assert all(np.array_equal(sample(last / "samples", n), values) for n, values in enumerate(csi))
    assert np.array_equal(np.load(last / "user_positions.npy"), labels)


def test_real_samples_export_three_and_a_half_times_smaller(reference_data, tmp_path):
    real = np.load(reference_data / "data/kuleuven-static/static_ula16.npz")
    numbers = (60_000 + 1000 * np.arange(4)[:, None] + np.arange(240)).ravel()
    csi = write_scene(
        tmp_path / "static", numbers, real["position_mm"], csi=real["csi"].reshape(960, 16, 100)
    )
    data = imported(tmp_path / "static", tmp_path / "in")
    assert data.setup.kind == "nomadic" and data.scenario_names[data.scenario[0]] == "static"
    done = export_datasets([data.path], tmp_path / "out")
    assert np.array_equal(open_dataset(tmp_path / "out").csi[:], csi)
    assert csi.nbytes / done.size_bytes >= 3.5


def test_part_of_the_first_release_with_bad_samples(tmp_path):
    numbers, scene = [0, 1, 251, 63001, 200_000], tmp_path / "data/lab_URA_LoS"
    csi = write_scene(scene, numbers, None, samples="CSI_samples", csi=random_csi(5).astype(complex))
    np.save(tmp_path / "data/labels.npy", paper_labels())
    np.save(scene / "bad_channels.npy", [1.0, 7.0, 9.0])
    (scene / "CSI_samples/channel_measurement_000007.npy").write_bytes(b"bad indeed")
    (scene / "CSI_samples/._channel_measurement_000000.npy").write_bytes(b"a Mac's leftover")
    data, good = imported(tmp_path / "data", tmp_path / "in"), [0, 2, 3, 4]
    assert np.array_equal(data.csi[:], csi[good]) and data.user.tolist() == [0, 0, 1, 3]
    assert np.array_equal(data.positions_mm[:, :2], paper_labels()[numbers][good])
    assert (data.setup.step_mm, set(data.positions_mm[:, 2])) == (5, {400})
    assert Metadata(data.path).rejected()[1] == ["listed as bad by the source"]
    assert np.allclose(np.diff(data.frequencies_hz), 20e6 / 5) and data.frequencies_hz.mean() == 2.61e9


def test_the_oldest_folder_names(tmp_path):
    write_scene(
        tmp_path, [0, 1, 2], line_labels(3), samples="channel_measurements_URA", label_file="labels.npy"
    )
    np.save(tmp_path / "bad_channels_URA.npy", [2])
    scene = open_scene(tmp_path / "channel_measurements_URA")
    assert (scene.files.scene_name, scene.bad.tolist()) == ("URA", [False, False, True])


def test_the_first_releases_sessions_take_the_tables_centres(tmp_path):
    np.save(tmp_path / "labels.npy", paper_labels())
    write_scene(tmp_path / "lab_URA_LoS_nomadic", [0, 1239, 43_005], None, samples="CSI_samples")
    data = imported(tmp_path / "lab_URA_LoS_nomadic", tmp_path / "in")
    assert data.positions_mm[:, :2].tolist() == [[-837, 1725], [787, 1725], [787, 3270]]
    assert [data.scenario_names[n] for n in data.scenario] == ["static", "static", "front"]
    assert data.point.tolist() == [0, 239, 5]
    (tmp_path / "lab_URA_LoS_nomadic").rename(tmp_path / "renamed")
    with pytest.raises(InputError, match="--kind"):
        open_scene(tmp_path / "renamed")
    assert open_scene(tmp_path / "renamed", kind="nomadic").user.tolist() == [0, 1, 3]


def test_values_that_fit_no_step_and_unusable_samples(tmp_path):
    csi = random_csi(5)
    csi[1], csi[2, 0, 0], csi[3, 0, 0] = 0, np.nan, 0.1
    write_scene(tmp_path / "scene", range(5), line_labels(5), csi=csi)
    done = import_dataset(tmp_path / "scene", tmp_path / "in", "kuleuven", BAND)
    assert done.rejected == {"empty CSI": 1, "non-finite CSI": 1}
    assert np.array_equal(open_dataset(tmp_path / "in").csi[:], csi[[0, 3, 4]])


def test_labels_from_a_spreadsheet(tmp_path):
    write_scene(tmp_path / "scene", [1], None)
    (tmp_path / "labels.csv").write_text("My labels\nX (m);Y (m)\n0,5;1\n0,5;1,25\n")
    supplied = replace(BAND, labels=tmp_path / "labels.csv", height_mm=7)
    assert imported(tmp_path / "scene", tmp_path / "in", supplied).positions_mm.tolist() == [[500, 1250, 7]]


class Unpickled:
    def __reduce__(self):
        return pytest.fail, ("a file was unpickled",)


LAST = "samples/channel_measurement_000002.npy"


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("user_positions.npy", line_labels(2), "do not match"),
        ("user_positions.npy", np.full((3, 3), np.nan), "do not match"),
        ("user_positions.npy", np.zeros((3, 4)), "shaped"),
        ("user_positions.npy", np.array([Unpickled()] * 3), "plain numbers"),
        ("user_positions.npy", None, "--labels"),
        ("antenna_positions.npy", np.zeros((4, 3)), "3 antennas"),
        ("bad_channels.npy", np.array([99]), "bad_channels"),
        (LAST, pickle.dumps(Unpickled()), "000002"),
        (LAST, b"\x93NUMPY\x01\x00\x76\x00{'descr'", "000002"),
        (LAST, b"", "000002"),
        (LAST, np.ones((3, 5)), "not complex"),
        (LAST, np.ones((3, 6), complex), "the other samples"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(tmp_path, file, content, message):
    write_scene(scene := tmp_path / "scene", range(3), line_labels(3))
    (scene / file).unlink(missing_ok=True)
    if isinstance(content, bytes):
        (scene / file).write_bytes(content)
    elif content is not None:
        np.save(scene / file, content)
    with pytest.raises(InputError, match=message):
        imported(scene, tmp_path / "in")
    assert list(tmp_path.iterdir()) == [scene]


def test_the_band_is_never_guessed_and_releases_never_share_labels(tmp_path):
    write_scene(tmp_path / "a", [0], line_labels(1))
    with pytest.raises(InputError, match="--bandwidth-hz"):
        imported(tmp_path / "a", tmp_path / "in", Supplied(carrier_hz=2.61e9))
    with pytest.raises(InputError, match="in Hz"):
        Supplied(carrier_hz=2.61)
    write_scene(tmp_path / "b", [0], None)
    np.save(tmp_path / "labels.npy", line_labels(1))
    with pytest.raises(InputError, match="--labels"):
        open_scene(tmp_path / "b")
    with pytest.raises(InputError, match="several scenes"):
        open_scene(tmp_path)


def test_the_papers_order_keeps_a_number_for_a_missing_sample(tmp_path):
    data = open_dataset(write_grid(tmp_path / "lab", shape=(3, 2), reject=[([0], "odd")]))
    export_datasets(
        [data.path, write_grid(tmp_path / "hall", shape=(3, 2))],
        tmp_path / "out",
        "kuleuven",
        release="paper",
    )
    labels, scene = np.load(tmp_path / "out/data/labels.npy"), tmp_path / "out/data/lab"
    walk = [(0, 0), (5, 0), (10, 0), (10, 5), (5, 5), (0, 5)]
    assert labels.tolist() == [[x + origin, y] for origin in (0, 1000) for x, y in walk]
    (bad,) = np.load(scene / "bad_channels.npy")
    for number in set(range(12)) - {bad}:
        (csi,) = data.select(area_mm=[labels[number]] * 2).csi[:]
        assert np.array_equal(sample(scene / "CSI_samples", number), csi)
    assert by_place(imported(scene, tmp_path / "in", None)) == by_place(data)


def test_scenes_at_other_positions_cannot_share_the_papers_labels(tmp_path):
    folders = [write_grid(tmp_path / "a"), write_grid(tmp_path / "b", turn=((1, 0), (0, 1.1)))]
    with pytest.raises(InputError, match="one labels"):
        export_datasets(folders, tmp_path / "out", "kuleuven", release="paper")


def test_dataports_order_follows_the_room_on_a_turned_table(tmp_path):
    data = open_dataset(write_grid(tmp_path / "lab", shape=(3, 2), turn=((0, 1), (-1, 0))))
    export_datasets([data.path], tmp_path / "out", "kuleuven")
    scene = tmp_path / "out/ultra_dense/lab"
    labels = np.load(scene / "user_positions.npy")
    assert labels[:6, :2].tolist() == [[-5, 0], [-5, 5], [-5, 10], [0, 10], [0, 5], [0, 0]]
    assert labels.dtype == np.int64 and labels.shape == (12, 3)
    assert np.array_equal(sample(scene / "samples", 7), data.select(area_mm=[labels[7, :2]] * 2).csi[0])
    np.save(scene / "user_positions.npy", labels[::-1])
    with pytest.raises(InputError, match="do not match"):
        imported(scene, tmp_path / "in")


def test_an_import_goes_out_in_its_sources_order(tmp_path):
    labels = np.array([(5 * x, 5 * y, 400) for x in range(3) for y in range(3)])
    write_scene(tmp_path / "scene", range(9), labels)
    export_datasets([imported(tmp_path / "scene", tmp_path / "in").path], tmp_path / "out", "kuleuven")
    assert np.array_equal(np.load(tmp_path / "out/ultra_dense/scene/user_positions.npy"), labels)


def test_sessions_are_numbered_as_each_release_has_them(tmp_path):
    data = open_dataset(write_session(tmp_path / "walks"))
    still = data.select(scenario="reference", user=1).csi[2]
    export_datasets([data.path], tmp_path / "new", "kuleuven")
    export_datasets([data.path], tmp_path / "old", "kuleuven", release="paper")
    assert np.array_equal(sample(tmp_path / "new/nomadic_dataset/walks/samples", 21_002), still)
    assert np.array_equal(sample(tmp_path / "old/data/walks_nomadic/CSI_samples", 1002), still)
    assert np.load(tmp_path / "new/nomadic_dataset/walks/user_positions.npy")[1].tolist() == [1010, 5, 400]
    assert np.load(tmp_path / "old/data/labels.npy")[63001 + 31500].tolist() == [1010, 5]
    shutil.move(tmp_path / "new/nomadic_dataset/walks", tmp_path / "moved")
    assert by_place(imported(tmp_path / "moved", tmp_path / "in", None)) == by_place(data)


@given(st.integers(2, 6), st.integers(2, 6), st.floats(-180, 180), st.booleans(), st.sampled_from([0, 1]))
def test_a_walk_visits_every_point_one_step_at_a_time(columns, rows, angle_deg, mirrored, fastest):
    labels = blank_labels(columns * rows)
    labels["commanded_mm"] = 20 + 5 * np.indices((columns, rows)).reshape(2, -1).T
    placement = Placement(origin_mm=(7, 8, 9), rotation_deg=angle_deg, mirrored=mirrored)
    labels["position_mm"] = placement.to_room(labels["commanded_mm"])
    lattice = lattice_of(labels, 5)
    walk = lattice.serpentine(lattice.cells, fastest)
    moves_mm = np.diff(labels["position_mm"][np.argsort(walk)], axis=0)
    assert sorted(walk) == list(range(len(labels))) and np.allclose(np.linalg.norm(moves_mm, axis=1), 5)
    assert moves_mm[0, fastest] > 3.5
    assert np.allclose(lattice.corner_mm + lattice.cells @ lattice.steps_mm, labels["position_mm"][:, :2])
