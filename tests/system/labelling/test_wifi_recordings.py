"""Real Wi-Fi recordings, against their makers' values and through the checks."""

from dataclasses import replace

import numpy as np
import pytest
from wifi_streams import decode

from csirig.labelling import open_dataset
from csirig.labelling.checks.checker import SampleChecker
from csirig.labelling.exchange.formats.wifi_import import decode_log, wifi_source
from csirig.labelling.exchange.formats.wifi_logs import DECODERS
from csirig.labelling.exchange.importing import import_dataset
from csirig.labelling.exchange.source import Supplied

# The key of the maker's values, the samples and tones that are kept, and the carrier in MHz.
RECORDINGS = {
    "esp32/tool_example_csi.csv": ("esp32_tool_example_csi", 12, 52, 2412),
    "esp32/tool_aggregated.csv": ("esp32_tool_aggregated", 33, 51, 2437),
    "esp32/tool_legacy_200.csv": ("esp32_tool_legacy_200", 199, 51, 2447),
    "esp32/espcsi_25_fields.txt": ("esp32_espcsi_25_fields", 14, 52, 2472),
    "esp32/espcsi_15_fields.txt": ("esp32_espcsi_15_fields_line0", 1, 114, 2452),
    "nexmon/example_43455c0.pcap": ("nexmon_43455c0", 566, 52, 5180),
    "nexmon/example_4366c0.pcap": ("nexmon_4366c0", 293, 52, 5500),
    "nexmon/example_4358.pcap": ("nexmon_4358_unscaled", 1, 233, 5775),
    "feitcsi/HT20_2452.csi": ("feitcsi_HT20_2452", 48, 52, 2452),
    "feitcsi/HT40_2452.csi": ("feitcsi_HT40_2452", 34, 108, 2452),
    "feitcsi/VHT80_5500.csi": ("feitcsi_VHT80_5500", 40, 234, 5530),
    "feitcsi/HESU20_5500.csi": ("feitcsi_HESU20_5500", 28, 234, 5500),
    "intel5300/example.dat": ("intel5300_example", 26, 30, 5320),
    "intel5300/sample_0x1_ap.dat": ("intel5300_sample_0x1_ap", 540, 30, 5320),
}
every_recording = pytest.mark.parametrize("name", RECORDINGS)


@pytest.fixture
def captures(reference_data):
    return reference_data / "data/captures"


def flags_for(name):
    return Supplied(carrier_hz=RECORDINGS[name][3] * 1e6 if name.startswith(("feit", "intel")) else None)


@every_recording
def test_a_recording_decodes_to_its_makers_values(captures, name):
    format, key = name.partition("/")[0], RECORDINGS[name][0]
    got = [values for _, _, values in decode(DECODERS[format](None), (captures / name).read_bytes())]
    with np.load(captures / "expected/csi.npz") as expected:
        theirs = expected[key]
        if "15_fields" in name:
            assert np.array_equal(got.pop()[0], expected[key.replace("line0", "line1")])
    ours = np.array(got)
    if format == "feitcsi":
        theirs = theirs.transpose(0, 2, 3, 1)
    elif format == "intel5300":
        theirs = theirs.swapaxes(1, 2)
    else:
        ours = ours.reshape(-1, ours.shape[-1])
    ours = ours[: len(theirs)]
    if "4358" in name:
        ours = ours * 2**26
    elif "4366c0" in name:  # the maker gives each packet's largest part 11 bits, and cuts towards 0
        parts = ours.view(np.float32)
        ours = np.trunc(parts * 2 ** (10 - np.floor(np.log2(np.abs(parts).max(1, keepdims=True))))).view("c8")
    assert np.allclose(ours, theirs, rtol=0, atol=1e-4)


@every_recording
def test_a_recording_imports(captures, name, tmp_path):
    import_dataset(captures / name, tmp_path / "out", name.partition("/")[0], flags_for(name))
    with open_dataset(tmp_path / "out") as data:
        assert (len(data), data.csi.shape[2], data.setup.carrier_hz / 1e6) == RECORDINGS[name][1:]
        # No bin of junk, and no empty one.
        power = np.mean(np.abs(data.csi[:]) ** 2, axis=(0, 1))
        assert power.max() < 10 * power.mean() and power.min() > 1e-3 * power.mean()


def flagged(csi, source):
    """Unlike an import's, these checks never come to accept a change."""
    radio = replace(source.setup.radio(), antenna_step_deg=source.antenna_step_deg)
    checker = SampleChecker(1, carrier_hz=source.setup.carrier_hz, radio=radio)
    return [row for row, each in enumerate(csi) if checker.judge(each[None], np.zeros((1, 2)))[0]]


def opened(captures, name):
    source = wifi_source(captures / name, name.partition("/")[0], flags_for(name))
    return source.read_rows(np.arange(len(source.labels))), source


@every_recording
def test_under_2_percent_of_a_still_recording_are_flagged(captures, name):
    csi, source = opened(captures, name)
    assert len(flagged(csi, source)) < 0.02 * len(csi)


def with_echo(csi, source, power_db, rng):
    """A person adds a path, 20 to 100 ns after the others, with a phase of its own at each antenna."""
    delay = np.exp(-2j * np.pi * source.setup.frequencies_hz[0] * rng.uniform(20e-9, 100e-9))
    return csi * (1 + 10 ** (power_db / 20) * delay * np.exp(2j * np.pi * rng.random((len(csi), 1))))


@pytest.mark.parametrize("name", [name for name in RECORDINGS if "feitcsi" in name])
def test_real_changes_are_flagged_although_rates_and_small_turns_are_not(captures, name):
    csi, source = opened(captures, name)
    rng = np.random.default_rng(0)
    for row in range(16, len(csi), 3):
        for changed in (with_echo(csi[row], source, -10, rng), csi[row] * np.exp([[0], [0.6j]])):
            assert row in flagged([*csi[:row], changed], source)


def test_the_spectra_of_a_sender_s_rates_are_made_one(captures):
    def spread(csi):
        shapes = np.linalg.norm(csi, axis=1) / np.linalg.norm(csi, axis=(1, 2))[:, None]
        return np.sum((shapes - np.median(shapes, axis=0)) ** 2, axis=1).max()

    name = "feitcsi/HT20_2452.csi"
    (as_heard,) = decode_log(captures / name, "feitcsi", Supplied()).csi.values()
    csi, source = opened(captures, name)
    assert spread(as_heard.filled) > 0.015 and spread(csi) < 0.001
    assert np.allclose(np.angle(csi / as_heard.filled), 0, atol=1e-5)
    assert "17 packets" in source.setup.scene["changes"][-1]
