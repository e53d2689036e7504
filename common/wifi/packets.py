"""What every decoder gives.

A Wi-Fi chip estimates the channel from each packet that it hears, at the bins of an FFT. Only some bins are
tones on which anything was sent. Which, and in what order, depends on the chip and on the kind of packet.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..arrays import Array
from ..errors import InputError
from .tones import stated_centre_hz

SPACING_HZ = 312_500.0
CLOCK_WRAP_US = 2**32
NO_CLOCK = -1
DAMAGED = "cut or damaged"

HEADS = np.dtype(
    [
        ("offset", "i8"),  # of its first byte in the stream
        ("sender", "i8"),  # the source address
        ("mark", "i8"),  # the same as in the sender's packet before, if this only repeats that measurement
        ("clock_us", "i8"),  # when it was heard, on a clock that wraps; or NO_CLOCK
        ("unix_ns", "i8"),  # when a computer logged it, or 0
        ("boots", "i8"),  # how often the radio had said that it starts
        ("rate", "i8"),  # the sender's modulation and coding, as a number; 0 if the format does not say
    ]
)


@dataclass(frozen=True)
class Kind:
    """Packets of one kind can be compared with each other. A dataset holds one kind."""

    name: str
    width_mhz: int
    centre_hz: float | None  # of tone 0; None if the format does not say
    tones: tuple[int, ...]  # the valid ones, ascending, in spacings from the centre
    bins: tuple[int, ...]  # where the chip puts each of them
    turns: tuple[int, ...] = ()  # quarter turns that the sender gave each, and that the chip left in
    chains: int = 1  # receiving antennas
    streams: int = 1  # sent at once
    spacing_hz: float = SPACING_HZ
    names_rate: bool = True  # whether the format gives each packet's rate
    conjugated: bool = False
    jump_deg: int = 0  # the chains' phases jump by multiples of this
    step_deg: int = 0  # and step by up to this much, as each chain's gain control switches
    notes: tuple[str, ...] = ()  # what else a dataset should say, in sentences

    @property
    def antennas(self) -> int:
        return self.chains * self.streams

    def centre_or(self, carrier_hz: float | None) -> float:
        """What the user says wins."""
        if carrier_hz is None and self.centre_hz:
            return self.centre_hz
        return stated_centre_hz(carrier_hz, self.width_mhz)

    def frequencies_hz(self, centre_hz: float) -> Array:
        return centre_hz + np.array(self.tones) * self.spacing_hz


@dataclass(frozen=True)
class Packets:
    """Packets of one kind, in the order of their arrival."""

    kind: Kind
    heads: Array  # HEADS (packets,)
    pairs: Array  # (packets, chains, streams, bins, 2): real and imaginary, as the chip gave them
    power_dbm: Array | None  # (packets, chains), or (packets, 1) for all chains together

    def __len__(self) -> int:
        return len(self.heads)

    @property
    def values(self) -> Array:
        return as_complex(self.pairs)

    def only(self, keep: Array | slice) -> "Packets":
        if isinstance(keep, np.ndarray) and keep.dtype == bool and keep.all():
            return self
        power_dbm = None if self.power_dbm is None else self.power_dbm[keep]
        return Packets(self.kind, self.heads[keep], self.pairs[keep], power_dbm)


class Decoder(Protocol):
    """Gives the same packets however the stream is divided among the calls of `feed`."""

    dropped: Counter[str]  # by the reason

    def feed(self, data: bytes) -> list[Packets]: ...

    def finish(self) -> list[Packets]:
        """What was held back to see how the stream goes on."""
        ...


def by_value(keys: Array) -> Iterator[tuple[int, Array | slice]]:
    """Each distinct whole number, and its rows."""
    if len(keys) and (keys == keys[0]).all():
        yield int(keys[0]), slice(None)
    else:
        yield from ((key, np.flatnonzero(keys == key)) for key in np.unique(keys).tolist())


def as_complex(pairs: Array) -> Array:
    return np.ascontiguousarray(pairs, np.float32).view(np.complex64)[..., 0]


def addresses(octets: Array) -> Array:
    """Of (packets, 6) bytes."""
    return octets[:, :2].view(">u2")[:, 0].astype(np.int64) << 32 | octets[:, 2:].view(">u4")[:, 0]


def show_address(address: int) -> str:
    return address.to_bytes(6).hex(":")


def parse_addresses(typed: tuple[str, ...]) -> tuple[int, ...]:
    found: list[int] = []
    for text in typed:
        if not re.fullmatch(r"[0-9a-fA-F]{12}", digits := re.sub(r"[:.\s-]", "", text)):
            raise InputError(f"--user {text!r}: not a Wi-Fi address; write it like 1a:00:00:00:00:00")
        if int(digits, 16) in found:
            raise InputError(f"--user {text!r} is given twice; each sender needs an address of its own")
        found.append(int(digits, 16))
    return tuple(found)


def show_dropped(dropped: Counter[str]) -> str:
    return "; ".join(f"{count:,} {reason}" for reason, count in dropped.most_common() if count)
