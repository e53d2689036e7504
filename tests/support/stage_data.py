"""Datasets of rails, gantries and turntables, straight from a channel and labelled by their own arithmetic.

A plan here is (stops, 4): x, y and z in mm, and the angle in degrees.
"""

from pathlib import Path

import numpy as np
from twin_data import CARRIER_HZ, ORIGINS_MM, START_NS, TwinRadio, as_complex

from csirig.labelling.records import Samples, Setup, State, TableSetup, blank_labels
from csirig.labelling.store.writer import Store
from csirig.rig.twin.propagation.channel import Scene

CORNER_MM = ORIGINS_MM[0] + (400, 300, 0)
STOP_S, WARM_UP_S = 0.35, 900
PAIR_MM = 15  # from the middle of a directional antenna to each of its two elements


def grid(x=(0,), y=(0,), z=(0,), deg=(0,), repeats=1, angles_first=False):
    """Row after row, to and fro. The angle changes last, or with `angles_first` at every place."""
    axes, order = (x, y, z, deg), (3, 0, 1, 2) if angles_first else (0, 1, 2, 3)
    stops = np.zeros((1, 4))
    for axis in order:
        layers = [stops[:: (-1) ** n] + np.eye(4)[axis] * value for n, value in enumerate(axes[axis])]
        stops = np.vstack(layers)
    return stops.repeat(repeats, axis=0)


def span(length, step):
    return np.arange(0, length + step / 2, step)


def _pointing(stops, clockwise):
    turned = np.radians(-stops[:, 3] if clockwise else stops[:, 3])
    return turned, np.column_stack([np.cos(turned), np.sin(turned), 0 * turned])


def room_mm(stops, arm_mm=0, clockwise=False):
    return CORNER_MM + stops[:, :3] + arm_mm * _pointing(stops, clockwise)[1]


def _labels(stops, times_s, arm_mm, clockwise, planned):
    labels, turned = blank_labels(len(stops)), _pointing(stops, clockwise)[0]
    labels["position_mm"], labels["point"] = room_mm(stops, arm_mm, clockwise), np.arange(len(stops))
    labels["time_ns"] = START_NS + np.rint(1e9 * times_s).astype(int)
    if planned:
        labels["uncertainty_mm"] = 0.02
        labels["orientation"] = np.column_stack(
            [0 * turned, 0 * turned, np.sin(turned / 2), np.cos(turned / 2)]
        )
        labels["commanded_mm"] = labels["readback_mm"] = stops[:, :2]
        if stops[:, 2].any():
            labels["commanded_z_mm"] = labels["readback_z_mm"] = stops[:, 2]
        if stops[:, 3].any():
            labels["commanded_deg"] = labels["readback_deg"] = stops[:, 3]
    return labels


def _heard(radio, positions_mm, ahead, directional, times_s):
    """A directional antenna is two elements, one behind the other and fed a quarter turn apart."""
    elements = [(PAIR_MM, 1), (-PAIR_MM, 1j)] if directional else [(0, 1)]
    if not isinstance(radio, TwinRadio):
        return sum(gain * radio.csi(positions_mm + mm * ahead) for mm, gain in elements).astype(np.complex64)
    csi = []
    for position_mm, way, time_s in zip(positions_mm, ahead, times_s, strict=True):
        scenes = [(Scene((position_mm + mm * way)[None], None, time_s), gain) for mm, gain in elements]
        response = sum(gain * radio.channel.response(scene) for scene, gain in scenes) / len(elements)
        csi.append(as_complex(radio.receiver.digitise(radio.receiver.amplify(response, time_s)))[0])
    return np.array(csi)


def record_stage(
    folder,
    stops,
    errors=0,
    *,
    arm_mm=0,
    clockwise=False,
    directional=False,
    planned=True,
    room=None,
    times_s=None,
    **options,
):
    """Yields the open store after each 64 stops. The stage is really at `stops + errors`.

    Unless `planned`, it has only positions, like an import. `room` is a StillRoom, in place of the TwinRadio
    of these `options`.
    """
    radio, true = room or TwinRadio(1, **options), stops + errors
    times_s = STOP_S * np.arange(len(stops)) if times_s is None else times_s
    labels = _labels(stops, times_s, arm_mm, clockwise, planned)
    setup = Setup(
        Path(folder).name,
        "grid",
        "simulated",
        CARRIER_HZ,
        radio.frequencies_hz[None],
        radio.antennas_mm,
        (TableSetup("t1", 0, len(stops)),),
        identity={"plan": "a test's"} if planned else {},
    )
    with Store.open(folder, setup) as store:
        store.start_epoch("start")
        for rows in np.split(np.arange(len(stops)), range(64, len(stops), 64)):
            at_mm, ahead = room_mm(true[rows], arm_mm, clockwise), _pointing(true[rows], clockwise)[1]
            csi = _heard(radio, at_mm, ahead, directional, WARM_UP_S + times_s[rows])
            store.append(Samples(labels[rows], csi[..., None].view(np.float32)), State.CONFIRMED)
            yield store


def write_stage_dataset(folder, *arguments, **options):
    """As `record_stage`, to the end. Gives the folder."""
    for _ in record_stage(folder, *arguments, **options):
        pass
    return folder
