"""Wi-Fi decoders: packets a second, live and from a log, beside csiread if that is installed.

All figures are for each second of processor time, the best of three runs.
"""

import shutil
import time
from importlib.util import find_spec

from harness import benchmark, figure

import numpy as np
from wifi_streams import FORMATS, PCAP_HEADER, UNIX_US, esp32_line, nexmon_datagram, pcap_record, rippled

from csirig.labelling.exchange.formats.wifi_import import decode_log
from csirig.labelling.exchange.formats.wifi_logs import DECODERS, read_log
from csirig.labelling.exchange.importing import import_dataset
from csirig.labelling.exchange.source import Supplied
from csirig.rig.wifi.receiver import Piece, Receiver

RECORDS = 500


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


def rate(count, work, *arguments):
    costs_s = []
    for _ in range(3):
        began_s = time.process_time()
        work(*arguments)
        costs_s.append(time.process_time() - began_s)
    return count / min(costs_s)


def one_by_one(format, header, records):
    receiver = Receiver(lambda: DECODERS[format](None))
    for number, record in enumerate([header, *records]):
        receiver.take(Piece(record, number * 10**7, 0))
        if receiver.tally and not receiver.latest:
            sender, kind = next(iter(receiver.tally))
            receiver.keep((sender,), kind)
    assert receiver.latest


def decoded(path, format):
    return list(read_log(path, DECODERS[format](None)))


def imported(path, format):
    shutil.rmtree(path.with_name("dataset"), ignore_errors=True)
    import_dataset(path, path.with_name("dataset"), format, Supplied(carrier_hz=5210e6))


def by_csiread(path, count, reader, *options):
    import csiread

    data = getattr(csiread, reader)(str(path), *options, if_report=False)
    data.read()
    assert len(data.csi) == count


with benchmark(__doc__) as arguments:
    for name, format, records, peer in streams():
        header, path = PCAP_HEADER * (format == "nexmon"), arguments.work / "log"
        count = RECORDS * (2 if arguments.quick else 10 if format == "esp32" else 60)
        path.write_bytes(header + b"".join(records) * (count // RECORDS))
        if format != "intel5300":
            figure(
                f"{name}: live, one packet at a time",
                rate(RECORDS, one_by_one, format, header, records),
                "/s",
            )
        figure(f"{name}: a log to arrays", rate(count, decoded, path, format), "/s")
        if peer and find_spec("csiread"):
            figure(f"{name}: the same by csiread", rate(count, by_csiread, path, count, *peer), "/s")
        figure(f"{name}: to cleaned arrays", rate(count, decode_log, path, format, Supplied()), "/s")
        figure(f"{name}: to a dataset on disk", rate(count, imported, path, format), "/s")
