"""The mean of several captures at a stop, which a campaign keeps beside the sample for the audit."""

import numpy as np

from ...common.arrays import Array
from ..dsp.features import Features
from ..store.metadata import Metadata
from ..store.writer import Store

SEES_LITTLE_FACT = "sees_little"  # the tables whose radio has few antennas or no echoes


def keep_means(store: Store, table: int, sample_ids: Array, captures: Array, means: Features) -> None:
    """Of consecutive samples of one table."""
    arrays = {"sample_id": sample_ids, "captures": captures, "shapes": means.shapes()}
    store.put_arrays(f"means/{table}/{sample_ids[0]}", arrays)


def with_means(metadata: Metadata, table: int, sample_ids: Array, own: Features) -> tuple[Features, Array]:
    """Their `own` features with each mean in place of its sample, and the number of captures in each."""
    names = metadata.query("SELECT name FROM arrays WHERE name LIKE ?", f"means/{table}/%")
    firsts = np.sort([int(name.rpartition("/")[2]) for (name,) in names]).astype(int)
    holders = np.unique(np.searchsorted(firsts, sample_ids, "right") - 1)
    shapes, captures = own.shapes(), np.ones(len(own))
    for first in firsts[holders[holders >= 0]].tolist():
        if kept := metadata.arrays(f"means/{table}/{first}"):
            _, rows, found = np.intersect1d(sample_ids, kept["sample_id"], return_indices=True)
            if len(rows):  # samples that a station missed have no means, and fewer antennas
                shapes[rows], captures[rows] = kept["shapes"][found], kept["captures"][found]
    return Features.of(shapes, own.noise), captures
