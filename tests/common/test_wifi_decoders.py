"""The decoders, on streams that are cut, joined and damaged."""

import re
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from wifi_streams import (
    FORMATS,
    PCAP_HEADER,
    SENDER,
    UNIX_US,
    decode,
    esp32_line,
    feitcsi_record,
    intel_record,
    nexmon_datagram,
    pcap_record,
    rippled,
    with_lengths,
)

from csirig.common.errors import InputError
from csirig.common.wifi.cleaning import Cleaner
from csirig.common.wifi.esp32 import Esp32Decoder
from csirig.common.wifi.feitcsi import FeitCsiDecoder
from csirig.common.wifi.intel5300 import Intel5300Decoder
from csirig.common.wifi.nexmon import NexmonUdpDecoder
from csirig.common.wifi.number_lines import read_number_lines
from csirig.common.wifi.packets import DAMAGED, show_address
from csirig.common.wifi.pcap import NexmonPcapDecoder
from csirig.common.wifi.tones import bonded_centre_hz, sender_turns

seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)
every_format = pytest.mark.parametrize("name", FORMATS)
STREAMS = {name: format.records(8) for name, format in FORMATS.items()}
shares = st.floats(0, 1)


def numbers_of(name, stream, splits=()):
    """Which of the stream's packets come out. Each must be right, in all the chains that it has."""
    format, (values, _) = FORMATS[name], STREAMS[name]
    stream = format.header + stream
    edges = [0, *sorted(round(share * len(stream)) for share in splits), len(stream)]
    numbers = []
    for _, _, got in decode(format.decoder(), *map(stream.__getitem__, map(slice, edges, edges[1:]))):
        if got.shape == format.shape:
            (number,) = np.flatnonzero((values == got).all(axis=(1, 2, 3)))
            numbers.append(number)
        else:  # a packet that lost a chain is of another kind
            assert (values == got).all(axis=(2, 3)).any()
    return numbers


@every_format
@seeded
@given(splits=st.lists(shares, max_size=30))
def test_a_stream_gives_the_same_however_it_is_divided(name, splits):
    assert numbers_of(name, b"".join(STREAMS[name][1]), splits) == list(range(8))


@every_format
@seeded
@given(end=shares)
def test_a_stream_that_ends_early_loses_only_its_last_packet(name, end):
    records = STREAMS[name][1]
    stream = b"".join(records)[: round(end * sum(map(len, records)))]
    whole = int(np.searchsorted(np.cumsum(list(map(len, records))), len(stream), side="right"))
    assert numbers_of(name, stream) in (
        list(range(whole)),
        list(range(whole + stream.endswith((b"]", b'"')))),
    )


@every_format
@seeded
@given(row=st.integers(1, 6), at=shares, lost=st.integers(6, 200), splits=st.lists(shares, max_size=4))
def test_lost_bytes_give_no_wrong_packet_and_spare_those_far_away(name, row, at, lost, splits):
    """Fewer bytes could all be digits of one number, whose loss no line shows."""
    records = STREAMS[name][1]
    first = sum(map(len, records[:row])) + int(at * (len(records[row]) - 1))
    stream = b"".join(records)
    assert set(numbers_of(name, stream[:first] + stream[first + lost :], splits)) >= set(range(8)) - {
        *range(row - 1, row + 2)
    }


@every_format
@seeded
@given(row=st.integers(0, 6), kept=shares)
def test_a_cut_packet_that_runs_into_the_next_is_dropped(name, row, kept):
    records = list(STREAMS[name][1])
    records[row] = records[row][: int(kept * (len(records[row]) - 4))]
    numbers = numbers_of(name, b"".join(records))
    assert row not in numbers and set(numbers) >= set(range(8)) - {row - 1, row}


@every_format
@seeded
@given(row=st.integers(0, 6), at=st.floats(0.3, 0.9), junk=st.binary(min_size=1, max_size=300))
def test_bytes_within_a_packet_drop_it(name, row, at, junk):
    records = list(STREAMS[name][1])
    at = int(at * len(records[row]))
    records[row] = records[row][:at] + b"I (12) wifi: " + junk + records[row][at:]
    assert set(numbers_of(name, b"".join(records))) >= set(range(8)) - {row}


@every_format
@seeded
@given(changes=st.lists(st.tuples(shares, st.integers(0, 255)), max_size=60), junk=st.binary(max_size=400))
def test_any_damage_leaves_packets_that_can_be_cleaned(name, changes, junk):
    format, stream = FORMATS[name], bytearray(b"".join(STREAMS[name][1][:3]))
    for at, byte in changes:  # most of them in the first header, where they matter
        stream[int(at**4 * (len(stream) - 1))] = byte
    decoder = format.decoder()
    for batch in decoder.feed(format.header + bytes(stream) + junk) + decoder.finish():
        csi = Cleaner(batch.kind).csi(batch)
        assert csi.shape[1:] == (batch.kind.antennas, len(batch.kind.tones)) and np.isfinite(csi).all()


@every_format
def test_two_logs_may_be_joined(name):
    stream = b"".join(STREAMS[name][1])
    assert numbers_of(name, stream + FORMATS[name].header + stream) == [*range(8), *range(8)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b" 5 ", b" 500 "),
        (b" 5 ", b" 05 "),
        (b" 5 ", b" 5-5 "),
        (b" 5 ", b" - "),
        (b",-50,", b",-500,"),
        (b"1a:", b"1:"),
    ],
)
def test_an_esp32_line_that_no_board_prints_is_dropped(old, new):
    line, decoder = esp32_line(np.full(64, 5 + 5j), 1, firmware="csi-tool"), Esp32Decoder()
    assert len(decode(decoder, line + line.replace(old, new, 1))) == 1 and decoder.dropped[DAMAGED] == 1


@seeded
@given(
    st.lists(
        st.one_of(st.text("-0123456789, x", max_size=9), st.lists(st.integers(-(10**6), 10**6)).map(str))
    )
)
def test_lists_of_numbers_are_read_as_printf_wrote_them_or_not_at_all(texts):
    texts = [text.strip("[]") for text in [*texts, "0 -7 42 -42 128 -128 -32768 10000"]]
    numbers, firsts, counts = read_number_lines([text.encode() for text in texts])
    for text, first, count in zip(texts, firsts, counts, strict=True):
        words = re.split(", ?| ", text)
        printed = all(re.fullmatch("0|-?[1-9][0-9]{0,4}", word) for word in words)
        printed = printed and all(-(2**15) <= int(word) < 2**15 for word in words)
        assert numbers[first : first + count].tolist() == (list(map(int, words)) if printed else [])


def test_esp32_lines_come_among_chatter_as_terminals_save_them():
    line = esp32_line(np.full(64, 3 - 4j), 2**32 - 5).rstrip()
    saved = [
        b"\x80\xf8\x00ets Jul 29 2019\r\nrst:0x1 (POWERON_RESET)\r\ntype,role,len,CSI_DATA\r\n",
        b"[2027-01-02 10:00:00] " + line + b"\r\r\n",
        b"\x1b[0;32m" + line + b"\x1b[0m\r",
        line.replace(b",", b", ") + b",walking\n",
        line + b",1790000000.25\n",
        line + b",1790000001.5",
    ]
    packets = decode(decoder := Esp32Decoder(), *saved)
    assert [head["unix_ns"] for _, head, _ in packets] == [0, 0, 0, 1790000000_250_000_000, 0]
    assert {(show_address(int(head["sender"])), head["clock_us"]) for _, head, _ in packets} == {
        (SENDER, 2**32 - 5)
    }
    assert not +decoder.dropped


def as_served(decoder, *pieces):
    (batch,) = [batch for piece in pieces for batch in decoder.feed(piece)] + decoder.finish()
    csi = Cleaner(batch.kind).csi(batch)
    return batch.kind, csi


def echo(tones, width_mhz=20):
    """A delay of 50 ns, with the turns that the standard has a sender give."""
    tones = np.asarray(tones)
    turned = {20: 1, 40: np.where(tones > 0, 1j, 1), 80: np.where(tones < -64, 1, -1)}[width_mhz]
    return np.round(100 * np.exp(-2j * np.pi * tones * 312.5e3 * 50e-9) * turned)


def assert_one_echo(kind, csi):
    flat = csi * np.exp(2j * np.pi * kind.frequencies_hz(0) * 50e-9)
    assert np.abs(flat / flat[..., :1] - 1).max() < 0.03 and (np.diff(kind.tones) > 0).all()


def fft_order(count):
    return np.fft.fftfreq(count, 1 / count)


def only(tones, first, last):
    return (np.abs(tones) >= first) & (np.abs(tones) <= last)


@pytest.mark.parametrize(
    ("values", "keys", "count", "centre_mhz"),
    [
        (np.append([99, 99], echo(fft_order(64))[2:]), {}, 51, 2437),
        (echo(range(-32, 32)), {"secondary": 1}, 52, 2437),
        (np.append(np.ones(64), echo(fft_order(128), 40)), {"secondary": 2, "wide": 1}, 104, 2427),
        (echo(range(-58, 59), 40) * only(range(-58, 59), 2, 58), {"firmware": "esp-csi-c6"}, 114, 2427),
        (echo(range(-32, 32)) * only(range(-32, 32), 1, 28), {"firmware": "esp-csi-c6"}, 56, 2437),
        (echo(fft_order(64)) * only(fft_order(64), 1, 28), {"firmware": "esp-csi-c6"}, 56, 2437),
    ],
)
def test_each_esp32_layout_gives_the_echo_at_its_true_tones(values, keys, count, centre_mhz):
    kind, csi = as_served(Esp32Decoder(), esp32_line(values, 1, rssi=-40, **keys))
    assert (len(kind.tones), kind.centre_hz) == (count, centre_mhz * 1e6)
    assert_one_echo(kind, csi)
    assert np.mean(np.abs(csi) ** 2) == pytest.approx(100)  # nanowatts


def test_a_newer_esp32_line_whose_empty_bins_are_not_is_refused():
    decoder = Esp32Decoder()
    assert not decode(decoder, esp32_line(np.full(128, 5j), 1, firmware="esp-csi-c6"))
    assert "layout" in next(iter(+decoder.dropped))


@pytest.mark.parametrize(
    ("name", "centre", "width_mhz", "last", "count", "centre_mhz"),
    [("legacy", -32, 20, 26, 52, 5200), ("HT20", -32, 20, 28, 56, 5200), ("HT40", -64, 40, 58, 114, 5190),
     ("VHT80", 0, 80, 122, 241, 5210)],
)  # fmt: skip
def test_nexmon_finds_the_packet_within_a_wide_channel(name, centre, width_mhz, last, count, centre_mhz):
    tones, rng = fft_order(256) - centre, np.random.default_rng(0)
    values = echo(tones, width_mhz) * only(tones, 1 + (width_mhz > 20), last) * 10 + rng.integers(-3, 4, 256)
    values[:3] = 8000  # the firmware's status
    kind, csi = as_served(NexmonUdpDecoder(), with_lengths(nexmon_datagram(values, chanspec=0xE12A)))
    assert kind.name.startswith(name) and (len(kind.tones), kind.centre_hz) == (count, centre_mhz * 1e6)
    assert_one_echo(kind, csi)


def test_nexmon_takes_the_chip_from_the_user_and_refuses_a_wrong_one():
    datagram = nexmon_datagram(rippled(np.random.default_rng(0), (64,), 2000), chip=0x6A)
    unnamed = with_lengths(datagram[:16] + b"\x34\x12" + datagram[18:])
    assert not decode(decoder := NexmonUdpDecoder(), unnamed) and "--chip" in next(iter(+decoder.dropped))
    assert len(decode(NexmonUdpDecoder("4366c0"), unnamed)) == 1
    assert not decode(NexmonUdpDecoder("43455c0"), unnamed) and not decode(NexmonUdpDecoder("4358"), unnamed)
    assert not decode(
        NexmonUdpDecoder(), with_lengths(datagram[:-1], datagram + b"0", b"", b"\0" + datagram[1:])
    )


def test_a_pcap_may_hold_other_traffic_and_another_byte_order():
    ours, other = pcap_record(nexmon_datagram(np.full(64, 9j)), UNIX_US), pcap_record(b"a question", UNIX_US)
    assert len(decode(NexmonPcapDecoder(), PCAP_HEADER + other + ours + other + other + ours + other)) == 2
    header = struct.pack(">IHHiIII", 0xA1B23C4D, 2, 4, 0, 0, 65535, 113)  # nanoseconds, from `-i any`
    record = struct.pack(">4I", 1790000000, 7, len(ours) - 14, len(ours) - 14) + b"\0\0" + ours[16:]
    assert decode(NexmonPcapDecoder(), header + record)[0][1]["unix_ns"] == 1790000000 * 10**9 + 7
    with pytest.raises(InputError, match="editcap"):
        NexmonPcapDecoder().feed(b"\n\r\r\n" + bytes(40))


def test_feitcsi_is_conjugated_and_loses_its_pilots():
    tones = np.array([tone for tone in range(-58, 59) if abs(tone) > 1])
    values = echo(tones, 40).conj() * ~np.isin(np.abs(tones), (11, 25, 53))
    kind, csi = as_served(FeitCsiDecoder(), feitcsi_record(np.array([[values], [values]]), 1, rate=0xA00))
    assert len(kind.tones) == 108
    assert_one_echo(kind, csi)
    assert np.mean(np.abs(csi[0]) ** 2, axis=1) == pytest.approx([100, 10**1.8])


@pytest.mark.parametrize("batch", [1, 7, 200])
def test_jumps_are_undone_while_the_channel_turns(batch):
    rng, turning = np.random.default_rng(0), np.exp(0.2j * np.outer(np.arange(60), [0, 1, -2]))
    jumped = turning * 1j ** rng.integers(4, size=(60, 3)) * np.exp(6j * rng.random((60, 1)))
    records = [
        intel_record(np.round(90 * each[:, None, None] * np.ones(30)), n) for n, each in enumerate(jumped)
    ]
    decoder = Intel5300Decoder()
    batches = [got for n in range(0, 60, batch) for got in decoder.feed(b"".join(records[n : n + batch]))]
    cleaner = Cleaner(batches[0].kind)
    csi = np.concatenate([cleaner.csi(got) for got in batches + decoder.finish()])[..., 0]
    assert np.abs(np.angle(csi / csi[:, :1] / turning)).max() < 0.03


def test_wide_channels_and_their_turns_are_the_standards():
    assert [bonded_centre_hz(mhz * 1e6, 80) / 1e6 for mhz in (5180, 5500, 5530, 5805, 2437)] == [
        *(5210, 5530, 5530, 5775, 2437)
    ]
    assert sender_turns((-193, -192, -1, 6, 63, 64), 160) == (0, 2, 2, 0, 0, 2)
