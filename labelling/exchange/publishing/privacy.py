"""What may leave the laboratory.

An export is built from numbers and from the few texts that pass through here. Configuration files and
events never leave. Station settings, photos and other scene keys do only as `disclosure` lists them.
"""

import getpass
import platform
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

from ...records import Setup

SCENE_KEYS = (
    *("room", "condition", "blocker", "antennas", "antenna", "polarisation", "description", "notes"),
    *("imported_from", "labelled_by", "credit", "assumed", "changes"),  # written by csirig
)
MAX_TEXT = 2000
_LOCAL = re.compile(
    r"""
    (?<![\w/)])(~\w*|\.\.?)?/[\w.] | \\ | \b[a-z]:/ | \b(home|users|dev)/    # paths
    | \w\.(jpe?g|png|heic|toml|csv|h5|npy|keras|log|key|pem)\b               # files
    | :// | \w@\w | \b\d{1,3}(\.\d{1,3}){3}\b | [a-z][\w.-]*:\d{2,5}\b(?![./])  # addresses
    | \b[a-z][\w-]+(\.[a-z][\w-]+){2,} | \w\.(local|lan|internal)\b          # hosts
    | (?<![0-9a-f])[0-9a-f]{2}([:_-][0-9a-f]{2}){5}(?![0-9a-f])              # hardware addresses
    | \bCOM\d+\b | \btty[a-z]+\d                                             # serial ports
    | passw | passphrase | secret | token | api.?key | bearer | [a-z0-9_+=]{32}
    """,
    re.IGNORECASE | re.VERBOSE,
)


def _own_names() -> list[str]:
    names = [platform.node(), platform.node().partition(".")[0]]
    with suppress(OSError, KeyError):  # a container may run under a number that has no name
        names.append(getpass.getuser())
    return [name.lower() for name in names if name]


def is_public(text: str) -> bool:
    """False for anything like a path, an address or a secret, and for this computer's or user's name."""
    if len(text) > MAX_TEXT or _LOCAL.search(text):
        return False
    return not any(re.search(rf"\b{re.escape(name)}\b", text, re.IGNORECASE) for name in _own_names())


def public_name(name: str, fallback: str) -> str:
    """A name is chosen to be shown, so `lab-los` stays even where the user is called `lab`."""
    return fallback if _LOCAL.search(name) or name.lower() in _own_names() else " ".join(name.split())


def is_public_value(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(is_public_value, cast(dict[str, Any], value).items()))
    if isinstance(value, list | tuple):
        return all(map(is_public_value, cast(list[Any], value)))
    return is_public(str(value))


def public_sentences(text: str) -> str:
    """Those of its sentences that may leave."""
    return " ".join(filter(is_public, re.split(r"(?<=[.!?]) ", text)))


def _public_scene(scene: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in ((key.lower(), value) for key, value in scene.items()):
        if key in ("assumed", "changes") and isinstance(value, list):
            yield key, list(filter(is_public_value, cast(list[Any], value)))
        elif key == "credit" or (key in SCENE_KEYS and is_public_value(value)):
            yield key, value  # a credit is written to be published, and often holds a link or a name


def public_setup(setup: Setup) -> Setup:
    """Only the fields named here leave, so one that is added to Setup stays behind until it is listed."""
    names = {table.name: public_name(table.name, f"table {n}") for n, table in enumerate(setup.tables)}
    return Setup(
        name=public_name(setup.name, "dataset"),
        kind=setup.kind,
        source=setup.source,
        carrier_hz=setup.carrier_hz,
        frequencies_hz=setup.frequencies_hz,
        antenna_positions_mm=setup.antenna_positions_mm,
        tables=tuple(
            replace(table, name=names[table.name], follows=names.get(table.follows or ""))
            for table in setup.tables
        ),
        scenarios=tuple(
            replace(scenario, name=public_name(scenario.name, f"scenario {number}"))
            for number, scenario in enumerate(setup.scenarios)
        ),
        step_mm=setup.step_mm,
        interval_s=setup.interval_s,
        scene=dict(_public_scene(setup.scene)),
        station_home_mm=setup.station_home_mm,
    )
