"""Run with pytest, after installing this package. With real hardware, the stage moves."""

from pathlib import Path

import pytest
from csirig_example import vendor

from csirig.acquisition.rig_file import load_rig
from csirig.rig.conformance import station_problems, table_problems

RIG = load_rig(Path(__file__).with_name("rig.toml"))


@pytest.mark.parametrize("homing", ["switches", "manual"])
@pytest.mark.parametrize(
    ("travel_mm", "travel_deg"), [((100,), None), ((100, 100), None), ((100, 100, 50), 360), ((), 360)]
)
def test_the_stage(homing, travel_mm, travel_deg):
    link = RIG.tables[0].model_copy(
        update={"homing": homing, "travel_mm": travel_mm, "travel_deg": travel_deg}
    )

    def true_mm():
        counted = vendor.open_controller(link.port).read(link.axes)
        return tuple(counts / vendor.COUNTS_PER_MM for counts in counted)

    assert table_problems(link, true_mm) == []


def test_the_radio():
    assert station_problems(RIG.station) == []
