"""Wi-Fi logs as people save them, and their labels."""

import numpy as np
import pytest
from wifi_streams import FORMATS, OTHER, SENDER, UNIX_US, esp32_line, feitcsi_record, rippled

from csirig.common.errors import InputError
from csirig.labelling import open_dataset
from csirig.labelling.curation.judgement import judge
from csirig.labelling.exchange.export import export_datasets
from csirig.labelling.exchange.formats.wifi_import import wifi_source
from csirig.labelling.exchange.formats.wifi_logs import DECODERS
from csirig.labelling.exchange.importing import import_dataset
from csirig.labelling.exchange.publishing.publication import load_publication
from csirig.labelling.exchange.source import Supplied
from csirig.labelling.store.verify import verify
from csirig.labelling.tracker.options import TrackerOptions


def write_log(path, count=10, seed=0, first_us=1000, period_us=10_000, ending=lambda n: b"", **keys):
    values = rippled(np.random.default_rng(seed), (count, 64))
    lines = [esp32_line(each, first_us + period_us * n, **keys) for n, each in enumerate(values)]
    with path.open("ab") as file:
        file.write(b"".join(line[:-1] + ending(n) + b"\n" for n, line in enumerate(lines)))
    return path


def labels_of(path, **supplied):
    return wifi_source(path, "esp32", Supplied(**supplied)).labels


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_log_that_windows_saved_gives_the_same(tmp_path, encoding):
    plain = write_log(tmp_path / "plain.txt")
    text = "rst:0x1 (POWERON_RESET)\n" + plain.read_text() + plain.read_text()[:200]
    (tmp_path / "saved.txt").write_text(text, encoding, newline="\r\n")
    ours, theirs = (wifi_source(path, "esp32", Supplied()) for path in (plain, tmp_path / "saved.txt"))
    assert np.array_equal(ours.read_rows(np.arange(10)), theirs.read_rows(np.arange(len(theirs.labels))))
    assert "Packets left out: 1 cut or damaged." in theirs.found


def test_logs_take_their_positions_by_name(tmp_path):
    for seed, name in enumerate(["p10.csv", "p2.csv", "P1.txt"]):
        write_log(tmp_path / name, 2 + seed, seed)
    listing = tmp_path / "positions.csv"
    listing.write_text("File;x [m];y [m]\np1;1;0,5\nlogs\\p2.csv;2;0,5\np10.csv;10;0,5\n")
    labels = labels_of(tmp_path, labels=listing, height_mm=7)
    assert labels["position_mm"].tolist() == [[x, 500, 7] for x in [1000] * 4 + [2000] * 3 + [10000] * 2]
    with pytest.raises(InputError, match="--labels"):
        labels_of(tmp_path)
    for rows, problem in [
        ("p1,1,1\np2,2,2", "no row for p10"),
        ("p3,1,1", "no logs named"),
        ("p1,1,\n", "whole"),
    ]:
        listing.write_text(f"file,x_mm,y_mm\n{rows}")
        with pytest.raises(InputError, match=problem):
            labels_of(tmp_path, labels=listing)


def test_a_second_sender_must_be_chosen_and_no_export_names_either(tmp_path):
    log = write_log(write_log(tmp_path / "log.txt"), 30, first_us=10**6, sender=OTHER)
    with pytest.raises(InputError, match=f"--user: {OTHER} \\(30\\), {SENDER} \\(10\\)"):
        labels_of(log)
    with pytest.raises(InputError, match="no packet is from"):
        labels_of(log, transmitters=("00:00:00:00:00:01",))
    supplied = Supplied(transmitters=(SENDER.upper().replace(":", "-"),), position_mm=(100, 200, 300))
    assert import_dataset(log, tmp_path / "data", "esp32", supplied).samples == 10
    publication = load_publication(None, publish=["scene"])
    export_datasets([tmp_path / "data"], tmp_path / "out", "hdf5", publication=publication)
    published = b"".join(file.read_bytes().lower() for file in (tmp_path / "out").rglob("*.*"))
    assert b"scaled to its rssi" in (tmp_path / "out/README.md").read_bytes().lower()
    assert not any(
        form in published for form in (SENDER.encode(), OTHER.encode(), b"1a0000000000", b"1a-00-")
    )


def tracked_x_mm(tmp_path, log, **supplied):
    """On a track at 1 m/s, whose x is 0 at UNIX_US."""
    times_s = np.arange(-100, 400) / 100
    rows = "".join(
        f"{UNIX_US / 1e6 + each:.2f},{1000 * each:.1f},{100 * np.sin(each):.3f},900\n" for each in times_s
    )
    (tmp_path / "track.csv").write_text("time,x_mm,y_mm,z_mm\n" + rows)
    format = "nexmon" if log.suffix == ".pcap" else "esp32"
    import_dataset(log, tmp_path / "out", format, Supplied(trajectory=tmp_path / "track.csv", **supplied))
    with open_dataset(tmp_path / "out") as data:
        return data.labels["position_mm"][:, 0]


def test_a_trajectory_labels_by_the_quickest_lines_across_a_wrap_and_a_lost_digit(tmp_path):
    def logged(n):  # in bursts, as from a pipe
        return f",{UNIX_US / 1e6 + (n // 20 * 20 + 19) / 100:.3f}".encode()

    log = write_log(tmp_path / "log.txt", 200, first_us=2**32 - 10**6, ending=logged)
    log.write_bytes(log.read_bytes().replace(b",500000,", b",50000,"))
    assert tracked_x_mm(tmp_path, log) == pytest.approx(np.delete(np.arange(200), 150) * 10, abs=0.2)


def test_a_pcap_has_its_own_times(tmp_path):
    format = FORMATS["nexmon-pi"]
    (tmp_path / "log.pcap").write_bytes(format.header + b"".join(format.records(50, first_us=0)[1]))
    assert tracked_x_mm(tmp_path, tmp_path / "log.pcap") == pytest.approx(np.arange(50) * 10, abs=0.2)


def test_a_log_with_no_time_of_day_needs_its_start_and_one_clock(tmp_path):
    log = write_log(tmp_path / "log.txt", 50, first_us=5 * 10**6)
    with pytest.raises(InputError, match="--log-start"):
        tracked_x_mm(tmp_path, log)
    x_mm = tracked_x_mm(tmp_path, log, log_start="1790000000.5")
    assert x_mm == pytest.approx(500 + np.arange(50) * 10, abs=0.2)
    with pytest.raises(InputError, match="starts anew at packet 51"):
        labels_of(write_log(log), trajectory=log, tracker=TrackerOptions(start="first"))


@pytest.mark.parametrize("format", DECODERS)
@pytest.mark.parametrize("content", [b"", b"time,x,y\n1,2,3\n" * 40])
def test_a_file_of_another_kind_is_refused(tmp_path, format, content):
    (tmp_path / "log").write_bytes(content)
    with pytest.raises(InputError, match=r"no whole packet|not in the pcap format"):
        import_dataset(tmp_path / "log", tmp_path / "out", format)
    assert not (tmp_path / "out").exists()


def still_packets(rates, seed=0, tilt=0.5):
    """Of one channel, whose band is tilted at MCS 7."""
    rng, channel = np.random.default_rng(seed), rippled(np.random.default_rng(seed), (2, 1, 56), 2000)
    gains = 1 + tilt * np.outer(np.equal(rates, 7), np.linspace(-1, 1, 56))
    noise = rng.normal(0, 10, (len(rates), 2, 1, 56, 2)) @ [1, 1j]
    return np.round((channel * gains[:, None, None] + noise) * np.exp(6j * rng.random((len(rates), 1, 1, 1))))


def write_feitcsi(path, values, rates):
    each = enumerate(zip(values, rates, strict=True))
    path.write_bytes(b"".join(feitcsi_record(own, 10_000 * n, rate=0x200 | rate) for n, (own, rate) in each))
    return path


def test_what_one_log_shows_of_a_rate_evens_out_another_log_too(tmp_path):
    switching = [0] * 30 + [7, 7, 0, 0] * 5
    write_feitcsi(tmp_path / "a.csi", still_packets(switching), switching)
    write_feitcsi(tmp_path / "b.csi", still_packets([7] * 9), [7] * 9)
    source = wifi_source(tmp_path, "feitcsi", Supplied(carrier_hz=2437e6, position_mm=(0, 0, 0)))
    amplitudes = np.abs(source.read_rows(np.arange(59)))
    assert np.abs(amplitudes / amplitudes[0] - 1).max() < 0.1 and "19 packets" in source.found[-1]


@pytest.mark.parametrize("moves", [False, True])
def test_rates_that_share_a_spectrum_are_left_alone(tmp_path, moves):
    rates = np.random.default_rng(0).choice([0, 0, 0, 3, 7], 200).tolist()
    values = rippled(np.random.default_rng(0), (200, 2, 1, 56)) if moves else still_packets(rates, tilt=0)
    log = write_feitcsi(tmp_path / "log", values, rates)
    assert "rate" not in " ".join(wifi_source(log, "feitcsi", Supplied(carrier_hz=2437e6)).found)


def test_the_checks_flag_a_change_and_what_is_set_aside_is_not_missing(tmp_path):
    values = still_packets([0] * 40)
    values[20, 1] *= np.exp(0.1j)  # as the card's own gain control does
    values[25, 1] *= np.exp(0.7j)
    values[30], values[35] = 0, values[33]
    log = write_feitcsi(tmp_path / "log", np.round(values), [0] * 40)
    done = import_dataset(log, tmp_path / "out", "feitcsi", Supplied(carrier_hz=2437e6, check=True))
    assert done.rejected == {"empty CSI": 1, "frozen frame": 1} and "flag 2 of 39" in done.found[-1]
    with open_dataset(tmp_path / "out") as data:
        assert np.flatnonzero(data.labels["flags"]).tolist() == [25]
    assert judge(tmp_path / "out").complete and verify(tmp_path / "out") == []
