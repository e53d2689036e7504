import getpass
import json
import platform
from dataclasses import replace

import h5py
import numpy as np
import pytest
from exchange_data import by_place, no_pictures, read_csv, write_grid, write_session  # noqa: F401
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from store_data import make_samples, make_setup

from csirig.common.errors import InputError, StoreError
from csirig.labelling import open_dataset
from csirig.labelling.exchange.encoding import as_complex, as_int16, lossless_scale
from csirig.labelling.exchange.export import export_datasets
from csirig.labelling.exchange.folders import new_folder
from csirig.labelling.exchange.formats import hdf5_export
from csirig.labelling.exchange.importing import import_dataset
from csirig.labelling.exchange.parts import Filters
from csirig.labelling.exchange.publishing.privacy import is_public
from csirig.labelling.exchange.publishing.publication import load_publication
from csirig.labelling.reading import disk_snapshot as catalogue
from csirig.labelling.records import Samples, Scenario, State, TableSetup
from csirig.labelling.store.verify import verify
from csirig.labelling.store.writer import Store

FORMATS = ("hdf5", "kuleuven", "dichasus")


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    return write_grid(tmp_path_factory.mktemp("source") / "lab", reject=[([3], "a door opened")])


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    return write_session(tmp_path_factory.mktemp("source") / "walks")


def card(folder):
    return (folder / "README.md").read_text(encoding="utf-8")


def test_an_export_opens_as_the_dataset_did_over_several_shards(grid, tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5_export, "FILE_BYTES", 1000)
    export_datasets([grid], out := tmp_path / "out")
    source, exported = open_dataset(grid), open_dataset(out)
    assert len(list(out.glob("lab-*.h5"))) == 3 and verify(out) == []
    assert exported.labels.tobytes() == source.labels.tobytes() and 3 not in exported.sample_id
    assert np.array_equal(exported.csi[:], source.csi[:])
    for row, csi in zip(read_csv(out / "index.csv"), source.csi[:], strict=True):
        with h5py.File(out / row["file"]) as file:
            assert file["sample_id"][int(row["row"])] == int(row["sample_id"])
            assert np.array_equal(file["csi"][int(row["row"]), ..., 0] * file["csi_scale"][()], csi.real)
    assert set(open_dataset(out / "preview.h5").sample_id) < set(source.sample_id)


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_is_the_same_however_its_labels_are_cut_into_blocks(
    format, grid, session, tmp_path, monkeypatch
):
    monkeypatch.setattr(hdf5_export, "FILE_SAMPLES", 10)
    export_datasets([grid, session], whole := tmp_path / "whole", format)
    monkeypatch.setattr(catalogue, "BLOCK_ROWS", 7)
    export_datasets([grid, session], cut := tmp_path / "cut", format)
    files = [
        path.relative_to(whole)
        for path in whole.rglob("*")
        if path.suffix in (".csv", ".md", ".npy", ".tfrecords")
    ]
    assert len(files) > 3
    for file in files:
        assert (cut / file).read_bytes() == (whole / file).read_bytes(), file


def test_shards_grow_to_stay_within_zenodos_file_count(tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5_export, "FILE_BYTES", 1)
    monkeypatch.setattr(hdf5_export, "ZENODO_FILES", 20)
    full = load_publication(title="T", authors=["A, B"], license="MIT")
    assert export_datasets([write_grid(tmp_path / "lab")], tmp_path / "out", publication=full).files <= 20


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("kind", ["grid", "session"])
def test_our_own_exports_import_with_no_flags_and_stay_simulated(format, kind, request, tmp_path):
    source = open_dataset(request.getfixturevalue(kind))
    export_datasets([source.path], tmp_path / "out", format)
    assert verify(tmp_path / "out") == [] and card(tmp_path / "out").startswith("**Simulated data")
    import_dataset(tmp_path / "out", tmp_path / "back", format)
    back = open_dataset(tmp_path / "back")
    assert by_place(back) == by_place(source) and sorted(back.time_ns) == sorted(source.time_ns)
    assert (back.setup.source, back.setup.kind) == ("simulated", source.setup.kind)
    assert np.array_equal(back.frequencies_hz, source.frequencies_hz)
    assert np.array_equal(back.antenna_positions_mm, source.antenna_positions_mm)


def test_the_checksums_cover_a_folder_of_many_files(grid, tmp_path, monkeypatch):
    monkeypatch.setattr("csirig.labelling.exchange.export.MOST_SYNCED_SINGLY", 4)
    monkeypatch.setattr("os.sync", lambda: None, raising=False)
    export_datasets([grid], out := tmp_path / "out", "kuleuven")
    files = {path.relative_to(out).as_posix() for path in out.rglob("*") if path.is_file()}
    assert {line[66:] for line in (out / "SHA256SUMS").read_text().splitlines()} == files - {"SHA256SUMS"}
    assert verify(out) == []


def test_several_datasets_become_one_with_distinct_ids_and_shared_tiles(grid, session, tmp_path):
    other = write_grid(tmp_path / "lab", take=7)
    export_datasets([grid, other, session], out := tmp_path / "out", tile_mm=5)
    whole, sources = open_dataset(out), [open_dataset(folder) for folder in (grid, other, session)]
    assert len(set(whole.sample_id)) == len(whole) == sum(map(len, sources))
    assert whole.scenario_names == ("lab", "lab-2", "walks/front", "walks/reference", "walks/back")
    second = whole.select(scenario="lab-2")
    assert np.array_equal(second.csi[:], sources[1].csi[:]) and set(second.epoch) == {1}
    assert np.array_equal(second.sample_id - 10**9, sources[1].sample_id)
    splits = {}
    for row in read_csv(out / "index.csv"):
        splits.setdefault((row["x_mm"], row["y_mm"]), set()).add(row["split_blocked"])
    assert {frozenset(found) for found in splits.values()} == {
        frozenset([name]) for name in ("train", "validation", "test")
    }


def test_different_arrays_are_never_read_as_one(grid, tmp_path):
    other = write_grid(tmp_path / "line", antenna_positions_mm=np.eye(3), source="measured")
    export_datasets([grid, other], out := tmp_path / "out")
    assert card(out).startswith("**Simulated data: the samples of lab were")
    with pytest.raises(InputError, match=r"line\.dataset\.json"):
        open_dataset(out)
    assert np.array_equal(open_dataset(out / "line.dataset.json").antenna_positions_mm, np.eye(3))


def test_filters(grid, session, tmp_path):
    filters = Filters(tables=["T2"], area_mm=[[1000, 0], [1010, 10]], step_mm=10, antennas=[2, 0])
    export_datasets([grid], tmp_path / "out", filters=filters)
    exported, source = open_dataset(tmp_path / "out"), open_dataset(grid)
    wanted = {(x, y, 400) for x in (1000, 1010) for y in (0, 10)} & set(map(tuple, source.positions_mm))
    assert set(map(tuple, exported.positions_mm)) == wanted and len(wanted) >= 3
    assert np.array_equal(exported.csi[:], source.select(sample_id=exported.sample_id).csi[:][:, [2, 0]])
    assert exported.antenna_positions_mm[:, 0].tolist() == [140, 0] and exported.setup.step_mm == 10
    export_datasets([session], tmp_path / "back", filters=Filters(scenarios=["back"]))
    assert set(open_dataset(tmp_path / "back").scenario) == {2}


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        (Filters(tables=["t9"]), "the tables are t1, t2"),
        (Filters(step_mm=7), "multiple of its step"),
        (Filters(antennas=[3]), "antennas are 0 to 2"),
        (Filters(area_mm=[[-9, -9], [-5, -5]]), "leave none"),
    ],
)
def test_a_wrong_filter_is_named(grid, tmp_path, filters, message):
    with pytest.raises(InputError, match=message):
        export_datasets([grid], tmp_path / "out", filters=filters)
    assert list(tmp_path.iterdir()) == []


def test_the_card_says_what_was_left_out_and_why(tmp_path):
    setup = make_setup(points=10)
    with Store.open(tmp_path / "lab", setup) as store:
        store.start_epoch("night")
        store.set_corrections(0, [1, 1j, 0.5])
        store.append(make_samples(setup, range(6)), State.CONFIRMED)
        store.append(make_samples(setup, [6]))
        store.reject([0], "slipped by 1.5 mm")
        store.reject([1, 2], "slipped by 0.7 mm")
    done = export_datasets([tmp_path / "lab"], out := tmp_path / "out")
    for line in (
        "| 2 | rejected: slipped by 0.7 mm",
        "| 1 | rejected: slipped by 1.5 mm",
        "| 11 | missing: planned, and not recorded; 2 of them are stored, but unconfirmed",
    ):
        assert line in card(out)
    assert done.samples == 9 and "incomplete: 11 samples missing" in done.notes[0]
    offsets = [(float(row["gain_db"]), float(row["phase_deg"])) for row in read_csv(out / "epochs.csv")]
    assert np.allclose(offsets, [(0, 0), (0, -90), (6.02, 0)], atol=0.01)


def test_mixed_encodings_export_without_loss_and_as_int16_where_they_fit(tmp_path):
    setup = make_setup()
    with Store.open(tmp_path / "lab", setup) as store:
        store.append(make_samples(setup, [0, 1]), State.CONFIRMED)
        floats = make_samples(setup, [2, 3], scale=1 / 512)
        store.append(replace(floats, raw=floats.raw.astype(np.float32)), State.CONFIRMED)
    with Store.open(tmp_path / "fine", setup) as store:
        store.append(make_samples(setup, [0, 1], scale=0.1), State.CONFIRMED)
    export_datasets([tmp_path / "lab", tmp_path / "fine"], tmp_path / "out")
    expected = np.concatenate([open_dataset(tmp_path / name).csi[:] for name in ("lab", "fine")])
    assert np.array_equal(open_dataset(tmp_path / "out").csi[:], expected)
    raw, scale = open_dataset(tmp_path / "out/bench-000.h5").raw(0)
    assert (raw.dtype, scale) == (np.int16, 1 / 512)


@given(
    arrays(np.float32, (2, 1, 3, 2), elements=st.floats(width=32) | st.integers(-40000, 40000).map(float)),
    st.integers(0, 20),
)
def test_int16_is_chosen_only_if_it_loses_nothing(raw, shift):
    with np.errstate(invalid="ignore"):
        samples = Samples(np.empty(2), raw / np.float32(2**shift))
        packed = as_int16(samples, lossless_scale(samples.raw))
        assert np.array_equal(as_complex(packed), as_complex(samples), equal_nan=True)
        assert packed.raw.dtype == np.int16 or not (np.abs(raw) <= 32767).all() or (raw % 1).any()


def test_nothing_is_overwritten(grid, tmp_path):
    (tmp_path / "kept.txt").write_text("mine")
    for out in (tmp_path, tmp_path / "kept.txt"):
        with pytest.raises(InputError, match="already exists"):
            export_datasets([grid], out)
    with pytest.raises(InputError, match="inside the dataset"):
        export_datasets([grid], grid / "out")
    with pytest.raises(InputError, match="already exists"), new_folder(tmp_path / "late", 0):
        (tmp_path / "late").write_text("also mine")
    assert {path.read_text() for path in tmp_path.iterdir()} == {"mine", "also mine"}


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
def test_a_failure_at_the_end_leaves_nothing(grid, tmp_path, monkeypatch, failure):
    def fail(*_):
        raise failure

    monkeypatch.setattr("csirig.labelling.exchange.publishing.citation.write_croissant", fail)
    with pytest.raises(failure):
        export_datasets([grid], tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


def test_a_killed_attempt_is_cleared_and_a_live_one_is_not(grid, tmp_path):
    with new_folder(tmp_path / "busy", 0) as draft:
        with pytest.raises(InputError, match="another csirig"):
            export_datasets([grid], tmp_path / "busy")
        assert draft.exists()
    (tmp_path / ".out.csirig-draft/half").mkdir(parents=True)
    export_datasets([grid], tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["busy", "out"]
    assert not (tmp_path / "out/half").exists()


@pytest.mark.parametrize("damage", [lambda data: data[:-100], lambda data: data[:-1] + bytes([data[-1] ^ 1])])
def test_a_damaged_shard_stops_an_export_and_an_import(tmp_path, damage):
    export_datasets([write_grid(tmp_path / "lab")], tmp_path / "good")
    attempts = {
        next((tmp_path / "lab/shards").iterdir()): lambda: export_datasets(
            [tmp_path / "lab"], tmp_path / "x"
        ),
        tmp_path / "good/lab-000.h5": lambda: import_dataset(tmp_path / "good", tmp_path / "x"),
    }
    for shard, attempt in attempts.items():
        shard.chmod(0o644)
        shard.write_bytes(damage(shard.read_bytes()))
        with pytest.raises(StoreError, match=shard.name):
            attempt()
        assert not (tmp_path / "x").exists()


def all_bytes(folder):
    content = [str(path.relative_to(folder)).encode() for path in folder.rglob("*")]
    content += [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    return b"".join(content + [np.load(path)["setup"].tobytes() for path in folder.rglob("*.npz")])


@pytest.mark.parametrize("format", FORMATS)
def test_nothing_private_leaves(tmp_path, monkeypatch, format):
    monkeypatch.setattr(getpass, "getuser", lambda: "xuserx")
    monkeypatch.setattr(platform, "node", lambda: "xhostx.example.org")
    scene = {"room": "Great hall", "photos": ["/xpathx/a.jpg"], "wifi": "xsecretx", "notes": "run by xuserx"}
    scene |= {"blocker": {"drawing": r"D:\xpathx\b"}, "description": "on XHOSTX"}
    tables = (TableSetup("/dev/xpathx", 0, 12), TableSetup("t2", 1, 12))
    folder = tmp_path / "xpathx"
    setup = replace(make_setup(name="lab", scene=scene, identity={"port": "/dev/xpathx"}), tables=tables)
    with Store.open(folder, setup) as store:
        store.append(make_samples(setup, range(4), side_channels={"/sys/xpathx": 1.0}), State.CONFIRMED)
        store.reject([0], "see /home/xpathx/log")
        store.log("link", "lost tcp://xhostx:5555")
        store.add_provenance({"settings": {"key": "xsecretx"}})
        store.attach("rig.toml", b"xsecretx")
    done = export_datasets([folder], tmp_path / "out", format)
    content = all_bytes(tmp_path / "out").lower()
    assert b"great hall" in content and "photos, wifi, notes, blocker, description" in " ".join(done.notes)
    for private in ("xuserx", "xhostx", "xpathx", "xsecretx", tmp_path.name):
        assert private.encode() not in content


def test_plain_descriptions_pass_and_local_details_do_not():
    assert all(map(is_public, ["LoS/nLoS", "1.2 x 0.8 m plate, e.g. steel", "door open at 12:30", "3 mm/s"]))
    local = [
        "~/x",
        "in ../data",
        "C:/x",
        "COM3",
        "10.0.0.7",
        "pc7:5555",
        "a@b.org",
        "Token abc",
        "rig.lab.edu",
    ]
    assert not any(map(is_public, local))


def test_text_stays_text_in_the_index_and_the_card(tmp_path):
    scenarios = (Scenario("=SUM(A1)"),)
    lab = write_grid(tmp_path / "lab", name="../@x y", scenarios=scenarios, scene={"room": "<img> | ![a](b)"})
    export_datasets([lab], tmp_path / "out", names=["-2+3"])
    row = read_csv(tmp_path / "out/index.csv")[0]
    assert (row["scenario"], row["dataset"], row["file"]) == ("'=SUM(A1)", "2-3", "2-3-000.h5")
    assert r"| Room | &lt;img&gt; \| !\[a\](b) |" in card(tmp_path / "out")


def test_without_title_authors_and_licence_nothing_is_invented(grid, tmp_path):
    done = export_datasets([grid], out := tmp_path / "out")
    assert len(done.publishing_needs) == 4
    assert not (out / "CITATION.cff").exists() and not (out / "zenodo.json").exists()
    assert not {"creator", "license", "url", "citeAs"} & set(json.loads((out / "croissant.json").read_text()))


def test_flags_win_over_the_file(tmp_path):
    (path := tmp_path / "publish.toml").write_text(
        'Title = "Old"\nLicence = "cc by 4.0"\ndoi = "https://doi.org/10.5281/zenodo.1"\n'
        '[[authors]]\nname = "A, B"\norcid = "https://orcid.org/0000-0002-1825-0097"\n'
    )
    found = load_publication(path, title="New", authors=None)
    assert (found.title, found.license, found.doi) == ("New", "CC-BY-4.0", "10.5281/zenodo.1")
    assert found.authors[0].orcid == "0000-0002-1825-0097" and not found.missing
    with pytest.raises(InputError, match="SPDX"):
        load_publication(license="free to use")
