"""What a ray tracer needs beside positions: the room, the antennas, and the CSI's scale and delay origin.

Most of it only the publisher knows, and states as keys of the scene. What is not stated stays unknown. The
samples themselves show how their level and their strongest arrival compare with a direct path in free space.
"""

import json
from pathlib import Path
from typing import Annotated, Any, cast

import numpy as np
from pydantic import Field, FiniteFloat, ValidationError

from ....common.errors import InputError
from ....common.settings import Settings, explain
from ...analysis.delay_domain import domain_of, why_no_delays
from ...dsp.features import squared
from ...dsp.local_fit import LIGHT_MM_S
from ...radio_traits import RadioTraits
from ..encoding import as_complex
from ..parts import Part

SCENE_FILE = "scene.json"
COMPARED_SAMPLES, COMPARED_ANTENNAS = 64, 8

Length = Annotated[FiniteFloat, Field(gt=0)]
Elevation = Annotated[FiniteFloat, Field(ge=-90, le=90)]


class StatedFacts(Settings):
    """Keys of a scene. An azimuth runs from +x towards +y, and an elevation upwards from the horizontal."""

    room_size_mm: tuple[Length, Length, Length] | None = None
    room_corner_mm: tuple[FiniteFloat, FiniteFloat, FiniteFloat] | None = None  # with the lowest x, y and z
    antenna_pattern: str | None = None
    antenna_azimuth_deg: FiniteFloat | list[FiniteFloat] | None = None  # for all, or for each
    antenna_elevation_deg: Elevation | list[Elevation] | None = None
    user_antenna_pattern: str | None = None
    user_azimuth_deg: FiniteFloat | None = None
    user_elevation_deg: Elevation | None = None
    csi_gain_db: FiniteFloat | None = None  # by which the CSI exceeds the channel between the antennas' ports
    delay_origin_ns: FiniteFloat | None = None  # the delay at which a path of no length would show in the CSI


def stated_facts(part: Part) -> StatedFacts:
    """With one direction for each of the export's antennas, from the scene or else from the rig file."""
    scene = {key.lower(): value for key, value in part.setup.scene.items()}
    try:
        facts = StatedFacts.model_validate(
            {key: scene[key] for key in StatedFacts.model_fields if key in scene}
        )
    except ValidationError as error:
        raise InputError(f"{part.name}, scene: {explain(error)}") from error
    directions = {
        "antenna_azimuth_deg": facts.antenna_azimuth_deg,
        "antenna_elevation_deg": facts.antenna_elevation_deg,
    }
    if facts.antenna_azimuth_deg is None and (facing_deg := _array_facing_deg(part)) is not None:
        directions = {
            "antenna_azimuth_deg": facing_deg,
            "antenna_elevation_deg": facts.antenna_elevation_deg or 0,
        }
    count = len(part.data.setup.antenna_positions_mm)
    for key, angles_deg in directions.items():
        if isinstance(angles_deg, list) and len(angles_deg) != count:
            raise InputError(f"{part.name}, scene: {key} has {len(angles_deg)} angles; give one, or {count}")
        if angles_deg is not None:
            directions[key] = np.broadcast_to(np.array(angles_deg, float), count)[part.antennas].tolist()
    return facts.model_copy(update=directions)


def _array_facing_deg(part: Part) -> float | None:
    runs = part.metadata.provenance() if part.metadata else []
    arrays = [
        cast(dict[str, Any], run["rig"]).get("array", {}) for run in runs if isinstance(run.get("rig"), dict)
    ]
    if arrays and arrays[-1].get("kind") in ("ura", "ula"):
        return (90 + float(arrays[-1].get("rotation_deg", 0))) % 360  # unturned, it faces +y
    return None


def antennas_known(part: Part) -> bool:
    return part.data.setup.antennas_known


def against_free_space(part: Part) -> dict[str, list[float]]:
    """The 5th, 50th and 95th percentiles of `level_db` and `strongest_arrival_ns`, where they can be had."""
    if not antennas_known(part):
        return {}
    setup, levels_db, arrivals_ns = part.setup, list[float](), list[float]()
    group = list(setup.radio().clock_groups[0])
    timed = group[:: -(-len(group) // COMPARED_ANTENNAS)]
    for piece in part.pieces(part.some_rows(COMPARED_SAMPLES)):
        for csi, label in zip(as_complex(piece), piece.labels, strict=True):
            frequencies_hz = setup.frequencies_hz[label["table"]]
            distances_mm = np.linalg.norm(setup.antenna_positions_mm - label["position_mm"], axis=1)
            turns = np.outer(distances_mm, frequencies_hz) / LIGHT_MM_S
            excess = (
                csi * 4 * np.pi * turns * np.exp(2j * np.pi * turns)
            )  # over isotropic antennas in free space
            if not np.isfinite(excess).all() or not excess.any():
                continue
            levels_db.append(10 * np.log10(squared(excess).mean()))
            radio = RadioTraits(frequencies_hz, (tuple(range(len(timed))),), setup.has_phase)
            if not why_no_delays(radio):
                arrivals_ns.append(domain_of(radio).strongest_arrival_ns(excess[None, timed]).item())
    found = {"level_db": levels_db, "strongest_arrival_ns": arrivals_ns}
    return {
        key: np.percentile(values, (5, 50, 95)).round(1).tolist() for key, values in found.items() if values
    }


def ray_tracing(part: Part) -> dict[str, Any]:
    """Plain values, with None for what is unknown."""
    return stated_facts(part).model_dump(mode="json") | {
        "antenna_positions_known": antennas_known(part),
        "clock_groups": [list(group) for group in part.setup.radio().clock_groups],
        "has_phase": part.setup.has_phase,
        "against_free_space": against_free_space(part),
    }


def write_scenes(folder: Path, parts: list[Part]) -> dict[str, dict[str, Any]]:
    """Gives each part's `ray_tracing`, by its name."""
    found = {part.name: ray_tracing(part) for part in parts}
    scenes = {part.name: {"scene": part.setup.scene, "ray_tracing": found[part.name]} for part in parts}
    (folder / SCENE_FILE).write_text(json.dumps(scenes, ensure_ascii=False, indent=1), encoding="utf-8")
    return found
