"""What an imported radio is: whether it has phase, and which antennas share a clock."""

from dataclasses import replace

import numpy as np

from ...common.arrays import Array
from ...common.number_lists import parse_clock_groups
from ..dsp.antenna_offsets import LIGHT_MM_S
from ..radio_traits import ClockGroups
from ..records import Setup
from .clock_groups import describe_groups, find_clock_groups
from .source import ImportSource, Supplied, assume

PHASE_SAMPLES = 16


def with_radio(
    setup: Setup, source: ImportSource, usable: Array, supplied: Supplied
) -> tuple[Setup, list[str]]:
    """Flags win over the data. Also gives what the data showed, in sentences."""
    usable = usable & (
        np.arange(len(usable)) < (len(usable) if source.readable_rows is None else source.readable_rows)
    )
    found: list[str] = []
    antennas, rows = len(setup.antenna_positions_mm), np.flatnonzero(usable)
    if supplied.has_phase is not None:
        setup = replace(setup, has_phase=supplied.has_phase)
    elif source.read_rows and len(rows):
        csi = source.read_rows(rows[:: len(rows) // PHASE_SAMPLES + 1])
        csi = csi[np.isfinite(csi)]
        if csi.any() and not np.imag(csi).any() and (np.real(csi) >= 0).all():
            setup = replace(setup, has_phase=False)
            found.append("The CSI holds amplitudes alone, with no phase.")
    if supplied.clock_groups is not None:
        return _with_groups(setup, parse_clock_groups(supplied.clock_groups, antennas)), found
    if not source.read_rows or not setup.has_phase or antennas == 1:
        return setup, found
    labels = source.labels[["position_mm", "table", "epoch"]].copy()
    labels["position_mm"][~usable] = np.nan
    shape = (antennas, setup.frequencies_hz.shape[1])
    clocks = find_clock_groups(source.read_rows, labels, shape, LIGHT_MM_S / setup.carrier_hz)
    if clocks.conclusive:
        found.append(f"The data show that {describe_groups(clocks.groups)}; --clock-groups overrides this.")
        return _with_groups(setup, clocks.groups), found
    doubt = "The data do not clearly show which antennas share a clock"
    if known := source.known_groups:
        setup = assume(setup, f"{doubt}. As in this format's published sets, {describe_groups(known)}.")
        return _with_groups(setup, known), found
    found.append("The clock groups are in doubt. If you know them, import again with --clock-groups.")
    setup = assume(setup, f"{doubt}. It is assumed that {describe_groups(clocks.groups)}.")
    return _with_groups(setup, clocks.groups), found


def _with_groups(setup: Setup, groups: ClockGroups) -> Setup:
    return replace(setup, clock_groups=groups if len(groups) > 1 else ())
