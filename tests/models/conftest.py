import pytest
from twin_data import write_twin_dataset

from csirig.labelling import open_dataset
from csirig.models.core.options import Options
from csirig.models.model import load_model
from csirig.models.training.train import train_to_file


@pytest.fixture(scope="session")
def small_room(tmp_path_factory):
    """Makes 625 samples of one table, 10 mm apart."""

    def make(name, **options):
        options = {"step_mm": 10, "area_mm": ((0, 0), (240, 240)), "tables": 1, **options}
        return open_dataset(write_twin_dataset(tmp_path_factory.mktemp("room") / name, **options))

    return make


@pytest.fixture(scope="session")
def lab(small_room):
    return small_room("lab", synchronised=False)


@pytest.fixture(scope="session")
def boardroom(small_room):
    return small_room("boardroom", room="boardroom", boot=1)


@pytest.fixture(scope="session")
def model(lab, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "lab.model"
    train_to_file([lab], path, Options(brief=True))
    return load_model(path)
