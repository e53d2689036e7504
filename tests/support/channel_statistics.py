"""The same statistics, of the KU Leuven recordings and of the twin at the same places."""

import numpy as np
from twin_data import ORIGINS_MM, twin_csi

from csirig.labelling.dsp.fingerprint import channel_change

FOLDERS = {"ura": "URA_lab_LoS", "ula": "ULA_lab_LoS", "distributed": "DIS_lab_LoS"}
WARM_S = 2000


def correlation(first, second):
    """Over the last two axes."""
    power = (np.abs(first) ** 2).sum((-2, -1)) * (np.abs(second) ** 2).sum((-2, -1))
    return np.abs((first.conj() * second).sum((-2, -1))) / np.sqrt(power)


def real_grid(reference, array):
    files = sorted((reference / "data/kuleuven-grid" / FOLDERS[array] / "samples").glob("*.npy"))
    return np.array([np.load(file) for file in files])


def twin_grid(array, **options):
    positions = ORIGINS_MM[0] + np.outer(np.arange(11), [0, 5, 0])
    return twin_csi(positions, array=array, start_s=WARM_S, **options)


def grid_statistics(csi):
    """Of samples 5 mm apart."""
    window = np.hanning(100)
    profile = (np.abs(np.fft.ifft(csi * window)) ** 2).mean((0, 1))
    noise = np.sqrt(profile[35:70].mean() * 100**2 / (window**2).sum())
    power = np.abs(csi) ** 2
    singular = np.linalg.svd(csi[0], compute_uv=False)
    found = {
        "noise RMS": noise,
        "SNR, dB": 10 * np.log10(power.mean() / noise**2),
        "strongest minus weakest antenna, dB": np.ptp(10 * np.log10(power.mean((0, 2)))),
        "lowest subcarrier, dB": 10 * np.log10(power[..., 0].mean() / power.mean()),
        "delay tap 2, dB": 10 * np.log10(profile[2] / profile.max()),
        "delay tap 3, dB": 10 * np.log10(profile[3] / profile.max()),
        "second singular value, dB": 20 * np.log10(singular[1] / singular[0]),
        # What slip detection and the audit live on.
        "change of shape in 10 mm, % of power": 100 * np.mean(list(map(channel_change, csi[:-2], csi[2:]))),
    }
    for steps in (1, 2, 4, 10):
        if steps < len(csi):
            found[f"correlation at {5 * steps} mm"] = correlation(csi[:-steps], csi[steps:]).mean()
    return found


def real_static(reference):
    return np.load(reference / "data/kuleuven-static/static_ula16.npz")["csi"]


def twin_static(**options):
    centres = np.tile(ORIGINS_MM + np.array([625, 625, 0]), (240, 1, 1))
    csi = twin_csi(centres, array="ula", start_s=WARM_S, interval_s=0.5, **options)
    return csi[:, :, ::4].swapaxes(0, 1)


def static_statistics(csi):
    """Of (users, time, antennas, subcarriers), 0.5 s apart, past the real recording's disturbed start."""
    csi = csi[:, 20:]
    turns = (csi[:, 1:] * csi[:, :-1].conj()).sum(-1)
    common = turns.sum(-1, keepdims=True)
    late = (csi[:, 200:] * csi[:, :-200].conj()).sum(-1)
    successive = correlation(csi[:, 1:], csi[:, :-1]).mean()
    return {
        "successive correlation": successive,
        "its fall over 100 s, x 1000": 1000 * (successive - correlation(csi[:, 200:], csi[:, :-200]).mean()),
        "common phase step, degrees": np.degrees(np.angle(common).std()),
        "antenna phase step, degrees": np.degrees(np.angle(turns / common).std()),
        "antenna phase over 100 s, degrees": np.degrees(np.angle(late / late.sum(-1, keepdims=True)).std()),
    }
