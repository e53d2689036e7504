import json
import shutil
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from exchange_data import no_pictures  # noqa: F401
from hypothesis import given
from hypothesis import strategies as st
from sessions import write_walks
from twin_data import START_NS

from csirig.acquisition.monitoring.report import report_html
from csirig.common.errors import InputError
from csirig.labelling import open_dataset
from csirig.labelling.curation.summary import summarise
from csirig.labelling.curation.summary_text import describe
from csirig.labelling.exchange.export import export_datasets
from csirig.labelling.exchange.importing import import_dataset
from csirig.labelling.exchange.parts import Filters
from csirig.labelling.records import Scenario
from csirig.labelling.takes import Tracking, read_takes, walker_positions_mm
from csirig.labelling.tracker.options import TrackerOptions
from csirig.labelling.tracker.track import Track
from csirig.labelling.walker.attachment import attach_tracker
from csirig.labelling.walker.sight_lines import blocked

BRUSSELS = ZoneInfo("Europe/Brussels")
ELAPSED_S = np.arange(-10, 130) / 10 + 0.03
FRONT_S = START_NS / 1e9 + 100


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    scenarios = (Scenario("reference"), Scenario("front", ((-1000, 700), (12000, 700))))
    return write_walks(tmp_path_factory.mktemp("session") / "walks", scenarios, gaps=[5], tables=2)


@pytest.fixture
def walks(recorded, tmp_path):
    return shutil.copytree(recorded, tmp_path / "walks")


def rows():
    """A walk along x at 1 m/s, ten times a second."""
    return np.column_stack([FRONT_S + ELAPSED_S, 1000 * ELAPSED_S, np.full(len(ELAPSED_S), 700)])


def attach(walks, table, header="time,x,y", spell="{:.2f},{:.1f},{:.1f}".format, **clock):
    (file := walks.parent / "tracker.csv").write_text("\n".join([header, *(spell(*row) for row in table)]))
    result = attach_tracker(walks, file, TrackerOptions(BRUSSELS, **clock))
    return result, read_takes(open_dataset(walks))[1].walker


def clock_of(time_s, form, zone=BRUSSELS):
    return datetime.fromtimestamp(time_s, zone).strftime(form)


@pytest.mark.parametrize(
    ("header", "spell", "clock"),
    [
        ("time,x,y", lambda t, x, y: f"{t - 12.5},{x},{y}", {"offset_s": 12.5}),
        ("Timestamp,X (m),Y (m),Z (m)", lambda t, x, y: f"{t * 1e3:.0f},{x / 1e3},{y / 1e3},1.7", {}),
        ("time_ns,pos_x,pos_y", lambda t, x, y: f"{t * 1e9:.0f},{x},{y}", {}),
        ("time,x,y", lambda t, x, y: f"{datetime.fromtimestamp(t, UTC).isoformat()},{x},{y}", {}),
        ("time,x,y", lambda t, x, y: f"{clock_of(t, '%H:%M:%S.%f')},{x},{y}", {}),
        (
            "Walk 1\n\nDate;Time;X;Y",
            lambda t, x, y: f"{clock_of(t, '%d.%m.%Y;%H:%M:%S,%f')};{x:.0f},0;700",
            {},
        ),
        ("t (ms),x,y", lambda t, x, y: f"{(t - FRONT_S) * 1e3:.1f},{x},{y}", {"start": "Front"}),
        ("t,x,y", lambda t, x, y: f"{t - FRONT_S + 20},{x},{y}", {"start": "22:28:00"}),
    ],
)
def test_every_spelling_of_time_gives_the_same_positions(walks, header, spell, clock):
    result, walker = attach(walks, rows()[::-1], header, spell, **clock)
    assert np.allclose(walker["position_mm"][:, 0], 500 * np.arange(24), atol=0.01)
    assert [(take["scenario"], round(take["off_path_mm"])) for take in result["takes"]] == [("front", 0)]


def test_stale_frozen_and_lost_rows_are_marked_and_not_used(walks):
    table = rows()
    table[20] = table[19]  # one repeat, at a slot: its neighbours are close enough
    table[28:42, 1] = table[27, 1]  # fresh times on an old position
    table[58:63, 1:] = 0
    table[100:] = table[99]  # for good
    result, walker = attach(walks, table)
    expected = np.zeros(24)
    expected[4:7], expected[10], expected[18:] = Tracking.FROZEN, Tracking.LOST, Tracking.STALE
    assert walker["tracking"].tolist() == expected.tolist()
    assert np.allclose(
        walker["position_mm"][:, 0],
        np.where(expected, np.nan, 500 * np.arange(24)),
        atol=0.01,
        equal_nan=True,
    )
    assert result["unused_lines"] == {
        "stale": [22, *range(102, 142)],
        "frozen": list(range(30, 44)),
        "lost": list(range(60, 65)),
    }


@given(st.lists(st.tuples(st.floats(0.01, 3), st.sampled_from(list(Tracking)[:4])), max_size=30))
def test_no_position_comes_from_a_marked_row(steps):
    gaps_s, tracking = map(np.array, zip((0, 0), *steps, (0.1, 0), strict=True))
    time_s, asked_s = gaps_s.cumsum(), np.arange(-1, 20, 0.13)
    positions_mm = np.outer(np.where(tracking, 1e9, time_s), [1, 1, 1])
    walker = Track(time_s, time_s, positions_mm, tracking).at(asked_s)
    assert np.allclose(
        walker["position_mm"][:, 0], np.where(walker["tracking"], np.nan, asked_s), equal_nan=True
    )


@pytest.mark.parametrize(
    ("header", "spell", "problem"),
    [
        ("time,x,y", lambda t, x, y: f"{t + 3600},{x},{y}", "no position during any take.*--offset-s"),
        ("time,x,y", lambda t, x, y: f"{t},{x / 1e3},{y / 1e3}", "look like metres"),
        ("time,x,y", lambda t, x, y: f"{t - FRONT_S},{x},{y}", "give --start"),
        ("time,x,y", lambda t, x, y: f"{t:.0f},{x},{y}", "need fractions of a second"),
        ("time,x,y", lambda t, x, y: f"05/06/2026 10:00:00,{x},{y}", "line 2: .*order of day"),
        ("frame,x,y", lambda t, x, y: f"1,{x},{y}", "no column of times"),
    ],
)
def test_a_file_that_cannot_be_matched_is_refused_and_changes_nothing(walks, header, spell, problem):
    with pytest.raises(InputError, match=problem):
        attach(walks, rows(), header, spell)
    assert read_takes(open_dataset(walks))[1].walker is None


def test_the_command_attaches_and_info_and_the_report_show_it(csirig, walks):
    np.savetxt(file := walks.parent / "t.csv", rows()[:62], "%.3f", ",", header="time,x,y", comments="")
    result = json.loads(csirig("track", walks, file, "--offset-s", "0.01", "--json").stdout)
    assert result["takes"][0]["slots"]["tracked"] == 11
    for text in (describe(summarise(walks)), report_html(walks)):
        assert "2 gaps; walker tracked in 11 of 24 slots; marks" in text


@pytest.mark.parametrize(
    ("format", "inside"), [("hdf5", "."), ("kuleuven", "nomadic_dataset/walks"), ("dichasus", ".")]
)
def test_marks_gaps_and_the_walker_travel_with_an_export(walks, format, inside, tmp_path):
    attach(walks, rows()[:62])
    exported = export_datasets([walks], tmp_path / "out", format, filters=Filters(tables=["t2"]))
    assert not any("incomplete" in note for note in exported.notes)
    import_dataset(tmp_path / "out" / inside, tmp_path / "in", format)
    for folder in [tmp_path / "in", tmp_path / "out"][: 1 + (format == "hdf5")]:
        with open_dataset(folder) as data:
            take, front = (
                next(t for t in read_takes(data) if t.name == "front"),
                data.select(scenario="front"),
            )
            assert {table: slots.tolist() for table, slots in take.gaps.items()} == {"t2": [5]}
            assert take.marks[0].elapsed_s == 1.25
            expected_mm = np.where(front.point <= 10, 500 * front.point, np.nan)
            assert np.allclose(walker_positions_mm(front)[:, 0], expected_mm, atol=0.01, equal_nan=True)


def test_a_person_blocks_only_what_passes_through_them():
    people_mm, user_mm = (
        np.array([[0, 1000], [190, 1000], [210, 1000], [0, 2300], [0, 100]]),
        np.array([0, 2000, 400]),
    )
    level, on_the_ceiling = blocked(people_mm, user_mm, np.array([[0, 0, 1000], [0, 0, 2900]])).T
    assert level.tolist() == [True, True, False, False, True]
    assert on_the_ceiling.tolist() == [True, True, False, False, False]
