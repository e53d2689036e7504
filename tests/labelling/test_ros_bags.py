import sys

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from csirig.common.errors import InputError
from csirig.labelling.tracker.options import TrackerOptions
from csirig.labelling.tracker.reading import read_track

START_NS = 1_780_000_000 * 10**9
STAMPED, ODOMETRY = "geometry_msgs/msg/PoseStamped", "nav_msgs/msg/Odometry"
TRANSFORM = "geometry_msgs/msg/TransformStamped"


def message(types, kind, stamp_ns, x_m, frame, ros1):
    def make(name, *fields):
        return types[name if "/" in name else f"geometry_msgs/msg/{name}"](*fields)

    stamp = make("builtin_interfaces/msg/Time", *divmod(stamp_ns, 10**9))
    header, turn = make("std_msgs/msg/Header", *[0] * ros1, stamp, frame), make("Quaternion", 0, 0, 0.6, 0.8)
    if kind == TRANSFORM:
        return make(kind, header, "base", make("Transform", make("Vector3", x_m, 2, 0.3), turn))
    pose = make("Pose", make("Point", x_m, 2, 0.3), turn)
    if kind == STAMPED:
        return make(kind, header, pose)
    twist = make("TwistWithCovariance", make("Twist", *[make("Vector3", 0, 0, 0)] * 2), np.zeros(36))
    return make(kind, header, "base", make("PoseWithCovariance", pose, np.zeros(36)), twist)


def write_bag(path, topics, first_stamp_ns=START_NS, frames=("map",)):
    """A body that goes along x at 0.5 m/s, and whose messages are recorded 80 ms late."""
    ros1 = path.suffix == ".bag"
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    storage = rosbag2.StoragePlugin.MCAP if "mcap" in path.name else rosbag2.StoragePlugin.SQLITE3
    with rosbag1.Writer(path) if ros1 else rosbag2.Writer(path, version=9, storage_plugin=storage) as writer:
        for topic, kind in topics.items():
            connection = writer.add_connection(topic, kind, typestore=store)
            for row in range(20):
                stamp_ns = 0 if first_stamp_ns is None else first_stamp_ns + row * 10**8
                made = message(store.types, kind, stamp_ns, 1 + row / 20, frames[row % len(frames)], ros1)
                data = store.serialize_ros1(made, kind) if ros1 else store.serialize_cdr(made, kind)
                writer.write(connection, START_NS + row * 10**8 + 80_000_000, data)
    return path


def read(path, **options):
    return read_track(path, TrackerOptions(**options), {"first": START_NS})


@pytest.mark.parametrize(("name", "kind"), [("a.bag", STAMPED), ("sqlite", ODOMETRY), ("mcap", TRANSFORM)])
def test_each_kind_of_bag_gives_poses_by_their_headers_stamps(tmp_path, name, kind):
    path = write_bag(tmp_path / name, {"/pose": kind})
    for given in (path, *path.glob("*.mcap"), *path.glob("*.db3")):
        file = read(given)
        assert (file.format, file.body) == ("ROS bag", "/pose")
        assert file.track.positions_at(np.array([0.95]))[0] == pytest.approx((1475, 2000, 300), abs=0.01)
        assert file.track.orientations_at(np.array([0.95]))[0] == pytest.approx((0, 0, 0.6, 0.8))


def test_several_topics_need_a_choice_and_odometry_gets_a_warning(tmp_path):
    path = write_bag(tmp_path / "a.bag", {"/odom": ODOMETRY, "/mocap/pose": STAMPED}, frames=["odom"])
    with pytest.raises(InputError, match="/odom, /mocap/pose; choose one with --body"):
        read(path)
    assert "Odometry drifts" in " ".join(read(path, body="odom").describe())


def test_stamps_that_are_not_the_time_of_day(tmp_path):
    unstamped = read(write_bag(tmp_path / "a.bag", {"/pose": STAMPED}, None))
    assert unstamped.track.time_s[0] == pytest.approx(0.08, abs=1e-5) and "no stamps" in unstamped.notes[1]
    simulated = write_bag(tmp_path / "b.bag", {"/pose": STAMPED}, 900 * 10**9)
    with pytest.raises(InputError, match="give --start"):
        read(simulated)
    assert "behind the bag's own times" in read(simulated, start="first").notes[1]


def test_what_cannot_be_used_gets_a_clear_error(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="changes between the frames 'map', 'odom'"):
        read(path := write_bag(tmp_path / "a.bag", {"/pose": STAMPED}, frames=["map", "odom"]))
    with pytest.raises(InputError, match="does not follow /tf"):
        read(write_bag(tmp_path / "b.bag", {}))
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match="cannot be read as a ROS bag"):
        read(path)
    monkeypatch.setitem(sys.modules, "rosbags.highlevel", None)
    with pytest.raises(InputError, match=r'pip install "\.\[ros\]"'):
        read(path)
