"""Creating, upgrading and connecting to metadata.sqlite for writing."""

import sqlite3
import uuid
from pathlib import Path

from numpy.typing import ArrayLike
from sqlalchemy import (
    ColumnElement,
    Connection,
    Engine,
    Integer,
    NullPool,
    column,
    create_engine,
    event,
    func,
    insert,
    select,
)

from ...common import clock
from ...common.errors import StoreError
from ...common.files import publish
from ..records import Setup
from . import layout, schema
from .connection import BUSY_TIMEOUT_S, reading
from .metadata import id_list, sample_columns

MIGRATIONS = Path(__file__).with_name("migrations")


def writing_engine(path: Path) -> Engine:
    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(path, timeout=BUSY_TIMEOUT_S, isolation_level=None)
        connection.execute("PRAGMA journal_mode = WAL")  # so that readers never block the writer
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA fullfsync = ON")  # macOS
        return connection

    def begin(connection: Connection) -> None:  # sqlite3 itself would leave a migration's DDL outside
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    engine = create_engine("sqlite://", creator=connect, poolclass=NullPool)
    event.listen(engine, "begin", begin)
    return engine


def create(folder: Path, setup: Setup) -> None:
    """A new database is born at the newest revision, and appears whole."""
    draft = folder / f".{layout.DATABASE}.draft"
    for leftover in folder.glob(f"{draft.name}*"):
        leftover.unlink()
    with writing_engine(draft).begin() as connection:
        connection.exec_driver_sql(f"PRAGMA application_id = {layout.APPLICATION_ID}")
        schema.SCHEMA.create_all(connection, checkfirst=False)
        connection.exec_driver_sql("CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY)")
        connection.exec_driver_sql("INSERT INTO alembic_version VALUES (?)", layout.REVISIONS[-1:])
        connection.execute(
            insert(schema.dataset).values(
                uid=str(uuid.uuid4()),
                created_ns=clock.time_ns(),
                unused_id=0,
                is_mirror=False,
                setup=layout.to_json(setup),
            )
        )
    if draft.with_name(f"{draft.name}-wal").exists():  # closing could not fold the log into the file
        raise OSError("the new database could not be completed")
    publish(draft, folder / layout.DATABASE)


def start_over(folder: Path, setup: Setup) -> None:
    """Gives a dataset with no samples another set-up. What its runs noted was about the old one."""
    with writing_engine(folder / layout.DATABASE).begin() as connection:
        for table in schema.SCHEMA.sorted_tables:
            if table is not schema.dataset:
                connection.execute(table.delete())
        connection.execute(schema.dataset.update().values(setup=layout.to_json(setup)))


def upgrade(folder: Path) -> None:
    """Runs every migration that is due, in one transaction."""
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with writing_engine(folder / layout.DATABASE).begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "head")


def add_label_columns(folder: Path) -> None:
    """Gives the samples table every column of LABELS. Stored rows read as the fill, and are not rewritten."""
    with reading(folder) as connection:
        present = sample_columns(connection)
    if unknown := [name for name in present if name not in schema.samples.c]:  # sealing would drop them
        raise StoreError(
            f"{folder}: written by a newer csirig (labels have `{unknown[0]}`). Upgrade csirig to change it."
        )
    if absent := [each for each in schema.samples.c if each.name not in present]:
        with writing_engine(folder / layout.DATABASE).begin() as connection:
            for each in absent:
                fill = layout.sql_fill(each.name)
                connection.exec_driver_sql(f"ALTER TABLE samples ADD {each.name} {each.type} DEFAULT {fill}")


def among(ids: ArrayLike) -> ColumnElement[bool]:
    """The condition that a sample is one of any number of `ids`."""
    return schema.samples.c.sample_id.in_(
        select(column("value", Integer)).select_from(func.json_each(id_list(ids)))
    )
