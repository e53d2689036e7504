"""The stream of a VRPN server over TCP, parsed without I/O.

Each side opens with a greeting. Messages follow, which name their sender and their type by numbers that
earlier messages have given names to. Everything is big-endian, and padded to a multiple of 8 bytes.
"""

import struct

from .tracker import PoseReport, TrackerError

PORT = 3883
GREETING = b"vrpn: ver. 07.38  0".ljust(24, b"\0")  # the 0 asks the server to keep no log
SAME_VERSION = b"vrpn: ver. 07."  # minor versions understand each other
HEADER = struct.Struct(">IIIii4x")  # length with this header, seconds, microseconds, sender, type
POSE = struct.Struct(">i4x7d")  # sensor, position in metres, quaternion
POSE_TYPE = "vrpn_Tracker Pos_Quat"
NAMES_A_SENDER, NAMES_A_TYPE, LOWEST_TYPE = -1, -2, -5
LONGEST_MESSAGE, MOST_NAMES = 64_000, 2000  # VRPN's own limits


class VrpnStream:
    """For one connection, from its first byte. After a TrackerError the rest of it cannot be read."""

    def __init__(self) -> None:
        self.greeted = False
        self._unread = bytearray()
        self._names: dict[int, dict[int, str]] = {NAMES_A_SENDER: {}, NAMES_A_TYPE: {}}

    def feed(self, data: bytes, received_ns: int) -> list[PoseReport]:
        """The poses that these bytes complete."""
        unread = self._unread
        unread += data
        if not self.greeted:
            if not SAME_VERSION.startswith(unread[: len(SAME_VERSION)]):
                raise TrackerError(f"it is no VRPN server of version 7: it began with {bytes(unread[:16])!r}")
            if len(unread) < len(GREETING):
                return []
            del unread[: len(GREETING)]
            self.greeted = True
        reports: list[PoseReport] = []
        while len(unread) >= HEADER.size:
            length, seconds, microseconds, sender, kind = HEADER.unpack_from(unread)
            if not (HEADER.size <= length <= LONGEST_MESSAGE and LOWEST_TYPE <= kind < MOST_NAMES):
                raise TrackerError("its VRPN stream is damaged")
            if len(unread) < (padded := length + -length % 8):
                break
            content = bytes(unread[HEADER.size : length])
            del unread[:padded]
            if kind in self._names:
                self._learn_name(kind, sender, content)
            elif self._names[NAMES_A_TYPE].get(kind) == POSE_TYPE:
                reports.append(
                    self._pose(sender, content, seconds * 10**9 + microseconds * 1000, received_ns)
                )
        return reports

    def _learn_name(self, kind: int, number: int, content: bytes) -> None:
        """The content is a length, and a C string of that length."""
        if not 0 <= number < MOST_NAMES or int.from_bytes(content[:4]) != len(content) - 4:
            raise TrackerError("its VRPN stream is damaged")
        self._names[kind][number] = content[4:].partition(b"\0")[0].decode(errors="replace")

    def _pose(self, sender: int, content: bytes, stamp_ns: int, received_ns: int) -> PoseReport:
        name = self._names[NAMES_A_SENDER].get(sender)
        if name is None or len(content) != POSE.size:
            raise TrackerError("its VRPN stream is damaged")
        sensor, x, y, z, qx, qy, qz, qw = POSE.unpack(content)
        body = f"{name}/{sensor}" if sensor else name
        return PoseReport(body, stamp_ns, received_ns, (1000 * x, 1000 * y, 1000 * z), (qx, qy, qz, qw))
