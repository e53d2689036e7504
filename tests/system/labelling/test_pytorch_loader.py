import numpy as np
import pytest
from exchange_data import no_pictures  # noqa: F401
from store_data import write_dataset

from csirig.labelling import open_dataset
from csirig.labelling.exchange.export import export_datasets


@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.parametrize("start", [None, "spawn"])
def test_a_pytorch_loader_with_workers(tmp_path, exported, start):
    torch = pytest.importorskip("torch")
    folder = write_dataset(tmp_path / "campaign", shards=3)
    data = open_dataset(export_datasets([folder], tmp_path / "out").folder if exported else folder)
    loader = torch.utils.data.DataLoader(data, 8, shuffle=True, num_workers=2, multiprocessing_context=start)
    csi, positions_mm = (torch.cat(parts).numpy() for parts in zip(*loader, strict=True))
    order, expected = np.lexsort(positions_mm.T), np.lexsort(data.positions_mm.T)
    np.testing.assert_array_equal(csi[order], data.csi[expected], strict=True)
