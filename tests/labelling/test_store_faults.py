"""Kills, full disks, interrupts and decay."""

import errno
import gc
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule
from sqlalchemy import event
from store_data import csi_of, make_samples, make_setup, write_dataset

from csirig.common.errors import StoreError
from csirig.labelling import open_dataset
from csirig.labelling.records import State
from csirig.labelling.store import committer, journal, sealer
from csirig.labelling.store.metadata import Metadata
from csirig.labelling.store.mirror import mirror
from csirig.labelling.store.verify import verify
from csirig.labelling.store.writer import Store

SETUP = make_setup()


def assert_sound(folder):
    """Once a writer has been: each sample has its own CSI, and the shards hold the confirmed ones."""
    with Store.open(folder, SETUP) as store:
        labels = store.labels()
        assert np.array_equal(store.read_csi(labels["sample_id"]), csi_of(SETUP, labels))
    assert verify(folder) == []
    shown = []
    for path in (folder / "shards").iterdir():
        with h5py.File(path) as file:
            shown += file["sample_id"][()].tolist()
    assert sorted(shown) == open_dataset(folder).sample_id.tolist()


RECORDER = """
import sys
import numpy as np
from store_data import *
from csirig.labelling.store import journal, sealer
journal.SEGMENT_SAMPLES, sealer.REST_S = 24, 0.005
setup, random = make_setup(), np.random.default_rng(int(sys.argv[2]))
with Store.open(sys.argv[1], setup) as store:
    start = 1 + store.labels()["point"].max(initial=0)
    for point in range(start, 10**6):
        ids = store.append(make_samples(setup, point))
        print("given", ids[-1], flush=True)
        store.confirm(ids)
        if point % 5 == 0:
            doomed = random.choice(store.labels()["sample_id"])
            store.reject([doomed], "audit")
            store.flush()
            print("durable", ids[-1], doomed, flush=True)
"""


def test_kills_lose_nothing_that_was_flushed_and_break_no_reader(tmp_path):
    folder, random, last_given = tmp_path / "data", np.random.default_rng(0), -1
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1] / "support")}
    durable, doomed, snapshots = [], [], []
    for seed in range(int(os.environ.get("CSIRIG_KILLS", 4))):
        command = [sys.executable, "-c", RECORDER, folder, str(seed)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as recorder:
            try:
                lines = [recorder.stdout.readline() for _ in range(random.integers(1, 70))]
                if seed == 1:
                    assert verify(folder) == []
                snapshots = [*snapshots[-2:], open_dataset(folder)]
                time.sleep(random.uniform(0, 0.03))
                assert recorder.poll() is None
            finally:
                recorder.kill()
            words = [line.split() for line in lines + recorder.stdout.readlines() if line.endswith("\n")]
        given = [int(line[1]) for line in words if line[0] == "given"]
        assert given[0] - 1 > last_given
        last_given = given[-1]
        durable += [int(line[1]) for line in words if line[0] == "durable"]
        doomed += [int(line[2]) for line in words if line[0] == "durable"]
        assert State.PROVISIONAL not in Metadata(folder).lookup(durable)[1]
        assert not np.isin(doomed, open_dataset(folder).sample_id).any()
    assert_sound(folder)
    for data in snapshots:
        assert np.array_equal(data.csi[:], csi_of(SETUP, data.labels))


class StoreMachine(RuleBasedStateMachine):
    """The store against a dictionary. A crash is a copy of the folder with a torn tail and stray files."""

    def __init__(self):
        super().__init__()
        self.patch = pytest.MonkeyPatch()
        self.patch.setattr(journal, "SEGMENT_SAMPLES", 6)
        self.patch.setattr(sealer, "REST_S", 600)  # files move only when a rule says so
        self.root = Path(tempfile.mkdtemp())
        self.store = Store.open(self.root / "0", SETUP)
        self.states, self.points, self.snapshots = {}, {}, []
        self.shown = {}  # by id: the evidence and the uncertainty that it was confirmed with

    def ids(self, *states):
        return [sample_id for sample_id, state in self.states.items() if state in states]

    def live_points(self):
        return {self.points[sample_id] for sample_id in self.ids(State.PROVISIONAL, State.CONFIRMED)}

    @rule(
        points=st.lists(st.integers(0, 12), min_size=1, max_size=4, unique=True), state=st.sampled_from(State)
    )
    def append(self, points, state):
        samples = make_samples(SETUP, points, take=len(self.states))
        keys = samples.labels[["table", "point"]].tolist()
        if state != State.REJECTED and self.live_points() & set(keys):
            with pytest.raises(StoreError):
                self.store.append(samples, state)
            return
        ids = self.store.append(samples, state).tolist()
        assert ids[0] > max(self.states, default=-1)
        self.states |= dict.fromkeys(ids, state)
        self.points |= zip(ids, keys, strict=True)

    @precondition(lambda self: self.states)
    @rule(data=st.data(), good=st.booleans())
    def judge(self, data, good):
        ids = data.draw(st.lists(st.sampled_from(sorted(self.states)), max_size=8))
        if good:
            evidence, uncertainty_mm = data.draw(st.integers(0, 15)), np.float32(ids) % 3
            self.store.confirm(ids, evidence=evidence, uncertainty_mm=uncertainty_mm)
            self.shown |= {each: (evidence, each % 3) for each in set(ids) & set(self.ids(State.PROVISIONAL))}
            self.states |= dict.fromkeys(set(ids) & set(self.ids(State.PROVISIONAL)), State.CONFIRMED)
        else:
            self.store.reject(ids, "audit")
            self.states |= dict.fromkeys(ids, State.REJECTED)

    @rule()
    def seal(self):
        self.store.seal()

    @rule()
    def crash(self):
        self.store.flush()
        folder = Path(shutil.copytree(self.store.folder, self.root / f"{int(self.store.folder.name) + 1}"))
        self.store.close()
        for path in (folder / "journal").iterdir():
            path.write_bytes(path.read_bytes() + b"torn")
        for name in ("shards/000000000-g99.h5", "journal/shard.draft"):
            (folder / name).write_bytes(b"never committed")
        self.store = Store.open(folder, SETUP)

    @rule()
    def read(self):
        for state in State:
            assert self.store.labels(state)["sample_id"].tolist() == self.ids(state)
        done = {(table, point) for table, points in enumerate(self.store.done()) for point in points}
        assert done == self.live_points()
        self.snapshots.append(open_dataset(self.store.folder))
        assert self.snapshots[-1].sample_id.tolist() == self.ids(State.CONFIRMED)
        as_appended = (0, np.float32(0.05))
        assert self.snapshots[-1].labels[["evidence", "uncertainty_mm"]].tolist() == [
            self.shown.get(sample_id, as_appended) for sample_id in self.ids(State.CONFIRMED)
        ]

    def teardown(self):
        try:
            self.read()
            mirror(self.store.folder, self.root / "mirror")
            self.store.close()
            assert_sound(self.store.folder)
            for data in [*self.snapshots, open_dataset(self.root / "mirror")]:
                assert np.array_equal(data.csi[:], csi_of(SETUP, data.labels))
        finally:
            self.store.close()
            self.patch.undo()
            shutil.rmtree(self.root)


TestStoreMachine = StoreMachine.TestCase
TestStoreMachine.settings = settings(
    max_examples=int(os.environ.get("CSIRIG_EXAMPLES", 12)), stateful_step_count=20
)


class FullFile:
    """A file on a disk with room for a few more bytes."""

    def __init__(self, file, room):
        self.file, self.room = file, room

    def __getattr__(self, name):
        return getattr(self.file, name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.file.close()

    def write(self, content):
        content = bytes(content)
        self.file.write(content[: max(0, self.room)])
        self.room -= len(content)
        if self.room < 0:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return len(content)


def fill_disk(patch, place, room):
    real_open, real_engine = Path.open, committer.writing_engine

    def limited_open(path, mode="r", *arguments, **options):
        file = real_open(path, mode, *arguments, **options)
        return FullFile(file, room) if path.suffix == place and mode[0] in "wx" else file

    def limited_engine(path):
        engine = real_engine(path)
        event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA max_page_count = 1"))
        return engine

    if place == ".sqlite":
        patch.setattr(committer, "writing_engine", limited_engine)
    else:
        patch.setattr(Path, "open", limited_open)


@pytest.mark.parametrize(
    ("place", "room"), [(".bin", 9000), (".draft", 100), (".draft", 9000), (".sqlite", 0)]
)
def test_a_full_disk_stops_the_store_and_loses_nothing_flushed(tmp_path, monkeypatch, place, room):
    folder, flushed = write_dataset(tmp_path / "data", shards=1), 40
    with monkeypatch.context() as patch:
        fill_disk(patch, place, room)
        store = Store.open(folder, SETUP)
        with pytest.raises(StoreError, match=r"cannot be written \((No space left|database or disk is full)"):
            for point in range(20, 120, 5):
                store.append(make_samples(SETUP, range(point, point + 5)), State.CONFIRMED)
                store.flush()
                flushed += 10
            store.seal()
        for call in (lambda: store.append(make_samples(SETUP, 999)), store.close):
            with pytest.raises(StoreError, match="cannot be written"):
                call()
    assert len(open_dataset(folder)) == flushed
    assert_sound(folder)


def interrupted_at(line, call):
    """Runs `call`, with Ctrl-C before its nth line in the store's code. False if it had fewer."""
    left = line

    def trace(frame, event, _):
        nonlocal left
        if Path(frame.f_code.co_filename).parent.name != "store":
            return None
        left -= event == "line"
        if left == 0:
            raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        with suppress(KeyboardInterrupt):
            call()
    finally:
        sys.settrace(before)
    return left <= 0


# An interrupt just before a `with` closes its connection leaves that to the collector; Python 3.13 says so.
@pytest.mark.filterwarnings("ignore:unclosed database:ResourceWarning")
@pytest.mark.parametrize("call", ["append", "reject", "seal"])
def test_an_interrupt_anywhere_leaves_the_store_true(tmp_path, call):
    with Store.open(tmp_path / "data", SETUP) as store:
        for line in range(1, 1000):
            ids = store.append(make_samples(SETUP, 2 * line), State.CONFIRMED)
            action = {
                "append": partial(store.append, make_samples(SETUP, 2 * line + 1)),
                "reject": partial(store.reject, ids, "audit"),
                "seal": store.seal,
            }[call]
            if not interrupted_at(line, action):
                break
            live = np.concatenate(
                [store.labels(state, table=0) for state in (State.CONFIRMED, State.PROVISIONAL)]
            )
            assert store.done()[0].tolist() == sorted(live["point"])
        assert 5 < line < 999
    gc.collect()
    assert_sound(tmp_path / "data")


def test_an_interrupted_close_frees_the_folder(tmp_path):
    with Store.open(tmp_path / "data", SETUP) as store:
        store.append(make_samples(SETUP, 0), State.CONFIRMED)
        assert interrupted_at(6, store.close)
        assert_sound(tmp_path / "data")
    assert len(open_dataset(tmp_path / "data")) == 2


@pytest.mark.parametrize(("damage", "lost"), [("flip", [3]), ("cut", [6, 7]), ("remove", list(range(8)))])
def test_samples_spoiled_in_the_journal_are_retaken(tmp_path, damage, lost):
    folder = tmp_path / "data"
    with Store.open(folder, SETUP) as store:
        store.append(make_samples(SETUP, range(4)))
    (path,) = (folder / "journal").iterdir()
    content = bytearray(path.read_bytes())
    content[len(content) // 8 * 3] ^= damage == "flip"
    path.write_bytes(content[: -len(content) // 8 - 1] if damage == "cut" else content)
    if damage == "remove":
        path.unlink()
    assert [problem.split()[0] for problem in verify(folder)] == [f"journal/{path.name}"]
    with Store.open(folder, SETUP) as store:
        store.confirm(range(8))
        assert store.labels(State.REJECTED)["sample_id"].tolist() == lost
    assert (len(open_dataset(folder)), verify(folder)) == (8 - len(lost), [])


def test_an_older_database_never_costs_the_newer_shards(tmp_path):
    folder = write_dataset(tmp_path / "data")
    old = (folder / "metadata.sqlite").read_bytes()
    with Store.open(folder, SETUP) as store:
        store.append(make_samples(SETUP, 30), State.CONFIRMED)
    (folder / "metadata.sqlite").write_bytes(old)
    with pytest.raises(StoreError, match="seems older"):
        Store.open(folder, SETUP)
    assert len(list((folder / "shards").iterdir())) == 3
