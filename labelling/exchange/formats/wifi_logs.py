"""Reading a Wi-Fi radio's saved log: its packets, and when each was heard."""

import codecs
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, TypeGuard

import numpy as np

from ....common.arrays import Array
from ....common.errors import InputError
from ....common.wifi.esp32 import Esp32Decoder
from ....common.wifi.feitcsi import FeitCsiDecoder
from ....common.wifi.intel5300 import Intel5300Decoder
from ....common.wifi.packets import CLOCK_WRAP_US, Decoder, Packets
from ....common.wifi.pcap import NexmonPcapDecoder

WifiFormat = Literal["esp32", "nexmon", "feitcsi", "intel5300"]
DECODERS: dict[str, Callable[[str | None], Decoder]] = {
    "esp32": lambda chip: Esp32Decoder(),
    "nexmon": NexmonPcapDecoder,
    "feitcsi": lambda chip: FeitCsiDecoder(),
    "intel5300": lambda chip: Intel5300Decoder(),
}
TEXT_BYTES, BINARY_BYTES = 1 << 20, 1 << 21  # decoded at once; these sizes are the quickest
SCRATCH_BYTES = 30 << 20
LONGEST_WRAPPED_US = (
    60_000_000  # a clock that falls has wrapped if it was this near its end; else it restarted
)
MAX_DRIFT = 1e-4


def is_wifi(format: str) -> TypeGuard[WifiFormat]:
    return format in DECODERS


def read_log(path: Path, decoder: Decoder) -> Iterator[tuple[Packets, float]]:
    """Each batch, and the share of the log that has been read."""
    is_text = isinstance(decoder, Esp32Decoder)
    # Once so large a block has been freed, glibc keeps smaller ones for reuse. Else it hands each batch's
    # arrays back to the system, and getting them again takes as long as the decoding.
    np.empty(SCRATCH_BYTES, np.uint8)
    try:
        with path.open("rb") as file:
            # PowerShell saves redirected text as UTF-16.
            wide = is_text and file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            done, size = 0, path.stat().st_size
            while data := file.read(TEXT_BYTES if is_text else BINARY_BYTES):
                done += len(data)
                for batch in decoder.feed(data.replace(b"\0", b"") if wide else data):
                    yield batch, done / max(size, done)
        yield from ((batch, 1.0) for batch in decoder.finish())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def stray_stamps(clock_us: Array) -> Array:
    """Those that do not lie between their neighbours, as when a line has lost a digit."""
    stray = np.zeros(len(clock_us), bool)
    before = clock_us[:-2]
    to_next_us = (clock_us[2:] - before) % CLOCK_WRAP_US
    stray[1:-1] = ((clock_us[1:-1] - before) % CLOCK_WRAP_US > to_next_us) & (to_next_us < CLOCK_WRAP_US // 2)
    return stray


def radio_times(heads: Array) -> tuple[Array, Array]:
    """Of HEADS in their order: the radio's clock in ns, counted on past its wraps; and its restarts."""
    steps_us = np.diff(heads["clock_us"], prepend=heads["clock_us"][:1])
    wrapped = (steps_us < 0) & (steps_us + CLOCK_WRAP_US < LONGEST_WRAPPED_US)
    restarted = ((steps_us < 0) & ~wrapped) | (np.diff(heads["boots"], prepend=heads["boots"][:1]) > 0)
    wraps, restarts = wrapped.cumsum(), restarted.cumsum()
    wraps -= wraps[np.searchsorted(restarts, restarts)]
    return 1000 * (heads["clock_us"] + wraps * CLOCK_WRAP_US), restarts


def unix_times_ns(logged_ns: Array, radio_ns: Array, restarts: Array) -> Array:
    """A computer logs each line after a wait that varies, so the quickest show the time. 0 if unknown."""
    unix_ns = np.zeros(len(radio_ns), np.int64)
    for rows in np.split(np.arange(len(restarts)), np.flatnonzero(np.diff(restarts)) + 1):
        if (known := logged_ns[rows] > 0).any():
            lags_ns = logged_ns[rows] - radio_ns[rows]
            least_ns = lags_ns[known].min()
            late_ns = np.where(known, lags_ns - least_ns, np.inf)
            drift_ns = MAX_DRIFT * (radio_ns[rows] - radio_ns[rows[0]])
            from_earlier = np.minimum.accumulate(late_ns - drift_ns) + drift_ns
            from_later = np.minimum.accumulate((late_ns + drift_ns)[::-1])[::-1] - drift_ns
            unix_ns[rows] = radio_ns[rows] + least_ns + np.minimum(from_earlier, from_later).astype(np.int64)
    return unix_ns
