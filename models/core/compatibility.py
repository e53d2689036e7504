"""Whether a model is for this array and band. No TensorFlow: the recorder asks before anything moves."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ...labelling.dsp.local_fit import wavelength_mm
from ...labelling.records import Setup
from .card import Card
from .installed import require_tensorflow
from .model_file import read_model

CARRIER_TOLERANCE = 1e-3
ANTENNA_TOLERANCE = 0.25  # wavelengths; a new survey of the same array stays within it
PAPER_ARRAY_MM = (400, 600)  # the height of the paper's 8 x 8 array, and its width, lie between these


def _as_complex(points_mm: Array) -> Array:
    return points_mm[:, 0] + 1j * points_mm[:, 1]


@dataclass(frozen=True)
class Move:
    """A turn about the vertical and then a shift, with points on the floor as x + jy."""

    turn: complex
    shift_mm: complex

    @classmethod
    def between(cls, source_mm: Array, target_mm: Array) -> "Move":
        """What best carries one (antennas, 3) onto another."""
        source, target = (_as_complex(np.nan_to_num(each)) for each in (source_mm, target_mm))
        overlap = ((source - source.mean()).conj() * (target - target.mean())).sum()
        turn = np.exp(1j * np.angle(overlap))
        return cls(complex(turn), complex(target.mean() - turn * source.mean()))

    def __call__(self, points_mm: Array) -> Array:
        moved = _as_complex(points_mm) * self.turn + self.shift_mm
        return np.column_stack([moved.real, moved.imag])


def _band_misfit(card: Card, frequencies_hz: Array, carrier_hz: float) -> str | None:
    if abs(carrier_hz / card.carrier_hz - 1) > CARRIER_TOLERANCE:
        return f"a carrier of {card.carrier_hz / 1e9:g} GHz, not {carrier_hz / 1e9:g} GHz"
    if card.frequencies_hz is None:
        return None
    own, given = np.array(card.frequencies_hz), np.atleast_2d(frequencies_hz).mean(axis=0)
    # Users often interleave their subcarriers, so a shift by less than one is the same band.
    if np.abs(given - own).max() > max(np.ptp(own) / max(len(own) - 1, 1), 1):
        spans = (f"{each[0] / 1e6:.2f} to {each[-1] / 1e6:.2f} MHz" for each in (own, given))
        return "subcarriers from {}, not from {}".format(*spans)
    return None


def _array_misfit(card: Card, antennas_mm: Array, anywhere: bool) -> str | None:
    given = [antennas_mm] if card.antenna_positions_mm is None else [antennas_mm, card.antenna_positions_mm]
    if any(not np.isfinite(each).all() or not np.ptp(each, axis=0).any() for each in given):
        return None  # an import that does not say where they were
    if card.antenna_positions_mm is None:
        spans_mm = np.ptp(antennas_mm, axis=0)
        low, high = PAPER_ARRAY_MM
        is_square = low < np.hypot(*spans_mm[:2]) < high and low < spans_mm[2] < high
        return None if is_square else "the paper's 8 x 8 array, and these antennas have another layout"
    own_mm, tolerance_mm = (
        np.array(card.antenna_positions_mm),
        ANTENNA_TOLERANCE * wavelength_mm(card.carrier_hz),
    )
    rise_mm = antennas_mm[:, 2] - own_mm[:, 2]
    apart_mm = np.column_stack(
        [Move.between(own_mm, antennas_mm)(own_mm) - antennas_mm[:, :2], rise_mm - rise_mm.mean()]
    )
    if (worst_mm := np.linalg.norm(apart_mm, axis=1).max()) > tolerance_mm:
        return f"an array of another layout (antennas differ by up to {worst_mm:.0f} mm)"
    if not anywhere and (worst_mm := np.linalg.norm(own_mm - antennas_mm, axis=1).max()) > tolerance_mm:
        return f"this array in another place ({worst_mm:.0f} mm away)"
    return None


def misfit(
    card: Card, antennas_mm: Array, frequencies_hz: Array, carrier_hz: float, *, anywhere: bool = False
) -> str | None:
    """What the model is for, if not for this. With `anywhere`, the array may stand in another place."""
    shape = (len(antennas_mm), np.shape(frequencies_hz)[-1])
    if shape != card.shape:
        return "{} antennas x {} subcarriers, not {} x {}".format(*card.shape, *shape)
    return _band_misfit(card, frequencies_hz, carrier_hz) or _array_misfit(card, antennas_mm, anywhere)


def setup_misfit(card: Card, setup: Setup, *, anywhere: bool = False) -> str | None:
    problem = misfit(
        card, known_antennas_mm(setup), setup.frequencies_hz, setup.carrier_hz, anywhere=anywhere
    )
    if not problem and card.has_phase and not setup.has_phase:
        return "CSI with phases, not for amplitudes alone"
    return problem


def known_antennas_mm(setup: Setup) -> Array:
    """All zero for an import that does not say where they were."""
    return np.nan_to_num(setup.antenna_positions_mm) * (setup.antennas_known)


def _refuse(name: object, problem: str | None) -> None:
    if problem:
        raise InputError(f"{name}: this model is for {problem}. Train one on this rig with `csirig train`")


def check_setup_fits(name: object, card: Card, setup: Setup, *, anywhere: bool = False) -> None:
    _refuse(name, setup_misfit(card, setup, anywhere=anywhere))


def check_model_fits(
    path: Path, antenna_positions_mm: Array, frequencies_hz: Array, carrier_hz: float
) -> None:
    """Raises InputError if the file is damaged, or the model is for another array or band."""
    require_tensorflow()
    _refuse(path, misfit(read_model(Path(path)).card, antenna_positions_mm, frequencies_hz, carrier_hz))
