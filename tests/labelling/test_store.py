import ast
import dataclasses
import os
import shutil
import sqlite3
import subprocess
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import pytest
from store_data import SCALE, csi_of, make_samples, make_setup, raw_of, write_dataset

from csirig.common.errors import InputError, StoreError
from csirig.labelling import open_dataset
from csirig.labelling.records import State
from csirig.labelling.store import disk, journal, layout
from csirig.labelling.store.metadata import Metadata
from csirig.labelling.store.verify import verify
from csirig.labelling.store.writer import Store

SETUP = make_setup()


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "lab #1 100%"


def in_shards(folder, name="sample_id", kind="shards"):
    values = []
    for path in sorted((folder / kind).glob("*.h5")):
        with h5py.File(path) as file:
            values += file[name][()].tolist()
    return values


def test_readers_and_shards_show_confirmed_samples_only(folder):
    with Store.open(folder, SETUP) as store:
        ids = store.append(make_samples(SETUP, range(4)))
        store.append(make_samples(SETUP, 4), State.REJECTED, "clipping")
        store.reject(ids[:1], "slip")
        store.confirm(ids[:6])
        store.flush()
        assert open_dataset(folder).sample_id.tolist() == [1, 2, 3, 4, 5]
        assert [points.tolist() for points in store.done()] == [[1, 2, 3], [0, 1, 2, 3]]
        assert store.labels(State.PROVISIONAL, table=1)["sample_id"].tolist() == [7]
        assert store.labels(State.CONFIRMED, sample_ids=[7, 0, 2])["sample_id"].tolist() == [2]
    assert in_shards(folder) == [1, 2, 3, 4, 5]
    assert Metadata(folder).rejected()[1] == ["slip", "clipping", "clipping"]
    with Store.open(folder, SETUP) as store:
        store.confirm(store.labels(State.PROVISIONAL)["sample_id"])
        assert np.array_equal(store.read_csi(range(10)), csi_of(SETUP, store.labels()))
    assert in_shards(folder) == [1, 2, 3, 4, 5, 6, 7]
    assert not list((folder / "journal").iterdir())
    assert verify(folder) == []


def test_a_shard_explains_itself(folder):
    extra = {"tables_mm": np.arange(8.0).reshape(2, 2, 2), "gain_db": np.array([1, 2, 3])}
    first = make_samples(SETUP, 0, side_channels={"air/°C": 21.5}, **extra)
    with Store.open(folder, SETUP) as store:
        store.append(first, State.CONFIRMED)
        store.append(make_samples(SETUP, 1), State.CONFIRMED)
        store.flush()
        unsealed = open_dataset(folder).samples([1, 2])
    for samples in (unsealed, open_dataset(folder).samples([1, 2])):
        np.testing.assert_equal(samples.side_channels, {"air/°C": [21.5, np.nan]})
        np.testing.assert_equal(samples.gain_db, [[1, 2, 3], [np.nan] * 3])
        np.testing.assert_equal(samples.tables_mm[0], extra["tables_mm"][1])
    with h5py.File(next((folder / "shards").iterdir())) as file:
        assert (file["csi"].dtype, file["csi"].chunks, file["csi"].attrs["scale"]) == (np.int16, None, SCALE)
        assert np.array_equal(file["csi"][:2], first.raw)
        assert [axis[0].name for axis in file["csi"].dims] == ["/sample", "/antenna", "/subcarrier", "/part"]
        assert (file["position_mm"].attrs["units"], file.attrs["source"]) == ("mm", "simulated")
        assert np.array_equal(file["frequency_hz"], SETUP.frequencies_hz[0])
        assert all(variable.dtype.kind in "iuf" for variable in file.values())


def test_a_later_rejection_makes_a_new_generation_and_keeps_the_raw_data(folder):
    write_dataset(folder)
    before = Metadata(folder).shards()
    with Store.open(folder, SETUP) as store:
        store.reject([3, 5], "audit")
        store.reject([5], "again")
        store.flush()
        assert not np.isin([3, 5], open_dataset(folder).sample_id).any()
    after = Metadata(folder).shards()
    assert (after[0].generation, after[1]) == (1, before[1])
    assert in_shards(folder) == [n for n in range(40) if n not in (3, 5)]
    labels, reasons = Metadata(folder).rejected()
    assert reasons == ["audit", "audit"]
    assert in_shards(folder, "csi", "rejected") == raw_of(SETUP, labels).tolist()
    assert verify(folder) == []


def test_a_point_takes_one_live_sample(folder):
    with Store.open(folder, SETUP) as store:
        ids = store.append(make_samples(SETUP, 7))
        for points in ([6, 7], [8, 8]):
            with pytest.raises(StoreError, match=f"already has a sample at point {points[1]}"):
                store.append(make_samples(SETUP, points))
        store.append(make_samples(SETUP, 7, scenario=1))
        store.reject(ids, "slip")
        store.append(make_samples(SETUP, [6, 7, 8]))
        assert store.done()[0].tolist() == [6, 7, 8]


def test_bad_calls_spoil_nothing(folder):
    good = make_samples(SETUP, 0)
    with Store.open(folder, SETUP) as store:
        for change in ({"raw": good.raw[:, :1]}, {"raw": good.raw.astype(float)}, {"scale": np.nan}):
            with pytest.raises(ValueError):
                store.append(dataclasses.replace(good, **change))
        with pytest.raises(ValueError, match="point"):
            store.append(make_samples(SETUP, -1))
        with pytest.raises(InputError, match="no sample 9"):
            store.reject([9], "typo")
        store.log("odd", "\udcff")
        store.append(good, State.CONFIRMED)
        good.raw[:] = 0  # the caller may reuse its buffer
    data = open_dataset(folder)
    assert np.array_equal(data.csi[:], csi_of(SETUP, data.labels))
    with pytest.raises(StoreError, match="closed"):
        store.append(good)


@pytest.mark.parametrize(
    ("scales", "stored"),
    [
        ([0.5, 0.5, 0.25], ["int16", "int16"]),
        ([0.1 * n for n in range(1, 13)], ["int16", "int16", "int16", "float32"]),
        ([0.5, None, None], ["int16", "float32"]),
    ],
)
def test_a_change_of_encoding_starts_a_shard_and_many_give_float32(folder, scales, stored):
    expected = []
    with Store.open(folder, SETUP) as store:
        for point, scale in enumerate(scales):
            samples = make_samples(SETUP, point, scale=scale or 3)
            if scale is None:
                samples = dataclasses.replace(samples, raw=samples.raw.astype(np.float32))
            store.append(samples, State.CONFIRMED)
            expected.append(csi_of(SETUP, samples.labels, scale or 3))
    assert [shard.dtype for shard in Metadata(folder).shards()] == stored
    raw, scale = open_dataset(folder).raw(slice(None))
    assert np.array_equal((raw * np.float32(scale)).view(np.complex64)[..., 0], np.concatenate(expected))


def test_a_block_larger_than_a_shard_and_the_ids_put_by(folder, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_SAMPLES", 4000)
    with Store.open(folder, SETUP) as store:
        store.append(make_samples(SETUP, range(4500)), State.CONFIRMED)
    assert [shard.samples for shard in Metadata(folder).shards()] == [4000, 4000, 1000]
    assert in_shards(folder) == list(range(9000))


def test_threads_load_arrays_one_at_a_time(folder, monkeypatch):
    with Store.open(folder, SETUP) as store:
        store.put_arrays("survey", {"file": np.eye(2)})
    metadata, parse, parsing, at_once = Metadata(folder), ast.literal_eval, [], []

    def slowly(header):
        parsing.append(header)
        time.sleep(0.01)
        at_once.append(len(parsing))
        return parse(parsing.pop())

    monkeypatch.setattr(ast, "literal_eval", slowly)
    with ThreadPoolExecutor(4) as pool:
        assert [found["file"].trace() for found in pool.map(metadata.arrays, ["survey"] * 8)] == [2] * 8
    assert at_once == [1] * 8


def test_notes_come_back(folder):
    with Store.open(folder, SETUP) as store:
        store.set_corrections(store.start_epoch("start", boot="a"), [1j, 1, 2])
        for number in range(3):
            store.log("slip", f"number {number}", table=np.int64(1), size_mm=np.float32(0.5))
        store.set_fact("spent", {"moving": 1})
        store.set_fact("spent", {"moving": 2})
        store.put_arrays("survey", {"file": np.eye(2) * 1j})
        store.add_reference(5, 0, 1, 7, [0.25, np.nan], np.inf, 1.5, "steady")
        store.append(make_samples(SETUP, range(3)))
        store.add_predictions([4, 2], [[1, 1], [2, 2]])
        store.add_predictions([4], [[3, 3]])
        store.add_provenance({"rig": "bench"})
        store.attach("rig.toml", b"name = 1")
        assert (store.fact("spent"), store.fact("other"), store.arrays("other")) == (
            {"moving": 2},
            None,
            None,
        )
    with Store.open_existing(folder) as store:
        assert store.start_epoch("resumed") == 1
        assert store.arrays("survey")["file"][1, 1] == 1j
    metadata = Metadata(folder)
    assert metadata.epochs()[0]["corrections"].tolist() == [1j, 1, 2]
    assert [event["message"] for event in metadata.events(limit=2)] == ["number 1", "number 2"]
    assert [(e["table"], e["details"]) for e in metadata.events(after=2)] == [(1, {"size_mm": 0.5})]
    np.testing.assert_equal(
        metadata.references().tolist(), [(5, 0, 1, 7, [0.25, np.nan], np.inf, 1.5, "steady", np.nan, np.nan)]
    )
    assert metadata.predictions()["xy_mm"].tolist() == [[2, 2], [3, 3]]
    assert metadata.provenance()[0]["versions"]["numpy"] == np.__version__
    assert metadata.attachments() == {"rig.toml": b"name = 1"}


def test_labels_after_an_id(folder):
    assert Metadata(write_dataset(folder)).labels(after=24)["sample_id"].tolist() == list(range(25, 40))


def test_another_setup_is_refused_with_what_differs(folder):
    write_dataset(folder, make_setup(identity={"grid": {"step_mm": 5, "area_mm": (0, 1)}}))
    Store.open(
        folder, make_setup(name="renamed", identity={"grid": {"step_mm": 5.0, "area_mm": [0, 1]}})
    ).close()
    with pytest.raises(InputError, match=r"carrier_hz was .*; grid\.step_mm was 5 and is now 10\. Restore"):
        Store.open(folder, make_setup(carrier_hz=3e9, identity={"grid": {"step_mm": 10, "area_mm": (0, 1)}}))


def test_a_dataset_that_never_held_a_sample_takes_another_setup(folder):
    with Store.open(folder, make_setup(carrier_hz=3e9)) as store:
        store.set_fact("claim/geometry", {"t1": {"result": "failed", "detail": "mirrored"}})
    with Store.open(folder, SETUP) as store:
        assert store.fact("claim/geometry") is None
        store.append(make_samples(SETUP, 0), State.REJECTED, "clipping")
    assert Metadata(folder).setup.carrier_hz == SETUP.carrier_hz and not verify(folder)
    with pytest.raises(InputError, match="another set-up"):  # even a rejected sample is data
        Store.open(folder, make_setup(carrier_hz=3e9))


def test_a_second_writer_is_refused(folder):
    with Store.open(folder, SETUP), pytest.raises(StoreError, match="another csirig command"):
        Store.open_existing(folder)
    Store.open_existing(folder).close()


def test_folders_that_are_not_ours_are_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("draft")
    for path, message in ((tmp_path, "holds thesis.tex"), (tmp_path / "thesis.tex", "is a file")):
        with pytest.raises(InputError, match=message):
            Store.open(path, SETUP)
    assert list(tmp_path.iterdir()) == [tmp_path / "thesis.tex"]
    with closing(sqlite3.connect(tmp_path / "metadata.sqlite")) as connection:
        connection.execute("CREATE TABLE books (title)")
    content = (tmp_path / "metadata.sqlite").read_bytes()
    with pytest.raises(InputError, match="not a csirig database"):
        Store.open(tmp_path, SETUP)
    assert (tmp_path / "metadata.sqlite").read_bytes() == content


def test_a_read_only_dataset_reads_and_refuses_writing(folder, monkeypatch):
    write_dataset(folder)
    monkeypatch.setattr(os, "access", lambda *_: False)  # permissions do not bind root
    assert (len(open_dataset(folder)), verify(folder)) == (40, [])
    with pytest.raises(StoreError, match="read-only"):
        Store.open(folder, SETUP)


@pytest.mark.parametrize("kind", ["nfs4", "fuse.sshfs", "a mapped drive"])
def test_network_drives_hold_no_live_store(tmp_path, monkeypatch, kind):
    closed = write_dataset(tmp_path / "nas" / "closed", shards=1)
    mounts = [(tmp_path.anchor, "ext4"), (str(tmp_path / "nas"), kind)]
    with Store.open(tmp_path / "nas" / "live", SETUP), monkeypatch.context() as patch:
        patch.setattr(disk, "_mounts", lambda _: mounts)
        with pytest.raises(StoreError, match="network drive"):
            Store.open(tmp_path / "nas" / "new", SETUP)
        with pytest.raises(StoreError, match="is being recorded"):
            open_dataset(tmp_path / "nas" / "live")
        assert len(open_dataset(closed)) == 40
        assert disk.network_drive(tmp_path / "nas-not") is None
    assert not (tmp_path / "nas" / "new").exists()


def test_a_long_reader_never_stops_the_writer(folder):
    write_dataset(folder)
    with closing(sqlite3.connect(folder / "metadata.sqlite")) as reader:
        reader.execute("BEGIN")
        assert reader.execute("SELECT count(*) FROM samples").fetchone() == (40,)
        with h5py.File(min((folder / "shards").iterdir())) as held, Store.open(folder, SETUP) as store:
            store.reject([0], "audit")
            store.append(make_samples(SETUP, 20), State.CONFIRMED)
            store.seal()
            assert held["sample_id"][0] == 0
            held.close()  # Windows deletes no open file, so the store tries again as it closes
    assert in_shards(folder) == list(range(1, 42))


def test_a_newer_layout_is_refused(folder):
    with closing(sqlite3.connect(write_dataset(folder) / "metadata.sqlite")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '0999'")
    for opener in (open_dataset, Store.open_existing):
        with pytest.raises(StoreError, match="newer csirig"):
            opener(folder)


def test_a_due_migration_runs_whole_or_not_at_all(folder, tmp_path, monkeypatch):
    from alembic.script import ScriptDirectory

    from csirig.labelling.store import database

    assert ScriptDirectory(str(database.MIGRATIONS)).get_heads() == [layout.REVISIONS[-1]]
    write_dataset(folder)
    scripts = Path(shutil.copytree(database.MIGRATIONS, tmp_path / "100% migrations"))
    (scripts / "versions" / "next.py").write_text(
        f"import os\nfrom alembic import op\nrevision, down_revision = 'next', '{layout.REVISIONS[-1]}'\n"
        "def upgrade():\n    op.execute('CREATE TABLE more (x)')\n    os.environ['MIGRATION_WORKS']\n"
    )
    monkeypatch.setattr(database, "MIGRATIONS", scripts)
    monkeypatch.setattr(layout, "REVISIONS", (*layout.REVISIONS, "next"))
    with pytest.raises(KeyError):
        Store.open_existing(folder)
    assert len(open_dataset(folder)) == 40
    monkeypatch.setenv("MIGRATION_WORKS", "1")
    Store.open_existing(folder).close()
    assert (Metadata(folder).revision, Metadata(folder).query("SELECT * FROM more")) == ("next", [])


def test_the_schema_changes_only_with_a_migration(folder):
    """On a change: write the migration, add it to layout.REVISIONS, and add its hash here."""
    columns = Metadata(write_dataset(folder, shards=1)).query(
        "SELECT t.name, c.name, c.type FROM sqlite_master t, pragma_table_info(t.name) c ORDER BY 1, 2"
    )
    columns = [each for each in columns if each[0] != "samples" or each[1] not in layout.SQL_COLUMNS]
    record = journal.record_type(SETUP, "int16", None).descr
    assert zlib.crc32(repr((columns, record)).encode()) == {"0002": 4176623792}[layout.REVISIONS[-1]]


def test_heavy_libraries_load_only_when_needed(folder):
    code = """
import sys
from csirig.labelling import open_dataset
open_dataset(sys.argv[1]).csi[0]
assert not {"tensorflow", "keras", "serial", "zmq", "sqlalchemy", "h5py", "pydantic"} & set(sys.modules)
from csirig.labelling.store.writer import Store
Store.open_existing(sys.argv[1]).close()
assert "alembic" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code, write_dataset(folder)], check=True)


def test_a_dataset_of_the_first_release_opens_and_goes_on(folder):
    """The archive is never written again."""
    shutil.unpack_archive(Path(__file__).with_name("first_release_dataset.zip"), folder)
    data = open_dataset(folder)
    assert (data.sample_id.tolist(), verify(folder)) == ([0, 2, 3], [])
    assert np.array_equal(data.csi[:], csi_of(SETUP, data.labels))
    with Store.open(folder, SETUP) as store:
        store.confirm([4, 5])
        store.reject([0], "audit")
        assert np.array_equal(store.read_csi(range(6)), csi_of(SETUP, store.labels()))
    assert (in_shards(folder), verify(folder)) == ([2, 3, 4, 5], [])


def test_a_shard_that_skips_the_journal_is_stored_as_any_other(tmp_path):
    samples = dataclasses.replace(make_samples(SETUP, range(300)), side_channels={"temperature_c": 21.5})
    samples.labels["uncertainty_mm"][::7], samples.labels["speed_mm_s"][-1] = 0.25, 1
    with Store.open(tmp_path / "usual", SETUP) as store:
        store.append(samples, State.CONFIRMED)
    with Store.open(tmp_path / "direct", SETUP) as store:
        samples.labels["sample_id"] = store.take_ids(len(samples.labels))
        store.add_shard([samples])
        with pytest.raises(StoreError, match="already has a sample"):
            store.add_shard([samples])
    usual, direct = (Metadata(tmp_path / name) for name in ("usual", "direct"))
    assert direct.query("SELECT * FROM samples") == usual.query("SELECT * FROM samples")
    assert direct.lookup(samples.labels["sample_id"])[0].tobytes() == samples.labels.tobytes()
    assert in_shards(direct.folder, "csi") == in_shards(usual.folder, "csi")
    assert verify(direct.folder) == []
