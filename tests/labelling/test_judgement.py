"""The one judgement of a dataset."""

import json
import re
import shlex
import sqlite3
from contextlib import closing

import judged_nights as nights
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from judged_nights import EVERY_CLAIM, SETUP, write_night
from store_data import make_samples, make_setup, write_dataset

from csirig.common.errors import StoreError
from csirig.labelling.curation.judgement import judge
from csirig.labelling.curation.summary import summarise
from csirig.labelling.curation.summary_text import describe
from csirig.labelling.curation.totals import Counts, Totals, uncertainty_of
from csirig.labelling.curation.verification import verify_dataset
from csirig.labelling.evidence import Claim, Result
from csirig.labelling.exchange.export import export_datasets
from csirig.labelling.exchange.importing import import_dataset
from csirig.labelling.records import State, blank_labels
from csirig.labelling.store.verify import verify
from csirig.labelling.store.writer import Store


def judged(folder, night):
    return judge(write_night(folder, night))


def test_only_a_night_with_all_its_evidence_is_plainly_complete(tmp_path):
    judgement = judged(tmp_path, nights.clean)
    assert (judgement.line, judgement.tone) == ("Complete: 40 samples; every check passed.", "good")
    assert judgement.problems == judgement.warnings == judgement.next_steps == []
    assert vars(judgement.uncertainty) == {"median_mm": 0.25, "worst_mm": 0.25, "unknown": 0}


@pytest.mark.parametrize("claim", Claim)
def test_one_sample_without_evidence_keeps_a_claim_from_passing(tmp_path, claim):
    def night(store):
        nights.begin(store)
        nights.record(store, range(19))
        nights.record(store, 19, tables=[0])
        nights.record(store, 19, tables=[1], evidence=EVERY_CLAIM & ~claim)
        store.record_claim(claim, "t2", Result.PASSED, "It was checked")
        nights.finish(store)

    judgement = judged(tmp_path, night)
    assert {each for each, check in judgement.claims.items() if check.result != Result.PASSED} == {claim}
    assert str(judgement.claims[claim]) == "cannot tell. t2: 1 of 20 samples have no evidence of it."
    assert (judgement.complete, judgement.tone) == (True, "warn")


def test_a_passed_claim_says_what_it_could_not_have_seen(tmp_path):
    with Store.open_existing(write_night(tmp_path, nights.clean)) as store:
        for table in (0, 1):
            store.record_claim(
                Claim.POSITION, table, Result.PASSED, "Checked to 0.5 mm", unchecked=["a snag at one point"]
            )
    assert ("Position", "passed. Checked to 0.5 mm. Not checked: a snag at one point.") in judge(
        tmp_path
    ).rows()


@pytest.mark.parametrize(("night", "verdict"), [(nights.clean, "suspect"), (nights.lost, "incomplete")])
def test_a_failed_claim_is_named_whatever_the_samples_bits_say(tmp_path, night, verdict):
    with Store.open_existing(write_night(tmp_path, night)) as store:
        store.record_claim(Claim.GEOMETRY, "t2", Result.FAILED, "x is mirrored; set `mirrored = true`")
    judgement = judge(tmp_path)
    assert judgement.verdict == verdict and "t2: x is mirrored; set `mirrored = true`" in judgement.line


def test_a_run_that_ends_before_its_final_audit_is_not_complete(tmp_path):
    assert judged(tmp_path, nights.unaudited).verdict == "unaudited"
    assert verify_dataset(tmp_path).sound and not verify_dataset(tmp_path).complete
    with Store.open_existing(tmp_path) as store:
        nights.audit(store)  # as `csirig audit` does
    assert judge(tmp_path).tone == "good"


def test_suspects_count_until_they_are_rejected_and_their_retakes_need_a_new_audit(tmp_path):
    assert (judged(tmp_path, nights.suspect).verdict, judge(tmp_path).suspects) == ("suspect", 3)
    with Store.open_existing(tmp_path) as store:
        store.reject([3, 5], "audit")
        store.flush()
        assert (judge(tmp_path).verdict, judge(tmp_path).suspects) == ("suspect", 1)
        store.reject([7], "audit")
        store.flush()
        assert (judge(tmp_path).verdict, judge(tmp_path).audit.result) == ("incomplete", Result.CANNOT_TELL)
        nights.begin(store)
        nights.record(store, [1, 2, 3], tables=[1], take=1)
    assert (judge(tmp_path).verdict, judge(tmp_path).audit.result) == ("unaudited", Result.CANNOT_TELL)


def test_labels_that_the_first_releases_audit_doubted_and_kept_are_suspect(tmp_path):
    def night(store):
        ids = nights.record(store, evidence=0)
        store.log("oddity", "2 samples differ in every retake, and are kept", sample_ids=ids[:2])
        store.set_fact("audited", True)

    assert (judged(tmp_path, night).verdict, judge(tmp_path).suspects) == ("suspect", 2)


def test_an_import_is_judged_in_its_own_terms(tmp_path):
    with Store.open(tmp_path, SETUP) as store:
        store.add_provenance({"command": "import"})
        samples = make_samples(SETUP, range(20))
        samples.labels["uncertainty_mm"] = np.nan
        store.append(samples, State.CONFIRMED)
    judgement = judge(tmp_path)
    assert judgement.complete and judgement.uncertainty.unknown == 40
    assert all("imported" in check.detail for check in judgement.claims.values())
    with Store.open_existing(tmp_path) as store:
        store.reject([0], "empty CSI")
    judgement = judge(tmp_path)
    assert (judgement.counts.rejected, judgement.counts.retaken) == (1, 0)
    assert "cannot retake" in judgement.next_steps[-1] and "csirig run" not in str(judgement.next_steps)


@pytest.mark.parametrize(
    ("night", "verdict", "said"),
    [
        (nights.clean, "complete", "every check passed"),
        (nights.suspect, "suspect", "its source had suspect labels"),
        (nights.unaudited, "unaudited", "the final audit has not run"),
        (nights.rejected, "complete", "its source was incomplete"),
    ],
)
def test_an_export_is_no_better_than_its_source(tmp_path, night, verdict, said):
    export_datasets([write_night(tmp_path / "night", night)], tmp_path / "export")
    judgement = judge(tmp_path / "export")
    assert judgement.verdict == verdict and said in judgement.line
    assert verify_dataset(tmp_path / "export").complete == judgement.complete


def test_what_a_rig_could_not_check_goes_with_its_export_and_a_later_import(tmp_path):
    def night(store):
        nights.clean(store)
        store.record_claim(Claim.POSITION, "t2", Result.PASSED, "By switches", unchecked=["a snag"])

    export_datasets([write_night(tmp_path / "night", night)], tmp_path / "export")
    import_dataset(tmp_path / "export", tmp_path / "import")
    for name in ("night", "export", "import"):
        claims = judge(tmp_path / name).claims
        assert (
            str(claims[Claim.POSITION]).endswith("Not checked: a snag.") and not claims[Claim.FRESH].unchecked
        )


def test_an_import_does_not_claim_a_signal_quality_that_nobody_checked(tmp_path):
    csi, positions_mm = np.random.default_rng(0).normal(size=(2, 6, 3))
    np.savez(
        tmp_path / "a.npz", csi=1j * csi[:, None], frequency_hz=[1e9, 1.1e9, 1.2e9], position_mm=positions_mm
    )
    import_dataset(tmp_path / "a.npz", tmp_path / "import")
    assert dict(judge(tmp_path / "import").rows())["Flags"].startswith("none known")
    assert dict(judged(tmp_path / "night", nights.clean).rows())["Flags"] == "none"


@pytest.mark.parametrize(("night", "pattern"), [(nights.clean, "shards/*"), (nights.killed, "journal/*")])
def test_a_missing_file_shows_without_a_verify(tmp_path, night, pattern):
    (path,) = write_night(tmp_path, night).glob(pattern)
    path.unlink()
    judgement = judge(tmp_path)
    assert (judgement.verdict, judgement.complete) == ("damaged", False)
    assert path.name in judgement.line and "csirig verify" in judgement.next_steps[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[140.0, 0.0", "[141.0, 0.0", "antenna_positions_mm"),
        ("2600100000.0", "2600300000.0", "frequencies_hz"),
        ('"simulated"', '"measured"', "source"),
        ('"step_mm"', '"step_ml"', "step_mm"),
        ('"tables"', '"tablez"', "damaged set-up"),
    ],
)
def test_verify_holds_the_set_up_against_the_shards_copy(tmp_path, old, new, message):
    with (
        closing(sqlite3.connect(write_night(tmp_path, nights.clean) / "metadata.sqlite")) as database,
        database,
    ):
        database.execute("UPDATE dataset SET setup = replace(setup, ?, ?)", (old, new))
    (problem,) = verify(tmp_path)
    assert message in problem


def test_a_set_up_that_is_no_json_is_named_as_damage(tmp_path):
    with (
        closing(sqlite3.connect(write_night(tmp_path, nights.clean) / "metadata.sqlite")) as database,
        database,
    ):
        database.execute("UPDATE dataset SET setup = substr(setup, 2)")
    with pytest.raises(StoreError, match="restore it from a mirror"):
        judge(tmp_path)


def test_a_run_that_holds_its_dataset_is_not_taken_for_killed(tmp_path):
    with Store.open(tmp_path, SETUP) as store:
        nights.killed(store)
        store.flush()
        assert (judge(store.metadata).runs[-1].ending, judge(tmp_path).next_steps) == ("recording", [])
    assert judge(tmp_path).runs[-1].ending == "killed"


def test_the_json_is_plain_and_the_line_cannot_steer_a_terminal(tmp_path):
    with Store.open_existing(write_night(tmp_path, nights.killed)) as store:
        store.record_claim(Claim.FRESH, 0, Result.FAILED, "late\n\x1b[2J")
    judgement = judge(tmp_path)
    assert judgement.line.isprintable()
    assert (
        json.loads(json.dumps(judgement.as_json(), allow_nan=False))["claims"]["fresh"]["result"] == "failed"
    )


PLACES = st.tuples(st.integers(0, 1), st.integers(0, 1), st.integers(0, 9))  # scenario, table, point


def labels_at(places):
    labels = blank_labels(len(places))
    for name, values in zip(("scenario", "table", "point"), np.reshape(places, (-1, 3)).T, strict=True):
        labels[name] = values
    return labels


@given(st.lists(PLACES, unique=True), st.lists(PLACES), st.integers(0, 5), st.integers(1, 4))
def test_the_counts_are_those_of_a_plain_tally(live, rejected, waiting, blocks):
    provisional, confirmed = live[:waiting], live[waiting:]
    totals = Totals(
        SETUP, labels_at(rejected), labels_at(provisional), np.array_split(labels_at(confirmed), blocks)
    )
    for table in (0, 1):
        recorded, unconfirmed, refused = (
            [place for place in places if place[1] == table] for places in (confirmed, provisional, rejected)
        )
        retaken = sum(place in live or place in refused[n + 1 :] for n, place in enumerate(refused))
        assert totals.counts(table, []) == Counts(
            20, len(recorded), 20 - len(recorded), len(unconfirmed), 0, len(refused), retaken
        )


@given(st.lists(st.floats(0.001, 5000) | st.sampled_from([np.nan, np.inf]), min_size=1))
def test_the_uncertainty_is_the_labels_own_to_three_digits(stated_mm):
    labels = blank_labels(len(stated_mm))
    labels["uncertainty_mm"] = stated_mm
    found = uncertainty_of(Totals(SETUP, labels[:0], labels[:0], [labels]).tables)
    known_mm = sorted(filter(np.isfinite, stated_mm))
    assert found.unknown == len(stated_mm) - len(known_mm)
    if known_mm:
        expected_mm = [known_mm[(len(known_mm) - 1) // 2], known_mm[-1]]
        assert [found.median_mm, found.worst_mm] == pytest.approx(expected_mm, rel=0.0051)
    else:
        assert found.median_mm is found.worst_mm is None


def test_the_next_steps_are_commands_to_paste_while_the_runs_files_are_there(tmp_path):
    files = {name: tmp_path / f"my {name}" for name in ("rig.toml", "campaign.toml")}
    for path in files.values():
        path.touch()
    with Store.open_existing(write_night(tmp_path / "out", nights.latched)) as store:
        store.add_provenance({"files": files})
    clear, run = (shlex.split(step.split("`")[1]) for step in judge(tmp_path / "out").next_steps)
    rig, campaign = map(str, files.values())
    assert clear == ["csirig", "clear", "--rig", rig]
    assert run == ["csirig", "run", campaign, "--rig", rig, "--out", str(tmp_path / "out")]
    files["rig.toml"].unlink()
    assert str(tmp_path) not in str(judge(tmp_path / "out").next_steps)


def test_what_an_earlier_release_imported_wrongly_says_so(tmp_path):
    write_dataset(tmp_path, make_setup(scene={"imported_from": "espargos", "assumed": ["One.", "Two."]}))
    assert "imported wrongly" in judge(tmp_path).line and "csirig import" in judge(tmp_path).next_steps[0]
    assert re.search(r"Assumed +One.\n +Two.", describe(summarise(tmp_path)))
