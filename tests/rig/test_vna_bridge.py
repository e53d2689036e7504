import socketserver
import threading
from contextlib import closing, contextmanager

import pytest
from station_helpers import EXAMPLES

from csirig.common.errors import DeviceError, InputError
from csirig.rig.bridges.options import from_options
from csirig.rig.bridges.vna import VnaOptions, VnaSource

pytest.importorskip("pyvisa_sim")
SIMULATED = f"{EXAMPLES / 'simulated_vna.yaml'}@sim"


def test_what_the_analyser_was_set_to_is_read_back():
    with closing(
        VnaSource(VnaOptions(resource="TCPIP::vna::INSTR", visa_library=SIMULATED, power_dbm=-7))
    ) as vna:
        facts = vna.describe()
    assert facts.settings["power_dbm"] == -7 and facts.frequencies_hz[0, -1] == 2625e6


def test_a_command_that_the_analyser_refuses_is_named():
    with pytest.raises(DeviceError, match=r"CALC1:PAR1:DEF S21: it reports -113.*--dialect"):
        VnaSource(VnaOptions(resource="TCPIP::vna::INSTR", visa_library=SIMULATED, dialect="ENA"))


@contextmanager
def analyser_with_test_set(**options):
    """Its trace holds the path and the count of the last sweep, as a real one holds until told to sweep."""
    state = {"path": "0", "sweeps": 0, "trace": "", "mute": False, "frequencies": "1e9,2e9"}

    class Analyser(socketserver.StreamRequestHandler):
        def handle(self):
            for line in map(bytes.decode, self.rfile):
                if line.startswith("PATH"):
                    state["path"] = line.split()[1]
                if line.startswith("SENS1:SWE:MODE SING"):
                    state["sweeps"] += 1
                    state["trace"] = "{path},{sweeps},0,0".format(**state)
                answers = {"ERR?": "0,None", "OPC?": "1", "X?": state["frequencies"], "SDATA": state["trace"]}
                if "?" in line and not state["mute"]:
                    answer = next((text for key, text in answers.items() if key in line), "2")
                    self.wfile.write(answer.encode() + b"\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Analyser) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        resource = f"TCPIP::127.0.0.1::{server.server_address[1]}::SOCKET"
        given = {"resource": resource, "switch": resource, "visa_library": "@py", "switch_settle_s": 0}
        try:
            with closing(VnaSource(VnaOptions(**given, **options))) as source:
                yield source, state
        finally:
            server.shutdown()


def test_each_path_gets_a_new_sweep_and_a_hang_is_survived():
    with analyser_with_test_set(users=2, antennas=2, select="PATH {user}{antenna}", timeout_s=1) as (
        vna,
        state,
    ):
        swept, first = state["sweeps"], vna.capture({})
        assert first.raw[:, :, 0, 0].tolist() == [[11, 12], [21, 22]]
        assert (first.raw[:, :, 0, 1].ravel() - swept).tolist() == [1, 2, 3, 4]
        state["mute"] = True
        with pytest.raises(DeviceError, match="Timeout"):
            vna.capture({})
        state["mute"] = False
        assert vna.capture({}).radio_restarts != first.radio_restarts
        state["frequencies"] = "1e9,3e9"
        with pytest.raises(DeviceError, match="changed the sweep"):
            vna.capture({})


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"antennas": 2}, "need --switch"),
        ({"users": 2, "switch": "a"}, "differ for each path"),
        ({"select": "{port}"}, "may hold only"),
    ],
)
def test_paths_that_cannot_be_selected_are_refused(mistake, cause):
    with pytest.raises(InputError, match=cause):
        from_options(VnaOptions, {"resource": "a"} | mistake)
