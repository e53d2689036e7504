"""The names and versions in a dataset's folder, and how its values are written as JSON."""

import dataclasses
import json
from collections.abc import Iterator
from itertools import islice
from typing import Any, cast

import numpy as np

from ..records import LABELS, Scenario, Setup, TableSetup

DATABASE = "metadata.sqlite"
LOCK = ".lock"
JOURNAL = "journal"
SHARDS = "shards"
REJECTED = "rejected"
CHECKSUMS = "SHA256SUMS"  # of an export
MANIFEST = "dataset.json"  # of an export

APPLICATION_ID = int.from_bytes(b"CSIR")
REVISIONS = ("0001",)  # Alembic's, oldest first
SHARD_VERSION = 1
MANIFEST_VERSION = 1

_RENAMED = {"table": "table_index", "user": "user_index"}


def _columns() -> Iterator[tuple[str, np.dtype[Any]]]:
    for name in LABELS.names or ():
        field = LABELS[name]
        if field.shape:
            for axis in "xyz"[: field.shape[0]]:
                yield name.replace("_mm", f"_{axis}_mm"), field.base
        else:
            yield _RENAMED.get(name, name), field


# The same bytes as LABELS, with one field for each column of the samples table.
LABEL_COLUMNS = np.dtype(list(_columns()))
LABEL_COLUMN_NAMES: tuple[str, ...] = LABEL_COLUMNS.names or ()


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return vars(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def to_json(value: Any) -> str:
    return json.dumps(value, default=_plain)


def _points(listed: list[list[float]]) -> tuple[tuple[float, float], ...]:
    return tuple((x, y) for x, y in listed)


def setup_from_json(text: str) -> Setup:
    given = json.loads(text)
    given["frequencies_hz"] = np.array(given["frequencies_hz"], float)
    given["antenna_positions_mm"] = np.array(given["antenna_positions_mm"], float)
    given["tables"] = tuple(
        TableSetup(**table | {"outline_mm": _points(table["outline_mm"])}) for table in given["tables"]
    )
    given["scenarios"] = tuple(Scenario(s["name"], _points(s["path_mm"])) for s in given["scenarios"])
    groups: list[list[int]] = given.get("clock_groups", [])
    given["clock_groups"] = tuple(tuple(group) for group in groups)
    return Setup(**given)


def setup_differences(stored: Setup, given: Setup) -> list[str]:
    """What keeps `given` from continuing `stored`. The name and the scene's description may change."""
    old, new = (json.loads(to_json(dataclasses.replace(s, name="", scene={}))) for s in (stored, given))
    for setup in (old, new):
        setup |= {"": setup.pop("identity")}  # its keys are the ones that users type
    return list(_differences(old, new, ""))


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
