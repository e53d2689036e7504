"""The report tells the truth about bad nights, in each dataset's own terms, and is never stale."""

import re
import shlex
from dataclasses import replace

import judged_nights as nights
import numpy as np
import pytest
from judged_nights import REASON, SETUP, visible, write_night
from rich.cells import cell_len
from store_data import START_NS, make_samples, make_setup
from typer.testing import CliRunner

from csirig.acquisition.engine.control import RunStatus, publish_status
from csirig.acquisition.engine.events import Event
from csirig.acquisition.monitoring.overview import Overview, Visits
from csirig.acquisition.monitoring.rendering import shortened
from csirig.acquisition.monitoring.report import note_release, report_html, write_report
from csirig.acquisition.monitoring.room_map import RoomMap
from csirig.cli.datasets import app
from csirig.common.errors import InputError
from csirig.labelling.curation.history import INCIDENTS
from csirig.labelling.curation.judgement import judge
from csirig.labelling.curation.rejection import Choice, reject_samples
from csirig.labelling.curation.summary import summarise
from csirig.labelling.curation.summary_text import describe
from csirig.labelling.evidence import Claim, Result
from csirig.labelling.exchange.importing import import_dataset
from csirig.labelling.exchange.trajectory import GAPS
from csirig.labelling.records import State, TableSetup, blank_labels
from csirig.labelling.store.mirror import mirror
from csirig.labelling.store.writer import Store
from csirig.labelling.takes import Tracking


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def text_of(folder):
    return visible(report_html(folder))


def saved_text(folder):
    return visible((folder / "report.html").read_text(encoding="utf-8"))


def first_screen(folder):
    return text_of(folder).partition(" Recorded ")[0]


def marks(folder):
    return [set(area.marks) for area in Overview(folder).room.areas]


def test_flags_are_named_with_their_count_and_antenna_although_the_last_capture_was_good(tmp_path):
    (write_night(tmp_path, nights.flagged) / "live").mkdir()
    levels = {"antenna_level_db": [0, 1, 0], "csi_db": [[[0] * 5] * 3] * 2}
    publish_status(tmp_path, RunStatus(name="bench", rig="bench", state="ended", **levels))
    assert "clipping in 6 samples, dead antenna in 24 samples (antenna 2)" in first_screen(tmp_path)
    assert "Antennas in the latest capture flagged: 2" in text_of(tmp_path)
    assert marks(tmp_path) == [{"flagged"}] * 2


def test_the_command_for_flagged_samples_rejects_just_those(tmp_path):
    step = judge(write_night(tmp_path, nights.flagged)).next_steps[-1]
    said = command(*shlex.split(step.split("`")[1])[1:]).output
    judgement = judge(tmp_path)
    assert (judgement.counts.rejected, judgement.flags, judgement.flagged_antennas) == (24, {}, {})
    assert said.splitlines()[-1] == judgement.line


def test_the_audits_result_and_the_uncertainty_are_on_the_first_screen(tmp_path):
    suspect = first_screen(write_night(tmp_path / "suspect", nights.suspect))
    assert "Suspect: 40 samples; the audit doubts 3 labels" in suspect and "✕ Audit" in suspect
    assert marks(tmp_path / "suspect") == [set(), {"suspect"}]
    coarse = first_screen(write_night(tmp_path / "coarse", nights.coarse))
    assert "? Audit" in coarse and "Uncertainty: median 0.25 mm, at worst 0.25 mm" in coarse


def test_only_what_was_retaken_is_counted_and_drawn_as_retaken(tmp_path):
    assert marks(write_night(tmp_path / "rejected", nights.rejected)) == [{"rejected"}] * 2
    assert marks(write_night(tmp_path / "resumed", nights.resumed)) == [{"retaken"}] * 2
    assert marks(write_night(tmp_path / "killed", nights.killed)) == [{"unconfirmed"}] * 2
    assert "Missing 7 samples Rejected 7 0 retaken" in text_of(tmp_path / "rejected")
    assert f"not retaken: 7 (the commonest reason: {REASON})" in first_screen(tmp_path / "rejected")


def test_a_sample_stays_retaken_when_its_retake_is_rejected_too(tmp_path):
    reject_samples(write_night(tmp_path, nights.resumed), Choice(tables=["t1"]), REASON)
    assert f"20 samples missing: t1 lacks 20. Rejected and not retaken: 20 ({REASON})" in first_screen(
        tmp_path
    )
    assert "Some have been rejected since" in judge(write_night(tmp_path / "b", nights.rejected)).audit.detail


def test_a_walk_through_shows_its_scenarios_its_gaps_and_a_key_for_its_paths(tmp_path):
    page = report_html(write_night(tmp_path, nights.gapped))
    text = visible(page)
    assert "Walk-through, every 1 s" in text and "Gaps 4 samples Rejected 4 0 retaken" in text
    assert re.search(r"Scenarios .* still 18 samples; nobody walks 10 slots from \S+ 2 gaps front", text)
    assert page.count('d="M450 0v1000"') == 2, "the fifth of ten slots, in each take"
    assert "walk: front" in text and "coarse" not in text


def test_an_import_speaks_of_its_source_and_not_of_runs(tmp_path):
    csi, positions_mm = np.ones((6, 2, 3), complex), np.outer(range(6), [10.0, 5])
    csi[2] = 0
    np.savez(tmp_path / "a.npz", csi=csi, frequency_hz=[1e9, 1.1e9, 1.2e9], position_mm=positions_mm)
    import_dataset(tmp_path / "a.npz", tmp_path / "in")
    text = text_of(tmp_path / "in")
    assert "Import Format arrays" in text and "Rejected 1 samples" in text and "empty CSI 1" in text
    assert not re.search(r"\bruns?\b|coarse|\b[Rr]ig\b|Epoch", text.replace(str(tmp_path), ""))
    assert marks(tmp_path / "in") == [{"rejected"}]


def test_a_tracker_labelled_dataset_shows_its_tracker(tmp_path):
    with Store.open(tmp_path, make_setup(1, step_mm=None)) as store:
        store.add_provenance({"command": "import"})
        store.append(make_samples(store.setup, range(20)), State.CONFIRMED)
        store.append(make_samples(store.setup, [20, 21]), State.REJECTED, GAPS[Tracking.LOST])
        store.set_fact("trajectory", {"format": "Motive", "rows": 1200, "body": "cart", "offset_s": -0.25})
    text = text_of(tmp_path)
    assert "Tracker-labelled" in text and "2 rejected" in judge(tmp_path).line
    assert "Motive, 1,200 poses Body cart Tracking gaps 2 samples fell in one" in text and "-0.250 s" in text


def test_a_killed_run_is_an_event_and_its_time_counts(tmp_path, monkeypatch):
    now_ns = iter(range(START_NS - 600 * 10**9, 2**62, 10**9))
    with Store.open(tmp_path, SETUP) as store, monkeypatch.context() as patch:
        patch.setattr("csirig.common.clock.time_ns", lambda: next(now_ns))
        nights.killed(store)  # its last confirmed sample is 611 s after its start
    with Store.open(tmp_path, SETUP) as store:
        nights.begin(store)
        store.log("ended", "stopped on request", state="stopped")
    text = text_of(tmp_path)
    assert "1 killed run 1 stopped run" in first_screen(tmp_path) and "Killed runs 10 min" in text
    assert re.search("Faults and interruptions .* stopped on request .* the run was killed .* Tables", text)
    assert summarise(tmp_path)["judgement"]["incidents"] == {"killed": 1, "stopped": 1}


def test_every_incident_is_something_that_a_run_stores():
    assert set(INCIDENTS) - set(Event) == {"killed", "stopped"}


def test_a_report_follows_what_changes_its_dataset_and_keeps_each_reason_whole(tmp_path):
    folder = write_night(tmp_path / "night", nights.clean)
    write_report(folder)
    command("reject", folder, "--id", "0-5", "--reason", REASON, "--dry-run")
    assert "Complete: 40 samples" in saved_text(folder)
    command("reject", folder, "--id", "0-5", "--reason", REASON)
    command("reject", folder, "--id", "6", "--reason", REASON.replace("47", "48"))
    command("mirror", folder, tmp_path / "mirror")
    for text in map(saved_text, (folder, tmp_path / "mirror")):
        assert "Incomplete: 33 of 40" in text and "Complete:" not in text
        assert f"{REASON} 6 {REASON.replace('47', '48')} 1" in text


def test_a_change_that_writes_no_report_leaves_a_notice_in_place_of_the_old_one(tmp_path):
    folder, copy = write_night(tmp_path / "night", nights.clean), tmp_path / "mirror"
    mirror(folder, copy)
    write_report(folder), write_report(copy)
    with pytest.raises(InputError, match="no recorded sample matches"):
        reject_samples(folder, Choice(flagged=True), "none is")
    assert "Complete: 40 samples" in saved_text(folder), "nothing has changed"
    with Store.open(folder, SETUP) as store:
        nights.begin(store)
        assert "No current report" in saved_text(folder), "from here on, the run may be killed"
    mirror(folder, copy)
    assert f"csirig report {copy}" in saved_text(copy) and "Complete" not in saved_text(copy)


def test_a_lost_table_is_marked_in_its_row_and_missing_has_one_value(tmp_path):
    text = text_of(write_night(tmp_path, nights.lost))
    assert "t1 20 0 0 0.25 mm t2 lost 5 15 0" in text
    assert (
        set(re.findall(r"(\d+)(?: samples)? missing", text))
        == {"15"}
        == {str(summarise(tmp_path)["missing"])}
    )
    assert "What went wrong? Table t2 is given up: it does not answer." in text


def test_a_safety_stop_shows_in_a_mirror_and_is_asked_for_until_it_is_released(tmp_path):
    folder = write_night(tmp_path / "night", nights.latched)
    write_report(folder)
    command("mirror", folder, tmp_path / "mirror")
    for words in ("Safety stop Simulated Mirror", "the emergency stop is pressed", "csirig clear"):
        assert words in saved_text(tmp_path / "mirror")
    note_release(folder)
    assert "csirig clear" not in saved_text(folder) and "ended in a safety stop" in saved_text(folder)
    assert [step.topic for step in judge(folder).steps] == ["finish"]


def test_a_mirror_of_a_run_in_progress_does_not_call_it_killed(tmp_path):
    with Store.open(tmp_path / "night", SETUP) as store:
        nights.killed(store)
        store.flush()
        mirror(tmp_path / "night", tmp_path / "mirror")
    judgement = judge(tmp_path / "mirror")
    assert "still recording when it was mirrored" in judgement.line and not judgement.incidents


def test_a_scene_is_shown_as_it_was_typed_and_epochs_are_listed(tmp_path):
    with Store.open_existing(write_night(tmp_path, nights.crowded, nights.crowded_setup(5))) as store:
        store.start_epoch("room-changed")
    text = text_of(tmp_path)
    assert "notes café, 实验室 SNR_dB 31.5" in text
    assert re.search(r"Epoch 0 60 samples, .* \(started\) Epoch 1 0 samples, .* \(room changed\)", text)


def test_many_tables_keep_the_judgement_short_and_the_terminals_columns_straight(tmp_path):
    judgement = judge(write_night(tmp_path, nights.crowded, nights.crowded_setup(32)))
    assert "5 tables are lost" in judgement.line and max(map(len, judgement.problems)) < 250
    lines = describe(summarise(tmp_path)).splitlines()
    first = next(n for n, line in enumerate(lines) if line.startswith("table "))
    assert len({cell_len(line) for line in lines[first : first + 33]}) == 1


@pytest.mark.parametrize("name", ["north-window-measurement-12", "北侧窗户旁边的测量台-12"])
def test_a_shortened_name_fits_and_keeps_both_ends(name):
    short = shortened(name, 12)
    assert cell_len(short) <= 12 and short[:2] == name[:2] and short.endswith("-12")


def test_a_run_that_waits_hangs_or_has_lost_a_table_says_so_at_once(tmp_path):
    with Store.open(tmp_path, SETUP) as store:
        nights.begin(store)
        store.flush()
        overview = Overview(tmp_path)

    def told(**keys):
        return [text for _, text in overview.troubles(RunStatus(name="bench", rig="bench", **keys))]

    assert told() == [] and told(state="room-changed") == ["The room has changed, so the run waits."]
    assert told(stalled_s=1200) == ["The run has made no progress for 20 minutes."]
    assert told(tables=[{"name": "t1", "lost": "table t1: no answer"}]) == ["Table t1 is lost: no answer"]


def test_no_claim_has_passed_before_the_first_sample(tmp_path):
    with Store.open_existing(write_night(tmp_path, nights.begin)) as store:
        for table in (0, 1):
            store.record_claim(Claim.FRESH, table, Result.PASSED, "Its channel follows the table")
    assert "? Fresh CSI" in first_screen(tmp_path)


def add_visits(folder, visits):
    with Store.open_existing(write_night(folder, nights.clean)) as store:
        for second, (offset_mm, sigma_mm, verdict) in enumerate(visits):
            store.add_reference(START_NS + second * 10**9, 0, 0, 0, [offset_mm, 0], sigma_mm, 1, verdict)
    return Overview(folder)


def test_a_check_that_could_not_tell_is_neither_counted_nor_drawn_as_in_place(tmp_path):
    visits = [(0, np.inf, "in place"), (0, 4, "cannot tell"), (0.3, 0.1, "in place"), (0, np.inf, "shifted")]
    chart = add_visits(tmp_path, visits).drift_chart
    assert "1 in place, 1 found a slip or a change, 2 could not tell" in text_of(tmp_path)
    assert re.fullmatch(r"M\d+ 500h0", chart.lines[0]) and chart.unknown.count("M") == 2
    assert re.fullmatch(r"M\d+ 0h0", chart.marks), "a slip of unknown size is at the top, not at 0 mm"


def test_waiting_for_a_changed_room_is_one_finding(tmp_path):
    changed = [(0, np.inf, "changed")] * 3
    overview = add_visits(tmp_path, [*changed, (0, 0.1, "in place"), *changed])
    assert overview.visits == Visits(in_place=1, cannot_tell=0, moved=2)


def test_a_slip_limit_does_not_read_as_a_slip(tmp_path):
    with Store.open_existing(write_night(tmp_path, nights.clean)) as store:
        store.set_fact("slip_sensitivity_mm", {"t1": 0.5, "t2": 0.5})
    assert "Slip limit: the smallest slip that the checks could have shown" in text_of(tmp_path)


def test_a_report_needs_its_folder(tmp_path):
    with pytest.raises(InputError, match="there is no folder"):
        write_report(write_night(tmp_path, nights.clean), tmp_path / "absent" / "report.html")


def test_a_grid_that_an_import_does_not_declare_is_drawn_without_holes():
    labels = blank_labels(20 * 12)
    labels["position_mm"][:, :2] = 2000 + 10 * np.indices((20, 12)).reshape(2, -1).T
    room = RoomMap(make_setup(1, step_mm=None), lambda: [labels], labels[:0], np.zeros(0, bool), None)
    assert room.areas[0].planned == "".join(f"M0 {row}H20v1H0z" for row in range(12))


@pytest.mark.parametrize("seed", range(8))
def test_each_cell_is_drawn_where_its_samples_are_on_any_table(seed):
    random = np.random.default_rng(seed)
    angle, side = random.uniform(0, 7), int(random.integers(2, 200))
    axes = np.array([(np.cos(angle), np.sin(angle)), (-np.sin(angle), np.cos(angle))]) * [[1], [(-1) ** seed]]
    origin_mm = random.uniform(-3000, 3000, 2)
    outline_mm = origin_mm + 1250 * np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) @ axes
    setup = replace(make_setup(1), tables=(TableSetup("t", 0, side**2, outline_mm.tolist()),))
    labels = blank_labels(side**2)
    labels["commanded_mm"] = 100 + 5 * np.indices((side, side)).reshape(2, -1).T
    labels["position_mm"][:, :2] = origin_mm + labels["commanded_mm"] @ axes
    plan = {"targets_mm": labels["commanded_mm"][:, None], "wanted": np.ones((side**2, 1), bool)}
    labels["flags"][flagged := random.integers(side**2)] = 1
    room = RoomMap(setup, lambda: [labels], labels[:0], np.zeros(0, bool), plan)
    (area,) = room.areas
    matrix = np.array(area.transform[7:-1].split(), float).reshape(3, 2)
    corner = np.array(re.match(r"M(\d+) (\d+)", area.marks["flagged"]).groups(), int)
    within = (room.place(labels["position_mm"][flagged, :2]) - matrix[2]) @ np.linalg.inv(matrix[:2]) - corner
    assert area.is_whole and ((within > 0) & (within < 1)).all()
    left, top, width, height = map(float, area.view_box.split())
    placed = room.place(labels["position_mm"][:, :2]) - (left, top)
    assert ((placed > 0) & (placed < (width, height))).all() and np.ptp(placed[:, 0]) >= 0.49 * width
