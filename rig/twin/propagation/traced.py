"""The room's echoes as Sionna RT traces them: physics that csirig's checks were not written against.

Tracing takes seconds and a capture a millisecond, so each table is traced once, from its centre. A reflected
path looks as if it came from an image of the antenna, and that image stays put while the user moves. So
lengths and phases are exact all over the table, while reflection losses and shadows stay those of its centre.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ....common.arrays import Array
from ....common.errors import InputError
from .room import CLEARANCE_MM, LIGHT_MM_S, Room

REFLECTIONS = 3
RAYS = 20_000  # from each antenna
STRONGEST = 64  # paths that are kept for each antenna and table
DEPTH_MM = 0.8 * CLEARANCE_MM  # of furniture, which stands along the walls, clear of the rig
# Material, the wall's axis, whether it is the high one, the span along it as shares, and heights in mm.
FURNITURE = (
    ("metal", 0, True, (0.1, 0.35), (10, 1900)),
    ("metal", 1, True, (0.3, 0.5), (10, 2100)),
    ("wood", 1, True, (0.6, 0.9), (700, 760)),
    ("glass", 0, False, (0.25, 0.6), (900, 2200)),
    ("concrete", 0, False, (0.75, 0.82), (10, 2600)),
)

Box = tuple[str, Array, Array]  # material, and opposite corners in mm


@dataclass(frozen=True)
class TracedPaths:
    outlines_mm: Array  # (2, tables, 3): the lowest and the highest corner
    images_mm: Array  # (3, tables, paths, antennas)
    strengths: Array  # complex (tables, paths, antennas): a path of d mm has the amplitude strength / d

    def tables_of(self, users_mm: Array) -> Array:
        """The table that each of (users, 3) is on, or is nearest to."""
        at_mm = users_mm[:, None]
        return np.linalg.norm(at_mm - at_mm.clip(*self.outlines_mm), axis=-1).argmin(1)


def trace(room: Room, antennas_mm: Array, corners_mm: Array, carrier_hz: float) -> TracedPaths:
    """`corners_mm` is (4, tables, 3)."""
    rt, centres_mm = sionna(), corners_mm.mean(0)
    scene = load_boxes([("concrete", room.low_mm, room.high_mm), *_furniture(room)])
    scene.frequency = carrier_hz
    scene.tx_array = scene.rx_array = rt.PlanarArray(
        num_rows=1, num_cols=1, pattern="dipole", polarization="V"
    )
    for index, position_m in enumerate((antennas_mm / 1000).tolist()):
        scene.add(rt.Transmitter(f"antenna-{index}", position=position_m))
    for index, position_m in enumerate((centres_mm / 1000).tolist()):
        scene.add(rt.Receiver(f"table-{index}", position=position_m))
    paths = rt.PathSolver()(
        scene, max_depth=REFLECTIONS, samples_per_src=RAYS, max_num_paths_per_src=20 * RAYS, refraction=False
    )
    shape = len(centres_mm), len(antennas_mm), -1
    real, imaginary, delays_s, zenith, azimuth = (
        values.numpy().reshape(shape).swapaxes(1, 2).astype(float)
        for values in (*paths.a, paths.tau, paths.theta_r, paths.phi_r)
    )
    lengths_mm = np.where(delays_s > 0, delays_s * LIGHT_MM_S, 1000)  # unused entries have no gain
    towards = np.array([np.sin(zenith) * np.cos(azimuth), np.sin(zenith) * np.sin(azimuth), np.cos(zenith)])
    images_mm = centres_mm.T[:, :, None, None] + towards * lengths_mm
    gains = (real + 1j * imaginary) * 4 * np.pi * carrier_hz / LIGHT_MM_S
    kept = np.argsort(-np.abs(gains), axis=1)[:, :STRONGEST]
    return TracedPaths(
        np.array([corners_mm.min(0), corners_mm.max(0)]),
        np.take_along_axis(images_mm, kept[None], axis=2).astype(np.float32),
        np.take_along_axis(gains * lengths_mm, kept, axis=1).astype(np.complex64),
    )


def sionna() -> Any:
    try:
        return import_module("sionna.rt")
    except ImportError as error:
        raise InputError(
            f'twin.room = "traced" needs Sionna RT and LLVM ({error}); '
            'run `pip install ".[sionna]"` in your clone of csirig'
        ) from error


def load_boxes(boxes: Sequence[Box]) -> Any:
    """A Sionna scene of boxes, each of one of the ITU's materials."""
    parts = [
        f'<bsdf type="itu-radio-material" id="{name}"><string name="type" value="{name}"/>'
        '<float name="thickness" value="0.1"/></bsdf>'
        for name in sorted({box[0] for box in boxes})
    ]
    for index, (material, low_mm, high_mm) in enumerate(boxes):
        half_m, centre_m = (", ".join(map(str, (high_mm + sign * low_mm) / 2000)) for sign in (-1, 1))
        parts.append(
            f'<shape type="cube" id="box-{index}"><transform name="to_world"><scale value="{half_m}"/>'
            f'<translate value="{centre_m}"/></transform><ref id="{material}" name="bsdf"/></shape>'
        )
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "room.xml")).write_text(f'<scene version="2.1.0">{"".join(parts)}</scene>')
        return sionna().load_scene(str(path), merge_shapes=False)


def _furniture(room: Room) -> list[Box]:
    boxes: list[Box] = []
    for material, axis, at_high_wall, shares, heights_mm in FURNITURE:
        corners_mm = room.low_mm + np.outer(shares, room.high_mm - room.low_mm)
        near_mm = room.high_mm[axis] - DEPTH_MM if at_high_wall else room.low_mm[axis] + 10
        corners_mm[:, axis] = near_mm, near_mm + DEPTH_MM - 10
        corners_mm[:, 2] = room.low_mm[2] + np.array(heights_mm)
        boxes.append((material, corners_mm[0], corners_mm[1]))
    return boxes
