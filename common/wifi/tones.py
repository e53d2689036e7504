"""Channels and tones, as IEEE 802.11 defines them. Tone 0 lies at the centre of the channel."""

from collections.abc import Iterable

from ..errors import InputError

Tones = tuple[int, ...]


def both_sides(first: int, last: int) -> Tones:
    return (*range(-last, 1 - first), *range(first, last + 1))


def mirrored(*upper: int) -> Tones:
    return (*(-tone for tone in reversed(upper)), *upper)


def copies(tones: Tones, centres: Iterable[int]) -> Tones:
    return tuple(centre + tone for centre in centres for tone in tones)


def without(tones: Tones, unwanted: Iterable[int]) -> Tones:
    return tuple(sorted(set(tones) - set(unwanted)))


LEGACY = both_sides(1, 26)
# Of 802.11n (HT) and 802.11ac (VHT), by the width in MHz.
HT = {20: both_sides(1, 28), 40: both_sides(2, 58), 80: both_sides(2, 122)}
HT[160] = copies(HT[80], (-128, 128))
HT_PILOTS = {20: mirrored(7, 21), 40: mirrored(11, 25, 53), 80: mirrored(11, 39, 75, 103)}
HT_PILOTS[160] = copies(HT_PILOTS[80], (-128, 128))
# Of 802.11ax (HE), whose tones are four times as close.
HE = {20: both_sides(2, 122), 40: both_sides(3, 244), 80: both_sides(3, 500)}
HE[160] = copies(HE[80], (-512, 512))
HE_PILOTS = {
    20: mirrored(22, 48, 90, 116),
    40: mirrored(10, 36, 78, 104, 144, 170, 212, 238),
    80: mirrored(24, 92, 158, 226, 266, 334, 400, 468),
}
HE_PILOTS[160] = copies(HE_PILOTS[80], (-512, 512))

# The lowest edge in MHz of each run of channels that are joined into wider ones, and the highest.
_BONDED_MHZ = ((5170, 5330), (5490, 5730), (5735, 5895), (5945, 7125))


def sender_turns(tones: Tones, width_mhz: int) -> Tones:
    """The quarter turns by which a sender rotates parts of a wide packet, to lower its peaks."""
    if width_mhz == 40:
        return tuple(int(tone > 0) for tone in tones)
    return tuple(2 * ((tone + width_mhz * 8 // 5) % 256 >= 64) for tone in tones) if width_mhz > 40 else ()


def channel_hz(channel: int) -> float | None:
    """None if there is no such channel at 2.4 or 5 GHz."""
    if 1 <= channel <= 14:
        return 2484e6 if channel == 14 else 2407e6 + 5e6 * channel
    return 5000e6 + 5e6 * channel if 32 <= channel <= 177 else None


def bonded_centre_hz(given_hz: float, width_mhz: int) -> float:
    """Above 5 GHz each 20 MHz channel is part of just one wider channel. Other frequencies stay as given."""
    for low_mhz, high_mhz in _BONDED_MHZ:
        above_mhz = given_hz / 1e6 - low_mhz
        if 0 < above_mhz < high_mhz - low_mhz and above_mhz % 20 == 10:
            return (low_mhz + (above_mhz // width_mhz + 0.5) * width_mhz) * 1e6
    return given_hz


def stated_centre_hz(carrier_hz: float | None, width_mhz: int) -> float:
    """For a format that does not name its channel."""
    if carrier_hz is None:
        raise InputError(
            "this radio does not say which channel it is on; add --carrier-hz, such as 2437e6 for channel 6 "
            "or 5180e6 for channel 36"
        )
    if not 2.3e9 <= carrier_hz <= 7.2e9:
        raise InputError(f"--carrier-hz {carrier_hz:g} is in no Wi-Fi band; it is in Hz, such as 5180e6")
    return bonded_centre_hz(carrier_hz, width_mhz)
