import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from twin_data import CARRIER_HZ, antenna_positions_mm, frequencies_hz

from csirig.common.errors import InputError
from csirig.models.core.card import VERSION, Saved
from csirig.models.core.compatibility import Move, check_model_fits
from csirig.models.core.model_file import read_model, write_model
from csirig.models.core.options import Options
from csirig.models.model import load_model
from csirig.models.training.train import describe_rig

URA_MM = antenna_positions_mm("ura")


@pytest.fixture(scope="module")
def model(lab, tmp_path_factory):
    """With made-up weights, so that these tests need no TensorFlow."""
    path = tmp_path_factory.mktemp("model") / "lab.model"
    write_model(path, Saved(describe_rig(lab, Options()), {"weights/0": np.arange(2000.0)}))
    return load_model(path)


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_damage_is_refused_or_changes_nothing(model, share, cut):
    content = bytearray(model.path.read_bytes())
    place = int(share * len(content))
    content[place] ^= 0x10
    (path := model.path.with_name("damaged.model")).write_bytes(content[:place] if cut else content)
    try:
        saved = read_model(path)
    except InputError as error:
        assert "damaged.model: damaged" in str(error)
    else:
        assert saved.card == model.card
        assert all(np.array_equal(saved.arrays[name], values) for name, values in model.saved.arrays.items())


def test_objects_and_other_files_are_no_models(model, tmp_path):
    write_model(tmp_path / "objects", Saved(model.card, {"weights/0": np.array([{}])}))
    np.savez(tmp_path / "arrays.npz", x=[1])
    write_model(
        tmp_path / "newer", Saved(model.card.model_copy(update={"version": VERSION + 1}), model.saved.arrays)
    )
    expected = {
        "objects": "not a model",
        "arrays.npz": "not a model",
        "newer": "newer csirig",
        "x": "no such",
    }
    for name, words in expected.items():
        with pytest.raises(InputError, match=words):
            read_model(tmp_path / name)


@pytest.mark.parametrize(
    ("antennas_mm", "band_hz", "carrier_hz", "words"),
    [
        (URA_MM[:16], frequencies_hz(), CARRIER_HZ, "64 antennas x 100 subcarriers, not 16 x 100"),
        (antenna_positions_mm("ula"), frequencies_hz(), CARRIER_HZ, "another layout"),
        (np.add(URA_MM, [500, 0, 0]), frequencies_hz(), CARRIER_HZ, r"another place \(500 mm"),
        (URA_MM, frequencies_hz() + 890e6, 3.5e9, "2.61 GHz, not 3.5 GHz"),
        (URA_MM, (frequencies_hz() + CARRIER_HZ) / 2, CARRIER_HZ, "subcarriers from 2590.20"),
    ],
)
def test_another_array_or_band_is_refused(model, antennas_mm, band_hz, carrier_hz, words):
    with pytest.raises(InputError, match=words):
        check_model_fits(model.path, antennas_mm, band_hz, carrier_hz)


def test_a_new_survey_and_interleaved_users_fit(model):
    check_model_fits(model.path, URA_MM + 4, frequencies_hz() + np.c_[0:4e5:1e5], CARRIER_HZ)


def test_the_recorder_checks_a_model_without_tensorflow(model):
    code = (
        "import sys, pathlib; from csirig.models.core import compatibility;"
        "from csirig.models.evaluation import figures; from csirig.models.training import live_validation;"
        f"compatibility.read_model(pathlib.Path({str(model.path)!r})); sys.exit('tensorflow' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@given(st.floats(-3, 3), st.floats(-1e4, 1e4))
def test_the_move_of_an_array_is_found(angle, shift_mm):
    moved_mm = Move(np.exp(1j * angle), shift_mm * (1 - 2j))(URA_MM)
    assert np.allclose(Move.between(URA_MM, moved_mm)(URA_MM), moved_mm)


def test_antennas_are_used_in_rising_order(lab):
    assert describe_rig(lab, Options(antennas="9, 0 - 6:3,")).antennas == [0, 3, 6, 9]


@pytest.mark.parametrize("text", ["", "3-1", "0-64", "a", "-1"])
def test_a_wrong_list_names_its_option(lab, text):
    with pytest.raises(InputError, match=r"^--antennas: "):
        describe_rig(lab, Options(antennas=text))
