"""A room that never drifts, which shares no code with the twin: mirror images in six walls, and scatterers.

The checks were tuned on the twin, so they are also tried on a channel that they were not tuned on.
"""

from itertools import product

import numpy as np

from csirig.labelling.records import Samples, Setup, State, TableSetup, blank_labels
from csirig.labelling.store.writer import Store

LIGHT_MM_S = 299_792_458e3
WALLS_MM = np.array([(-3100.0, 3400.0), (-600.0, 6100.0), (0.0, 2900.0)])
TABLES_MM = np.array([(-1437, 1155, 400), (107, 1155, 400), (-1437, 2779, 400), (107, 2779, 400)], float)


class StillRoom:
    """`side` squared antennas in a square. `reflection` is of a wall, and `scatter_mm` a scatterer's size.

    Each of the `clock_groups` gets a new phase and delay in every sample, unless `locked`.
    """

    def __init__(
        self,
        *,
        seed=0,
        side=8,
        tones=100,
        carrier_hz=2.61e9,
        bandwidth_hz=20e6,
        reflection=0.4,
        scatterers=30,
        scatter_mm=120,
        snr_db=32,
        locked=True,
        clock_groups=(),
        has_phase=True,
    ):
        self._rng = rng = np.random.default_rng(seed)
        self.carrier_hz, self.clock_groups, self.has_phase = carrier_hz, clock_groups, has_phase
        self.frequencies_hz = carrier_hz + bandwidth_hz * (np.arange(tones) - (tones - 1) / 2) / tones
        across = 70.0 * (np.arange(side) - (side - 1) / 2)
        self.antennas_mm = np.array([(x, 0, 1000 + z) for z in across for x in across])
        self._snr_db, self._locked = snr_db, locked
        self._gains = 10 ** (rng.normal(0, 3, side**2) / 20) * np.exp(2j * np.pi * rng.random(side**2))
        # Each wall pair gives no image, or one in either wall; up to two bounces in all.
        walls = [w for w in product((None, 0, 1), repeat=3) if w.count(None) >= (1 if reflection else 3)]
        self._flips = np.array([[1 if n is None else -1 for n in wall] for wall in walls])
        self._shifts_mm = np.array(
            [[0 if n is None else 2 * WALLS_MM[axis, n] for axis, n in enumerate(wall)] for wall in walls]
        )
        self._losses = (-reflection) ** (self._flips < 0).sum(1)
        self._scatterers_mm = rng.uniform(*WALLS_MM.T, (scatterers, 3))
        onward_mm = np.linalg.norm(self._scatterers_mm[:, None] - self.antennas_mm, axis=-1)
        strengths = scatter_mm * np.exp(2j * np.pi * rng.random(scatterers))
        self._onward = strengths[:, None, None] * self._ray(onward_mm)

    def _ray(self, length_mm):
        turns = length_mm[..., None] * self.frequencies_hz / LIGHT_MM_S
        return (np.exp(-2j * np.pi * turns) / length_mm[..., None]).astype(np.complex64)

    def _mirrored(self, users_mm):
        """Each image's ray is a polynomial across the band, which is far quicker than an exponential."""
        images_mm = users_mm[:, None] * self._flips + self._shifts_mm
        length_mm = np.linalg.norm(images_mm[:, None] - self.antennas_mm[:, None], axis=-1)
        offsets_hz = self.frequencies_hz - self.carrier_hz
        nodes = np.cos(np.pi * (np.arange(14) + 0.5) / 14)
        half_hz = np.abs(offsets_hz).max() or 1
        turns = (length_mm / LIGHT_MM_S)[..., None] * (self.carrier_hz + half_hz * nodes)
        angles = (-2 * np.pi * (turns % 1)).astype(np.float32)
        sizes = (self._losses / length_mm).astype(np.float32)[..., None, :]
        at_nodes = (sizes @ np.cos(angles) + 1j * (sizes @ np.sin(angles)))[..., 0, :]
        chebyshev = np.polynomial.chebyshev.chebvander
        spread = chebyshev(offsets_hz / half_hz, 13) @ np.linalg.inv(chebyshev(nodes, 13))
        return at_nodes @ spread.T.astype(np.complex64)

    def csi(self, users_mm):
        """complex64 (samples, antennas, tones) at (samples, 3) positions in the room."""
        users_mm, rng = np.asarray(users_mm, float), self._rng
        inward = self._ray(np.linalg.norm(users_mm[:, None] - self._scatterers_mm, axis=-1))
        scattered = inward.transpose(2, 0, 1) @ self._onward.transpose(2, 0, 1).astype(np.complex64)
        csi = (self._mirrored(users_mm) + scattered.transpose(1, 2, 0)) * self._gains[:, None]
        level = np.sqrt(np.mean(np.abs(self._gains) ** 2)) / 2500  # of a direct path over 2.5 m
        noise = rng.standard_normal((*csi.shape, 2), np.float32).view(np.complex64)[..., 0]
        csi = csi / level + noise * 10 ** (-self._snr_db / 20) / np.sqrt(2)
        for group in () if self._locked else self.clock_groups or [range(len(self._gains))]:
            delay_s, turn = rng.normal(0, 20e-9, (len(csi), 1)), rng.random((len(csi), 1))
            turns = turn + delay_s * (self.frequencies_hz - self.carrier_hz)
            csi[:, list(group)] *= np.exp(2j * np.pi * turns)[:, None]
        return (csi if self.has_phase else np.abs(csi)).astype(np.complex64)


def rows_mm(width_mm, height_mm, step_mm=5, order=None):
    """(points, 2) on a table, row by row and back and forth. `order` lists the rows."""
    along = np.arange(0, width_mm + step_mm / 2, step_mm)
    rows = order or range(round(height_mm / step_mm) + 1)
    return np.array([(x, step_mm * row) for n, row in enumerate(rows) for x in along[:: (-1) ** n]], float)


def write_still_dataset(folder, room, places_mm, *, tables=(0,), true_mm=None, uncertainty_mm=0.02):
    """Labels `places_mm` on each of these tables, recorded at `true_mm`, 0.3 s apart. Gives the folder."""
    true_mm = places_mm if true_mm is None else true_mm
    setup = Setup(
        "still-room",
        "grid",
        "simulated",
        room.carrier_hz,
        np.tile(room.frequencies_hz, (len(tables), 1)),
        room.antennas_mm,
        tuple(TableSetup(f"t{table + 1}", user, len(places_mm)) for user, table in enumerate(tables)),
        clock_groups=room.clock_groups,
        has_phase=room.has_phase,
    )
    with Store.open(folder, setup) as store:
        store.start_epoch("started")
        for points in np.split(np.arange(len(places_mm)), range(128, len(places_mm), 128)):
            for user, table in enumerate(tables):
                labels = blank_labels(len(points))
                labels["table"] = labels["user"] = user
                labels["point"], labels["time_ns"] = points, points * 3 * 10**8
                labels["commanded_mm"], labels["uncertainty_mm"] = places_mm[points], uncertainty_mm
                labels["position_mm"] = TABLES_MM[table] + np.pad(places_mm[points], [(0, 0), (0, 1)])
                csi = room.csi(TABLES_MM[table] + np.pad(true_mm[points], [(0, 0), (0, 1)]))
                store.append(Samples(labels, csi[..., None].view(np.float32)), State.CONFIRMED)
    return folder
