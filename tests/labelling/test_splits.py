from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from twin_data import write_twin_dataset
from typer.testing import CliRunner

from csirig.cli.main import app
from csirig.common.errors import InputError
from csirig.labelling import open_dataset
from csirig.labelling.records import TableSetup, blank_labels
from csirig.labelling.splits import (
    TEST,
    TRAIN,
    VALIDATION,
    Splitter,
    blocked_split,
    random_parts,
    random_split,
    splits_of,
)

TABLE = TableSetup("t1", 0, 0)


def dataset(xy_mm, kind="grid", tables=(TABLE,), **columns):
    labels = blank_labels(len(xy_mm))
    labels["sample_id"], labels["position_mm"][:, :2] = np.arange(len(xy_mm)) * 3 + 7, xy_mm
    for name, values in columns.items():
        labels[name] = values
    setup = SimpleNamespace(kind=kind, tables=tables)
    return SimpleNamespace(setup=setup, labels=labels, sample_id=labels["sample_id"], xy_mm=xy_mm)


def grid(side, jitter_mm=0.0, step_mm=5.0, **columns):
    xy_mm = np.column_stack(np.divmod(np.arange(side * side), side)) * step_mm + [-1437, 1155]
    return dataset(xy_mm + np.random.default_rng(0).uniform(-jitter_mm, jitter_mm, xy_mm.shape), **columns)


def gap_mm(xy_mm, parts, held_out=TEST):
    return KDTree(xy_mm[parts == TRAIN]).query(xy_mm[parts == held_out])[0].min()


@given(st.integers(2, 40), st.integers(0, 1000))
def test_every_sample_is_in_one_part_and_no_part_is_empty(side, seed):
    data = grid(side)
    for split in (random_split(data, seed), blocked_split(data, 5, seed)):
        parts = [split.train, split.validation, split.test]
        assert np.array_equal(np.sort(np.concatenate(parts)), data.sample_id)
        assert all(len(part) for part in parts)


def test_the_random_split_has_the_papers_shares_and_follows_its_seed():
    data = grid(100)
    split = random_split(data, 1)
    assert (len(split.train), len(split.validation), len(split.test)) == (8500, 500, 1000)
    assert np.array_equal(split.test, random_split(data, 1).test)
    assert not np.array_equal(split.test, random_split(data, 2).test)


def test_a_blocked_split_holds_out_whole_tiles_despite_jitter():
    data = grid(200, jitter_mm=0.02)
    held_out = ~np.isin(data.sample_id, blocked_split(data, 100, 0).train)
    share_of_tile = held_out.reshape(10, 20, 10, 20).mean(axis=(1, 3))
    assert sorted(share_of_tile.ravel()) == [0] * 85 + [1] * 15


@pytest.mark.parametrize("step_mm", [5, 10, 12.5])
def test_a_guard_band_keeps_held_out_samples_over_a_step_from_training(step_mm):
    data = grid(81, jitter_mm=0.02, step_mm=step_mm)
    for seed in range(5):
        draw = Splitter.of([data]).blocked(100, seed)
        assert draw.guard_mm >= max(10, 1.45 * step_mm)
        assert min(gap_mm(data.xy_mm, draw.parts, part) for part in (VALIDATION, TEST)) > draw.guard_mm


@given(st.integers(0, 1000), st.sampled_from([0, 0.02, 1]), st.booleans())
def test_many_packets_at_one_place_stay_on_one_side(seed, jitter_mm, shuffled):
    rng = np.random.default_rng(seed)
    place = np.arange(34).repeat(40)
    place = rng.permutation(place) if shuffled else place
    xy_mm = np.column_stack(np.divmod(place, 6)) * 500 + rng.normal(0, jitter_mm, (len(place), 2))
    splitter = Splitter.of([dataset(xy_mm, time_ns=np.arange(len(place)) * 10**7)])
    for draw in (splitter.random(seed), splitter.blocked(100, seed)):
        assert gap_mm(xy_mm, draw.parts) > 400


def test_a_place_held_out_of_one_dataset_is_held_out_of_the_other():
    parts = Splitter.of([grid(20), grid(20, jitter_mm=0.05)]).random().parts
    assert np.array_equal(parts[:400], parts[400:])


@pytest.mark.parametrize("step_mm", [1, 5])
def test_a_grid_with_times_is_split_point_by_point(step_mm):
    draw = Splitter.of([grid(40, step_mm=step_mm, time_ns=np.arange(1600))]).random(3)
    assert draw.held_out == "places" and np.array_equal(draw.parts, random_parts(1600, 3))


def walk_through(takes):
    slot = np.arange(takes * 600).repeat(4)
    xy_mm = np.tile([[0.0, 0], [0, 900], [900, 0], [900, 900]], (takes * 600, 1))
    return dataset(xy_mm, "nomadic", time_ns=slot * 10**8, scenario=slot // 600)


def test_a_walk_through_is_split_by_take():
    draw = Splitter.of([walk_through(7)]).random()
    assert draw.held_out == "takes"
    assert sorted(np.unique(take).item() for take in draw.parts.reshape(7, -1)) == [0] * 5 + [1, 2]


def laps(step_mm):
    turn = np.arange(6000) * step_mm / 300
    xy_mm = 300 * np.column_stack([np.cos(turn), np.sin(turn)])
    return dataset(xy_mm + np.random.default_rng(0).normal(0, 0.1, xy_mm.shape), time_ns=np.arange(6000))


@pytest.mark.parametrize("data", [walk_through(1), laps(4.3), laps(0.2)])
def test_one_take_or_a_path_is_split_by_time_with_a_guard_band(data):
    draw = Splitter.of([data]).random()
    moment = np.unique(data.labels["time_ns"], return_inverse=True)[1]
    assert draw.held_out == "stretches of time" and 0.07 < np.mean(draw.parts == TEST) < 0.1
    assert gap_mm(moment[:, None], draw.parts) > moment.max() / 600


def test_a_reader_gets_the_splits_that_an_export_was_published_with(tmp_path):
    folder = write_twin_dataset(tmp_path / "lab", tables=1, array=(1, 2), subcarriers=8)
    result = CliRunner().invoke(app, ["export", str(folder), str(tmp_path / "out"), "--seed", "5"])
    assert result.exit_code == 0, result.output
    with open_dataset(folder) as own, open_dataset(tmp_path / "out") as exported:
        assert np.array_equal(splits_of(own)["random"].test, random_split(own).test)
        published = splits_of(exported)
        assert np.array_equal(published["random"].test, random_split(own, 5).test)
        some = exported.subset(slice(None, None, -2))
        assert set(splits_of(some)["blocked"].train) == set(published["blocked"].train) & set(some.sample_id)


@pytest.mark.parametrize(("tile_mm", "words"), [(1000, "smaller tiles"), (0, "above 0")])
def test_useless_tiles_are_refused(tile_mm, words):
    with pytest.raises(InputError, match=words):
        blocked_split(grid(10), tile_mm)


def test_a_user_that_stands_still_beside_a_table_is_in_no_part():
    moving = grid(20)
    tables, table = (TABLE, TableSetup("still", 1, 0, axes=())), np.repeat([0, 1], 400)
    both = dataset(np.vstack([moving.xy_mm, np.zeros((400, 2))]), tables=tables, table=table)
    for split in (random_split, lambda data: blocked_split(data, 20)):
        for name, ids in vars(split(both)).items():
            assert np.array_equal(ids, getattr(split(moving), name))
