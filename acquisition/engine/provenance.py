"""What a dataset keeps about the rig that recorded it."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from ...labelling.records import Setup, TableSetup
from ...labelling.store.writer import Store
from ...rig.radio import StationFacts
from ..devices.open_rig import Hardware
from ..rig_file import RigFile, TableEntry
from .station_traits import clock_groups

GEOMETRY_KEYS = {"user", "origin_mm", "rotation_deg", "mirrored", "scale", "skew_deg", "homing"}


def describe_dataset(
    rig: RigFile, radio: StationFacts, planned: Sequence[int], identity: dict[str, Any], **fields: Any
) -> Setup:
    """Its identity is all that a label depends on, so that resuming on a changed rig is refused."""
    geometry = {table.name: table.model_dump(mode="json", include=GEOMETRY_KEYS) for table in rig.tables}
    if rig.twin:
        identity = identity | {"twin": {"room": rig.twin.room, "seed": rig.twin.seed}}
    return Setup(
        source=radio.source,
        carrier_hz=rig.station.carrier_hz,
        frequencies_hz=np.asarray(radio.frequencies_hz)[[table.user for table in rig.tables]],
        antenna_positions_mm=rig.array.positions_mm(),
        tables=tuple(_describe_table(table, count) for table, count in zip(rig.tables, planned, strict=True)),
        identity=identity | {"tables": geometry},
        scene=json.loads(json.dumps(fields.pop("scene"), default=str)),  # TOML has dates, JSON has not
        clock_groups=clock_groups(rig, radio),
        has_phase=radio.has_phase,
        **fields,
    )


def _describe_table(table: TableEntry, planned: int) -> TableSetup:
    return TableSetup(table.name, table.user, planned, table.outline_mm(table.travel_mm), table.absolute_mm)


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
    store.add_provenance(
        {**settings, "rig": rig.storable_keys(), "station": station, "tables": boards, "files": paths}
    )
    if text := rig.storable_text():
        store.attach("rig.toml", text)
    for name, path in files.items():
        if path:
            store.attach(name, path.read_bytes())
