"""The audit of what rails, gantries and turntables record."""

import numpy as np
import pytest
from stage_data import grid, record_stage, room_mm, span, write_stage_dataset

from csirig.labelling import open_dataset
from csirig.labelling.audit.live import LiveAudit
from csirig.labelling.audit.report import describe_audit, summarise_audit
from csirig.labelling.audit.whole_dataset import audit_if_possible

RADIO = {"subcarriers": 24, "synchronised": False}
ARM = {"arm_mm": 100, "directional": True}
VOLUME = grid(span(30, 5), span(20, 5), span(20, 5))
PLANES = grid(span(40, 5), span(25, 5), [0, 20, 40])
CIRCLE = grid(deg=span(360, 3))
SHAPES = {  # the stops, how they are recorded, and a slip in x, y, z and angle
    "volume": (VOLUME, {}, (0, 0, 2, 0)),
    "imported volume": (VOLUME, {"planned": False}, (0, 0, 2, 0)),
    "higher steps": (grid(span(20, 2.5), span(10, 2.5), span(30, 10)), {}, (0, 0, 2, 0)),
    "wall": (grid(span(60, 5), z=span(40, 5)), {}, (0, 0, 2, 0)),
    "planes": (PLANES, {}, (1.5, 0, 0, 0)),
    "rail with repeats": (grid(span(200, 5), repeats=3), {}, (1, 0, 0, 0)),
    "circle": (CIRCLE, {**ARM, "clockwise": True}, (0, 0, 0, 1)),
    "cylinder": (grid(z=span(15, 5), deg=span(90, 3), angles_first=True), ARM, (0, 0, 0, 1.5)),
    "angles at each place": (
        grid(span(40, 5), span(25, 5), deg=(0, 90), angles_first=True),
        ARM,
        (0, 0, 0, 2),
    ),
}


def slipped(stops, slip):
    wrong, errors = np.arange(12) + int(0.14 * len(stops)) * 3, np.zeros_like(stops)
    errors[wrong] = slip
    return wrong, errors


def audited(folder, *arguments, **options):
    with open_dataset(write_stage_dataset(folder, *arguments, **RADIO | options)) as data:
        return data, audit_if_possible(data)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_slip_is_found_on_each_shape_and_right_labels_are_not_blamed(tmp_path, shape):
    stops, options, slip = SHAPES[shape]
    assert audited(tmp_path / "right", stops, **options)[1].tables["t1"]["result"] == "passed"
    wrong, errors = slipped(stops, slip)
    result = audited(tmp_path / "wrong", stops, errors, **options)[1]
    assert result.suspect[wrong].all() and result.suspect.sum() <= len(wrong) + 4


def test_a_whole_plane_at_the_wrong_height_is_found(tmp_path):
    wrong = VOLUME[:, 2] == 10
    result = audited(tmp_path / "data", VOLUME, np.outer(wrong, (0, 0, 2, 0)))[1]
    assert result.suspect[wrong].all() and result.suspect.sum() <= wrong.sum() + 6
    assert 0.5 < np.median(result.offset_z_mm[wrong]) < 2.5


def test_a_wrong_angle_is_given_in_degrees_and_in_the_room(tmp_path):
    errors = np.outer(np.arange(len(CIRCLE)) == 40, (0, 0, 0, 1))
    result = audited(tmp_path / "data", CIRCLE, errors, arm_mm=100, clockwise=True)[1]
    assert list(result.suspects) == [40] and result.offset_deg[40] == pytest.approx(1, abs=0.15)
    true_mm = room_mm(CIRCLE + errors, 100, clockwise=True) - room_mm(CIRCLE, 100, clockwise=True)
    assert result.offset_mm[40] == pytest.approx(true_mm[40, :2], abs=0.3)


def test_the_audit_says_what_it_cannot_see(tmp_path):
    data, result = audited(tmp_path / "planes", PLANES)
    assert result.tables["t1"]["blind_to"] == ["z"] and np.isnan(result.offset_z_mm).all()
    assert "cannot tell whether the heights are right" in describe_audit(summarise_audit(data, result), False)
    assert not audited(tmp_path / "volume", VOLUME)[1].tables["t1"]["blind_to"]
    on_the_axis = audited(tmp_path / "axis", CIRCLE)[1]  # an antenna with no pattern
    assert on_the_axis.tables["t1"]["result"] == "cannot-tell" and not on_the_axis.suspects


def test_the_live_audit_takes_up_heights_once_they_lie_close_enough(tmp_path):
    stops = grid(span(30, 5), span(20, 5), [0, 20, 40, 10, 30])
    wrong, errors = slipped(stops[:35], (0, 0, 3, 0))
    errors, live, found = np.pad(errors, [(105, 35), (0, 0)]), None, set()
    for store in record_stage(tmp_path / "data", stops, errors, **RADIO):
        store.flush()
        live = live or LiveAudit(tmp_path / "data")
        found |= set(live.step(False))
    found |= set(live.step(True))
    assert set(105 + wrong) <= found and len(found) <= len(wrong) + 4


@pytest.mark.parametrize("slip", [(0, 0, 0, 0), (2, 0, 0, 0), (0, 0, 2, 0)])
def test_a_campaign_s_last_audit_finds_slips_in_a_volume_with_sixteen_antennas(tmp_path, slip):
    stops = grid(span(25, 5), span(20, 5), span(15, 5))
    wrong, errors = slipped(stops, slip)
    found = LiveAudit(write_stage_dataset(tmp_path / "data", stops, errors, array=(4, 4), subcarriers=24))
    with_margin = range(wrong[0] - 2, wrong[-1] + 3) if any(slip) else ()
    assert set(found.step(True)) == set(with_margin)
