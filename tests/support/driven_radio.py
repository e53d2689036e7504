"""A small radio in a room of plane waves, written apart from the twin, and files as trackers export them."""

import numpy as np
from scipy.spatial.transform import Rotation

FREQUENCY_HZ = 5.5e9 + 312.5e3 * np.array([-28, -24, -19, -13, -8, -2, -1, 1, 3, 9, 15, 20, 24, 28])
START_S = 1_700_000_000


def radio_csi(positions_mm, groups=((0,), (1,), (2,)), seed=0, noise=0.02, frequency_hz=FREQUENCY_HZ):
    """Each clock group has a new phase and delay in every sample."""
    rng, antennas = np.random.default_rng(seed), sum(map(len, groups))
    angles, delays_s = rng.uniform(0, 2 * np.pi, 12), rng.uniform(0, 120e-9, 12)
    gains = rng.normal(size=(antennas, 12, 2)) @ [1, 1j] / 5
    ways_mm = positions_mm[:, :2] @ [np.cos(angles), np.sin(angles)]
    waves = np.exp(-2j * np.pi * (ways_mm[..., None] / 3e11 + delays_s[:, None]) * frequency_hz)
    csi = gains @ waves
    for group in groups:
        turns, late_s = rng.uniform(size=(len(csi), 1, 1)), rng.normal(0, 15e-9, (len(csi), 1, 1))
        csi[:, group] *= np.exp(2j * np.pi * (turns + late_s * (frequency_hz - frequency_hz.mean())))
    return (csi + noise * rng.normal(size=(*csi.shape, 2)) @ [1, 1j]).astype(np.complex64)


def to_and_fro_mm(time_s):
    """Along a bent path of about 1 m, out and back every 8 s."""
    along = 500 * np.sin(2 * np.pi * np.asarray(time_s) / 8)
    return np.column_stack([1000 + along, 2000 + along**2 / 2000, np.full(len(along), 300.0)])


def heading(time_s):
    return Rotation.from_rotvec(np.outer(0.3 * np.asarray(time_s), [0, 0, 1]))


def _lines(rows, separator):
    return [separator.join(cell if isinstance(cell, str) else f"{cell:.6f}" for cell in row) for row in rows]


def plain_file(time_s, positions_mm, rotations):
    rows = np.column_stack([START_S + time_s, positions_mm, rotations.as_quat()])
    return ["time,x,y,z,qx,qy,qz,qw", *_lines(rows, ",")]


def tum_file(time_s, positions_mm, rotations):
    return _lines(np.column_stack([START_S + time_s, positions_mm / 1000, rotations.as_quat()]), " ")


def commented_tum_file(*poses):
    return ["# ground truth", "# timestamp tx ty tz qx qy qz qw", *tum_file(*poses)]


def euroc_file(time_s, positions_mm, rotations):
    names = [*(f"p_RS_R_{axis} [m]" for axis in "xyz"), *(f"q_RS_{axis} []" for axis in "wxyz")]
    header = ", ".join(["#timestamp [ns]", *names])
    poses = np.column_stack([positions_mm / 1000, np.roll(rotations.as_quat(), 1, axis=1), time_s])
    rows = [[str(START_S * 10**9 + round(t * 1e9)), *pose] for t, pose in zip(time_s, poses, strict=True)]
    return [header + ", v_RS_R_x [m s^-1]", *_lines(rows, ",")]


def ros_file(time_s, positions_mm, rotations):
    pose = [
        f"field.pose.{part}.{axis}"
        for part, axes in (("position", "xyz"), ("orientation", "xyzw"))
        for axis in axes
    ]
    stamps_ns = (START_S + time_s) * 1e9
    rows = np.column_stack([stamps_ns + 3e8, stamps_ns, positions_mm / 1000, rotations.as_quat()])
    return [",".join(["%time", "field.header.stamp", *pose]), *_lines(rows, ",")]


def motive_file(time_s, positions_mm, rotations):
    """Its y is up. A loose marker follows the rigid body."""
    lying = Rotation.from_rotvec([-90, 0, 0], degrees=True)
    rows = np.column_stack([time_s, (lying * rotations).as_quat(), lying.apply(positions_mm) / 10])
    return [
        "Format Version,1.25,Take Name,t,Capture Start Time,2023-11-14 10.13.20.000 PM,Length "
        "Units,Centimeters",
        "",
        ",Type" + ",Rigid Body" * 8 + ",Marker" * 3,
        ",Name" + ",cart" * 8 + ",Unlabeled 7" * 3,
        ",ID" + ",1" * 11,
        ",Parent" + "," * 11,
        "," + ",Rotation" * 4 + ",Position" * 3 + ",Mean Marker Error" + ",Position" * 3,
        "Frame,Time (Seconds),X,Y,Z,W,X,Y,Z,,X,Y,Z",
        *(f"{n},{line},0.01,,," for n, line in enumerate(_lines(rows, ","))),
    ]


def vicon_file(time_s, positions_mm, rotations):
    """A force plate's section comes first, and the body's markers last."""
    rate = round(1 / (time_s[1] - time_s[0]))
    rows = _lines(np.column_stack([rotations.as_rotvec(), positions_mm]), ",")
    return [
        *("Devices", "1000", ",,Plate - CoP,,", "Frame,Sub Frame,X,Y,Z", ",,mm,mm,mm", "1,0,1,2,3", ""),
        *("Objects", str(rate), ",,Global Angle cart:cart,,,,,", "Frame,Sub Frame,RX,RY,RZ,TX,TY,TZ"),
        ",,rad,rad,rad,mm,mm,mm",
        *(f"{round(t * rate) + 1},0,{line}" for t, line in zip(time_s, rows, strict=True)),
        *("", "Trajectories", str(rate), ",,cart:top,,", "Frame,Sub Frame,X,Y,Z", ",,mm,mm,mm", "1,0,1,2,3"),
    ]


def qualisys_file(time_s, positions_mm, rotations, timed=True):
    """Two bodies, of which the first is never seen. Older versions give no times, and head only one body."""
    matrices = rotations.as_matrix().transpose(0, 2, 1).reshape(-1, 9)
    rows = _lines(np.column_stack([positions_mm, np.zeros((len(time_s), 4)), matrices]), "\t")
    rest = "\tY\tZ\tRoll\tPitch\tYaw\tResidual" + "".join(f"\tRot[{n}]" for n in range(9))
    leads = [f"{n + 1}\t{t:.5f}\t" * timed for n, t in enumerate(time_s)]
    return [
        f"NO_OF_FRAMES\t{len(rows)}",
        f"FREQUENCY\t{round(1 / (time_s[1] - time_s[0]))}",
        "TIME_STAMP\t2023-11-14, 22:13:20.000\t5012.25",
        "DATA_INCLUDED\t6D",
        "BODY_NAMES\twand\tcart",
        f"Frame\tTime\twand X{rest}\t\tcart X{rest}\t" if timed else f" X{rest}",
        *(lead + "0.000\t" * 16 + f"\t{line}\t" for lead, line in zip(leads, rows, strict=True)),
    ]


def older_qualisys_file(*poses):
    return qualisys_file(*poses, timed=False)
