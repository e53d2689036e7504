"""A KU Leuven scene as a source of samples."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ....common.arrays import Array
from ....common.errors import InputError
from ...geometry import AntennaArray
from ...records import NOMINAL_ANTENNAS, Scenario, Setup, blank_labels
from ..source import (
    ImportSource,
    Supplied,
    assume,
    even_band,
    in_blocks,
    nominal_antennas,
    read_antennas,
    table_around,
)
from .extras import Extras, read_station_columns
from .kuleuven_folder import SampleFiles, SceneFolder, open_scene

USER_HEIGHT_MM = 400.0
INTERVAL_S = 0.5
MAX_SCENARIOS = 1000
SCENARIO_NAMES = {
    "paper": dict(enumerate(("static", "back", "left", "right", "front", "left to right", "front to back"))),
    "dataport": {6: "static"},  # which walk has which number is not published
}
CREDIT = (
    "Imported from the KU Leuven layout. If these are the published samples, cite Sibren De Bast and "
    "Sofie Pollin, Ultra Dense Indoor MaMIMO CSI Dataset, IEEE DataPort, and keep to its licence."
)


def kuleuven_source(path: Path, supplied: Supplied) -> ImportSource:
    scene = open_scene(path, supplied.labels, supplied.kind)
    files = scene.files
    if scene.bad.all():
        raise InputError(f"{files.folder}: every sample here is listed as bad")
    shape = files.read(int(np.argmin(scene.bad))).shape
    if sidecar := Extras.read(files.scene_folder):
        setup, labels = (
            sidecar.setup,
            sidecar.labels_of(files.numbers, scene.positions_mm, files.scene_folder),
        )
        shape = (len(setup.antenna_positions_mm), setup.frequencies_hz.shape[1])
    else:
        labels = _labels(scene, supplied)
        setup = _setup(scene, labels, shape, supplied)
    setup = replace(setup, scene=setup.scene | {"imported_from": f"kuleuven-{scene.release}"})
    rows = np.array([row for row in range(len(files)) if not scene.bad[row] or _readable(files, row, shape)])
    pieces = in_blocks(labels[rows], _each_csi(files, rows, shape), shape)

    def read_rows(wanted: Array) -> Array:
        return np.array(list(_each_csi(files, rows[wanted], shape)))

    return ImportSource(
        setup,
        labels[rows],
        pieces,
        None if sidecar else read_rows,
        {"listed as bad by the source": scene.bad[rows]},
        known_groups=setup.radio().clock_groups,
        station_columns=read_station_columns(
            files.scene_folder.absolute(), labels[rows], len(setup.stations)
        ),
    )


def _readable(files: SampleFiles, row: int, shape: tuple[int, ...]) -> bool:
    """A file that the source itself calls bad need not stop the import."""
    try:
        return files.read(row).shape == shape
    except InputError:
        return False


def _each_csi(files: SampleFiles, rows: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    for row in rows.tolist():
        if (csi := files.read(row)).shape != shape:
            raise InputError(f"{files.path(row)}: shaped {csi.shape}, where the other samples are {shape}")
        yield csi


def _labels(scene: SceneFolder, supplied: Supplied) -> Array:
    labels = blank_labels(len(scene.files))
    labels["position_mm"][:, 2] = USER_HEIGHT_MM if supplied.height_mm is None else supplied.height_mm
    labels["position_mm"][:, : scene.positions_mm.shape[1]] = scene.positions_mm
    labels["user"], labels["table"] = scene.user, np.unique(scene.user, return_inverse=True)[1]
    labels["point"], labels["seq"] = scene.point, scene.files.numbers
    if scene.scenario.max() >= MAX_SCENARIOS:
        raise InputError(f"{scene.files.path(-1)}: its number is beyond {MAX_SCENARIOS} scenarios")
    labels["scenario"] = scene.scenario
    if scene.kind == "nomadic":
        labels["time_ns"] = scene.point * round(INTERVAL_S * 1e9)
    return labels


def _setup(scene: SceneFolder, labels: Array, shape: tuple[int, ...], supplied: Supplied) -> Setup:
    if not supplied.carrier_hz or not supplied.bandwidth_hz:
        raise InputError(
            f"{scene.files.scene_folder}: these files do not give the band; add --carrier-hz and "
            "--bandwidth-hz. The published set has 2.61e9, and 40e6 by its paper or 20e6 by later users."
        )
    users = np.unique(scene.user).tolist()
    names, numbers = SCENARIO_NAMES[scene.release], range(scene.scenario.max() + 1)
    setup = Setup(
        name=scene.files.scene_name,
        kind=scene.kind,
        source="measured",
        carrier_hz=supplied.carrier_hz,
        frequencies_hz=np.tile(
            even_band(supplied.carrier_hz, supplied.bandwidth_hz, shape[1]), (len(users), 1)
        ),
        antenna_positions_mm=_antennas(scene, shape[0], supplied.carrier_hz),
        tables=tuple(table_around(f"t{u + 1}", u, labels["position_mm"][scene.user == u]) for u in users),
        scene={"credit": CREDIT},
    )
    if scene.kind == "nomadic":
        scenarios = tuple(Scenario(names.get(number, f"walk {number}")) for number in numbers)
        setup = replace(setup, scenarios=scenarios, interval_s=INTERVAL_S)
    else:
        setup = replace(setup, step_mm=_grid_step_mm(scene.all_positions_mm))
    setup = assume(setup, "The band was given at import, and its subcarriers are taken as evenly spaced.")
    if scene.positions_mm.shape[1] == 2 and supplied.height_mm is None:
        setup = assume(setup, f"The labels had no z; it is set to {USER_HEIGHT_MM:g} mm.")
    return setup if scene.antenna_file else assume(setup, NOMINAL_ANTENNAS)


def _antennas(scene: SceneFolder, count: int, carrier_hz: float) -> Array:
    if scene.antenna_file:
        return read_antennas(scene.antenna_file, count)
    if count == 64:  # the paper's release has no such file
        return AntennaArray(kind="ula" if "ULA" in scene.files.scene_name else "ura").positions_mm()
    return nominal_antennas(count, carrier_hz)


def _grid_step_mm(positions_mm: Array) -> float | None:
    """The distance that most labels keep from the one before, if there is one."""
    moves_mm = np.linalg.norm(np.diff(positions_mm[:, :2], axis=0), axis=1)
    if not len(moves_mm := moves_mm[moves_mm > 0]):
        return None
    usual_mm = moves_mm[np.isclose(moves_mm, np.median(moves_mm), rtol=0.02)]  # motor steps round the labels
    return float(f"{usual_mm.mean():.3g}") if len(usual_mm) > len(moves_mm) / 2 else None
