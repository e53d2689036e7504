"""What the radio's faults do to a capture."""

from collections.abc import Sequence

import numpy as np

from ...common.arrays import Array
from .fault_schedule import Spell
from .propagation.receiver import Receiver

_OF_ALL_USERS = {"nan", "empty", "clipping", "low_snr", "dead_antenna", "jumping_antenna", "lost_lock"}


def digitise(
    signal: Array, spells: Sequence[Spell], receiver: Receiver, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The raw frame, from `signal` (users, antennas, subcarriers), and which users' CSI is damaged."""
    noise_factor, damaged = 1.0, np.full(len(signal), any(spell.kind in _OF_ALL_USERS for spell in spells))
    for spell in spells:
        given = spell.parameters
        match spell.kind:
            case "silent_user":
                signal[spell.user], damaged[spell.user] = 0, True
            case "dead_antenna":
                signal[:, given.antenna] = 0
            case "jumping_antenna":
                signal[:, given.antenna] *= 10 ** (given.gain_db / 20) * np.exp(
                    1j * np.radians(given.phase_deg)
                )
            case "lost_lock":
                signal *= np.exp(2j * np.pi * rng.random((signal.shape[1], 1)))
            case "low_snr":
                noise_factor *= 10 ** (given.noise_db / 20)
            case _:
                pass
    raw = receiver.digitise(signal, noise_factor)
    for spell in spells:
        match spell.kind:
            case "empty":
                raw[:] = 0
            case "clipping":
                limit = raw.dtype.type(spell.parameters.level * np.nanmax(np.abs(raw)))
                raw = raw.clip(-limit, limit)
            case "nan":  # int16 has no NaN, so this frame travels as float32
                raw = raw.astype(np.float32)
                raw[:, spell.parameters.antenna] = np.nan
            case _:
                pass
    return raw, damaged
