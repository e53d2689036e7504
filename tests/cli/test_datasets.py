"""info, verify, reject and mirror."""

import dataclasses
import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from store_data import csi_of, make_samples, make_setup, write_dataset
from typer.testing import CliRunner

from csirig.cli.datasets import app
from csirig.common.errors import InputError, StoreError
from csirig.common.files import sha256_of
from csirig.labelling import open_dataset
from csirig.labelling.records import State, TableSetup
from csirig.labelling.store import mirror as mirroring
from csirig.labelling.store import sealer
from csirig.labelling.store.metadata import Metadata
from csirig.labelling.store.verify import verify
from csirig.labelling.store.writer import Store

SETUP = make_setup()
FIRST = "shards/000000000-g0.h5"


def run(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("datasets") / "original")


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "data")


def spoil(path, how):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.unlink()
    if how != "missing":
        path.write_bytes(content[:-1] if how == "truncated" else content)


def test_info(tmp_path):
    setup = make_setup(tables=2, name="[red]\x1b[2J")
    setup = dataclasses.replace(setup, tables=(TableSetup("t1", 0, 3, (), 2.5), TableSetup("t2", 1, 3)))
    with Store.open(tmp_path, setup) as store:
        assert "0 of 6 samples" in run("info", tmp_path)
        store.start_epoch("start")
        samples = make_samples(setup, range(3))
        samples.labels["flags"][0] = 32
        ids = store.append(samples)
        store.confirm(ids[:5])
        store.add_predictions(
            ids, samples.labels["position_mm"][:, :2] + np.outer([1, 2, 3, 99, 2, 99], [3, 4])
        )
        store.reject(ids[3:4], "slip")
        store.set_fact("slip_sensitivity_mm", {"t1": 0.3, "t2": None})
        store.flush()
        summary, text = json.loads(run("info", tmp_path, "--json")), run("info", tmp_path)
    first, second = summary["tables"]
    assert [summary[key] for key in ("samples", "missing", "provisional", "complete")] == [4, 2, 1, False]
    assert (first["cnn_error_mm"], second["cnn_error_mm"], second["rejected"]) == (10, 10, 1)
    assert (first["slip_sensitivity_mm"], first["absolute_uncertainty_mm"]) == (0.3, 2.5)
    assert first["relative_uncertainty_mm"] == pytest.approx(0.05)
    assert (summary["rejections"], summary["oddities"]) == ({"slip": 1}, {"low SNR": 1})
    assert [(epoch["reason"], epoch["samples"]) for epoch in summary["epochs"]] == [("start", 4)]
    assert text.startswith("SIMULATED") and "[red]" in text and "\x1b" not in text


@pytest.mark.parametrize("how", ["truncated", "altered", "missing"])
def test_verify_names_a_damaged_shard_and_its_cure_works(folder, how):
    assert "is whole: 40 samples" in run("verify", folder, "--complete")
    spoil(folder / FIRST, how)
    assert f"{FIRST} is {how}" in run("verify", folder, status=1)
    if how != "altered":
        with pytest.raises(StoreError, match=how):
            Store.open(folder, SETUP)
    with pytest.raises(StoreError, match=how):  # a new generation would hide the damage
        run("reject", folder, "--id", 3, "--reason", "door")
    run("reject", folder, "--shard", "000000000-g0.h5", "--reason", "damaged")
    assert "NOT complete: 20 of 40" in run("verify", folder)
    run("verify", folder, "--complete", status=1)
    with Store.open(folder, SETUP) as store:
        store.append(make_samples(SETUP, range(10), take=1), State.CONFIRMED)
    run("verify", folder, "--complete")


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("UPDATE samples SET position_x_mm = 7 WHERE sample_id = 3", "disagree"),
        ("UPDATE samples SET state = 0 WHERE sample_id = 3", "disagree"),
        ("UPDATE shards SET scale = 1", "disagree"),
        ("UPDATE shard_labels SET labels = zeroblob(length(labels))", "disagree"),
        ("DELETE FROM shards WHERE id = 1", "+20 samples"),
        ("DELETE FROM shard_labels", "damaged"),
        ("DROP INDEX one_live_sample; UPDATE samples SET point = 0 WHERE sample_id = 2", "two samples"),
    ],
)
def test_verify_holds_shards_against_the_database(folder, sql, message):
    with closing(sqlite3.connect(folder / "metadata.sqlite")) as connection:
        connection.executescript(sql)
    assert message in run("verify", folder, status=1)


def test_verify_names_a_cut_database(folder):
    path = folder / "metadata.sqlite"
    path.write_bytes(path.read_bytes()[:20_000])
    assert "metadata.sqlite: cannot be read" in run("verify", folder, status=1)


def test_a_rewrite_that_a_kill_cut_short_is_found_and_finished(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(sealer, "REST_S", 600)
    with Store.open(folder, SETUP) as store:
        store.reject([3], "audit")
        store.flush()
        assert verify(folder) == []
        killed = shutil.copytree(folder, tmp_path / "killed")
    assert "still shows 1 rejected" in run("verify", killed, status=1)
    assert "is sound" in run("verify", killed, "--repair")


def test_verify_checks_an_exports_sums(tmp_path):
    for name in ("a.npy", "b.npy", "c.npy"):
        (tmp_path / name).write_text(name)
    (tmp_path / "SHA256SUMS").write_text(
        "".join(f"{sha256_of(p)}  {p.name}\n" for p in sorted(tmp_path.iterdir()))
    )
    assert "is whole" in run("verify", tmp_path)
    spoil(tmp_path / "a.npy", "truncated")
    spoil(tmp_path / "c.npy", "missing")
    assert [problem[:16] for problem in verify(tmp_path)] == ["a.npy is truncat", "c.npy is missing"]


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        (["--from", "22:26:45", "--until", "22:26:46", "--zone", "europe/brussels"], [10, 11, 12, 13]),
        (["--from", "2026-05-28T20:26:58Z", "--table", "T2"], [37, 39]),
        (["--until", "20:26:40", "--zone", "UTC"], [0, 1]),
        (["--from", "28 May", "--until", "28 May", "--zone", "UTC", "--id", "38-99"], [38, 39]),
        (["--area", "-5,0,5,0"], [0, 2]),
        (["--area", "[[1045, 5], [1040.0, 5]]"], [37, 39]),
        (["--table-area", "45 mm; 5 mm; 99 mm; 99 mm", "--scenario", "still"], [38, 39]),
        (["--id", "7, 20 - 22", "--id", "9"], [7, 9, 20, 21, 22]),
    ],
)
def test_reject_frees_only_what_was_chosen(folder, options, ids):
    assert f"Would reject {len(ids)} samples" in run(
        "reject", folder, *options, "--reason", "door", "--dry-run"
    )
    assert len(open_dataset(folder)) == 40
    run("reject", folder, *options, "--reason", "door")
    labels, reasons = Metadata(folder).rejected()
    assert (labels["sample_id"].tolist(), set(reasons), verify(folder)) == (ids, {"door"}, [])
    with Store.open(folder, SETUP) as store:
        assert sum(map(len, store.done())) == 40 - len(ids)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "say which samples"),
        (["--table", "t9"], "the tables are t1, t2"),
        (["--id", "40"], "no sample 40"),
        (["--id", "9-3"], "write it like"),
        (["--id", "1,024"], "thousands"),
        (["--id", ""], "no recorded sample matches"),
        (["--area", "0,5,0,5,10"], "two opposite corners"),
        (["--area", "0-5,0-5"], "two opposite corners"),
        (["--area", "0,5;10,5"], "two opposite corners"),
        (["--from", "2026-05-29", "--until", "2026-05-27"], "not after"),
        (["--from", "2030-01-01"], "no recorded sample matches. They were taken from 2026-05-2"),
    ],
)
def test_reject_refuses_what_is_unclear(folder, options, message):
    with pytest.raises(InputError, match=message):
        run("reject", folder, *options, "--reason", "door")
    assert len(open_dataset(folder)) == 40


def test_a_time_without_a_date_has_to_fit_one_night(tmp_path):
    hours = np.array([0, 3, 4, 24])  # from 20:26
    with Store.open(tmp_path, SETUP) as store:
        store.append(make_samples(SETUP, hours * 3600), State.CONFIRMED)
    options = ["--zone", "UTC", "--reason", "door", "--json"]
    with pytest.raises(InputError, match="add the date"):
        run("reject", tmp_path, "--from", "20:00", "--until", "21:00", *options)
    assert json.loads(run("reject", tmp_path, "--from", "11pm", "--until", "0:30", *options))["samples"] == 4


def test_a_mirror_follows_a_running_campaign(folder, tmp_path):
    target = tmp_path / "nas" / "copy"
    assert "2 of 2 files" in run("mirror", folder, target)
    with Store.open(folder, SETUP) as store:
        store.reject([3], "audit")
        store.seal()
        store.append(make_samples(SETUP, 30), State.CONFIRMED)
        store.flush()
        assert "3 of 4 files" in run("mirror", folder, target)
        assert "0 of 4 files" in run("mirror", folder, target)
    data = open_dataset(target)
    assert (len(data), verify(target), (target / FIRST).exists()) == (41, [], False)
    assert np.array_equal(data.csi[:], csi_of(SETUP, data.labels))


def test_a_mirror_starts_over_when_the_writer_retires_a_file(folder, tmp_path, monkeypatch):
    snapshot = mirroring._snapshot

    def outdated(*arguments):
        taken = snapshot(*arguments)
        with Store.open(folder, SETUP) as store:
            store.reject([3], "audit")
        return taken

    monkeypatch.setattr(mirroring, "_snapshot", outdated)
    run("mirror", folder, tmp_path / "copy")
    assert (len(open_dataset(tmp_path / "copy")), verify(tmp_path / "copy")) == (39, [])


def test_damage_never_reaches_the_mirror(folder, tmp_path):
    run("mirror", folder, tmp_path / "copy")
    run("reject", folder, "--id", 3, "--reason", "door")
    spoil(folder / "shards/000000000-g1.h5", "altered")
    with pytest.raises(StoreError, match=r"g1\.h5 is altered"):
        run("mirror", folder, tmp_path / "copy")
    run("verify", tmp_path / "copy", "--complete")


def test_a_mirror_overwrites_nothing_else(original, folder, tmp_path):
    run("reject", folder, "--id", 3, "--reason", "door")
    for name in ("newer", "continued"):
        run("mirror", folder, tmp_path / name)
    Store.open_existing(tmp_path / "continued").close()
    for target, message in (
        (tmp_path, "not a campaign's folder"),
        (original / "inner", "inside the dataset"),
        (write_dataset(tmp_path / "other", shards=1), "another dataset"),
        (tmp_path / "continued", "has been written to"),
        (tmp_path / "newer", "is newer"),
    ):
        with pytest.raises(InputError, match=message):
            run("mirror", original, target)
