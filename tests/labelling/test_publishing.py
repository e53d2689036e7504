"""What an export tells a stranger, and what it keeps back unless the publisher lists it."""

import io
import json
import runpy
import shutil
import subprocess
from dataclasses import replace

import h5py
import numpy as np
import pytest
from exchange_data import no_pictures, read_csv, write_grid, write_session  # noqa: F401
from PIL import Image
from still_room import LIGHT_MM_S, StillRoom, rows_mm, write_still_dataset
from store_data import make_samples, make_setup

from csirig.common.errors import InputError
from csirig.labelling import open_dataset
from csirig.labelling.curation.judgement import judge
from csirig.labelling.evidence import Claim, Result
from csirig.labelling.exchange.export import export_datasets
from csirig.labelling.exchange.importing import import_dataset
from csirig.labelling.exchange.parts import Filters
from csirig.labelling.exchange.publishing.card import markdown_text
from csirig.labelling.exchange.publishing.publication import load_publication
from csirig.labelling.exchange.source import Supplied
from csirig.labelling.records import Samples, Scenario, Setup, State, TableSetup, blank_labels
from csirig.labelling.store.verify import verify
from csirig.labelling.store.writer import Store
from csirig.labelling.takes import WALKER, TakeRecord, Tracking, save_record, save_walker

ARTIST, ORIENTATION, GPS = 0x013B, 0x0112, 0x8825


def photo():
    """Taken sideways, by a camera that knows its owner and its place."""
    exif = Image.Exif()
    exif[ARTIST], exif[ORIENTATION], exif[GPS] = "xownerx", 6, {1: "N", 2: (50.0, 52.0, 0.0)}
    Image.new("RGB", (16, 8), "red").save(file := io.BytesIO(), "JPEG", exif=exif, comment="xownerx")
    return file.getvalue()


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    scene = {"room": "hall", "tx_power_dbm": 15, "SNR_dB": 30, "room_size_mm": [6000, 8000, 3000]}
    scene |= {"log": "/home/x/notes.log", "photos": ["room.jpg", "plan.pdf"]}
    folder = write_grid(tmp_path_factory.mktemp("source") / "lab", scene=scene)
    with Store.open_existing(folder) as store:
        for gain_db in (20, 26):
            station = {"rx_gain_db": gain_db, "firmware": "4.2", "api_key": "xsecretx"}
            store.add_provenance({"station": station, "rig": {"array": {"kind": "ura", "rotation_deg": 180}}})
        store.attach("photos/room.jpg", photo())
        store.attach("photos/plan.pdf", b"%PDF")
        store.attach("rig.toml", b"xrigx")
    return folder


def exported(source, out, format="hdf5", filters=None, **flags):
    return export_datasets([source], out, format, publication=load_publication(**flags), filters=filters)


def card(folder):
    return (folder / "README.md").read_text(encoding="utf-8")


def scene_file(folder):
    (entry,) = json.loads((folder / "scene.json").read_text(encoding="utf-8")).values()
    return entry


def content(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_nothing_is_published_unless_it_is_listed(lab, tmp_path):
    done = exported(lab, out := tmp_path / "out")
    assert scene_file(out)["scene"] == {"room": "hall"} and not list(out.glob("photo*"))
    assert scene_file(out)["ray_tracing"]["room_size_mm"] is None
    assert not any(word in content(out) for word in (b"tx_power", b"rx_gain", b"xsecretx", b"xrigx"))
    assert "--publish KEY" in " ".join(done.notes)


@pytest.mark.parametrize("format", ["hdf5", "kuleuven", "dichasus"])
def test_what_is_listed_is_published_and_nothing_else(lab, tmp_path, format):
    exported(
        lab, out := tmp_path / "out", format, publish=["TX_power_dbm", "scene.snr_db", "station.rx_gain_db"]
    )
    station = {"rx_gain_db": {"by_run": [20, 26]}}
    assert scene_file(out)["scene"] == {"room": "hall", "tx_power_dbm": 15, "SNR_dB": 30, "station": station}
    assert "| tx_power_dbm | 15 |" in card(out) and "| SNR_dB | 30 |" in card(out)
    assert b"firmware" not in content(out) and verify(out) == []


def test_a_whole_group_goes_without_what_looks_private_and_a_named_key_goes_as_it_is(lab, tmp_path):
    notes = " ".join(exported(lab, out := tmp_path / "groups", publish=["scene", "station"]).notes)
    assert {"tx_power_dbm", "room_size_mm"} < set(open_dataset(out).setup.scene)
    assert set(open_dataset(out).setup.scene["station"]) == {"rx_gain_db", "firmware"}
    assert b"xsecretx" not in content(out) and b"/home/x" not in content(out)
    assert "station.api_key looks private" in notes and "stayed behind: log, photos" in notes
    notes = " ".join(exported(lab, out := tmp_path / "named", publish=["log"]).notes)
    assert scene_file(out)["scene"]["log"] == "/home/x/notes.log" and "because you named it" in notes


def test_an_export_of_an_export_withholds_again_until_it_is_told(lab, tmp_path):
    exported(lab, first := tmp_path / "first", publish=["scene", "station", "photos"])
    exported(first, tmp_path / "plain")
    assert scene_file(tmp_path / "plain")["scene"] == {"room": "hall"}
    exported(first, tmp_path / "told", publish=["station.firmware"])
    assert scene_file(tmp_path / "told")["scene"]["station"] == {"firmware": "4.2"}


def test_a_photo_is_published_upright_and_without_its_owner_or_place(lab, tmp_path):
    notes = " ".join(exported(lab, out := tmp_path / "out", publish=["photos"]).notes)
    with Image.open(out / "photo-room-lab.jpg") as image:
        assert image.size == (8, 16) and not image.getexif()
    assert b"xownerx" in photo() and b"xownerx" not in content(out)
    assert "![Photo](photo-room-lab.jpg)" in card(out) and verify(out) == []
    assert (
        out / "photo-plan-lab.pdf"
    ).read_bytes() == b"%PDF" and "plan.pdf cannot be read as a picture" in notes
    exported(lab, tmp_path / "one", publish=["room.jpg"])
    assert [path.name for path in (tmp_path / "one").glob("photo*")] == ["photo-room-lab.jpg"]


def test_a_mistyped_entry_is_refused_with_what_there_is(lab, tmp_path):
    with pytest.raises(
        InputError, match=r"no 'tx_power'.*scene\.tx_power_dbm.*station\.firmware.*photos\.room"
    ):
        exported(lab, tmp_path / "out", publish=["tx_power"])
    assert not list(tmp_path.iterdir())


def test_the_file_and_the_flags_both_list_what_to_publish(tmp_path):
    (path := tmp_path / "publish.toml").write_text('Publish = "photos"\n[scene]\nday = 2026-05-01\n')
    found = load_publication(path, publish=["station"])
    assert (found.publish, found.scene) == (("photos", "station"), {"day": "2026-05-01"})


def test_a_ray_tracer_gets_the_room_and_each_antennas_direction(lab, tmp_path):
    exported(lab, out := tmp_path / "rig", publish=["room_size_mm"])
    assert {(row["azimuth_deg"], row["pattern"]) for row in read_csv(out / "antennas.csv")} == {("270", "")}
    assert "| Room size | 6000 x 8000 x 3000 mm |" in card(out) and "| Scale | not stated |" in card(out)
    scene = {"antenna_pattern": "tr38901", "antenna_azimuth_deg": [0, 10, 20], "csi_gain_db": 62.5}
    exported(lab, out := tmp_path / "typed", filters=Filters(antennas=[2, 0]), scene=scene)
    rows = [
        (row["azimuth_deg"], row["elevation_deg"], row["pattern"]) for row in read_csv(out / "antennas.csv")
    ]
    assert rows == [("20", "", "tr38901"), ("0", "", "tr38901")]
    assert scene_file(out)["ray_tracing"]["csi_gain_db"] == 62.5


@pytest.mark.parametrize(
    ("scene", "message"),
    [
        ({"room_size_mm": [6, 8]}, "room_size_mm"),
        ({"antenna_azimuth_deg": [0, 1]}, "give one, or 3"),
        ({"user_elevation_deg": 120}, "user_elevation_deg"),
        ({"photos": ["a.jpg"]}, "campaign's own scene"),
    ],
)
def test_a_wrong_fact_is_refused_by_name(lab, tmp_path, scene, message):
    with pytest.raises(InputError, match=message):
        exported(lab, tmp_path / "out", scene=scene)


def test_the_scale_and_the_delay_origin_show_against_free_space(tmp_path):
    class LongCable(StillRoom):
        def csi(self, users_mm):
            ranges_mm = np.linalg.norm(users_mm[:, None] - self.antennas_mm, axis=-1)[..., None]
            turns = ranges_mm * self.frequencies_hz / LIGHT_MM_S
            late = np.exp(-2j * np.pi * (turns + 137e-9 * self.frequencies_hz))
            return (100 * late / (4 * np.pi * turns)).astype(np.complex64)

    folder = write_still_dataset(tmp_path / "lab", LongCable(side=2, tones=32), rows_mm(900, 900, 300))
    exported(folder, tmp_path / "out")
    found = scene_file(tmp_path / "out")["ray_tracing"]["against_free_space"]
    assert found["level_db"] == [40, 40, 40]
    assert found["strongest_arrival_ns"] == pytest.approx([137] * 3, abs=0.6)


def write_walk(folder, slots=12):
    """One user 2 m before two antennas. A tracked person crosses at slots 5 and 6, and takes 10 dB."""
    scenarios = (Scenario("reference"), Scenario("across", ((-2000, 1000), (2000, 1000))))
    antennas_mm = np.array([(0, 0, 1000), (70, 0, 1000)], float)
    tables = (TableSetup("t1", 0, 2 * slots),)
    setup = Setup(
        "walk", "nomadic", "simulated", 2.6e9, np.array([[2.6e9, 2.61e9]]), antennas_mm, tables, scenarios
    )
    labels = blank_labels(2 * slots)
    labels["scenario"], labels["point"] = np.indices((2, slots)).reshape(2, -1)
    labels["time_ns"] = (100 * labels["scenario"].astype(int) + labels["point"]) * 5 * 10**8
    labels["position_mm"] = 0, 2000, 400
    raw = np.ones((2 * slots, 2, 2, 2), np.float32) * np.float32([1, 5])[:, None, None]
    raw[[slots + 5, slots + 6]] /= np.sqrt(10)
    walker = np.zeros(slots, WALKER)
    walker["position_mm"] = [(300 * (slot - 5.5), 1000, 1700) for slot in range(slots)]
    walker[0] = (np.nan,) * 3, Tracking.LOST
    with Store.open(folder, replace(setup, interval_s=0.5)) as store:
        store.append(Samples(labels, raw), State.CONFIRMED)
        for scenario in (0, 1):
            save_record(
                store,
                scenario,
                record := TakeRecord(start_ns=scenario * 5 * 10**10, slots=slots, samples=slots),
            )
        save_walker(store, record, walker)
    return folder


def test_the_walker_and_the_blockage_are_there_without_csirig(tmp_path):
    exported(write_walk(tmp_path / "walk"), out := tmp_path / "out")
    loader = runpy.run_path(str(out / "load_csi.py"))
    index, blockage = loader["read_index"](), loader["read_blockage"]()
    assert np.isnan(index["walker_x_mm"][:13]).all() and index["walker_x_mm"][17:19].tolist() == [-150, 150]
    assert np.array_equal(blockage["sample_id"], index["sample_id"])
    assert blockage["level_db"].tolist() == [0] * 17 + [-10, -10] + [0] * 5
    assert np.flatnonzero(blockage["faded_share"]).tolist() == [17, 18]
    assert np.flatnonzero(blockage["blocked_share"] > 0).tolist() == [17, 18]
    assert blockage["time_s"][17] == 2.5 and np.isnan(blockage["blocked_share"][:13]).all()
    with h5py.File(out / "walk-000.h5") as file:
        assert np.array_equal(file["walker_mm"][:, 0], index["walker_x_mm"], equal_nan=True)
    assert "](walk.blockage.png)" in card(out) and "`walker_x_mm`" in card(out)
    assert "samples/walker_x_mm" in (out / "croissant.json").read_text(encoding="utf-8")


@pytest.mark.skipif(not shutil.which("octave-cli"), reason="Octave is not installed")
def test_octave_gets_the_walker_and_the_evidence(tmp_path):
    exported(write_walk(tmp_path / "walk"), out := tmp_path / "out")
    script = "d = load_csi('walk-000.h5', 18:19); printf('%g ', d.walker_mm(1, :), d.evidence, d.point)"
    done = subprocess.run(["octave-cli", "--norc", "--eval", script], cwd=out, capture_output=True, text=True)
    assert done.stdout.split() == ["-150", "1000", "1700", "0", "0", "5", "6"], done.stderr


def test_the_index_has_the_evidence_and_only_the_columns_that_apply(tmp_path):
    setup = make_setup()
    samples = make_samples(setup, range(4))
    samples.labels["evidence"] = np.arange(8)
    samples.labels["orientation"][0] = 0, 0, 0.6, 0.8
    with Store.open(tmp_path / "lab", setup) as store:
        store.append(samples, State.CONFIRMED)
    exported(tmp_path / "lab", out := tmp_path / "out")
    loader = runpy.run_path(str(out / "load_csi.py"))
    index = loader["read_index"]()
    assert index["sample_id"][index["evidence"] & loader["POSITION"] > 0].tolist() == [2, 3, 6, 7]
    assert index["qw"][0] == 0.8 and np.isnan(index["qw"][1:]).all()
    assert "walker_x_mm" not in index.dtype.names and not (out / "blockage.csv").exists()


def test_the_card_gives_the_one_judgement_without_the_laboratorys_details(tmp_path):
    folder = write_grid(tmp_path / "lab")
    with Store.open_existing(folder) as store:
        store.record_claim(Claim.GEOMETRY, 0, Result.CANNOT_TELL, "No line of sight. See /dev/xportx.")
    exported(folder, out := tmp_path / "out")
    judgement = judge(folder)
    assert markdown_text(judgement.line) in card(out).partition("## Loading")[0]
    for title, text in judgement.rows():
        assert title == "Geometry" or f"| {title} | {markdown_text(text)} |" in card(out)
    assert "No line of sight." in card(out) and "xportx" not in card(out)


def test_the_card_of_an_import_credits_whom_the_user_names_and_states_the_radio(tmp_path):
    room = StillRoom(side=2, tones=8)
    places_mm = np.pad(rows_mm(3000, 3000, 1000), [(0, 0), (0, 1)]).repeat(5, axis=0) + 900
    frequencies_hz = room.frequencies_hz + 1e5 * (np.arange(8) > 3)
    np.savez(tmp_path / "a.npz", csi=room.csi(places_mm), position_mm=places_mm, frequency_hz=frequencies_hz)
    credit = "The Example group, https://example.org/csi"
    for name, supplied in (("named", Supplied(credit=credit, clock_groups="each")), ("bare", Supplied())):
        import_dataset(tmp_path / "a.npz", tmp_path / name, supplied=supplied)
        exported(tmp_path / name, tmp_path / f"{name}-out")
    text = card(tmp_path / "named-out")
    assert f"Source of the data: {credit}." in text and "Source of the" not in card(tmp_path / "bare-out")
    assert credit in (tmp_path / "named-out/croissant.json").read_text(encoding="utf-8")
    for fact in (
        "| Clock groups | 4,",
        "unevenly spaced",
        "4, at unknown positions",
        "| Uncertainty | unknown |",
    ):
        assert fact in text
    assert "at new places" in text and "interpolation" not in text
    assert {row["x_mm"] for row in read_csv(tmp_path / "named-out/antennas.csv")} == {""}


def test_the_card_says_what_each_split_measures(tmp_path):
    exported(write_grid(tmp_path / "lab"), tmp_path / "grid")
    exported(write_session(tmp_path / "walks"), tmp_path / "takes")
    assert "measures interpolation" in card(tmp_path / "grid")
    assert "holds out takes" in card(tmp_path / "takes") and "interpolation" not in card(tmp_path / "takes")


def test_croissant_needs_an_address_but_zenodo_does_not(lab, tmp_path):
    cited = {"title": "T", "authors": ["A, B"], "license": "MIT"}
    assert exported(lab, tmp_path / "bare", **cited).publishing_needs == ["an address (--url or --doi)"]
    assert (tmp_path / "bare/zenodo.json").exists()
    assert not exported(lab, out := tmp_path / "full", doi="10.5281/zenodo.1", **cited).publishing_needs
    assert (
        json.loads((out / "croissant.json").read_text(encoding="utf-8"))["url"]
        == "https://doi.org/10.5281/zenodo.1"
    )
