"""The shipped flowgraphs, in the real GNU Radio."""

import re
import shutil

import numpy as np
import pytest
from station_helpers import (
    SYSTEM_PYTHON,
    bridge,
    capture_now,
    connected,
    excess_over_bound_db,
    gnu_radio_rehearsal,
    succeeds,
)

from csirig.rig.bridges.iq import PilotOptions, write_pilots
from csirig.rig.bridges.pilots import Pilot


def test_gnu_radio_may_push_without_tags(tmp_path):
    with (
        gnu_radio_rehearsal(tmp_path, "push") as options,
        bridge("iq", *options, "--timeout-s", 60) as endpoint,
        connected(endpoint, timeout_s=70) as station,
    ):
        estimates = np.array([capture_now(station).csi() for _ in range(3)])
    assert abs(excess_over_bound_db(estimates, np.load(tmp_path / "taps.npy"), Pilot(4, 100), 0.01)) < 1


@pytest.mark.skipif(not shutil.which("grcc"), reason="needs GNU Radio Companion")
def test_the_flowgraphs_compile(tmp_path):
    graphs = [path for path in write_pilots(tmp_path, PilotOptions()) if path.suffix == ".grc"]
    assert len(graphs) == 2 and succeeds(SYSTEM_PYTHON, shutil.which("grcc"), "-o", tmp_path, *graphs)
    programs = [graph.with_suffix(".py").read_text() for graph in graphs]
    assert all('",".join((radio_addresses, ' in program for program in programs)
    radios = [re.search(r"addr0=([\d.]+),addr1=([\d.]+)", program).groups() for program in programs]
    assert len({*radios[0], *radios[1]}) == 4
