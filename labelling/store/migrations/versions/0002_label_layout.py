"""Journal segments and packed labels say which columns their labels have. NULL means the first release's."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for table in ("segments", "shard_labels"):
        op.add_column(table, Column("label_layout", Text))
