import json
import shutil

import pytest
from night_helpers import small_twin, write_campaign, write_rig
from store_data import write_dataset
from typer.testing import CliRunner

from csirig.acquisition.engine.provenance import listed_photos
from csirig.acquisition.planning.campaign_file import load_campaign
from csirig.acquisition.planning.plan import make_plan
from csirig.acquisition.queue import submit as module
from csirig.acquisition.queue.forecast import forecast
from csirig.acquisition.queue.jobs import JobQueue
from csirig.acquisition.queue.submit import Order, submit
from csirig.acquisition.queue.tasks import do_chores
from csirig.acquisition.rig_file import load_rig
from csirig.cli.main import app
from csirig.common.errors import CsirigError


@pytest.fixture
def add(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {
        "file": write_campaign(tmp_path / "a.toml"),
        "rig": write_rig(tmp_path / "rig.toml", small_twin()),
    }

    def add(**options):
        paths = {
            key: tmp_path / options.pop(key) for key in ("out", "export", "mirror", "train") if key in options
        }
        return submit(JobQueue(), Order(**files | {"out": tmp_path / "out"} | paths | options))

    return add


def test_a_job_needs_none_of_the_files_that_it_was_made_from(add, tmp_path):
    (mine := tmp_path / "mine").mkdir()
    (mine / "points.csv").write_text("x_mm,y_mm\n10,20\n30,40\n")
    (mine / "room.jpg").write_bytes(b"photo")
    (mine / "a.toml").write_text(
        'name = "a"\n[Grid]\npoints = "points.csv"\n[scene]\nphotos = "room.jpg"\nday = 2027-01-04'
    )
    digest = make_plan(load_campaign(mine / "a.toml"), load_rig("twin-distributed")).digest()
    job = add(file=mine / "a.toml", rig="twin-distributed")
    shutil.rmtree(mine)
    campaign, rig = load_campaign(job.files / "job.toml"), load_rig(job.files / "rig.toml")
    assert make_plan(campaign, rig).digest() == digest
    assert listed_photos(campaign.scene, campaign.path)["photos/room.jpg"].read_bytes() == b"photo"
    assert rig.array.positions.is_relative_to(job.files) and len(rig.array.positions_mm()) == 64
    assert rig.twin == load_rig("twin-distributed").twin


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"windows": ["22:00"]}, "write it as"),
        ({"windows": ["22:00-22:05"]}, "too short"),
        ({"zone": "Europe/Leuven"}, "no such time zone"),
        ({"file": "paper-grid"}, "travel"),
        ({"out": "."}, "holds something else"),
        ({"out": "other"}, "plan differs"),
        ({"out": "a.toml/out"}, "cannot write"),
        ({"mirror": "other"}, "another dataset"),
        ({"mirror": "out/mirror"}, "inside --out"),
        ({"export": "other"}, "holds something else"),
        ({"train": "other"}, "holds something else"),
        ({"export_format": "csv"}, "choose one of"),
    ],
)
def test_a_bad_job_is_refused_and_leaves_nothing(add, tmp_path, options, cause):
    write_dataset(tmp_path / "other", points=2, shards=1)
    with pytest.raises(CsirigError, match=cause):
        add(**options)
    assert JobQueue().jobs() == [] and not list(JobQueue().folder.glob("job-*"))


def test_a_still_session_waits_for_a_window_that_holds_a_whole_take(add, tmp_path):
    (session := tmp_path / "still.toml").write_text('name = "still"\nduration_s = 7200')
    with pytest.raises(CsirigError, match="fits no --window"):
        add(file=session, windows=["22-23"])
    job = add(file=session, windows=["22-23", "23-1"], zone="UTC")
    assert forecast([job], 23.5 * 3600)[job.id].starts_s == (24 + 22) * 3600
    session.write_text('name = "walk"\n[[scenarios]]\nname = "front"\npath_mm = [[0, 700], [900, 700]]')
    with pytest.raises(CsirigError, match="needs someone to walk"):
        add(file=session, out="walk")


def test_the_disk_must_hold_the_whole_queue(add, monkeypatch):
    size_bytes = add().disk_bytes
    monkeypatch.setattr(module, "free_bytes", lambda _: module.DISK_RESERVE_BYTES + 1.5 * size_bytes)
    with pytest.raises(CsirigError, match="of which queued jobs need"):
        add(out="second")
    JobQueue().cancel(1)
    with pytest.raises(CsirigError, match="needs up to"):
        add(out="second", mirror="mirror")
    assert add(out="second").id == 2


def test_only_the_mirror_may_be_on_a_network_drive(add, tmp_path, monkeypatch):
    monkeypatch.setattr("csirig.labelling.store.disk._mounts", lambda _: [(str(tmp_path / "share"), "nfs4")])
    with pytest.raises(CsirigError, match="network drive"):
        add(out="share/out")
    assert add(mirror="share/out").mirror == tmp_path / "share" / "out"


def test_the_commands(add):
    def csirig(*arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)

    add(out="first")
    night = ("--window", "22:00-06:00", "--zone", "Europe/Brussels", "--note", "[red]\x1b[2J")
    said = csirig("queue", "add", "a.toml", "--rig", "rig.toml", "--out", "second", *night).stdout
    assert "Job 2: a" in said and "should finish" in said and "[red] [2J" in said and "csirig serve" in said
    JobQueue().hold(1)
    jobs = json.loads(csirig("queue", "move", 2, 1, "--json").stdout)
    assert [(job["id"], job["state"], bool(job["forecast"])) for job in jobs] == [
        (2, "waiting", True),
        (1, "held", False),
    ]
    with pytest.raises(CsirigError, match="no job 9"):
        csirig("queue", "cancel", 9)


def test_the_export_is_citable_although_its_metadata_file_has_gone(add, tmp_path):
    (metadata := tmp_path / "about.toml").write_text(
        "title = 'A room'\nauthors = ['Radio group']\nlicence = 'CC-BY-4.0'"
    )
    line = "queue add a.toml --rig rig.toml --out out --export export --metadata about.toml --calibrate"
    CliRunner().invoke(app, line.split(), catch_exceptions=False)
    job = JobQueue().get(1)
    metadata.unlink()
    write_dataset(job.out)
    result = do_chores(job.model_copy(update={"state": "running", "recorded": True}))
    assert "A room" in (job.export / "CITATION.cff").read_text()
    assert "made without the antennas' offsets" in result.message  # these samples are noise


@pytest.mark.parametrize(
    ("text", "options", "problem"),
    [
        ("title = 'A room'", {"export": "export"}, "needs authors, license"),
        ("license = 'mine'", {"export": "export"}, "SPDX"),
        ("", {}, "goes with --export"),
    ],
)
def test_metadata_is_checked_when_the_job_is_added(add, tmp_path, text, options, problem):
    (metadata := tmp_path / "about.toml").write_text(text)
    with pytest.raises(CsirigError, match=problem):
        add(metadata=metadata, **options)
