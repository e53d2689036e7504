"""Exports that the first release wrote, less their cards and lists."""

from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest

from csirig.labelling import open_dataset
from csirig.labelling.curation.judgement import judge
from csirig.labelling.exchange.importing import import_dataset


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    with ZipFile(Path(__file__).with_name("first_release_exports.zip")) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("exports"))
    return folder


@pytest.mark.parametrize(
    ("name", "format"), [("kuleuven", "kuleuven"), ("dichasus", "dichasus"), ("espargos-as-hdf5", None)]
)
def test_they_import_whole(exports, tmp_path, name, format):
    import_dataset(exports / name, tmp_path / "in", format)
    with open_dataset(tmp_path / "in") as data:
        assert np.array_equal(data.csi[:], (np.arange(60).reshape(6, 2, 5) + 1) * (1 + 2j) / 256)
        assert data.positions_mm.tolist() == [[0, 5 * n, 400] for n in range(6)]
        assert np.isnan(data.orientations).all() and not data.evidence.any()


def test_an_earlier_espargos_import_is_called_wrong_wherever_it_went(exports, tmp_path):
    import_dataset(exports / "espargos-as-hdf5", tmp_path / "in")
    for folder in (exports / "espargos-as-hdf5", tmp_path / "in"):
        judgement = judge(folder)
        assert "halves of its band exchanged" in " ".join([*judgement.problems, *judgement.warnings])
