"""One pose topic of a ROS bag, through the library `rosbags`, which needs no ROS."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...common.errors import InputError
from ...common.spreadsheet import MAX_ROWS, Column, sheet_of
from .columns import POSITION, QUATERNION, TrackerRows, choose_body

SUFFIXES = (".bag", ".mcap", ".db3")  # or else it is a folder, of ROS 2
# The way from each type of message to its pose.
POSE_FIELDS = {
    "geometry_msgs/msg/PoseStamped": ("pose",),
    "geometry_msgs/msg/PoseWithCovarianceStamped": ("pose", "pose"),
    "nav_msgs/msg/Odometry": ("pose", "pose"),
    "geometry_msgs/msg/TransformStamped": ("transform",),
}
COLUMNS = {name: Column(at) for at, name in enumerate(("time_ns", *POSITION, *QUATERNION))}
SAME_CLOCK_S = 1.0


def read_bag(path: Path, topic: str | None) -> TrackerRows | None:
    """None if it is no bag. The rows' lines are the numbers of the topic's messages."""
    if not (path.suffix in SUFFIXES or (path / "metadata.yaml").is_file()):
        return None
    try:
        from rosbags.highlevel import AnyReader
        from rosbags.typesys import Stores, get_typestore
    except ImportError as error:
        raise InputError(
            f'{path}: to read ROS bags, run `pip install ".[ros]"` in csirig\'s folder'
        ) from error
    try:
        with AnyReader([path], default_typestore=get_typestore(Stores.LATEST)) as reader:
            name, connections = _choose_topic(path, reader.connections, topic)
            frames, stamps_ns, received_ns, poses = zip(*_messages(reader, connections), strict=True)
    except InputError:
        raise
    except Exception as error:  # each of the library's three readers fails in ways of its own
        raise InputError(
            f"{path}: cannot be read as a ROS bag ({error}); if it was cut short, reindex it"
        ) from error
    if len(named := sorted(set(frames))) > 1:
        raise InputError(
            f"{path}: {name} changes between the frames {', '.join(map(repr, named[:4]))}; record one"
        )
    stamped, behind_s = any(stamps_ns), float(np.median(np.subtract(received_ns, stamps_ns))) / 1e9
    notes = [f"Its poses are in the frame {named[0]!r}."]
    if "odom" in named[0]:
        notes.append("Odometry drifts, and the labels' uncertainty does not allow for that.")
    if not stamped:
        notes.append("Its headers have no stamps, so the times at which the messages were recorded are used.")
    elif abs(behind_s) > SAME_CLOCK_S:
        notes.append(f"Its headers' stamps are used, which are {behind_s:,.3f} s behind the bag's own times.")
    times_ns = stamps_ns if stamped else received_ns
    rows = (
        (line, [str(ns), *map(repr, pose)])
        for line, (ns, pose) in enumerate(zip(times_ns, poses, strict=True), 1)
    )
    return TrackerRows(sheet_of(path, rows, COLUMNS, ","), "ROS bag", name, 1000.0, notes=tuple(notes))


def _choose_topic(path: Path, connections: list[Any], wanted: str | None) -> tuple[str, list[Any]]:
    topics: dict[str, list[Any]] = {}
    for connection in connections:
        if connection.msgtype in POSE_FIELDS and connection.msgcount:
            topics.setdefault(f"/{connection.topic.lstrip('/')}", []).append(connection)
    if not topics:
        kinds = ", ".join(kind.rpartition("/")[2] for kind in POSE_FIELDS)
        raise InputError(
            f"{path}: has no topic of the types {kinds}; csirig does not follow /tf, so record a pose"
        )
    name, chosen = choose_body(path, topics, wanted and f"/{wanted.strip().lstrip('/')}")
    if sum(connection.msgcount for connection in chosen) > MAX_ROWS:
        raise InputError(f"{path}: {name} has more than the limit of {MAX_ROWS:,} messages; split the bag")
    return name, chosen


def _messages(reader: Any, connections: list[Any]) -> Iterator[tuple[str, int, int, list[float]]]:
    """Each one's frame, its stamp, when it was recorded, and its position and quaternion."""
    for connection, received_ns, data in reader.messages(connections):
        message = pose = reader.deserialize(data, connection.msgtype)
        for field in POSE_FIELDS[connection.msgtype]:
            pose = getattr(pose, field)
        place, turn = (
            (pose.position, pose.orientation)
            if hasattr(pose, "position")
            else (pose.translation, pose.rotation)
        )
        stamp_ns = message.header.stamp.sec * 10**9 + message.header.stamp.nanosec
        values = [place.x, place.y, place.z, turn.x, turn.y, turn.z, turn.w]
        yield message.header.frame_id.lstrip("/"), stamp_ns, received_ns, values
