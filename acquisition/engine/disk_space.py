"""Room on the disk: for the whole job before it starts, and to close the dataset at any time."""

from pathlib import Path

from ...common.errors import InputError, StoreError
from ...labelling.records import Setup
from ...labelling.store.disk import free_bytes
from ..planning.estimate import sample_bytes

DISK_RESERVE_BYTES = 300_000_000  # closing a dataset writes its last shard


def require_reserve(folder: Path) -> None:
    if (room_bytes := free_bytes(folder)) < DISK_RESERVE_BYTES:
        raise StoreError(
            f"the disk is nearly full ({room_bytes / 1e6:.0f} MB free). Make room, and run this again"
        )


def require_room(out: Path, setup: Setup) -> None:
    """The station's sample type shows only in its first frame, so the larger one is allowed for."""
    samples = sum(table.planned for table in setup.tables)
    whole_bytes = samples * sample_bytes(len(setup.antenna_positions_mm), setup.frequencies_hz.shape[1])
    # A shard of int16 stands for twice its size of that allowance.
    held_bytes = 2 * sum(shard.stat().st_size for shard in out.glob("shards/*.h5"))
    needed_bytes = max(0, whole_bytes - held_bytes) + DISK_RESERVE_BYTES
    if (room_bytes := free_bytes(out)) < needed_bytes:
        raise InputError(
            f"{out}: this needs up to {needed_bytes / 1e9:.1f} GB and {room_bytes / 1e9:.1f} GB "
            "are free; make room, choose another --out, or record less"
        )
