"""One sample for the page: its facts, its CSI, its delay profile and its angles, as plain values."""

import math
import threading
from datetime import datetime
from functools import cache
from typing import Any

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ...labelling.analysis import calibrate, delay_profile, delay_spread, signal_levels
from ...labelling.analysis.angles import Beams
from ...labelling.analysis.calibration import Calibration, calibrated
from ...labelling.analysis.delay_domain import why_no_delays
from ...labelling.analysis.levels import decibels
from ...labelling.analysis.panels import find_panels
from ...labelling.analysis.source import Source
from ...labelling.curation.wording import millimetres
from ...labelling.dsp.features import squared
from ...labelling.evidence import TITLES
from ...labelling.findings import Finding
from ...labelling.reading.dataset import Dataset

MOST_ROWS, MOST_COLUMNS = 128, 256  # of the CSI's picture
PROFILE_TAPS = (-4, 16)  # at least so many are shown
LEAST_PROFILE_NS, SPECTRUM_NS = 150, 150
YEAR_NS = 365 * 86400 * 10**9  # an import's times may count from its own start


def plain(values: Any, decimals: int = 1) -> Any:
    """For JSON, which has no NaN."""
    rounded = np.round(np.asarray(values, float), decimals)
    return np.where(np.isfinite(rounded), rounded, None).tolist()  # pyright: ignore[reportCallIssue, reportArgumentType, reportUnknownVariableType]


def sample_view(data: Dataset, source: Source, row: int, estimate_mm: Array) -> dict[str, Any]:
    label, setup, one = data.labels[row], data.setup, source.subset(np.array([row]))
    levels, csi = signal_levels(one)[0], data.csi[row]
    lacking = (
        why_no_delays(one.radio) if np.isfinite(levels.power_db) else "this sample is empty or not finite"
    )
    figures = [
        ("Power", levels.power_db, "dB"),
        ("SNR", levels.snr_db, "dB"),
        ("Delay spread", math.nan if lacking else delay_spread(one).spread_ns[0], "ns"),
        ("Model error", math.dist(estimate_mm, label["position_mm"][:2]), "mm"),
    ]
    facts: list[str] = [
        *([setup.tables[label["table"]].name] if len(setup.tables) > 1 else []),
        *([setup.scenarios[label["scenario"]].name] if len(setup.scenarios) > 1 else []),
        *([f"turned {label['commanded_deg']:g}\u00b0"] if math.isfinite(label["commanded_deg"]) else []),
        f"epoch {label['epoch']}",
    ]
    if label["time_ns"] > YEAR_NS:
        facts.append(datetime.fromtimestamp(label["time_ns"] / 1e9).strftime("%d %b %Y %H:%M:%S"))
    if math.isfinite(label["uncertainty_mm"]):
        facts.append(f"label within {millimetres(float(label['uncertainty_mm']))}")
    return {
        "row": row,
        "sample_id": int(label["sample_id"]),
        "position_mm": plain(label["position_mm"]),
        "facts": facts,
        "figures": [(name, plain(value), unit) for name, value, unit in figures if math.isfinite(value)],
        "claims": [(title, bool(label["evidence"] & claim)) for claim, title in TITLES.items()],
        "flags": [finding.describe() for finding in Finding(int(label["flags"]))],
        "csi": _csi(csi, one),
        "profile": {"lacking": lacking} if lacking else _profile(one),
    }


def _csi(csi: Array, one: Source) -> dict[str, Any]:
    antennas, tones = csi.shape
    rows, columns = slice(None, None, -(-antennas // MOST_ROWS)), slice(None, None, -(-tones // MOST_COLUMNS))
    shown = csi[rows, columns]
    power = squared(shown)
    return {
        "antennas": antennas,
        "offsets_mhz": plain((one.radio.frequencies_hz[columns] - one.carrier_hz) / 1e6, 4),
        "level_db": plain(decibels(power.clip(power.min(where=power > 0, initial=np.inf)))),
        "phase_deg": plain(np.angle(shown, deg=True), 0) if one.radio.has_phase else None,
    }


def _profile(one: Source) -> dict[str, Any]:
    found = delay_profile(one)
    early_ns, late_ns = np.multiply(PROFILE_TAPS, found.resolution_ns)
    shown = (found.delay_ns >= early_ns) & (found.delay_ns <= max(late_ns, LEAST_PROFILE_NS))
    return {
        "delay_ns": plain(found.delay_ns[shown], 3),
        "level_db": plain(decibels(found.power[shown] / found.power.max())),
        "resolution_ns": found.resolution_ns,
    }


class AngleViews:
    """Calibrates once, when it is first asked."""

    def __init__(self, source: Source, is_calibrated: bool) -> None:
        self._source, self._lock = source, threading.Lock()
        self._calibration: Calibration | Array | str | None = (
            np.ones(source.radio.antennas) if is_calibrated else None
        )
        self._note = (
            "The CSI is taken as calibrated." if is_calibrated else "Calibrated on the labels' direct paths."
        )
        self._panels = cache(lambda: find_panels(source))
        self._beams = cache(self._beams_of)

    def _beams_of(self, table: int, panel: int) -> Beams:
        alike = np.isin(self._source.labels["table"], self._source.alike_tones(self._source.radios[table]))
        return Beams(self._source.subset(np.flatnonzero(alike)), self._panels()[panel])

    def _offsets(self) -> Calibration | Array:
        with self._lock:
            if self._calibration is None:
                try:
                    self._calibration = calibrate(self._source)
                except InputError as error:
                    self._calibration = f"{error}. If the CSI is calibrated already, add --calibrated"
        if isinstance(self._calibration, str):
            raise InputError(self._calibration)
        return self._calibration

    def view(self, row: int, panel: int) -> dict[str, Any]:
        try:
            panels = self._panels()
            beams = self._beams(int(self._source.labels["table"][row]), panel % len(panels))
            one, offsets = self._source.subset(np.array([row])), self._offsets()
            block = calibrated(one, offsets).sample(0)
            arrival = beams.arrivals(calibrated(one, offsets, for_edge=True).sample(0))
        except InputError as error:
            return {"lacking": str(error).removeprefix("no angles: ")}
        delays = beams.shown(SPECTRUM_NS)
        power = beams.spectrum(block, delays)
        return {
            "calibration": self._note,
            "panels": [f"{len(antennas)} antennas, from {antennas[0]}" for antennas in panels],
            "azimuth_deg": plain(beams.panel.azimuth_deg),
            "delay_ns": plain(beams.delay_ns[delays], 3),
            "level_db": plain(decibels(power.T / power.max())),
            "arrival": {name: plain(values[0]) for name, values in arrival.items()},
        }
