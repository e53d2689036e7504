"""`[[stations]]` in a rig file."""

import pytest
from campaigns import small_campaign

from csirig.acquisition.engine.provenance import _file_without_secrets
from csirig.acquisition.planning.fly_speed import refuse_unless_able
from csirig.acquisition.queue.job_files import copy_job_files
from csirig.acquisition.rig_file import load_rig
from csirig.common.errors import InputError

RIG = """
name = "two"
tables = [{ name = "t1", user = 0, port = "/dev/ttyUSB0", origin_mm = [0, 1000, 400] }]

[[stations]]
name = "north"
endpoint = "tcp://127.0.0.1:5555"
carrier_hz = 2.4e9
array = { kind = "ula", columns = 2, spacing_mm = 60, centre_mm = [0, 0, 1000] }

[[stations]]
name = "south"
endpoint = "tcp://127.0.0.1:5556"
carrier_hz = 2.40e9
array = { kind = "custom", positions = "south.csv" }
options = { password = "sesame" }
"""


def written(folder, text=RIG):
    (folder / "south.csv").write_text("x_mm,y_mm,z_mm\n5,3000,900\n")
    (folder / "rig.toml").write_text(text)
    return folder / "rig.toml"


def test_antennas_are_numbered_station_by_station_also_in_a_queued_copy(tmp_path):
    (tmp_path / "job").mkdir()
    copy_job_files(tmp_path / "job", small_campaign(), load_rig(written(tmp_path)))
    (tmp_path / "south.csv").unlink()
    rig = load_rig(tmp_path / "job/rig.toml")
    assert rig.array.positions_mm().tolist() == [[-30, 0, 1000], [30, 0, 1000], [5, 3000, 900]]
    assert [each.station.endpoint[-4:] for each in rig.each_station] == ["5555", "5556"]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"south"', '"north"', r"stations\[1\].name: 'north' is used twice"),
        ("5556", "5555", r"stations\[1\].endpoint: is used twice"),
        ("2.40e9", "5.8e9", "share one band"),
        ('name = "two"', 'name = "two"\narray = {}', r"or \[array\]; one rig cannot have both"),
        ('array = { kind = "custom", positions = "south.csv" }', "", r"stations\[1\].array: missing"),
        ("user = 0", 'user = 0, carries = "station", user_at_mm = [0, 0, 0]', "carries one"),
    ],
)
def test_a_wrong_one_is_refused(tmp_path, old, new, said):
    with pytest.raises(InputError, match=said):
        load_rig(written(tmp_path, RIG.replace(old, new)))


def test_flying_is_refused(tmp_path):
    with pytest.raises(InputError, match="several stations do not capture at one moment"):
        refuse_unless_able(small_campaign(motion={"mode": "fly"}), load_rig(written(tmp_path)), None)


def test_a_dataset_keeps_no_secret_of_any_station(tmp_path):
    assert b"sesame" not in _file_without_secrets(written(tmp_path))
