import sys
import time

import numpy as np
import psutil
import pytest
from twin_data import write_twin_dataset

from csirig.acquisition.devices.replay_station import Replay
from csirig.common.errors import InputError
from csirig.labelling import open_dataset
from csirig.rig.drivers import open_station
from csirig.rig.radio import StationError, StationLink


def random_csi(*shape):
    return np.random.default_rng(0).normal(size=(*shape, 2)).astype(np.float32).view(np.complex64)[..., 0]


def served(replay, count, context=()):
    """(users, frames, antennas, subcarriers)."""
    frames = [replay.capture(dict(context)) for _ in range(count)]
    return np.stack([(f.raw * np.float32(f.scale)).view(np.complex64)[..., 0] for f in frames], axis=1)


@pytest.fixture
def npz(tmp_path):
    np.savez(tmp_path / "walk.npz", csi=random_csi(2, 3, 4, 5))
    return tmp_path / "walk.npz"


def test_the_command_serves_every_bit_and_then_says_that_it_has_ended(npz):
    arguments = ["station", "replay", npz, "--endpoint", "tcp://127.0.0.1:*", "--bandwidth-hz", "5e6"]
    with psutil.Popen([sys.executable, "-m", "csirig.cli", *arguments], stdout=-1, text=True) as command:
        try:
            station = open_station(
                StationLink(endpoint=command.stdout.readline().split()[-1], carrier_hz=2.61e9)
            )
            facts = station.connect()
            frames = [station.capture(time.monotonic_ns()).csi() for _ in range(3)]
            with pytest.raises(StationError, match="ended after 3 frames"):
                station.capture(time.monotonic_ns())
            station.close()
        finally:
            command.kill()
    assert facts.source == "replayed"
    assert facts.frequencies_hz[1].tolist() == [2.608e9, 2.609e9, 2.61e9, 2.611e9, 2.612e9]
    assert np.stack(frames, axis=1).tobytes() == random_csi(2, 3, 4, 5).tobytes()


def test_a_probe_uses_up_nothing_and_a_loop_goes_round(npz):
    replay = Replay(npz, loop=True, users=1)
    served(replay, 2, {"probe": True})
    assert (served(replay, 5) == random_csi(2, 3, 4, 5)[:1, [0, 1, 2, 0, 1]]).all()


def test_one_users_files_are_shared_out(tmp_path):
    csi = random_csi(7, 4, 5)
    for number, sample in enumerate(csi):
        np.save(tmp_path / f"channel_measurement_{number:06d}.npy", sample)
    replay = Replay(tmp_path, users=2)
    assert replay.left_out == 1
    assert (served(replay, 3) == csi[:6].reshape(2, 3, 4, 5)).all()


def test_a_dataset_keeps_its_users_order_and_frequencies(tmp_path):
    folder = write_twin_dataset(tmp_path / "data", area_mm=((0, 0), (10, 5)), tables=2, array=(2, 2))
    replay = Replay(folder)
    with open_dataset(folder) as data:
        assert (served(replay, 6) == [data.csi[data.user == user] for user in range(2)]).all()
        assert (replay.describe().frequencies_hz == data.frequencies_hz).all()
    with pytest.raises(InputError, match="its own frequencies"):
        Replay(folder, carrier_hz=3e9)


def test_the_real_recordings_come_back_unchanged(reference_data):
    path = reference_data / "data/kuleuven-static/static_ula16.npz"
    assert (served(Replay(path), 240) == np.load(path)["csi"]).all()
    scene = reference_data / "data/kuleuven-grid/DIS_lab_LoS"
    assert (served(Replay(scene), 3)[0] == [np.load(file) for file in sorted(scene.glob("samples/*"))]).all()


def test_bad_sources_and_options_are_named(npz, tmp_path):
    np.savez(tmp_path / "real.npz", csi=np.zeros((2, 3, 4)))
    np.savez(tmp_path / "other.npz", h=random_csi(2, 3, 4))
    (tmp_path / "cut.npz").write_bytes(npz.read_bytes()[:200])
    for source, options, message in [
        ("absent", {}, "no such file"),
        ("real.npz", {}, "not float64"),
        ("other.npz", {}, "complex array `csi`"),
        ("cut.npz", {}, "complex array `csi`"),
        (".", {}, "holds no files"),
        (npz, {"users": 3}, "holds 2 users"),
        (npz, {"carrier_hz": 2.61}, "in Hz"),
    ]:
        with pytest.raises(InputError, match=message):
            Replay(tmp_path / source, **options)
