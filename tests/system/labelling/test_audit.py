import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from real_samples import real_line
from twin_data import CARRIER_HZ, TwinRadio, frequencies_hz, twin_csi, write_twin_dataset

from csirig.common.errors import InputError
from csirig.labelling import open_dataset
from csirig.labelling.audit import patches
from csirig.labelling.audit.live import LiveAudit
from csirig.labelling.audit.whole_dataset import audit
from csirig.labelling.records import Samples, Setup, State, TableSetup, blank_labels
from csirig.labelling.store.writer import Store

COLUMNS, ROWS = 40, 12
GRID_MM = np.array(
    [(5.0 * x, 300.0 + 5 * y) for y in (0, 4, 8, 2, 6, 10, 1, 5, 9, 3, 7, 11) for x in range(COLUMNS)]
)
TIMES_S = 900 + 0.3 * np.arange(len(GRID_MM)) + 700 * (np.arange(len(GRID_MM)) // COLUMNS)


def in_row(row, first=0, stop=COLUMNS):
    return np.flatnonzero(GRID_MM[:, 1] == 300 + 5 * row)[first:stop]


def record(indices, shift_mm=(0, 0), later_s=0, person_mm=None, **options):
    radio = TwinRadio(1, array="distributed", synchronised=False, **options)
    return np.array([radio.csi([GRID_MM[n] + shift_mm], TIMES_S[n] + later_s, person_mm)[0] for n in indices])


def new_store(folder, csi, **changes):
    antennas, subcarriers = csi.shape[1:]
    tables = (TableSetup("t1", 0, 10**4),)
    setup = Setup(
        "test",
        "grid",
        "simulated",
        CARRIER_HZ,
        frequencies_hz(subcarriers)[None],
        np.zeros((antennas, 3)),
        tables,
    )
    store = Store.open(folder, replace(setup, **changes))
    store.start_epoch("started")
    return store


def add(store, csi, places_mm, points, times_s=0.0, epoch=0):
    labels = blank_labels(len(csi))
    labels["position_mm"], labels["uncertainty_mm"] = 0, 0
    labels["position_mm"][:, :2], labels["point"], labels["epoch"] = places_mm, points, epoch
    labels["time_ns"], labels["commanded_mm"] = times_s * 1e9, places_mm
    store.append(Samples(labels, csi[..., None].view(np.float32)), State.CONFIRMED)
    store.flush()


def written(folder, csi, places_mm=GRID_MM, times_s=TIMES_S, **changes):
    with new_store(folder, csi, **changes) as store:
        add(store, csi, places_mm, np.arange(len(csi)), times_s)
    return folder


def audited(folder, *arguments, **changes):
    with open_dataset(written(folder, *arguments, **changes)) as dataset:
        return audit(dataset)


@pytest.fixture(scope="module")
def clean():
    return record(range(len(GRID_MM)))


def spoiled(clean, indices, *arguments, **options):
    csi = clean.copy()
    csi[indices] = record(indices, *arguments, seed=0, **options)
    return csi


def test_a_clean_campaign_has_no_suspects(tmp_path):
    with open_dataset(
        write_twin_dataset(tmp_path / "clean", tables=2, area_mm=((0, 0), (80, 80)))
    ) as dataset:
        result = audit(dataset)
    assert not result.suspects
    assert result.audited.all()
    assert np.median(result.error_mm) < 0.3


@pytest.mark.parametrize(
    ("indices", "shift_mm"),
    [
        (in_row(5, 20, 21), (0.8, 0)),
        (in_row(6, 10, 25), (0, -0.8)),
        (in_row(3), (0.6, 0.6)),
        (in_row(0, 0, 12), (0, 0.8)),
        (in_row(11), (0, 1)),
        (in_row(8), (0, 5)),
        (in_row(7, 5, 35), (60, 20)),
    ],
    ids=["one", "run", "row", "corner", "edge", "onto the next row", "far"],
)
def test_every_shifted_sample_is_a_suspect_and_few_others(tmp_path, clean, indices, shift_mm):
    suspect = audited(tmp_path / "data", spoiled(clean, indices, shift_mm)).suspect
    assert suspect[indices].all()
    assert suspect.sum() <= len(indices) + 8


def test_samples_taken_with_someone_in_the_room_are_suspects(tmp_path, clean):
    indices = in_row(5, 8, 30)
    result = audited(tmp_path / "data", spoiled(clean, indices, person_mm=(500, 2500)))
    assert result.suspect[indices].all()
    assert "disturbed" in result.suspects[result.sample_id[indices[5]]]


def test_empty_and_non_finite_samples_are_suspects(tmp_path, clean):
    csi = clean.copy()
    csi[100], csi[300, 3, 4] = 0, np.nan
    assert np.flatnonzero(audited(tmp_path / "data", csi).suspect).tolist() == [100, 300]


def test_scattered_points_are_audited(tmp_path):
    places_mm = np.random.default_rng(0).uniform((0, 2000), (80, 2080), (300, 2))
    csi, labels_mm = twin_csi(places_mm, start_s=900), places_mm.copy()
    wrong = np.linalg.norm(places_mm - (40, 2040), axis=1).argmin()
    labels_mm[wrong] += (2, -2)
    result = audited(tmp_path / "data", csi, labels_mm, 0.0)
    assert result.audited.mean() > 0.95
    assert result.suspect[wrong]
    assert result.suspect.sum() <= 4
    assert result.offset_mm[wrong] == pytest.approx((-2, 2), abs=0.6)


def test_users_that_an_import_holds_as_one_table_are_told_apart(tmp_path, clean):
    wrong = in_row(6, 10, 25)
    csi = np.stack([clean, spoiled(clean, wrong, (0, -0.8))], 1).reshape(-1, 64, 100)
    places_mm = np.stack([GRID_MM + 1000, GRID_MM], 1).reshape(-1, 2)
    suspect = audited(tmp_path / "data", csi, places_mm, TIMES_S.repeat(2)).suspect
    assert suspect[1::2][wrong].all()
    assert not suspect[::2].any()


@pytest.mark.parametrize(
    "options",
    [{"step_mm": 10, "area_mm": ((0, 0), (300, 200))}, {"array": (2, 2), "subcarriers": 16}],
    ids=str,
)
def test_coarse_grids_and_small_arrays_have_no_false_suspects_at_any_stage(tmp_path, options):
    with open_dataset(write_twin_dataset(tmp_path / "clean", **options)).select(table=3) as dataset:
        for fifths in (3, 4, 5):
            assert not audit(dataset.subset(slice(len(dataset) * fifths // 5))).suspects


def test_epochs_are_compared_unless_the_room_changed(tmp_path, clean):
    late = np.arange(len(clean) // 2, len(clean))
    for reason, options in [("radio-restarted", {"boot": 1}), ("room-changed", {"room": "boardroom"})]:
        with new_store(tmp_path / reason, clean) as store:
            early = np.arange(late[0])
            add(store, clean[early], GRID_MM[early], early, TIMES_S[early])
            add(store, record(late, **options), GRID_MM[late], late, TIMES_S[late], store.start_epoch(reason))
        with open_dataset(tmp_path / reason) as dataset:
            result = audit(dataset)
        assert not result.suspects
        assert result.audited.all()


def test_what_cannot_be_audited_says_why(tmp_path, clean):
    with pytest.raises(InputError, match="too sparse"):
        audited(tmp_path / "sparse", clean, GRID_MM * 8)
    with pytest.raises(InputError, match="session"):
        audited(tmp_path / "session", clean[:9], GRID_MM[0], 0.0, kind="nomadic")
    with pytest.raises(InputError, match="flat"):
        audited(tmp_path / "flat", clean[..., :1].repeat(100, axis=2))


def test_the_live_audit_finds_a_row_once_it_has_neighbours_and_passes_its_retake(tmp_path, clean):
    wrong = in_row(4)
    csi, found = spoiled(clean, wrong, (2, 0)), {}
    with new_store(tmp_path / "live", csi) as store:
        live = LiveAudit(tmp_path / "live")
        assert live.step(final=False) == {}
        for rows in np.split(np.arange(len(csi)), 4):
            add(store, csi[rows], GRID_MM[rows], rows, TIMES_S[rows])
            new = live.step(final=False)
            assert not new.keys() & found.keys()
            found |= new
        labels = store.labels(State.CONFIRMED)
        assert set(labels["sample_id"][wrong]) <= set(found) == set(live.step(final=True))
        points = labels["point"][np.isin(labels["sample_id"], list(found))]
        store.reject(list(found), "audit")
        add(store, record(points, later_s=9000), GRID_MM[points], points, TIMES_S[points] + 9000)
        assert live.step(final=True, also=[int(labels["sample_id"][0])]) == {}


def test_a_slight_shift_waits_for_the_live_audit_s_last_step(tmp_path, clean):
    csi, wrong = spoiled(clean, in_row(4), (1, 0)), in_row(4)
    with new_store(tmp_path / "live", csi) as store:
        live = LiveAudit(tmp_path / "live")
        add(store, csi, GRID_MM, np.arange(len(csi)), TIMES_S)
        assert live.step(final=False) == {}
        assert set(store.labels(State.CONFIRMED)["sample_id"][wrong]) <= set(live.step(final=True))


REAL_MM = np.array([(-1437.0, 1155 + 5 * n) for n in range(11)])


def test_the_real_row_is_placed_within_a_millimetre(tmp_path, reference_data):
    result = audited(tmp_path / "data", real_line(reference_data, "ULA"), REAL_MM, 0.0)
    assert not result.suspects
    assert result.error_mm[1:-1].max() < 1


@pytest.mark.parametrize("shift_mm", [(0, 5), (0, -5), (5, 0)])
@pytest.mark.parametrize("wrong", range(1, 10))
def test_a_shifted_label_is_found_in_the_real_row(tmp_path, reference_data, wrong, shift_mm):
    labels_mm = REAL_MM.copy()
    labels_mm[wrong] += shift_mm
    suspect = audited(tmp_path / "data", real_line(reference_data, "ULA"), labels_mm, 0.0).suspect
    assert suspect[wrong]
    assert suspect.sum() <= 3


def test_the_command_reports_draws_and_rejects(tmp_path, clean, csirig):
    wrong = in_row(6, 10, 25)
    folder = written(tmp_path / "data", spoiled(clean, wrong, (0, 2)))
    files = ("--out", tmp_path / "audit.csv", "--picture", tmp_path / "audit.png")
    summary = json.loads(csirig("audit", folder, "--json", "--reject", *files, status=1).stdout)
    with (tmp_path / "audit.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [int(row["sample_id"]) for row in rows if row["reason"]] == [
        s["sample_id"] for s in summary["suspects"]
    ]
    assert [float(rows[n]["offset_y_mm"]) for n in wrong] == pytest.approx([2] * len(wrong), abs=0.7)
    assert (tmp_path / "audit.png").read_bytes().startswith(b"\x89PNG")
    assert "No suspects" in csirig("audit", folder, "--out", tmp_path / "audit.npy").stdout
    assert len(np.load(tmp_path / "audit.npy")) == len(clean) - len(summary["suspects"])
    assert ".csv or .npy" in csirig("audit", folder, "--out", "audit.txt", status=1).stderr


@pytest.mark.parametrize("row", [5, 6, 9])
def test_strips_find_what_the_whole_table_does_also_at_their_cut(tmp_path, clean, monkeypatch, row):
    folder = written(tmp_path / "data", spoiled(clean, in_row(row), (1, 0)))
    with Store.open_existing(folder) as store:
        plan = {"targets_mm": GRID_MM[:, None], "wanted": np.ones((len(GRID_MM), 1), bool)}
        store.put_arrays("plan", plan)
    with open_dataset(folder) as dataset:
        whole = audit(dataset)
        monkeypatch.setattr(patches, "STRIP_SAMPLES", len(GRID_MM) // 2)
        monkeypatch.setattr(patches, "MARGIN_STEPS", 4)  # or each strip would take in the whole table
        sizes = []
        in_strips, live = audit(dataset, sizes.append), LiveAudit(folder).step(final=True)
    assert sizes == [len(GRID_MM) // 2] * 2 and in_strips.audited.all()
    wrong = whole.sample_id[in_row(row)]
    assert set(in_strips.suspects) == set(live)
    for found in (whole.suspects, live):  # the sample beyond either end may be doubted with the row
        assert set(wrong) <= set(found) <= {*wrong, wrong[0] - 1, wrong[-1] + 1}


STEPS = np.arange(90)
COLUMN_MM = np.column_stack([np.full(len(STEPS), 400.0), 300 + 5 * STEPS])


def with_some_aside(aside_mm):
    return COLUMN_MM + np.outer(STEPS % 8 == 4, (aside_mm, 0))


def shuffled(places_mm):
    return np.random.default_rng(0).permutation(places_mm)


def clusters_mm():
    rng = np.random.default_rng(0)
    return (rng.uniform(50, 1200, (24, 1, 2)) + rng.uniform(0, 12, (24, 6, 2))).reshape(-1, 2)


def doubted(folder, places_mm, times_s, true_mm=None, identity=(), **options):
    """The indices that a run's audit doubts, and those that a later one does."""
    radio = TwinRadio(1, **{"drift_sources": 512} | options)
    true_mm = places_mm if true_mm is None else true_mm
    csi = np.array([radio.csi([at_mm], time_s)[0] for at_mm, time_s in zip(true_mm, times_s, strict=True)])
    with open_dataset(written(folder, csi, places_mm, times_s, identity=dict(identity))) as dataset:
        live = np.isin(dataset.sample_id, list(LiveAudit(folder).step(final=True)))
        return set(np.flatnonzero(live).tolist()), set(np.flatnonzero(audit(dataset).suspect).tolist())


@pytest.mark.parametrize(
    ("places_mm", "interval_s", "options"),
    [
        (shuffled(with_some_aside(5)), 80, {}),
        (shuffled(with_some_aside(5)), 80, {"drift_sources": 0}),
        (shuffled(with_some_aside(5)), 80, {"room": "lab-nlos"}),
        (shuffled(with_some_aside(5)), 80, {"array": (2, 2)}),
        (with_some_aside(7), 0.3, {}),
        (with_some_aside(3)[:, ::-1], 0.3, {}),
        (COLUMN_MM + np.random.default_rng(0).normal(0, 0.7, COLUMN_MM.shape), 0.3, {}),
        (clusters_mm(), 0.5, {}),
        (shuffled(clusters_mm()), 120, {}),
    ],
    ids=["slow", "still", "no direct path", "small", "detours", "row", "ragged", "clusters", "slow clusters"],
)
def test_right_points_beside_a_line_of_others_are_not_suspect(tmp_path, places_mm, interval_s, options):
    times_s = 100 + interval_s * np.arange(len(places_mm))
    assert doubted(tmp_path / "data", places_mm, times_s, **options) == (set(), set())


def test_a_campaign_s_own_detours_are_believed_where_noise_hides_them(tmp_path):
    places_mm = with_some_aside(5) + np.array([1544, 450])
    found = doubted(
        tmp_path / "data", places_mm, 100 + 0.3 * STEPS, identity={"plan": "p"}, array=(4, 4), snr_db=20
    )
    assert found == (set(), set())


@pytest.mark.parametrize("options", [{"drift_sources": 512}, {"array": (2, 2)}], ids=str)
def test_two_lone_columns_that_grow_over_hours_have_no_suspects(tmp_path, options):
    rows = [row for first in (0, 4, 2, 6, 1, 5, 3, 7) for row in range(first, 64, 8)]
    places_mm = np.array(
        [(x_mm, 5.0 * row) for row in rows for x_mm in (0, 1250)[:: -1 if row % 16 > 7 else 1]]
    )
    stops, radio = np.arange(len(places_mm)), TwinRadio(1, **options)
    times_s = 3600 + 80 * ((stops + 1) // 2) + 3 * (stops // 2)
    csi = np.array([radio.csi([at_mm], time_s)[0] for at_mm, time_s in zip(places_mm, times_s, strict=True)])
    with new_store(tmp_path / "data", csi) as store:
        live = LiveAudit(tmp_path / "data")
        for part in np.split(stops, 8):
            add(store, csi[part], places_mm[part], part, times_s[part])
            assert not live.step(final=False)
        assert not live.step(final=True)


@pytest.mark.parametrize(
    ("places_mm", "interval_s", "shift_mm"),
    [(with_some_aside(5), 0.3, 2), (shuffled(with_some_aside(5)), 80, 5), (COLUMN_MM, 80, 2)],
    ids=["detours", "slow", "slow and straight"],
)
def test_a_shift_along_a_line_is_found(tmp_path, places_mm, interval_s, shift_mm):
    wrong = (places_mm == COLUMN_MM[40]).all(1)
    true_mm = places_mm + np.outer(wrong, (0, shift_mm))
    for found in doubted(tmp_path / "data", places_mm, 100 + interval_s * STEPS, true_mm):
        assert found == set(STEPS[wrong].tolist())


@pytest.mark.parametrize("pause_s", [5400, 86_400])
def test_rows_recorded_long_after_their_neighbours_are_suspect_only_if_shifted(tmp_path, pause_s):
    places_mm = np.array([(5.0 * x, 300.0 + 5 * y) for y in (0, 2, 4, 6, 1, 3, 5, 7) for x in range(30)])
    stops = np.arange(len(places_mm))
    times_s, wrong = 100 + 0.3 * stops + pause_s * (stops >= 120), places_mm[:, 1] == 315
    assert doubted(tmp_path / "right", places_mm, times_s) == (set(), set())
    for found in doubted(tmp_path / "wrong", places_mm, times_s, places_mm + np.outer(wrong, (0, 2))):
        assert found >= set(stops[wrong].tolist()) and len(found) <= wrong.sum() + 8
