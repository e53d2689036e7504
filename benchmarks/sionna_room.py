"""A furnished room traced by Sionna RT at every point of a grid, for positioning.py."""

import numpy as np

from csirig.rig.twin.propagation.traced import load_boxes, sionna

CARRIER_HZ = 2.61e9
OFFSETS_HZ = (np.arange(100) - 49.5) * 400e3
ARRAY_M, SPACING_M, TABLE_M = (0.6, 2.2, 1.1), 0.07, (3.0, 1.9, 0.4)
BOXES = [  # material, one corner, the opposite corner
    ("concrete", (0, 0, 0), (7.3, 5.1, 2.9)),
    ("metal", (6.6, 0.4, 0.01), (7.2, 2.0, 1.9)),
    ("metal", (2.1, 4.5, 0.01), (3.4, 5.0, 2.1)),
    ("wood", (4.6, 3.9, 0.7), (6.4, 4.8, 0.76)),
    ("glass", (1.8, 0.15, 0.9), (4.4, 0.2, 2.2)),
    ("concrete", (5.2, 2.9, 0.01), (5.6, 3.3, 2.89)),
]


def trace(out, step_mm, side_mm):
    rt = sionna()
    scene = load_boxes([(material, *np.multiply(corners_m, 1000)) for material, *corners_m in BOXES])
    scene.frequency = CARRIER_HZ
    spacing = SPACING_M * CARRIER_HZ / 299_792_458
    scene.tx_array = rt.PlanarArray(
        num_rows=8,
        num_cols=8,
        vertical_spacing=spacing,
        horizontal_spacing=spacing,
        pattern="tr38901",
        polarization="V",
    )
    scene.rx_array = rt.PlanarArray(num_rows=1, num_cols=1, pattern="dipole", polarization="V")
    scene.add(rt.Transmitter("station", position=ARRAY_M))
    along_m = np.arange(0, side_mm + step_mm / 2, step_mm) / 1000
    users = [rt.Receiver(f"user-{index}", position=TABLE_M) for index in range(len(along_m))]
    for user in users:
        scene.add(user)
    solver, csi, positions_m = rt.PathSolver(), [], []
    for y_m in along_m:
        row_m = np.add(TABLE_M, [(x_m, y_m, 0) for x_m in along_m])
        for user, position_m in zip(users, row_m.tolist(), strict=True):
            user.position = position_m
        paths = solver(
            scene, max_depth=3, samples_per_src=5000, max_num_paths_per_src=100_000, refraction=False
        )
        gains, delays_s = paths.cir(normalize_delays=False, out_type="numpy")
        tones = np.exp(-2j * np.pi * delays_s[:, 0, :, None] * OFFSETS_HZ).astype(np.complex64)
        csi.append(gains[:, 0, 0, :, :, 0] @ tones)
        positions_m.append(row_m)
    antennas_m = scene.tx_array.positions(scene.wavelength).numpy().T + ARRAY_M
    np.savez(
        out,
        csi=np.concatenate(csi),
        positions_mm=1000 * np.concatenate(positions_m),
        antennas_mm=1000 * antennas_m,
        frequencies_hz=CARRIER_HZ + OFFSETS_HZ,
    )
