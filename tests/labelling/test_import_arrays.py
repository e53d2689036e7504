import h5netcdf
import h5py
import numpy as np
import pytest
import scipy.io
from driven_radio import FREQUENCY_HZ, radio_csi
from exchange_data import no_pictures  # noqa: F401
from hypothesis import given
from hypothesis import strategies as st

from csirig.common.errors import InputError
from csirig.common.number_lists import parse_clock_groups
from csirig.labelling import open_dataset
from csirig.labelling.exchange.export import export_datasets
from csirig.labelling.exchange.formats import arrays_import
from csirig.labelling.exchange.importing import import_dataset
from csirig.labelling.exchange.parts import Filters
from csirig.labelling.exchange.source import Supplied
from csirig.labelling.tracker.options import TrackerOptions

POSITION_MM = np.column_stack(
    [1000 + 4.0 * (np.arange(60) % 10), 4.0 * (np.arange(60) // 10), np.full(60, 400)]
)
TIME_NS = 1_700_000_000_123_456_789 + 250_000_000 * np.arange(60)
GROUPS = ((0, 2), (1, 3))
CSI = radio_csi(POSITION_MM, GROUPS)
ARRAYS = {"csi": CSI, "frequency_hz": FREQUENCY_HZ, "position_mm": POSITION_MM, "time_ns": TIME_NS}


def save_npz(path, arrays):
    with path.open("wb") as file:
        np.savez(file, **arrays, notes=np.array([{"any": "thing"}]))


def save_packed_npz(path, arrays):
    with path.open("wb") as file:
        np.savez_compressed(file, **{name.upper(): np.asfortranarray(v) for name, v in arrays.items()})


def save_mat(path, arrays):
    scipy.io.savemat(path, arrays | {"notes": {"a": "struct"}}, appendmat=False, do_compression=True)


def save_mat_73(path, arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            values = np.ascontiguousarray(np.atleast_2d(values).T)
            file[name] = values.view([("real", "f4"), ("imag", "f4")]) if name == "csi" else values
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def save_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file[f"run 1/{name}"] = values


def save_netcdf_4(path, arrays):
    with h5netcdf.File(path, "w") as file:
        file.dimensions = {"subcarrier": 14, "time": 60, "antenna": 4, "xyz": 3}
        for name, part in (("csi_real", np.real), ("csi_imag", np.imag)):
            file.create_variable(
                name, ("subcarrier", "time", "antenna"), data=part(arrays["csi"]).transpose(2, 0, 1)
            )
        file.create_variable("frequency_hz", ("subcarrier",), data=arrays["frequency_hz"])
        file.create_variable("position_m", ("time", "xyz"), data=arrays["position_mm"] / 1000)
        time = file.create_variable("time", ("time",), data=arrays["time_ns"] - 1_699_920_000 * 10**9)
        time.attrs["units"] = "nanoseconds since 2023-11-14 00:00:00"


def save_netcdf_3(path, arrays):
    with scipy.io.netcdf_file(path, "w") as file:
        for name, size in {"n": None, "a": 4, "k": 14, "two": 2, "xyz": 3}.items():
            file.createDimension(name, size)
        file.createVariable("csi", "f", ("n", "a", "k", "two"))[:] = arrays["csi"][..., None].view("f4")
        file.createVariable("frequency_hz", "d", ("k",))[:] = arrays["frequency_hz"]
        file.createVariable("time_s", "d", ("n",))[:] = arrays["time_ns"] / 1e9
        packed = file.createVariable("position_mm", "h", ("n", "xyz"))
        packed[:], packed.scale_factor = arrays["position_mm"] * 2, 0.5


SAVERS = [save_npz, save_packed_npz, save_mat, save_mat_73, save_hdf5, save_netcdf_4, save_netcdf_3]


def imported(folder, supplied=None, **changes):
    np.savez(folder / "a.npz", **{name: v for name, v in (ARRAYS | changes).items() if v is not None})
    return import_dataset(folder / "a.npz", folder / "in", supplied=supplied), open_dataset(folder / "in")


@pytest.mark.parametrize("save", SAVERS)
def test_every_container_gives_the_same_dataset(tmp_path, save, monkeypatch):
    monkeypatch.setattr(arrays_import, "BLOCK_BYTES", 7 * CSI[0].nbytes)
    save(tmp_path / "no-suffix", ARRAYS)
    done = import_dataset(tmp_path / "no-suffix", tmp_path / "in")
    data = open_dataset(tmp_path / "in")
    assert np.array_equal(data.csi[:], CSI) and np.array_equal(data.frequencies_hz[0], FREQUENCY_HZ)
    assert np.allclose(data.positions_mm, POSITION_MM) and not data.evidence.any()
    assert np.abs(data.time_ns - TIME_NS).max() <= (500 if save is save_netcdf_3 else 0)
    assert done.clock_groups == data.setup.clock_groups == GROUPS and "(0,2 / 1,3)" in done.found[0]


@pytest.mark.parametrize("save", SAVERS)
@pytest.mark.parametrize("share", [0.01, 0.1, 0.6])
def test_a_file_that_is_cut_short_is_refused_and_leaves_nothing(tmp_path, save, share):
    save(path := tmp_path / "cut", ARRAYS)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match="cut"):
        import_dataset(path, tmp_path / "in")
    assert [entry.name for entry in tmp_path.iterdir()] == ["cut"]


@pytest.mark.parametrize("name", ["arrays.mat", "arrays-v73.mat"])
def test_the_reference_mat_files(reference_data, tmp_path, name):
    import_dataset(reference_data / "cases" / name, tmp_path / "in", supplied=Supplied(2.61e9, 20e6))
    expected, data = scipy.io.loadmat(reference_data / "cases/arrays.mat"), open_dataset(tmp_path / "in")
    assert np.array_equal(data.csi[:], expected["csi"]) and np.array_equal(
        data.positions_mm, expected["position_mm"]
    )


def test_npy_with_a_sorted_spreadsheet_of_positions(tmp_path):
    np.save(tmp_path / "csi.npy", CSI)
    rows = [
        f"{n + 1};{x / 1e3};{y / 1e3};{TIME_NS[n] / 1e9:.3f}".replace(".", ",")
        for n, (x, y, _) in enumerate(POSITION_MM)
    ]
    rows[5] = "6;;;1700000001,373"
    (labels := tmp_path / "where.csv").write_text("\n".join(["Lab 2", "", "Sample;X;Y;Time", *rows[::-1]]))
    with pytest.raises(InputError, match="look like metres"):
        import_dataset(tmp_path / "csi.npy", tmp_path / "in", supplied=Supplied(5.5e9, 20e6, labels))
    supplied = Supplied(5.5e9, 20e6, labels, height_mm=400, tracker=TrackerOptions(unit="m"))
    assert import_dataset(tmp_path / "csi.npy", tmp_path / "in", supplied=supplied).rejected == {
        "no position": 1
    }
    data = open_dataset(tmp_path / "in")
    assert np.allclose(data.positions_mm, np.delete(POSITION_MM, 5, 0))
    assert np.abs(data.time_ns - np.delete(TIME_NS, 5)).max() < 10**6


def test_positions_whose_times_show_another_order_are_refused(tmp_path):
    rows, supplied = (
        np.column_stack([TIME_NS / 1e9 + 7, POSITION_MM]),
        Supplied(labels=tmp_path / "where.csv"),
    )
    np.savetxt(supplied.labels, rows[np.argsort(rows[:, 1])], "%.3f", ",", header="time,x,y,z")
    with pytest.raises(InputError, match="not in the samples' order"):
        imported(tmp_path, supplied, position_mm=None)
    np.savetxt(supplied.labels, rows, "%.3f", ",", header="time,x,y,z")
    _, data = imported(tmp_path, supplied, position_mm=None)
    assert np.array_equal(data.positions_mm, POSITION_MM) and data.setup.name == "in"


@pytest.mark.parametrize("name", ["t.npy", "t.csv"])
def test_times_from_a_file_of_their_own(tmp_path, name):
    np.save(tmp_path / "t.npy", TIME_NS // 1000)
    np.savetxt(tmp_path / "t.csv", TIME_NS // 1000, "%d", header="timestamp")
    assert (
        np.abs(imported(tmp_path, Supplied(times=tmp_path / name), time_ns=None)[1].time_ns - TIME_NS).max()
        < 2000
    )


def test_other_names_axes_and_orders(tmp_path):
    order = np.fft.ifftshift(np.arange(14))
    supplied = Supplied(5.5e9, arrays=("csi=H", "position_m=where"), axes="subcarrier, rx, tx, sample")
    stored = CSI[..., order].reshape(60, 2, 2, 14).transpose(3, 1, 2, 0)
    changes = {"H": stored, "where": POSITION_MM.T / 1000, "frequency_hz": FREQUENCY_HZ[order] - 5.5e9}
    _, data = imported(tmp_path, supplied, csi=None, position_mm=0 * POSITION_MM, **changes)
    assert np.array_equal(data.csi[:], CSI) and np.array_equal(data.frequencies_hz[0], FREQUENCY_HZ)
    assert np.allclose(data.positions_mm, POSITION_MM)


def test_other_arrays_are_ignored_even_under_a_name_that_csirig_knows(tmp_path):
    _, data = imported(
        tmp_path, time_ns=None, time_s=np.arange(7), time=np.array("noon"), uncertainty_mm=np.ones(3)
    )
    assert not data.time_ns.any() and np.isnan(data.uncertainty_mm).all()


def test_amplitudes_alone_and_one_tone(tmp_path):
    done, data = imported(tmp_path, csi=np.abs(CSI[..., 0]), frequency_hz=np.array(5.5e9))
    assert data.csi.shape == (60, 4, 1) and not data.setup.has_phase and "amplitudes alone" in done.found[0]


@pytest.mark.parametrize("tones", [slice(None), slice(1)])
@pytest.mark.parametrize("groups", [((0, 1, 2, 3),), ((0,), (1,), (2,), (3,)), ((0, 1, 3), (2,))])
def test_clock_groups_are_found(tmp_path, groups, tones):
    csi = np.repeat(radio_csi(POSITION_MM, groups)[..., tones], 2, axis=0)  # each packet is logged twice
    changes = {"csi": csi, "position_mm": np.repeat(POSITION_MM, 2, axis=0), "time_ns": None}
    done, _ = imported(tmp_path, frequency_hz=FREQUENCY_HZ[tones], **changes)
    assert done.clock_groups == groups and done.found[0].startswith("The data show")


@pytest.mark.parametrize("samples", [400, 20])
def test_one_noisy_tone_on_one_clock_is_never_shown_to_be_on_many(tmp_path, samples):
    places_mm = np.column_stack([np.arange(samples) * 3.0, np.zeros(samples)])
    csi = radio_csi(places_mm, (tuple(range(24)),), noise=0.4, frequency_hz=FREQUENCY_HZ[:1])
    done, _ = imported(tmp_path, csi=csi, position_mm=places_mm, frequency_hz=FREQUENCY_HZ[:1], time_ns=None)
    assert len(done.clock_groups) == 1 if samples == 400 else "do not clearly show" in done.assumed[-1]


@pytest.mark.parametrize("level", [0, 0.02])
def test_a_dead_antenna_is_no_second_clock(tmp_path, level):
    csi = radio_csi(POSITION_MM, ((0, 1, 2, 3),))
    csi[:, 2] = level * np.random.default_rng(0).normal(size=(60, 14, 2)) @ [1, 1j]
    assert imported(tmp_path, csi=csi)[0].clock_groups == ((0, 1, 2, 3),)


@pytest.mark.parametrize("free", [False, True])
def test_a_measured_array_is_one_clock_until_half_of_it_runs_free(reference_data, tmp_path, free):
    with np.load(reference_data / "data/kuleuven-static/static_ula16.npz") as given:
        csi, position_mm = given["csi"].reshape(960, 16, 100), given["position_mm"].repeat(240, axis=0)
    csi[:, 8:] *= np.exp(0.1j * free * np.arange(960))[:, None, None]  # slowly, as with a frequency offset
    changes = {"csi": csi, "position_mm": position_mm, "frequency_hz": None, "time_ns": None}
    done, _ = imported(tmp_path, Supplied(2.61e9, 20e6), **changes)
    assert done.clock_groups == ((tuple(range(8)), tuple(range(8, 16))) if free else (tuple(range(16)),))


def test_samples_far_apart_cannot_show_the_groups_and_a_flag_states_them(tmp_path):
    far = {"csi": radio_csi(100 * POSITION_MM, GROUPS), "position_mm": 100 * POSITION_MM}
    done, _ = imported(tmp_path, **far)
    assert done.clock_groups != ((0, 1, 2, 3),) and "do not clearly show" in done.assumed[-1]
    (tmp_path / "b").mkdir()
    done, data = imported(tmp_path / "b", Supplied(clock_groups="[[0, 2], [1, 3]]", has_phase=False), **far)
    assert data.setup.clock_groups == GROUPS and not data.setup.has_phase and not done.found


@given(st.lists(st.integers(0, 3), min_size=1, max_size=12), st.sampled_from(["/", " ; ", "], ["]))
def test_typed_clock_groups(owners, separator):
    groups = tuple(tuple(n for n, o in enumerate(owners) if o == owner) for owner in dict.fromkeys(owners))
    text = separator.join(",".join(map(str, group)) for group in groups)
    assert parse_clock_groups(text, len(owners)) == groups
    with pytest.raises(InputError, match="exactly one group"):
        parse_clock_groups(text, len(owners) + 1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"csi": None}, "no array named csi.*It has frequency_hz, position_mm"),
        ({"position_mm": None}, "--labels FILE, --trajectory FILE"),
        ({"frequency_hz": None}, "add --carrier-hz and --bandwidth-hz"),
        ({"frequency_hz": FREQUENCY_HZ / 1e9}, "must be in Hz"),
        ({"frequency_hz": FREQUENCY_HZ[:-1]}, "13 values, and csi 14 subcarriers"),
        ({"position_mm": POSITION_MM[:-1]}, r"shaped \(59, 3\), which does not fit the 60 samples"),
        ({"csi": CSI.T}, "--axes"),
        ({"csi": 20 * np.log10(np.abs(CSI))}, "If these are dB"),
        ({"csi": CSI.astype(object)}, "Python objects"),
        ({"csi": CSI[:0]}, "holds no samples"),
        ({"csi": CSI * np.nan}, "no sample is usable"),
        ({"antenna_position_mm": np.zeros((5, 3))}, "all 4 antennas"),
    ],
)
def test_what_is_wrong_is_named(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        imported(tmp_path, **changes)
    assert not (tmp_path / "in").exists()


@pytest.mark.parametrize("content", [b"", b"CSI_DATA,1,2,3", b"PK\x03\x04 a document"])
def test_a_file_of_an_unknown_kind_gets_the_list_of_formats(tmp_path, content):
    (tmp_path / "log.dat").write_bytes(content)
    with pytest.raises(InputError, match=r"(?s)\.npz.*\.mat.*kuleuven.*espargos") as refusal:
        import_dataset(tmp_path / "log.dat", tmp_path / "in")
    assert "damaged" not in str(refusal.value)


@pytest.mark.parametrize(
    ("format", "inside"), [("hdf5", "."), ("kuleuven", "ultra_dense/in"), ("dichasus", ".")]
)
def test_the_radio_the_labels_and_the_credit_travel_with_an_export(tmp_path, format, inside):
    credit = "Measured by the radio group of 2023"
    _, data = imported(tmp_path, Supplied(credit=credit), uncertainty_mm=np.array(1.5))
    export_datasets([data.path], tmp_path / "out", format, filters=Filters(antennas=[3, 0, 1]))
    assert credit in (tmp_path / "out/README.md").read_text(encoding="utf-8")
    import_dataset(tmp_path / "out" / inside, tmp_path / "again", format)
    again = open_dataset(tmp_path / "again")
    assert again.setup.clock_groups == ((0, 2), (1,)) and np.array_equal(
        again.frequencies_hz, data.frequencies_hz
    )
    assert np.array_equal(again.csi[:], CSI[:, [3, 0, 1]]) and set(again.uncertainty_mm.tolist()) == {1.5}
