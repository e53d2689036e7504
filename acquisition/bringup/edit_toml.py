"""Changing values in a user's TOML file, keeping its comments and layout."""

from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Table

from ...common.errors import InputError
from ...common.files import write_whole
from ...common.settings import SettingsFile, read_text

Key = tuple[str | int, ...]


def own_path(file: SettingsFile) -> Path:
    """Where it may be rewritten."""
    assert file.path
    path = file.path.resolve()
    if path.parent.parent == Path(str(resources.files("csirig.hardware_configs"))).resolve():
        raise InputError(f"{path}: ships with csirig and is not rewritten; copy it, and give the copy")
    return path


def rewrite(file: SettingsFile, changes: Mapping[Key, Any]) -> None:
    """A key is a way into the file, such as ("tables", 0, "origin_mm")."""
    path = own_path(file)
    document = tomlkit.parse(read_text(path))
    for (*sections, name), value in changes.items():
        table: Any = document
        for section in sections:
            is_index = isinstance(section, int)
            table = (
                table[section] if is_index else table.setdefault(_as_typed(table, section), tomlkit.table())
            )
        _put(table, _as_typed(table, str(name)), value)
    mode = path.stat().st_mode
    write_whole(path, tomlkit.dumps(document).encode())
    path.chmod(mode)


def _as_typed(table: Any, name: str) -> str:
    return next((key for key in table if key.lower() == name), name)


def _put(table: Any, name: str, value: Any) -> None:
    """A new key goes before the comments that close a section, since they head the next one."""
    closing: list[Any] = []
    if isinstance(table, Table) and name not in table:
        while table.value.body and table.value.body[-1][0] is None:
            closing.insert(0, table.value.body.pop())
    table[name] = value
    if closing:
        table.value.body.extend(closing)
