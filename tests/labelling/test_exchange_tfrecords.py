import json
from dataclasses import replace

import numpy as np
import pytest
from exchange_data import BAND, no_pictures, random_csi, write_grid  # noqa: F401
from hypothesis import given
from hypothesis import strategies as st
from twin_data import antenna_positions_mm

from csirig.common.errors import InputError
from csirig.labelling import open_dataset
from csirig.labelling.exchange.export import export_datasets
from csirig.labelling.exchange.formats.array_spec import positions_from_spec, spec_from_positions
from csirig.labelling.exchange.formats.tfrecord import read_records, write_records
from csirig.labelling.exchange.importing import import_dataset
from csirig.labelling.exchange.outdated import import_fault


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


def write_with_tensorflow(tf, path, records):
    def feature(value):
        if isinstance(value, float):
            return tf.train.Feature(float_list=tf.train.FloatList(value=[value]))
        content = value if isinstance(value, bytes) else tf.io.serialize_tensor(value).numpy()
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=[content]))

    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            features = tf.train.Features(feature={key: feature(value) for key, value in record.items()})
            writer.write(tf.train.Example(features=features).SerializeToString())


def test_tf_data_reads_an_export_as_it_reads_dichasus(tf, tmp_path):
    data = open_dataset(write_grid(tmp_path / "lab"))
    export_datasets([data.path], tmp_path / "out", "dichasus")
    kinds = {"csi": tf.string, "pos-tachy": tf.string, "snr": tf.string, "time": tf.float32}

    def parse(record):
        found = tf.io.parse_single_example(
            record, {k: tf.io.FixedLenFeature([], t) for k, t in kinds.items()}
        )
        parts = tf.io.parse_tensor(found["csi"], tf.float32)
        csi = tf.signal.fftshift(tf.complex(parts[..., 0], parts[..., 1]), axes=1)
        return csi, tf.io.parse_tensor(found["pos-tachy"], tf.float64), found["time"]

    records = tf.data.TFRecordDataset(str(tmp_path / "out/lab-000.tfrecords")).map(parse)
    csi, positions_m, times_s = next(records.batch(100).as_numpy_iterator())
    assert np.array_equal(csi, data.csi[:]) and np.array_equal(positions_m, data.positions_mm / 1000)
    assert np.allclose(times_s, (data.time_ns - data.time_ns[0]) / 1e9)


def test_dichasus_files_from_tensorflow(tf, tmp_path):
    csi = random_csi(4, (4, 8)) * np.float32(0.37)
    pairs = np.fft.ifftshift(csi, axes=-1)[..., None].view(np.float32)
    for name, rows in (("run-1", [0, 1, 2]), ("run-2", [3])):
        records = [{"csi": pairs[n], "pos-lidar": np.array([-1.437, n]), "time": 9.5 - n} for n in rows]
        write_with_tensorflow(tf, tmp_path / f"{name}.tfrecords", records)
    with pytest.raises(InputError, match="spec"):
        import_dataset(tmp_path, tmp_path / "in", "dichasus")
    array = {"spacingX": 0.1, "spacingY": 0.2, "assignments": [[2, 0], [3, 1]], "location": [0, 0, 1]}
    spec = {"frequency": 1.272e9, "bandwidth": 8e6, "antennas": [array | {"direction": [0, -1, 0]}]}
    (tmp_path / "spec.json").write_text(json.dumps(spec))
    done = import_dataset(tmp_path, tmp_path / "in", "dichasus")
    data = open_dataset(tmp_path / "in")
    assert np.array_equal(data.csi[:], csi) and data.scenario.tolist() == [0, 0, 0, 1]
    assert (
        data.positions_mm.tolist() == [[-1437, 1000 * n, 0] for n in range(4)] and "no z" in done.assumed[0]
    )
    assert data.frequencies_hz[0, 4] == 1.272e9 and data.time_ns[1] == 8_500_000_000
    assert np.allclose(data.antenna_positions_mm[[2, 1]], [[-50, 0, 1100], [50, 0, 900]])


def test_espargos_files_from_tensorflow(tf, tmp_path):
    csi = random_csi(3, (2, 2, 4, 7))
    records = [
        {"csi": values, "pos": np.array([n, 2.5, -1]), "time": np.array(1.7e9 + n), "mac": bytes([9 - n % 2])}
        for n, values in enumerate(csi)
    ]
    write_with_tensorflow(tf, path := tmp_path / "espargos.tfrecords", records)
    board = {"spacingX": 0.06, "spacingY": 0.06, "upvector": [0, 0, 1], "rightvector": [1, 0, 0]}
    spec = {"antennas": [board | {"location": [x, 0, 0]} for x in (0, 1)]}
    (tmp_path / "metadata.json").write_text(json.dumps(spec))
    with pytest.raises(InputError, match="is it espargos"):
        import_dataset(path, tmp_path / "in", "dichasus", BAND)
    import_dataset(path, tmp_path / "in", "espargos", BAND)
    data = open_dataset(tmp_path / "in")
    assert np.array_equal(data.csi[:], np.fft.ifftshift(csi, axes=-1).reshape(3, 16, 7))
    assert data.user.tolist() == [1, 0, 1]
    assert data.positions_mm[2].tolist() == [2000, 2500, -1000] and data.time_ns[0] == 17 * 10**17
    assert np.allclose(data.antenna_positions_mm[[0, 15]], [[-90, 0, 30], [1090, 0, -30]])


RECORD = {"csi": np.ones((2, 3, 2), np.float32), "pos-tachy": np.zeros(3), "n": 4, "t": 0.5}


@given(st.data(), st.integers(0, 255))
def test_every_cut_and_every_changed_byte_is_refused(tmp_path_factory, draws, mask):
    write_records(path := tmp_path_factory.getbasetemp() / "damaged.tfrecords", [RECORD] * 2)
    content = bytearray(path.read_bytes())
    size, place = len(content) // 2, draws.draw(st.integers(1, len(content) - 1))
    content[place] ^= mask
    path.write_bytes(content if mask else content[: place - (place == size)])
    with pytest.raises(InputError, match=f"record {(place - (not mask)) // size}"):
        list(read_records(path))


def test_records_without_positions_are_refused_and_those_with_nan_set_aside(tmp_path):
    csi, path = np.ones((2, 3, 2), np.float32), tmp_path / "a.tfrecords"
    write_records(path, [{"csi": csi}])
    with pytest.raises(InputError, match="no positions"):
        import_dataset(path, tmp_path / "in", "dichasus", BAND)
    write_records(path, [RECORD, {"csi": csi, "pos-tachy": np.full(3, np.nan)}])
    assert import_dataset(path, tmp_path / "in", "dichasus", BAND).rejected == {"no position": 1}


def echoes(count, antennas, tones=53):
    """A smooth band whose two ends differ, by rising frequency."""
    rng, tone = np.random.default_rng(1), np.arange(tones) / tones
    gains = rng.normal(size=(count, antennas, 3, 2)) @ [1, 1j]
    return (gains @ np.exp(-2j * np.pi * np.outer([0, 0.4, 1.3], tone))).astype(np.complex64)


def espargos_record(stored, n=0, **more):
    return {"csi": stored.reshape(-1, 2, 4, stored.shape[-1]), "pos": np.array([n, 2.5, -1]), **more}


@pytest.mark.parametrize("store", [np.fft.fftshift, np.fft.ifftshift])
@pytest.mark.parametrize("tones", [53, 117])
def test_espargos_bands_rise_and_carry_each_antennas_level(tf, tmp_path, store, tones):
    csi, rssi_db = echoes(3, 8, tones), np.linspace(-70, -40, 8, dtype=np.float32)
    records = [espargos_record(store(values, axes=-1), rssi=rssi_db.reshape(1, 2, 4)) for values in csi]
    write_with_tensorflow(tf, path := tmp_path / "a.tfrecords", records)
    done = import_dataset(path, tmp_path / "in", "espargos", BAND)
    data = open_dataset(tmp_path / "in")
    assert np.allclose(data.csi[:], csi * 10 ** (rssi_db[:, None] / 20), rtol=1e-5, atol=0)
    assert any("rssi" in note for note in done.assumed) and import_fault(data.setup) is None


@pytest.mark.parametrize(
    ("own", "spec", "typed"),
    [
        ("0aeef50000", {}, ()),
        ("aabbcc0000", {"transmitters": [{"mac": f"aa:bb:cc:00:00:0{n}"} for n in (1, 2)]}, ()),
        ("aabbcc0000", {}, ("AA-BB-CC-00-00-01", "aabbcc000002")),
        ("aabbcc0000", {}, ()),
    ],
)
def test_foreign_transmitters_are_left_out(tf, tmp_path, own, spec, typed):
    addresses = [bytes([2, 0, 0, 0, 0, n]) for n in range(40)] + [
        bytes.fromhex(own + n) for n in ("02", "01")
    ] * 8
    csi = echoes(len(addresses), 8)
    records = [
        espargos_record(np.fft.fftshift(csi[n], axes=-1), n, mac=tf.constant(address))
        for n, address in enumerate(addresses)
    ]
    write_with_tensorflow(tf, path := tmp_path / "a.tfrecords", records)
    (tmp_path / "spec.json").write_text(json.dumps(spec))
    done = import_dataset(path, tmp_path / "in", "espargos", replace(BAND, transmitters=typed))
    data = open_dataset(tmp_path / "in")
    assert np.array_equal(data.csi[:], csi[40:]) and data.user.tolist() == [1, 0] * 8
    assert "Left out 40 records of 40 other transmitters" in done.found[0]
    with pytest.raises(InputError, match=r"commonest are .*00:00:02 \(8 records"):
        import_dataset(path, tmp_path / "in2", "espargos", replace(BAND, transmitters=("me",)))


def test_boards_that_the_description_calls_unsynchronised_are_clock_groups(tmp_path):
    write_records(
        path := tmp_path / "a.tfrecords", [espargos_record(c, n) for n, c in enumerate(echoes(3, 16))]
    )
    (tmp_path / "spec.json").write_text('{"synchronization-across-arrays": false}')
    groups = import_dataset(path, tmp_path / "in", "espargos", BAND).clock_groups
    assert groups == (tuple(range(8)), tuple(range(8, 16)))


@pytest.mark.parametrize("sign", ["age", "lidar"])
def test_labels_from_a_lost_tachymeter_are_set_aside(tmp_path, sign):
    records = []
    for n in range(40):
        true_m = np.array([0.02 * max(n, 4), 1, 0.3])  # at rest first, which is no gap
        record = RECORD | {"pos-tachy": true_m if n < 15 else np.array([0.02 * 14, 1, 0.3])}
        age_s = 0.025 * (n % 3) / 2 if n < 15 else 0.2 * (n - 14)
        records.append(
            record | ({"gt-interp-age-tachy": age_s} if sign == "age" else {"pos-lidar": true_m[:2]})
        )
    write_records(path := tmp_path / "a.tfrecords", records)
    done = import_dataset(path, tmp_path / "in", "dichasus", BAND)
    assert done.rejected == {"tracking gap: the tachymeter had lost its target": 25}
    assert open_dataset(tmp_path / "in").point.tolist() == list(range(15))


def test_the_users_of_an_earlier_import_are_told(tmp_path):
    setup = open_dataset(write_grid(tmp_path / "lab")).setup
    assert "halves of its band" in import_fault(replace(setup, scene={"imported_from": "espargos"}))
    assert "tachymeter" in import_fault(replace(setup, scene={"imported_from": "dichasus"}))


@pytest.mark.parametrize(
    ("array", "grids"),
    [("ura", [(8, 8)]), ("ula", [(1, 64)]), ("distributed", [(1, 8)] * 8), ((3, 1), [(1, 3)])],
)
def test_arrays_are_described_as_grids_that_face_the_users(array, grids):
    positions_mm, users_mm = antenna_positions_mm(array), np.array([0, 2500, 400])
    entries = spec_from_positions(positions_mm, users_mm)
    assert [np.shape(entry["assignments"]) for entry in entries] == grids
    assert all((users_mm / 1000 - entry["location"]) @ entry["direction"] > 0 for entry in entries)
    assert np.allclose(positions_from_spec(entries, len(positions_mm)), positions_mm, atol=0.05)


@given(st.lists(st.tuples(*[st.integers(0, 2)] * 3), min_size=1, max_size=12))
def test_any_antennas_survive_their_description(points):
    positions_mm = 70.0 * np.array(points)
    entries = spec_from_positions(positions_mm, np.array([0, 2500, 400]))
    assert np.allclose(positions_from_spec(entries, len(points)), positions_mm)
