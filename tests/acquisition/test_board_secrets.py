import tomllib

from campaigns import small_campaign
from memory_lab import memory_lab

from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.rig_file import load_rig

RIG = """\
name = "lab"  # a comment that stays
[station]
carrier_hz = 2.61e9
[array]
rows = 4
columns = 4
[Twin]
powered_s = 3600
table = { Settings = { 52 = 24681357, 26 = 10 } }
[Twin.tables.t1.settings]
54 = 13572468
52 = 24681357
[[tables]]
name = "t1"
user = 0
origin_mm = [0, 1000, 400]
"""


def test_no_network_key_of_a_board_reaches_the_dataset(tmp_path):
    (tmp_path / "rig.toml").write_text(RIG)
    loaded = load_rig(tmp_path / "rig.toml")
    text = loaded.storable_text().decode()
    assert "a comment that stays" in text and tomllib.loads(text)["Twin"]["table"] == {"Settings": {"26": 10}}
    assert loaded.storable_keys()["twin"]["tables"]["t1"]["settings"] == {}
    with memory_lab(loaded) as (rig, lab):
        assert lab.tables[0].board.firmware.settings[54] == 13572468
        run_campaign(small_campaign((10, 10), motion={"settle_s": 0.1}), rig, tmp_path / "out")
    stored = b"".join(file.read_bytes() for file in (tmp_path / "out").rglob("*") if file.is_file())
    assert b"$100" in stored and b"24681357" not in stored and b"13572468" not in stored
