"""What a station says of its clocks and its phase reaches the controller."""

import numpy as np
import pytest
import scipy.io

from csirig.common.errors import DeviceError, InputError
from csirig.rig.bridges.csi_files import FileLayout, read_capture
from csirig.rig.bridges.function import FunctionSource
from csirig.rig.bridges.options import BridgeOptions
from csirig.rig.radio import StationFacts, StationLink
from csirig.rig.station.client import ZmqStation
from csirig.rig.station.protocol import ProtocolError, read_facts
from csirig.rig.station.server import StationServer

DESCRIPTION = {"protocol": 1, "users": 1, "antennas": 4, "frequencies_hz": [2.4e9, 2.5e9]}
EACH = ((0,), (1,), (2,), (3,))


def test_groups_and_amplitudes_reach_the_controller():
    facts = StationFacts(1, 4, np.array([[2.4e9, 2.5e9]]), clock_groups=((0, 2), (1, 3)), has_phase=False)
    source = FunctionSource(lambda: np.full((4, 2), 3.0), facts)
    with StationServer(source, "tcp://127.0.0.1:*").in_background() as server:
        station = ZmqStation(StationLink(endpoint=server.endpoint, carrier_hz=2.45e9))
        heard = station.connect()
        csi = station.capture(0).csi()
        station.close()
    assert (heard.clock_groups, heard.has_phase) == (((0, 2), (1, 3)), False)
    assert (csi == 3).all()


def test_real_values_need_the_word_that_there_is_no_phase():
    source = FunctionSource(lambda: np.ones((4, 2)), read_facts(DESCRIPTION))
    with pytest.raises(DeviceError, match="has_phase=False"):
        source.capture({})


@pytest.mark.parametrize(
    ("given", "groups"),
    [
        (None, ()),
        ([], ()),
        ("each", EACH),
        ([[0.0, 1.0], [2.0, 3.0]], ((0, 1), (2, 3))),
        ([[0, 1, 2], 3], ((0, 1, 2), (3,))),  # MATLAB's list of one number
    ],
)
def test_groups_as_stations_write_them(given, groups):
    facts = read_facts(DESCRIPTION | {"clock_groups": given})
    assert (facts.clock_groups, facts.has_phase) == (groups, True)


@pytest.mark.parametrize(
    "given", [[0, 1, 2, 3], [[1, 2], [3, 4]], [[0, 1], [1, 2, 3]], [[0, 1]], [[0, 1, 2, 3], []], "all", 2]
)
def test_groups_that_are_wrong_or_ambiguous_are_refused(given):
    with pytest.raises(ProtocolError, match="clock_groups"):
        read_facts(DESCRIPTION | {"clock_groups": given})


@pytest.mark.parametrize("text", ["0-1/2-3", "0-1;2-3", "0,1; 2, 3;", "[[0, 1], [2, 3]]"])
def test_groups_as_typed_after_a_bridge(text):
    assert BridgeOptions(clock_groups=text).radio_facts(4)["clock_groups"] == ((0, 1), (2, 3))


@pytest.mark.parametrize("text", ["1-2;3-4", "0-99999999999", "0-1", "two", "0-;2-3"])
def test_mistyped_groups_name_the_option(text):
    with pytest.raises(InputError, match="--clock-groups"):
        BridgeOptions(clock_groups=text).radio_facts(4)


@pytest.mark.parametrize("suffix", [".npy", ".mat", ".bin"])
def test_a_testbed_without_phase_may_save_amplitudes(tmp_path, suffix):
    amplitudes, path = np.arange(8, dtype="<f4").reshape(4, 2), tmp_path / f"capture{suffix}"
    save = {".npy": np.save, ".mat": lambda to, array: scipy.io.savemat(to, {"a": array})}
    save.get(suffix, lambda to, array: array.tofile(to))(path, amplitudes)
    layout = FileLayout(users=1, antennas=4, subcarriers=2, has_phase=False)
    raw = read_capture(path.read_bytes(), suffix, layout)
    assert (raw[0, ..., 0] == amplitudes).all() and not raw[..., 1].any()
