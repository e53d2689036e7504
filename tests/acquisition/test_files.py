import numpy as np
import pytest

from csirig.acquisition.planning.campaign_file import load_campaign
from csirig.acquisition.rig_file import load_rig
from csirig.common.errors import InputError
from csirig.labelling.geometry import Placement

RIG = """
name = "lab"
[station]
carrier_hz = 2.61e9
[[tables]]
name = "t1"
port = "/dev/ttyUSB0"
user = 0
origin_mm = [0, 1000, 400]
"""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RIG.replace("carrier_hz", "carier_hz"), "station: unknown key 'carier_hz'.*'carrier_hz'"),
        (RIG.replace("2.61e9", '"2.61 GHz"'), "station.carrier_hz: write a plain number"),
        (RIG.replace("2.61e9", "2.61"), "station.carrier_hz: should be greater"),
        (RIG.replace("user = 0", ""), r"tables\[0\].user: missing"),
        (RIG + "travel_mm = [1.25, 1.25]", r"tables\[0\].travel_mm"),
        (RIG + RIG[RIG.index("[[") :].replace("t1", "t2"), r"tables\[1\].user: 0 is used twice"),
        (RIG + 32 * RIG[RIG.index("[[") :], "tables: has 33 entries; the limit is 32$"),
        (RIG + 51 * "[[tables.keep_out]]\narea_mm = [[5, 5], [6, 6]]\n", "has 51 entries; the limit is 50$"),
        (RIG + "homing = switches", "not valid TOML.*line 10"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_wrong_rig_file_names_file_and_key(tmp_path, text, message):
    (tmp_path / "rig.toml").write_text(text)
    with pytest.raises(InputError, match=f"rig.toml: .*{message}"):
        load_rig(tmp_path / "rig.toml")


def test_letter_case_and_windows_line_ends_change_nothing(tmp_path):
    (tmp_path / "c.toml").write_bytes(b'\xef\xbb\xbfName = "a"\r\n[Grid]\r\nORDER = "Serpentine"\r\n')
    assert load_campaign(tmp_path / "c.toml").grid.order == "serpentine"


def test_an_unknown_name_lists_the_shipped_files():
    with pytest.raises(InputError, match="paper-ura"):
        load_rig("papre")


def test_a_table_is_mirrored_then_turned_then_moved():
    placement = Placement(origin_mm=(100, 200, 400), rotation_deg=90, mirrored=True)
    np.testing.assert_allclose(placement.to_room(np.array([10, 1])), [101, 210, 400])


def test_the_shipped_array_is_the_real_one(reference_data):
    for rig, scene in (("paper-ura", "URA"), ("paper-ula", "ULA"), ("paper-distributed", "DIS")):
        real_mm = np.load(reference_data / f"data/kuleuven-grid/{scene}_lab_LoS/antenna_positions.npy")
        np.testing.assert_allclose(load_rig(rig).array.positions_mm(), real_mm, atol=1)
