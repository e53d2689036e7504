"""Each analysis against theory, on channels that are written out here."""

import tracemalloc

import dask
import numpy as np
import pytest
from exchange_data import no_pictures  # noqa: F401
from known_channels import (
    CARRIER_HZ,
    TONES_HZ,
    WAVELENGTH_MM,
    dataset,
    gaussian,
    panel_mm,
    unsynchronised,
    wave,
)
from scipy.special import j0

from csirig.common.errors import InputError
from csirig.labelling import open_dataset
from csirig.labelling.analysis import (
    angle_delay_spectrum,
    arrival_angles,
    blockage,
    calibrate,
    correlation_by_distance,
    correlation_map,
    delay_profile,
    delay_spread,
    precoding_map,
    signal_levels,
)
from csirig.labelling.analysis.source import source_of
from csirig.labelling.exchange.export import export_datasets
from csirig.labelling.records import NOMINAL_ANTENNAS, Scenario

PILOTS_80 = [-103, -75, -39, -11, 11, 39, 75, 103]
BANDS = {
    "even": TONES_HZ,
    "Wi-Fi 20 MHz": CARRIER_HZ + 312.5e3 * np.setdiff1d(np.arange(-28, 29), 0),
    "Wi-Fi 40 MHz": CARRIER_HZ + 312.5e3 * np.setdiff1d(np.arange(-58, 59), [-1, 0, 1]),
    "80 MHz, no pilots": CARRIER_HZ + 312.5e3 * np.setdiff1d(np.arange(-122, 123), [-1, 0, 1, *PILOTS_80]),
    "Intel 5300": CARRIER_HZ + 312.5e3 * np.r_[-28:-1:2, -1:28:2, 28],
}
USERS_MM = np.random.default_rng(0).uniform((-1500, 1200, 400), (1500, 4000, 1400), (40, 3))


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture(autouse=True)
def dask_without_threads():
    with dask.config.set(scheduler="synchronous"):
        yield


def paths(delays_ns, amplitudes, tones_hz):
    return amplitudes @ np.exp(-2e-9j * np.pi * np.outer(delays_ns, tones_hz - CARRIER_HZ))


@pytest.mark.parametrize("band", BANDS)
def test_two_paths_on_three_unsynchronised_links(tmp_path, rng, band):
    tones_hz, groups = BANDS[band], ((0,), (1,), (2,))
    amplitudes = np.array([2, 1]) * np.exp(2j * np.pi * rng.random((30, 3, 2)))
    csi = unsynchronised(paths([30, 230], amplitudes, tones_hz), rng, tones_hz, groups)
    data = dataset(tmp_path, csi + 0.01 * gaussian(rng, *csi.shape), tones_hz=tones_hz, clock_groups=groups)
    found = delay_profile(data)
    assert np.interp([0, 200], found.delay_ns, found.power) == pytest.approx([4, 1], rel=0.06)
    elsewhere = np.abs(found.delay_ns - [[0], [200]]).min(0) > 4 * found.resolution_ns
    assert found.power[elsewhere].max() < 4e-4 and found.samples == 30
    assert delay_spread(data).spread_ns == pytest.approx(200 * 2 / 5, rel=0.03)


@pytest.mark.parametrize("band", BANDS)
def test_a_lone_path_has_its_delay_and_no_spread(tmp_path, band):
    delays_ns = np.linspace(-300, 300, 14)
    data = dataset(tmp_path, paths(delays_ns, np.eye(14)[:, None], BANDS[band]), tones_hz=BANDS[band])
    found, tap_ns = delay_spread(data), delay_profile(data).resolution_ns
    assert np.abs(found.arrival_ns - delays_ns).max() < 0.02 * tap_ns
    assert found.spread_ns.max() < 0.05 * tap_ns


@pytest.mark.parametrize("spread_ns", [10, 60])
def test_an_exponential_decay_has_its_time_constant_as_its_spread(tmp_path, rng, spread_ns):
    """A tap is 25 ns."""
    delays_ns = np.linspace(0, 10 * spread_ns, 200)
    csi = paths(delays_ns, gaussian(rng, 10, 64, 200) * np.exp(-delays_ns / spread_ns / 2), TONES_HZ)
    assert delay_spread(dataset(tmp_path, csi), 40).spread_ns.mean() == pytest.approx(spread_ns, rel=0.05)


def test_noise_is_no_spread_and_the_snr_is_right(tmp_path, rng):
    snr_db = np.repeat([20, 10, -15], 8)
    csi = 3 * (1 + gaussian(rng, 24, 16, 64) * 10 ** (-snr_db / 20)[:, None, None])
    data = dataset(tmp_path, csi)
    found, levels = delay_spread(data), signal_levels(data)
    assert found.spread_ns[:16].max() < 3 and np.isnan(found.spread_ns[16:]).all()
    assert found.range_db[0] == pytest.approx(25) and 15 < found.range_db[8] < 18
    assert levels.snr_db[:16] == pytest.approx(snr_db[:16], abs=1.2)
    assert levels.power_db == pytest.approx(10 * np.log10(9 + 9 * 10 ** (-snr_db / 10)), abs=0.4)


def bearings_deg(users_mm, centre_mm=(0, 0, 1000)):
    x, y, z = (users_mm - centre_mm).T
    return np.degrees(np.arctan2(y, x)) % 360, np.degrees(np.arctan2(z, np.hypot(x, y)))


RING = np.exp(2j * np.pi * np.arange(16) / 16) * 130
ARRAYS = {
    "upright": panel_mm(),
    "with grating lobes": panel_mm(8, 8, 70),
    "on the ceiling": panel_mm(6, 6)[:, [0, 2, 1]] + (0, -1000, 2800),
    "a cylinder": np.array([(at.real, at.imag, z) for at in RING for z in (950, 1000, 1050)]),
}


@pytest.mark.parametrize(("array", "tones_hz"), [*((a, TONES_HZ) for a in ARRAYS), ("upright", TONES_HZ[:1])])
def test_the_direction_of_a_lone_path_through_unknown_offsets(tmp_path, rng, array, tones_hz):
    antennas_mm = ARRAYS[array]
    offsets = np.exp(rng.normal(0, 0.3, len(antennas_mm)) + 2j * np.pi * rng.random(len(antennas_mm)))
    csi = unsynchronised(wave(USERS_MM, antennas_mm, tones_hz) * offsets[:, None], rng, tones_hz)
    calibration = calibrate(dataset(tmp_path / "true", csi[:30], USERS_MM[:30], antennas_mm, tones_hz))
    # These labels are turned about the array and too far away, so an angle that rested on them would show.
    centre_mm = antennas_mm.mean(0)
    wrong_mm = centre_mm + (USERS_MM[30:] - centre_mm) * (-3, 3, 3)
    found = arrival_angles(dataset(tmp_path / "b", csi[30:], wrong_mm, antennas_mm, tones_hz), calibration)
    assert (
        np.abs(
            [found.azimuth_deg, found.elevation_deg] - np.array(bearings_deg(USERS_MM[30:], centre_mm))
        ).max()
        < 0.2
    )
    assert np.allclose(
        [found.label_azimuth_deg, found.label_elevation_deg], bearings_deg(wrong_mm, centre_mm)
    )


@pytest.mark.parametrize("band", ["even", "Wi-Fi 40 MHz"])
def test_the_floor_unequal_cables_and_a_dead_antenna_do_not_bend_the_elevation(tmp_path, rng, band):
    antennas_mm, tones_hz = panel_mm(8, 8, 70), BANDS[band]
    users_mm = rng.uniform((-1400, 1200, 400), (1400, 4000, 400), (120, 3))
    csi = wave(users_mm, antennas_mm, tones_hz) - 0.3 * wave(users_mm * (1, 1, -1), antennas_mm, tones_hz)
    csi *= paths(rng.normal(0, 1, 64), np.diag(np.exp(2j * np.pi * rng.random(64))), tones_hz)
    csi[:, 9] = 0
    csi = unsynchronised(csi, rng, tones_hz) + 0.01 * gaussian(rng, *csi.shape)
    data = dataset(tmp_path, csi, users_mm, antennas_mm, tones_hz)
    calibration = calibrate(data.subset(slice(60)))
    found = arrival_angles(data.subset(slice(60, None)), calibration)
    assert calibration.epochs[0].offsets[9] == 1
    assert np.abs(found.elevation_deg - bearings_deg(users_mm[60:])[1]).max() < 0.6


def test_a_panel_that_moves_looks_towards_its_user(tmp_path):
    antennas_mm = panel_mm()
    source = source_of(dataset(tmp_path, wave(USERS_MM[0], antennas_mm), [(0, -500, 1000)], antennas_mm))
    source.labels["seen_mm"] = USERS_MM[0]
    assert arrival_angles(source, np.ones(24)).azimuth_deg == pytest.approx(
        bearings_deg(USERS_MM[:1])[0], abs=0.2
    )


def test_a_long_line_tells_the_angle_to_its_axis_from_close_by(tmp_path):
    antennas_mm, users_mm = panel_mm(1, 64, 70), USERS_MM[:8] * (1, -1, 1)
    found = arrival_angles(dataset(tmp_path, wave(users_mm, antennas_mm), users_mm, antennas_mm), np.ones(64))
    cone_deg = 360 - np.degrees(np.arccos(users_mm[:, 0] / np.linalg.norm(users_mm - (0, 0, 1000), axis=1)))
    assert np.allclose([found.azimuth_deg, found.label_azimuth_deg], cone_deg, atol=0.05)
    assert np.isnan(found.elevation_deg).all()


def test_the_spectrum_shows_each_path_at_its_angle_delay_and_power(tmp_path):
    def far_mm(azimuth_deg):
        return 1e6 * np.array([np.cos(np.radians(azimuth_deg)), np.sin(np.radians(azimuth_deg)), 0.001])

    antennas_mm = panel_mm(2, 12)
    csi = 1000 * wave(far_mm(60), antennas_mm) + 500 * wave(far_mm(120), antennas_mm, detour_mm=150 * 299.79)
    data = dataset(tmp_path, csi, [(1000, 1732, 1000)], antennas_mm)
    found = angle_delay_spectrum(data, np.ones(24), distance_mm=np.inf)
    for azimuth_deg, delay_ns, power in ((60, 0, 1), (120, 150, 0.25)):
        near = found.power * (np.abs(found.delay_ns - delay_ns) < 50)
        row, column = np.unravel_index(near.argmax(), near.shape)
        assert found.azimuth_deg[row] == pytest.approx(azimuth_deg, abs=1)
        assert (found.delay_ns[column], near.max()) == pytest.approx((delay_ns, power), abs=0.02)


def test_a_lone_path_keeps_its_power_in_the_spectrum_at_any_elevation(tmp_path):
    antennas_mm, users_mm = panel_mm(8, 8), np.linspace((0, 3000, 0), (0, 3000, 600), 7)
    data = dataset(tmp_path, csi := wave(users_mm, antennas_mm), users_mm, antennas_mm)
    peaks = [
        angle_delay_spectrum(data.subset([row]), np.ones(64), max_delay_ns=0).power.max() for row in range(7)
    ]
    assert peaks == pytest.approx((np.abs(csi) ** 2).mean((1, 2)), rel=0.03)


def test_each_clock_group_is_calibrated_and_steered_on_its_own(tmp_path, rng):
    antennas_mm = np.vstack([panel_mm(2, 4), panel_mm(2, 3) + np.array([300, 0, 0])])
    groups = (tuple(range(8)), tuple(range(8, 14)))
    csi = wave(USERS_MM, antennas_mm) * np.exp(2j * np.pi * rng.random((14, 1)))
    data = dataset(
        tmp_path, unsynchronised(csi, rng, groups=groups), USERS_MM, antennas_mm, clock_groups=groups
    )
    calibration, some = calibrate(data), data.subset(slice(5))
    for antennas, x_mm in ((None, 0), (groups[1], 300)):
        found = arrival_angles(some, calibration, antennas=antennas).azimuth_deg
        assert found == pytest.approx(bearings_deg(USERS_MM[:5], (x_mm, 0, 1000))[0], abs=0.2)
    with pytest.raises(InputError, match="on one clock"):
        arrival_angles(some, calibration, antennas=[7, 8])


def test_maximum_ratio_gains_the_number_of_antennas_less_what_noise_costs(tmp_path, rng):
    """Two captures of the target at an SNR of 10, and then other places."""
    channel = gaussian(rng, 41, 32, 64)
    csi = unsynchronised(np.vstack([channel[:1], channel]), rng) + 0.1**0.5 * gaussian(rng, 42, 32, 64)
    found = precoding_map(dataset(tmp_path, csi), (0, 0))
    assert found.gain_db[1] == pytest.approx(10 * np.log10(1 + 31 / 1.1**2), abs=0.15)
    assert np.abs(found.gain_db[2:].mean()) < 0.25
    assert found.power_db[0] == pytest.approx(10 * np.log10(32 * 1.1), abs=0.3)


def test_zero_forcing_is_the_pseudo_inverse_and_costs_one_antenna_a_null(tmp_path, rng):
    csi = gaussian(rng, 20, 16, 64)
    found = precoding_map(dataset(tmp_path, csi), 0, nulls=[1, (10, 0), (15, 0, 0)])
    weights = np.linalg.pinv(csi[:4].transpose(2, 0, 1))[..., 0]
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    expected = (np.abs(np.einsum("nak,ka->nk", csi, weights)) ** 2).mean(1)
    assert found.power_db[4:] == pytest.approx(10 * np.log10(expected[4:]), abs=0.01)
    assert found.gain_db[0] == pytest.approx(10 * np.log10(16 - 3), abs=0.3)
    assert found.gain_db[1:4].max() < -100


def test_clock_groups_add_their_powers(tmp_path, rng):
    groups = tuple(map(tuple, np.arange(32).reshape(8, 4).T.tolist()))
    channel = np.exp(2j * np.pi * rng.random((2, 32, 64)))
    data = dataset(tmp_path, unsynchronised(channel[[0, 0, 1, 1]], rng, groups=groups), clock_groups=groups)
    assert precoding_map(data, 0).gain_db[1] == pytest.approx(10 * np.log10(8), abs=0.01)
    assert precoding_map(data, 0, [2]).gain_db[3] < -100
    assert correlation_map(data, 0).correlation[1] == pytest.approx(1, abs=1e-3)


def test_the_correlation_among_waves_from_all_sides_is_the_bessel_function(tmp_path, rng):
    positions_mm, angles = np.outer(np.arange(60), (4, 0, 0)), rng.uniform(0, 2 * np.pi, (256, 1, 30))
    waves = np.exp(2j * np.pi * positions_mm[:, 0, None, None, None] * np.cos(angles) / WAVELENGTH_MM)
    csi = (waves * gaussian(rng, 256, 8, 30)).sum(-1)
    tones_hz = TONES_HZ[::9]
    data = dataset(tmp_path, unsynchronised(csi, rng, tones_hz[:8] / 4), positions_mm, tones_hz=tones_hz)
    curve = correlation_by_distance(data, 160)
    assert curve.distance_mm == pytest.approx(np.arange(4, 161, 4)) and curve.pairs.min() > 20
    theory = np.abs(j0(2 * np.pi * curve.distance_mm / WAVELENGTH_MM))
    assert np.abs(curve.correlation - theory).max() < 0.06
    assert np.abs(correlation_map(data, 0).correlation[1:41] - theory).max() < 0.08


def test_amplitudes_alone_correlate_as_the_square_and_refuse_what_needs_a_phase(tmp_path, rng):
    first, other = gaussian(rng, 2, 32, 64)
    data = dataset(tmp_path, np.abs([first, 0.8 * first + 0.6 * other, other]), has_phase=False)
    assert correlation_map(data, 0).correlation == pytest.approx([1, 0.61, 0], abs=0.05)
    assert signal_levels(data).power_db == pytest.approx([0, 0, 0], abs=0.3)
    for refused in (delay_profile, delay_spread, calibrate, lambda data: precoding_map(data, 0)):
        with pytest.raises(InputError, match="amplitudes alone"):
            refused(data)


@pytest.fixture
def three_nights(tmp_path, rng):
    """New phases each night. The run measured the second's against the first's, and not the third's."""
    boots, epochs = np.exp(2j * np.pi * rng.random((3, 24))), np.repeat([0, 1, 2], [40, 2, 2])
    users_mm, gain_db = USERS_MM[[*range(40), 0, 1, 0, 1]], rng.uniform(-9, 9, (44, 24))
    csi = wave(users_mm, panel_mm()) * (boots[epochs] * 10 ** (gain_db / 20))[..., None]
    corrections = {0: np.ones(24), 1: boots[0] / boots[1]}
    keys = {"labels": {"epoch": epochs}, "corrections": corrections, "gain_db": gain_db}
    return dataset(tmp_path / "nights", csi, users_mm, panel_mm(), **keys)


@pytest.mark.parametrize("form", ["campaign", "export", "view"])
def test_epochs_are_joined_only_where_their_phases_are_known(tmp_path, three_nights, form):
    data = three_nights.to_xarray(16) if form == "view" else three_nights
    if form == "export":
        export_datasets([three_nights.path], tmp_path / "out", "hdf5")
        data = open_dataset(tmp_path / "out")
    power_db = np.asarray(precoding_map(data, 0).power_db)
    assert power_db[40:42] == pytest.approx(power_db[:2], abs=0.01) and np.isnan(power_db[42:]).all()
    correlation = np.asarray(correlation_map(data, 0).correlation)
    assert correlation[40] == pytest.approx(1, abs=1e-4) and np.isnan(correlation[42])
    free_space_db = 20 * np.log10(1000 / np.linalg.norm(USERS_MM - (0, 0, 1000), axis=1))
    assert np.asarray(signal_levels(data).power_db)[:40] == pytest.approx(free_space_db, abs=0.05)
    calibration = calibrate(data)
    found = arrival_angles(three_nights.select(epoch=1), calibration)
    assert found.azimuth_deg == pytest.approx(bearings_deg(USERS_MM[:2])[0], abs=0.2)
    with pytest.raises(InputError, match="epoch 2 has no calibration: it takes at least 16 samples"):
        arrival_angles(data, calibration)


def test_a_view_stays_lazy_and_gives_what_streaming_does(three_nights, monkeypatch):
    data = three_nights.subset(slice(30))
    view, calibration = data.to_xarray(7), calibrate(data)
    with monkeypatch.context() as patch:
        patch.setattr("csirig.labelling.store.reader.SampleReader._fill", None)
        lazy = delay_spread(view)
    each = (signal_levels, lambda d: precoding_map(d, 3, [4]), lambda d: arrival_angles(d, calibration))
    means = (delay_profile, lambda d: angle_delay_spectrum(d, calibration, max_delay_ns=0))
    assert np.allclose(lazy.spread_ns, delay_spread(data).spread_ns, atol=0.05)
    for analysis in each:
        streamed, computed = analysis(data), analysis(view).compute()
        assert all(np.allclose(computed[name], streamed[name], atol=1e-3) for name in computed)
        assert np.array_equal(computed.sample_id, data.sample_id)
    for analysis in means:
        assert np.allclose(analysis(view).power, analysis(data).power, rtol=1e-4)
    curves = [correlation_by_distance(form, 400).correlation for form in (view, data)]
    assert np.allclose(*curves, atol=1e-5)


def test_a_selection_from_a_view_is_a_smaller_radio(three_nights):
    view = three_nights.to_xarray().isel(sample=[40, 0], antenna=slice(6), subcarrier=slice(0, None, 4))
    assert np.allclose(precoding_map(view, 0).gain_db, 10 * np.log10(6), atol=0.01)
    with pytest.raises(InputError, match=r"isel\(sample=\[7\]\)"):
        delay_profile(view.isel(sample=0))


def test_blockage_against_the_take_in_which_nobody_moves(tmp_path, rng):
    csi = np.tile(gaussian(rng, 1, 8, 64), (12, 1, 1))
    csi[6:11, :2] *= 0.1
    scenarios = (Scenario("still"), Scenario("walk", ((0, 500), (900, 500))))
    labels = {"scenario": np.repeat([0, 1], [4, 8]), "point": [*range(4), *range(8)]}
    keys = {"kind": "nomadic", "scenarios": scenarios, "interval_s": 0.5, "labels": labels}
    data = dataset(tmp_path, csi, USERS_MM[0], **keys)
    for found in (blockage(data), blockage(data.to_xarray(5))):
        dip = np.isin(range(12), range(6, 11))
        assert np.allclose(found.level_db, dip * 10 * np.log10(6.02 / 8), atol=1e-4)
        assert np.array_equal(found.faded_share, dip / 4) and np.isnan(found.blocked_share).all()
        assert np.array_equal(found.time_s[4:], np.arange(8) / 2)


def test_tables_on_other_bands_are_never_mixed(tmp_path, rng):
    tones_hz = TONES_HZ + np.array([[0], [15e3], [1e9]])
    data = dataset(
        tmp_path, np.tile(gaussian(rng, 1, 4, 64), (3, 1, 1)), tones_hz=tones_hz, labels={"table": range(3)}
    )
    assert np.isnan(precoding_map(data, 0).gain_db).tolist() == [False, False, True]
    assert np.isnan(correlation_map(data, 2).correlation).tolist() == [True, True, False]
    assert np.isfinite(signal_levels(data).power_db).all() and np.isfinite(delay_spread(data).range_db).all()
    for mixing in (delay_profile, calibrate):
        with pytest.raises(InputError, match="different bands"):
            mixing(data)


def test_empty_and_broken_samples_give_nan_and_spoil_no_other(tmp_path):
    csi = wave(USERS_MM[:4], panel_mm())
    csi[1], csi[2, 3, 4] = 0, np.nan
    data, ones = dataset(tmp_path, csi, USERS_MM[:4], panel_mm()), np.ones(24)
    found = [
        signal_levels(data).power_db,
        delay_spread(data).spread_ns,
        precoding_map(data, 0).power_db,
        correlation_map(data, 0).correlation,
        arrival_angles(data, ones).azimuth_deg,
    ]
    assert (np.isnan(found) == [False, True, True, False]).all()
    assert np.isfinite(delay_profile(data).power).all() and angle_delay_spectrum(data, ones).samples == 2
    with pytest.raises(InputError, match="empty or not finite"):
        precoding_map(data, 2)


@pytest.mark.parametrize(
    ("keys", "analysis", "words"),
    [
        ({"tones_hz": TONES_HZ[:1]}, delay_profile, "at least 8 subcarriers, and this radio has 1"),
        ({"tones_hz": TONES_HZ[np.r_[:8, -8:0]]}, delay_spread, "gaps in this band"),
        ({"clock_groups": ((0,), (1,), (2,))}, lambda d: precoding_map(d, 0), "share a clock"),
        ({"scene": {"assumed": [NOMINAL_ANTENNAS]}}, calibrate, "positions are unknown"),
        ({"antennas_mm": panel_mm(3, 1)}, lambda d: arrival_angles(d, [1, 1, 1]), "above each other"),
        ({"antennas_mm": panel_mm(1, 3, 900)}, lambda d: arrival_angles(d, [1, 1, 1]), "2 wavelengths"),
        ({}, lambda d: arrival_angles(d, [1, 1]), "each of the 3 antennas"),
        ({}, lambda d: precoding_map(d, (0.0, 300)), "nearest sample is 300 mm away"),
        ({}, lambda d: precoding_map(d, 20), "no sample at index 20"),
        ({}, lambda d: precoding_map(d, "t1"), "a place is"),
        ({}, lambda d: precoding_map(d, 0, (5, 0)), "that of a null"),
        ({}, lambda d: precoding_map(d, 0, [1, 2, 3]), "at most 2 nulls"),
        ({}, lambda d: correlation_by_distance(d, 1), "larger max_mm"),
        ({}, lambda d: delay_profile(d.subset([])), "no samples"),
        ({}, lambda d: delay_profile(d.csi[:]), "not ndarray"),
        ({}, blockage, "stand still"),
    ],
)
def test_what_cannot_be_told_is_refused_with_its_reason(tmp_path, rng, keys, analysis, words):
    data = dataset(tmp_path, gaussian(rng, 20, 3, len(keys.get("tones_hz", TONES_HZ))), **keys)
    with pytest.raises(InputError, match=words):
        analysis(data)


def test_memory_does_not_grow_with_the_csi(tmp_path, rng, monkeypatch):
    monkeypatch.setattr("csirig.labelling.analysis.source.BLOCK_BYTES", 2**16)
    data = dataset(tmp_path, gaussian(rng, 600, 16, 64))
    for analysis in (delay_profile, lambda data: precoding_map(data, 0)):
        tracemalloc.start()
        analysis(data)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < data.csi.nbytes / 3
