"""The audit of labels that no table made: a tracker's, and typed ones."""

import json

import numpy as np
import pytest
from still_room import TABLES_MM, StillRoom, rows_mm

from csirig.labelling import open_dataset
from csirig.labelling.audit import patches
from csirig.labelling.audit.whole_dataset import audit
from csirig.labelling.curation.judgement import judge
from csirig.labelling.exchange.importing import import_dataset
from csirig.labelling.store.metadata import Metadata
from csirig.labelling.store.writer import Store

GRID_MM = TABLES_MM[0] + np.pad(rows_mm(100, 60), [(0, 0), (0, 1)])


def imported(folder, **arrays):
    np.savez(folder.with_suffix(".npz"), **arrays)
    import_dataset(folder.with_suffix(".npz"), folder)
    return folder


def recorded(folder, true_mm, labels_mm, **options):
    room = StillRoom(**{"side": 3, "tones": 32} | options)
    return imported(folder, csi=room.csi(true_mm), position_mm=labels_mm, frequency_hz=room.frequencies_hz)


def audited(folder):
    with open_dataset(folder) as dataset:
        return audit(dataset)


@pytest.fixture
def laps(reference_data):
    with np.load(reference_data / "data/wsr/los-a-train.npz") as file:
        return dict(file)


def test_measured_laps_have_next_to_no_suspects(tmp_path, laps):
    result = audited(imported(tmp_path / "laps", **laps))
    assert len(result.suspects) <= 10
    assert result.audited.mean() > 0.95
    assert np.nanmedian(result.error_mm) < 1.5


@pytest.mark.parametrize("arc", range(10))
def test_a_shifted_stretch_of_measured_labels_is_found(tmp_path, laps, arc):
    rng, own = np.random.default_rng(100 + arc), laps["arc"] == np.unique(laps["arc"])[arc]
    arrays = {name: laps[name][own] for name in ("csi", "position_mm", "time_ns")}
    wrong, angle = rng.integers(own.sum() - 30) + np.arange(30), rng.uniform(0, 2 * np.pi)
    arrays["position_mm"][wrong, :2] += 10 * np.array([np.cos(angle), np.sin(angle)])
    suspect = audited(imported(tmp_path / "arc", frequency_hz=laps["frequency_hz"], **arrays)).suspect
    assert suspect[wrong].sum() >= 24
    assert suspect.sum() - suspect[wrong].sum() <= 10


@pytest.mark.parametrize("shuffled", [False, True], ids=["in rows", "in any order"])
@pytest.mark.parametrize("wrong", [0, 41, 130, len(GRID_MM) - 1])
def test_a_far_typo_is_named_with_its_likely_place(tmp_path, wrong, shuffled):
    true_mm = np.random.default_rng(0).permutation(GRID_MM) if shuffled else GRID_MM
    labels_mm = true_mm.copy()
    labels_mm[wrong, 1] += 3000
    result = audited(recorded(tmp_path / "data", true_mm, labels_mm))
    assert np.flatnonzero(result.suspect).tolist() == [wrong]
    assert result.offset_mm[wrong] == pytest.approx((0, -3000), abs=8)


def test_a_far_typo_is_found_in_a_dataset_that_is_audited_in_strips(tmp_path, monkeypatch):
    monkeypatch.setattr(patches, "STRIP_SAMPLES", len(GRID_MM) // 2 + 1)
    monkeypatch.setattr(patches, "MARGIN_STEPS", 0.5)
    labels_mm = GRID_MM.copy()
    labels_mm[30, 1] += 3000
    assert np.flatnonzero(audited(recorded(tmp_path / "data", GRID_MM, labels_mm)).suspect).tolist() == [30]


@pytest.mark.parametrize("side", [3, 1])
def test_right_labels_away_from_the_rest_are_unaudited_and_not_suspect(tmp_path, side):
    true_mm, apart = GRID_MM.copy(), np.arange(7, len(GRID_MM), 23)
    true_mm[apart, 1] += 120 * np.arange(1, len(apart) + 1)
    result = audited(recorded(tmp_path / "data", true_mm, true_mm, side=side))
    assert not result.suspects
    assert not result.audited[apart].any()


def test_lost_packets_are_no_jumps(tmp_path, laps):
    kept = (laps["arc"] < np.unique(laps["arc"])[3]) & (np.arange(len(laps["arc"])) % 37 > 1)
    arrays = {name: laps[name][kept] for name in ("csi", "position_mm", "time_ns")}
    assert not audited(imported(tmp_path / "arcs", frequency_hz=laps["frequency_hz"], **arrays)).suspects


def test_the_command_names_a_typo_and_the_dataset_remembers(tmp_path, reference_data, csirig):
    folder = tmp_path / "data"
    csirig("import", reference_data / "cases/audit-far-typo.npz", folder)
    text = csirig("audit", folder, status=1).stdout
    assert "sample 77:" in text and "belongs near (6030, 25)" in text
    assert (judge(folder).verdict, judge(folder).suspects) == ("suspect", 1)
    csirig("audit", folder, "--reject", status=1)
    assert judge(folder).suspects == 0
    assert json.loads(csirig("audit", folder, "--json").stdout)["result"] == "passed"
    assert judge(folder).audit.result == "passed"


def test_the_command_says_that_repeats_at_distant_places_cannot_be_audited(tmp_path, reference_data, csirig):
    folder = tmp_path / "data"
    csirig("import", reference_data / "cases/audit-repeats.npz", folder)
    said = csirig("audit", folder, "--reject", status=1)
    assert "cannot be audited: the places are too sparse" in said.stderr
    assert "suspect" not in (said.stdout + said.stderr).lower()
    assert (judge(folder).audit.result, judge(folder).counts.recorded) == ("cannot-tell", 108)


def test_a_dataset_that_is_being_written_is_audited_and_left_alone(tmp_path, csirig):
    folder = recorded(tmp_path / "data", GRID_MM, GRID_MM)
    with Store.open_existing(folder):
        assert "No suspects" in csirig("audit", folder).stdout
    assert Metadata(folder).fact("audit") is None
