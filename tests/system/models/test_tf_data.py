import numpy as np
from store_data import write_dataset

from csirig.labelling import open_dataset
from csirig.models.tf_data import to_tf_dataset


def test_each_pass_is_shuffled_anew_and_keeps_labels_with_their_csi(tmp_path):
    data = open_dataset(write_dataset(tmp_path))
    pipeline = to_tf_dataset(data, 16, shuffle=True, seed=0)
    assert len(pipeline) == 3
    passes = [list(map(np.concatenate, zip(*pipeline.as_numpy_iterator(), strict=True))) for _ in range(2)]
    assert not np.array_equal(passes[0][1], passes[1][1])
    for csi, positions_mm in passes:
        assert np.array_equal(csi[np.lexsort(positions_mm.T)], data.csi[np.lexsort(data.positions_mm.T)])


def test_pairs_have_static_shapes(tmp_path):
    data = open_dataset(write_dataset(tmp_path))
    pipeline = to_tf_dataset(data, 16, drop_last=True, as_pairs=True)
    assert [spec.shape for spec in pipeline.element_spec] == [(16, 3, 5, 2), (16, 3)]
    assert np.array_equal(next(pipeline.as_numpy_iterator())[0][..., 1], data.csi[:16].imag)
