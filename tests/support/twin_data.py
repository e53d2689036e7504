"""Simulated CSI and datasets straight from the twin's channel, with no wires."""

from pathlib import Path

import numpy as np

from csirig.acquisition.planning.campaign_file import CampaignFile
from csirig.acquisition.planning.plan import make_plan
from csirig.acquisition.rig_file import RigFile, load_rig
from csirig.labelling.geometry import AntennaArray
from csirig.labelling.records import Samples, Setup, State, TableSetup, blank_labels
from csirig.labelling.store.writer import Store
from csirig.rig.twin.placement import Stand, TablePlacement
from csirig.rig.twin.propagation.channel import Channel, Scene, subcarrier_frequencies_hz
from csirig.rig.twin.propagation.receiver import SCALE, Receiver

CARRIER_HZ = 2.61e9
BANDWIDTH_HZ = 40e6
ORIGINS_MM = np.array([(-1437, 1155, 400), (107, 1155, 400), (-1437, 2779, 400), (107, 2779, 400)], float)
STOP_S = 0.3
START_NS = 1_780_000_000 * 10**9
SNR_DB = {"ura": 25.0, "ula": 30.0, "distributed": 28.0}


def frequencies_hz(subcarriers=100):
    return subcarrier_frequencies_hz(CARRIER_HZ, BANDWIDTH_HZ, subcarriers)


def antenna_positions_mm(array="ura"):
    """ "ura", "ula" or "distributed" as in the paper; (rows, columns) of a URA; or (antennas, 3) itself."""
    if isinstance(array, np.ndarray):
        return array
    if array == "ula":
        return AntennaArray(kind="ula", rotation_deg=180).positions_mm()
    if array == "distributed":
        return load_rig("paper-distributed").array.positions_mm()
    rows, columns = (8, 8) if array == "ura" else array
    return AntennaArray(rows=rows, columns=columns, centre_mm=(70, 0, 1035)).positions_mm()


class TwinRadio:
    """The paper's first `tables` tables in a room. `seed` sets noise and drift, `boot` the antenna phases."""

    def __init__(
        self,
        tables=4,
        *,
        room="lab-los",
        array="ura",
        subcarriers=100,
        seed=0,
        boot=0,
        snr_db=None,
        synchronised=True,
        drift_sources=32,
        clock_groups=(),
        has_phase=True,
    ):
        self.antennas_mm = antenna_positions_mm(array)
        self.frequencies_hz = frequencies_hz(subcarriers)
        self.floor = TablePlacement([Stand(tuple(origin)) for origin in ORIGINS_MM[:tables]])
        self.channel = Channel(
            room, self.antennas_mm, self.frequencies_hz, self.floor.corners_mm(), seed, drift_sources
        )
        if snr_db is None:
            snr_db = SNR_DB[array if isinstance(array, str) else "ura"]
        self.receiver = Receiver(
            self.channel,
            tables,
            seed=seed,
            snr_db=snr_db,
            synchronised=synchronised,
            clock_groups=clock_groups,
            has_phase=has_phase,
        )
        self.receiver.boot(boot, time_s=0)

    def raw(self, carriages_mm, time_s=0.0, person_mm=None, door_opened=0.0):
        """int16 (tables, antennas, subcarriers, 2) in steps of SCALE, from (tables, 2) table coordinates."""
        carriages_mm = np.asarray(carriages_mm, float)
        users, gantries = self.floor.users_mm(carriages_mm), self.floor.gantries_mm(carriages_mm)
        return self.record(Scene(users, gantries, time_s, person_mm, door_opened))

    def csi(self, *arguments, **options):
        """As `raw`, but complex64 (tables, antennas, subcarriers)."""
        return as_complex(self.raw(*arguments, **options))

    def record(self, scene):
        return self.receiver.digitise(self.receiver.amplify(self.channel.response(scene), scene.time_s))


def as_complex(raw):
    return (raw * np.float32(SCALE)).view(np.complex64)[..., 0]


def twin_csi(positions_mm, *, start_s=0.0, interval_s=0.3, person_mm=None, door_opened=0.0, **options):
    """complex64 (samples, antennas, subcarriers) of one user at (samples, 2 or 3) room positions, in turn.

    With (samples, tables, 2 or 3) the users are recorded together, each with its gantry, and the result has
    that axis too. `person_mm` is one (x, y), or one per sample. `options` are those of TwinRadio.
    """
    positions = np.asarray(positions_mm, float)
    if positions.shape[-1] == 2:
        positions = np.insert(positions, 2, ORIGINS_MM[0, 2], axis=-1)
    stops = positions if positions.ndim == 3 else positions[:, None]
    tables = stops.shape[1]
    radio = TwinRadio(tables, **options)
    people = None if person_mm is None else np.broadcast_to(person_mm, (len(stops), 2)).tolist()
    csi = np.empty((*stops.shape[:2], len(radio.antennas_mm), len(radio.frequencies_hz)), np.complex64)
    for index, users in enumerate(stops):
        gantries = radio.floor.gantries_mm((users - ORIGINS_MM[:tables])[:, :2]) if tables > 1 else None
        scene = Scene(users, gantries, start_s + index * interval_s, people and people[index], door_opened)
        csi[index] = as_complex(radio.record(scene))
    return csi if positions.ndim == 3 else csi[:, 0]


def twin_rig(tables=4, *, travel_mm=(1250, 1250), array=None, table_keys=(), truth=(), **twin):
    """A rig with the paper's first `tables` tables on an instant twin.

    `truth` is `[twin.tables]`, and `twin` holds the other keys of `[twin]`.
    """
    entries = [
        {
            "name": f"t{user + 1}",
            "user": user,
            "origin_mm": origin,
            "travel_mm": travel_mm,
            **dict(table_keys),
        }
        for user, origin in enumerate(ORIGINS_MM[:tables].tolist())
    ]
    return RigFile.model_validate(
        {
            "name": "test-twin",
            "station": {"carrier_hz": CARRIER_HZ},
            "array": array or {"centre_mm": (70, 0, 1035)},
            "tables": entries,
            "twin": {"realtime": False, "tables": dict(truth), **twin},
        }
    )


def write_twin_dataset(
    folder,
    *,
    step_mm=5,
    area_mm=((0, 0), (100, 100)),
    tables=4,
    order="coarse-to-fine",
    stops=None,
    error_mm=None,
    **options,
):
    """A finished campaign, in the engine's order, at 0.3 s a stop. Gives the folder.

    `stops` cuts it short. `error_mm(stop)` gives (tables, 2): how far the carriages really are from their
    labels. `options` are those of TwinRadio.
    """
    grid = {"step_mm": step_mm, "area_mm": area_mm, "order": order}
    campaign, rig = CampaignFile(name=Path(folder).name, grid=grid), twin_rig(tables)
    plan, radio = make_plan(campaign, rig), TwinRadio(tables, **options)
    setup = Setup(
        campaign.name,
        "grid",
        "simulated",
        CARRIER_HZ,
        np.tile(radio.frequencies_hz, (tables, 1)),
        radio.antennas_mm,
        tuple(TableSetup(t.name, t.user, len(plan), t.outline_mm(t.travel_mm)) for t in rig.tables),
        step_mm=step_mm,
        coarse_points=plan.coarse_stops,
        scene={"room": options.get("room", "lab-los")},
        identity={"plan": plan.digest()},
        clock_groups=tuple(map(tuple, options.get("clock_groups", ()))),
        has_phase=options.get("has_phase", True),
    )
    with Store.open(folder, setup) as store:
        store.start_epoch("start")
        points = np.arange(len(plan))[:stops]
        for block in np.split(points, range(32, len(points), 32)):
            targets = plan.targets_mm[block]
            true = targets + [error_mm(stop) for stop in block] if error_mm else targets
            raw = np.concatenate([radio.raw(at, STOP_S * stop) for stop, at in zip(block, true, strict=True)])
            samples = Samples(_labels(rig, block, targets), raw, SCALE, targets.repeat(tables, axis=0))
            store.append(samples, State.CONFIRMED)
    return folder


def _labels(rig, points, targets_mm):
    labels = blank_labels(targets_mm[..., 0].size).reshape(targets_mm.shape[:2])
    labels["table"] = labels["user"] = np.arange(len(rig.tables))
    labels["point"] = labels["seq"] = points[:, None]
    labels["station_time_ns"] = np.rint(labels["point"] * STOP_S * 1e9)
    labels["time_ns"] = labels["station_time_ns"] + START_NS
    labels["commanded_mm"] = labels["readback_mm"] = targets_mm
    labels["uncertainty_mm"] = 0.02
    for index, table in enumerate(rig.tables):
        labels["position_mm"][:, index] = table.to_room(targets_mm[:, index])
    return labels.ravel()
