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
from ...labelling.analysis.angles import Arrivals, Beams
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
    levels, csi = signal_levels(one)[0], one.read(np.zeros(1, int))[0][0]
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
    """Calibrates each band once, when it is first asked."""

    def __init__(self, source: Source, is_calibrated: bool, stations: list[str]) -> None:
        self._source, self._is_calibrated, self._stations = source, is_calibrated, stations
        self._lock = threading.Lock()
        self._note = (
            "The CSI is taken as calibrated." if is_calibrated else "Calibrated on the labels' direct paths."
        )
        self._panels = cache(lambda: find_panels(source))
        self._offsets, self._beams = cache(self._offsets_of), cache(self._beams_of)

    def _band(self, tables: tuple[int, ...]) -> Source:
        alike = np.isin(self._source.labels["table"], tables)
        return self._source if alike.all() else self._source.subset(np.flatnonzero(alike))

    def _beams_of(self, tables: tuple[int, ...], panel: int) -> tuple[Beams, Arrivals]:
        beams = Beams(band := self._band(tables), self._panels()[panel])
        return beams, Arrivals(band, beams)

    def _offsets_of(self, tables: tuple[int, ...]) -> Calibration | Array | str:
        """Or why there are none."""
        try:
            return (
                np.ones(self._source.radio.antennas) if self._is_calibrated else calibrate(self._band(tables))
            )
        except InputError as error:
            return f"{error}. If the CSI is calibrated already, add --calibrated"

    def _name(self, panel: list[int]) -> str:
        stations = zip(self._stations, self._source.radio.stations, strict=False)
        owner = "".join(f"{name}: " for name, antennas in stations if panel[0] in antennas)
        return f"{owner}{len(panel)} antennas, from {panel[0]}"

    def view(self, row: int, panel: int) -> dict[str, Any]:
        one = self._source.subset(np.array([row]))
        tables = tuple(self._source.alike_tones(one.radio))
        try:
            panels = self._panels()
            beams, arrivals = self._beams(tables, panel % len(panels))
            with self._lock:
                if isinstance(offsets := self._offsets(tables), str):
                    raise InputError(offsets)
            block = calibrated(one, offsets).sample(0)
            arrival = arrivals.columns(calibrated(one, offsets, for_edge=True).sample(0))
        except InputError as error:
            return {"lacking": str(error).removeprefix("no angles: ")}
        delays = beams.shown(SPECTRUM_NS)
        power = beams.spectrum(block, delays)
        return {
            "calibration": self._note,
            "panels": list(map(self._name, panels)),
            "azimuth_deg": plain(beams.panel.azimuth_deg),
            "delay_ns": plain(beams.delay_ns[delays], 3),
            "level_db": plain(decibels(power.T / power.max())),
            "arrival": {name: plain(values[0]) for name, values in arrival.items()},
        }
