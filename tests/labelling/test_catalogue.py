import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from store_data import csi_of, make_samples, make_setup

from csirig.labelling import open_dataset
from csirig.labelling.reading import disk_snapshot as catalogue
from csirig.labelling.reading.disk_snapshot import DiskSnapshot
from csirig.labelling.records import State
from csirig.labelling.store.writer import Store

SETUP = make_setup(points=200)


@pytest.fixture(autouse=True, scope="module")
def small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(catalogue, "BLOCK_ROWS", 7)
        yield


def lived_through(store, random):
    """Confirms out of order and seals in between, so that the files' samples interleave."""
    waiting, confirmed = [], []
    for points in np.split(np.arange(24), 6):
        waiting += store.append(make_samples(SETUP, points)).tolist()
        random.shuffle(waiting)
        now, waiting = waiting[3:], waiting[:3]
        store.confirm(now)
        confirmed += now
        if random.random() < 0.6:
            store.seal()
        store.reject([confirmed.pop(random.integers(len(confirmed)))], "test")
    store.flush()


@settings(max_examples=12)
@given(seed=st.integers(0, 10**6))
def test_a_catalogue_holds_what_the_reader_does(tmp_path_factory, seed):
    random, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("catalogue")
    with Store.open(folder, SETUP) as store:
        lived_through(store, random)
        with DiskSnapshot.open(folder) as listed, open_dataset(folder) as data:
            assert np.concatenate(list(listed.blocks())).tobytes() == data.labels.tobytes()
            mask = random.random(len(data)) < 0.7
            rows = random.integers(mask.sum(), size=30)
            with listed.keeping(mask) as kept:
                assert kept.labels_at(rows).tobytes() == data.labels[mask][rows].tobytes()
                assert np.array_equal(kept.subset(rows).csi[:], csi_of(SETUP, data.labels[mask][rows]))


def test_it_stays_the_snapshot_that_it_was_while_the_run_goes_on(tmp_path):
    with Store.open(tmp_path, SETUP) as store:
        ids = store.append(make_samples(SETUP, np.arange(10)), State.CONFIRMED)
        store.flush()
        with DiskSnapshot.open(tmp_path) as listed:
            store.reject(ids[:3], "test")
            store.append(make_samples(SETUP, np.arange(10, 20)), State.CONFIRMED)
            store.seal()
            data = listed.subset(np.arange(len(listed)))
            assert np.array_equal(data.sample_id, ids)
            assert np.array_equal(data.csi[:], csi_of(SETUP, data.labels))


def test_an_empty_dataset_scans_to_nothing(tmp_path):
    Store.open(tmp_path, SETUP).close()
    with DiskSnapshot.open(tmp_path) as listed:
        assert len(listed) == 0 and listed.scan(lambda labels: labels["position_mm"]).shape == (0, 3)
