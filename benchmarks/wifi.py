"""Wi-Fi decoders and imports: packets a second, beside csiread if that is installed.

All figures are of processor time, the best of three runs. Logs of public recordings, repeated to the same
length, are added if CSIRIG_REFERENCE_DATA names the folder that holds them.
"""

import os
import shutil
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

from harness import benchmark, figure, run_command

import numpy as np
import wifi_peer
from wifi_streams import FORMATS, PCAP_HEADER, UNIX_US, esp32_line, nexmon_datagram, pcap_record, rippled

from csirig.labelling.exchange.formats.wifi_import import decode_log
from csirig.labelling.exchange.formats.wifi_logs import DECODERS, read_log
from csirig.labelling.exchange.importing import import_dataset
from csirig.labelling.exchange.source import Supplied
from csirig.rig.wifi.receiver import Piece, Receiver

RECORDS, PACKETS = 500, 30_000
# The file, its format, its packets, and the name and arguments of csiread's reader.
RECORDED = [
    ("esp32/tool_example_csi.csv", "esp32", 13, ("ESP32",)),
    ("nexmon/example_43455c0.pcap", "nexmon", 566, ("Nexmon", "43455c0", 80)),
    ("nexmon/example_4366c0.pcap", "nexmon", 293, ("Nexmon", "4366c0", 80)),
    ("intel5300/sample_0x1_ap.dat", "intel5300", 540, ("Intel",)),
]


def wide_nexmon(chip):
    datagrams = [nexmon_datagram(each, chanspec=0xE02A, chip=chip) for each in channels(256)]
    return [pcap_record(each, UNIX_US + 10_000 * n) for n, each in enumerate(datagrams)]


def channels(bins):
    return rippled(np.random.default_rng(0), (RECORDS, bins))


def streams():
    """The name, the format, the records, and the name and arguments of csiread's reader."""
    wide = [esp32_line(each, 10_000 * n, secondary=2, wide=1) for n, each in enumerate(channels(192))]
    yield "esp-csi, 384 values", "esp32", wide, None
    yield "ESP32-CSI-Tool, 128 values", "esp32", FORMATS["csi-tool"].records(RECORDS)[1], ("ESP32",)
    yield "Nexmon 43455c0, 80 MHz", "nexmon", wide_nexmon(0x65), ("Nexmon", "43455c0", 80)
    yield "Nexmon 4366c0, 80 MHz", "nexmon", wide_nexmon(0x6A), ("Nexmon", "4366c0", 80)
    yield "FeitCSI, HT20 2 x 1", "feitcsi", FORMATS["feitcsi"].records(RECORDS)[1], None
    yield "Intel 5300, 3 x 2", "intel5300", FORMATS["intel5300"].records(RECORDS)[1], ("Intel",)


def one_by_one(format, header, records):
    receiver = Receiver(lambda: DECODERS[format](None))
    for number, record in enumerate([header, *records]):
        receiver.take(Piece(record, number * 10**7, 0))
        if receiver.tally and not receiver.latest:
            sender, kind = next(iter(receiver.tally))
            receiver.keep((sender,), kind)
    assert receiver.latest


def decoded(path, format, count):
    """What csiread does: every bin of every packet, in one complex array."""
    pairs, done = None, 0
    for batch, _ in read_log(path, DECODERS[format](None)):
        pairs = np.empty((count, *batch.pairs.shape[1:]), np.float32) if pairs is None else pairs
        pairs[done : done + len(batch)] = batch.pairs
        done += len(batch)
    assert done == count


def rates(count, out, works):
    """They take turns, so that a busy spell slows all alike."""
    costs_s = {name: [] for name in works}
    for _ in range(3):
        for name, (work, *arguments) in works.items():
            shutil.rmtree(out, ignore_errors=True)
            began_s = time.process_time()
            work(*arguments)
            costs_s[name].append(time.process_time() - began_s)
    return {name: count / min(each) for name, each in costs_s.items()}


def compare(name, format, header, body, packets, peer, arguments):
    path, out = arguments.work / "log", arguments.work / "dataset"
    count = packets * (copies := 2 if arguments.quick else PACKETS // packets)
    path.write_bytes(header + body * copies)
    works = {
        "a log to arrays": (decoded, path, format, count),
        "to cleaned arrays": (decode_log, path, format, Supplied()),
        "a whole import": (import_dataset, path, out, format, Supplied(carrier_hz=5210e6)),
    }
    if peer and find_spec("csiread"):
        works["csiread to arrays"] = wifi_peer.read, path, *peer
        works["csiread and the least dataset"] = wifi_peer.make_dataset, path, out, *peer
    for work, rate in rates(count, out, works).items():
        figure(f"{name}: {work}", rate, "/s")


def whole_commands(arguments):
    """With Python's start, and all that each loads."""
    path, out, body = arguments.work / "log", arguments.work / "dataset", b"".join(wide_nexmon(0x65))
    for copies in (1,) if arguments.quick else (1, 600):
        path.write_bytes(PCAP_HEADER + body * copies)
        name = f"Nexmon 43455c0, {copies * RECORDS:,} packets"
        shutil.rmtree(out, ignore_errors=True)
        figure(f"{name}: csirig import", run_command("import", path, out, "--format", "nexmon").cpu_s, "s")
        if find_spec("csiread"):
            shutil.rmtree(out)
            before_s = sum(os.times()[2:4])
            subprocess.run(
                [sys.executable, wifi_peer.__file__, path, out, "Nexmon", "43455c0", "80"], check=True
            )
            figure(
                f"{name}: a program of csiread and the least dataset", sum(os.times()[2:4]) - before_s, "s"
            )


with benchmark(__doc__) as arguments:
    for name, format, records, peer in streams():
        header = PCAP_HEADER * (format == "nexmon")
        if format != "intel5300":
            live = {"live, one packet at a time": (one_by_one, format, header, records)}
            for work, rate in rates(RECORDS, arguments.work / "dataset", live).items():
                figure(f"{name}: {work}", rate, "/s")
        compare(name, format, header, b"".join(records), RECORDS, peer, arguments)
    captures = Path(os.environ.get("CSIRIG_REFERENCE_DATA", arguments.work), "data/captures")
    for name, format, packets, peer in RECORDED if captures.exists() else ():
        log, start = (captures / name).read_bytes(), len(PCAP_HEADER) * (format == "nexmon")
        compare(name, format, log[:start], log[start:], packets, peer, arguments)
    rows = arguments.work / "dataset"
    floor = {"rows": (lambda: rows.mkdir() or wifi_peer.write_rows(rows / "floor.sqlite", PACKETS),)}
    figure("SQLite alone: rows of five numbers, with no index", rates(PACKETS, rows, floor)["rows"], "/s")
    whole_commands(arguments)
