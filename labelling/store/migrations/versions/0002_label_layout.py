"""Journal segments and packed labels say which columns their labels have. NULL means the first release's.

Reference visits gain z and the angle.
"""

from alembic import op
from sqlalchemy import Column, Float, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for table in ("segments", "shard_labels"):
        op.add_column(table, Column("label_layout", Text))
    for name in ("displacement_z_mm", "displacement_deg"):
        op.add_column("reference_visits", Column(name, Float))
