"""From a chip's values to a channel: valid tones in order, with the gain and the known jumps undone."""

from collections import Counter
from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from ..arrays import Array
from ..errors import InputError
from .packets import Kind, Packets, show_address

UNIT_DBM = -60  # a value of 1 stands for this power, a nanowatt
PASSING_SHARE = 0.02  # a sender with fewer of the packets was only passing by
RSSI_PACKETS = 32
REPEATED = "that repeat the measurement before them"
OTHER_SENDER, OTHER_KIND = "from other senders", "of other kinds"
Tally = Mapping[tuple[int, Kind], int]  # packets, by sender and kind


def choose(heard: Tally, users: tuple[int, ...], wanted: str | None) -> tuple[tuple[int, ...], Kind]:
    """The users, and the commonest kind of packet that all of them send. `wanted` is a part of its name."""
    senders = Counter[int]()
    for (sender, _), count in heard.items():
        senders[sender] += count
    listing = ", ".join(f"{show_address(sender)} ({count:,})" for sender, count in senders.most_common(8))
    if silent := [user for user in users if user not in senders]:
        raise InputError(f"no packet is from --user {show_address(silent[0])}; the senders are {listing}")
    if not users:
        users = tuple(sender for sender, count in senders.items() if count >= PASSING_SHARE * senders.total())
        if len(users) != 1:
            raise InputError(f"there are several senders, so name yours with --user: {listing}")
    kinds = {kind: min(heard.get((user, kind), 0) for user in users) for user, kind in heard if user in users}
    fitting = [kind for kind in kinds if kinds[kind] and (wanted or "").casefold() in kind.name.casefold()]
    if not fitting:
        problem = f"no packet is like --packets {wanted!r}" if wanted else "the users send different packets"
        raise InputError(f"{problem}; there are: {'; '.join(kind.name for kind in kinds)}")
    return users, max(fitting, key=kinds.__getitem__)


def describe_changes(kind: Kind, *, has_power: bool) -> list[str]:
    """What `Cleaner` does to such packets, for the dataset."""
    steps = [
        (
            True,
            f"Only packets of one kind are kept ({kind.name}), and only their {len(kind.tones)} valid tones.",
        ),
        (kind.conjugated, "The values are conjugated, as the chip seems to give a delay the opposite sign."),
        (any(kind.turns), "The turns of phase that a sender gives to parts of a wide band are undone."),
        (has_power, "Each packet is scaled to its RSSI, so that a squared value is in nanowatts."),
        (not has_power, "The radio gives no RSSI, so its automatic gain is still in the values."),
        (
            kind.jump_deg and kind.chains > 1,
            f"Jumps of {kind.jump_deg} degrees between the receiving antennas are undone from packet to "
            f"packet. Their phases are known only up to a multiple of {kind.jump_deg} degrees.",
        ),
        (kind.streams > 1, f"Each receiving antenna appears {kind.streams} times, once for each stream."),
    ]
    return [*(text for applies, text in steps if applies), *kind.notes]


def _runs(bins: tuple[int, ...]) -> list[tuple[slice, slice]]:
    """Of tones that lie side by side: where they go, and their bins."""
    edges = [0, *(np.flatnonzero(np.diff(bins) != 1) + 1).tolist(), len(bins)]
    return [(slice(start, stop), slice(bins[start], bins[stop - 1] + 1)) for start, stop in pairwise(edges)]


class Cleaner:
    """For one sender's packets of one kind, in their order."""

    def __init__(self, kind: Kind) -> None:
        self._kind, self._runs = kind, _runs(kind.bins)
        self._unturning = ((-1j) ** np.array(kind.turns or 0)).astype(np.complex64)
        self._mark: int | None = None
        self._recent_db: Array | None = None
        self._last: Array = np.ones(1, np.complex64)  # (chains, values) of the last packet, without its jumps

    def are_new(self, packets: Packets) -> Array:
        """An aggregate of frames is one measurement, which an ESP32 prints once for each frame."""
        marks = packets.heads["mark"]
        new = np.append(marks[:1] != self._mark, marks[1:] != marks[:-1])
        self._mark = int(marks[-1]) if len(marks) else self._mark
        return new

    def csi(self, packets: Packets, out: Array | None = None) -> Array:
        """complex64 (packets, antennas, tones), in `out` if that is given."""
        kind, count = self._kind, len(packets)
        out = np.empty((count, kind.antennas, len(kind.tones)), np.complex64) if out is None else out
        csi = out.reshape(count, kind.chains, kind.streams * len(kind.tones))
        parts = csi.view(np.float32)
        pairs = parts.reshape(count, kind.chains, kind.streams, len(kind.tones), 2)
        for tones, bins in self._runs:
            pairs[..., tones, :] = packets.pairs[..., bins, :]
        if kind.conjugated:
            np.conjugate(csi, out=csi)
        if any(kind.turns):
            out *= self._unturning
        gains = np.ones((count, 1), np.float32)
        if packets.power_dbm is not None:
            if (power_dbm := packets.power_dbm).shape[1] > 1:
                power_dbm = self._steadied(power_dbm)
            else:
                parts = parts.reshape(count, 1, kind.chains * parts.shape[2])
            power = np.vecdot(parts, parts).astype(float) / len(kind.tones)
            wanted = np.exp((power_dbm - UNIT_DBM) * np.log(10) / 10)
            gains = np.sqrt(wanted / np.where(power, power, 1)).astype(np.float32)
        if kind.jump_deg and kind.chains > 1 and count:
            csi *= (gains * self._unjumping(csi))[..., None]
        elif packets.power_dbm is not None:
            parts *= gains[..., None]
        return out

    def _steadied(self, power_dbm: Array) -> Array:
        """Each chain has its own gain, and an RSSI in whole dB, which flickers against the others'.

        So their differences are averaged over the latest packets, as far as the rounding allows.
        """
        if not len(power_dbm):
            return power_dbm
        mean_dbm = power_dbm.mean(axis=1, keepdims=True)
        own_db = power_dbm - mean_dbm
        before = own_db[:1].repeat(RSSI_PACKETS, axis=0) if self._recent_db is None else self._recent_db
        series = np.concatenate([before, own_db])
        sums, self._recent_db = series.cumsum(axis=0), series[-RSSI_PACKETS:]
        averaged_db = (sums[RSSI_PACKETS:] - sums[:-RSSI_PACKETS]) / RSSI_PACKETS
        return mean_dbm + averaged_db.clip(own_db - 0.5, own_db + 0.5)

    def _unjumping(self, csi: Array) -> Array:
        """(packets, chains). The channel must turn by less than half a jump from packet to packet.

        The first packet is turned as near to chain 0 as it can be, so that a place always starts alike.
        """
        changed, step = np.empty_like(csi), np.radians(self._kind.jump_deg)
        changed[0] = self._last.conj()
        np.conjugate(csi[:-1], out=changed[1:])
        changed *= csi
        jumps = np.zeros(csi.shape[:2], int)
        turns = np.angle(np.vecdot(changed[:, :1], changed[:, 1:]))
        jumps[:, 1:] = np.rint(turns / step).astype(int).cumsum(axis=0)
        each = np.exp(-1j * step * np.arange(360 // self._kind.jump_deg)).astype(np.complex64)
        phasors = each.take(jumps % len(each))
        self._last = csi[-1] * phasors[-1, :, None]
        return phasors
