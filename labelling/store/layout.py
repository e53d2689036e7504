"""The names and versions in a dataset's folder, and how its values are written as JSON."""

import dataclasses
import json
import math
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any, cast

import numpy as np

from ..columns import CARRIAGE_COLUMNS, COLUMNS, FIRST_RELEASE, STATION_COLUMNS, Column
from ..radio_traits import StationSetup
from ..records import LABELS, Scenario, Setup, TableSetup, label_type

DATABASE = "metadata.sqlite"
LOCK = ".lock"
REPORT = "report.html"
JOURNAL = "journal"
SHARDS = "shards"
REJECTED = "rejected"
CHECKSUMS = "SHA256SUMS"  # of an export
MANIFEST = "dataset.json"  # of an export

APPLICATION_ID = int.from_bytes(b"CSIR")
REVISIONS = ("0001", "0002")  # Alembic's, oldest first
SHARD_VERSION = 1
MANIFEST_VERSION = 1

# Stored with each journal segment and each shard's packed labels, so that LABELS can grow.
LABEL_LAYOUT = json.dumps(LABELS.descr)
_RENAMED = {"table": "table_index", "user": "user_index"}  # both are words of SQL


@cache
def stored_label_type(label_layout: str | None) -> np.dtype[Any]:
    """The dtype that a LABEL_LAYOUT describes. The first release stored none."""
    if label_layout is None:
        return label_type(FIRST_RELEASE)
    return np.dtype([tuple(field) for field in json.loads(label_layout)])


def context_columns(setup: Setup) -> dict[Column, int]:
    """Those that this dataset stores beside each label, with their lengths."""
    axes = {axis for table in setup.tables for axis in table.axes}
    columns = {column: len(setup.tables) for axis, column in CARRIAGE_COLUMNS.items() if axis in axes}
    return columns | dict.fromkeys(STATION_COLUMNS if setup.stations else (), len(setup.stations))


def _sql_names(column: Column) -> list[str]:
    """A vector takes one SQL column for each part: `position_x_mm`, `orientation_w`."""
    stem = column.name.removesuffix(f"_{column.units}")
    names = [f"{stem}_{part}{column.name.removeprefix(stem)}" for part in column.parts]
    return names or [_RENAMED.get(column.name, column.name)]


SQL_COLUMNS = {name: column for column in COLUMNS for name in _sql_names(column)}
# The same bytes as LABELS, with one field for each column of the samples table.
SQL_LABELS = np.dtype([(name, column.dtype) for name, column in SQL_COLUMNS.items()])


def sql_fill(name: str) -> str:
    fill = SQL_COLUMNS[name].fill
    return "NULL" if math.isnan(fill) else repr(fill)


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return vars(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def to_json(value: Any) -> str:
    return json.dumps(value, default=_plain)


def _points(listed: list[list[float]]) -> tuple[tuple[float, float], ...]:
    return tuple((x, y) for x, y in listed)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, cast(list[Any], value))) if isinstance(value, list) else value


def _known(kind: type[Any], given: dict[str, Any]) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(kind) if field.name in given]
    return {name: _as_tuples(given[name]) for name in names}


def setup_from_json(text: str) -> Setup:
    """Keys that an earlier release did not write take their defaults; those of a later one are left out."""
    given = json.loads(text)
    given["frequencies_hz"] = np.array(given["frequencies_hz"], float)
    given["antenna_positions_mm"] = np.array(given["antenna_positions_mm"], float)
    given["tables"] = tuple(
        TableSetup(**_known(TableSetup, table | {"outline_mm": _points(table["outline_mm"])}))
        for table in given["tables"]
    )
    given["scenarios"] = tuple(Scenario(s["name"], _points(s["path_mm"])) for s in given["scenarios"])
    given["stations"] = tuple(StationSetup(**_known(StationSetup, s)) for s in given.get("stations", ()))
    return Setup(**_known(Setup, given))


def setup_changes(old: Setup, new: Setup) -> list[str]:
    """Every way in which two copies of one set-up differ."""
    before, after = to_json(old), to_json(new)
    return [] if before == after else list(_differences(json.loads(before), json.loads(after), ""))


def setup_differences(stored: Setup, given: Setup) -> list[str]:
    """What keeps `given` from continuing `stored`. The name and the scene's description may change."""
    return list(_differences(_comparable(stored), _comparable(given), ""))


def _comparable(setup: Setup) -> dict[str, Any]:
    groups = setup.clock_groups if len(setup.clock_groups) > 1 else ()  # one group may go unsaid
    plain = json.loads(to_json(dataclasses.replace(setup, name="", scene={}, clock_groups=groups)))
    identity = plain.pop("identity")
    return plain | {"": identity}  # its keys are the ones that users type


def _differences(old: Any, new: Any, key: str) -> Iterator[str]:
    if json.dumps(old) == json.dumps(new) or old == new:  # the first holds for NaN too
        return
    if isinstance(old, dict) and isinstance(new, dict):
        was, now = cast(dict[str, Any], old), cast(dict[str, Any], new)
        for name in was | now:
            yield from _differences(was.get(name), now.get(name), f"{key}.{name}".lstrip("."))
    elif isinstance(old, list) and isinstance(new, list) and len(json.dumps([old, new])) > 100:
        before, after = cast(list[Any], old), cast(list[Any], new)
        if len(before) != len(after):
            yield f"{key} had {len(before)} entries and now has {len(after)}"
            return
        changes = (
            change
            for index, (a, b) in enumerate(zip(before, after, strict=True))
            for change in _differences(a, b, f"{key}[{index}]")
        )
        yield from islice(changes, 2)
    else:
        yield f"{key} was {json.dumps(old)} and is now {json.dumps(new)}"
