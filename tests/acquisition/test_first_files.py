"""What `csirig init` writes for each kind of lab."""

import itertools
import tomllib
from typing import get_args

import numpy as np
import pytest
from manual_labs import LABS
from typer.testing import CliRunner

from csirig.acquisition.bringup.first_files import Lab, RadioKind, StageKind, campaign_text, rig_text
from csirig.acquisition.bringup.init import write_rig_file
from csirig.acquisition.mount import mounts
from csirig.acquisition.planning.campaign_file import CampaignFile, load_campaign
from csirig.acquisition.planning.plan import make_plan
from csirig.acquisition.rig_file import RigFile, load_rig
from csirig.cli import bringup
from csirig.common.errors import InputError
from csirig.common.settings import find_file

STAGES, RADIOS = get_args(StageKind), get_args(RadioKind)


def files_of(lab):
    rig = RigFile.model_validate(tomllib.loads(rig_text(lab, "lab", [("one", "COM3"), ("two", "COM4")])))
    return CampaignFile.model_validate(tomllib.loads(campaign_text(lab))), rig


@pytest.mark.parametrize(("stage", "radio"), list(itertools.product(STAGES, RADIOS)))
def test_any_stage_goes_with_any_radio(stage, radio, tmp_path):
    assert (get_args(bringup.Stage), get_args(bringup.Radio)) == (STAGES, RADIOS)
    for receivers in (1, 2):
        campaign, rig = files_of(Lab(stage, radio, receivers))
        assert 25 <= len(make_plan(campaign, rig)) <= 441
        assert len(rig.riders) == (4 if radio == "sdr" else 2)
        assert len(rig.array.positions_mm()) == receivers * {"array": 64, "sdr": 2}.get(radio, 1)
        write_rig_file(path := tmp_path / f"{receivers}.toml", [], Lab(stage, radio, receivers, twin=True))
        assert load_rig(path).twin and "EDIT" not in path.read_text()


@pytest.mark.parametrize("carrier_hz", [1e8, 433e6, 5.8e9, 28e9, 140e9])
@pytest.mark.parametrize("stage", STAGES)
def test_the_campaign_suits_the_wavelength(stage, carrier_hz):
    campaign, rig = files_of(Lab(stage, "vna", carrier_hz=carrier_hz, twin=True))
    labels_mm = mounts(rig)[0].label_mm(make_plan(campaign, rig).targets_mm[:, 0])
    step_mm = np.linalg.norm(labels_mm[1:] - labels_mm[0], axis=1).min()
    twentieth_mm = 2.998e11 / carrier_hz / 20
    finest_mm = np.radians(0.1) * 100 if stage == "turntable" else 0.1
    assert min(twentieth_mm / 2, 8) <= step_mm <= max(twentieth_mm, finest_mm)
    assert rig.station.carrier_hz == carrier_hz


@pytest.mark.parametrize("lab", LABS, ids=lambda lab: lab.rig)
def test_the_shipped_labs_are_what_init_writes(lab, tmp_path):
    rig = tmp_path / f"{lab.rig}.toml"
    assert CliRunner().invoke(bringup.app, [*lab.commands[0], str(rig)]).exit_code == 0
    assert rig.read_text() == find_file(lab.rig).read_text()
    written, shipped = load_campaign(tmp_path / "campaign.toml"), load_campaign(lab.campaign)
    assert written.model_dump() | {"name": lab.campaign} == shipped.model_dump()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"carrier_hz": 2.45}, "in Hz"),
        ({"carrier_hz": float("nan")}, "in Hz"),
        ({"receivers": 0}, "1 to 16"),
        ({"transmitters": 0}, "1 to 8"),
        ({"radio": "wifi", "carrier_hz": 28e9, "twin": True}, "twin.esp32"),
    ],
)
def test_a_lab_that_cannot_be_is_refused_before_anything_is_written(keys, message, tmp_path):
    with pytest.raises(InputError, match=message):
        write_rig_file(tmp_path / "rig.toml", [], Lab(**keys))
    assert not list(tmp_path.iterdir())
