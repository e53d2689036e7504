import tomllib
from types import SimpleNamespace
from unittest import mock

import pytest
from campaigns import small_campaign
from memory_lab import memory_lab

from csirig.acquisition.campaign.loop import run_campaign
from csirig.acquisition.engine.provenance import record_provenance
from csirig.acquisition.rig_file import load_rig

TWIN_RIG = """\
name = "lab"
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
PLAIN_RIG = """\
name = "lab #token"  # a comment that stays
[station]
carrier_hz = 2.61e9
[[tables]]
name = "t1"
user = 0
origin_mm = [0, 1000, 400]
port = "/dev/ttyUSB0"
"""
SECRET_RIG = """\
name = "lab"  # a comment that stays
[station]
carrier_hz = 2.61e9
Endpoint = "https://me:SECRET@radio.example/csi?access=SECRET"
# password = "SECRET"
[station.Options]
gain_db = 20
agc = true
login = "SECRET"
pin = 24681357
accounts = [{ word = "SECRET" }]
sync = { slots = [1, 2], word = 'SECRET' }
[[tables]]
name = "t1"
user = 0
origin_mm = [0, 1000, 400]
port = "ws://me:SECRET@stage.example:81"  # was ws://me:SECRET@old.example
options = { speed = 2.5, word = "SECRET" }
"""


def stored_of(tmp_path, text):
    (tmp_path / "rig.toml").write_bytes(text.encode())
    store, radio = mock.Mock(), SimpleNamespace(capture_ns=0, time_uncertainty_ns=0, settings={})
    hardware = SimpleNamespace(radio=radio, tables=SimpleNamespace(facts={}))
    record_provenance(store, load_rig(tmp_path / "rig.toml"), hardware, {}, {})
    return store.add_provenance.call_args.args[0]["rig"], store.attach.call_args.args[1]


@pytest.mark.parametrize(
    "text", [PLAIN_RIG, "\ufeff" + PLAIN_RIG.replace("\n", "\r\n")], ids=["unix", "windows"]
)
def test_a_rig_file_with_no_secret_is_kept_byte_for_byte(tmp_path, text):
    assert stored_of(tmp_path, text)[1] == text.encode()


def test_logins_and_a_driver_s_text_options_are_withheld(tmp_path):
    keys, text = stored_of(tmp_path, SECRET_RIG)
    assert not any(secret in f"{keys} {text}" for secret in ("SECRET", "24681357"))
    assert b"a comment that stays" in text
    for options in keys["station"]["options"], tomllib.loads(text.decode())["station"]["Options"]:
        assert (options["gain_db"], options["agc"], options["sync"]["slots"]) == (20, True, [1, 2])
    assert keys["tables"][0]["port"] == "ws://stage.example:81"


def test_no_network_key_of_a_board_reaches_the_dataset(tmp_path):
    keys, text = stored_of(tmp_path, TWIN_RIG)
    assert tomllib.loads(text.decode())["Twin"]["table"] == {"Settings": {"26": 10}}
    assert keys["twin"]["tables"]["t1"]["settings"] == {}
    with memory_lab(load_rig(tmp_path / "rig.toml")) as (rig, lab):
        assert lab.tables[0].board.firmware.settings[54] == 13572468
        run_campaign(small_campaign((10, 10)), rig, tmp_path / "out", time_left_s=lambda: 0)
    stored = b"".join(file.read_bytes() for file in (tmp_path / "out").rglob("*") if file.is_file())
    assert b"$100" in stored and b"24681357" not in stored and b"13572468" not in stored
