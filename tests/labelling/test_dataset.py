import dataclasses
import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from store_data import SCALE, csi_of, make_samples, make_setup, raw_of, write_dataset

from csirig.common.errors import InputError, StoreError
from csirig.labelling import open_dataset
from csirig.labelling.reading import csi_array
from csirig.labelling.records import State
from csirig.labelling.store import journal, reader
from csirig.labelling.store.shards import write_shard
from csirig.labelling.store.writer import Store

SETUP = make_setup()
SHAPE = (40, 3, 5)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("reader") / "campaign", shards=3)


@pytest.fixture(scope="module")
def export(folder):
    out, data = folder.with_name("export"), open_dataset(folder)
    out.mkdir()
    for name, part in (("a.h5", data.subset(slice(25))), ("b.h5", data.subset(slice(25, None)))):
        write_shard(out / name, SETUP, part.pieces(), len(part), uid=data.uid, compress=True)
    (out / "dataset.json").write_text(
        json.dumps({"version": 1, "shards": [{"file": "a.h5"}, {"file": "b.h5"}]})
    )
    return out


@pytest.fixture(scope="module", params=["folder", "export"])
def data(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csi_array, "PART_BYTES", 1000)
        return open_dataset(request.getfixturevalue(request.param))


def axis_index(size):
    numbers = st.integers(-size, size - 1)
    return st.one_of(
        numbers, st.slices(size), st.lists(numbers, min_size=2, max_size=2), arrays.arrays(bool, size)
    )


@settings(max_examples=150)
@given(
    key=st.one_of(
        arrays.basic_indices(SHAPE, allow_newaxis=True),
        arrays.integer_array_indices(SHAPE),
        arrays.arrays(int, arrays.array_shapes(min_dims=0, min_side=0), elements=st.integers(-42, 42)),
        arrays.arrays(bool, st.sampled_from([(), SHAPE[:1], SHAPE[:2], SHAPE, (39,)])),
        st.tuples(*map(axis_index, SHAPE)),
        st.tuples(axis_index(40), st.just(...), axis_index(5)),
        st.tuples(st.slices(40), st.booleans()),
        st.sampled_from([[], [7, 3, 7], 40, 1.5, "a", (0, 0, 0, 0), range(3), None, True, ([], 1)]),
    )
)
def test_any_index_gives_what_numpy_gives(data, key):
    try:
        expected = csi_of(SETUP, data.labels)[key]
    except IndexError:
        with pytest.raises(IndexError):
            data.csi[key]
    else:
        np.testing.assert_array_equal(data.csi[key], expected, strict=True)


def test_labels_and_raw_values(data):
    assert data.sample_id.tolist() == list(range(40))
    assert (data.positions_mm.dtype, data.positions_mm[23].tolist()) == (np.float64, [1005, 5, 400])
    raw, scale = data.raw([9, 30])
    np.testing.assert_array_equal(raw, raw_of(SETUP, data.labels[[9, 30]]), strict=True)
    assert scale == SCALE
    assert np.array_equal(list(data.csi), np.asarray(data.csi))
    data.csi[0][...] = 0  # a copy
    assert data.csi[0].any()


def test_selection(data):
    chosen = data.select(area_mm=[[1010, 5], [1000, 0]], table="T2", scenario="still")
    assert chosen.point.tolist() == [0, 1, 2, 10, 11, 12]
    assert np.array_equal(chosen.csi[::-1], csi_of(SETUP, chosen.labels)[::-1])
    assert data.select(table=[0], sample_id=[1, 2, 4]).sample_id.tolist() == [2, 4]
    assert data.select(scenario=1).csi[:].shape == (0, 3, 5)
    assert (chosen.uid, chosen.identity != data.identity) == (data.uid, True)
    with pytest.raises(InputError, match="no table 't9'; the tables are t1, t2"):
        data.select(table="t9")


def test_batches_hold_each_sample_once_with_its_label(data):
    truth = {
        position.tobytes(): csi
        for csi, position in zip(csi_of(SETUP, data.labels), data.positions_mm, strict=True)
    }
    batches = list(data.batches(16, shuffle=True, seed=1))
    assert [len(csi) for csi, _ in batches] == [16, 16, 8]
    assert not np.array_equal(batches[0][1], data.positions_mm[:16])
    for batch in batches:
        for csi, position in zip(*batch, strict=True):
            assert np.array_equal(csi, truth.pop(position.tobytes()))
    assert [len(list(data.batches(size, drop_last=True))) for size in (16, 20, 41)] == [2, 2, 0]


def test_it_travels_to_other_processes_and_threads(data):
    copy = pickle.loads(pickle.dumps(data))
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(copy.csi.__getitem__, range(39, -1, -1))), data.csi[::-1])


def test_a_snapshot_follows_its_samples_as_the_writer_moves_them(tmp_path):
    with Store.open(tmp_path, SETUP) as store:
        ids = store.append(make_samples(SETUP, range(9)), State.CONFIRMED)
        store.flush()
        data = open_dataset(tmp_path)
        for doomed in ids[[0, 7]]:
            store.reject([doomed], "audit")
            store.seal()
            assert np.array_equal(data.csi[:], csi_of(SETUP, data.labels))
    assert (len(data), len(open_dataset(tmp_path))) == (18, 16)


def test_more_shards_than_may_stay_open(folder, monkeypatch):
    monkeypatch.setattr(reader, "_map_limit", lambda: 1)
    data, process = open_dataset(folder), psutil.Process()
    before = len(process.open_files())
    assert np.array_equal(data.csi[::-1], csi_of(SETUP, data.labels)[::-1])
    assert len(process.open_files()) <= before + 1
    data.close()
    data.csi[:]  # a pass in order keeps nothing mapped
    assert len(process.open_files()) <= before


def test_shuffled_reads_over_shards_of_different_scales(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_SAMPLES", 2)
    with Store.open(tmp_path, SETUP) as store:
        for point, scale in enumerate((1, 2)):
            store.append(make_samples(SETUP, point, scale=scale), State.CONFIRMED)
    data = open_dataset(tmp_path)
    for _ in range(2):
        assert np.array_equal(data.csi[[2, 0]], csi_of(SETUP, data.labels[[2, 0]], 1) * [[[2]], [[1]]])


@pytest.mark.parametrize(("kept", "message"), [(None, "missing"), (100, "truncated")])
def test_a_lost_shard_is_named(folder, tmp_path, kept, message):
    copy = shutil.copytree(folder, tmp_path / "copy")
    path = min((copy / "shards").iterdir())
    path.write_bytes(path.read_bytes()[:kept]) if kept else path.unlink()
    data = open_dataset(copy)
    assert data.csi[39].any()
    with pytest.raises(StoreError, match=f"{path.name}: {message}"):
        data.csi[0]


def test_one_shard_opens_alone_and_other_things_do_not(folder, export, tmp_path):
    assert len(open_dataset(min((folder / "shards").iterdir()))) == 14
    assert np.array_equal(open_dataset(export / "b.h5").frequencies_hz, SETUP.frequencies_hz)
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["csi"] = [1]
    copy = shutil.copytree(export, tmp_path / "copy")
    (copy / "b.h5").unlink()
    for path, message in (
        (tmp_path / "absent", "no such folder"),
        (tmp_path, "not a dataset"),
        (tmp_path / "other.h5", "not a csirig shard"),
        (copy, "b.h5: missing"),
    ):
        with pytest.raises((InputError, StoreError), match=message):
            open_dataset(path)


def test_a_compressed_shard_holds_pieces_that_do_not_fit_its_chunks(tmp_path):
    pieces = [make_samples(SETUP, range(start, start + 100)) for start in (0, 100, 200)]  # across chunks
    write_shard(tmp_path / "a.h5", SETUP, pieces, 600, uid="any", compress=True)
    with h5py.File(tmp_path / "a.h5") as file:
        assert np.array_equal(file["csi"], np.concatenate([piece.raw for piece in pieces]))


def test_xarray_on_a_cluster(data):
    distributed = pytest.importorskip("distributed")
    view = data.to_xarray(chunk_samples=16)
    assert view.csi.chunks[0] == (16, 16, 8)
    power = abs(view.csi.sel(sample=view.table == "t2")).mean("sample")
    options = {"processes": False, "n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.Client(**options):
        np.testing.assert_allclose(power.compute(), abs(data.select(table="t2").csi[:]).mean(0), 1e-5)
    assert np.array_equal(view.position_mm, data.positions_mm)


def test_xarray_keeps_each_tables_frequencies(tmp_path):
    pytest.importorskip("xarray")
    setup = dataclasses.replace(SETUP, frequencies_hz=SETUP.frequencies_hz + np.array([[0], [15e3]]))
    Store.open(tmp_path, setup).close()
    view = open_dataset(tmp_path).to_xarray()
    assert np.array_equal(view.frequency_hz.sel(carriage="t2"), setup.frequencies_hz[1])
    assert view.csi.compute(scheduler="synchronous").shape == (0, 3, 5)


def test_batches_that_are_read_ahead_are_the_same_and_each_its_own(data, monkeypatch):
    monkeypatch.setattr("csirig.labelling.reading.dataset.READ_AHEAD_BYTES", range(10**9))
    batches = list(data.batches(3, shuffle=True, seed=1))
    for rows, (csi, positions_mm) in zip(data.batch_indices(3, shuffle=True, seed=1), batches, strict=True):
        np.testing.assert_array_equal(csi, csi_of(SETUP, data.labels[rows]), strict=True)
        np.testing.assert_array_equal(positions_mm, data.positions_mm[rows], strict=True)
