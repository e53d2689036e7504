import json

import numpy as np
import pytest
from campaigns import event_kinds, small_campaign
from exchange_data import read_csv, write_scene
from sessions import FRONT, small_session, write_walks
from simulated_runs import quick_lab
from twin_data import twin_rig
from typer.testing import CliRunner

from csirig.acquisition.nomadic.compare_arrays import compare_arrays
from csirig.acquisition.nomadic.live_deviation import LiveDeviation
from csirig.acquisition.nomadic.session import run_session
from csirig.acquisition.nomadic.session_file import load_session
from csirig.acquisition.rig_file import load_rig
from csirig.cli.main import app
from csirig.common.errors import InputError
from csirig.labelling import open_dataset
from csirig.labelling.exchange.importing import import_dataset
from csirig.labelling.exchange.source import Supplied
from csirig.labelling.store.metadata import Metadata
from csirig.models.core.options import Options
from csirig.models.experiments.walks import analyse_walks
from csirig.rig.twin.faults import Fault

PAPER = load_session("paper-walks").paths


@pytest.fixture(scope="module")
def walks(tmp_path_factory):
    return write_walks(tmp_path_factory.mktemp("session") / "walks", PAPER, gaps=[3])


def test_the_command_gives_the_table_the_picture_and_every_sample(walks, model, tmp_path):
    arguments = ["experiment", "walks", str(walks), "--model", str(model.path), "--out", str(tmp_path)]
    (result,) = json.loads(CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False).stdout)
    with open_dataset(walks) as data:
        xy_mm = model.predict(data.csi[:])
        deviation_mm = np.linalg.norm(xy_mm - xy_mm[data.scenario == 0].mean(0), axis=1)
        means_mm = [deviation_mm[data.scenario == index].mean() for index in range(7)]
    assert [entry["mean_mm"] for entry in result["entries"]] == pytest.approx(means_mm, abs=0.01)
    assert result["crossing_mm"] > result["clear_mm"] > means_mm[0]
    assert result["walks"]["trusted_mean_mm"] < result["walks"]["mean_mm"]
    assert not result["notes"]
    samples = read_csv(tmp_path / "walks-lab.csv")
    assert [row["elapsed_s"] for row in samples[:4]] == ["0.0", "0.5", "1.0", "2.0"] and len(samples) == 161
    assert f"**{result['entries'][4]['mean_mm']:.2f}**" in (tmp_path / "walks-lab.md").read_text()
    assert (tmp_path / "walks-lab.png").read_bytes().startswith(b"\x89PNG")


def test_an_import_is_analysed_and_with_paths_has_the_paper_s_bold_entries(model, tmp_path):
    with open_dataset(write_walks(tmp_path / "own", PAPER, slots=1, tables=4, at_mm=(625, 625))) as own:
        numbers = 10000 * own.scenario.astype(int) + 1000 * own.user
        labels, csi = np.zeros((252_004, 3)), own.csi[:]
        labels[63001 * np.arange(4) + 31500] = own.positions_mm[:4]
        np.save(tmp_path / "antennas.npy", own.antenna_positions_mm)
    scene = tmp_path / "lab_URA_LoS_nomadic"
    write_scene(scene, numbers, labels, samples="CSI_samples", label_file="labels.npy", csi=csi)
    import_dataset(
        scene, tmp_path / "in", "kuleuven", Supplied(2.61e9, 40e6, antennas=tmp_path / "antennas.npy")
    )
    data = open_dataset(tmp_path / "in")
    bare = analyse_walks(model, data).summary()
    assert bare["scenarios"][0] == "static" and bare["crossing_mm"] is None
    assert "does not fit this room" in bare["notes"][0] and "--paths" in bare["notes"][-1]
    entries = analyse_walks(model, data, paths=PAPER).summary()["entries"]
    bold = np.array([bool(entry["crossed"]) for entry in entries]).reshape(4, 7)
    assert bold.astype(int).tolist() == 2 * [[0, 0, 0, 0, 1, 0, 1]] + 2 * [[0, 0, 0, 0, 1, 1, 1]]
    assert analyse_walks(model, data, reference="Back").summary()["scenarios"][:2] == ["back", "static"]


def test_what_cannot_be_analysed_is_refused(model, lab, tmp_path):
    with pytest.raises(InputError, match="not a session"):
        analyse_walks(model, lab)
    with pytest.raises(InputError, match="--reference"):
        analyse_walks(model, open_dataset(write_walks(tmp_path / "out", PAPER[1:3], slots=1)))


def test_a_model_shows_deviations_live_and_is_refused_once_the_radio_has_restarted(
    model, monkeypatch, tmp_path
):
    session, shown_mm = small_session(4, 0.1, [FRONT], positions_mm={"t1": (120, 120)}), []

    def offer_and_wait(live, *arguments, offer=LiveDeviation.offer):
        """The model takes real time, and the take does not."""
        offer(live, *arguments)
        if live._pending:
            live._pending[0].result()
        shown_mm.append(live._run.watch.status.tables[0].deviation_mm)

    monkeypatch.setattr(LiveDeviation, "offer", offer_and_wait)

    with quick_lab(twin_rig(1, powered_s=1e4)) as (rig, twin):
        assert run_session(session, rig, tmp_path / "a", model=model.path).state == "complete"
        twin.inject(Fault(kind="restart", duration_s=0))
        with pytest.raises(InputError, match=r"misplaces t1 by \d+ mm with nobody moving"):
            run_session(session, rig, tmp_path / "b", model=model.path)
    assert any(shown_mm) and len(Metadata(tmp_path / "a").predictions())
    assert "worker-fault" not in event_kinds(tmp_path / "a")
    assert not len(open_dataset(tmp_path / "b"))


def test_arrays_are_compared_from_recording_to_table(monkeypatch, tmp_path):
    def on_the_simulated_clock(session, rig, out, **options):
        with quick_lab(rig) as (wired, _):
            return run_session(session, wired, out, **options)

    monkeypatch.setattr("csirig.acquisition.nomadic.compare_arrays.run_session", on_the_simulated_clock)
    monkeypatch.setattr("csirig.models.experiments.walk_report._draw", lambda *_: [])
    rigs = [twin_rig(1, travel_mm=(60, 60), array=load_rig("twin-distributed").array, subcarriers=32)]
    job = small_campaign((60, 60), warm_up_s=0), small_session(3, 0.05), Options(epochs=1), tmp_path
    plain, robust = compare_arrays(rigs, *job)
    assert (plain["robust"], robust["robust"], robust["walks"]["samples"]) == (False, True, 3)
    assert 0 < plain["entries"][1]["most_blocked"] < 0.5
    with pytest.raises(InputError, match="paper-ura is no twin"):
        compare_arrays([load_rig("paper-ura")], *job)
