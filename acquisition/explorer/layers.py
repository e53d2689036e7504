"""What the map can be coloured by."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from ...common.arrays import Array
from ...labelling.analysis import delay_spread, signal_levels
from ...labelling.analysis.calibration import why_no_array
from ...labelling.analysis.correlation import Correlator
from ...labelling.analysis.delay_domain import why_no_delays
from ...labelling.analysis.fading import Blockage, why_no_blockage
from ...labelling.analysis.precoding import Precoder
from ...labelling.analysis.source import Source
from ...labelling.dsp.features import MIN_SUBCARRIERS_FOR_NOISE
from ...labelling.reading.dataset import Dataset
from .places import Places

Marks = tuple[int, ...]  # the rows of the samples that a layer is about: a target, and then any nulls


@dataclass(frozen=True)
class Layer:
    title: str
    unit: str
    meaning: str
    values: Callable[[Array, Marks], Array]  # of these rows
    lacking: str | None = None  # why this dataset cannot show it


def layers_of(data: Dataset, source: Source, estimates_mm: Array, places: Places) -> dict[str, Layer]:
    """`estimates_mm` is (samples, 2), NaN where there is none. The first layer is shown at the start."""
    errors_mm = np.hypot(*(estimates_mm - data.positions_mm[:, :2]).T)
    usual = cache(lambda: Blockage.of(source))

    @lru_cache(8)
    def precoder(marks: Marks) -> tuple[Precoder, float]:
        found = Precoder(source, marks[0], marks[1:])
        return found, found.power_db(source.subset(np.array(marks[:1])))[0]

    def focus_db(rows: Array, marks: Marks) -> Array:
        found, target_db = precoder(marks)
        return found.power_db(source.subset(rows)) - target_db

    blockage = Layer(
        "Blockage",
        "dB",
        "Each user's level against its usual one.",
        lambda rows, _: usual().over(source.subset(rows)).level_db,
    )
    few_tones = len(source.radio.frequencies_hz) < MIN_SUBCARRIERS_FOR_NOISE
    stand_still = places.slider and places.slider.unit != "deg" and not why_no_blockage(source)
    return ({"blockage": blockage} if stand_still else {}) | {
        "power": Layer(
            "Power",
            "dB",
            "The mean over antennas and subcarriers, on the radio's own scale.",
            lambda rows, _: signal_levels(source.subset(rows), snr=False).power_db,
        ),
        "snr": Layer(
            "SNR",
            "dB",
            "The signal against the noise at delays where no echo arrives.",
            lambda rows, _: signal_levels(source.subset(rows)).snr_db,
            f"noise shows only with {MIN_SUBCARRIERS_FOR_NOISE} or more subcarriers" if few_tones else None,
        ),
        "spread": Layer(
            "Delay spread",
            "ns",
            "The RMS width of the delay profile, less that of a lone path.",
            lambda rows, _: delay_spread(source.subset(rows)).spread_ns,
            why_no_delays(source.radio),
        ),
        "error": Layer(
            "Error",
            "mm",
            "How far the model's estimate is from the label.",
            lambda rows, _: errors_mm[rows],
            None if np.isfinite(errors_mm).any() else "no estimates are stored; give some with --estimates",
        ),
        "evidence": Layer(
            "Evidence",
            "",
            "Which of a label's four claims passed a check.",
            lambda rows, _: data.evidence[rows],
        ),
        "correlation": Layer(
            "Correlation",
            "",
            "How alike each place's channel is to the marked one's.",
            lambda rows, marks: Correlator(source, marks[0]).over(source.subset(rows)).correlation,
        ),
        "focus": Layer(
            "Focus",
            "dB",
            "The power at each place, against the target's.",
            focus_db,
            why_no_array(source),
        ),
    }
