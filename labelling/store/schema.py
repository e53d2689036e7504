"""The tables of metadata.sqlite. A change here needs a migration, and may only add.

The columns of a label are the exception: `database.add_label_columns` adds those.
"""

from typing import Any

from sqlalchemy import Boolean, Column, Float, Index, Integer, LargeBinary, MetaData, Table, Text, text

from ..records import State
from .layout import SQL_COLUMNS, SQL_LABELS

SCHEMA = MetaData()


def _table(name: str, key: str, /, **columns: Any) -> Table:
    made: list[Column[Any]] = [
        Column(column, kind, primary_key=column == key) for column, kind in columns.items()
    ]
    return Table(name, SCHEMA, *made)


dataset = _table(
    "dataset",
    "uid",
    uid=Text,
    created_ns=Integer,
    unused_id=Integer,  # no sample_id from here on has ever been given out
    is_mirror=Boolean,
    setup=Text,
)
samples = _table(
    "samples",
    "sample_id",
    **{name: Float if SQL_LABELS[name].kind == "f" else Integer for name in SQL_COLUMNS},
    state=Integer,
    reason=Text,
    side_channels=Text,
    shard=Integer,  # NULL while the sample is in the journal
)
Index("samples_by_state", samples.c.state)
Index(
    "one_live_sample",
    samples.c.scenario,
    samples.c.point,
    samples.c.table_index,
    unique=True,
    sqlite_where=text(f"state != {State.REJECTED:d}"),
)
segments = _table(
    "segments", "first_id", first_id=Integer, samples=Integer, dtype=Text, scale=Float, label_layout=Text
)
shards = _table(
    "shards",
    "id",
    id=Integer,
    name=Text,
    kind=Text,  # "confirmed", "rejected" or "lost"
    generation=Integer,
    last_id=Integer,
    samples=Integer,
    dtype=Text,
    scale=Float,
    csi_offset=Integer,
    size_bytes=Integer,
    sha256=Text,
)
# The same labels as in `samples`, packed: a reader gets them twenty times as fast.
shard_labels = _table("shard_labels", "shard", shard=Integer, labels=LargeBinary, label_layout=Text)
epochs = _table(
    "epochs", "epoch", epoch=Integer, time_ns=Integer, reason=Text, details=Text, corrections=LargeBinary
)
events = _table(
    "events", "id", id=Integer, time_ns=Integer, kind=Text, message=Text, table_ref=Text, details=Text
)
reference_visits = _table(
    "reference_visits",
    "id",
    id=Integer,
    time_ns=Integer,
    epoch=Integer,
    table_index=Integer,
    point=Integer,
    displacement_x_mm=Float,
    displacement_y_mm=Float,
    sigma_mm=Float,
    mismatch=Float,
    verdict=Text,
    displacement_z_mm=Float,
    displacement_deg=Float,
)
predictions = _table("predictions", "id", id=Integer, time_ns=Integer, packed=LargeBinary)
provenance = _table("provenance", "id", id=Integer, time_ns=Integer, content=Text)
facts = _table("facts", "name", name=Text, content=Text)
arrays = _table("arrays", "name", name=Text, npz=LargeBinary)
attachments = _table("attachments", "name", name=Text, content=LargeBinary)
