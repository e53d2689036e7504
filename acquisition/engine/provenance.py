"""What a dataset keeps about the rig that recorded it."""

import json
import os
import re
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from ...common.settings import read_text
from ...labelling.records import Setup, TableSetup
from ...labelling.store.writer import Store
from ...rig.grbl.machine import is_harmless
from ..devices.open_rig import Hardware
from ..mount import mounts
from ..rig_file import XYZ, RigFile, TableEntry, UserEntry
from .station_traits import clock_groups, station_setups

GEOMETRY_KEYS = {"user", "origin_mm", "rotation_deg", "mirrored", "scale", "skew_deg", "homing"}
# These count only where they are given, so that datasets from before they existed still resume.
LATER_KEYS = {
    *("z_homes_at", "arm_mm", "arm_deg", "clockwise", "carries", "user_at_mm"),
    *("facing_deg", "tilt_deg", "roll_deg", "on", "offset_mm", "position_mm"),
}
FRAME_KEYS = {"up", "tilt_deg", "rotation_deg", "origin_mm"}
WITHHELD = "(withheld)"
SECRET_WORDS = re.compile(r"passw|passphrase|secret|token|auth|key|(?<![a-z])(pin|psk|pwd?)(?![a-z])", re.I)
LOGIN = re.compile(r"(?<=://).*@|(?<=\?).+")  # of an address: its account and password, or its query
TEXT_OR_COMMENT = re.compile(r""""(?:\\.|[^"\\\n])*"|'[^'\n]*'|(#[^\r\n]*)""")


def describe_dataset(
    rig: RigFile, hardware: Hardware, planned: Sequence[int], identity: dict[str, Any], **fields: Any
) -> Setup:
    """Its identity is all that a label depends on, so that resuming on a changed rig is refused.

    `planned` is by table.
    """
    radio = hardware.radio
    rig = rig.model_copy(update={"tables": hardware.rig.tables})  # with where each board says that z homes
    geometry = {table.name: _label_keys(table) for table in rig.tables}
    if rig.users:
        identity = identity | {"users": {user.name: _label_keys(user) for user in rig.users}}
    if rig.carried and rig.tracker:
        carried = {
            each.name: each.model_dump(mode="json", include={"user", "lever_mm"}) for each in rig.carried
        }
        identity = identity | {
            "carried": carried,
            "tracker": rig.tracker.model_dump(mode="json", include=FRAME_KEYS),
        }
    if rig.twin:
        identity = identity | {"twin": {"room": rig.twin.room, "seed": rig.twin.seed}}
    scene = json.loads(json.dumps(fields.pop("scene"), default=str))  # TOML has dates, JSON has not
    if changes := radio.settings.get("changes"):  # what a bridge did to the radio's values
        scene["changes"] = changes
    return Setup(
        source=radio.source,
        carrier_hz=rig.station.carrier_hz,
        frequencies_hz=np.asarray(radio.frequencies_hz)[[rider.user for rider in rig.riders]],
        antenna_positions_mm=rig.array.positions_mm(),
        tables=tuple(_describe_riders(rig, planned)),
        identity=identity | {"tables": geometry},
        scene=scene,
        clock_groups=clock_groups(rig, radio),
        has_phase=radio.has_phase,
        stations=station_setups(rig),
        station_home_mm=_station_home_mm(rig),
        **fields,
    )


def _label_keys(entry: TableEntry | UserEntry) -> dict[str, Any]:
    later = entry.model_dump(mode="json", include=LATER_KEYS, exclude_defaults=True)
    return entry.model_dump(mode="json", include=GEOMETRY_KEYS) | later


def _station_home_mm(rig: RigFile) -> XYZ | None:
    if not rig.station_moves:
        return None
    mount = mounts(rig)[0]
    x_mm, y_mm, z_mm = mount.label_mm(np.zeros(mount.stage.width)).tolist()
    return x_mm, y_mm, z_mm


def _describe_riders(rig: RigFile, planned: Sequence[int]) -> Iterator[TableSetup]:
    fitted_mm = rig.tracker.off_mm if rig.tracker and rig.tracker.residual_mm is not None else None
    for user, count in zip(rig.carried, planned, strict=False):
        yield TableSetup(user.name, user.user, count, (), fitted_mm)
    for mount, table in zip(mounts(rig), rig.table_of, strict=False):
        entry, own = mount.entry, mount.stage.entry
        yield TableSetup(
            entry.name,
            entry.user,
            planned[table],
            mount.outline_mm,
            mount.absolute_mm,
            own.axes if mount.moves else (),
            None if entry is own else own.name,
            mount.offset_mm if mount.moves else (0, 0, 0),
            mount.still_mm,
        )


def listed_photos(scene: dict[str, Any], file: Path | None) -> dict[str, Path]:
    """The files that a scene's `photos` lists, by the name under which a dataset keeps them."""
    listed: Any = scene.get("photos", [])
    names = [str(name) for name in cast(list[Any], listed)] if isinstance(listed, list) else [str(listed)]
    paths = [(file.parent if file else Path.cwd()) / name for name in names]
    return {f"photos/{path.name}": path for path in paths if os.path.isfile(path)}  # noqa: PTH113 (free text may be no valid path)


def record_provenance(
    store: Store, rig: RigFile, hardware: Hardware, settings: dict[str, Any], files: Mapping[str, Path | None]
) -> None:
    radio = hardware.radio
    station = {
        "capture_ns": radio.capture_ns,
        "time_uncertainty_ns": radio.time_uncertainty_ns,
        **radio.settings,
    }
    boards = {rig.tables[table].name: facts.settings for table, facts in hardware.tables.facts.items()}
    paths = {name: str(path.absolute()) for name, path in {"rig.toml": rig.path, **files}.items() if path}
    keys = rig.model_dump(mode="json")
    _withhold_secrets(keys)
    store.add_provenance({**settings, "rig": keys, "station": station, "tables": boards, "files": paths})
    if rig.path:
        store.attach("rig.toml", _file_without_secrets(rig.path))
    for name, path in files.items():
        if path:
            store.attach(name, path.read_bytes())


def _file_without_secrets(path: Path) -> bytes:
    """Byte for byte, if it has none."""
    import tomlkit

    def screened(found: re.Match[str]) -> str:
        comment = found[1] or ""
        return f"# {WITHHELD}" if SECRET_WORDS.search(comment) or re.search("://.*@", comment) else found[0]

    document = tomlkit.parse(given := read_text(path))
    _withhold_secrets(document)
    text = TEXT_OR_COMMENT.sub(screened, tomlkit.dumps(document))
    return path.read_bytes() if text == given else text.encode()


def _withhold_secrets(rig_keys: MutableMapping[str, Any]) -> None:
    """Datasets are passed around, so they keep no login, no driver's text and no board's network key."""
    listed = (*_part(rig_keys, "stations"), *_part(rig_keys, "tables"))
    for device in (_part(rig_keys, "station"), _part(rig_keys, "tracker"), *listed):
        for key in [key for key in device if key.lower() in ("endpoint", "port", "address")]:
            if LOGIN.search(address := str(device[key])):
                device[key] = LOGIN.sub("", address)
        _withhold_options(_part(device, "options"))
    twin = _part(rig_keys, "twin")
    for board in (_part(twin, "table"), *_part(twin, "tables").values()):
        settings = _part(board, "settings")
        for number in [number for number in settings if not is_harmless(f"${number}", "Grbl")]:
            del settings[number]


def _withhold_options(options: MutableMapping[str, Any]) -> None:
    """Only its driver knows what an option means, so any text may be a password."""
    for key, value in list(options.items()):
        numbers = cast(list[Any], value) if isinstance(value, list) else [value]
        if isinstance(value, dict) and not SECRET_WORDS.search(key):
            _withhold_options(cast(dict[str, Any], value))
        elif SECRET_WORDS.search(key) or not all(isinstance(each, int | float) for each in numbers):
            options[key] = WITHHELD


def _part(keys: Any, name: str) -> Any:
    return next((keys[key] for key in keys if key.lower() == name), None) or {}
